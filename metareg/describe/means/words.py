"""How marginal means, trends and contrasts are named, and how they were found."""

from metareg._words import clip, count, listing
from metareg.describe.sections import family as family_words
from metareg.describe.sections.common import unit_name
from metareg.models.means.contrasts import spell
from metareg.models.means.marginal import Marginal
from metareg.models.sparse import SparseFitted

CORRECTIONS = {
    "tukey": "Tukey's method",
    "dunnett": "Dunnett's method",
    "mvt": "the multivariate t distribution",
    "holm": "Holm's method",
    "bonferroni": "Bonferroni's method",
    "sidak": "Šidák's method",
    "fdr": "Benjamini and Hochberg's false discovery rate",
}
_KINDS = {
    "pairwise": "in all pairs",
    "control": "each with a control",
    "consecutive": "each with the one before",
    "custom": "by the given weights",
}


def origin(found: Marginal) -> Marginal:
    """The means or trends behind any contrasts."""
    return found if found.comparison is None else origin(found.comparison.of)


def quantity(found: Marginal) -> str:
    """What the means or trends are of: "mean yield", "the chance of use", "slope of distance on age"."""
    schema, family = found.fit.schema, found.fit.family
    name = family_words.linear_name(schema, family).removeprefix("the ")
    if found.slope_of is not None:
        return f"slope of {name} on {clip(found.slope_of, 30)}"
    if family.linear:
        return f"mean {name}"
    if not found.is_transformed:
        return name
    if family.has_trials:
        return family_words.outcome(schema, family).removeprefix("the ")
    return f"mean {family_words.response_name(schema)}"


def measure(found: Marginal) -> str:
    """What one estimate is, as a column's heading."""
    if found.comparison is None:
        return "Slope" if found.slope_of else "Chance" if quantity(found).startswith("chance") else "Mean"
    if not found.is_transformed:
        return "Estimate" if found.comparison.kind == "custom" else "Difference"
    twice = found.comparison.of.comparison is not None
    return "Ratio of ratios" if twice else str(family_words.ratio_name(found.fit.family)).capitalize()


def compared(found: Marginal) -> str:
    """ "Variety, within each nitro"."""
    if found.comparison is None:
        return listing([*found.terms, *found.by])
    of = found.comparison.of
    if of.comparison is not None:
        return f"{compared(of).partition(', within')[0]}, compared across {listing(of.terms)}"
    return listing(of.terms) + (f", within each {listing(of.by)}" if of.by else "")


def is_selected(found: Marginal) -> bool:
    fit = found.fit
    return isinstance(fit, SparseFitted) and len(fit.schema.keep) < len(fit.schema.names)


def grid_sentence(found: Marginal) -> str:
    """What is averaged over, and what is held where."""
    grid, averaged, held = found.grid, [], []
    used = grid.variables.behind(found.fit.common[0]) + found.fit.schema.recipe.offset_sources
    for name, axis in grid.axes.items():
        if name in grid.shown or name not in used:
            continue
        if len(axis.values) > 1:
            averaged.append(f"{name} ({listing(map(spell, axis.values), 3)})" if axis.is_number else name)
        elif name != found.slope_of or not _is_straight(found):
            held.append(f"{name} at {'its mean of ' * axis.is_mean}{spell(axis.values[0])}")
    parts = [f"averaged with equal weights over {listing(averaged, 8)}"] if averaged else []
    text = ", ".join([*parts, f"with {listing(held, 8)}"] if held else parts)
    return f"{text[0].upper()}{text[1:]}." if text else ""


def _is_straight(found: Marginal) -> bool:
    """Whether a trend is the same at every value of its variable."""
    recipe = found.fit.schema.recipe
    texts = [*(variable.text for variable in recipe.variables), *recipe.offsets]
    return all(text == found.slope_of or str(found.slope_of) not in text for text in texts)


def correction_sentence(found: Marginal) -> str:
    if found.comparison is None:
        return ""
    method, size = found.comparison.adjust, int(max(found.figures["p_value"].iloc[at].count() for at in found.families))
    each = " in each group" if len(found.families) > 1 else ""
    across = ", but not for the number of groups" if each else ""
    if size < 2 or method == "none":
        tests = int(found.figures["p_value"].count())
        return f"Limits and p-values are not adjusted for the {tests:,} comparisons." if tests > 1 else ""
    if method in ("holm", "fdr"):
        return (
            f"P-values are adjusted for {count(size, 'comparison')}{each} by {CORRECTIONS[method]}, and limits by "
            f"Bonferroni's method{across}."
        )
    return f"Limits and p-values are adjusted for {count(size, 'comparison')}{each} by {CORRECTIONS[method]}{across}."


def scale_sentence(found: Marginal) -> str:
    fit, scale = found.fit, family_words.scale_name(found.fit.family)
    if scale is None:
        return ""
    typical = ", for a typical task (random effects at 0)" if getattr(fit, "random", None) is not None else ""
    if found.is_transformed:
        return f"Found as {scale}{typical}, and then transformed."
    return f"On the scale of the {scale}{typical}."


def methods(found: Marginal) -> str:
    """For a paper. It follows the fit's own paragraph."""
    fit, first = found.fit, origin(found)
    where = f" for each {compared(first)}" if first.cells.shape[1] else ""
    kind = "marginal trend" if found.slope_of else "marginal mean"
    sentences = [f"The {quantity(first)} was estimated{where} as a {kind} over a grid of the predictors."]
    for text in (grid_sentence(found), scale_sentence(first)):
        if text:
            sentences.append(f"Estimates were {'taken ' * text.startswith(('With', 'On'))}{text[0].lower()}{text[1:]}")
    if (fit.errors if isinstance(fit, SparseFitted) else getattr(fit.spec, "errors", "model")) == "task":
        unit = unit_name(fit.schema)
        sentences.append(f"Their errors are from leaving out one {unit} at a time, with t on those that inform each.")
    elif found.figures["df"].lt(float("inf")).any():
        df = "Satterthwaite's" if getattr(fit, "random", None) is not None else "the residual"
        sentences.append(f"Their errors are the model's, with {df} degrees of freedom.")
    else:
        sentences.append("Their limits are Wald's.")
    sentences += _comparisons(found)
    if is_selected(found):
        sentences.append("They are from the unpenalised refit, and take the selected predictors as given.")
    return " ".join(filter(None, [*sentences, correction_sentence(found)]))


def _comparisons(found: Marginal) -> list[str]:
    if found.comparison is None:
        return []
    of, how = found.comparison.of, _KINDS[found.comparison.kind]
    if of.comparison is not None:
        return [*_comparisons(of), f"Those contrasts were compared across {listing(of.terms)}, {how}."]
    return [f"They were compared {how}" + (f", within each {listing(of.by)}." if of.by else ".")]
