"""Whole fits beside their peers: formulas, start-up, threads and many responses. Run it on an idle machine.

OPENBLAS_NUM_THREADS=1 python benchmarks/speed_fits.py [PART ...]
"""

import resource
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pandas as pd
from datasets import load, path_of
from timing import ar1_data, best_time

import metareg as mr
from metareg.design.prepare import prepare, read_request

START = {
    "metareg": "import metareg; fit = metareg.fit_meta('EGR2 ~ .', data, task='time')",
    "statsmodels": (
        "import statsmodels.formula.api as smf; fit = smf.ols('EGR2 ~ C(time) + ' + ' + '.join(f'Q({c!r})' for c in"
        " data.columns.drop(['EGR2', 'time'])), data).fit()"
    ),
}


def frame(n, p, rows_per_task=5):
    X, y, tasks = ar1_data(n, p, rows_per_task)
    return pd.DataFrame(X).add_prefix("x").assign(y=y, task=tasks)


def report(work, ours, peer, theirs, target):
    print(f"{work}: {ours:.3g} s; {peer} {theirs:.3g} s; {theirs / ours:.2f}x (target {target})", flush=True)


def wide_formula():
    from formulaic import model_matrix

    data = frame(100, 20_000)
    ours, (_, design) = best_time(lambda: prepare(read_request("y ~ .", data, "task"), data))
    theirs, built = best_time(partial(model_matrix, "y ~ . - 1", data.drop(columns="task")), 2)
    assert np.array_equal(design.X, built.rhs[list(design.schema.names)])
    report("20,000 columns under the dot", ours, "formulaic", theirs, 20)


def formula_to_fit():
    """statsmodels' least squares is quicker than its Lasso, so it is the harder peer."""
    import statsmodels.formula.api as smf

    data = frame(2000, 400)
    formula = "y ~ " + " + ".join(data.columns[:400])
    ours, _ = best_time(lambda: mr.fit_meta(formula, data, "task", lam=0.05, intercept="common"), 9)
    theirs, _ = best_time(lambda: smf.ols(formula, data).fit())
    report("Formula to fit, n = 2,000, p = 400", ours, "statsmodels", theirs, 20)


def start_up():
    def seconds(code):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        reading = f"import pandas; data = pandas.read_csv({str(path_of('kouno'))!r}); "
        subprocess.run([sys.executable, "-c", reading + code], check=True, stdout=subprocess.DEVNULL)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    for work, ending, target in (("a first fit", "", 1), ("a printed summary", "; print(fit.summary())", 1.2)):
        ours, theirs = np.min([[seconds(code + ending) for code in START.values()] for _ in range(7)], axis=0)
        report(f"New process to {work} on Kouno", ours, "statsmodels", theirs, target)


def threads():
    """By the clock on the wall, unlike the others."""
    works = {
        "fit_meta, cv, n = 1,000, p = 5,000": partial(mr.fit_meta, "y ~ .", frame(1000, 5000), "task", lam="cv"),
        "fit_group, dirty, 50 tasks of 40, p = 500": partial(
            mr.fit_group, "y ~ .", frame(2000, 500, 40), "task", penalty="dirty"
        ),
        "fit_spats, 100 tasks of 40, p = 50": partial(mr.fit_spats, "y ~ .", frame(4000, 50, 40), "task"),
    }
    for name, work in works.items():
        times, fits = {1: [], 2: []}, {}
        for n_jobs in (1, 2) * 3:
            start = time.perf_counter()
            fits[n_jobs] = work(n_jobs=n_jobs)
            times[n_jobs].append(time.perf_counter() - start)
        assert fits[1].task_coef.equals(fits[2].task_coef)
        report(f"{name}, two threads", min(times[2]), "one thread", min(times[1]), 1.6)


def many_responses():
    data = load("kouno")
    genes = data.columns.drop("time")
    ours, edges = best_time(lambda: mr.fit_each(genes, "~ .", data, "time").edges, 9)
    # Both sides flag the unclear effects, which takes each response's errors.
    theirs, tables = best_time(lambda: [mr.fit_meta(f"`{gene}` ~ .", data, "time").tidy() for gene in genes], 9)
    looped = pd.concat(tables)
    assert list(edges.predictor) == list(looped.term) and list(edges.unclear) == list(looped.unclear)
    assert np.allclose(edges.estimate, looped.estimate, rtol=1e-8, atol=0)
    report(f"fit_each on Kouno's 45 genes, {len(edges)} edges", ours, "a loop", theirs, 3)


PARTS = {part.__name__: part for part in (wide_formula, formula_to_fit, start_up, threads, many_responses)}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
