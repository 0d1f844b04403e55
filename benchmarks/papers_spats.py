"""The experiments of Zhang and Yang. Run them with papers.py."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from spats_data import REAL, paper

# Their tables 1 and 2, in the order of the first seven methods.
PUBLISHED = {
    "20 tasks": (0.103, 0.129, 0.077, 0.076, 0.077, 0.101, 0.065),
    "40 tasks": (0.103, 0.117, 0.040, 0.069, 0.038, 0.093, 0.028),
    "school": (1.145, 1.100, 1.025, 0.905, 1.104, 1.156, 0.911),
    "parkinson": (1.133, 1.083, 1.074, 1.021, 1.020, 1.118, 0.989),
    "sentiment": (0.830, 0.824, 0.876, 0.881, None, 0.827, 0.858),
    "landmine": (0.685, 0.702, 0.724, 0.750, 0.723, 0.729, 0.742),
    "mhc": (0.668, 0.688, 0.708, 0.694, 0.707, 0.723, 0.730),
}
PUBLISHED_ZEROS = {"school": 0.738, "parkinson": 0.776, "landmine": 0.792, "mhc": 0.811}


def methods(study):
    """The given covariance is Evgeniou and Pontil's, in which a shared part and a task's own weigh the same."""
    labels = np.unique(study.frame.task)
    theirs = {
        "Separate ridge (STL)": {"structure": "independent"},
        "Given Ω": {"structure": pd.DataFrame(1 + np.eye(len(labels)), labels, labels)},
        "Trace norm": {"structure": "trace"},
        "Squared trace norm": {"structure": "squared_trace"},
        "Cluster norm": {"structure": "cluster"},
        "Sparse inverse": {"structure": "precision"},
        "SPATS as published": {"sparsity": 1},
        "SPATS, sparsity 0.5": {"sparsity": 0.5},
    }
    return {name: options | {"common": False} for name, options in theirs.items()} | {"metareg's default": {}}


def _scores(name, train, test, more=None):
    for method, options in (methods(train) | (more or {})).items():
        fit = train.fit(standardize=train.matrix is None, **options)
        zeros = (fit.task_cov == 0).to_numpy().mean()
        yield {"data": name, "method": method, "score": test.test(fit), "zeros": zeros, "converged": fit.converged}


def synthetic(draws):
    for n_tasks in (20, 40):
        for seed in range(draws):
            train, test, omega = paper(seed, n_tasks)
            true = {"The true Ω": {"structure": pd.DataFrame(omega), "common": False}}
            yield from _scores(f"{n_tasks} tasks", train, test, true)


def real(draws):
    for name, read in REAL.items():
        study = read()
        for seed in range(draws):
            yield from _scores(name, *study.split(seed))


def _beside_published(rows, digits):
    table = rows.pivot_table("score", "method", "data", sort=False).map(f"{{:.{digits}f}}".format)
    for name in table:
        printed = ["" if value is None else f" ({value:.3f})" for value in PUBLISHED[name]]
        table[name] += np.array(printed + [""] * (len(table) - len(printed)), dtype=object)
    return table


def show_synthetic(rows):
    figure = Figure(figsize=(9, 4.8), layout="constrained")
    for line, n_tasks in zip(figure.subplots(2, 4), (20, 40), strict=True):
        train, _, omega = paper(0, n_tasks)
        learnt = {f"Learned at sparsity {a}": train.fit(sparsity=a, common=False).task_cov for a in (1, 0.5, 0.1)}
        for axes, (title, matrix) in zip(line, ({f"True, {n_tasks} tasks": omega} | learnt).items(), strict=True):
            roots = np.sqrt(np.maximum(np.diag(matrix), 1e-300))
            axes.imshow(np.asarray(matrix) / np.outer(roots, roots), cmap="RdBu_r", vmin=-1, vmax=1)
            axes.set(title=title, xticks=[], yticks=[])
    return {"covariances": figure, "NMSE (published)": _beside_published(rows, 4)}


def show_real(rows):
    own = rows[rows.method.str.contains("SPATS|default") & rows.data.isin(PUBLISHED_ZEROS)]
    zeros = own.pivot_table("zeros", "method", "data", sort=False)
    zeros.loc["Published"] = PUBLISHED_ZEROS
    return {
        "NMSE or AUC (published)": _beside_published(rows, 3),
        "Share of zeros in the covariance": zeros.map("{:.0%}".format),
        "Fits that converged": rows.groupby("data", sort=False).converged.agg(["sum", "size"]),
    }
