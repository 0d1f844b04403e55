"""What the tests after selection say of themselves."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from metareg._words import clip, count, listing, number
from metareg.describe.sections.common import response_name, unit_name
from metareg.describe.sections.family import outcome, quoted, ratio_name, scale_name
from metareg.describe.sections.groupings import omitted_notes
from metareg.describe.sections.random_effects import p_text
from metareg.describe.sections.selection import FEW_DF
from metareg.describe.sections.terms import term_labels
from metareg.design.schema import Schema
from metareg.models.infer.discoveries import Discoveries, adjusted_level
from metareg.models.infer.predictors import COLLINEAR, ONE_TASK, WITHIN_CONSTANT
from metareg.models.spec import Call
from metareg.report import charts
from metareg.report.summary import REPORTED_ROWS, Block, Chart, Facts, Grid, Section, Summary, Text
from metareg.report.wording import advised, join

# Below this many degrees of freedom, a t quantile far out in the tail is more than twice the normal one.
_FEW_DF = 5
_RUNNERS_UP = 3
_DOUBTS = {
    "dense": (
        "Too many predictors bear on the response for these rows, so the p-values may be too small",
        "Use fewer predictors, or more rows.",
    ),
    "crowded": (
        "Too many other predictors go with the tested one to allow for them all, so the p-values may be too small",
        "Drop or merge predictors that measure the same thing.",
    ),
    "levels": (
        "Predictors that describe whole tasks were chosen as if each row were an observation of them, so their "
        "p-values may be too small",
        'Fit with intercept="random".',
    ),
    "free levels": (
        "With few rows a task, a free intercept for each makes effects look larger than they are",
        'Fit with intercept="random".',
    ),
    "confounded": (
        "A predictor goes with the tasks' levels, so its estimate mixes its effects within and between tasks",
        'Fit with intercept="task", or add its task means as a predictor.',
    ),
    "omitted": ("The model leaves out a grouping, so the findings may be false", "That fit's summary names it."),
    "not converged": ("The fit did not converge, so the controls may be the wrong ones", "See the fit's summary."),
}
_REMEDIES = {
    WITHIN_CONSTANT: 'Fit with intercept="random" to test such terms.',
    COLLINEAR: 'Leave one of them out of the formula, as in "y ~ . - x", to test the rest.',
    ONE_TASK: 'If all tasks share one slope, errors="model" tests such terms.',
}


def describe_inference(found: Discoveries, call: Call) -> Summary:
    about = response_name(found.schema) if found.responses is None else count(len(found.responses), "response")
    options = [*(["terms"] if found.named else []), f"fdr={found.fdr:g}"]
    options += [f"level={found.level:g}"] if found.level != 0.95 else []
    options += ['errors="model"'] if found.errors == "model" else []
    return Summary(
        f"Tests after selection: {about}",
        f"{call}.infer({', '.join(options)})",
        _both_findings(found),
        [*_sample_section(found), Section("Tests" + _for_new(found), _test_blocks(found)), *_later_sections(found)],
        [*doubt_notes(found), *_notes(found)],
        _methods(found, call),
    )


def inference_sections(found: Discoveries) -> list[Section]:
    """For a fit's own report."""
    blocks = [Text(_both_findings(found)), *_test_blocks(found)]
    return [Section("Tests after selection", blocks), *_sample_section(found), *_later_sections(found)]


def _later_sections(found: Discoveries) -> list[Section]:
    return [*_adjusted_section(found), Section("How to read the tests", [_reading(found)])]


def _percent(share: float) -> str:
    return f"{100 * share:.4g}%"


def _noun(found: Discoveries) -> str:
    return "link" if found.responses is not None else "term" if (found.table["columns"] > 1).any() else "predictor"


def _names(table: pd.DataFrame) -> list[str]:
    if "response" not in table:
        return [clip(term) for term in table["term"]]
    return [
        f"{clip(term, 25)} -> {clip(response, 25)}"
        for term, response in zip(table["term"], table["response"], strict=True)
    ]


def _labels(found: Discoveries, table: pd.DataFrame) -> list[str]:
    """Beside an estimate, a factor's column says which levels it compares."""
    if found.responses is not None:
        return _names(table)
    labels = term_labels(found.schema, table["first"].to_numpy())
    return [
        name if size > 1 else clip(label)
        for name, label, size in zip(_names(table), labels, table["columns"], strict=True)
    ]


def _ranked(found: Discoveries) -> pd.DataFrame:
    return found.table.sort_values("p_value", kind="stable")


def _adds_to(found: Discoveries) -> bool:
    """Whether the tasks at hand show an effect that is not shown to hold in new ones."""
    return bool((found.table["sample_discovery"] & ~found.table["discovery"]).any())


def _for_new(found: Discoveries) -> str:
    return " for new tasks" if _adds_to(found) else ""


def _these(found: Discoveries) -> str:
    return f"these {len(found.schema.sizes):,} tasks"


def _both_findings(found: Discoveries) -> str:
    """The two questions are put apart only where the rows show more than the tasks do."""
    if not _adds_to(found):
        return _finding(found)
    table = found.table.sort_values("sample_p_value", kind="stable")
    passed, tested = table[table["sample_discovery"]], count(int(table["sample_p_value"].notna().sum()), _noun(found))
    return (
        f"Is there an effect on average in {_these(found)}? Yes for {len(passed):,} of {tested}, at a false discovery"
        f" rate of {_percent(found.fdr)}: {listing(_names(passed), 6)}. Would it hold in new tasks? {_finding(found)}"
    )


def _sample_section(found: Discoveries) -> list[Section]:
    if not _adds_to(found):
        return []
    table = found.table.sort_values("sample_p_value", kind="stable")
    top = table[table["sample_discovery"]].iloc[:REPORTED_ROWS]
    figures = top[["sample_estimate", "sample_lower", "sample_upper"]].to_numpy()
    rows = [
        [
            name,
            *(["", "", ""] if row.columns > 1 else map(number, values)),
            *map(p_text, (row.sample_p_value, row.sample_q_value)),
            "yes" if row.discovery else "not shown",
        ]
        for name, values, row in zip(_labels(found, top), figures, top.itertuples(), strict=True)
    ]
    caption = (
        f"Errors and {_percent(found.level)} limits come from the rows, which are taken to be independent but may"
        " differ in noise. A task counts by how much the predictor varies in it. The effect may be absent or reversed"
        " in some tasks."
    )
    header = ["", "Estimate", "Lower", "Upper", "p", "q", "In new tasks"]
    grid = Grid(header, rows, caption, int(table["sample_discovery"].sum()))
    return [Section(f"Discoveries on average in {_these(found)}", [grid])]


def _finding(found: Discoveries) -> str:
    table, noun = _ranked(found), _noun(found)
    tested, passed = int(table["p_value"].notna().sum()), table[table["discovery"]]
    rate = f"at a false discovery rate of {_percent(found.fdr)}"
    doubt = " These data are at or beyond the method's limits: read the notes first." if found.doubts else ""
    if "omitted" in found.doubts:
        doubt = " These findings may be false, because the model leaves out a grouping: see the notes."
    if not tested:
        return f"No {noun} could be tested; the notes say why."
    if passed.empty:
        subject = f"The one {noun} tested is not" if tested == 1 else f"None of the {tested:,} {noun}s tested is"
        return f"{subject} a discovery {rate}. That does not show that there is no effect.{doubt}"
    verb = "is a discovery" if len(passed) == 1 else "are discoveries"
    about = f" for {outcome(found.schema, found.schema.distribution)}" if found.responses is None else ""
    return f"Of {count(tested, noun)} tested{about}, {len(passed):,} {verb} {rate}: {listing(_names(passed))}.{doubt}"


def _test_blocks(found: Discoveries) -> list[Block]:
    table, family = _ranked(found), found.schema.distribution
    worth = (table["discovery"] | table["selected"]).to_numpy().copy()
    worth[np.flatnonzero(~worth & table["p_value"].notna())[: None if found.named else _RUNNERS_UP]] = True
    top = table[worth | ((~worth).sum() == 1)].iloc[:REPORTED_ROWS]
    if top.empty:
        return [Text("There is no test to show.")]
    figures = top[["estimate", "lower", "upper"]].to_numpy()
    rows = [
        [
            f"{name} *" if row.discovery else name,
            *(["", "", ""] if row.columns > 1 else quoted(family, values)),
            number(row.df, 2),
            *map(p_text, (row.p_value, row.q_value)),
            "yes" if row.selected else "no",
        ]
        for name, values, row in zip(_labels(found, top), figures, top.itertuples(), strict=True)
    ]
    header = ["", (ratio_name(family) or "estimate").capitalize(), "Lower", "Upper", "df", "p", "q", "Selected"]
    caption = (
        f"* marks a discovery. Limits are {_percent(found.level)}, for one term at a time. q is the least false "
        "discovery rate at which a term is a discovery."
    )
    if found.errors == "task" and len(rough := top[top["df"] < FEW_DF]) not in (0, len(top)):
        caption += (
            f" Few tasks inform {listing(_labels(found, rough), 3)}, so limits there are rough: they can be far from"
            " the fit's own, which has other controls."
        )
    if (top["columns"] > 1).any():
        caption += " A term of several columns has one joint test, and no estimate."
    return [Grid(header, rows, caption, len(table)), *_charts(found, top)]


def _adjusted_section(found: Discoveries) -> list[Section]:
    passed = _ranked(found).dropna(subset="lower_adjusted").iloc[:REPORTED_ROWS]
    if passed.empty:
        return []
    limits = [quoted(found.schema.distribution, row) for row in passed[["lower_adjusted", "upper_adjusted"]].to_numpy()]
    rows = [[name, *values] for name, values in zip(_labels(found, passed), limits, strict=True)]
    level = adjusted_level(found.table, found.fdr)
    caption = (
        f"These limits allow for picking the strongest terms. Their level is {_percent(level)}, "
        f"so that on average at most {_percent(found.fdr)} of them miss."
    )
    if level > found.level:
        caption += " Quote these for the discoveries."
    else:
        caption += f" So many terms pass that the {_percent(found.level)} limits above are wide enough: quote those."
    total = int(found.table["lower_adjusted"].notna().sum())
    return [Section("The discoveries' limits", [Grid(["", "Adjusted lower", "Adjusted upper"], rows, caption, total)])]


def _charts(found: Discoveries, top: pd.DataFrame) -> list[Block]:
    blocks: list[Block] = []
    top = top[top["lower"].notna()].iloc[: charts.MOST_ROWS]
    if len(top):
        middle, low, high = top[["estimate", "lower", "upper"]].to_numpy().T * top["sd"].to_numpy()
        what = clip(response_name(found.schema), 20) if found.responses is None else "the response"
        label = f"Change in {scale_name(found.schema.distribution) or what} for one SD"
        draw = partial(charts.intervals, _labels(found, top), middle, low, high, ~top["discovery"].to_numpy(), label)
        caption = (
            f"The effect of one standard deviation of each predictor, with {_percent(found.level)} limits. Filled "
            "blue points are discoveries."
        )
        blocks.append(Chart("tests", caption, draw, charts.height(len(top))))
    tested = _ranked(found).dropna(subset="p_value")
    if len(tested):
        caption = (
            "Each p-value against the one that its rank would have if nothing had an effect. Those without an effect "
            "follow the grey line; discoveries are blue."
        )
        blocks.append(Chart("p_values", caption, partial(_draw_p_values, tested)))
    return blocks


def _draw_p_values(tested: pd.DataFrame, axes: Any) -> None:
    expected = -np.log10((np.arange(len(tested)) + 0.5) / len(tested))
    observed = -np.log10(np.maximum(tested["p_value"].to_numpy(), np.finfo(float).tiny))
    shown = np.unique(np.geomspace(1, len(tested), 1000).round().astype(int)) - 1  # the rest would overlap
    colours = np.where(tested["discovery"], charts.BLUE, charts.ORANGE)
    axes.plot([0, expected[0]], [0, expected[0]], color=charts.GREY, linewidth=0.8)
    axes.scatter(expected[shown], observed[shown], s=12, c=colours[shown], zorder=3)
    axes.set(xlabel="Expected by chance, -log10 p", ylabel="Observed, -log10 p")


def _reading(found: Discoveries) -> Facts:
    table, noun = _ranked(found), _noun(found)
    selected, passed, tested = table["selected"], table["discovery"], table["p_value"].notna()
    support = (
        f"The fit's support is one small set of {noun}s that explains the data, with no bound on how many are false. "
        f"Discoveries come from testing each {noun}, selected or not; under the assumptions below, on average at most "
        f"{_percent(found.fdr)} of them are false."
    )
    differences = {
        "In the support, but no discovery": selected & tested & ~passed,
        "In the support, but could not be tested": selected & ~tested,
        "A discovery, but not in the support": passed & ~selected,
    }
    for label, rows in differences.items():
        if rows.any():
            support += f" {label}: {listing(_names(table[rows]), 4)}."
    if all(each.controls_all for each in found.tests):
        controls, sparse = "All the other predictors.", ""
    else:
        controls = "The predictors that go with the response, and those that go with the tested one."
        sparse = " Few predictors bear on the response, and few go with any one predictor."
    errors = _assumed(found.schema, found.errors)
    assumed = f"{errors}{sparse} An effect is an association, with the other predictors held fixed, and no cause."
    if found.responses is not None:
        assumed += " A link's two directions are two tests of one association."
    return Facts([("Question", _question(found)), ("Support", support), ("Controls", controls), ("Assumed", assumed)])


def _question(found: Discoveries) -> str:
    text = "A discovery is an effect that would hold on average in new tasks like these."
    if found.errors == "model":
        text = "A discovery is an effect in the model, which holds in new tasks as far as the model does."
    other = "Whether there is one on average in these very tasks"
    if _adds_to(found):
        return f"{text} {other} is a lesser claim, and their rows can show it where few tasks cannot."
    if found.table["sample_p_value"].notna().any():
        return advised(f"{text} {other} adds no discovery.", "The sample_ columns of tidy() have those tests.")
    reason = found.tests[0].not_in_sample
    return f"{text} {other} is not tested{f': {reason}' if reason else ''}."


def doubt_notes(found: Discoveries) -> list[str]:
    """The ways in which the data are beyond the method."""
    notes: list[str] = []
    for kind, names in found.doubts.items():
        if kind == "omitted" and found.responses is None:
            notes += omitted_notes(names[0])
            continue
        text, advice = _DOUBTS[kind]
        notes.append(advised(f"{text} (for {listing(names, 4)})." if names else f"{text}.", advice))
    return notes


def _notes(found: Discoveries) -> list[str]:
    table, notes = found.table, []
    for reason, part in table[table["reason"] != ""].groupby("reason"):
        text = f"No test for {listing(_names(part), 4)}: {reason}."
        notes.append(advised(text, _REMEDIES[str(reason)]) if reason in _REMEDIES else text)
    if table["df"].notna().any() and (df := float(table["df"].median())) < _FEW_DF:
        text = f"A typical test has only {number(df, 2)} degrees of freedom, so only very strong effects can be found."
        advice = 'If all tasks share their slopes, errors="model" has more power.' if found.errors == "task" else ""
        notes.append(join(text, advised("More tasks would help more than more rows.", advice)))
    return notes


def _methods(found: Discoveries, call: Call) -> str:
    if all(each.controls_all for each in found.tests):
        how = "in the regression on all predictors"
    else:
        how = "by double selection (Belloni, Chernozhukov and Hansen)"
    if not found.schema.distribution.linear:
        how += ", on the fit's final weighted least-squares step"
    if found.errors == "task":
        errors = f"came from leaving out one {unit_name(found.schema)} at a time"
        if found.schema.is_crossed:
            errors += " (for a predictor of a crossed grouping, one of its levels)"
        errors += ", with degrees of freedom from their shares of each term"
    else:
        errors = "came from the model"
    if _adds_to(found):
        errors += "; for the average effect in the tasks at hand, from leaving out one row at a time (HC3)"
    return (
        f"Each {_noun(found)} was tested {how}, with {call.software}. Standard errors {errors}. The false discovery "
        f"rate was held at {_percent(found.fdr)} by Benjamini and Hochberg's rule, and the discoveries' limits were "
        "adjusted by Benjamini and Yekutieli's."
    )


def _assumed(schema: Schema, errors: str) -> str:
    if errors != "task":
        rows = "rows are tied" if schema.is_tied else "rows are independent, and tasks differ"
        return f"The model is right: {rows} only in the ways that it has."
    if schema.is_crossed:
        names = listing([levels.name for levels in schema.groupings])
        return f"Rows are tied only through {names}, whose effects are as the bar terms say."
    if schema.unit:
        name = clip(schema.groupings[schema.unit].name, 30)
        return f"The levels of {name} are independent; within one, rows may be correlated in any way."
    return "Tasks are independent; within one, rows may be correlated, and slopes and noise may differ by task."
