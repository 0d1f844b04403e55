"""What any fit with a random part says of it. No sentence says that tasks vary unless the tests show it."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from metareg._words import clip, count, listing, number
from metareg.describe.sections.common import share, tasks
from metareg.describe.sections.groupings import grouping_facts, noise_facts, shares_chart
from metareg.design.formula.recipe import INTERCEPT
from metareg.design.levels import Levels
from metareg.design.readable import readable_random
from metareg.design.schema import Schema
from metareg.design.table.values import key
from metareg.families import get_family
from metareg.mixed.variation import TaskVariation
from metareg.models.mixed.random_part import RandomPart
from metareg.report import charts
from metareg.report.summary import Block, Chart, Facts, Grid, Section
from metareg.report.wording import advised, join

_FEW_TASKS = 5  # the usual advice for estimating a variance between groups


def p_text(p: float) -> str:
    """A p-value for a table."""
    return "<0.0001" if p < 1e-4 else number(p, 2)


def readable(part: RandomPart, schema: Schema | None, k: int = 0) -> RandomPart:
    """Grouping ``k``, with its random columns named as people write them."""
    if schema is None:
        return part
    part, terms = part.about(k, schema), (schema.random, *schema.recipe.others)[k]
    if terms is None or len(terms.names) != len(part.names):
        return part
    labels = [column.label for column in readable_random(terms)]
    return replace(part, names=tuple(np.where(part.is_slope, labels, INTERCEPT).tolist()))


def _groupings(
    part: RandomPart, variation: TaskVariation, schema: Schema | None
) -> list[tuple[RandomPart, TaskVariation]]:
    return [(readable(part, schema, k), own) for k, own in enumerate((variation, *variation.others))]


def _aspects(part: RandomPart, chosen: list[bool], last: str = "and", level: str = "level") -> str:
    words = []
    for group, wanted in zip(part.model.pattern.groups, chosen, strict=True):
        name = part.names[group[0]]
        if wanted:
            words.append("slopes" if len(group) > 1 else level if name == INTERCEPT else f"the effect of {name}")
    return listing(words, 4, last)


def slopes_vary(part: RandomPart, variation: TaskVariation) -> bool:
    """Whether ``variation_sentences`` says so of any slope."""
    names = [part.names[group[0]] for group in part.model.pattern.groups]
    return any(shown and name != INTERCEPT for name, shown in zip(names, variation.shown, strict=True))


def variation_sentences(part: RandomPart, variation: TaskVariation, schema: Schema | None = None) -> str:
    """Whether, and in what, the tasks differ, and the levels of any other grouping."""
    if schema is None or not schema.others:
        return _sentences(readable(part, schema), variation, "tasks")
    pairs = zip(_groupings(part, variation, schema), schema.groupings, strict=True)
    return " ".join(_sentences(*grouping, f"the levels of {clip(levels.name, 30)}") for grouping, levels in pairs)


def _sentences(part: RandomPart, variation: TaskVariation, subject: str) -> str:
    shown, disputed, sentences = variation.shown, variation.disputed, []
    aspects_of = partial(_aspects, part, level="level" if subject == "tasks" else "intercept")
    rest = [not (clear or doubt) for clear, doubt in zip(shown, disputed, strict=True)]
    if variation.any_shown:
        scale = "" if part.model.family.linear else f" on the {part.model.family.link_name} scale"
        named = any(shown) and (subject == "tasks" or len(shown) > 1 or part.is_slope[0])
        aspects = f" in {aspects_of(shown)}" if named else ""
        sentences.append(
            f"{subject[0].upper()}{subject[1:]} differ{aspects}; {share(part.model.icc)} of the unexplained "
            f"variance{scale} lies between them."
        )
    if any(disputed):
        sentences.append(
            f"The likelihood finds that {subject} differ in {aspects_of(disputed)}, but a test that allows for "
            "uneven noise does not confirm it."
        )
    if any(rest) and variation.any_shown and not any(shown):
        sentences.append(f"The data cannot say how much of that lies in {aspects_of(rest, 'or')}.")
    elif any(rest) and subject != "tasks" and not variation.any_shown:
        sentences.append(f"The data do not show that {subject} differ, nor rule it out.")
    elif any(rest):
        sentences.append(f"The data do not show that {subject} differ in {aspects_of(rest, 'or')}, nor rule it out.")
    if part.to_data is None and part.is_slope.any() and not part.is_slope[0] and not shown[0]:
        slopes = [name for name in part.names if name != INTERCEPT]
        sentences.append(f"Level here is the value where {listing(slopes, 4)} {'is' if len(slopes) == 1 else 'are'} 0.")
    return " ".join(sentences)


def random_section(part: RandomPart, variation: TaskVariation, schema: Schema) -> Section:
    """The variances with their limits and tests, their correlations, and each level's effects."""
    model, groupings, has_limits = part.model, _groupings(part, variation, schema), not np.isnan(variation.upper).all()
    header = ["", "Variance", "SD", *(["Lower", "Upper"] if has_limits else []), "p"]
    rows: list[list[str]] = []
    facts: list[tuple[str, str]] = []
    for levels, (grouping, own) in zip(schema.groupings, groupings, strict=True):
        prefix = f"{clip(levels.name, 30)}: " if schema.others else ""
        for i, (label, unit) in enumerate(zip(grouping.variance_names, grouping.units, strict=True)):
            sd, limits = own.sd[i] * unit, [own.lower[i] * unit, own.upper[i] * unit] if has_limits else []
            rows.append(
                [prefix + label, number(sd**2, 4), number(sd, 4), *map(number, limits), p_text(own.p_values[i])]
            )
        lines = [*_shared(grouping), *_correlations(grouping), *_cautious(grouping, own), *_boundary(grouping)]
        facts += [(label, join(prefix.strip(), text)) for label, text in lines]
    if model.family.linear:
        rows.append(["Residual", number(model.sigma**2, 4), number(model.sigma, 4), *[""] * (len(header) - 3)])
    caption = "" if schema.others else f"Between the {tasks(schema)}. "
    if has_limits:
        caption += f"Limits are {share(variation.level)}, for the SD, from the likelihood's profile. "
    caption += "p is the likelihood ratio's, for an SD of 0."
    facts += [*grouping_facts(model, schema), *noise_facts(model, schema)]
    blocks: list[Block] = [
        Grid(header, rows, caption, source="variances()"),
        Facts(facts),
        *shares_chart(model, schema),
    ]
    for k, (grouping, _) in enumerate(groupings):
        blocks += _effects_chart(
            grouping, schema.groupings[k], "random" if k == 0 else f"random {schema.groupings[k].name}"
        )
    return Section("Random effects", blocks)


def _shared(part: RandomPart) -> list[tuple[str, str]]:
    if part.model.pattern.shared < 2:
        return []
    text = f"The {part.model.pattern.shared} slopes are taken to vary alike, so their one SD is not each one's own."
    return [("Slopes", advised(text, 'slopes="each" estimates one for each.'))]


def _cautious(part: RandomPart, variation: TaskVariation) -> list[tuple[str, str]]:
    """Where the second test would change the verdict."""
    cause = "uneven noise" if part.model.family.linear else "overdispersed rows"
    return [
        (
            "Cautious test",
            f"p is {p_text(variation.agreement[i])} for {_aspects(part, [j == i for j in range(len(variation.sd))])} "
            f"by a test that counts only agreement between a task's rows, and so cannot be misled by {cause}.",
        )
        for i in np.flatnonzero(variation.disputed)
    ]


def _correlations(part: RandomPart) -> list[tuple[str, str]]:
    covariance, pairs = part.model.covariance, []
    sd = np.sqrt(covariance.diagonal())
    for i, j, _ in zip(*part.model.pattern.entries, strict=True):
        if i != j and sd[i] and sd[j]:
            pairs.append((covariance[i, j] / sd[i] / sd[j], clip(part.names[j], 24), clip(part.names[i], 24)))
    if len(pairs) > 6:
        pairs.sort(key=lambda pair: -abs(pair[0]))
    rows = [f"{value:.2f} between {first} and {second}" for value, first, second in pairs[:6]]
    if len(pairs) > 6:
        rows.append(advised(f"and {len(pairs) - 6:,} weaker ones.", "variances() has them all."))
    return [("Correlation", row) for row in rows]


def _boundary(part: RandomPart) -> list[tuple[str, str]]:
    """lme4's "singular fit", in words."""
    model = part.model
    variances = model.covariance.diagonal()
    zero = [bool(variances[group[0]] == 0) for group in model.pattern.groups]
    texts, who = [], "its levels" if model.others else "tasks"
    if any(zero):
        texts.append(
            f"The variance in {_aspects(part, zero)} is estimated at 0: {who} differ no more than noise would."
        )
    if model.rank < np.count_nonzero(variances):
        texts.append(
            "Some random effects are estimated to follow exactly from the others, as at a correlation of 1 or -1."
        )
    return [("Boundary", " ".join([*texts, "That is a valid answer, and no failure of the fit."]))] if texts else []


def _effects_chart(part: RandomPart, levels: Levels, kind: str) -> list[Block]:
    """A caterpillar plot: of a slope that varies, or else of the intercept."""
    varying = np.flatnonzero(part.covariance.diagonal() > 0)
    if not len(varying) or not part.has_task_sums:
        return []
    column, n_levels = int(varying[np.argmax(part.is_slope[varying])]), len(levels.labels)
    caption = (
        f"Each {clip(levels.name, 30)}'s departure from the common {_aspect(part, column)}, with 95% limits given the "
        "variances."
    )
    if n_levels > charts.MOST_ROWS:
        caption += f" {charts.MOST_ROWS} are shown, evenly spaced in rank from the highest to the lowest."
    draw = partial(_draw_effects, part, levels, column)
    is_level = kind == "random" and not part.is_slope[column]  # which the checks of the model chart
    return [Chart(kind, caption, draw, charts.height(min(n_levels, charts.MOST_ROWS)), reported=not is_level)]


def _aspect(part: RandomPart, column: int) -> str:
    return "intercept" if part.names[column] == INTERCEPT else f"effect of {clip(part.names[column], 30)}"


def _draw_effects(part: RandomPart, levels: Levels, column: int, axes: Any) -> None:
    effects = part.effects[:, column]
    ranks = np.unique(np.linspace(0, len(effects) - 1, charts.MOST_ROWS).round().astype(int))
    shown = np.argsort(-effects, kind="stable")[ranks]
    middle, half = effects[shown], 1.96 * part.errors(shown)[:, column]
    label, plain = f"Departure from the common {_aspect(part, column)}", np.zeros(len(shown), dtype=bool)
    charts.intervals(list(map(key, levels.labels[shown])), middle, middle - half, middle + half, plain, label, axes)
    axes.set_ylabel(clip(levels.name, 20))


def likelihood_facts(part: RandomPart) -> list[tuple[str, str]]:
    """Rows for a summary's facts of the fit."""
    model = part.model
    criterion = "REML criterion" if model.reml else "deviance"
    facts = [
        ("Log-likelihood", f"{model.loglik:,.2f} ({criterion} {model.deviance:,.2f})"),
        ("AIC, BIC", f"{model.aic:,.2f} and {model.bic:,.2f}, for {count(model.n_parameters, 'parameter')}"),
    ]
    if (name := model.family.parameter) and model.family.holds and model.family.at_limit:
        simpler = get_family(model.family.holds[0]).title
        facts.append((name.capitalize(), f"infinite: there is no overdispersion, so a {simpler} model will do"))
    elif name:
        facts.append((name.capitalize(), f"{number(model.family.size)}, in variance = {model.family.variance_text}"))
    elif model.dispersion is not None:
        facts.append(("Dispersion", f"{number(model.dispersion)} by Pearson's residuals; the family assumes 1"))
    return facts


def _simpler(schema: Schema | None) -> str:
    """What to write for fewer correlations."""
    terms = [each for each in (schema.random, *schema.recipe.others) if each] if schema else []
    if any(variable.levels for each in terms for variable in each.variables):
        return "|| does not part a factor's levels; (1 | g) + (1 | g:f) is a simpler form of (f | g)."
    return "Independent ones, written with || in place of |, are simpler; anova compares the two."


def random_notes(part: RandomPart, variation: TaskVariation, schema: Schema | None = None) -> list[str]:
    """What limits the random part, each with what to do."""
    part, model = readable(part, schema), part.model
    notes: list[str] = []
    if model.n_tasks < _FEW_TASKS:
        notes.append(
            f"With {count(model.n_tasks, 'task')} the variances between tasks are poorly known, and so are the errors "
            "of any term that is constant within tasks. If only these tasks are of interest, use a fixed factor."
        )
    for levels in schema.others if schema else ():
        if levels.count < _FEW_TASKS:
            notes.append(
                f"With {count(levels.count, 'level')} the variance of {clip(levels.name, 30)} is poorly known. If only "
                "these levels are of interest, make it a fixed factor."
            )
    if any(each.rank < np.count_nonzero(each.covariance.diagonal()) for each in model.components):
        notes.append(
            advised(
                "The data cannot support every correlation between the random effects.",
                _simpler(schema),
            )
        )
    doubtful = (variation.p_values < 0.01 / len(variation.sd)) & (variation.agreement > 0.2)
    if doubtful.any():
        notes.append(
            f"The likelihood finds variation in {_aspects(part, doubtful.tolist())}, but the rows of a task do not "
            "clearly agree on it. A few wild rows, or noise that is uneven, can pass for it: look at the residuals."
        )
    return notes
