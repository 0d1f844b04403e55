"""Which of a group model's predictors are shown to matter. Being selected shows nothing: noise is selected too."""

from collections.abc import Iterator

import numpy as np

from metareg._moments import centred, group_moments, totals
from metareg._types import Floats, Ints
from metareg.design.arrays import Design

NOT_SHOWN, IN_SOME_TASK, IN_SEVERAL_TASKS = range(3)

# The chance of showing any of the candidates to matter when none does.
_FALSE_ALARM = 0.025
# Given that a predictor matters somewhere, the level of the test that leaves out its best task.
_ELSEWHERE = 0.01
# Only the strongest are ever named.
_MOST_TESTED = 30
_WIPED_OUT = 1e-20


def evidence(design: Design, columns: Ints, n_candidates: int) -> Ints:
    """A grade for each of the ``columns``, which come strongest first.

    The statistic sums each task's squared score for the column, with the kept columns and those already shown
    taken out of the response. It does not use the fit, so no choice of lam can inflate it.
    """
    from scipy.special import chdtri

    rows = _Rows(design)
    for j in design.schema.keep:
        rows.control_for(rows.centred(design.X[:, j]))
    if design.offset is not None and not design.schema.distribution.linear:
        rows.control_for(rows.centred(design.offset))
    grades = np.full(len(columns), NOT_SHOWN)
    for at, j in enumerate(columns[:_MOST_TESTED]):
        x = rows.centred(design.X[:, j])
        squares = rows.squared_scores(x)
        if len(squares) and squares.sum() > chdtri(len(squares), _FALSE_ALARM / n_candidates):
            elsewhere = len(squares) > 1 and squares.sum() - squares.max() > chdtri(len(squares) - 1, _ELSEWHERE)
            grades[at] = IN_SEVERAL_TASKS if elsewhere else IN_SOME_TASK
            rows.control_for(x)
    return grades


class _Rows:
    """The rows by task, each task's in their own order, with what is left of the response."""

    def __init__(self, design: Design) -> None:
        self.design, self.sizes = design, design.schema.sizes
        self.order = np.argsort(design.tasks, kind="stable")
        self.tasks = design.tasks[self.order]
        self.left = self.centred(design.net.y if design.schema.distribution.linear else design.y)
        self.whole = self._sums(self.left**2)
        self.basis: list[Floats] = []

    def _sums(self, values: Floats) -> Floats:
        return totals(self.tasks, values, len(self.sizes))

    def centred(self, values: Floats) -> Floats:
        tasks, weights, column = self.design.tasks, self.design.weights, values[:, None]
        means = group_moments(column, tasks, weights, len(self.sizes))[0]
        return centred([column], self.order, tasks, weights, [means])[:, 0]

    def control_for(self, x: Floats) -> None:
        """Gram and Schmidt's step, in every task at once."""
        before = self._sums(x**2)
        for unit in self.basis:
            x = x - unit * self._sums(unit * x)[self.tasks]
        square = self._sums(x**2)
        unit = x / np.sqrt(np.where(square > _WIPED_OUT * before, square, np.inf))[self.tasks]
        self.basis.append(unit)
        self.left = self.left - unit * self._sums(unit * self.left)[self.tasks]

    def squared_scores(self, x: Floats) -> Floats:
        """For each task that has a score, its square over the larger of two variances.

        One holds for heavy tails and uneven noise. The other is the variance over all rotations of the task's rows,
        which holds when neighbouring rows are alike.
        """
        products = x * self.left
        variance = self._sums(products**2)
        for tasks, rows in self._equal_sizes():
            spectra = np.abs(np.fft.fft(x[rows]) * np.fft.fft(self.left[rows])) ** 2
            variance[tasks] = np.maximum(variance[tasks], spectra.sum(axis=1) / rows.shape[1] ** 2)
        informative = (variance > 0) & (self._sums(self.left**2) > _WIPED_OUT * self.whole)
        return self._sums(products)[informative] ** 2 / variance[informative]

    def _equal_sizes(self) -> Iterator[tuple[Ints, Ints]]:
        firsts = np.cumsum(self.sizes) - self.sizes
        for size in np.unique(self.sizes):
            tasks = np.flatnonzero(self.sizes == size)
            yield tasks, firsts[tasks, None] + np.arange(size)
