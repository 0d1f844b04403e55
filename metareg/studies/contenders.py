"""The models that ``compare`` scores, behind one small interface."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Protocol

import numpy as np

from metareg._types import Floats, Ints
from metareg._words import listing, suggestion
from metareg.design.arrays import Cases, Design, NovelRows
from metareg.design.prepare import Request, choose_intercept
from metareg.errors import OptionError
from metareg.intercepts import Intercept
from metareg.models.fitted import Fitted
from metareg.models.group.fitted import fit_design as fit_group_design
from metareg.models.group.spec import GroupSpec
from metareg.models.meta.likelihood import fit_design
from metareg.models.meta.spec import MetaSpec
from metareg.models.mixed.fitted import MixedFitted
from metareg.models.mixed.solve import MixedSpec
from metareg.models.spats.fitted import SpatsFitted
from metareg.models.spats.spec import SpatsSpec
from metareg.models.spec import PenalisedSpec, Spec
from metareg.studies.separate import Separate

# From the simplest to the most elaborate.
KINDS = ("mean", "separate", "pooled", "meta", "mixed", "group", "spats")
_MODELS: dict[str, tuple[type[Spec], Callable[[Design, Any], Fitted]]] = {
    "pooled": (MetaSpec, fit_design),
    "meta": (MetaSpec, fit_design),
    "mixed": (MixedSpec, MixedFitted.of),
    "group": (GroupSpec, fit_group_design),
    "spats": (SpatsSpec, SpatsFitted.of),
}
_READS_BARS = ("meta", "mixed")
_SET_BY_COMPARE = ("weights", "layer", "family", "n_jobs", "progress")
_SPATS_TOL = 1e-4  # held-out errors have settled to three digits by then, and the steps that follow are the dearest


@dataclass(frozen=True)
class Contender:
    kind: str
    options: dict[str, Any]


class Trained(Protocol):
    """Its predictions are on the link's scale, with any offset."""

    size: float
    converged: bool

    def predict(self, cases: Cases, tasks: Ints) -> Floats: ...

    def predict_new(self, seen: NovelRows, cases: Cases) -> Floats: ...


def read_models(models: Any, has_bars: bool) -> dict[str, Contender]:
    """By default the model without a penalty takes part only if the formula is written for it."""
    if models is None:
        models = [kind for kind in KINDS if has_bars or kind != "mixed"]
    elif isinstance(models, str):
        models = [models]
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


def specify(contender: Contender, family: str, intercept: str | None, noise: str, seed: int) -> Spec | None:
    """The checked options of a model that has any. ``intercept`` is compare's, which a model's own overrides."""
    if contender.kind not in _MODELS:
        return None
    make_spec = _MODELS[contender.kind][0]
    shared: dict[str, Any] = {"family": family, "noise": noise}
    if issubclass(make_spec, PenalisedSpec):
        shared |= {"lam": "cv", "seed": seed} | ({} if intercept is None else {"intercept": intercept})
    if contender.kind == "spats":
        shared["tol"] = _SPATS_TOL
    return make_spec(**shared | contender.options).on_one_thread


def train(kind: str, spec: Spec | None, request: Request, design: Design, seed: int) -> Trained:
    if spec is None:
        return Separate(design, seed, slopes=kind == "separate")
    schema, fit_to = design.schema, _MODELS[kind][1]
    if isinstance(spec, PenalisedSpec):
        intercept = choose_intercept(request.formula, spec.intercept, spec.family)
        schema = replace(schema, intercept=intercept, keep=request.columns_of(schema.recipe, spec.unpenalised))
    else:
        schema = replace(schema, intercept=choose_intercept(request.formula, "random", spec.family))
    if kind not in _READS_BARS:  # these give every slope to each task, or to none
        schema, design = replace(schema, recipe=replace(schema.recipe, random=None)), replace(design, Z=None)
    if kind != "pooled":
        return _Sharing(fit_to(replace(design, schema=schema), spec))
    intercept = Intercept.COMMON if schema.intercept.present else Intercept.NONE
    schema = replace(schema, intercept=intercept, task_labels=schema.task_labels[:1], sizes=np.array([schema.n]))
    return _Pooled(fit_to(replace(design, schema=schema, tasks=np.zeros_like(design.tasks)), spec))


class _Sharing:
    def __init__(self, fit: Fitted) -> None:
        self.fit, self.size, self.converged = fit, float(len(fit.common[0])), fit.solved.converged

    def predict(self, cases: Cases, tasks: Ints) -> Floats:
        return self.fit.link(cases, tasks)

    def predict_new(self, seen: NovelRows, cases: Cases) -> Floats:
        return self.fit.adapted(seen).link(cases, None)


class _Pooled(_Sharing):
    """One Lasso that knows nothing of tasks."""

    def predict(self, cases: Cases, tasks: Ints) -> Floats:
        return self.fit.link(cases, None)

    def predict_new(self, seen: NovelRows, cases: Cases) -> Floats:
        return self.fit.link(cases, None)
