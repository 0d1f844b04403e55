"""The columns that the group solver sees, and the way back to the design's."""

from dataclasses import dataclass, replace

import numpy as np

from metareg._types import Floats, Ints
from metareg.design.arrays import Design
from metareg.models.group.spec import GroupSpec
from metareg.models.pooling import pool_design, term_blocks
from metareg.solvers.free_terms import Kept
from metareg.solvers.group.paths import GroupData
from metareg.solvers.lasso.frame import Frame
from metareg.solvers.penalty import Penalty


@dataclass(frozen=True, eq=False)
class Coding:
    """``data.X`` is the design's less ``centre``. With a ``frame`` it is in its coordinates, then the kept columns."""

    data: GroupData
    centre: Floats
    scale: Floats
    keep: Ints
    frame: Frame | None = None

    def slopes(self, coef: Floats) -> Floats:
        """The design's coefficients (p, T), from those of ``data.X``."""
        if self.frame is None:
            return coef
        m = len(self.frame.source)
        slopes = self.frame.coefficients(coef[:m].T).T / self.scale[:, None]
        slopes[self.keep] = coef[m:] / self.scale[self.keep, None]
        return slopes

    def penalised_slopes(self, on_solver_scale: Floats) -> Floats:
        """The same from the solver's coefficients of the penalised columns alone."""
        kept, scale = self.data.kept, self.data.scale
        assert kept is not None and scale is not None
        coef = np.zeros((len(kept), on_solver_scale.shape[1]))
        coef[~kept] = on_solver_scale / scale[~kept, None]
        return self.slopes(coef)


def code(design: Design, spec: GroupSpec) -> Coding:
    schema, spread = design.schema, design.spread
    # An infinite scale leaves a constant out. Its slopes would otherwise act as penalised task intercepts.
    scale = np.where(spread.constant, np.inf, spread.scale(spec.standardize))
    kept = np.isin(np.arange(len(scale)), schema.keep)
    blocks = term_blocks(schema) if spec.select == "terms" else ()

    # Unless levels are free, a task's slopes move its level, by more the further a column's zero is from its data.
    # So a random level is taken at the means, and a whole term's must not depend on its reference.
    centred = np.full(len(scale), schema.intercept.random)
    for block in blocks if schema.intercept.common else ():
        centred[block.columns] = centred[block.margins] = True
    centre = spread.mean * centred
    X = design.X - centre if centred.any() else design.X

    weights = None if (design.counts == 1).all() else design.counts
    offset = 0.0 if design.offset is None else design.offset
    family = schema.distribution
    data = GroupData(X, design.y, design.tasks, schema.intercept, weights, kept, scale, family=family, offset=offset)
    if not blocks:
        return Coding(data, centre, scale, schema.keep)

    pooled = Kept(pool_design(design, spec.standardize)[0].loss(), schema.keep).loss
    frame = Penalty(blocks=blocks).frame(pooled.block, kept | spread.constant)
    X, m = X / scale, len(frame.source)
    widths = np.zeros(m, dtype=np.int64)
    widths[frame.bounds[:-1]] = np.diff(frame.bounds)
    X = np.hstack([frame.transform(X), X[:, schema.keep]])
    data = replace(data, X=X, kept=np.arange(X.shape[1]) >= m, scale=np.ones(X.shape[1]), widths=widths)
    return Coding(data, centre, scale, schema.keep, frame)
