"""The group Lasso on a Gram matrix: minimise -xty·w + w'Gw/2 + lam Σ_block ‖w_block‖."""

import numpy as np

from metareg._jit import kernel
from metareg._types import Floats, Ints

_HALVINGS = 12
# Added to the Hessian's diagonal, as a share of it, so that dependent columns still give a step.
_DAMPING = 1e-11


@kernel
def sweep(G: Floats, bounds: Ints, curvature: Floats, lam: float, w: Floats, g: Floats, sweeps: int) -> None:
    """Cyclic descent on the blocks, keeping g = xty - Gw up to date.

    ``curvature`` is the largest eigenvalue of each block of G, so the step is exact for an orthonormal block.
    """
    target = np.empty(len(w))
    for _ in range(sweeps):
        for b in range(len(curvature)):
            if curvature[b] <= 0:
                continue
            square = 0.0
            for j in range(bounds[b], bounds[b + 1]):
                target[j] = curvature[b] * w[j] + g[j]
                square += target[j] * target[j]
            shrink = (1 - lam / np.sqrt(square)) / curvature[b] if square > lam * lam else 0.0
            for j in range(bounds[b], bounds[b + 1]):
                step = shrink * target[j] - w[j]
                if step != 0:
                    w[j] = shrink * target[j]
                    row = G[j]
                    for i in range(len(g)):
                        g[i] -= step * row[i]


def curvatures(G: Floats, bounds: Ints) -> Floats:
    """The largest eigenvalue of each diagonal block."""
    largest = G.diagonal()[bounds[:-1]].copy()
    for b in np.flatnonzero(np.diff(bounds) > 1):
        block = slice(bounds[b], bounds[b + 1])
        largest[b] = np.linalg.eigvalsh(G[block, block])[-1]
    return largest


def newton_step(G: Floats, bounds: Ints, lam: float, w: Floats, g: Floats) -> None:
    """Improve ``w`` on its non-zero blocks, where the objective is smooth. Sweeps crawl if those are correlated."""
    block = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
    active = np.flatnonzero(np.bincount(block, w**2)[block] > 0)
    if not len(active):
        return
    block, start, pull, gram = block[active], w[active], g[active], G[np.ix_(active, active)]
    norms = np.sqrt(np.bincount(block, start**2))
    unit = start / norms[block]
    bend = (np.eye(len(active)) - np.outer(unit, unit)) * (block[:, None] == block) * (lam / norms[block])
    step = np.linalg.solve(gram + bend + np.diag(_DAMPING * gram.diagonal()), pull - lam * unit)

    # A block that the step carries through zero stops there; going only as far as the first such is always safe.
    inward = -np.bincount(block, unit * step)
    reach = np.divide(norms, inward, out=np.full(len(norms), np.inf), where=inward > 0)
    first = min(float(reach.min()), 1.0)
    lengths = [length for length in (1.0, 0.5, 0.25) if length > first] + list(first * 0.5 ** np.arange(_HALVINGS))
    for length in lengths:
        trial = np.where(reach[block] <= length, 0.0, start + length * step)
        move = trial - start
        paid = lam * (np.sqrt(np.bincount(block, trial**2)) - norms).sum()
        if move @ (gram @ move / 2 - pull) + paid <= 0:
            w[active] = trial
            return
