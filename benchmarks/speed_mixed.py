"""The Gaussian fit_mixed beside GPBoost, lmer, glmmTMB and MixedLM on one thread, and how its cost grows.

    python benchmarks/speed_mixed.py [--gpboost PYTHON] [--rscript RSCRIPT] [--all] [--growth]

Each study has 100,000 rows, 10,000 tasks and 10 predictors, and is fitted by ML, since GPBoost has no REML. metareg's
time runs from the formula to the fit with its standard errors, degrees of freedom and task effects. glmmTMB and MixedLM
take tens of seconds, and run on the first study alone unless --all is given.
"""

import argparse
import sys
import tempfile
import tracemalloc
from functools import partial

from speed_glmm import PEERS, draw, report, run_peer
from threadpoolctl import threadpool_limits
from timing import best_time

import metareg as mr

STUDIES = {  # whether tasks are uneven and predictors correlated, and the bar term
    "an intercept": (False, "1 |"),
    "an intercept; uneven and shuffled": (True, "1 |"),
    "an independent slope": (False, "x0 ||"),
    "a correlated slope; uneven and shuffled": (True, "x0 |"),
}
SERIES = {  # rows, tasks, predictors
    "tasks": [(50_000, 10_000, 10), (500_000, 100_000, 10), (5_000_000, 1_000_000, 10)],
    "rows": [(50_000, 100, 10), (500_000, 100, 10), (5_000_000, 100, 10)],
    "predictors": [(20_000, 2_000, 10), (20_000, 2_000, 100), (20_000, 2_000, 1_000)],
}


def study(uneven, bar, n=100_000, n_tasks=10_000, p=10):
    data = draw("gaussian", 0.0, uneven, "x0" in bar, n=n, n_tasks=n_tasks, p=p)
    return f"y ~ {' + '.join(data.columns[2:])} + ({bar} g)", data


def mixedlm(formula, data, bar):
    from statsmodels.formula.api import mixedlm

    slopes = {"1 |": {}, "x0 |": {"re_formula": "x0"}, "x0 ||": {"re_formula": "1", "vc_formula": {"x0": "0 + x0"}}}
    seconds, fit = best_time(
        lambda: mixedlm(formula.split(" + (")[0], data, groups="g", **slopes[bar]).fit(reml=False), 1
    )
    return seconds, fit.llf


def beside_peers(args):
    print(
        "| Random effects | Solver | Seconds | Over metareg's | Log-likelihood less metareg's |\n|---|---|---|---|---|"
    )
    for number, (title, (uneven, bar)) in enumerate(STUDIES.items()):
        formula, data = study(uneven, bar)
        work = partial(mr.fit_mixed, formula, data, reml=False)
        work()
        seconds, fit = best_time(work, runs=7)
        print(f"| {title} | metareg | {seconds:.3f} | | |", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            file = f"{folder}/rows.csv"
            data.to_csv(file, index=False)
            in_r = [args.rscript, str(PEERS / "glmm.R")]
            peers = {"lmer": partial(run_peer, [*in_r, "lmer", file, "gaussian", formula])}
            if bar != "x0 |":  # GPBoost has no correlated effects
                command = [args.gpboost, str(PEERS / "glmm.py"), file, "gaussian", str(int("x0" in bar))]
                peers["GPBoost"] = partial(run_peer, command)
            if args.all or number == 0:
                peers["glmmTMB"] = partial(run_peer, [*in_r, "glmmTMB", file, "gaussian", formula])
                peers["MixedLM"] = partial(mixedlm, formula, data, bar)
            for solver, run in peers.items():
                report(solver, run(), seconds, fit.loglik)


def growth():
    print("Rows, tasks, predictors: seconds and MB, each over the line above; the peak over the design's size")
    for bar in ("1 |", "x0 |"):
        mr.fit_mixed(*study(False, bar, 500, 50))
        for name, sizes in SERIES.items():
            print(f"({bar} g), {name}")
            before = None
            for size in sizes:
                formula, data = study(False, bar, *size)
                seconds, _ = best_time(partial(mr.fit_mixed, formula, data), 3, budget=2)
                tracemalloc.start()
                mr.fit_mixed(formula, data)
                peak = tracemalloc.get_traced_memory()[1]
                tracemalloc.stop()
                ratios = f"{seconds / before[0]:5.1f}x {peak / before[1]:5.1f}x" if before else " " * 13
                print(f"  {size!s:24} {seconds:7.3f} s {peak / 1e6:6.0f} MB  {ratios}  {peak / data.size / 8:.2f}")
                before = seconds, peak


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpboost", default=sys.executable, help="a Python that has gpboost")
    parser.add_argument("--rscript", default="Rscript", help="an Rscript that has lme4 and glmmTMB")
    parser.add_argument("--all", action="store_true", help="run the slow peers on every study")
    parser.add_argument("--growth", action="store_true", help="measure growth instead; needs 3 GB")
    arguments = parser.parse_args()
    with threadpool_limits(1):
        growth() if arguments.growth else beside_peers(arguments)
