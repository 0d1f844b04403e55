"""Times one logistic or Poisson path for speed_glm.py: ``glm.py SOLVER FAMILY FOLDER``, as lasso.py does.

Each row of coefficients starts with the intercept.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from lasso import serve


def metareg(family, X, y, lams, tol):
    from metareg.families import get_family
    from metareg.solvers.glm.path import GlmProblem
    from metareg.solvers.penalty import Penalty

    problem = GlmProblem(X, y, np.zeros(len(y), dtype=int), get_family(family), Penalty())
    path = problem.path(lams, tol, stop_early=False)
    return np.column_stack([path.intercept, path.dense(X.shape[1])])


def adelie(family, X, y, lams, tol):
    import adelie as ad

    options = {"early_exit": False, "progress_bar": False, "max_iters": 10**7, "tol": tol, "irls_tol": tol}
    state = ad.grpnet(X, getattr(ad.glm, family)(y), lmda_path=lams, **options)
    return np.column_stack([state.intercepts, state.betas.toarray()])


if __name__ == "__main__":
    name, family, folder = sys.argv[1:]
    serve(name, Path(folder), partial(globals()[name.removesuffix("_rows")], family))
