"""How often a mixed model says that tasks vary, and how often its limits hold, on even and uneven designs.

OPENBLAS_NUM_THREADS=1 python benchmarks/mixed_calibration.py [draws]
"""

import sys

import numpy as np
import pandas as pd

from metareg.families import get_family
from metareg.groupings import Grouping, Pattern
from metareg.mixed import prediction
from metareg.mixed.fitting import fit_mixed_model
from metareg.mixed.rows import MixedRows
from metareg.mixed.variation import task_variation

DESIGNS = ["even", "8 tasks", "unequal tasks", "heavy tails", "noise by task", "noise by x", "binary", "overdispersed"]


def targets(model, X, Z, tasks=-1):
    return prediction.Targets(X, (Grouping(np.broadcast_to(tasks, len(X)), 0, Z, model.pattern),))


def draw(design, spread, seed):
    """30 tasks of 6 rows unless the design says otherwise. Gives the rows, their family and their true link."""
    rng = np.random.default_rng(seed)
    n_tasks = 8 if design == "8 tasks" else 30
    uneven = design in ("unequal tasks", "heavy tails", "noise by task")
    sizes = 1 + rng.geometric(0.2, n_tasks) if uneven else np.full(n_tasks, 12 if design == "binary" else 6)
    tasks = np.repeat(np.arange(n_tasks), sizes)
    X = np.column_stack([np.ones(len(tasks)), rng.normal(size=len(tasks))])
    Z = X[:, : len(spread)]
    link = 0.5 + 0.5 * X[:, 1] + (Z * (rng.normal(size=(n_tasks, len(spread))) * spread)[tasks]).sum(axis=1)
    noise = rng.standard_t(3, len(tasks)) / np.sqrt(3) if design == "heavy tails" else rng.normal(size=len(tasks))
    if design == "noise by task":
        noise *= np.exp(0.5 * rng.normal(size=n_tasks))[tasks]
    if design == "noise by x":
        noise *= np.exp(0.4 * X[:, 1])
    y, family = link + noise, "gaussian"
    if design == "binary":
        y, family = (link + rng.logistic(size=len(tasks)) > 0).astype(float), "binomial"
    if design == "overdispersed":
        y, family = get_family("negative_binomial", 2.0).draw(rng, np.exp(link)), "poisson"
    return MixedRows(X, Z, y, tasks, n_tasks), get_family(family), link


def says_vary(design, spread, seed):
    """Whether the last random effect is called real: by the likelihood ratio alone, and by the summary's rule."""
    rows, family, _ = draw(design, spread, seed)
    found = task_variation(fit_mixed_model(rows, family, Pattern((len(spread),))), rows, limits=False)
    return found.p_values[-1] < 0.05 / len(spread), found.shown[-1]


def covers(design, seed, spread=(0.7,)):
    rows, family, link = draw(design, spread, seed)
    model = fit_mixed_model(rows, family, Pattern((1,)))
    found = task_variation(model, rows)
    low, high = prediction.link_limits(prediction.typical_task(model, np.eye(2)), 0.95)
    lower, upper = prediction.link_limits(prediction.uncertain(model, targets(model, rows.X, rows.Z, rows.tasks)), 0.95)
    new, _, _ = draw(design, spread, seed + 10**6)
    least, most = prediction.response_limits(model, prediction.uncertain(model, targets(model, new.X, new.Z)), 0.95)
    return {
        "intercept": low[0] <= 0.5 <= high[0],
        "slope": low[1] <= 0.5 <= high[1],
        "task SD": found.lower[0] <= spread[0] <= found.upper[0],
        "known task's mean": np.mean((lower <= link) & (link <= upper)),
        "new task's row": np.mean((least <= new.y) & (new.y <= most)),
    }


if __name__ == "__main__":
    seeds = range(int(sys.argv[1]) if len(sys.argv) > 1 else 400)
    truths = {"level SD 0": (0.0,), "slope SD 0": (0.7, 0.0), "level SD 0.7": (0.7,), "slope SD 0.5": (0.7, 0.5)}
    print("Share of draws in which tasks are said to vary: by the likelihood ratio alone / by the summary")
    said = {
        name: ["{:.2f} / {:.2f}".format(*np.mean([says_vary(d, spread, s) for s in seeds], axis=0)) for d in DESIGNS]
        for name, spread in truths.items()
    }
    print(pd.DataFrame(said, DESIGNS).to_string())
    print("Coverage of 95% limits, with a level SD of 0.7")
    held = {design: pd.DataFrame([covers(design, seed) for seed in seeds]).mean() for design in DESIGNS}
    print(pd.DataFrame(held).T.round(2).to_string())
