"""Nakagawa and Schielzeth's R² of a mixed model, with Johnson's extension to random slopes."""

import numpy as np

from metareg._types import Floats
from metareg.mixed.model import MixedModel
from metareg.mixed.rows import MixedRows


def r_squared(model: MixedModel, squares: float, mean: float = np.nan) -> Floats:
    """The shares of the link's variance that the fixed effects explain, and that they and the random effects do.

    ``squares`` is the sum of squares of Xβ about its mean, and ``mean`` the response's. The noise is as in the ICC.
    """
    noise, between = model.family.link_variance(mean, model.sigma), sum(each.icc for each in model.components)
    fixed = squares / (model.n_rows - 1)
    with np.errstate(all="ignore"):  # a perfect fit has no noise
        total = fixed + np.divide(noise, 1 - between)
        return np.array([fixed / total, 1 - noise / total])


def r_squared_on(model: MixedModel, rows: MixedRows) -> Floats:
    """Gaussian rows count by their weights, as σ is that of a row of weight 1."""
    weights = rows.weights if model.family.linear and rows.weights is not None else np.ones(len(rows.y))
    fixed = rows.X @ model.coef
    squares = float(weights @ (fixed - np.average(fixed, weights=weights)) ** 2)
    return r_squared(model, squares, float(np.average(rows.y, weights=rows.weights)))
