"""What a mixed model's headline says of its fixed effects, and the table of the tests that it rests on."""

import numpy as np

from metareg._words import clip, count, listing, number
from metareg.describe.sections import family as family_words
from metareg.describe.sections.common import tasks
from metareg.describe.sections.random_effects import p_text
from metareg.describe.sections.terms import are_levels, directions, term_labels, term_names
from metareg.models.mixed.fitted import MixedFitted
from metareg.models.mixed.terms import Effect, EffectTest
from metareg.report.summary import REPORTED_ROWS, Block, Grid

SIZE = 0.05
_MOST_NAMED = 5
_MOST_INTERACTIONS = 3


def effect_sentences(fit: MixedFitted, tests: dict[Effect, EffectTest]) -> list[str]:
    """Interactions, then main effects, each at 0.05; then what a correction for their number would change."""
    tests = {effect: found for effect, found in tests.items() if found.test.n_tested}
    if not tests:
        what = "effect to test" if fit.terms else "predictor"
        return [f"Across {tasks(fit.schema)}, {family_words.response_name(fit.schema)} was fitted with no {what}."]
    held = [effect for effect in tests if np.isin(fit.first + effect.columns, fit.mixed.separated).any()]
    p = {effect: found.test.p_value for effect, found in tests.items() if effect not in held}
    untested = [effect for effect in p if np.isnan(p[effect])]
    p = {effect: value for effect, value in p.items() if effect not in untested}
    clear = [effect for effect in p if p[effect] < SIZE]
    beneath = [effect for effect in p if any(effect.is_under(other) for other in [*clear, *held])]
    crossed = [effect for effect in clear if effect.is_interaction and effect not in beneath]
    main = [effect for effect in clear if not effect.is_interaction]
    rest = [effect for effect in p if effect not in clear and effect not in beneath]

    sentences = _interactions(fit, crossed, p)
    if main:
        setting = "overall, " if set(main) & set(beneath) else "with the other terms held fixed, "
        outcome = family_words.outcome(fit.schema, fit.family)
        sentences.append(f"{setting if len(tests) > 1 else ''}{outcome} {_movements(fit, main, tests)}.")
    if held:
        sentences.append(_without_limit(fit))
    if rest:
        sentences.append(f"the data do not establish {_absent(fit, rest)}.")
    if untested:
        sentences.append(f"there are too few tasks to test {_listed(fit, untested, 'or')}.")
    sentences = [
        f"Across {tasks(fit.schema)}, {text}" if at == 0 else text[0].upper() + text[1:]
        for at, text in enumerate(sentences)
    ]
    return [*sentences, _correction(fit, [*crossed, *main], p)]


def _parts(fit: MixedFitted, effect: Effect) -> list[str]:
    """A name for each variable that the effect crosses."""
    if len(effect.terms) == 1:
        (name,) = term_names(fit.schema, effect.columns[:1], whole=True)
        if len(parts := name.split(" × ")) == len(effect.variables):
            return parts
    return [" and ".join(sorted(sources)) for sources in effect.variables]


def _name(fit: MixedFitted, effect: Effect) -> str:
    return " × ".join(_parts(fit, effect))


def _listed(fit: MixedFitted, effects: list[Effect], last: str = "and") -> str:
    return listing([_name(fit, effect) for effect in effects], _MOST_NAMED, last)


def _interactions(fit: MixedFitted, effects: list[Effect], p: dict[Effect, float]) -> list[str]:
    """A number's effect depends on a factor more naturally than the other way round."""
    if len(effects) > _MOST_INTERACTIONS:
        return [f"the data show the interactions {_listed(fit, sorted(effects, key=p.__getitem__))}."]
    sentences = []
    for effect in effects:
        parts = zip(effect.variables, _parts(fit, effect), strict=True)
        first, *others = (clip(name, 40) for _, name in sorted(parts, key=lambda part: part[0] <= effect.factors))
        outcome, together = family_words.outcome(fit.schema, fit.family), " together" if others[1:] else ""
        sentences.append(f"the effect of {first} on {outcome} depends on {listing(others)}{together}.")
    return sentences


def _movements(fit: MixedFitted, effects: list[Effect], tests: dict[Effect, EffectTest]) -> str:
    """A curve has no one direction, nor has a term that cannot move while another stays."""
    schema, index, slopes, others = fit.schema, [], [], []
    for effect in effects:
        columns, estimate = np.intersect1d(effect.columns, fit.used), tests[effect].estimate
        is_factor = len(effect.terms) == 1 and are_levels(schema, columns).all()
        if effect.moves_alone and not effect.is_level and (is_factor or len(effect.columns) == 1):
            index.append(columns[0])
            slopes.append(estimate)
        else:
            others.append(effect)
    clauses = [directions(schema, np.array(index), np.array(slopes))] if index else []
    if len(effects) == len(index) == 1 and _is_in_table(effects[0]):
        row = fit.fixed_table(0.95).iloc[fit.first + index[0]]
        is_level = are_levels(schema, np.array(index))[0]
        clauses[0] += f" ({family_words.effect(fit.family, row.estimate, row.lower, row.upper, is_level)})"
    if others:
        clauses.append(f"depends on {_listed(fit, others)}")
    return "; it also ".join(clauses)


def _absent(fit: MixedFitted, effects: list[Effect]) -> str:
    crossed = [effect for effect in effects if effect.is_interaction]
    main = [effect for effect in effects if not effect.is_interaction]
    parts = [f"the interaction {_listed(fit, crossed, 'or')}"] if crossed else []
    return ", or ".join([*parts, *([f"an effect of {_listed(fit, main, 'or')}"] if main else [])])


def _without_limit(fit: MixedFitted) -> str:
    index = np.array([at - fit.first for at in fit.mixed.separated if at >= fit.first])
    return family_words.no_limit(term_labels(fit.schema, index), fit.common[1][index])


def _correction(fit: MixedFitted, claimed: list[Effect], p: dict[Effect, float]) -> str:
    order = sorted(p, key=p.__getitem__)
    scaled = [min(1.0, p[effect] * (len(order) - rank)) for rank, effect in enumerate(order)]
    adjusted = dict(zip(order, np.maximum.accumulate(scaled), strict=True))
    lost = [f"{_name(fit, e)} (p = {p_text(adjusted[e])})" for e in claimed if adjusted[e] >= SIZE]
    if not lost:
        return ""
    return f"With Holm's correction for {count(len(p), 'test')}, {listing(lost, _MOST_NAMED)} would not pass."


def _is_in_table(effect: Effect) -> bool:
    """Whether its test is that of one coefficient."""
    return len(effect.columns) == 1 and not len(effect.above)


def effect_blocks(fit: MixedFitted, tests: dict[Effect, EffectTest], whole: bool) -> list[Block]:
    """The tests that no one coefficient gives."""
    shown = {effect: found for effect, found in tests.items() if found.test.n_tested and not _is_in_table(effect)}
    if not shown:
        return []
    has_df = any(np.isfinite(found.test.df) for found in shown.values())
    has_overall = any(len(effect.columns) == 1 for effect in shown)
    rows = []
    for effect, found in list(shown.items())[:REPORTED_ROWS]:
        test = found.test
        cells = [number(found.estimate, 4) if len(effect.columns) == 1 else ""] if has_overall else []
        if has_df:
            cells += [number(test.statistic), str(test.n_tested), number(test.df)]
        else:
            cells += [number(test.statistic * test.n_tested), str(test.n_tested)]
        is_held = np.isin(fit.first + effect.columns, fit.mixed.separated).any()
        rows.append([_name(fit, effect), *cells, "NA" if is_held else p_text(test.p_value)])
    caption = "Each row tests all the terms of a variable, or of an interaction, together."
    if any(len(effect.above) for effect in shown):
        caption += " A main effect is taken overall, as without its interactions (type II)."
    header = [
        "Whole effect",
        *["Overall"] * has_overall,
        *(["F", "Num. df", "Den. df"] if has_df else ["Chi-sq.", "df"]),
        "p",
    ]
    return [Grid(header, rows, caption, len(shown), source="anova()", whole=whole)]
