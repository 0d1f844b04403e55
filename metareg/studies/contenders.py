"""The models that ``compare`` scores, behind one small interface."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Protocol

import numpy as np

from metareg._moments import group_moments
from metareg._runtime import checkpoint
from metareg._types import Floats, Ints
from metareg._words import listing, suggestion
from metareg.design.arrays import Cases, Design, NovelRows
from metareg.design.prepare import Request
from metareg.errors import OptionError
from metareg.intercepts import Intercept
from metareg.models.fitted import Fitted
from metareg.models.group.solve import GroupFitted, GroupSpec
from metareg.models.meta.fitted import MetaFitted
from metareg.models.meta.solve import MetaSpec
from metareg.models.pooling import inverse_scale
from metareg.models.spats.fitted import SpatsFitted
from metareg.models.spats.spec import SpatsSpec
from metareg.models.spec import PenalisedSpec
from metareg.solvers.lasso.path import solve_lasso
from metareg.solvers.lasso.quadratic import RowLoss
from metareg.tuning.folds import row_folds

# From the simplest to the most elaborate.
KINDS = ("mean", "separate", "pooled", "meta", "group", "spats")
_MODELS: dict[str, tuple[type[PenalisedSpec], type[Fitted]]] = {
    "pooled": (MetaSpec, MetaFitted),
    "meta": (MetaSpec, MetaFitted),
    "group": (GroupSpec, GroupFitted),
    "spats": (SpatsSpec, SpatsFitted),
}
_SET_BY_COMPARE = ("weights", "n_jobs", "progress")


@dataclass(frozen=True)
class Contender:
    kind: str
    options: dict[str, Any]


class Trained(Protocol):
    size: float

    def predict(self, cases: Cases, tasks: Ints) -> Floats: ...

    def predict_new(self, seen: NovelRows, cases: Cases) -> Floats: ...


def read_models(models: Any) -> dict[str, Contender]:
    models = KINDS if models is None else [models] if isinstance(models, str) else models
    if isinstance(models, Sequence) and all(isinstance(name, str) for name in models):
        models = {name: {} for name in models}
    if not isinstance(models, Mapping) or not models:
        raise OptionError(
            'models must be a list of names, or a dict such as {"dirty": {"model": "group", "penalty": "dirty"}}.'
        )
    return {str(label): _contender(str(label), settings) for label, settings in models.items()}


def _contender(label: str, settings: Any) -> Contender:
    if not isinstance(settings, str | Mapping):
        raise OptionError(f'The settings of {label!r} must be a dict, such as {{"model": "meta", "lam": "auto"}}.')
    options = {"model": settings} if isinstance(settings, str) else dict(settings)
    kind = options.pop("model", label)
    if kind not in KINDS:
        raise OptionError(f'{kind!r} is no model; "model" must be {listing(KINDS, last="or")}.')
    offered = fields(_MODELS[kind][0]) if kind in _MODELS else ()
    known = [each.name for each in offered if each.name not in _SET_BY_COMPARE]
    for name in options:
        if name not in known:
            raise OptionError(f"In compare, {kind!r} takes no option {name!r}.{suggestion(str(name), known)}")
    if isinstance(options.get("folds"), str):
        raise OptionError("In compare, folds must be a number, since each split is tuned on its own rows.")
    return Contender(kind, options)


def train(contender: Contender, request: Request, design: Design, seed: int) -> Trained:
    if contender.kind not in _MODELS:
        return _Separate(design, seed, slopes=contender.kind == "separate")
    make_spec, model = _MODELS[contender.kind]
    spec = make_spec(**{"lam": "cv", "seed": seed, **contender.options}).serial
    intercept = Intercept(spec.intercept) if request.formula.intercept else Intercept.NONE
    schema = replace(design.schema, intercept=intercept, keep=request.columns_of(design.schema.recipe, spec.keep))
    if contender.kind != "pooled":
        return _Sharing(model.of(replace(design, schema=schema), spec))
    schema = replace(schema, task_labels=schema.task_labels[:1], sizes=np.array([schema.n]))
    return _Pooled(model.of(replace(design, schema=schema, tasks=np.zeros_like(design.tasks)), spec))


class _Sharing:
    def __init__(self, fit: Fitted) -> None:
        self.fit, self.size = fit, float(len(fit.common[0]))

    def predict(self, cases: Cases, tasks: Ints) -> Floats:
        return self.fit.scores(cases, tasks)

    def predict_new(self, seen: NovelRows, cases: Cases) -> Floats:
        return self.fit.adapt(seen).scores(cases, None)


class _Pooled(_Sharing):
    """One Lasso that knows nothing of tasks."""

    def predict(self, cases: Cases, tasks: Ints) -> Floats:
        return self.fit.scores(cases, None)

    def predict_new(self, seen: NovelRows, cases: Cases) -> Floats:
        return self.fit.scores(cases, None)


class _Separate:
    """A Lasso for each task alone, at λ = c / √rows with one c cross-validated; or just each task's mean."""

    def __init__(self, design: Design, seed: int, slopes: bool) -> None:
        design = replace(design, schema=replace(design.schema, intercept=Intercept.TASK))
        X, y, weights, tasks = design.X, design.y, design.weights, design.tasks
        members = np.split(np.argsort(tasks, kind="stable"), np.cumsum(np.bincount(tasks))[:-1])
        self.factor = inverse_scale(design.spread, True) * slopes
        self.levels = (float(y.std()) or 1.0) * np.sqrt(max(map(len, members))) * np.geomspace(1, 1e-3, 31)
        errors, folds = np.zeros(len(self.levels)), row_folds(tasks, 5, seed)
        for at in members if slopes else ():
            for fold in np.unique(folds[at][folds[at] >= 0]):
                held, rest = at[folds[at] == fold], at[folds[at] != fold]
                intercept, coef = self._path(X[rest], y[rest], weights[rest])
                errors += weights[held] @ (y[held, None] - intercept - X[held] @ coef.T) ** 2
        self.levels = self.levels[errors.argmin(), None]
        paths = [self._path(X[at], y[at], weights[at]) for at in members]
        self.intercepts, self.coef = (np.concatenate(part) for part in zip(*paths, strict=True))
        self.size = float(np.count_nonzero(self.coef, axis=1).mean())

    def _path(self, X: Floats, y: Floats, weights: Floats) -> tuple[Floats, Floats]:
        checkpoint()
        both = np.column_stack([X, y])
        (mean,) = group_moments(both, np.zeros(len(y), dtype=int), weights, 1)[0]
        both = (both - mean) * np.sqrt(weights / weights.mean())[:, None]
        loss = RowLoss(both[:, :-1] * self.factor, both[:, -1].copy())
        coef = solve_lasso(loss, self.levels / np.sqrt(len(y)), 1e-6).dense(X.shape[1]) * self.factor
        return mean[-1] - coef @ mean[:-1], coef

    def predict(self, cases: Cases, tasks: Ints) -> Floats:
        return self.intercepts[tasks] + np.einsum("ij,ij->i", cases.X, self.coef[tasks])

    def predict_new(self, seen: NovelRows, cases: Cases) -> Floats:
        intercept, coef = self._path(seen.X, seen.y, seen.weights)
        return intercept[0] + cases.X @ coef[0]
