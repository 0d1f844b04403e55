"""What a comparison of models found."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from metareg._types import Floats, Ints
from metareg.design.arrays import Design
from metareg.design.schema import Schema
from metareg.families import Family
from metareg.inference.refit import t_quantile
from metareg.studies.contenders import KINDS, Contender
from metareg.studies.scores import clearly_positive, difference_variance, nmse, paired_error
from metareg.studies.splits import Splits, independent_units
from metareg.tuning.spats import mean_auc

# The share by which a simpler model's error may exceed the lowest, and the model still be recommended.
_NEAR = 0.05


@dataclass(frozen=True, eq=False)
class Outcome:
    """What one model made of one split. ``links`` has its tested rows' linear predictor, for each number of shots."""

    links: Floats
    size: float
    seconds: float
    converged: bool


@dataclass(frozen=True, eq=False)
class Standings:
    schema: Schema
    family: Family
    """The one whose deviance is the error."""
    splits: Splits
    contenders: dict[str, Contender]
    table: pd.DataFrame
    by_task: pd.DataFrame
    curve: pd.DataFrame | None
    margin: float
    """The standard errors by which a difference is more than noise."""
    failures: dict[str, tuple[str, str]]
    """For each model without scores, what became of it and why."""
    unconverged: list[str]
    hurt: tuple[str, str, Ints] | None
    """A model that shares, one that does not, and the rows of ``by_task`` in which the first is clearly worse."""

    @property
    def errors(self) -> pd.Series:
        """The held-out error of each model that could be fitted: the table's first column."""
        return self.table.iloc[:, 0].dropna()

    @property
    def tied(self) -> list[str]:
        """The models within noise of the lowest error, the simplest first."""
        close = self.table[self.table["difference"] <= self.margin * self.table["se"]]
        return sorted(
            self.errors[close.index].sort_values().index, key=lambda name: KINDS.index(self.contenders[name].kind)
        )

    @property
    def unclear(self) -> list[str]:
        """Those of the ``tied`` whose error is not near the lowest, but varies too much to be called worse."""
        return [
            name
            for name in self.errors.sort_values().index
            if name in self.tied and self.errors[name] > (1 + _NEAR) * self.errors.min()
        ]

    @property
    def best(self) -> str:
        """The model to use: the simplest whose error is near the lowest, and within noise of it.

        An erratic model is within noise of anything, so it must also beat every model that is clearly worse.
        """
        errors, tied = self.errors, self.tied
        most = min([(1 + _NEAR) * errors.min(), *errors.drop(tied)])
        return next(name for name in tied if errors[name] <= most)


def tabulate(
    design: Design,
    plan: Splits,
    contenders: dict[str, Contender],
    outcomes: dict[str, list[Outcome]],
    failures: dict[str, tuple[str, str]],
) -> Standings:
    rows = np.concatenate([np.flatnonzero((plan.fold == split) & plan.tested) for split in range(plan.count)])
    y, weights = design.y[rows], design.weights[rows]
    scored, tasks = np.unique(design.tasks[rows], return_inverse=True)
    by_shots = {label: np.hstack([each.links for each in done]) for label, done in outcomes.items()}
    links = {label: each[-1] for label, each in by_shots.items()}
    family = _scoring_family(design.schema.distribution, y, list(links.values()), weights)
    losses = {label: family.deviance(y, eta) for label, eta in links.items()}
    errors = {label: float(np.average(values, weights=weights)) for label, values in losses.items()}
    lowest = min(errors, key=errors.__getitem__)
    # New rows are drawn within the tasks that there are; new tasks are themselves the draw.
    units = independent_units(design, scored)[tasks] if plan.holdout == "tasks" else np.arange(len(rows))

    def second_score(label: str) -> dict[str, float]:
        if design.schema.recipe.classes is not None:
            # Scores from different fits are never ranked against each other.
            auc = mean_auc(y, links[label], weights, tasks * plan.count + plan.fold[rows], tasks)
            return {"auc": np.nan if auc is None else auc}
        if family.linear:
            return {"nmse": nmse(y, losses[label], tasks, weights)}
        return {"mse": float(np.average((y - family.inverse(links[label])) ** 2, weights=weights))}

    table = {
        label: {
            "mse" if family.linear else "deviance": errors[label],
            "difference": errors[label] - errors[lowest],
            "se": paired_error(losses[label] - losses[lowest], weights, units),
            **second_score(label),
            "support_size": np.mean([each.size for each in done]),
            "seconds": np.mean([each.seconds for each in done]),
        }
        for label, done in outcomes.items()
    }
    names = pd.Index(list(contenders), name="model")
    by_task = {label: np.bincount(tasks, weights * v) / np.bincount(tasks, weights) for label, v in losses.items()}
    alone = [label for label in errors if contenders[label].is_alone]
    hurt = None
    if alone and len(alone) < len(errors):
        sharing = min((label for label in errors if label not in alone), key=errors.__getitem__)
        own = min(alone, key=errors.__getitem__)
        least = difference_variance(family, links[sharing], links[own], design.counts[rows])
        hurt = sharing, own, clearly_positive(losses[sharing] - losses[own], tasks, weights, least)
    curve = None
    if plan.holdout == "tasks":
        points = {
            label: [np.average(family.deviance(y, eta), weights=weights) for eta in each]
            for label, each in by_shots.items()
        }
        curve = pd.DataFrame(points, pd.Index(plan.every_shots, name="shots")).reindex(columns=names)
    return Standings(
        schema=design.schema,
        family=family,
        splits=plan,
        contenders=contenders,
        table=pd.DataFrame.from_dict(table, orient="index").reindex(names),
        by_task=pd.DataFrame(by_task, design.schema.task_labels[scored]).reindex(columns=names),
        curve=curve,
        margin=float(t_quantile(0.975, float(units.max()))),
        failures=failures,
        unconverged=[label for label, done in outcomes.items() if not all(each.converged for each in done)],
        hurt=hurt,
    )


def _scoring_family(family: Family, y: Floats, links: list[Floats], weights: Floats) -> Family:
    """Deviances compare only at one theta. It is that of the model with the highest held-out likelihood."""
    fits = [(family.refit(y, eta, weights), eta) for eta in links]
    if all(each is family for each, _ in fits):
        return family
    return max(fits, key=lambda fit: fit[0].loglik(y, fit[1], weights))[0]
