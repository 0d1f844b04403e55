"""What a mixed model without a penalty says of itself."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from metareg._words import clip, listing, number
from metareg.describe.mixed.effects import SIZE, effect_blocks, effect_sentences
from metareg.describe.mixed.methods import CORRECTION, model_sentences
from metareg.describe.sections import common as describe
from metareg.describe.sections import family as family_words
from metareg.describe.sections.checks import check_notes, check_sections
from metareg.describe.sections.common import response_name
from metareg.describe.sections.groupings import omitted_notes, omitted_sentence
from metareg.describe.sections.random_effects import (
    likelihood_facts,
    p_text,
    random_notes,
    random_section,
    readable,
    slopes_vary,
    variation_sentences,
)
from metareg.describe.sections.relations import support_blocks
from metareg.describe.sections.terms import are_levels, in_reading_order, term_labels, term_names
from metareg.design.formula.recipe import INTERCEPT
from metareg.design.syntax import has_dot
from metareg.mixed.model import MixedModel
from metareg.models.mixed.effect_tests import effect_tests
from metareg.models.mixed.fitted import MixedFitted
from metareg.models.spec import Call
from metareg.report import charts
from metareg.report.summary import REPORTED_ROWS, Block, Chart, Facts, Grid, Section, Summary, Text
from metareg.report.wording import advised, join

_FALSE_NOTE = 0.002  # the chance that a note on overdispersion or on errors is a false alarm, by its own test
_WORTH_A_NOTE = 1.15  # errors that are understated by less than this factor change no conclusion much
_EXACT = 1e-5  # a residual SD under this share of the response's is rounding


def describe_mixed(fit: MixedFitted, call: Call, report: bool) -> Summary:
    schema, tests, whole = fit.schema, effect_tests(fit), not has_dot(call.formula)
    sections = [
        random_section(fit.part, fit.task_variation, schema),
        Section("Fit", [Facts(_fit_facts(fit))]),
    ]
    fixed = _fixed_blocks(fit, whole, effect_blocks(fit, tests, whole))
    sections.insert(0 if report else 1, Section("Fixed effects", fixed))
    sections.insert(len(sections) if report else 0, describe.data_section(fit))
    if report:
        sections[-1:-1] = [*_task_sections(fit), *check_sections(fit)]
    title = f"{family_words.model_name(fit.family)} mixed model of {response_name(schema)}"
    wider = _understated(fit) if fit.spec.errors == "model" and not _is_exact(fit) else []
    variation = variation_sentences(fit.part, fit.task_variation, schema)
    finding: str = join(*effect_sentences(fit, tests), _caution(fit, wider), variation, omitted_sentence(fit.omitted))
    if _is_exact(fit):
        finding = f"Across {describe.tasks(schema)}, the model fits {response_name(schema)} exactly."
    return Summary(title[0].upper() + title[1:], str(call), finding, sections, _notes(fit, wider), _methods(fit, call))


def _caution(fit: MixedFitted, wider: list[int]) -> str:
    """What a reader who stops at the headline must not miss."""
    if not fit.mixed.converged:
        return "The fit did not converge, so this may be off."
    if any(remark.kind == "separating groups" for remark in fit.schema.remarks):
        return "The response never varies within a group, so none of this can be trusted."
    if len(fit.used) and (_is_overdispersed(fit) or any(at >= fit.first for at in wider)):
        return "Some errors are too small, as noted below, so the evidence is overstated."
    return ""


def _fixed_names(fit: MixedFitted, places: Any) -> list[str]:
    """For these places among the fixed effects. A term is named once if all of its columns are there."""
    index = np.asarray(places, dtype=int) - fit.first
    return ["the intercept"] * int((index < 0).any()) + term_names(fit.schema, index[index >= 0])


def _fixed_blocks(fit: MixedFitted, whole: bool, tests: list[Block]) -> list[Block]:
    """``whole`` is for a model that was written out, all of which its author wants to see."""
    table, ratio = fit.fixed_table(0.95), family_words.ratio_name(fit.family)
    table["term"] = [*[INTERCEPT] * fit.first, *term_labels(fit.schema, fit.common[0])]
    kept = table[~fit.mixed.aliased]
    if not len(kept):
        return [Text("The formula has no fixed effect.")]
    has_df, shown = bool(np.isfinite(kept["df"]).any()), kept.iloc[:REPORTED_ROWS]
    columns = {
        "Estimate": [number(v, 4) for v in shown["estimate"]],
        "Std. err.": list(map(number, shown["std_error"])),
    }
    if has_df:
        columns["df"] = [number(v, 3) for v in shown["df"]]
    columns["t" if has_df else "z"] = [f"{v:.2f}" if abs(v) < 1e4 else number(v) for v in shown["statistic"]]
    columns["p"] = list(map(p_text, shown["p_value"]))
    if ratio is not None:
        slopes = shown["estimate"].iloc[fit.first :]
        columns[ratio.capitalize()] = [""] * fit.first + family_words.quoted(fit.family, slopes)
    rows = [[clip(term, 160), *cells] for term, *cells in zip(shown["term"], *columns.values(), strict=True)]
    if fit.spec.errors == "task":
        caption = (
            f"Errors leave out one {describe.unit_name(fit.schema)} at a time, and df counts those that inform a term."
        )
    else:
        caption = "Errors are the model's own" + (", with Satterthwaite's df." if has_df else ".")
    if ratio is not None:
        caption = f"Estimates are changes in the {family_words.scale_name(fit.family)}. {caption}"
    blocks: list[Block] = [Grid(["", *columns], rows, caption, len(kept), whole=whole), *tests]
    if not len(fit.used):
        return blocks
    return [*blocks, _coef_chart(fit, table.iloc[fit.first :])]


def _coef_chart(fit: MixedFitted, table: pd.DataFrame) -> Chart:
    schema, ratio, p_values = fit.schema, family_words.ratio_name(fit.family), table["p_value"].to_numpy()
    strongest = np.argsort(p_values[fit.used], kind="stable")[: charts.MOST_ROWS]
    order = fit.used[in_reading_order(schema, fit.used, strongest)]
    steps = np.where(are_levels(schema, order), 1.0, fit.spread.sd[order])
    middle, low, high = table[["estimate", "lower", "upper"]].to_numpy()[order].T * steps
    label = f"Change in {clip(response_name(schema), 20)}" if ratio is None else ratio.capitalize()
    names, doubtful = term_labels(schema, order, short=True), ~(p_values[order] < SIZE)
    draw = partial(
        charts.intervals if ratio is None else charts.ratio_intervals, names, middle, low, high, doubtful, label
    )
    caption = (
        "Fixed effects with 95% limits: for one standard deviation of a number, or for a level against its reference. "
        "Hollow where p is 0.05 or more."
    )
    return Chart("coef", caption, draw, charts.height(len(order)))


def _task_sections(fit: MixedFitted) -> list[Section]:
    sections = []
    slopes = fit.part.positions[fit.part.positions >= fit.first] - fit.first
    if len(slopes):
        sections.append(Section("Task by task", [describe.task_coef_chart(fit, slopes)], printed=False))
    if "relations" in fit.known:
        blocks = support_blocks(fit.relations, fit, slopes_vary(fit.part, fit.task_variation))
        sections.append(Section("Which tasks are related", blocks, printed=False))
    return sections


def _method(model: MixedModel) -> str:
    if not model.family.linear:
        return "maximum likelihood, with Laplace's approximation"
    return "restricted maximum likelihood (REML)" if model.reml else "maximum likelihood"


def _fit_facts(fit: MixedFitted) -> list[tuple[str, str]]:
    model = fit.mixed
    gain = "under 1e-9" if model.gap < 1e-9 else f"{model.gap:.1e}"
    solver = f"{'converged' if model.converged else 'DID NOT CONVERGE'}; another step would gain {gain}"
    return [
        ("Method", _method(model)),
        *likelihood_facts(fit.part),
        *family_words.common_prediction_facts(fit.family),
        ("Solver", solver),
        ("Selection", "none, so there is no penalty, incoherence or error bound"),
    ]


def urgent_notes(fit: MixedFitted) -> list[str]:
    """What a fit also warns of, apart from convergence."""
    model = fit.mixed
    notes: list[str] = []
    if model.separated:
        notes.append(family_words.separation_note(_fixed_names(fit, model.separated)))
    if model.dispersion is not None and _is_overdispersed(fit):
        note = family_words.overdispersion_note(model.family, model.dispersion, allowed_for=False)
        notes.append(_or_by_task(fit, note, 'errors="task" allows for it.'))
    return notes


def _or_by_task(fit: MixedFitted, note: str, advice: str) -> str:
    """With ``advice`` to leave out one task at a time, unless crossed groupings rule that out."""
    return note if fit.schema.is_crossed else advised(note, advice)


def _is_overdispersed(fit: MixedFitted) -> bool:
    """Clearly, and beyond what the errors allow for."""
    from scipy.special import chdtrc

    model = fit.mixed
    if model.dispersion is None or not model.family.mean_sets_noise or fit.spec.errors != "model":
        return False
    left = model.n_rows - len(model.coef) - model.posterior.degrees_of_freedom
    return bool(model.dispersion > _WORTH_A_NOTE**2 and chdtrc(left, left * model.dispersion) < _FALSE_NOTE)


def not_converged(model: MixedModel) -> str:
    return advised(
        f"The search did not converge (another step would gain {model.gap:.1e}), so the estimates may be off.",
        "Try fewer random effects, or || in place of |.",
    )


def _notes(fit: MixedFitted, wider: list[int]) -> list[str]:
    model, schema = fit.mixed, fit.schema
    notes = [*([] if model.converged else [not_converged(model)]), *urgent_notes(fit), *describe.data_notes(fit)]
    if len(dropped := np.flatnonzero(model.aliased[fit.first :] & ~(fit.spread.flat & fit.spread.constant))):
        notes.append(
            f"Dropped, being a sum of earlier predictors: {listing(term_names(schema, dropped))}. The earlier ones "
            "carry the effect."
        )
    if _is_exact(fit):
        notes.append(
            "The model fits the response exactly, so its errors and tests mean nothing. Check for a predictor that "
            "holds the response, or for a response that is constant within tasks."
        )
    elif wider:
        notes.append(
            advised(
                f"Tasks disagree about {listing(_fixed_names(fit, wider), 4)} more than the model "
                "allows, so the errors shown are too small. A random slope may be missing, or the noise uneven.",
                "Add the slope to the bar term" + ("." if schema.is_crossed else ', or use errors="task".'),
            )
        )
    if model.vcov_spread is None and 1 < len(fit.part.names) > model.rank and fit.spec.errors == "model":
        text = "With the random effects on a boundary, the errors take their variances as known, and may be too small."
        notes.append(_or_by_task(fit, text, 'errors="task" does not.'))
    if len(fit.confounded):
        notes.append(
            advised(
                f"Tasks with a high {listing(term_names(schema, fit.confounded), 4, 'or')} differ in level by more or "
                "less than its effect within tasks explains, so the estimate mixes the two.",
                "Add the predictor's mean in each task as a further predictor.",
            )
        )
    if fit.spec.errors == "task" and len(alone := np.flatnonzero(np.isnan(fit.tests[0]) & ~model.aliased)):
        names = listing(_fixed_names(fit, alone), 4)
        notes.append(advised(f"There is no error for {names}, which one task decides.", 'errors="model" gives one.'))
    return [*omitted_notes(fit.omitted), *notes, *random_notes(fit.part, fit.task_variation, schema), *check_notes(fit)]


def _is_exact(fit: MixedFitted) -> bool:
    return fit.family.linear and fit.mixed.sigma < _EXACT * _response_scale(fit)


def _response_scale(fit: MixedFitted) -> float:
    """The size of what the model explains, which needs no rows."""
    model = fit.mixed
    fixed = np.sum((fit.common[1] * fit.spread.sd) ** 2) * fit.schema.mean_weight
    return float(np.sqrt(fixed + model.sigma**2 / max(1 - model.icc, 1e-16)))


def _understated(fit: MixedFitted) -> list[int]:
    """The fixed effects whose errors from the spread between tasks are clearly above the model's."""
    from scipy.special import chdtrc

    if fit.task_errors_stay_under(_WORTH_A_NOTE) or fit.task_errors is None:
        return []
    # Leaving a task out overstates a variance by about that task's share of what is known.
    df = fit.task_errors.df
    ratio = fit.task_errors.vcov.diagonal() / fit.mixed.errors**2 * (df / (df + 1)) ** 2
    return np.flatnonzero(
        (ratio > _WORTH_A_NOTE**2) & (chdtrc(df, df * ratio) < _FALSE_NOTE / max(len(df), 1))
    ).tolist()


def _methods(fit: MixedFitted, call: Call) -> str:
    model, names = fit.mixed, readable(fit.part, fit.schema).names
    blocks = [listing(["the intercept" if n == INTERCEPT else n for n in names[b]], 8) for b in model.pattern.slices]
    random = "; independently, ".join(
        text + (", with their correlation free" if size > 1 else "")
        for text, size in zip(blocks, model.pattern.blocks, strict=True)
    )
    if fit.spec.errors == "task":
        tests = "Standard errors are from a leave-one-task-out jackknife, with t tests on the tasks that inform a term."
    elif model.vcov_spread is None:
        tests = "Tests and limits of the fixed effects are Wald's."
    else:
        tests = "Tests and limits of the fixed effects use Satterthwaite's degrees of freedom."
    return (
        f"{describe.methods_opening(fit)} These varied between tasks as normal random effects: {random}. "
        f"{model_sentences(fit, call)} The model was fitted by {_method(model)}. {tests} Limits for the standard "
        f"deviations are from the profile likelihood. {CORRECTION} {describe.methods_closing(fit, call)}"
    )
