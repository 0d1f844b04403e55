"""The size, false discovery rate, coverage and power of ``infer``, beside two tests that ignore the selection.

OPENBLAS_NUM_THREADS=1 python benchmarks/infer_calibration.py [--draws 200] [--only WORD]
"""

import argparse
import warnings
from dataclasses import replace
from functools import cache

import datasets
import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.stats.multitest import multipletests
from uneven import DOMINANT, GRADED, Setting, draw

import metareg as mr
from metareg.results.members.predictor import model_of

BASE = Setting((5,) * 60, 100, (0.6, 0.6, 0.4, 0.4, 0.3, 0.3, 0.2, 0.2), varying=8, task_sd=0.2)
UNEVEN = replace(BASE, sizes=(10,) * 20, p=50)
AROUND_ZERO = replace(UNEVEN, varying=20, task_sd=0.3)
GENES = "Kouno's genes as the predictors"
DESIGNS = {
    "independent predictors": (BASE, {}),
    "AR(1) at 0.7": (replace(BASE, correlation=0.7), {}),
    "t3 noise whose size differs by task": (replace(BASE, heavy=True), {}),
    GENES: (replace(BASE, p=45), {}),
    "each task's x and y scaled by exp(0.7 z)": (replace(UNEVEN, scaled=0.7), {}),
    "rows AR(1) at 0.8, in x and the noise": (replace(UNEVEN, serial=0.8), {}),
    "12 slopes vary around zero; one task of 500 rows, eleven of 10": (replace(AROUND_ZERO, sizes=DOMINANT), {}),
    "the same, with tasks of 5 to 300 rows": (replace(AROUND_ZERO, sizes=GRADED), {}),
    "10 tasks of 30 rows": (replace(BASE, sizes=(30,) * 10), {}),
    "no effect at all": (replace(BASE, effects=()), {}),
    "p = 1,000": (replace(BASE, p=1000), {}),
    "p = 300": (replace(BASE, p=300), {}),
    "p = 500, with 30 tasks of 4 rows": (replace(BASE, sizes=(4,) * 30, p=500), {}),
    'lam="cv"': (BASE, {"lam": "cv"}),
    'intercept="random"': (BASE, {"intercept": "random"}),
    'a fifth constant within tasks, intercept="random"': (replace(BASE, between=5), {"intercept": "random"}),
    'a fifth constant within tasks, intercept="common"': (replace(BASE, between=5), {"intercept": "common"}),
    "binary, 10 rows a task": (replace(BASE, sizes=(10,) * 60, family="binomial"), {"family": "binomial"}),
    "Poisson counts": (replace(BASE, family="poisson"), {"family": "poisson"}),
    "overdispersed counts, fitted as Poisson": (replace(BASE, family="overdispersed"), {"family": "poisson"}),
}


@cache
def genes() -> np.ndarray:
    table = datasets.load("kouno")
    table = table.drop(columns="time") - table.groupby("time").transform("mean")
    return (table / table.std()).to_numpy()


def least_squares(fit) -> dict[str, tuple[np.ndarray, np.ndarray, int]]:
    """Estimates, errors and df on the fit's own working rows: for its support, and for each predictor alone."""
    model = model_of(fit)
    working, index, p = model.working, model.common[0], len(fit.coef)
    X, y = working.without_level(working.columns(np.arange(p))), working.without_level(working.response.copy())
    free, squares = model.schema.n_free, (X**2).sum(axis=0)
    alone = y @ X / squares
    together, error = np.full((2, p), np.nan)
    inverse = np.linalg.pinv(X[:, index].T @ X[:, index])
    together[index] = inverse @ (y @ X[:, index])
    error[index] = np.sqrt(np.diag(inverse) * ((y - X[:, index] @ together[index]) ** 2).sum() / (free - len(index)))
    return {
        "selected": (together, error, free - len(index)),
        "alone": (alone, np.sqrt((y @ y / squares - alone**2) / (free - 1)), free - 1),
    }


def score(estimate, error, df, truth) -> dict[str, float]:
    """A term with no test is not rejected, and is left out of the coverage."""
    p_values, real = 2 * stats.t.sf(np.abs(estimate / error), df), truth != 0
    tested, found = ~np.isnan(p_values), np.zeros(len(truth), dtype=bool)
    if tested.any():
        found[tested] = multipletests(p_values[tested], 0.1, "fdr_bh")[0]
    covered = np.abs(estimate - truth) <= stats.t.ppf(0.975, df) * error
    return {
        "rejected": (p_values < 0.05)[~real].sum(),
        "nulls": (tested & ~real).sum(),
        "fdr": (found & ~real).sum() / max(found.sum(), 1),
        "covered": (covered & real).sum(),
        "effects": (tested & real).sum(),
        "power": found[real].mean() if real.any() else np.nan,
    }


def one_draw(name: str, seed: int) -> list[dict[str, object]]:
    (setting, options), X = DESIGNS[name], None
    if name == GENES:  # a fresh sample of the cells, with the effects on fresh genes
        random = np.random.default_rng([seed, 1])
        X = random.permutation(random.permutation(genes())[: sum(setting.sizes)], axis=1)
    made = draw(setting, seed, X)
    fit = mr.fit_meta("y ~ .", made.data, "task", **options)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", mr.MetaregWarning)
        ours = fit.infer().tidy()[["estimate", "std_error", "df"]].to_numpy().T
    tests = {"infer": tuple(ours), **least_squares(fit)}
    truth = made.coef.to_numpy()
    return [{"test": test, "warned": bool(caught), **score(*figures, truth)} for test, figures in tests.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--only", nargs="+", default=[""], help="words of the designs")
    options = parser.parse_args()
    print("| Design | Size | FDR | Coverage | Power | Warned | Selected model: the same four | Each alone: the same |")
    for name in DESIGNS:
        if any(word in name for word in options.only):
            means = pd.DataFrame([row for seed in range(options.draws) for row in one_draw(name, seed)])
            means = means.groupby("test").mean().eval("size = rejected / nulls\ncoverage = covered / effects")
            ours, selected, alone = means.loc[
                ["infer", "selected", "alone"], ["size", "fdr", "coverage", "power"]
            ].values
            cells = [*(f"{rate:.3f}" for rate in ours), f"{means.warned['infer']:.2f}"]
            cells += [", ".join(f"{rate:.2f}" for rate in rates) for rates in (selected, alone)]
            print(f"| {name} | {' | '.join(cells)} |".replace("nan", "-"), flush=True)


if __name__ == "__main__":
    main()
