"""A penalised fit's coefficients and its tuning curve, at each λ."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from metareg._types import Floats
from metareg.models.fitted import PenalisedFitted


@dataclass(frozen=True, eq=False)
class PathTable:
    lams: Floats
    chosen: int
    coef: Floats | None
    """(L, p), in the data's units."""
    curve: dict[str, Floats]


def _curve(values: Floats | None, error: Floats | None) -> dict[str, Floats]:
    if values is None:
        return {}
    return {"criterion": values} if error is None else {"cv_error": values, "std_error": error}


def meta_path(fit: Any) -> PathTable:
    """As it was solved. Unpenalised terms were not followed along it."""
    tuning, coef = fit.estimate.tuning, None
    if tuning.factor is not None:
        coef = np.zeros((len(tuning.lams), len(fit.schema.names)))
        coef[:, tuning.index] = tuning.coef * tuning.factor
        coef[:, fit.schema.keep] = np.nan
    chosen = int(np.abs(tuning.lams - fit.solved.lam).argmin())
    return PathTable(tuning.lams, chosen, coef, _curve(tuning.curve, tuning.curve_error))


def group_path(fit: Any) -> PathTable:
    """Along the chosen ratio of the two penalties, where there are two."""
    tuning, lam, sparse = fit.estimate.tuning, fit.solved.lam, fit.estimate.lam_sparse
    if tuning is None:
        return _refitted(fit, [{"lam": lam}], 0, {})
    taken = np.isfinite(tuning.mean[tuning.path])
    moves = tuning.lams[tuning.path, taken] / tuning.lams[tuning.path, tuning.step]
    points = [{"lam": lam if isinstance(fit.spec.lam, float) else lam * move} for move in moves]
    if sparse is not None:
        for point, move in zip(points, moves, strict=True):
            point["lam_sparse"] = sparse if isinstance(fit.spec.lam_sparse, float) else sparse * move
    curve = _curve(tuning.mean[tuning.path, taken], tuning.error[tuning.path, taken])
    return _refitted(fit, points, int(taken[: tuning.step].sum()), curve)


def spats_path(fit: Any) -> PathTable:
    """At the chosen sparsity."""
    tuning = fit.estimate.findings.tuning
    if tuning is None:
        return _refitted(fit, [{"lam": fit.solved.lam}], 0, {})
    taken = np.isfinite(tuning.mean[tuning.candidate])
    points = [
        {"lam": lam} | ({"lam_common": ridge} if fit.spec.common else {})
        for lam, ridge in zip(tuning.lams[taken], tuning.ridges[taken], strict=True)
    ]
    curve = _curve(tuning.mean[tuning.candidate, taken], tuning.error[tuning.candidate, taken])
    return _refitted(fit, points, int(taken[: tuning.steps[tuning.candidate]].sum()), curve, fit.settled_spec)


def _refitted(
    fit: PenalisedFitted, points: list[dict[str, float]], chosen: int, curve: dict[str, Floats], spec: Any = None
) -> PathTable:
    """A fit keeps only the chosen point's coefficients, so the others are solved again, which needs the rows."""

    def common(at: int) -> Floats:
        coef, linear = np.zeros(len(fit.schema.names)), fit.linear
        if at != chosen:
            linear = fit.solve(fit.design, replace(spec or fit.spec.on_one_thread, **points[at])).linear
        coef[linear.index] = linear.common
        return coef

    coef = None
    if fit.has_coef and (fit.has_rows or len(points) == 1):
        coef = np.array(fit.spec.runner.map(common, range(len(points)), "Following the path"))
    columns = {name: np.array([point[name] for point in points]) for name in points[0]}
    return PathTable(columns.pop("lam"), chosen, coef, columns | curve)
