"""The models that ``compare`` scores, behind one small interface."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from metareg._checks import one_of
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
from metareg.models.new_task.similar import adapt_to_similar
from metareg.models.spats.fitted import SpatsFitted
from metareg.models.spats.spec import SpatsSpec
from metareg.models.spec import PenalisedSpec, Spec, spell_option
from metareg.studies.learners import TASKS, Learner, is_estimator, learn_estimator, learn_ridge
from metareg.studies.new_tasks import NewTasks
from metareg.studies.separate import Separate

# From the simplest to the most elaborate.
KINDS = ("mean", "separate", "pooled", "meta", "ridge", "mixed", "group", "spats", "estimator")
_DEFAULT = ("mean", "separate", "pooled", "meta", "mixed", "group", "spats")
_NAMES = (*KINDS[:-1], "similar")
_MODELS: dict[str, tuple[type[Spec], Callable[[Design, Any], Fitted]]] = {
    "pooled": (MetaSpec, fit_design),
    "meta": (MetaSpec, fit_design),
    "mixed": (MixedSpec, MixedFitted.of),
    "group": (GroupSpec, fit_group_design),
    "spats": (SpatsSpec, SpatsFitted.of),
}
# These alone take bar terms, a noise formula and serial.
READS_BARS = ("meta", "mixed")
# How each model can adapt to a new task, and how the learners can be told of tasks. The first is the default.
_CHOICES: dict[str, tuple[str, tuple[str, ...]]] = {
    **dict.fromkeys(("meta", "group"), ("method", ("shrink", "similar", "lasso"))),
    **dict.fromkeys(("mixed", "spats"), ("method", ("shrink", "similar"))),
    **dict.fromkeys(("ridge", "estimator"), ("tasks", TASKS)),
}
_SET_BY_COMPARE = ("weights", "layer", "family", "n_jobs", "progress")
_SPATS_TOL = 1e-4  # held-out errors have settled to three digits by then, and the steps that follow are the dearest


@dataclass(frozen=True)
class Contender:
    kind: str
    options: dict[str, Any]
    estimator: Any = None

    @property
    def is_alone(self) -> bool:
        """Whether it shares nothing between tasks."""
        return self.kind in ("mean", "separate") or self.options.get("tasks") == "separate"

    def given(self, shared: Mapping[str, Any]) -> "Contender":
        """With those of ``compare``'s own options that this model takes, unless it has its own."""
        taken = {name: value for name, value in shared.items() if name in _options_of(self.kind)}
        if self.kind not in READS_BARS:
            taken = {name: value for name, value in taken.items() if not _needs_mixed_model(name, value)}
        if "method" in taken and taken["method"] not in _CHOICES[self.kind][1]:
            del taken["method"]
        return replace(self, options=taken | self.options)


class Trained(Protocol):
    """Its predictions are on the link's scale, with any offset."""

    size: float
    converged: bool

    def predict(self, cases: Cases, tasks: Ints) -> Floats: ...

    def predict_new(self, new: NewTasks) -> Floats: ...


def _needs_mixed_model(name: str, value: Any) -> bool:
    return value not in {"noise": ("common", "task"), "serial": (None,), "slopes": ("shared",)}.get(name, (value,))


def _options_of(kind: str) -> list[str]:
    offered = fields(_MODELS[kind][0]) if kind in _MODELS else ()
    return [each.name for each in offered if each.name not in _SET_BY_COMPARE] + list(_CHOICES.get(kind, ())[:1])


def read_models(models: Any, has_bars: bool) -> dict[str, Contender]:
    """By default the model without a penalty takes part only if the formula is written for it."""
    if models is None:
        models = [kind for kind in _DEFAULT if has_bars or kind != "mixed"]
    elif isinstance(models, str) or is_estimator(models):
        models = [models]
    if isinstance(models, Sequence) and all(isinstance(each, str) or is_estimator(each) for each in models):
        labelled: dict[str, Any] = {}
        for each in models:
            label = each if isinstance(each, str) else type(each).__name__
            again = label in labelled and not isinstance(each, str)
            labelled[f"{label} {len(labelled) + 1}" if again else label] = each
        models = labelled
    if not isinstance(models, Mapping) or not models:
        raise OptionError(
            "models must be a list of names or scikit-learn estimators, or a dict such as "
            '{"dirty": {"model": "group", "penalty": "dirty"}}.'
        )
    return {str(label): _contender(str(label), settings) for label, settings in models.items()}


def _contender(label: str, settings: Any) -> Contender:
    if not isinstance(settings, str | Mapping) and not is_estimator(settings):
        raise OptionError(
            f'The settings of {label!r} must be a dict, such as {{"model": "meta", "lam": "auto"}}, or an estimator.'
        )
    options = dict(settings) if isinstance(settings, Mapping) else {"model": settings}
    kind, estimator = options.pop("model", label), None
    if is_estimator(kind):
        kind, estimator = "estimator", kind
    elif not isinstance(kind, str) or kind not in _NAMES:
        raise OptionError(f'{kind!r} is no model; "model" must be {listing([*_NAMES, "an estimator"], 20, "or")}.')
    if kind == "similar":
        kind, options = "meta", {"method": "similar"} | options
    known = _options_of(kind)
    for name, value in options.items():
        if name not in known:
            raise OptionError(f"In compare, {kind!r} takes no option {name!r}.{suggestion(str(name), known)}")
        if kind not in READS_BARS and _needs_mixed_model(name, value):
            raise OptionError(f'In compare, {name}={spell_option(value)} is for "meta" and "mixed", not {kind!r}.')
        if name in ("method", "tasks"):
            one_of(f"For {label!r}, {name}", value, _CHOICES[kind][1])
    if isinstance(options.get("folds"), str):
        raise OptionError("A model's own folds must be a number. Give a column as compare's folds, which all then use.")
    return Contender(kind, options, estimator)


def specify(contender: Contender, family: str, intercept: str | None, seed: int) -> Spec | None:
    """The checked options of a model that has any. ``intercept`` is compare's, which a model's own overrides."""
    if contender.kind not in _MODELS:
        return None
    make_spec = _MODELS[contender.kind][0]
    shared: dict[str, Any] = {"family": family}
    if issubclass(make_spec, PenalisedSpec):
        shared |= {"lam": "cv", "seed": seed} | ({} if intercept is None else {"intercept": intercept})
    if contender.kind == "spats":
        shared["tol"] = _SPATS_TOL
    own = {name: value for name, value in contender.options.items() if name != "method"}
    return make_spec(**shared | own).on_one_thread


def train(contender: Contender, spec: Spec | None, request: Request, design: Design, seed: int) -> Trained:
    """``request`` is the model's own if it reads bar terms, and otherwise ``compare``'s."""
    kind = contender.kind
    if kind not in READS_BARS:  # these give every slope to each task, or to none
        design = _with_tasks_alone(design)
    if kind in ("ridge", "estimator"):
        learn = learn_ridge if kind == "ridge" else partial(learn_estimator, contender.estimator, seed)
        return Learner(learn, contender.options.get("tasks", TASKS[0]), design)
    if spec is None:
        return Separate(design, seed, slopes=kind == "separate")
    schema, fit_to = replace(design.schema, intercept=request.intercept), _MODELS[kind][1]
    if isinstance(spec, PenalisedSpec):
        schema = replace(schema, keep=request.columns_of(schema.recipe, spec.unpenalised))
        if kind not in READS_BARS:
            schema = replace(schema, intercept=choose_intercept(request.formula, spec.intercept, spec.family))
        if spec.folds is not None:
            design = replace(design, folds=None)
    if design.folds is None:
        schema = replace(schema, roles=replace(schema.roles, folds=None))
    if kind != "pooled":
        return _Sharing(fit_to(replace(design, schema=schema), spec), contender.options.get("method", "shrink"))
    intercept = Intercept.COMMON if schema.intercept.present else Intercept.NONE
    schema = replace(schema, intercept=intercept, task_labels=schema.task_labels[:1], sizes=np.array([schema.n]))
    return _Pooled(fit_to(replace(design, schema=schema, tasks=np.zeros_like(design.tasks)), spec), "shrink")


def _with_tasks_alone(design: Design) -> Design:
    schema = design.schema
    recipe, roles = replace(schema.recipe, random=None, others=()), replace(schema.roles, others=())
    return replace(design, schema=replace(schema, recipe=recipe, roles=roles, others=(), nesting=()), Z=None, others=())


class _Sharing:
    def __init__(self, fit: Fitted, method: str) -> None:
        self.fit, self.method = fit, method
        self.size, self.converged = float(len(fit.common[0])), fit.solved.converged

    def _own(self, cases: Any) -> Any:
        return cases if self.fit.schema.others else replace(cases, others=())

    def predict(self, cases: Cases, tasks: Ints) -> Floats:
        return self.fit.link(self._own(cases), tasks)

    def predict_new(self, new: NewTasks) -> Floats:
        return new.one_by_one(self._adapted) if len(new.seen) else self.fit.link(self._own(new.cases), None)

    def _adapted(self, seen: NovelRows, cases: Cases) -> Floats:
        seen, options = self._own(seen), ["lasso"] * (self.method == "lasso")
        adapted = adapt_to_similar(self.fit, seen) if self.method == "similar" else self.fit.adapted(seen, *options)
        return adapted.link(self._own(cases), None)


class _Pooled(_Sharing):
    """One Lasso that knows nothing of tasks."""

    def predict(self, cases: Cases, tasks: Ints) -> Floats:
        return self.fit.link(self._own(cases), None)

    def predict_new(self, new: NewTasks) -> Floats:
        return self.fit.link(self._own(new.cases), None)
