"""Test error on a new task seen through a few rows.

    python benchmarks/new_tasks.py [panels] [others] [simulated] [binary] [warning] [speed] [plain]

All but ``plain`` measure ``adapt(method="similar")`` against the default after ``(1 | g)`` and ``lam="cv"``. Each
takes a few minutes. A ratio's standard error is over the draws of rows, or for a simulation over its seeds.
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd
from new_task_cases import BINARY_PANELS, OTHER_PANELS, PANELS, STUDIES, draws, folds, population, rows_of
from sklearn.linear_model import LassoCV, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import metareg as mr

DRAWS = {"ChickWeight": 1500, "Grunfeld": 1500, "sleepstudy": 900}  # of a new task's rows, for each number of rows
SEEDS = 6


def fit_to(known, family="gaussian"):
    return mr.fit_meta("y ~ . + (1 | g)", known, lam="cv", family=family)


def losses(y, predicted, family="gaussian"):
    return (y - predicted) ** 2 if family == "gaussian" else -np.log(np.where(y > 0, predicted, 1 - predicted))


def scored(fit, seen, tested, rival, family="gaussian"):
    """Sums for each draw. ``rival`` is the prediction that the method is compared with."""
    novel = fit.adapt(seen, method="similar")
    own = novel.predict(tested, interval="prediction") if family == "gaussian" else novel.predict(tested).to_frame()
    figures = {"similar": losses(tested.y, own.fit, family), "rival": losses(tested.y, rival, family), "n": 1}
    figures["covered"] = tested.y.between(own.lower, own.upper) if "lower" in own else np.nan
    return pd.DataFrame(figures).groupby(tested.g).sum(min_count=1).assign(unlike=novel.unlike > 0.5)


def summed_up(table, units=None):
    """With no ``units``, draws vary only within the tasks that there are."""
    ratio, task = table.similar.sum() / table.rival.sum(), table.index.str.rsplit(" ", n=1).str[0]
    pulls = (table.similar - ratio * table.rival) / table.rival.sum()
    if units is None:
        error = np.sqrt((pulls.groupby(task).var() * pulls.groupby(task).size()).sum())
    else:
        error = pulls.groupby(units).sum().std() * np.sqrt(units.nunique())
    by_task = table.groupby(task if units is None else [task, units]).sum()
    return {
        "rival": table.rival.sum() / table.n.sum(),
        "ratio": ratio,
        "se": error,
        "typical task": np.exp(np.log(by_task.similar / by_task.rival).mean()),
        "covered": table.covered.sum(min_count=1) / table.n.sum(),
        "unlike": table.unlike.mean(),
    }


def on_panels(panels, default_draws):
    results = {}
    for name, make in panels.items():
        panel, random = make(), np.random.default_rng(0)
        n_tasks, tables = panel.data.g.nunique(), {shots: [] for shots in panel.shots}
        for known, new in folds(panel, 10 if n_tasks < 20 else 5):
            fit = fit_to(known, panel.family)
            for shots, done in tables.items():
                seen, tested = draws(new, shots, max(2, DRAWS.get(name, default_draws) // n_tasks), random)
                done.append(scored(fit, seen, tested, fit.adapt(seen).predict(tested), panel.family))
        results |= {(name, shots): summed_up(pd.concat(done)) for shots, done in tables.items()}
    table = pd.DataFrame(results).T
    print(f"{table.round(3).to_string()}\nMean ratio {table.ratio.mean():.3f}\n", flush=True)


def own_ridges(seen, tested):
    predicted = pd.Series(0.0, tested.index)
    for label, rows in seen.groupby("g"):
        ridge, own = RidgeCV(np.geomspace(0.01, 1e3, 30)).fit(rows.filter(like="x"), rows.y), tested.g == label
        predicted[own] = ridge.predict(tested[own].filter(like="x"))
    return predicted


def simulated():
    results = {}
    for name, make in STUDIES.items():
        tables = {}
        for seed in range(100, 100 + SEEDS):
            study, random = make(seed), np.random.default_rng(seed)
            fit, clean = fit_to(study.known), None if study.clean is None else fit_to(study.clean)
            for shots in study.shots:
                seen, tested = draws(study.new, shots, 1, random)
                if name == "other predictors":
                    rival = own_ridges(seen, tested)
                else:
                    rival = (fit.adapt(seen) if clean is None else clean.adapt(seen, "similar")).predict(tested)
                tables.setdefault(shots, []).append(scored(fit, seen, tested, rival).assign(seed=seed))
        for shots, done in tables.items():
            table = pd.concat(done)
            results[name, shots] = summed_up(table, table.seed)
    print(f"{pd.DataFrame(results).T.round(3).to_string()}\n", flush=True)


def warning():
    """How often the default method warns."""

    def share(fit, new, shots):
        return np.mean(["contradict" in str(fit.adapt(rows[:shots])) for _, rows in new.groupby("g")])

    for name, shots in (("other predictors", 20), ("other predictors", 40), ("one cloud, uneven", 40), ("heavy", 40)):
        found = []
        for seed in range(100, 106):
            study = STUDIES.get(name, STUDIES["one cloud"])(seed)
            if name == "heavy":
                for rows in (study.known, study.new):
                    rows["y"] += np.random.default_rng(seed).standard_t(2.5, len(rows))
            found.append(share(fit_to(study.known), study.new, shots))
        print(f"The default warns of {np.mean(found):.1%} of new tasks: {name}, {shots} rows", flush=True)


def speed():
    random = np.random.default_rng(0)
    draw = population(random, 4)
    fit, new = fit_to(rows_of(draw(1000)[0], 20, random)), rows_of(draw(21)[0], 6, random, name="n")
    seconds = []
    for _, rows in new.groupby("g"):
        start = time.process_time()
        fit.adapt(rows, method="similar")
        seconds.append(time.process_time() - start)
    print(f"1,000 known tasks: the first call {seconds[0]:.1f} s, then {1e3 * np.median(seconds[1:]):.0f} ms\n")


def plain_errors(data, held_out, repeats):
    """``held_out`` lists sets of tasks; each set is left out of one fit, and its tasks are then new."""
    random, predictors = np.random.default_rng(0), data.columns.drop(["y", "g"])
    for tasks in held_out:
        training = data[~data.g.isin(tasks)]
        fit = mr.fit_meta("y ~ .", training, task="g", lam="cv")
        pooled = make_pipeline(StandardScaler(), LassoCV()).fit(training[predictors], training.y)
        for _, new in data[data.g.isin(tasks)].groupby("g"):
            y, plain = new.y.to_numpy(), pooled.predict(new[predictors])
            for shots in np.repeat((5, 10, 15), repeats):
                seen, test = np.split(random.permutation(len(new)), [shots])
                predictions = {
                    "task's mean": np.full(len(y), y[seen].mean()),
                    "paper's step": fit.adapt(new.iloc[seen], method="lasso").predict(new).to_numpy(),
                    "pooled": plain,
                    "pooled, shifted": plain + (y - plain)[seen].mean(),
                    "adapt": fit.adapt(new.iloc[seen]).predict(new).to_numpy(),
                }
                yield {"rows": shots} | {name: np.mean((y - p)[test] ** 2) for name, p in predictions.items()}


def plain():
    """The default method beside the plain alternatives."""
    kouno, school = (PANELS[name]().data.astype({"g": int}) for name in ("Kouno", "School"))
    studies = {
        "Kouno, 96 h new": (kouno, [[96]], 400),
        "Kouno, each time point new in turn": (kouno, kouno.g.unique()[:, None], 20),
        "School, each school new once": (
            school,
            np.array_split(np.random.default_rng(0).permutation(school.g.unique()), 5),
            4,
        ),
    }
    for name, arguments in studies.items():
        table = pd.DataFrame(plain_errors(*arguments)).groupby("rows").mean()
        table["adapt / best pooled"] = table["adapt"] / table[["pooled", "pooled, shifted"]].min(axis=1)
        print(f"{name}: test MSE\n{table.round(3).to_string()}\n", flush=True)


PARTS = {
    "panels": lambda: on_panels(PANELS, 420),
    "others": lambda: on_panels(OTHER_PANELS, 150),
    "simulated": simulated,
    "binary": lambda: on_panels(BINARY_PANELS, 900),
    "warning": warning,
    "speed": speed,
    "plain": plain,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
