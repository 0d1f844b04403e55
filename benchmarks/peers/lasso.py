"""Times one Python Lasso solver for speed_lasso.py, in a process of its own: ``lasso.py SOLVER FOLDER``.

For each line "n p tol runs" on standard input it reads X (column by column), y and lams from FOLDER, writes
the coefficients there (lam by lam), and prints the least CPU time. The files hold raw float64. Each solver
imports its own package, so this runs in any environment that has that one.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np


def metareg(X, y, lams, tol):
    from metareg import lasso_path

    return lasso_path(X, y, lams, tol=tol)


def _between_knots(knots, coef, lams):
    """The piecewise linear path ``coef`` (p, len(knots)) at ``lams``."""
    place = np.interp(-lams, -knots, np.arange(len(knots)))
    left = np.minimum(place.astype(int), len(knots) - 2)
    share = place - left
    return (coef[:, left] * (1 - share) + coef[:, left + 1] * share).T


def lars(X, y, lams, tol):
    from sklearn.linear_model import lars_path

    knots, _, coef = lars_path(X, y, method="lasso", alpha_min=lams[-1], max_iter=10_000)
    return _between_knots(knots, coef, lams)


def lars_gram(X, y, lams, tol):
    from sklearn.linear_model import lars_path_gram

    options = {"method": "lasso", "alpha_min": lams[-1], "max_iter": 10_000, "copy_Gram": False}
    knots, _, coef = lars_path_gram(X.T @ y, X.T @ X, n_samples=len(y), **options)
    return _between_knots(knots, coef, lams)


def _descent(X, y, lams, tol, **options):
    from sklearn.linear_model import lasso_path

    return lasso_path(X, y, alphas=lams, tol=tol, max_iter=10**6, copy_X=False, check_input=False, **options)


def descent(X, y, lams, tol):
    return _descent(X, y, lams, tol, precompute=False)[1].T


def descent_gram(X, y, lams, tol):
    return _descent(X, y, lams, tol, precompute=X.T @ X, Xy=X.T @ y)[1].T


def celer(X, y, lams, tol):
    from celer import celer_path

    return celer_path(X, y, "lasso", alphas=lams, tol=tol, max_iter=100, prune=True)[1].T


def skglm(X, y, lams, tol):
    from skglm import Lasso

    return Lasso(tol=tol, fit_intercept=False, max_iter=100).path(X, y, lams)[1].T


def adelie(X, y, lams, tol):
    import adelie as ad

    options = {"intercept": False, "early_exit": False, "progress_bar": False, "max_iters": 10**7}
    return ad.grpnet(X, ad.glm.gaussian(y), lmda_path=lams, tol=tol, **options).betas.toarray()


def serve(name, folder, solve):
    # "metareg_rows" is the same solver on a matrix stored row by row.
    order = "C" if name.endswith("_rows") else "F"
    warnings.simplefilter("ignore")  # the caller judges convergence
    small = np.random.default_rng(0).normal(size=(40, 20))
    solve(np.asarray(small, order=order), 1.0 * (small[:, :3].sum(axis=1) > 0), np.geomspace(0.5, 0.01, 5), 1e-6)
    print("ready", flush=True)
    for line in sys.stdin:
        n, p, tol, runs = line.split()
        X = np.asarray(np.fromfile(folder / "X").reshape(int(p), int(n)).T, order=order)
        y, lams = np.fromfile(folder / "y"), np.fromfile(folder / "lams")
        best = np.inf
        for _ in range(int(runs)):
            start = time.process_time()
            coef = solve(X, y, lams, float(tol))
            best = min(best, time.process_time() - start)
        np.ascontiguousarray(coef).tofile(folder / "coef")
        print(best, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1], Path(sys.argv[2]), globals()[sys.argv[1].removesuffix("_rows")])
