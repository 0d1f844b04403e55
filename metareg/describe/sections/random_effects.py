"""What any fit with a random part says of it. No sentence says that tasks vary unless the tests show it."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from metareg._words import clip, count, listing, number
from metareg.describe.sections.common import share, task_names, tasks
from metareg.design.formula.recipe import INTERCEPT
from metareg.design.readable import readable_random
from metareg.design.schema import Schema
from metareg.mixed.variation import TaskVariation
from metareg.models.mixed.random_part import RandomPart
from metareg.report import charts
from metareg.report.summary import Block, Chart, Facts, Grid, Section
from metareg.report.wording import advised

_FEW_TASKS = 5  # the usual advice for estimating a variance between groups


def p_text(p: float) -> str:
    """A p-value for a table."""
    return "<0.0001" if p < 1e-4 else number(p, 2)


def readable(part: RandomPart, schema: Schema | None) -> RandomPart:
    """The same, with its random columns named as people write them."""
    if schema is None or schema.random is None or len(schema.random.names) != len(part.names):
        return part
    labels = [column.label for column in readable_random(schema.random)]
    return replace(part, names=tuple(np.where(part.is_slope, labels, INTERCEPT).tolist()))


def _labels(part: RandomPart) -> list[str]:
    """A name for each variance."""
    groups = part.model.pattern.groups
    return [part.names[g[0]] if len(g) == 1 else f"{len(g)} slopes, per SD" for g in groups]


def _units(part: RandomPart) -> list[float]:
    """What turns each variance's SD into the data's units. Shared slopes stay per standard deviation."""
    groups = part.model.pattern.groups
    return [1.0 if part.to_data is None or len(g) > 1 else abs(part.to_data[g[0], g[0]]) for g in groups]


def _aspects(part: RandomPart, chosen: list[bool], last: str = "and") -> str:
    words = []
    for group, wanted in zip(part.model.pattern.groups, chosen, strict=True):
        name = part.names[group[0]]
        if wanted:
            words.append("slopes" if len(group) > 1 else "level" if name == INTERCEPT else f"the effect of {name}")
    return listing(words, 4, last)


def slopes_vary(part: RandomPart, variation: TaskVariation) -> bool:
    """Whether ``variation_sentences`` says so of any slope."""
    names = [part.names[group[0]] for group in part.model.pattern.groups]
    return any(shown and name != INTERCEPT for name, shown in zip(names, variation.shown, strict=True))


def variation_sentences(part: RandomPart, variation: TaskVariation, schema: Schema | None = None) -> str:
    """Whether, and in what, the tasks differ."""
    part = readable(part, schema)
    shown, disputed, sentences = variation.shown, variation.disputed, []
    rest = [not (clear or doubt) for clear, doubt in zip(shown, disputed, strict=True)]
    if variation.any_shown:
        scale = "" if part.model.family.linear else f" on the {part.model.family.link_name} scale"
        aspects = f" in {_aspects(part, shown)}" if any(shown) else ""
        sentences.append(
            f"Tasks differ{aspects}; {share(part.model.icc)} of the unexplained variance{scale} lies between them."
        )
    if any(disputed):
        sentences.append(
            f"The likelihood finds that tasks differ in {_aspects(part, disputed)}, but a test that allows for uneven "
            "noise does not confirm it."
        )
    if any(rest) and variation.any_shown and not any(shown):
        sentences.append(f"The data cannot say how much of that lies in {_aspects(part, rest, 'or')}.")
    elif any(rest):
        sentences.append(f"The data do not show that tasks differ in {_aspects(part, rest, 'or')}, nor rule it out.")
    if part.to_data is None and part.is_slope.any() and not part.is_slope[0] and not shown[0]:
        slopes = [name for name in part.names if name != INTERCEPT]
        sentences.append(f"Level here is the value where {listing(slopes, 4)} {'is' if len(slopes) == 1 else 'are'} 0.")
    return " ".join(sentences)


def random_section(part: RandomPart, variation: TaskVariation, schema: Schema) -> Section:
    """The variances with their limits and tests, their correlations, and each task's effect."""
    part = readable(part, schema)
    model, has_limits = part.model, not np.isnan(variation.upper).all()
    header = ["", "Variance", "SD", *(["Lower", "Upper"] if has_limits else []), "p"]
    rows = []
    for i, (label, unit) in enumerate(zip(_labels(part), _units(part), strict=True)):
        sd, limits = variation.sd[i] * unit, [variation.lower[i] * unit, variation.upper[i] * unit]
        p = variation.cautious_p_values[i]
        rows.append([label, number(sd**2, 4), number(sd, 4), *(map(number, limits) if has_limits else []), p_text(p)])
    if model.family.linear:
        rows.append(["Residual", number(model.sigma**2, 4), number(model.sigma, 4), *[""] * (len(header) - 3)])
    caption = f"Between the {tasks(schema)}. "
    if has_limits:
        caption += f"Limits are {share(variation.level)}, for the SD, from the likelihood's profile. "
    caption += "p tests an SD of 0"
    if np.isfinite(variation.agreement).any():
        caption += ": the larger of the likelihood ratio's and that of a test that allows for uneven noise"
    facts = [*_correlations(part), ("ICC", number(model.icc))]
    if boundary := _boundary(part):
        facts.append(("Boundary", boundary))
    blocks: list[Block] = [Grid(header, rows, caption + ".", source="varcorr"), Facts(facts)]
    return Section("Random effects", [*blocks, *_effects_chart(part, schema)])


def _correlations(part: RandomPart) -> list[tuple[str, str]]:
    covariance, pairs = part.covariance, []
    sd = np.sqrt(covariance.diagonal())
    for i, j, _ in zip(*part.model.pattern.entries, strict=True):
        if i != j and sd[i] and sd[j]:
            pairs.append((covariance[i, j] / sd[i] / sd[j], clip(part.names[j], 24), clip(part.names[i], 24)))
    if len(pairs) > 6:
        pairs.sort(key=lambda pair: -abs(pair[0]))
    rows = [f"{value:.2f} between {first} and {second}" for value, first, second in pairs[:6]]
    if len(pairs) > 6:
        rows.append(advised(f"and {len(pairs) - 6:,} weaker ones.", "varcorr has them all."))
    return [("Correlation", row) for row in rows]


def _boundary(part: RandomPart) -> str:
    """lme4's "singular fit", in words."""
    model = part.model
    variances = model.covariance.diagonal()
    zero = [bool(variances[group[0]] == 0) for group in model.pattern.groups]
    texts = []
    if any(zero):
        texts.append(
            f"The variance in {_aspects(part, zero)} is estimated at 0: tasks differ no more than noise would."
        )
    if model.rank < np.count_nonzero(variances):
        texts.append(
            "Some random effects are estimated to follow exactly from the others, as at a correlation of 1 or -1."
        )
    return " ".join([*texts, "That is a valid answer, and no failure of the fit."]) if texts else ""


def _effects_chart(part: RandomPart, schema: Schema) -> list[Block]:
    varying = np.flatnonzero((part.covariance.diagonal() > 0) & part.is_slope)
    if not len(varying) or not part.has_task_sums:
        return []
    column, n_tasks = int(varying[0]), len(schema.sizes)
    caption = f"Each task's departure from the common {_aspect(part, column)}, with 95% limits given the variances."
    if n_tasks > charts.MOST_ROWS:
        caption += f" {charts.MOST_ROWS} tasks are shown, evenly spaced in rank from the highest to the lowest."
    draw = partial(_draw_effects, part, schema, column)
    return [Chart("random", caption, draw, charts.height(min(n_tasks, charts.MOST_ROWS)))]


def _aspect(part: RandomPart, column: int) -> str:
    return "intercept" if part.names[column] == INTERCEPT else f"effect of {clip(part.names[column], 30)}"


def _draw_effects(part: RandomPart, schema: Schema, column: int, axes: Any) -> None:
    model, effects = part.model, part.effects[:, column]
    ranks = np.unique(np.linspace(0, len(effects) - 1, charts.MOST_ROWS).round().astype(int))
    shown = np.argsort(-effects, kind="stable")[ranks]
    row = (np.eye(len(part.names)) if part.to_data is None else part.to_data)[column]
    variances = model.posterior.covariances(model.relative_covariance, model.sigma, shown) @ row @ row
    middle, half = effects[shown], 1.96 * np.sqrt(np.maximum(variances, 0))
    label, plain = f"Departure from the common {_aspect(part, column)}", np.zeros(len(shown), dtype=bool)
    charts.intervals(task_names(schema, shown), middle, middle - half, middle + half, plain, label, axes)
    axes.set_ylabel(clip(schema.roles.task, 20))


def likelihood_facts(part: RandomPart) -> list[tuple[str, str]]:
    """Rows for a summary's facts of the fit."""
    model = part.model
    criterion = "REML criterion" if model.reml else "deviance"
    facts = [
        ("Log-likelihood", f"{model.loglik:,.2f} ({criterion} {model.deviance:,.2f})"),
        ("AIC, BIC", f"{model.aic:,.2f} and {model.bic:,.2f}, for {count(model.n_parameters, 'parameter')}"),
    ]
    if name := model.family.parameter:
        facts.append((name.capitalize(), f"{number(model.family.size)}, in variance = {model.family.variance_text}"))
    elif model.dispersion is not None:
        facts.append(("Dispersion", f"{number(model.dispersion)} by Pearson's residuals; the family assumes 1"))
    return facts


def random_notes(part: RandomPart, variation: TaskVariation, schema: Schema | None = None) -> list[str]:
    """What limits the random part, each with what to do."""
    part, model = readable(part, schema), part.model
    notes: list[str] = []
    if model.n_tasks < _FEW_TASKS:
        notes.append(
            f"With {count(model.n_tasks, 'task')} the variances between tasks are poorly known, and so are the errors "
            "of any term that is constant within tasks. If only these tasks are of interest, use a fixed factor."
        )
    if model.rank < np.count_nonzero(model.covariance.diagonal()):
        notes.append(
            advised(
                "The data cannot support every correlation between the random effects.",
                "Independent ones, written with || in place of |, are simpler; anova compares the two.",
            )
        )
    doubtful = (variation.p_values < 0.01 / len(variation.sd)) & (variation.agreement > 0.2)
    if doubtful.any():
        notes.append(
            f"The likelihood finds variation in {_aspects(part, doubtful.tolist())}, but the rows of a task do not "
            "clearly agree on it. A few wild rows, or noise that is uneven, can pass for it: look at the residuals."
        )
    return notes
