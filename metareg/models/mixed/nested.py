"""The likelihood-ratio test of one mixed model against a larger one."""

import numpy as np
import pandas as pd

from metareg._types import Floats
from metareg.errors import DataError, OptionError
from metareg.mixed.model import MixedModel, MixedRows, fit_mixed_model
from metareg.models.mixed.fitted import MixedFitted
from metareg.models.mixed.solve import mixed_rows

_OUTSIDE = 1e-6  # the share of a column's length that must lie outside a span to count


def likelihood_ratio(first: MixedFitted, second: MixedFitted) -> tuple[pd.DataFrame, bool]:
    """A row for each fit, the smaller first, and whether that reverses them. REML fits are refitted by ML."""
    from scipy.special import chdtrc

    swapped = first.mixed.n_parameters > second.mixed.n_parameters
    small, large = (second, first) if swapped else (first, second)
    few, many = mixed_rows(small.design), mixed_rows(large.design)
    _require_same_rows(small, large)
    _require_nested(small.mixed, few, large.mixed, many)
    models = [
        fit_mixed_model(rows, model.family, model.pattern, reml=False) if model.reml else model
        for model, rows in ((small.mixed, few), (large.mixed, many))
    ]
    names = ("n_parameters", "aic", "bic", "loglik", "deviance", "converged")
    table = pd.DataFrame([{name: getattr(model, name) for name in names} for model in models])
    table.insert(0, "method", ["ML, refitted from REML" if fit.mixed.reml else "ML" for fit in (small, large)])
    rise, df = max(models[0].deviance - models[1].deviance, 0.0), models[1].n_parameters - models[0].n_parameters
    return table.assign(statistic=[np.nan, rise], df=[np.nan, df], p_value=[np.nan, chdtrc(df, rise)]), swapped


def _require_same_rows(small: MixedFitted, large: MixedFitted) -> None:
    a, b = small.design, large.design
    if not a.index.equals(b.index):
        raise DataError(
            f"The fits used different rows ({len(a.y):,} and {len(b.y):,}), so their likelihoods cannot be compared. "
            "Drop the rows with a missing value in any column of either formula, and fit both again."
        )
    pairs = {"responses": (a.y, b.y), "weights": (a.counts, b.counts), "tasks": (a.tasks, b.tasks)}
    for name, (own, other) in pairs.items():
        if not np.allclose(own, other, rtol=1e-12, atol=0):
            raise DataError(f"The fits have different {name}, so their likelihoods cannot be compared.")


def _require_nested(small: MixedModel, few: MixedRows, large: MixedModel, many: MixedRows) -> None:
    families = small.family.name, large.family.name
    if families[0] != families[1] and families[0] not in large.family.holds:
        raise OptionError(f"A {families[0]} fit is no special case of a {families[1]} one, so there is no test.")
    offsets = few.link(np.zeros(len(small.coef))) - many.link(np.zeros(len(large.coef)))
    fixed = _spans(many.X[:, ~large.aliased], np.column_stack([few.X, offsets]))
    random = all(
        any(_spans(many.Z[:, wide], few.Z[:, narrow]) for wide in large.pattern.slices)
        for narrow in small.pattern.slices
    )
    if small.n_parameters == large.n_parameters or not (fixed and random):
        raise OptionError(
            "Neither fit is a smaller, special case of the other, so there is no likelihood-ratio test. "
            "Fit both with reml=False and compare their aic."
        )


def _spans(basis: Floats, columns: Floats) -> bool:
    if basis.shape[1] and (basis[:, 0] == 1).all():
        columns = columns - columns[0]  # so that a distant origin does not pass for agreement
    axes = np.linalg.qr(basis)[0]
    outside = columns - axes @ (axes.T @ columns)
    return bool((np.linalg.norm(outside, axis=0) <= _OUTSIDE * np.linalg.norm(columns, axis=0)).all())
