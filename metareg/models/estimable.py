"""Which rows a fit can predict. A penalty decides what the data leave open, so only unpenalised columns matter."""

import numpy as np

from metareg._types import Bools, Floats, Ints
from metareg.design.arrays import Cases, Design
from metareg.design.schema import Schema
from metareg.design.spread import Spread
from metareg.inference.coefficients import NullSpace, null_space


def with_ones(cases: Cases, index: Ints) -> Floats:
    """A column for the intercept, and then the design's columns ``index``."""
    part = cases.X[:, index]
    return np.column_stack([np.ones(len(cases.index)), part if isinstance(part, np.ndarray) else part.toarray()])


def _origin(schema: Schema, spread: Spread, index: Ints) -> tuple[Floats, Floats]:
    mean, sd = spread.mean[index], spread.sd[index]
    return (mean, sd) if schema.intercept.present else (np.zeros(len(index)), np.hypot(mean, sd))


def null_space_of(design: Design, spread: Spread, index: Ints, size: int | None = None) -> NullSpace:
    """Of the design's columns ``index``, beside one common intercept if there is any."""
    centre, scale = _origin(design.schema, spread, index)
    if size == 0 or not len(index):
        return null_space(np.empty((0, 0)), centre, scale, 0)
    X = (with_ones(design, index)[:, 1:] - centre) * np.sqrt(design.weights)[:, None]
    return null_space(X.T @ X / len(X), centre, scale, size)


def constant_directions(schema: Schema, spread: Spread, index: Ints) -> NullSpace:
    """The part of that which shows without the rows: columns that never vary."""
    centre, scale = _origin(schema, spread, index)
    idle = spread.flat[index] & (spread.mean[index] == centre)
    return NullSpace(centre, scale, np.eye(len(index))[:, idle])


def beyond_the_data(null: NullSpace, index: Ints, cases: Cases) -> Bools:
    """The rows whose prediction would depend on an arbitrary choice, such as the order of a factor's levels."""
    if not null.basis.shape[1]:
        return np.zeros(len(cases.index), dtype=bool)
    return null.spoils(with_ones(cases, index))
