"""From a Design to the rows that SPATS's solver takes, within its limits."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from metareg._types import Floats, Ints
from metareg._words import count
from metareg.design.arrays import Design
from metareg.errors import LimitError
from metareg.models.spats.features import Features, check_kernel_matrix
from metareg.models.spats.spec import SpatsSpec
from metareg.solvers.spats.losses import MAX_KERNEL_ROWS, prefers_kernel
from metareg.solvers.spats.rows import Rows
from metareg.tuning.folds import row_folds

DEFAULT_FOLDS = 5
MAX_TASKS = 1_000
MAX_PREDICTORS = 10_000  # where there are too many rows to work with their inner products
MAX_COEFFICIENTS = 100_000_000
MAX_STATE = 5_000_000  # the solver keeps some thirty arrays of this many numbers


@dataclass(frozen=True, eq=False)
class Prepared:
    """The design's rows in the tasks' ``order``. ``kept`` are its unpenalised columns.

    Where each task has a level, ``rows`` are taken about the predictors' ``centre``, and for a random level the kept
    columns about ``kept_centre``. Otherwise these are zeros.
    """

    rows: Rows
    features: Features
    order: Ints
    kept: Ints
    centre: Floats
    kept_centre: Floats


def check_limits(design: Design, p: int, kernel: Any) -> None:
    sizes, n, sparse = design.schema.sizes, len(design.y), not isinstance(design.X, np.ndarray)
    T = len(sizes)
    if T > MAX_TASKS:
        raise LimitError(
            f"SPATS learns a relation for every pair of tasks and takes at most {MAX_TASKS:,} tasks, not {T:,}. "
            "Merge or sample the tasks, or use fit_meta's coefficients, which have no such limit."
        )
    if kernel is not None and n > MAX_KERNEL_ROWS:
        raise LimitError(
            f"A kernel fit holds a number for every pair of rows and takes at most {MAX_KERNEL_ROWS:,} rows, not "
            f"{n:,}. Sample the rows, or leave out kernel and put bs() or poly() terms in the formula."
        )
    by_rows = kernel is not None or prefers_kernel(sizes, p, sparse)
    blocks = int(np.minimum(sizes, p).sum()) * p if sparse else 0
    if not by_rows and (p > MAX_PREDICTORS or blocks > MAX_COEFFICIENTS):
        raise LimitError(
            f"With {count(p, 'predictor')} SPATS takes at most {MAX_KERNEL_ROWS:,} rows, not {n:,}. "
            "Sample the rows, or use fewer predictors."
        )
    if T * (2 * n if by_rows else p) > MAX_STATE or T * len(design.schema.names) > MAX_COEFFICIENTS:
        raise LimitError(
            f"{count(T, 'task')} are too many for SPATS at {count(n, 'row')} and {count(p, 'predictor')}. "
            "Use fewer of one of them; fit_meta can select the predictors first."
        )


def make_rows(design: Design, spec: SpatsSpec) -> Prepared:
    schema, spread, kernel = design.schema, design.spread, spec.kernel
    index, intercept = np.flatnonzero(~spread.constant), schema.intercept
    kept, columns = np.intersect1d(index, schema.keep), np.setdiff1d(index, schema.keep, assume_unique=True)
    check_limits(design, len(columns), kernel)
    scale = spread.scale(spec.standardize)[columns]
    variance = float(np.sum((spread.sd[columns] / scale)[~spread.flat[columns]] ** 2))
    features = Features(columns, scale, spread.mean[columns] / scale, variance or 1.0)
    order = np.argsort(design.tasks, kind="stable")
    X, keep = features.scaled(design.X)[order], design.X[:, kept][order]
    centre: Floats = np.zeros(len(columns))
    implicit = None
    if not len(columns):
        X = np.zeros((len(order), 1))
    elif kernel is not None:
        X = features.kernel(kernel, X, X)
        if callable(kernel):
            check_kernel_matrix(X)
    elif isinstance(X, np.ndarray) and (intercept.by_task or intercept.random):
        centre = features.centre
        X -= centre
    elif intercept.random:
        centre = implicit = features.centre
    kept_centre = spread.mean[kept] * intercept.random
    keep = (keep if isinstance(keep, np.ndarray) else keep.toarray()) - kept_centre
    net = design.net if schema.distribution.linear else design
    rows = Rows(
        X, net.y[order], design.tasks[order], design.weights[order], keep, intercept,
        kernel is not None and bool(len(columns)), implicit, schema.distribution,
        None if net.offset is None else net.offset[order], schema.mean_weight, spec.noise == "task",
    )  # fmt: skip
    return Prepared(rows, features, order, kept, centre, kept_centre)


def make_folds(design: Design, spec: SpatsSpec) -> Ints:
    if design.folds is not None:
        return design.folds
    return row_folds(design.tasks, min(spec.n_folds(DEFAULT_FOLDS), len(design.y)), spec.seed)
