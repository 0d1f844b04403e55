"""What a meta sparse regression says of itself."""

from functools import partial

import numpy as np

from metareg._types import Bools, Ints
from metareg._words import count, listing, number
from metareg.describe.meta.diagnostics import diagnostics
from metareg.describe.meta.methods import is_refitted, methods, objective, penalty_name, rule
from metareg.describe.meta.notes import notes
from metareg.describe.sections import common as describe
from metareg.describe.sections import family as family_words
from metareg.describe.sections.checks import check_sections
from metareg.describe.sections.common import keeps_all, response_name, share
from metareg.describe.sections.groupings import omitted_sentence
from metareg.describe.sections.random_effects import likelihood_facts, random_section, slopes_vary, variation_sentences
from metareg.describe.sections.selection import (
    by_strength,
    clear_in_sample,
    coefficient_blocks,
    in_sample_sections,
    relations_section,
    rival_blocks,
)
from metareg.describe.sections.terms import are_levels, directions, support_labels, term_labels, term_names
from metareg.models.meta.fitted import MetaFitted
from metareg.models.meta.likelihood import LikelihoodFitted
from metareg.models.spec import Call
from metareg.report import charts
from metareg.report.summary import Block, Chart, Facts, Section, Summary
from metareg.report.wording import Worded


def describe_meta(fit: MetaFitted, call: Call, report: bool) -> Summary:
    schema, varying = fit.schema, _slopes_vary(fit)
    penalised = None if is_refitted(fit) else "Lasso" if fit.spec.l1_ratio == 1 else "Penalised"
    by_task = [describe.task_coef_chart(fit, by_strength(fit))] if _has_own_slopes(fit) else []
    here = in_sample_sections(fit)
    sections = [
        *here,
        Section("Common coefficients" + ", for new tasks" * bool(here), coefficient_blocks(fit, penalised)),
        *_random_sections(fit),
        Section("Task by task", by_task, printed=False),
        *(check_sections(fit) if report else []),
        *(relations_section(fit, varying) if report else []),
        Section("Fit", [_fit_facts(fit), *_tuning_charts(fit)]),
        Section("Diagnostics", [diagnostics(fit, varying)]),
        Section("Overlap with the predictors left out", rival_blocks(fit), printed=False),
    ]
    sections.insert(len(sections) if report else 0, describe.data_section(fit))
    kind = "" if schema.distribution.linear else f"{family_words.model_name(fit.family)} "
    title = f"{'Pooled' if keeps_all(schema) else 'Meta sparse'} {kind}regression of {response_name(schema)}"
    return Summary(title, str(call), _finding(fit), sections, notes(fit), methods(fit, call))


def _random_sections(fit: MetaFitted) -> list[Section]:
    if not isinstance(fit, LikelihoodFitted) or fit.random is None or fit.task_variation is None:
        return []
    return [random_section(fit.random, fit.task_variation, fit.schema)]


def _has_own_slopes(fit: MetaFitted) -> bool:
    if not isinstance(fit, LikelihoodFitted):
        return len(fit.common[0]) > 0
    return bool(np.ptp(fit.linear.by_task, axis=1).any())


def _slopes_vary(fit: MetaFitted) -> bool:
    """Whether the summary says so."""
    if not isinstance(fit, LikelihoodFitted):
        return len(_varying(fit)) > 0
    return fit.random is not None and fit.task_variation is not None and slopes_vary(fit.random, fit.task_variation)


def _varying(fit: MetaFitted) -> Ints:
    """A least-squares fit's columns whose slopes the data show to vary by task, strongest first."""
    shown, order = fit.variation.shown, by_strength(fit)
    return fit.common[0][order[:0] if shown is None else order[shown[1:][order]]]


def _finding(fit: MetaFitted) -> str:
    schema, index = fit.schema, fit.common[0]
    if len(index):
        claims = [_effects(fit), _ratio(fit), _in_sample(fit), _doubts(fit)]
        sentences = [describe.selected_terms(schema, index), *claims, _explained(fit)]
        if (held := _separated(fit)).any():
            clause = family_words.no_limit(term_labels(schema, index[held]), fit.refit.estimate[held])
            sentences.insert(3, clause[0].upper() + clause[1:])
    else:
        n = describe.n_terms(schema)
        earned = f"none of the {n:,} predictors earned a" if n > 1 else "the one predictor earned no"
        sentences = [
            f"Nothing was selected: across {describe.tasks(schema)}, {earned} place in a common model of"
            f" {response_name(schema)}."
        ]
    if isinstance(fit, LikelihoodFitted) and fit.random is not None and fit.task_variation is not None:
        sentences.append(variation_sentences(fit.random, fit.task_variation, schema))
    elif not isinstance(fit, LikelihoodFitted) and len(varying := _varying(fit)):
        names = term_names(schema, varying, whole=True)
        noun, verb = ("effect", "varies") if len(names) == 1 else ("effects", "vary")
        sentences.append(f"The {noun} of {listing(names, 3)} {verb} by task.")
    sentences.insert(1, omitted_sentence(fit.omitted, bool(len(index))))
    return " ".join(filter(None, sentences))


def _separated(fit: MetaFitted) -> Bools:
    return fit.separated if isinstance(fit, LikelihoodFitted) else np.zeros(len(fit.common[0]), dtype=bool)


def _effects(fit: MetaFitted) -> str:
    """Signs are the refit's, since that is what the limits are about."""
    schema, index, order = fit.schema, fit.common[0], by_strength(fit)
    clear = order[~(fit.unclear | _separated(fit))[order]]
    if not len(clear):
        return ""
    claim = f"{family_words.outcome(schema, fit.family)} {directions(schema, index[clear], fit.refit.estimate[clear])}"
    if schema.terms[index].nunique() == 1:
        return f"In the common model, {claim}."
    if schema.recipe.entangled:
        return f"Term by term, {claim}. Terms made from one column must be read together."
    return f"With the others held fixed, {claim}."


def _ratio(fit: MetaFitted) -> str:
    """The odds ratio or rate ratio of the strongest clear predictor that can be read alone."""
    schema, index, order = fit.schema, fit.common[0], by_strength(fit)
    alone = ~schema.terms[index].duplicated(keep=False)
    at = order[(alone & ~fit.unclear & ~_separated(fit))[order]][:1]
    if schema.distribution.linear or not len(at) or schema.recipe.entangled:
        return ""
    _, lower, upper = fit.limits(0.95)
    subject = support_labels(schema, index)[at[0]]
    subject = subject if are_levels(schema, index[at])[0] else f"one unit of {subject}"
    middle, low, high = family_words.quoted(fit.family, np.r_[fit.refit.estimate[at], lower[at], upper[at]])
    return f"The {family_words.ratio_name(fit.family)} for {subject} is {middle} (95% limits {low} to {high})."


def _in_sample(fit: MetaFitted) -> str:
    schema, order = fit.schema, by_strength(fit)
    here = order[clear_in_sample(fit)[order]]
    if not len(here) or fit.in_sample is None:
        return ""
    subject = response_name(schema) + ("" if fit.unclear.all() else " also")
    claim = f"{subject} {directions(schema, fit.common[0][here], fit.in_sample.estimate[here])}"
    return (
        f"On average in these tasks, {claim}. The {len(schema.sizes):,} tasks do not establish that this would hold in"
        " new ones."
    )


def _doubts(fit: MetaFitted) -> str:
    """A term with one clear column has been named already."""
    schema, order = fit.schema, by_strength(fit)
    index, terms = fit.common[0][order], schema.terms[fit.common[0][order]]
    here = clear_in_sample(fit)
    doubtful = index[~terms.isin(terms[(~fit.unclear | here | _separated(fit))[order]])]
    if not len(doubtful):
        return ""
    if here.any():
        return f"Neither is clear for {listing(term_names(schema, doubtful, whole=True), 5, 'or')}."
    subject = "The tasks do not" if len(schema.sizes) > 1 else "One task cannot"
    subject = "The data do not" if fit.errors == "model" else subject
    return f"{subject} establish a common effect of {listing(term_names(schema, doubtful, whole=True), 5, 'or')}."


def _explained(fit: MetaFitted) -> str:
    intercept, part = fit.schema.intercept, share(fit.estimate.explained)
    measure = "variation" if fit.schema.distribution.linear else "deviance"
    if intercept.by_task:
        return f"The common model explains {part} of the {measure} within tasks."
    if fit.random is not None:
        return ""  # without the predictors the random effects take their place, so no share is the predictors' own
    return f"The common model explains {part} of the {measure}{'' if intercept.present else ' about zero'}."


def _fit_facts(fit: MetaFitted) -> Facts:
    rows: list[tuple[str, str]] = []
    if not keeps_all(fit.schema):
        rows += [
            ("Objective", objective(fit)),
            (Worded("lambda", "Penalty (λ)"), f"{number(fit.solved.lam)}, {rule(fit.spec, fit.estimate.tuning)}"),
            ("Solver", describe.convergence(fit)),
        ]
    elif not fit.solved.converged:
        rows.append(("Solver", describe.convergence(fit)))
    if fit.spec.penalty_factor:
        rows.append(("Multipliers", listing(f"{term} {size:g}" for term, size in fit.spec.penalty_factor.items())))
    return Facts(rows + (_likelihood_facts(fit) if isinstance(fit, LikelihoodFitted) else _least_squares_facts(fit)))


def _intercept(fit: MetaFitted, whose: str) -> list[tuple[str, str]]:
    if not fit.schema.intercept.present:
        return []
    where = ", where every predictor is 0" if len(fit.common[0]) else ""
    if scale := family_words.scale_name(fit.family):
        whose = f" ({scale}){whose}"
    return [("Intercept", f"{number(fit.common_intercept, 5)}{whose}{where}")]


def _least_squares_facts(fit: MetaFitted) -> list[tuple[str, str]]:
    variation, schema, index = fit.variation, fit.schema, fit.common[0]
    several = schema.intercept.by_task and len(schema.sizes) > 1
    rows = _intercept(fit, " on average" if several else "")
    if several:
        variance = variation.variances[0] * (variation.variances[0] > 1e-8 * variation.noise)
        where = ", where every predictor is at its mean" if len(index) else ""
        if len(index) == 1 and not are_levels(schema, index)[0]:
            where = f", where {term_labels(schema, index)[0]} is at its mean of {number(variation.centre[0])}"
        chance = (
            "; chance could give that" if variance and variation.shown is not None and not variation.shown[0] else ""
        )
        rows.append(("Task levels", f"SD {number(np.sqrt(variance))}{where}{chance}"))
    noise = number(fit.sigma) if variation.row_df > 0 else "none: no rows to spare"
    return [*rows, ("Residual SD", noise)]


def _likelihood_facts(fit: LikelihoodFitted) -> list[tuple[str, str]]:
    """With free levels, the likelihood at hand is that of the model that stands in for new tasks."""
    schema = fit.schema
    has_levels = fit.random is not None or schema.intercept.by_task
    rows = _intercept(fit, " in a typical task" if has_levels and not schema.distribution.linear else "")
    if has_levels:
        rows += family_words.common_prediction_facts(fit.family)
    if schema.intercept.by_task:
        return rows
    if len(fit.effects.slopes):
        rows.append(("Task levels", "their SD is taken where every predictor is at its mean"))
    facts = likelihood_facts(fit.part)
    if not is_refitted(fit):
        facts[0] = facts[0][0], f"{facts[0][1]}, of the unpenalised refit"
    return rows + facts


def _tuning_charts(fit: MetaFitted) -> list[Block]:
    tuning, schema = fit.estimate.tuning, fit.schema
    if len(tuning.lams) < 2 or not len(tuning.index) or keeps_all(schema):
        return []
    strongest = fit.common[0][by_strength(fit)]
    named = np.searchsorted(tuning.index, strongest[np.isin(strongest, tuning.index)])
    label, names = "Coefficient", term_labels(schema, tuning.index, short=True)
    label += ", standardised" if fit.spec.standardize else ""
    draw = partial(charts.path, tuning.lams, tuning.coef, names, named, fit.solved.lam, label)
    caption = (
        f"The {penalty_name(fit.spec)} path: predictors enter as the penalty λ falls. The dashed line marks the λ"
        " that was used."
    )
    blocks: list[Block] = [Chart("path", caption, draw)]
    if tuning.curve is not None:
        label = "Extended BIC"
        caption = "The best criterion among the subsets of each λ's predictors. Lower is better, and 0 is no selection."
        if tuning.curve_error is not None:
            label = f"Held-out mean {'squared error' if schema.distribution.linear else 'deviance'}"
            caption = f"Cross-validated error in {count(tuning.n_folds, 'fold')}, with a band of one standard error."
        draw = partial(charts.curve, tuning.lams, tuning.curve, tuning.curve_error, fit.solved.lam, label)
        blocks.append(Chart("tuning", caption, draw))
    return blocks
