"""What noise="task" gains, whether its tests and limits hold, and when the summary points to it.

OPENBLAS_NUM_THREADS=1 python benchmarks/task_noise.py [--draws 200] [--only support infer ...]
"""

import argparse
import time
import warnings
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

import metareg as mr
from metareg.mixed.variation import task_variation
from metareg.results.members.predictor import model_of

KINDS = ("common", "task")


@dataclass(frozen=True)
class Study:
    """Levels have SD 1, and task t's noise has SD exp(``spread`` z). The first five predictors have the ``effect``."""

    spread: float = 0.7
    sizes: tuple[int, ...] = (6,) * 40
    p: int = 80
    effect: float = 0.5
    task_sd: float = 0.0
    scaled: bool = False
    """Each task's predictors are scaled with its noise."""
    heavy: bool = False
    centred: int = 0
    """So many predictors after the first five have slopes that vary by SD 0.5, and average exactly 0 over the rows."""

    def draw(self, seed, later=0):
        """The rows, with ``later`` more of each task; each task's noise SD; and the true common coefficients."""
        random, T = np.random.default_rng(seed), len(self.sizes)
        task, sd = np.repeat(np.arange(T), np.add(self.sizes, later)), np.exp(self.spread * random.normal(size=T))
        X = random.normal(size=(len(task), self.p)) * (sd[task, None] if self.scaled else 1)
        coef = np.where(np.arange(self.p) < 5, self.effect, 0.0)
        slopes = coef + self.task_sd * random.normal(size=(T, self.p)) * (np.arange(self.p) < 5)
        own = 0.5 * random.normal(size=(T, self.centred))
        slopes[:, 5 : 5 + self.centred] = own - np.average(own, axis=0, weights=np.subtract(self.sizes, 1))
        noise = random.standard_t(3, len(task)) / np.sqrt(3) if self.heavy else random.normal(size=len(task))
        y = (X * slopes[task]).sum(axis=1) + random.normal(size=T)[task] + sd[task] * noise
        data = pd.DataFrame(X).add_prefix("x").assign(y=y, task=task)
        seen = data.groupby("task").cumcount() < np.array(self.sizes)[task]
        return data[seen], data[~seen], sd, pd.Series(coef, data.columns[: self.p])


BASE = Study()
UNEQUAL = tuple(np.geomspace(2, 40, 24).round().astype(int))
SPREADS = {f"s = {s:g}": replace(BASE, spread=s) for s in (0, 0.7, 1)}
HARDER = {
    "s = 1, x scaled with the noise": replace(BASE, spread=1, scaled=True),
    "s = 0.7, t3 noise, slopes vary by SD 0.2, tasks of 2 to 40 rows": replace(
        BASE, heavy=True, task_sd=0.2, sizes=UNEQUAL
    ),
}
MODELS = {
    "fit_meta": (mr.fit_meta, "y ~ .", BASE, {}),
    "fit_meta, random intercepts": (mr.fit_meta, "y ~ . + (1 | task)", BASE, {}),
    "fit_mixed, p = 5": (mr.fit_mixed, "y ~ .", replace(BASE, p=5), {}),
    "fit_group, 20 tasks of 20 rows, p = 20": (mr.fit_group, "y ~ .", Study(0.7, (20,) * 20, 20, task_sd=0.5), {}),
    "fit_spats, 10 tasks of 20 rows, p = 5": (
        mr.fit_spats,
        "y ~ .",
        Study(0.7, (20,) * 10, 5, task_sd=0.2),
        {"tol": 1e-3},
    ),
}


def meta(data, noise="task"):
    return mr.fit_meta("y ~ .", data, "task", noise=noise)


def support(seeds):
    """Exact support, and the largest error in a coefficient"""
    for name, study in (SPREADS | HARDER).items():
        for data, _, _, coef in map(study.draw, seeds):
            for noise in KINDS:
                fit = meta(data, noise)
                exact = fit.support == coef.index[coef != 0].tolist()
                yield name, {f"exact, {noise}": exact, f"error, {noise}": (fit.coef - coef).abs().max()}


def tests_score(table, coef, prefix=""):
    p, q, lower, upper = (table[prefix + name].to_numpy() for name in ("p_value", "q_value", "lower", "upper"))
    real, found, tested = (coef != 0).to_numpy(), q <= 0.1, ~np.isnan(p)
    covered = pd.Series((lower <= coef.to_numpy()) & (coef.to_numpy() <= upper))
    return {
        "size": pd.Series(p < 0.05)[~real & tested].mean(),
        "FDR": (found & ~real).sum() / max(found.sum(), 1),
        "coverage": covered[real & tested].mean(),
        "power": pd.Series(found)[real].mean(),
    }


def infer(seeds):
    """infer, with effects of 0.25"""
    for name, study in (SPREADS | HARDER).items():
        for data, _, _, coef in map(replace(study, effect=0.25).draw, seeds):
            figures = tests_score(meta(data).infer().tidy(), coef)
            yield name, figures | {"default's power": tests_score(meta(data, "common").infer().tidy(), coef)["power"]}


def mixed(seeds):
    """Coverage of fit_mixed's 95% limits for five slopes, and their width over the default's"""
    for name, study in SPREADS.items():
        for data, _, _, coef in map(replace(study, p=5).draw, seeds):
            plain = mr.fit_mixed("y ~ .", data, "task").confint()[1:]
            for errors in ("model", "task"):
                limits = mr.fit_mixed("y ~ .", data, "task", noise="task", errors=errors).confint()[1:]
                width = ((limits.upper - limits.lower) / (plain.upper - plain.lower)).mean()
                yield (
                    name,
                    {f"covers, {errors}": coef.between(limits.lower, limits.upper).mean(), f"width, {errors}": width},
                )


def by_fifth(model, rows, sd, **options):
    limits, fifth = model.predict(rows, interval="prediction", **options), np.argsort(np.argsort(sd)) * 5 // len(sd)
    covered = rows.y.between(limits.lower, limits.upper)
    return {
        "quietest": covered[fifth[rows.task] == 0].mean(),
        "noisiest": covered[fifth[rows.task] == 4].mean(),
        "all": covered.mean(),
    }


def intervals(seeds):
    """Coverage of 95% prediction intervals, by the fifth of the tasks"""
    for name, (function, formula, study, _) in list(MODELS.items())[:3]:
        for spread in (0.7, 1):
            for seed in seeds:
                data, later, sd, _ = replace(study, spread=spread).draw(seed, 10)
                fit, label = function(formula, data, "task", noise="task"), f"{name}, s = {spread:g}"
                yield label, by_fifth(fit, later, sd)
                if spread == 0.7:
                    first, later, sd, _ = study.draw([seed, 1], 10)
                    yield f"{label}: new tasks after adapt", by_fifth(fit.adapt(first), later, sd)
                    yield f"{label}: unseen tasks", by_fifth(fit, later, sd, level="common")


def models(seeds):
    """Over the default fit's: CPU time, and the test error less the noise; on a tenth of the draws"""
    for name, (function, formula, study, options) in MODELS.items():
        totals = {noise: np.zeros(2) for noise in KINDS}
        function(formula, study.draw(0)[0], "task", noise="task", **options)  # to load what it needs
        for seed in seeds[::10]:
            data, later, sd, _ = study.draw(seed, 200)
            for noise in KINDS:
                start = time.process_time()
                fit = function(formula, data, "task", noise=noise, **options)
                seconds = time.process_time() - start
                totals[noise] += seconds, ((later.y - fit.predict(later)) ** 2 - sd[later.task] ** 2).mean()
        yield name, dict(zip(("time", "error"), totals["task"] / totals["common"], strict=True))


def pointer(seeds):
    """The default fit's summary says that the noise differs by task"""
    equal = replace(BASE, spread=0, p=10)
    designs = {
        "equal noise": equal,
        "equal t3 noise": replace(equal, heavy=True),
        "equal t3 noise, tasks of 2 to 40 rows": replace(equal, heavy=True, sizes=UNEQUAL),
        "equal t3 noise, 500 tasks of 4 rows": replace(equal, heavy=True, sizes=(4,) * 500),
        "equal noise, slopes vary by SD 0.5": replace(equal, task_sd=0.5),
        "s = 0.7": replace(equal, spread=0.7),
        "s = 0.3, 8 tasks of 120 rows": replace(equal, spread=0.3, sizes=(120,) * 8),
    }
    for name, study in designs.items():
        for data, *_ in map(study.draw, seeds):
            yield name, {"says so": model_of(meta(data, "common")).uneven_noise is not None}


def sample(seeds):
    """Tests of the average in the tasks at hand, where ten slopes vary but average 0 and five are 0.15"""
    few = Study(0, (120,) * 8, 44, 0.15, centred=10)
    designs = {
        "8 tasks of 120 rows": few,
        "the same, s = 0.7, t3 noise": replace(few, spread=0.7, heavy=True),
        "12 tasks of 5 to 300 rows, s = 0.7": replace(
            few, spread=0.7, sizes=tuple(np.geomspace(5, 300, 12).astype(int))
        ),
        "8 tasks of 30 rows, p = 300, s = 0.7": replace(few, spread=0.7, sizes=(30,) * 8, p=300),
        "40 tasks of 6 rows, s = 0.7": replace(few, spread=0.7, sizes=(6,) * 40),
        "20 tasks of 20 rows, x scaled, s = 1, no slope at all": Study(1, (20,) * 20, 44, 0, scaled=True),
    }
    for name, study in designs.items():
        for data, _, _, coef in map(study.draw, seeds):
            fit = meta(data, "common")
            table, model = fit.infer().tidy(), model_of(fit)
            clear = [] if model.in_sample is None else np.array(fit.support)[~model.in_sample.unclear(study.p)]
            yield (
                name,
                tests_score(table, coef, "sample_")
                | {
                    "size where slopes vary": (table.sample_p_value[5:15] < 0.05).mean(),
                    "power for new tasks": tests_score(table, coef)["power"],
                    "summary names a false one": bool((coef[list(clear)] == 0).any()),
                },
            )


def differ(seeds):
    """fit_mixed("y ~ x + (x | task)") says that identical tasks differ, where the noise has SD exp(a x)"""
    for n_tasks, rows, growth in ((30, 6, 0.4), (20, 12, 0.7)):
        for seed in range(5 * len(seeds)):
            x, noise = np.random.default_rng(seed).normal(size=(2, n_tasks * rows))
            data = pd.DataFrame({"x": x, "y": x / 2 + np.exp(growth * x) * noise, "task": np.arange(len(x)) // rows})
            model = model_of(mr.fit_mixed("y ~ x + (x | task)", data))
            said = task_variation(model.mixed, model.mixed_rows(), limits=False).any_shown
            yield f"{n_tasks} tasks of {rows} rows, a = {growth}", {"says so": said}


def main() -> None:
    parts = {part.__name__: part for part in (support, infer, mixed, intervals, models, pointer, sample, differ)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--only", nargs="+", default=list(parts), choices=list(parts))
    options = parser.parse_args()
    warnings.simplefilter("ignore", mr.MetaregWarning)
    for name in options.only:
        labels, figures = zip(*parts[name](range(options.draws)), strict=True)
        means = pd.DataFrame(list(figures), list(labels), dtype=float).groupby(level=0, sort=False).mean()
        print(f"{parts[name].__doc__}\n{means.round(3).to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
