"""The Summary of marginal means, trends or contrasts, and their part of a fit's report."""

from functools import partial

import numpy as np

from metareg._words import clip, count, listing, number
from metareg.describe.means import words
from metareg.describe.sections.random_effects import p_text
from metareg.describe.sections.terms import term_names
from metareg.models.means import marginal
from metareg.models.means.contrasts import cell_names, spell
from metareg.models.means.marginal import Marginal
from metareg.report import charts, curves
from metareg.report.summary import REPORTED_ROWS, Chart, Grid, Section, Summary
from metareg.report.wording import advised

_MOST_DRAWN = 60
_REASONS = {
    marginal.NOT_ESTIMABLE: (
        "The data cannot estimate {}: that needs a combination of levels that no row has, or parts predictors that "
        "always move together.",
        "Keep to the levels that occur together with at=, or drop the interaction.",
    ),
    marginal.ABSORBED: (
        "The data cannot estimate {}: that rests on a predictor which is constant within tasks, and the tasks' "
        "intercepts absorb it.",
        'intercept="random" estimates it.',
    ),
    marginal.NOT_SELECTED: (
        "There is no estimate for {}, as the selection left out every column that bears on it. That does not show "
        "that there is no effect.",
        "Fit with keep= for the term.",
    ),
    marginal.SEPARATED: (
        "There are no limits for {}: that rests on a coefficient whose best value is infinite, as when a level has "
        "one outcome alone.",
        "Merge rare levels, or compare fits with anova.",
    ),
    marginal.NO_ERROR: (
        "There are no limits for {}: that rests on one task alone, or on the tasks' free intercepts.",
        'errors="model" serves in the first case, and intercept="random" in the second.',
    ),
}


def title(found: Marginal) -> str:
    what, where = words.quantity(words.origin(found)), words.compared(found)
    text = f"{what}{f' by {where}' if where else ''}"
    return f"Contrasts of {text}" if found.comparison is not None else text[0].upper() + text[1:]


def describe_marginal(found: Marginal, call: str, of_fit: Summary) -> Summary:
    heading = "Contrasts" if found.comparison is not None else "Trends" if found.slope_of else "Marginal means"
    sections = [Section(heading, [_grid(found), *_chart(found)])]
    # What is amiss in the fit, such as errors that are too small, is amiss here. Notes on a selection stay there.
    every = [*notes(found), *([] if words.is_selected(found) else of_fit.notes)]
    return Summary(title(found), call, finding(found), sections, every, f"{of_fit.methods} {words.methods(found)}")


def row_names(found: Marginal) -> list[str]:
    if found.comparison is None or not found.by:
        return [name or f"the {words.measure(found).lower()}" for name in cell_names(found.cells)]
    groups, link = cell_names(found.cells[list(found.by)]), "at" if found.comparison.of.comparison is None else "for"
    return [f"{name} {link} {group}" for name, group in zip(found.cells[found.terms[0]], groups, strict=True)]


def _with_limits(found: Marginal, at: int) -> str:
    row = found.figures.iloc[at]
    limits = f", {100 * found.level:g}% limits {number(row.lower)} to {number(row.upper)}"
    return number(row.estimate) + ("" if np.isnan(row.lower) else limits)


def finding(found: Marginal) -> str:
    estimate, names = found.figures["estimate"], row_names(found)
    if estimate.isna().all():
        return "The data give no estimate here; the notes say why."
    if found.comparison is not None:
        return _contrast_finding(found, names)
    what, low, high = words.quantity(found), int(estimate.argmin()), int(estimate.argmax())
    if estimate.count() == 1 or number(estimate[low], 6) == number(estimate[high], 6):
        where = f" for {clip(names[low])}" if estimate.count() == 1 and found.cells.shape[1] else ""
        figures = _with_limits(found, low) if estimate.count() == 1 else f"{number(estimate[low])} throughout"
        return f"The estimated {what}{where} is {figures}."
    return advised(
        f"The estimated {what} runs from {number(estimate[low])} ({clip(names[low])}) to {number(estimate[high])} "
        f"({clip(names[high])}). Whether limits overlap is no test of a difference.",
        "contrasts() has the tests.",
    )


def _contrast_finding(found: Marginal, names: list[str]) -> str:
    p_values, size = found.figures["p_value"], 1 - found.level
    tested, clear = int(p_values.count()), [int(at) for at in np.argsort(p_values.fillna(1)) if p_values[at] < size]
    null, at_level = "1" if found.is_transformed else "0", f"at the {100 * size:.3g}% level"
    if not tested:
        return "No contrast can be tested; the notes say why."
    best = int(p_values.argmin())
    figures = f"{clip(names[best])} ({words.measure(found).lower()} {_with_limits(found, best)})"
    if tested == 1:
        if clear:
            return f"The contrast {figures} differs from {null} {at_level}."
        return f"The data do not establish that the contrast {figures} differs from {null}, nor rule it out."
    if not clear:
        return (
            f"None of the {tested:,} contrasts differs from {null} {at_level}. That does not show that they are {null}."
        )
    rest = " The data do not establish the rest, nor rule them out." if len(clear) < tested else ""
    if found.comparison is not None and (found.comparison.adjust == "none" or len(found.families) > 1):
        at_level += ", without allowing for how many there are in all"
    elif found.comparison is not None and found.comparison.adjust == "fdr":
        at_level = f"at a false discovery rate of {100 * size:.3g}%"
    verb = "differs" if len(clear) == 1 else "differ"
    return (
        f"{len(clear):,} of {count(tested, 'contrast')} {verb} from {null} {at_level}"
        f"{':' if len(clear) == 1 else '. The clearest is'} {figures}.{rest}"
    )


def caption(found: Marginal) -> str:
    sentences = (words.grid_sentence(found), words.scale_sentence(found), words.correction_sentence(found))
    return " ".join(filter(None, [f"Limits are {100 * found.level:g}%.", *sentences]))


def _grid(found: Marginal) -> Grid:
    cells, figures = found.cells.iloc[:REPORTED_ROWS], found.figures.iloc[:REPORTED_ROWS]
    names = [*found.by, *found.terms]
    columns = [(clip(name, 30), [clip(spell(value)) for value in cells[name]]) for name in names]
    columns.append((words.measure(found), [number(value, 4) for value in figures["estimate"]]))
    columns.append(("Std. err.", list(map(number, figures["std_error"]))))
    if np.isfinite(figures["df"]).any():
        columns.append(("df", list(map(number, figures["df"]))))
    columns += [(side.capitalize(), list(map(number, figures[side]))) for side in ("lower", "upper")]
    if found.comparison is not None:
        columns.append(("p", list(map(p_text, figures["p_value"]))))
    header, values = zip(*columns, strict=True)
    return Grid(header, list(zip(*values, strict=True)), caption(found), len(found.cells), left=range(len(names)))


def _chart(found: Marginal) -> list[Chart]:
    figures, what = found.figures, words.quantity(words.origin(found))
    if figures["estimate"].isna().all():
        return []
    kind = "contrasts" if found.comparison is not None else "trends" if found.slope_of else "means"
    text, label = f"{title(found)}, with {100 * found.level:g}% limits.", what[0].upper() + what[1:]
    if kind == "means" and (profile := _profiles(found, label)):
        return [Chart(kind, text, profile, 3.1)]
    mark = None if kind == "means" else float(found.is_transformed)
    if kind == "contrasts":
        label = words.measure(found) + ("" if found.is_transformed else f" in {what}")
    if mark is not None:
        text += f" Hollow where they allow {mark:g}."
    if len(figures) > _MOST_DRAWN:
        text += f" The first {_MOST_DRAWN} are shown."
    middle, lower, upper = figures[["estimate", "lower", "upper"]].to_numpy()[:_MOST_DRAWN].T
    draw = partial(curves.forest, row_names(found)[:_MOST_DRAWN], middle, lower, upper, mark, label)
    return [Chart(kind, text, draw, charts.height(len(middle)))]


def _profiles(found: Marginal, label: str) -> partial[None] | None:
    """Along a number if there is one, and else along the factor with the most levels. None if too crowded."""
    cells, axes = found.cells, found.grid.axes
    if not cells.shape[1]:
        return None
    along = max(cells, key=lambda name: (axes[name].is_number and len(axes[name].values) > 2, len(axes[name].values)))
    axis, others = axes[along], [name for name in cells if name != along]
    is_number = axis.is_number and len(axis.values) > 2
    x = cells[along].to_numpy(float) if is_number else axis.values.get_indexer(cells[along]).astype(float)
    names, ends = np.array(cell_names(cells[others])), found.figures[["estimate", "lower", "upper"]].to_numpy()
    if len(set(names)) > len(charts.PALETTE) or (not is_number and len(axis.values) > 20):
        return None
    order = np.argsort(x, kind="stable")
    rows = {name: order[names[order] == name] for name in dict.fromkeys(names.tolist())}
    series = [curves.Series(name, x[at], *ends[at].T) for name, at in rows.items()]
    levels = None if is_number else list(map(spell, axis.values))
    return partial(curves.profiles, series, levels, along, label, ", ".join(others))


def notes(found: Marginal) -> list[str]:
    fit, names, found_notes = found.fit, np.array(row_names(found)), []
    if not fit.solved.converged:
        found_notes.append("The fit did not converge, so these figures may be off.")
    for reason, (text, advice) in _REASONS.items():
        if (rows := found.reasons == reason).any():
            found_notes.append(advised(text.format(listing(names[rows], 4)), advice))
    dropped = fit.common[0][~fit.coefficients.root[1:].any(axis=1)]
    if len(dropped) and not (found.reasons != "").any():
        found_notes.append(
            advised(
                f"The fit left out {listing(term_names(fit.schema, dropped), 4)}, being a sum of earlier predictors.",
                "If a predictor only lies far from zero, centre it.",
            )
        )
    if words.is_selected(found):
        found_notes.append(
            advised(
                "These are from the unpenalised refit, and take the support as given: the limits and p-values do not "
                "allow for the selection.",
                "Name the terms of interest in keep=, or test them with infer().",
            )
        )
    return [*found_notes, *_grid_notes(found)]


def _grid_notes(found: Marginal) -> list[str]:
    fit, grid = found.fit, found.grid
    found_notes: list[str] = []
    own = {*words.origin(found).terms, *filter(None, [found.slope_of])}
    absent = sorted(own.difference(grid.variables.behind(fit.common[0])))
    if absent and found.comparison is None and words.is_selected(found) and not (found.reasons != "").any():
        text = f"The selection left out {listing(absent)}, so its means are equal by assumption, and not by evidence."
        found_notes.append(advised(text, "Fit with keep= for the term."))
    crossed = [sources for sources in map(grid.variables.sources.__getitem__, fit.common[0]) if own & set(sources)]
    if hidden := list(dict.fromkeys(n for sources in crossed for n in grid.averaged(sources) if n not in own)):
        found_notes.append(
            advised(
                f"The model lets the effect of {listing(sorted(own))} depend on {listing(hidden)}, which is averaged "
                "over here.",
                "Name that in by= to see each.",
            )
        )
    for name, axis in grid.axes.items():
        if axis.is_number and not axis.is_mean:
            data = grid.variables.numbers(name)
            beyond = axis.values[(axis.values < data.min()) | (axis.values > data.max())]
            if len(beyond) and name not in fit.schema.recipe.offset_sources:
                found_notes.append(
                    f"{clip(name)} runs from {number(data.min())} to {number(data.max())} in the data, so the figures "
                    f"at {listing(map(spell, beyond), 3)} are extrapolated."
                )
        elif axis.is_mean and name in grid.shown:
            found_notes.append(
                advised(f"{clip(name)} is a number, and is shown at its mean.", "at= gives it other values.")
            )
    return found_notes
