"""The models of ``compare`` that are no fit of this package: a ridge, and any scikit-learn estimator."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from metareg._runtime import checkpoint
from metareg._types import Bools, Floats, Ints
from metareg.design.arrays import Cases, Design
from metareg.design.limits import check_size
from metareg.errors import DataError, OptionError
from metareg.inference.similar.evidence import ridge
from metareg.studies.new_tasks import NewTasks

# How a learner is told of the tasks: by a level for each, not at all, or by being fitted to each alone.
TASKS = ("levels", "ignored", "separate")
# The prior variance of the tasks' levels, over a row's. It is finite where a task's outcomes may all be the same.
_FREE_LEVELS, _LINK_LEVELS = 1e8, 4.0
_LEAST_CHANCE = 1e-3  # a forest may give a chance of 0, whose deviance is infinite

Link = Callable[[Cases, Ints], Floats]
"""Of some rows and their tasks, where -1 is a task that was not seen."""
Learn = Callable[[Design, bool], tuple[Link, float]]
"""From rows, and whether their tasks get levels, to the link and the number of predictors that it uses."""


class Learner:
    converged = True

    def __init__(self, learn: Learn, tasks: str, design: Design) -> None:
        self.learn, self.tasks = learn, tasks
        self.design, self.size = design, 0.0
        if tasks != "separate":
            self.link, self.size = learn(design, tasks == "levels")

    def predict(self, cases: Cases, tasks: Ints) -> Floats:
        if self.tasks != "separate":
            return self.link(cases, tasks)
        return self._each_alone(self.design, np.ones(len(self.design.y), dtype=bool), cases, tasks)

    def _each_alone(self, design: Design, usable: Bools, cases: Cases, tasks: Ints) -> Floats:
        links, sizes = np.empty(len(tasks)), []
        for task, own in pd.Series(tasks).groupby(tasks).indices.items():
            checkpoint()
            link, size = self.learn(design.rows(usable & (design.tasks == task)), False)
            links[own] = link(cases.cases_at(own), 0 * own)
            sizes.append(size)
        self.size = float(np.mean(sizes))
        return links

    def predict_new(self, new: NewTasks) -> Floats:
        """A task's own level is learnt by fitting again, with its first rows among the others."""
        design, tasks = new.design, new.design.tasks[new.tested]
        if self.tasks == "separate" and len(new.seen):
            return self._each_alone(design, np.isin(np.arange(len(design.y)), new.seen), new.cases, tasks)
        if self.tasks == "separate":
            return self.learn(self.design, False)[0](new.cases, np.full(len(tasks), -1))
        if self.tasks == "ignored" or not len(new.seen):
            return self.link(new.cases, np.full(len(tasks), -1))
        rows = new.training.copy()
        rows[new.seen] = True
        return self.learn(design.rows(rows), True)[0](new.cases, np.searchsorted(np.unique(design.tasks[rows]), tasks))


def _offset(cases: Cases) -> Floats | float:
    return 0.0 if cases.offset is None else cases.offset


def learn_ridge(design: Design, levels: bool) -> tuple[Link, float]:
    """On standardised predictors, with the penalties weighed by their marginal likelihood."""
    family, tasks, spread = design.schema.distribution, design.tasks, design.spread
    factor = np.where(spread.flat, 0.0, 1 / spread.sd)
    X = np.column_stack([np.ones(len(tasks)), (design.X - spread.mean) * factor])
    prior, counts = levels * (_FREE_LEVELS if family.linear else _LINK_LEVELS), design.counts
    link, df = family.start(design.y, counts), len(X) - (len(design.schema.sizes) if levels else 1)
    for _ in range(1 if family.linear else 15):
        weights, response = family.working(design.y, link)
        weights, both = weights * counts, np.column_stack([X, response - _offset(design)])
        weight = np.bincount(tasks, weights)
        means = pd.DataFrame(both * weights[:, None]).groupby(tasks).sum().to_numpy() / weight[:, None]
        left = 1 / (1 + prior * weight)
        white = (both - ((1 - np.sqrt(left))[:, None] * means)[tasks]) * np.sqrt(weights)[:, None]
        centre = white[:, 0] @ white / (white[:, 0] @ white[:, 0])
        white -= np.outer(white[:, 0], centre)
        white[:, 1:-1] *= (white[:, 1:-1] ** 2).sum(axis=0) > 1e-6 * weights.sum()  # not what the levels have taken
        slopes = ridge(white[:, 1:-1], white[:, -1], df if family.linear else None)[0] if df else 0 * factor
        coef = np.append(centre[-1] - centre[1:-1] @ slopes, slopes)
        if len(weight) == 1 and not family.linear:  # all of one task's outcomes may be the same
            seen = family.start(design.y, counts) - _offset(design)
            coef[0] = np.clip(coef[0], seen.min() - 2, seen.max() + 2)
        own = np.append((1 - left) * (means[:, -1] - means[:, :-1] @ coef), 0.0)
        before, link = link, np.clip(X @ coef + own[tasks] + _offset(design), link - 3, link + 3)
        if np.abs(link - before).max() < 1e-3:
            break
        family = family.refit(design.y, link, counts)

    def predict(cases: Cases, tasks: Ints) -> Floats:
        return coef[0] + (cases.X - spread.mean) @ (factor * slopes) + own[tasks if levels else -1] + _offset(cases)

    return predict, float(np.count_nonzero(factor * slopes))


def is_estimator(model: Any) -> bool:
    return not isinstance(model, type) and all(hasattr(model, name) for name in ("fit", "predict"))


def learn_estimator(estimator: Any, seed: int, design: Design, levels: bool) -> tuple[Link, float]:
    """It gets the formula's columns under their names, and for ``levels`` an indicator of each task."""
    from sklearn.base import clone, is_classifier

    schema, family, name = design.schema, design.schema.distribution, type(estimator).__name__
    n_levels = len(schema.sizes) * levels
    check_size(len(design.y), len(schema.names) + n_levels)
    names = [*map(str, schema.names), *(f"{schema.roles.task}_{t}_" for t in range(n_levels))]

    def table(cases: Cases, tasks: Ints) -> pd.DataFrame:
        indicators = np.where(tasks[:, None] < 0, 1 / max(n_levels, 1), tasks[:, None] == np.arange(n_levels))
        return pd.DataFrame(np.column_stack([cases.X, indicators]), columns=names)

    model, y = clone(estimator, safe=False), design.net.y if family.linear else design.y
    classifies = hasattr(model, "get_params") and is_classifier(model)
    if design.offset is not None and not family.linear:
        raise DataError(f"{name} has no place for an offset on the link's scale. Make the offset a predictor.")
    if classifies and not (hasattr(model, "predict_proba") and np.isin(y, (0, 1)).all()):
        raise OptionError(f"A classifier needs predict_proba and a two-level response, which {name} does not get here.")
    if hasattr(model, "get_params"):  # so that the same call gives the same result
        model.set_params(
            **{key: seed for key, value in model.get_params().items() if key.endswith("random_state") and value is None}
        )
    alike = np.ptp(y) == 0
    if not alike:
        model.fit(table(design, design.tasks), y.astype(int) if classifies else y, **_weights(model, design))

    def predict(cases: Cases, tasks: Ints) -> Floats:
        if alike:
            mean = np.full(len(tasks), y[0])
        else:
            mean = model.predict_proba(table(cases, tasks))[:, 1] if classifies else model.predict(table(cases, tasks))
        mean = np.asarray(mean, dtype=float).ravel()
        least = _LEAST_CHANCE * (1.0 if family.discrete else float(y.mean()))
        return mean + _offset(cases) if family.linear else family.link(np.clip(mean, least, family.upper - least))

    coef = np.ravel(getattr(model, "coef_", np.ones(len(names))))
    return predict, float(np.count_nonzero(coef[: len(schema.names)]))


def _weights(model: Any, design: Design) -> dict[str, Floats]:
    from sklearn.pipeline import Pipeline
    from sklearn.utils.validation import has_fit_parameter

    if np.ptp(design.weights) == 0:
        return {}
    prefix, last = (f"{model.steps[-1][0]}__", model[-1]) if isinstance(model, Pipeline) else ("", model)
    if not has_fit_parameter(last, "sample_weight"):
        raise DataError(f"{type(last).__name__} takes no weights, and these rows have unequal ones.")
    return {f"{prefix}sample_weight": design.weights}
