"""The likelihood-ratio tests of mixed models, each against a smaller one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from metareg._types import Floats
from metareg.design.schema import usable_rows
from metareg.design.table.columns import Table
from metareg.design.table.values import holds_plain_numbers
from metareg.errors import DataError, OptionError
from metareg.mixed.fitting import fit_mixed_model
from metareg.mixed.model import MixedModel
from metareg.mixed.rows import MixedRows
from metareg.models.mixed.fitted import MixedFitted
from metareg.models.mixed.solve import mixed_rows
from metareg.noise import Noise

_OUTSIDE = 1e-6  # the share of a column's length that must lie outside a span to count


def in_order(fits: Sequence[MixedFitted]) -> tuple[list[int], list[MixedFitted]]:
    """Their places from the smallest to the largest, and the fits so, each with its rows in the largest's order."""
    if any(fit.task_noise is not None for fit in fits):
        raise OptionError(
            'Under noise="task" each fit has weights of its own, so likelihoods cannot be compared. The larger fit\'s '
            "anova() tests its terms, and its task_sd() its variances."
        )
    order = sorted(range(len(fits)), key=lambda at: fits[at].mixed.n_parameters)
    aligned = [fits[order[-1]]]
    for at in order[-2::-1]:
        small, large = _aligned(fits[at], aligned[0]), aligned[0]
        _require_same_rows(small, large)
        _require_nested(small.mixed, mixed_rows(small.design), large.mixed, mixed_rows(large.design))
        aligned.insert(0, small)
    return order, aligned


def by_likelihood(fit: MixedFitted) -> MixedModel:
    """A REML fit is refitted by ML."""
    model = fit.mixed
    return fit_mixed_model(mixed_rows(fit.design), model.family, model.pattern, reml=False) if model.reml else model


def likelihood_ratios(fits: Sequence[MixedFitted]) -> pd.DataFrame:
    """A row for each of the fits ``in_order``, which tests it against the one before."""
    from scipy.special import chdtrc

    names = ("n_parameters", "aic", "bic", "loglik", "deviance", "converged")
    table = pd.DataFrame([{name: getattr(model, name) for name in names} for model in map(by_likelihood, fits)])
    table.insert(0, "method", ["ML, refitted from REML" if fit.mixed.reml else "ML" for fit in fits])
    rise, df = (-table["deviance"].diff()).clip(lower=0), table["n_parameters"].diff()
    return table.assign(statistic=rise, df=df, p_value=chdtrc(df, rise))


def _aligned(small: MixedFitted, large: MixedFitted) -> MixedFitted:
    """Rows are matched by what they hold, since a frame may have been shuffled or given a new index."""
    a, b = small.design, large.design
    if len(a.y) != len(b.y) or (a.index.equals(b.index) and np.array_equal(a.y, b.y) and (a.tasks == b.tasks).all()):
        return small
    tables = [fit.own_table().only(usable_rows(fit.own_table(), fit.schema.roles)[0]) for fit in (small, large)]
    shared = sorted(set.intersection(*({*table.names, *table.others} for table in tables)))
    own, other = (
        np.lexsort([*(_sortable(table, name) for name in shared), design.y])
        for table, design in zip(tables, (a, b), strict=True)
    )
    return replace(small, table=tables[0].take(own[np.argsort(other)]), known={})


def _sortable(table: Table, name: str) -> Any:
    """Alike in two frames, whatever order a categorical gives its levels."""
    column = table.column(name)
    if holds_plain_numbers(column.dtype):
        return column.to_numpy(float)
    labels = table.labels(name)
    return np.argsort(np.argsort(labels.keys))[labels.codes]


def _require_same_rows(small: MixedFitted, large: MixedFitted) -> None:
    a, b = small.design, large.design
    if len(a.y) != len(b.y):
        raise DataError(
            f"The fits used different rows ({len(a.y):,} and {len(b.y):,}), so their likelihoods cannot be compared. "
            "Drop the rows with a missing value in any column of either formula, and fit both again."
        )
    pairs = {
        "responses": (a.y, b.y),
        "weights": (a.counts, b.counts),
    }
    if not b.others:
        pairs["tasks"] = pd.factorize(a.tasks)[0], pd.factorize(b.tasks)[0]
    for name, (own, other) in pairs.items():
        if not np.allclose(own, other, rtol=1e-12, atol=0):
            rows = "" if set(a.index) == set(b.index) else "rows or "
            raise DataError(f"The fits have different {rows}{name}, so their likelihoods cannot be compared.")


def _require_nested(small: MixedModel, few: MixedRows, large: MixedModel, many: MixedRows) -> None:
    families = small.family.name, large.family.name
    if families[0] != families[1] and families[0] not in large.family.holds:
        raise OptionError(f"A {families[0]} fit is no special case of a {families[1]} one, so there is no test.")
    offsets = few.link(np.zeros(len(small.coef))) - many.link(np.zeros(len(large.coef)))
    fixed = _spans(many.X[:, ~large.aliased], np.column_stack([few.X, offsets]))
    groupings = many.dependence(large.pattern).groupings
    random = _holds_noise(many.noise, few.noise) and all(
        any(
            np.array_equal(pd.factorize(own.codes)[0], pd.factorize(other.codes)[0])
            and _spans(other.Z[:, wide], own.Z[:, narrow])
            for other in groupings
            for wide in other.pattern.slices
        )
        for own in few.dependence(small.pattern).groupings
        for narrow in own.pattern.slices
    )
    if small.n_parameters == large.n_parameters or not (fixed and random):
        raise OptionError(
            "Neither fit is a smaller, special case of the other, so there is no likelihood-ratio test. "
            "Fit both with reml=False and compare their aic."
        )


def _holds_noise(large: Noise | None, small: Noise | None) -> bool:
    if small is None or large is None:
        return small is None
    same_series = small.times is None or (
        large.times is not None and all(map(np.allclose, small.earlier, large.earlier))
    )
    return same_series and _spans(large.columns, small.columns)


def _spans(basis: Floats, columns: Floats) -> bool:
    if basis.shape[1] and (basis[:, 0] == 1).all():
        columns = columns - columns[0]  # so that a distant origin does not pass for agreement
    axes = np.linalg.qr(basis)[0]
    outside = columns - axes @ (axes.T @ columns)
    return bool((np.linalg.norm(outside, axis=0) <= _OUTSIDE * np.linalg.norm(columns, axis=0)).all())
