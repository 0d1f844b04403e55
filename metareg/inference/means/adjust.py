"""p-values and limits for a family of t statistics, that allow for how many there are."""

from collections.abc import Callable
from functools import cache, lru_cache, partial

import numpy as np

from metareg._types import Floats
from metareg.inference.refit import t_quantile, t_tail

ADJUSTMENTS = ("tukey", "dunnett", "mvt", "holm", "bonferroni", "sidak", "fdr", "none")
_STEPWISE = {"holm": "holm", "fdr": "fdr_bh", "bonferroni": "bonferroni", "sidak": "sidak"}
_DIRECTIONS = 2**14  # enough for p-values to about 0.0003
_NODES = 512
_SCORES = np.linspace(-8.5, 8.5, 171)  # of a normal variable; on so smooth an integrand, equal steps are exact
_RANGES = np.linspace(0, 16, 401)  # the chance of a range past the last is under 1e-24


def adjusted(statistic: Floats, df: Floats, roots: Floats, method: str, level: float) -> tuple[Floats, Floats]:
    """Two-sided p-values, and the multiples of the errors that give limits which hold together at ``level``.

    ``roots`` times its transpose is the estimates' covariance. A NaN is not counted in the family. As in emmeans,
    a stepwise method has Bonferroni's limits.
    """
    known = np.isfinite(roots).all(axis=1) & ~np.isnan(statistic) & (df > 0) & roots.any(axis=1)
    p_values, multiples = np.full((2, len(df)), np.nan)
    if known.any():
        p_values[known], multiples[known] = _adjusted(np.abs(statistic[known]), df[known], roots[known], method, level)
    return p_values, multiples


def _adjusted(t: Floats, df: Floats, roots: Floats, method: str, level: float) -> tuple[Floats, Floats]:
    m, alone = len(t), t_tail(t, np.ones(len(t)), df)
    if m == 1 or method == "none":
        return alone, t_quantile((1 + level) / 2, df)
    if method in _STEPWISE:
        from statsmodels.stats.multitest import multipletests

        size = 1 - level ** (1 / m) if method == "sidak" else (1 - level) / m
        with np.errstate(divide="ignore"):  # at a p-value of 1
            return multipletests(alone, method=_STEPWISE[method])[1], t_quantile(1 - size / 2, df)
    tail = _range_tail(m) if method == "tukey" else _largest_tail(roots / np.linalg.norm(roots, axis=1)[:, None])
    p_values = np.array([tail(*pair) for pair in zip(t, df, strict=True)])
    distinct, which = np.unique(np.round(df, 4), return_inverse=True)
    multiples = np.array([_quantile(tail, m, level, each) for each in distinct])[which]
    # Far out in the tail an integral's error is larger than its value, and Bonferroni's bound is all but exact.
    return np.clip(p_values, alone, np.minimum(m * alone, 1)), multiples


Tail = Callable[[float, float], float]


def _range_tail(m: int) -> Tail:
    """Of the largest t among the ``m`` pairs of some independent, equally precise means: the studentized range.

    SciPy's takes 20 ms for a p-value and ten times that for a quantile, and each contrast may have its own df.
    """
    from scipy.interpolate import CubicSpline
    from scipy.special import chdtri, ndtr

    others = (np.sqrt(1 + 8 * m) - 1) / 2
    masses = np.exp(-(_SCORES**2) / 2)
    masses /= masses.sum()
    # Given the largest mean, the chance that some other lies more than a range below it.
    below = ndtr(_SCORES)
    with np.errstate(divide="ignore"):
        beyond = -np.expm1(others * np.log1p(-ndtr(_SCORES - _RANGES[:, None]) / below))
    log_tail = CubicSpline(_RANGES, np.log((others + 1) * beyond @ (masses * below**others)))

    @cache
    def sds(df: float) -> Floats:
        return np.ones(len(_SCORES)) if df > 1e9 else np.sqrt(chdtri(df, below) / df)

    return lambda t, df: float(masses @ np.exp(log_tail(np.minimum(t * np.sqrt(2) * sds(df), _RANGES[-1]))))


def _largest_tail(unit_roots: Floats) -> Tail:
    """Of the largest |t|, at the statistics' own correlations, which may be singular."""
    axes, lengths, _ = np.linalg.svd(unit_roots, full_matrices=False)
    root = (axes * lengths)[:, lengths > 1e-8]
    reach = [np.abs(part @ root.T).max(axis=1) for part in np.array_split(_directions(root.shape[1]), 16)]
    return partial(_radial_tail, np.sort(np.concatenate(reach)).reshape(_NODES, -1).mean(axis=1), root.shape[1])


@lru_cache(maxsize=4)
def _directions(rank: int) -> Floats:
    """Spread evenly over the sphere, and the same on every call."""
    from scipy.special import ndtri
    from scipy.stats import qmc

    points = ndtri(np.clip(qmc.Sobol(rank, seed=0).random(_DIRECTIONS), 1e-12, 1 - 1e-12))
    return points / np.linalg.norm(points, axis=1)[:, None]


def _radial_tail(reach: Floats, rank: int, t: float, df: float) -> float:
    """A multivariate t is a direction times a radius whose square is F, so only the direction is sampled.

    ``reach`` is the largest statistic at a radius of 1, in equally likely directions. Unlike SciPy's
    ``multivariate_t.cdf`` this is smooth in ``t``, and takes any df and a singular correlation.
    """
    from scipy.special import chdtrc, fdtrc

    squares = (t / reach) ** 2
    return float(np.mean(chdtrc(rank, squares) if np.isinf(df) else fdtrc(rank, df, squares / rank)))


def _quantile(tail: Tail, m: int, level: float, df: float) -> float:
    from scipy.optimize import brentq

    low, high = t_quantile(1 - (1 - level) / np.array([2, 2 * m]), df) * [0.9, 1.1]
    return float(brentq(lambda t: tail(t, df) - (1 - level), low, high, rtol=1e-8))
