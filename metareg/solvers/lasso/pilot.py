"""One pass over a tall X for a whole sparse path, where memory is the limit and a working set would take three.

A path on a few of the rows guesses the support. The pass that forms X'y then forms those columns of the Gram matrix
too, which is all that it takes to solve the path and check it. A wrong guess costs time, and changes no solution.
"""

import numpy as np

from metareg._types import Floats
from metareg.solvers.lasso.path import solve_lasso
from metareg.solvers.lasso.quadratic import RowLoss, thin_limit

_PILOT_ROWS = 2000
_LEAST_STRIDE = 16
_LEAST_ROOM = 8
_STEPS = 4
# Of its standard error on the pilot's rows. A smaller coefficient may be there by chance.
_CLEAR = 2.5


def piloted_loss(X: Floats, y: Floats, lam: float) -> RowLoss:
    """The loss of a path that ends at ``lam``."""
    stride = len(y) // _PILOT_ROWS | 1  # odd, as rows often come in cycles of even length
    room = thin_limit(X) - 1
    if stride < _LEAST_STRIDE or room < _LEAST_ROOM or X.shape[1] <= 64:
        return RowLoss(X, y)
    few = RowLoss(np.ascontiguousarray(X[::stride]), np.ascontiguousarray(y[::stride]))
    top = np.abs(few.xty).max()
    if not (lam < top < np.inf and np.isfinite(few.yty)):
        return RowLoss(X, y)
    path = solve_lasso(few, np.geomspace(top, lam, _STEPS + 1)[1:], 1e-3, max_active=2 * room)
    parts = few.take(path.index) * path.coef[-1]
    residual = few.y - parts.sum(axis=1)
    guess = path.index[(parts**2).sum(axis=0) > _CLEAR**2 * np.mean(residual**2)]
    return RowLoss(X, y, guess if 0 < len(guess) <= room else None)
