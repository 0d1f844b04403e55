"""What the reader of a meta sparse regression should keep in mind."""

import numpy as np

from metareg._words import listing, number
from metareg.describe.meta.diagnostics import LIKELY_C
from metareg.describe.sections import common as describe
from metareg.describe.sections.checks import check_notes
from metareg.describe.sections.family import overdispersion_note, separation_note
from metareg.describe.sections.groupings import omitted_notes
from metareg.describe.sections.random_effects import random_notes
from metareg.describe.sections.selection import support_notes
from metareg.describe.sections.terms import partial_factors, term_names
from metareg.models.meta.fitted import MetaFitted
from metareg.models.meta.likelihood import LikelihoodFitted
from metareg.report.wording import advised

_FEW_ROWS = 5  # a task's own intercept then takes a fifth of its rows or more
_ENOUGH_TASKS = 10  # to learn the variance of their levels from
_WHEN_EMPTY = {
    "auto": 'The default rule is strict, and drops weak effects; to predict, try lam="cv".',
    "cv": "Collect more tasks, or try fit_group if slopes differ in sign.",
    "cv1se": 'lam="cv" is less strict.',
}


def notes(fit: MetaFitted) -> list[str]:
    found = omitted_notes(fit.omitted) + describe.data_notes(fit) + check_notes(fit)
    found += _likelihood_notes(fit) if isinstance(fit, LikelihoodFitted) else []
    found += [] if describe.keeps_all(fit.schema) else _selection_notes(fit)
    return found + support_notes(fit) + _other_models(fit, found)


def _selection_notes(fit: MetaFitted) -> list[str]:
    rule, found = fit.spec.lam, []
    if fit.cancelling:
        found.append(_cancelling_note(fit))
    elif not len(fit.selected):
        text = "No predictor was selected beside those always kept." if len(fit.common[0]) else "Nothing was selected."
        text += " That does not show that none matters: weak effects need more data."
        found.append(advised(text, _WHEN_EMPTY.get(str(rule), 'Try a smaller lam, or lam="auto".')))
    elif rule == "cv":
        text = "Cross-validation tunes for prediction, and tends to let in predictors that do not matter."
        found.append(advised(text, 'For those that do, use lam="auto".'))
    if rule == "theory":
        text = "This penalty suits a measured response with noise near 1, and depends on the response's scale."
        found.append(advised(text, 'lam="auto" does not.'))
    if fit.witness is not None and fit.C is not None and fit.C < LIKELY_C * 0.75 and rule != "cv":
        text = (
            f"There are few rows for a search among so many predictors (C is only {number(fit.C, 2)}), so true"
            " predictors may be missing and false ones present."
        )
        found.append(advised(text, "plan() says how many tasks would do."))
    if factors := partial_factors(fit.schema, fit.common[0]):
        text = (
            f"Only some levels of {listing(factors, 3)} were selected, and which ones depends on the reference level."
        )
        found.append(advised(text, 'select="terms" takes a factor whole.'))
    return list(found)


def _cancelling_note(fit: MetaFitted) -> str:
    names, one = listing(term_names(fit.schema, np.array(fit.cancelling)), 5), len(fit.cancelling) == 1
    text = (
        f"No common effect was selected, but the {'slope' if one else 'slopes'} of {names} clearly "
        f"{'varies' if one else 'vary'} from task to task, around an average near zero. This model looks only for "
        "effects that the tasks share."
    )
    if fit.family.linear or fit.family.has_trials:
        return advised(text, "fit_group gives each task its own slopes, and clusters() finds any kinds of task.")
    return advised(text, "fit_group, which gives each task its own slopes, lacks this family: use a bar term for them.")


def _likelihood_notes(fit: LikelihoodFitted) -> list[str]:
    schema, model, index, found = fit.schema, fit.mixed, fit.common[0], []
    first = len(model.coef) - len(index)
    if not model.converged:
        found.append("The likelihood's maximum was not reached, so the estimates and their limits may be off.")
    if separated := [at - first for at in model.separated if at >= first]:
        found.append(separation_note(term_names(schema, index[np.array(separated)])))
    if fit.overdispersion > 1:
        found.append(overdispersion_note(fit.family, fit.overdispersion, allowed_for=True))
    if len(fit.confounded):
        text = (
            f"Tasks' averages of {listing(term_names(schema, index[fit.confounded]))} go with the tasks' own levels,"
            " beyond what the slope within tasks accounts for. The common slope mixes the two, so it is biased as an"
            " effect within a task."
        )
        found.append(advised(text, 'Add the task means as predictors, or use intercept="task".'))
    if fit.random is not None and fit.task_variation is not None:
        found += random_notes(fit.random, fit.task_variation, schema)
    return found


def _other_models(fit: MetaFitted, earlier: list[str]) -> list[str]:
    """Where another family or kind of intercept would serve better."""
    schema, found = fit.schema, []
    if schema.distribution.linear and schema.recipe.classes is not None:
        text = "The response has two values, and least squares can predict beyond them."
        found.append(advised(text, 'family="binomial" gives chances and odds ratios.'))
    if len(schema.sizes) == 1 and fit.errors == "task" and len(fit.common[0]):
        found.append(advised("", 'errors="model" gives limits for this one task, from its rows.'))
    if _ignores_levels(fit):
        text = (
            "Tasks differ in level, which the model does not allow for. A predictor that goes with the levels can get"
            " their credit."
        )
        found.append(advised(text, 'intercept="random" or "task" gives each task its own.'))
    small = len(schema.sizes) >= _ENOUGH_TASKS and schema.sizes.mean() <= _FEW_ROWS
    if schema.intercept.by_task and schema.distribution.has_trials and schema.sizes.mean() <= 4 * _FEW_ROWS:
        text = "With few binary rows a task, an intercept for each one biases the slopes away from zero."
        found += [] if schema.has_trials else [advised(text, 'intercept="random" avoids that.')]
    elif schema.intercept.by_task and small and not any('intercept="random"' in note for note in earlier):
        advice = (
            f'The tasks\' own intercepts use up {len(schema.sizes) / schema.n:.0%} of the rows. intercept="random"'
            " spends fewer, and with so few rows a task it usually selects and predicts better."
        )
        found.append(advised("", advice))
    return list(found)


def _ignores_levels(fit: MetaFitted) -> bool:
    if isinstance(fit, LikelihoodFitted) or fit.schema.intercept.by_task or fit.variation.shown is None:
        return False
    return bool(fit.variation.shown[0])
