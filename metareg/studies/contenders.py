"""The models that ``compare`` scores, behind one small interface."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd

from metareg._moments import group_moments
from metareg._runtime import checkpoint
from metareg._types import Floats, Ints
from metareg._words import listing, suggestion
from metareg.design.flat import Flat
from metareg.design.spread import measure
from metareg.errors import OptionError
from metareg.models.pooling import inverse_scale
from metareg.results.group import fit_group
from metareg.results.meta import fit_meta
from metareg.results.spats import fit_spats
from metareg.solvers.lasso.path import solve_lasso
from metareg.solvers.lasso.quadratic import RowLoss
from metareg.tuning.folds import row_folds

# From the simplest to the most elaborate.
KINDS = ("mean", "separate", "pooled", "meta", "group", "spats")
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "pooled": fit_meta,
    "meta": fit_meta,
    "group": fit_group,
    "spats": fit_spats,
}
_SET_BY_COMPARE = ("weights", "features", "n_jobs", "progress")


@dataclass(frozen=True)
class Contender:
    kind: str
    options: dict[str, Any]


class Trained(Protocol):
    """Rows are those of a ``Flat`` frame."""

    size: float

    def predict(self, rows: pd.DataFrame) -> Floats: ...

    def predict_new(self, seen: pd.DataFrame, rows: pd.DataFrame) -> Floats: ...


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
    known = (
        [name for name in _FUNCTIONS[kind].__kwdefaults__ or () if name not in _SET_BY_COMPARE]
        if kind in _FUNCTIONS
        else []
    )
    for name in options:
        if name not in known:
            raise OptionError(f"In compare, {kind!r} takes no option {name!r}.{suggestion(str(name), known)}")
    if isinstance(options.get("folds"), str):
        raise OptionError("In compare, folds must be a number, since each split is tuned on its own rows.")
    return Contender(kind, options)


def train(contender: Contender, flat: Flat, rows: pd.DataFrame, seed: int) -> Trained:
    if contender.kind in ("mean", "separate"):
        return _Separate(rows, seed, slopes=contender.kind == "separate")
    options = {"lam": "cv", "seed": seed, **flat.roles, **contender.options, "progress": False}
    if contender.kind == "pooled":
        return _Pooled(_FUNCTIONS["pooled"](flat.formula, rows.assign(task=0), "task", **options))
    return _Sharing(_FUNCTIONS[contender.kind](flat.formula, rows, "task", **options))


class _Sharing:
    def __init__(self, fit: Any) -> None:
        self.fit, self.size = fit, float(len(fit.support))

    def predict(self, rows: pd.DataFrame) -> Floats:
        return self.fit.predict(rows).to_numpy()

    def predict_new(self, seen: pd.DataFrame, rows: pd.DataFrame) -> Floats:
        return self.fit.adapt(seen).predict(rows).to_numpy()


class _Pooled(_Sharing):
    """One Lasso that knows nothing of tasks."""

    def predict(self, rows: pd.DataFrame) -> Floats:
        return self.fit.predict(rows, level="common").to_numpy()

    def predict_new(self, seen: pd.DataFrame, rows: pd.DataFrame) -> Floats:
        return self.predict(rows)


def _arrays(rows: pd.DataFrame) -> tuple[Floats, Floats, Floats, Ints]:
    return rows.loc[:, "x0":].to_numpy(), rows["y"].to_numpy(), rows["weight"].to_numpy(), rows["task"].to_numpy()


class _Separate:
    """A Lasso for each task alone, at λ = c / √rows with one c cross-validated; or just each task's mean."""

    def __init__(self, rows: pd.DataFrame, seed: int, slopes: bool) -> None:
        X, y, weights, labels = _arrays(rows)
        own, tasks = np.unique(labels, return_inverse=True)
        members = np.split(np.argsort(tasks, kind="stable"), np.cumsum(np.bincount(tasks))[:-1])
        self.factor = inverse_scale(measure(X, tasks, weights, "task", rows.columns[-X.shape[1] :]), True) * slopes
        self.levels = (float(y.std()) or 1.0) * np.sqrt(max(map(len, members))) * np.geomspace(1, 1e-3, 31)
        errors, folds = np.zeros(len(self.levels)), row_folds(tasks, 5, seed)
        for at in members if slopes else ():
            for fold in np.unique(folds[at][folds[at] >= 0]):
                held, rest = at[folds[at] == fold], at[folds[at] != fold]
                intercept, coef = self._path(X[rest], y[rest], weights[rest])
                errors += weights[held] @ (y[held, None] - intercept - X[held] @ coef.T) ** 2
        self.levels = self.levels[errors.argmin(), None]
        self.models = {task: self._path(X[at], y[at], weights[at]) for task, at in zip(own, members, strict=True)}
        self.size = float(np.mean([np.count_nonzero(coef) for _, coef in self.models.values()]))

    def _path(self, X: Floats, y: Floats, weights: Floats) -> tuple[Floats, Floats]:
        checkpoint()
        both = np.column_stack([X, y])
        (mean,) = group_moments(both, np.zeros(len(y), dtype=int), weights, 1)[0]
        both = (both - mean) * np.sqrt(weights / weights.mean())[:, None]
        loss = RowLoss(both[:, :-1] * self.factor, both[:, -1].copy())
        coef = solve_lasso(loss, self.levels / np.sqrt(len(y)), 1e-6).dense(X.shape[1]) * self.factor
        return mean[-1] - coef @ mean[:-1], coef

    def predict(self, rows: pd.DataFrame) -> Floats:
        X, _, _, tasks = _arrays(rows)
        return np.array([self.models[t][0][0] + x @ self.models[t][1][0] for x, t in zip(X, tasks, strict=True)])

    def predict_new(self, seen: pd.DataFrame, rows: pd.DataFrame) -> Floats:
        intercept, coef = self._path(*_arrays(seen)[:3])
        return intercept[0] + _arrays(rows)[0] @ coef[0]
