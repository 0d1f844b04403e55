"""Newton's method with a line search on the Laplace criterion, which is not convex in Λ."""

from dataclasses import dataclass

import numpy as np

from metareg._types import Floats
from metareg.solvers.laplace.criterion import Criterion, Point

# In deviance. The estimates are then within 3e-4 of a standard error, before the last step squares that.
TOLERANCE = 1e-7
# In a large study a step may gain more than that and still be too short to change the Hessian's fourth digit.
_NEAR, _SHORT = 1e-3, 2e-4
MAX_ITERATIONS = 200  # a regular fit takes about 5, and a separated one about 30
_HALVINGS = 30
_SADDLE = 1e-3  # a curvature below minus this is no rounding: a step of 0.1 would gain 100 times the tolerance


@dataclass(frozen=True, eq=False)
class Minimum:
    """Where the search ended. ``step`` is Newton's from there, and would take ``gap`` off the deviance."""

    point: Point
    hessian: Floats
    d_modes: Floats
    step: Floats
    gap: float
    iterations: int
    converged: bool


def minimise(criterion: Criterion, point: Point) -> Minimum:
    """Descend until Newton's step gains nothing and no direction curves down."""
    iterations = 0
    tolerance = min(TOLERANCE + 10 * criterion.rounding, _NEAR)  # counts in the millions blur the value
    while True:
        hessian, d_modes = criterion.hessian(point)
        curvatures, axes = np.linalg.eigh(hessian)
        # Taking each curvature's size turns the step downhill where the criterion is concave.
        sizes = np.abs(curvatures)
        step = -axes @ (point.gradient @ axes / np.maximum(sizes, 1e-14 * sizes.max(initial=1.0)))
        gap = float(-point.gradient @ step)
        converged, better = gap < tolerance or (gap < _NEAR and np.abs(step).max() < _SHORT), None
        if iterations < MAX_ITERATIONS and not converged:
            better = _search(criterion, point, step, d_modes, -criterion.rounding)
        elif iterations < MAX_ITERATIONS and curvatures.min(initial=0.0) < -_SADDLE:
            better = _search(criterion, point, axes[:, 0] / 2, d_modes, TOLERANCE + criterion.rounding)
        if better is None:
            return Minimum(point, hessian, d_modes, step, gap, iterations, bool(converged))
        point, iterations = better, iterations + 1


def _search(criterion: Criterion, point: Point, step: Floats, d_modes: Floats, gain: float) -> Point | None:
    """The first of the step, its half and so on that meets Armijo's rule with ``gain`` to spare."""
    # The columns are scaled, so a step of 1 moves η by about 1. Far more than that leaves the quadratic model.
    reach = 2 + np.abs(point.vector).max()
    step = step * min(1.0, reach / np.abs(step).max())
    for _ in range(_HALVINGS):
        # The modes' linear prediction saves a pass, but a long one overshoots. They are standard normal scores.
        move = np.clip(d_modes @ step, -1.0, 1.0).reshape(point.modes.shape)
        trial = criterion.at(point.vector + step, point.modes + move)
        if trial and trial.value <= point.value + 1e-4 * (point.gradient @ step) - gain:
            return trial
        step = step / 2
    return None
