"""One lam at a time on a Gram matrix in memory, for a penalty in the coordinates of its ``Frame``."""

from dataclasses import dataclass

import numpy as np

from metareg._runtime import checkpoint
from metareg._types import Floats
from metareg.solvers.lasso import blocks
from metareg.solvers.lasso.frame import Frame
from metareg.solvers.lasso.kernels import ROUNDING, descend

_MOST_ROUNDS = 300
_MOST_IDLE_ROUNDS = 20
_LEAST_SWEEPS = 10
# Multiplications in one call of the block kernel, so that Ctrl-C is seen.
_WORK = 5e8


@dataclass(frozen=True)
class Certificate:
    """The dual point is the residual times ``shrink``, and ``slack`` is the penalty's part of the duality gap."""

    shrink: float
    slack: float

    def gap(self, square_loss: float) -> float:
        """The whole gap of a least-squares problem whose loss is ``square_loss``."""
        return max(square_loss * (1 - self.shrink) ** 2 + self.slack, 0.0)


class GramSolver:
    """Minimises yty/2 - xty·θ + θ'Gθ/2 + lam ``frame.value(θ)`` for one G and any xty and lam.

    ``theta`` is the last solution and the next start, and the Lasso's Cholesky factor is kept with it.
    """

    def __init__(self, gram: Floats, frame: Frame, theta: Floats) -> None:
        m = len(theta)
        self.frame, self.theta = frame, theta.copy()
        self.has_ridge = bool(frame.ridge.any())
        self.gram = np.array(gram, order="C") if self.has_ridge else np.ascontiguousarray(gram)  # a ridge is written in
        # Sums made by subtraction can leave a diagonal entry just under zero.
        self.diagonal = np.maximum(gram.diagonal(), 0.0)
        self.norm = np.sqrt(self.diagonal)
        self.curvature = blocks.curvatures(gram, frame.bounds) if len(frame.bounds) <= m else None
        self.factor, self.order = np.empty((m, m)), np.zeros(m, dtype=np.intp)
        self.active: int | None = None
        self.lam = 0.0

    def solve(self, xty: Floats, yty: float, lam: float, goal: float) -> tuple[float, Certificate]:
        """Move ``theta`` until the gap is at most ``goal``; without blocks, to the exact solution.

        Returns the objective and the certificate.
        """
        if self.has_ridge and lam != self.lam:
            # The ridge joins the loss, which leaves a Lasso with another Gram matrix.
            diagonal = self.diagonal + lam * self.frame.ridge
            np.fill_diagonal(self.gram, diagonal)
            self.norm, self.active = np.sqrt(diagonal), None
        self.lam = lam
        if self.curvature is None:
            gradient = self._by_active_set(xty, yty)
        else:
            gradient = self._by_blocks(xty, yty, self.curvature, goal)
        ridge = lam * float(self.frame.ridge @ self.theta**2) / 2
        square = self._square(xty, yty, gradient)
        found = self._certify(yty, gradient)
        objective = square - ridge + lam * self.frame.value(self.theta)
        return objective, Certificate(found.shrink, found.slack + ridge * (1 - found.shrink) ** 2)

    def _square(self, xty: Floats, yty: float, gradient: Floats) -> float:
        return max(yty - float(self.theta @ (xty + gradient)), 0.0) / 2

    def _factorise(self) -> int:
        """LAPACK factorises a warm start faster than the kernel, which is left the singular ones."""
        support = np.flatnonzero(self.theta)
        k = len(support)
        try:
            self.factor[:k, :k] = np.linalg.cholesky(self.gram[support].take(support, axis=1)).T
        except np.linalg.LinAlgError:
            return 0
        self.order[:k] = support
        return k

    def _by_active_set(self, xty: Floats, yty: float) -> Floats:
        m = len(xty)
        if self.active is None:
            self.active = self._factorise()
        coef, gradient = np.empty((2, 1, m))
        problem = (self.gram, xty, self.norm, self.frame.source, yty, np.array([self.lam]))
        for _ in range(_MOST_ROUNDS):
            checkpoint()
            solved, self.active = descend(
                *problem, self.theta, self.factor, self.order, self.active, m + 1, coef, gradient
            )
            if solved:
                return gradient[0]
        return xty - self.gram @ self.theta

    def _by_blocks(self, xty: Floats, yty: float, curvature: Floats, goal: float) -> Floats:
        bounds, m = self.frame.bounds, len(xty)
        curvature = curvature + self.lam * self.frame.ridge[bounds[:-1]]
        # About as much work in sweeps as in the Newton step that follows them.
        sweeps = int(max(min(max(_LEAST_SWEEPS, m / 10), _WORK / m**2), 1))
        gradient = xty - self.gram @ self.theta
        least, idle = np.inf, 0
        for _ in range(_MOST_ROUNDS):
            checkpoint()
            blocks.sweep(self.gram, bounds, curvature, self.lam, self.theta, gradient, sweeps)
            gradient = xty - self.gram @ self.theta
            gap = self._certify(yty, gradient).gap(self._square(xty, yty, gradient))
            least, idle = (gap, 0) if gap < least else (least, idle + 1)
            if gap <= max(goal, ROUNDING * yty) or idle > _MOST_IDLE_ROUNDS:
                break
            blocks.newton_step(self.gram, bounds, self.lam, self.theta, gradient)
            gradient = xty - self.gram @ self.theta
        return gradient

    def _certify(self, yty: float, gradient: Floats) -> Certificate:
        """As on the Lasso path, a gradient that exceeds lam by less than its rounding error counts as lam."""
        lam, size, pull = self.lam, self.frame.norms(self.theta), self.frame.norms(gradient)
        noise = ROUNDING * (np.sqrt(yty) + np.abs(self.theta) @ self.norm) * self.frame.norms(self.norm)
        forgiven = np.minimum(np.maximum(pull - lam, 0.0), noise)
        shrink = lam / float((pull - forgiven).max(initial=lam))
        slack = lam * size.sum() - shrink * (gradient @ self.theta) + 2 * (forgiven @ size)
        return Certificate(shrink, float(slack))
