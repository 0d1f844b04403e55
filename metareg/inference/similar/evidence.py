"""Two small empirical Bayes steps: variances drawn towards each other, and a ridge that sets its own penalty."""

from dataclasses import dataclass

import numpy as np

from metareg._types import Floats

# The prior's degrees of freedom that are weighed: from variances with nothing in common to equal ones.
_STRENGTHS = 2.0 ** np.arange(-1, 9)[:, None]
# The signal of a ridge over the noise, in a row's variance.
SIGNALS = np.append(0, 4.0 ** np.arange(-5, 5.5, 0.5))


@dataclass(frozen=True, eq=False)
class Moderated:
    variances: Floats
    df: Floats
    """Each one's own degrees of freedom and those that it borrows."""


def moderated(squares: Floats, df: Floats) -> Moderated:
    """Variances under an inverse gamma prior (Smyth 2004), whose strength is averaged over by its evidence."""
    from scipy.special import gammaln

    df = np.maximum(df, 1e-9)
    squares = np.maximum(squares, 1e-12 * df * squares.sum() / df.sum() + 1e-150)
    typical = np.full(_STRENGTHS.shape, np.exp(df @ np.log(squares / df) / df.sum()))
    for _ in range(6):
        weights = 1 / (_STRENGTHS * typical + squares)
        typical = ((weights @ squares) / (weights @ df))[:, None]
    prior, total = _STRENGTHS * typical, _STRENGTHS + df
    evidence = gammaln(total / 2) - gammaln(_STRENGTHS / 2)
    evidence += (_STRENGTHS * np.log(prior) - total * np.log(prior + squares)) / 2
    chances = normalised(evidence.sum(axis=1))
    return Moderated(1 / (chances @ (total / (prior + squares))), 1 / (chances @ (1 / total)))


def normalised(logs: Floats) -> Floats:
    """Chances along the last axis, from their logarithms up to a constant."""
    chances = np.exp(logs - logs.max(axis=-1, keepdims=True))
    return chances / chances.sum(axis=-1, keepdims=True)


def log_total(logs: Floats) -> Floats:
    """log Σ exp along the last axis. SciPy's takes ten times as long on small arrays."""
    top = logs.max(axis=-1)
    return top + np.log(np.exp(logs - top[..., None]).sum(axis=-1))


def ridge_evidence(values: Floats, squares: Floats, total: Floats, df: float) -> tuple[Floats, Floats]:
    """For m regressions and each of ``SIGNALS``: the log Bayes factor over no signal, and the noise variance.

    ``values`` (m, r) are the eigenvalues of XX', ``squares`` the response's squared parts along their vectors, and
    ``total`` (m,) its sum of squares.
    """
    per_row = np.maximum(values.sum(axis=1, keepdims=True) / df, 1e-300)
    gains = SIGNALS[:, None] * (values / per_row)[:, None]
    total = np.maximum(total[:, None], 1e-300)
    left = np.maximum(total - (squares[:, None] * gains / (1 + gains)).sum(axis=2), 1e-12 * total)
    return -(np.log1p(gains).sum(axis=2) + df * np.log(left / total)) / 2, left / df


def ridge(X: Floats, y: Floats, df: int | None, least: float = 0.0) -> tuple[Floats, float]:
    """The coefficients averaged over penalties, and the mean variance of their errors where the rows bear on them.

    The noise is estimated on ``df`` degrees of freedom. With None its variance is known to be 1. All is zero
    unless some penalty gains the ``least`` log-likelihood.
    """
    wide = X.shape[1] > len(X)
    values, vectors = np.linalg.eigh(X @ X.T if wide else X.T @ X)
    used = values > 1e-10 * values.max(initial=0)
    values, vectors, rows = values[used], vectors[:, used], df or len(y)
    parts = vectors.T @ y if wide else vectors.T @ (X.T @ y) / np.sqrt(values)
    evidence, noise = (each[0] for each in ridge_evidence(values[None], parts[None] ** 2, np.array([y @ y]), rows))
    if df is None:
        gains = np.outer(SIGNALS, values * rows / max(values.sum(), 1e-300))
        evidence, noise = (parts**2 * gains / (1 + gains) - np.log1p(gains)).sum(axis=1) / 2, np.ones(len(SIGNALS))
    if evidence.max() < least or not len(values):
        return np.zeros(X.shape[1]), 0.0
    chances = normalised(evidence)
    inverse = chances @ (SIGNALS[:, None] / (SIGNALS[:, None] * values + values.sum() / rows))
    coef = X.T @ (vectors @ (parts * inverse)) if wide else vectors @ (parts * np.sqrt(values) * inverse)
    return coef, float((chances @ noise) * (values @ inverse) / values.sum())
