"""The growth plot: the data along one of the user's variables, with each task's curve and each group's mean."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from metareg._lazy import lazy
from metareg._types import Floats, Ints
from metareg._words import clip
from metareg.describe.sections.common import response_name, task_names
from metareg.describe.sections.rows import FittedRows
from metareg.design.arrays import make_design
from metareg.design.formula.evaluate import columns_in
from metareg.design.syntax import parse_expression
from metareg.errors import MetaregError
from metareg.inference import residuals as tests
from metareg.models.means.contrasts import spell
from metareg.models.means.grid import Variables
from metareg.models.means.marginal import marginal_means
from metareg.report import charts, curves, scatter
from metareg.report.summary import Chart
from metareg.report.wording import advised

_MOST_LINES = 40
_MOST_LEVELS = 12
_MOST_TRIED = 50
_MOST_BANDED = 300  # columns in the support, past which their covariance would be most of the report's cost
_POINTS = 30
_AVERAGED_ROWS = 12  # of a task, where the curve's shape depends on other predictors
_CELLS_AT_ONCE = 4_000_000


def bend_words(direction: int, along: str) -> str:
    if not direction:
        return ""
    ends, middle = ("above", "below") if direction > 0 else ("below", "above")
    return f"The data curve: they lie {ends} the fit at the ends of {along}, and {middle} it in the middle."


@dataclass(frozen=True, eq=False)
class _Variable:
    """A column of the data. For a factor, or a number with two values, ``x`` counts its ``levels`` from 0."""

    name: str
    x: Floats
    levels: Any = None

    def values(self, x: Floats) -> Any:
        return x if self.levels is None else self.levels[x.astype(int)]


@dataclass(frozen=True, eq=False)
class _Growth:
    rows: FittedRows
    variables: Variables

    @lazy
    def crossed(self) -> list[tuple[str, ...]]:
        """The variables behind each column in the model, the strongest first."""
        fit = self.rows.fit
        strength = np.sqrt((fit.linear.by_task**2).mean(axis=1)) * fit.spread.sd[fit.linear.index]
        order = [at for at in np.argsort(-strength, kind="stable") if strength[at] > 0]
        slopes = [] if fit.schema.random is None else fit.schema.random.variables
        random = [tuple(columns_in(parse_expression(variable.text))) for variable in slopes]
        return [*random, *(self.variables.sources[fit.linear.index[at]] for at in order)]

    @lazy
    def candidates(self) -> list[_Variable]:
        response = self.rows.fit.schema.recipe.response_sources
        names = dict.fromkeys(name for names in self.crossed for name in names if name not in response)
        return [self._variable(name) for name in list(names)[:_MOST_TRIED]]

    def _variable(self, name: str) -> _Variable:
        if self.variables.is_number(name) and self.variables.axis(name).is_mean:
            return _Variable(name, self.variables.numbers(name))
        labels = self.variables.table.labels(name)
        return _Variable(name, labels.codes.astype(float), labels.levels)

    def varies_within(self, variable: _Variable) -> bool:
        tasks = self.rows.tasks
        return bool((variable.x != variable.x[np.unique(tasks, return_index=True)[1][tasks]]).any())

    @lazy
    def along(self) -> _Variable | None:
        """It must vary within tasks. First come numbers, then factors of numbers, such as weeks."""
        usable = [v for v in self.candidates if (v.levels is None or len(v.levels) <= _MOST_LEVELS)]
        usable.sort(
            key=lambda v: 0 if v.levels is None else 1 if v.levels.dtype.kind in "fi" and len(v.levels) > 2 else 2
        )
        return next(filter(self.varies_within, usable), None)

    def partners(self, along: _Variable) -> set[str]:
        return {name for names in self.crossed if along.name in names for name in names} - {along.name}

    def group(self, along: _Variable) -> _Variable | None:
        """A factor that the curve's shape depends on, or else one that sorts the tasks."""
        few = [v for v in self.candidates if v is not along and v.levels is not None]
        few = [v for v in few if 1 < len(v.levels) <= len(charts.PALETTE)]
        crossed = [v for v in few if v.name in self.partners(along)]
        return next(iter(crossed), None) or next((v for v in few if not self.varies_within(v)), None)

    def links(self, rows: Ints, along: _Variable, x: Floats) -> Floats:
        """Of these rows in their own tasks, with ``along`` moved to ``x``."""
        fit, parts = self.rows.fit, []
        width = len(fit.schema.recipe.names) - fit.schema.recipe.n_features
        for at in np.array_split(np.arange(len(rows)), min(len(rows) * width // _CELLS_AT_ONCE + 1, len(rows))):
            design = make_design(fit.schema, self.variables.rows_with(rows[at], {along.name: along.values(x[at])}))
            parts.append(fit.link(design, design.tasks))
        return np.concatenate(parts)


def _grid(along: _Variable, x: Floats, straight: bool = False) -> Floats:
    return np.unique(x if along.levels is not None else np.linspace(x.min(), x.max(), 2 if straight else _POINTS))


def _task_curves(growth: _Growth, along: _Variable, members: list[Ints], shaped: bool) -> tuple[list[Any], Floats]:
    """For each set of rows its curve on the link's scale; and for each row, how far other predictors move it off."""
    fit, link = growth.rows.fit, growth.rows.link
    bent = any(along.name in columns_in(parse_expression(v.text)) for v in fit.schema.recipe.variables)
    straight = not bent and not fit.schema.recipe.offsets and fit.family.linear
    grids = [_grid(along, along.x[own], straight and fit.schema.random is None) for own in members]
    samples = [own[:: -(-len(own) // _AVERAGED_ROWS)] if shaped else own[:1] for own in members]
    rows = np.concatenate([np.repeat(sample, len(grid)) for sample, grid in zip(samples, grids, strict=True)])
    x = np.concatenate([np.tile(grid, len(sample)) for sample, grid in zip(samples, grids, strict=True)])
    ends = np.cumsum([len(sample) * len(grid) for sample, grid in zip(samples, grids, strict=True)])
    found, others = [], np.zeros(len(link))
    for own, grid, part in zip(members, grids, np.split(growth.links(rows, along, x), ends[:-1]), strict=True):
        curve = part.reshape(-1, len(grid)).mean(axis=0)
        off = link[own] - np.interp(along.x[own], grid, curve)
        others[own] = off - off.mean()
        found.append((grid, curve + off.mean()))
    return found, others


def _mean_curves(growth: _Growth, along: _Variable, group: _Variable | None) -> dict[int, curves.Series]:
    """By group, over its own range. Empty for a fit whose model or data give none."""
    fit, grid = growth.rows.fit, _grid(along, along.x)
    if len(fit.common[0]) > _MOST_BANDED:
        return {}
    try:
        at, by = {along.name: list(along.values(grid))}, None if group is None else group.name
        figures = marginal_means(fit, along.name, by, at, 0.95, False).figures
    except MetaregError:
        return {}
    found = {}
    for code, ends in enumerate(figures[["estimate", "lower", "upper"]].to_numpy().reshape(-1, len(grid), 3)):
        own, step = along.x if group is None else along.x[group.x == code], np.diff(grid).min() / 2
        inside = (grid > own.min() - step) & (grid < own.max() + step)
        if np.isfinite(ends[inside]).all(axis=1).any():
            found[code] = curves.Series("", grid[inside], *ends[inside].T)
    return found


def lines_charts(rows: FittedRows) -> list[Chart]:
    fit, schema, tasks = rows.fit, rows.fit.schema, rows.tasks
    growth = _Growth(rows, Variables.of(fit))
    if (along := growth.along) is None:
        return []
    group, name, gaussian = growth.group(along), clip(along.name, 40), fit.family.linear
    codes = np.zeros(len(tasks), dtype=int) if group is None else group.x.astype(int)
    # The largest tasks of every group in turn.
    order = np.argsort(-schema.sizes, kind="stable")
    first = codes[np.unique(tasks, return_index=True)[1]][order]
    turns = np.array([np.cumsum(first == code) * (first == code) for code in np.unique(first)]).sum(axis=0)
    shown = np.sort(order[np.argsort(turns, kind="stable")][:_MOST_LINES])
    members = [
        own[codes[own] == code] for own in (np.flatnonzero(tasks == t) for t in shown) for code in set(codes[own])
    ]
    shaped = bool(growth.partners(along) - {group and group.name})
    lines, others = _task_curves(growth, along, members, shaped)
    lines = [(grid, fit.family.inverse(curve)) for grid, curve in lines]
    means, y, drawn = _mean_curves(growth, along, group), rows.y, np.arange(len(tasks))
    caption = f"{response_name(schema)} against {name}, with each task's fitted line."
    if means:
        whose = "the mean" if group is None else f"the mean for each {clip(group.name, 30)}"
        caption += f" Bold: {whose}, with 95% limits{'' if gaussian else ', for a typical task'}."
    rest = [v for v in growth.candidates if v is not along and v is not group and growth.varies_within(v)]
    if rest:
        caption += " Other predictors are held at the task's average" + (", for points too." if gaussian else ".")
        if gaussian:
            y, drawn = y - others, np.concatenate(members)
    if len(shown) < len(schema.sizes):
        what = "Lines and points" if len(drawn) < len(tasks) else "Lines"
        caption += f" {what} are drawn for {_MOST_LINES} of the largest tasks."
    if group is not None:
        colours, legend = codes, (group.name, list(map(spell, group.levels)))
    elif len(schema.sizes) <= len(charts.PALETTE):
        colours, legend = tasks, (schema.roles.task, task_names(schema))
    else:
        colours, legend = codes, None
    picture = scatter.Growth(
        along.x[drawn],
        y[drawn],
        colours[drawn],
        [(int(colours[own[0]]), x, curve) for own, (x, curve) in zip(members, lines, strict=True)],
        {None if group is None else code: series for code, series in means.items()},
        None if along.levels is None else list(map(spell, along.levels)),
        legend,
    )
    classes = schema.recipe.response.levels
    y_label = clip(response_name(schema), 30) + (f": {clip(classes[1], 20)}" if classes else "")
    draw = partial(scatter.growth, picture, name, y_label)
    trouble = "" if along.levels is not None else bend_words(tests.bend(rows.pearson, along.x, rows.weights), name)
    advice = "Give it a curve with bs(name, df=4)." if trouble else ""
    return [Chart("lines", caption + scatter.thinning(len(drawn)), draw, 3.2, advised(trouble, advice))]
