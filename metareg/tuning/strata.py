"""Predictors of a grouping's levels that its variance hides.

Whitening takes the variances as known. But while a predictor that is constant within a grouping's levels is left out,
that grouping's variance holds its effect, and its score can be no more than the number of levels however strong it is.
The likelihood gains far more, since the variance then falls; and it has only the levels to fit the noise of.
"""

import numpy as np

from metareg._types import Floats, Ints
from metareg.solvers.free_terms import inverse_root
from metareg.tuning.ebic import Ebic

_MOST_SHARE, _MOST_TERMS = 1 / 4, 20  # of the levels; with more terms, any response can be fitted


def hidden_terms(candidates: Floats, support: Floats, y: Floats, n_levels: int, ebic: Ebic) -> Ints:
    """Which of the whitened ``candidates`` (n, m) the criterion would add to the ``support``, by forward selection.

    ``n_levels`` is what the support leaves of the grouping's degrees of freedom.
    """
    basis = support @ inverse_root(support.T @ support)
    sizes, left = (candidates**2).sum(axis=0), y - basis @ (basis.T @ y)
    candidates = candidates - basis @ (basis.T @ candidates)
    noise = (left @ left) / max(len(y) - basis.shape[1], 1)
    order, gains = [], []
    for _ in range(min(int(_MOST_SHARE * n_levels), _MOST_TERMS, len(sizes))):
        squares = (candidates**2).sum(axis=0)
        scores = (left @ candidates) ** 2 / np.where(squares > 1e-8 * sizes, squares, np.inf)
        best = int(scores.argmax())
        if not scores[best] > 0 or not noise > 0:
            break
        axis = candidates[:, best] / np.sqrt(squares[best])
        candidates = candidates - np.outer(axis, axis @ candidates)
        order.append(best)
        gains.append(scores[best] / noise)
    k = np.arange(len(order) + 1)
    # The whitened levels' sum of squares is about their number, but for a variance of zero, where it is less.
    explained = np.minimum(np.append(0, np.cumsum(gains)) / n_levels, 0.99) if order else np.zeros(1)
    search = ebic.search(support.shape[1] + len(order))[support.shape[1] :]
    criterion = (n_levels - k / 2) * np.log1p(-explained) + k * np.log(max(n_levels, 2)) + search
    return np.array(order[: int(criterion.argmin())], dtype=int)
