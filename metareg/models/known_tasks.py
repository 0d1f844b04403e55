"""What any fit's training tasks are like, learnt from their rows as departures from its common model."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from metareg._runtime import serial_blas
from metareg._types import Floats, Ints
from metareg.design.arrays import Cases, Design
from metareg.design.schema import Schema
from metareg.design.spread import measure
from metareg.errors import MetaregError
from metareg.families import Family
from metareg.inference.similar.prior import Prior, learn_prior
from metareg.inference.similar.profiles import Profiles, learn_profiles
from metareg.inference.similar.rows import Rows
from metareg.intercepts import Intercept
from metareg.models.spec import CV_RULES
from metareg.tuning.folds import task_folds

# The kinds are learnt from this many tasks, which fixes their means and spreads to a few percent, and from this many
# values. Every task is then placed among them.
_MOST_TASKS, _MOST_CELLS = 400, 2 * 10**7
# Past this many predictors, or as many as those values allow, the others keep their common slopes.
_MOST_COLUMNS = 1_000
# With more predictors a row than this, the common model has fitted much of its own tasks' noise.
_WIDE, _FOLDS = 0.1, 5
_FEW_ROWS = 5


@dataclass(frozen=True, eq=False)
class Scaling:
    """The predictors whose slopes may depart from the common ones.

    ``columns`` counts the design's, and then the columns of the bar terms, for slopes that have no common part.
    """

    columns: Ints
    centre: Floats
    scale: Floats
    has_level: bool

    def of(self, cases: Cases) -> Floats:
        """The level's column and the standardised predictors."""
        p, F = cases.X.shape[1], np.full((len(cases.index), 1 + len(self.columns)), float(self.has_level))
        own = cases.X[:, self.columns[self.columns < p]]
        F[:, 1 : 1 + own.shape[1]] = own if isinstance(own, np.ndarray) else own.toarray()
        if cases.Z is not None:
            F[:, 1 + own.shape[1] :] = cases.Z[:, self.columns[self.columns >= p] - p]
        F[:, 1:] -= self.centre
        F[:, 1:] /= self.scale
        return F

    def names(self, schema: Schema) -> list[object]:
        every = [*schema.names, *([] if schema.random is None else schema.random.names)]
        return [every[j] for j in self.columns]

    def in_units(self, departures: Floats) -> tuple[Floats, Floats]:
        """Rows of a level and standardised slopes, as intercepts and slopes in the data's units."""
        slopes = departures[:, 1:] / self.scale
        return departures[:, 0] * self.has_level - slopes @ self.centre, slopes


@dataclass(frozen=True, eq=False)
class KnownTasks:
    scaling: Scaling
    prior: Prior
    profiles: Profiles | None
    """None unless the prior trusts them."""


def learn_known_tasks(fit: Any) -> KnownTasks:
    """Of a ``Fitted`` that has its rows."""
    design, family = fit.unweighted(fit.design), fit.family
    schema, n_tasks = design.schema, len(design.schema.sizes)
    scaling, slopes = _scaling(design, fit.common)
    known, held_out = fit.link(design, None), None
    if len(schema.names) > _WIDE * schema.n:  # only a noise level needs the refits
        held_out = _held_out_link(fit) if family.linear and n_tasks >= _FOLDS else known
    weights = design.weights if family.linear else design.counts
    start = family.start(design.y, weights)
    total, within = _variances(design, start, family)
    order = np.argsort(design.tasks, kind="stable")
    starts = np.cumsum(schema.sizes) - schema.sizes

    def rows_of(most: int, tasks: Ints) -> Rows:
        """At most so many rows of each, evenly spaced."""
        sizes = np.minimum(schema.sizes[tasks], most)
        at = order[
            np.concatenate([starts[t] + np.arange(n) * schema.sizes[t] // n for t, n in zip(tasks, sizes, strict=True)])
        ]
        return Rows(
            scaling.of(design.cases_at(at)),
            design.y[at],
            weights[at],
            known[at],
            sizes,
            family,
            total,
            within,
            start[at],
            None if held_out is None else held_out[at],
        )

    sample = np.unique(np.linspace(0, n_tasks - 1, _MOST_TASKS).round().astype(int))
    # The few rows of a new task are all that it has to be placed by, so the known ones are tried with as few.
    profiles = learn_profiles(design.X if isinstance(design.X, np.ndarray) else np.empty((schema.n, 0)), design.tasks)
    nearness = np.zeros((len(sample), len(sample)))
    for row, t in zip(nearness if len(profiles.columns) else [], sample, strict=False):
        few = order[starts[t] + np.unique(((np.arange(_FEW_ROWS) + 0.5) * schema.sizes[t] / _FEW_ROWS).astype(int))]
        row[:] = profiles.nearness(design.X[np.ix_(few, profiles.columns)], sample)
    most = _most_rows(schema.sizes[sample], len(slopes))
    with serial_blas:
        prior = learn_prior(partial(rows_of, most), sample, n_tasks, slopes, nearness)
    return KnownTasks(scaling, prior, profiles if prior.trust else None)


def _held_out_link(fit: Any) -> Floats:
    """The common model's link at each task's rows, when it is fitted without them, at the penalty that was tuned."""
    design, spec = fit.design, fit.spec.on_one_thread
    tuned = {"lam": fit.solved.lam, "lam_sparse": getattr(fit.estimate, "lam_sparse", None)}
    spec = replace(spec, **{name: value for name, value in tuned.items() if getattr(spec, name, None) in CV_RULES})
    spec = getattr(fit, "settled_spec", spec)
    folds, link = task_folds(len(design.schema.sizes), _FOLDS, 0)[design.tasks], fit.link(design, None)
    for fold in range(_FOLDS):
        held = np.flatnonzero(folds == fold)
        with suppress(MetaregError):  # the model needs all the tasks, and the whole fit stands in
            link[held] = fit.as_weighted(design.rows(folds != fold), spec).link(design.cases_at(held), None)
    return link


def _variances(design: Design, link: Floats, family: Family) -> tuple[float, float]:
    """Of the response on the link's scale: in all, and within tasks. They set the scale of the wide priors."""
    link, tasks, weights = link if design.offset is None else link - design.offset, design.tasks, design.weights
    total = np.average(
        (link - np.average(link, weights=weights) * design.schema.intercept.present) ** 2, weights=weights
    )
    means, df = np.bincount(tasks, weights * link) / np.bincount(tasks, weights), len(link) - len(design.schema.sizes)
    within = weights @ (link - means[tasks]) ** 2 / df if df and design.schema.intercept.present else total
    least = 0.0 if family.linear else 1.0  # a binary row hides a link that varies by about this much
    return float(total + least) or 1.0, float(max(within, 1e-10 * total) + least) or 1.0


def _most_rows(sizes: Ints, width: int) -> int:
    """The most rows a task at which the tasks of these ``sizes`` hold no more than ``_MOST_CELLS``."""
    most = int(sizes.max())
    while np.minimum(sizes, most).sum() * width > _MOST_CELLS:
        most = most * 9 // 10
    return most


def _scaling(design: Design, common: tuple[Ints, Floats]) -> tuple[Scaling, Floats]:
    """Of the predictors that vary within tasks. Also the common model's standardised slopes, after a level of 0."""
    schema, p = design.schema, len(design.schema.names)
    # Without an intercept nothing stands in for a predictor that is constant within tasks.
    within = Intercept.TASK if schema.intercept.present else Intercept.NONE
    spread = measure(design.X, design.tasks, design.weights, within, schema.names)
    mean, sd, varies = spread.mean, spread.sd, ~spread.constant
    if schema.random is not None and design.Z is not None:
        more = measure(np.asfortranarray(design.Z), design.tasks, design.weights, within, schema.random.names)
        own = ~more.flat & ~more.constant & (schema.random.columns < 0)
        mean, sd, varies = np.append(mean, more.mean), np.append(sd, more.sd), np.append(varies, own)
    if not schema.intercept.present:
        mean, sd = 0 * mean, np.hypot(mean, sd)
    slopes = np.zeros(len(sd))
    slopes[common[0]] = common[1] * sd[common[0]]
    columns = np.flatnonzero(varies)
    strength = np.where(columns < p, np.abs(slopes[columns]), np.inf)
    most = max(_MOST_COLUMNS, min(5 * _MOST_COLUMNS, _MOST_CELLS // schema.n))
    columns = np.sort(columns[np.argsort(-strength, kind="stable")[:most]])
    return Scaling(columns, mean[columns], sd[columns], schema.intercept.present), np.append(0, slopes[columns])
