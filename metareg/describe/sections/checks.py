"""The checks that a statistician makes first, for any model that holds its rows."""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from metareg._moments import totals
from metareg._types import Floats, Ints
from metareg._words import clip, count, listing, number
from metareg.describe.sections.common import residual_charts, response_name, share, task_names
from metareg.describe.sections.family import scale_name
from metareg.describe.sections.influence import influence_sections
from metareg.describe.sections.lines import bend_words, lines_charts
from metareg.describe.sections.noise import noise_charts, noise_notes
from metareg.describe.sections.rows import FittedRows
from metareg.inference import residuals as tests
from metareg.inference.refit import t_quantile
from metareg.models.fitted import Fitted
from metareg.models.meta.fitted import MetaFitted
from metareg.models.mixed.fitted import MixedFitted
from metareg.models.mixed.random_part import RandomPart
from metareg.report import charts, scatter
from metareg.report.summary import Chart, Section
from metareg.report.wording import advised, join

_MOST_RANKED = 150
_BINS = 10
_DRAWS = 20  # of simulated counts, whose mean then has a twentieth of the variance of the observed ones


def check_sections(fit: Fitted) -> list[Section]:
    """For the report alone. None for a fit without its rows."""
    if fit.table is None:
        return []
    rows = FittedRows(fit)
    family, blocks = fit.family, [*lines_charts(rows), *_levels(rows)]
    blocks += [_calibration(rows)] if family.has_trials else _against_fitted(rows)
    blocks += [*(_quantiles(rows) if family.linear else []), *([_counts(rows)] if family.counts else [])]
    blocks += [*residual_charts(fit), *noise_charts(rows)]
    return [Section("Checks of the model", blocks, printed=False), *influence_sections(rows)]


def check_notes(fit: Fitted) -> list[str]:
    """What is quick enough to print."""
    return [*noise_notes(fit), *_serial_notes(fit)]


def _serial_notes(fit: Fitted) -> list[str]:
    if fit.spec.serial is not None or not (correlation := fit.serial):
        return []
    advice = "Model the trend, as with bs(time, df=4), or fit the changes from row to row."
    if fit.family.linear and isinstance(fit, MetaFitted | MixedFitted):
        instead = ', in place of noise="task",' if fit.spec.noise == "task" else ""
        advice = f'serial="<time column>"{instead} allows for it. Or model the trend, as with bs(time, df=4).'
    return [
        advised(
            f"Within a task, neighbouring rows have similar residuals (serial correlation about {correlation:.1f})."
            " If the rows are in order of time or place, any predictor that drifts along them can seem to matter by"
            " chance, and limits that take the rows to be independent are too narrow.",
            advice,
        )
    ]


def _against_fitted(rows: FittedRows) -> list[Chart]:
    fit, e, link = rows.fit, rows.evened, rows.link[rows.spare]
    if not len(e):
        return []
    name, gaussian = response_name(fit.schema), fit.family.linear
    trouble = [bend_words(tests.bend(e, link, rows.weights[rows.spare]), "the fitted values")]
    if gaussian and (ratio := tests.spread_ratio(e, link)):
        larger, smaller = ("highest", "lowest") if ratio > 1 else ("lowest", "highest")
        trouble.append(
            f"Residuals are {number(max(ratio, 1 / ratio), 2)} times as large in the {larger} third of the fitted"
            f" values as in the {smaller}, so one width of prediction interval does not suit every row."
        )
    advice = ""
    if any(trouble) and gaussian and rows.y.min() > 0:
        advice = "Try log(...) of the response."
    x_label = f"Fitted {clip(name, 24)}" + ("" if gaussian else ", on the log scale")
    kind = "Residual" if gaussian else "Pearson residual"
    caption = f"{kind}s against fitted values. They should form a level band; the line joins their local means."
    draw = partial(scatter.band, link, e, x_label, kind)
    return [Chart("fitted", caption + scatter.thinning(len(e)), draw, trouble=advised(join(*trouble), advice))]


def _quantiles(rows: FittedRows) -> list[Chart]:
    e, trouble = rows.evened, ""
    if len(e) < 3:
        return []
    if far := tests.far_out(e):
        low, high = far
        shape = "have heavy tails"
        if min(far) <= 0.1 * sum(far):
            shape = f"have a long {'upper' if high > low else 'lower'} tail"
        trouble = (
            f"The residuals {shape}: {count(sum(far), 'row')} ({share(sum(far) / len(e))}) lie over three SDs from"
            f" the bulk, where normal noise gives {share(tests.NORMAL_BEYOND_3)}. Expect more extreme values than"
            " prediction intervals suggest."
        )
    caption = "Residuals against the quantiles of a normal distribution. Normal noise follows the line."
    return [Chart("quantiles", caption, partial(scatter.quantiles, e), trouble=trouble)]


def _levels(rows: FittedRows) -> list[Chart]:
    fit, schema = rows.fit, rows.fit.schema
    if len(schema.sizes) < 2:
        return []
    part, task, trouble = getattr(fit, "random", None), clip(schema.roles.task, 20), ""
    levels, errors, df = _own_levels(rows)
    if len(far := tests.outlying_levels(levels, np.nan_to_num(errors))):
        verb = "lies" if len(far) == 1 else "lie"
        trouble = f"In level, {task} {listing(task_names(schema, far), 4)} {verb} far from the rest."
    caption = f"Each task's level of {response_name(schema)} at the average of the predictors, in rank order."
    if schema.others:
        caption += f" The effects of {listing([clip(each.name, 20) for each in schema.groupings[1:]])} are left out."
    if part is not None and part.covariance.any():
        (levels, errors), df = _predicted_levels(rows, part), np.inf
        caption += " Levels are drawn towards the common one, and their 95% limits take the variances as known."
    else:
        caption += " Limits are 95%, and take the common slopes as known."
    levels += np.average(fit.scores(fit.design, None), weights=rows.prior)
    order = np.argsort(-levels, kind="stable")
    shown = order[np.unique(np.linspace(0, len(order) - 1, _MOST_RANKED).round().astype(int))]
    if len(shown) < len(order):
        caption += f" {len(shown)} tasks are shown, evenly spaced in rank."
    scale, half = scale_name(fit.family), errors[shown] * t_quantile(0.975, df)
    label = clip(response_name(schema), 30) + (f", as {scale}" if scale else "")
    draw = partial(scatter.ranked, task_names(schema, shown), levels[shown], half, label, task)
    height = charts.height(len(shown)) if len(shown) <= charts.MOST_ROWS else 3.0
    return [Chart("task_levels", caption, draw, height, trouble)]


def _own_levels(rows: FittedRows) -> tuple[Floats, Floats, float]:
    """Each task's departure from the common model, by its own rows alone."""
    departures = rows.response - rows.fit.scores(rows.fit.design, None)
    dispersion = None if rows.fit.family.linear else 1.0
    return tests.task_levels(departures, rows.weights, rows.tasks, dispersion)


def _predicted_levels(rows: FittedRows, part: RandomPart) -> tuple[Floats, Floats]:
    """The random effects' sum for the average row, and its conditional standard error."""
    model, average = part.model, np.average(rows.fit.mixed_rows().Z, axis=0, weights=rows.prior)  # type: ignore[attr-defined]
    covariances = model.posterior.covariances(model.relative_covariance, model.sigma, np.arange(model.n_tasks))
    return model.effects @ average, np.sqrt(np.maximum(covariances @ average @ average, 0))


def _bins(values: Floats, most: int) -> Ints:
    """Of about equal size, numbered from 0, with equal values together."""
    edges = np.unique(np.quantile(values, np.linspace(0, 1, most + 1)[1:-1]))
    return np.unique(np.searchsorted(edges, values), return_inverse=True)[1]


def _calibration(rows: FittedRows) -> Chart:
    chance, trials = rows.fit.fitted, rows.prior

    def draw(axes: Any) -> None:
        from statsmodels.stats.proportion import proportion_confint

        bins = _bins(chance, int(np.clip(trials.sum() // 20, 2, _BINS)))
        size, successes = totals(bins, trials), totals(bins, trials * rows.y)
        low, high = proportion_confint(successes, size, method="wilson")
        scatter.calibration(totals(bins, trials * chance) / size, successes / size, low, high, axes)

    caption = (
        "Calibration: rows are grouped by their fitted chance, and each group's observed share is shown with 95%"
        " limits. Points should follow the diagonal. They run a little steeper where tasks' effects are drawn"
        " towards the common one."
    )
    trouble = bend_words(tests.bend(rows.pearson, rows.link, rows.weights), "the fitted chances")
    return Chart("calibration", caption, draw, 3.4, trouble)


def _counts(rows: FittedRows) -> Chart:
    family, mean, y = rows.fit.family, rows.fit.fitted, rows.y
    # Single counts at first, then ranges that double.
    starts = np.unique(np.r_[np.arange(5), 5 * 2 ** np.arange(np.log2(max(y.max(), 5) / 5) + 1e-9)]).astype(np.int64)
    if y.max() <= 12:
        starts = np.arange(int(y.max()) + 2)
    elif y.min() > 20:
        starts = np.unique(np.r_[0, np.linspace(y.min(), y.max(), _BINS, endpoint=False)[1:]].astype(np.int64))

    def frequencies(counts: Floats) -> Floats:
        return totals(np.searchsorted(starts, counts, "right") - 1, rows.prior, len(starts))

    random = np.random.default_rng(0)
    observed = frequencies(y)
    expected = np.mean([frequencies(family.draw(random, mean)) for _ in range(_DRAWS)], axis=0)
    names = [f"{a:,}" if b == a + 1 else f"{a:,}–{b - 1:,}" for a, b in pairwise(starts)]
    names.append(f"{starts[-1]:,}+")
    variance = expected * rows.prior.max() * (1 + 1 / _DRAWS)
    excess = [
        f"{observed[at]:,.0f} rows have a count of {names[at]}, where the model expects {expected[at]:,.0f}."
        for at in range(len(starts))
        if tests.is_excess(observed[at], expected[at], variance[at])
    ]
    advice = 'family="negative_binomial" allows for more spread.' if excess and family.name == "poisson" else ""
    caption = f"How often each value of {response_name(rows.fit.schema)} occurs, and how often the model expects it."
    draw = partial(scatter.frequencies, names, observed, expected, clip(response_name(rows.fit.schema), 30))
    return Chart("counts", caption, draw, trouble=advised(" ".join(excess[:2]), advice))
