"""Tests of any predictor, selected or not, by Belloni, Chernozhukov and Hansen's double selection.

Leaving out a predictor biases a test only if it goes with both the response and the tested one. So the controls are
those that either of the two selects.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from metareg._runtime import Result, Runner, checkpoint, serial_blas
from metareg._types import Bools, Floats, Ints
from metareg.inference.double_selection.kernels import scaled_lasso
from metareg.inference.double_selection.regressions import Controlled, Regression
from metareg.inference.refit import t_tail
from metareg.solvers.free_terms import inverse_root

# With this many rows for each predictor, controlling for all of them costs a tenth of the information and assumes
# nothing of their sparsity. The same in tasks, for those that are constant within tasks, is a fifth.
_ROWS_FOR_ALL, _LEVELS_FOR_ALL = 10, 5
# A Lasso that wants more than this share of the rows as controls has found no sparse answer.
_MOST_SHARE, _MOST_CONTROLS = 0.25, 200
# A Gram matrix of this many columns takes 200 MB.
_MOST_FOR_GRAM = 5_000
# One test reads the rows about as long as the Gram matrix takes for this many of its columns.
_COLUMNS_A_TEST = 50
_TESTS_A_JOB = 25
# The share of the response's controls that may be false, and the share of its residual that those may take. They
# favour each other, so with more the smallest p-values come too often, the more so the fewer the rows.
_FORWARD_RATE, _MOST_OVERFIT = 0.2, 0.04


@dataclass(frozen=True, eq=False)
class UnitColumns:
    """``X`` (p + 1, n) holds the whitened predictors and then the response, of unit length and free of ``level``.

    A column that is not ``usable`` is 0. Task t has the entries from ``starts[t]``.
    """

    X: Floats
    level: Floats | None
    starts: Ints
    usable: Bools
    observations: Ints
    """For a predictor that varies mostly between the levels of a grouping, how many those are; for others 0."""
    free_rows: int

    @property
    def between(self) -> Bools:
        return self.observations > 0


@dataclass(frozen=True, eq=False)
class Question:
    tested: Ints
    related: Ints
    """Controls that give the tested columns their meaning, such as a factor's other levels."""


@dataclass(frozen=True)
class Answer:
    regression: Regression | None
    """None if the tested columns are collinear with their controls."""
    n_between: int
    """How many of the regression's columns vary mostly between the levels that the tested ones do."""
    crowded: bool
    """Whether a Lasso stopped for want of rows."""


def always_controls(usable: Bools, observations: Ints) -> Bools:
    """The predictors of a grouping's levels, where they and those of coarser groupings are few for the levels."""
    always = np.zeros(len(usable), dtype=bool)
    for levels in np.unique(observations[observations > 0]):
        if (usable & (observations > 0) & (observations <= levels)).sum() * _LEVELS_FOR_ALL <= levels:
            always |= usable & (observations == levels)
    return always


def controls_all(usable: Bools, observations: Ints, known: Ints, free_rows: int) -> bool:
    """Whether every test has all other predictors as its controls, so that nothing is selected."""
    between = usable & (observations > 0)
    few = usable.sum() * _ROWS_FOR_ALL <= free_rows and always_controls(usable, observations)[between].all()
    return bool(few or np.isin(np.flatnonzero(usable), known).all())


class DoubleSelection:
    """``known`` are the controls that the response is known to need. The problem's X is overwritten."""

    def __init__(self, problem: UnitColumns, known: Ints, questions: Sequence[Question], runner: Runner) -> None:
        self.problem, self.questions, self.runner = problem, questions, runner
        X, usable = problem.X, problem.usable
        self.controls_all = controls_all(usable, problem.observations, known, problem.free_rows)
        self.allowed = np.append(usable, False)
        self.penalty = np.sqrt(2 * np.log(max(usable.sum(), 2)))
        self.gram = np.empty((0, 0))
        if self.controls_all:
            self.shared, self.crowded = np.flatnonzero(usable), False
            self.chosen: list[tuple[Ints, bool]] = [(self.shared[:0], False)] * len(questions)
            return
        if len(X) <= min(_MOST_FOR_GRAM + 1, _COLUMNS_A_TEST * sum(len(each.tested) for each in questions)):
            with serial_blas:
                self.gram = X @ X.T
        own, self.crowded = self._lasso(len(X) - 1, problem.free_rows)
        always = np.flatnonzero(always_controls(usable, problem.observations))
        self.shared = np.unique(np.concatenate([known[usable[known]], own, always]))
        with serial_blas:
            self.shared = np.union1d(self.shared, self._near_misses())
        self.chosen = self.map(self._choose, "Choosing controls")

    def map(self, job: Callable[[int], Result], label: str) -> list[Result]:
        """``job`` for each question's number, a few to a thread at a time."""

        def some(start: int) -> list[Result]:
            return [job(at) for at in range(start, min(start + _TESTS_A_JOB, len(self.questions)))]

        parts = self.runner.map(some, range(0, len(self.questions), _TESTS_A_JOB), label)
        return [one for part in parts for one in part]

    def _lasso(self, j: int, n: int) -> tuple[Ints, bool]:
        """At the universal penalty for ``n`` observations."""
        most = int(np.clip(_MOST_SHARE * n, 2, _MOST_CONTROLS))
        found = scaled_lasso(self.problem.X, self.gram, j, self.allowed, self.penalty / np.sqrt(max(n, 1)), most)
        return found, len(found) == most

    def _near_misses(self) -> Ints:
        """More controls for the response, by Benjamini and Gavrilov's forward selection.

        A rule that aims at the exact support leaves out weak effects, which would add to the noise of every test.
        """
        X, free = self.problem.X, self.problem.free_rows
        candidates = self.problem.usable & ~self.problem.between
        cross = self.gram[self.shared] if len(self.gram) else X[self.shared] @ X.T
        root = inverse_root(cross[:, self.shared])
        along = root.T @ cross
        inflation = self._design_effect(X[-1] - root @ along[:, -1] @ X[self.shared], candidates)
        left, pull = 1 - (along**2).sum(axis=0), X @ X[-1] - along[:, -1] @ along
        found: list[int] = []
        while (size := len(along) + 1) <= min(_MOST_SHARE * free, _MOST_CONTROLS):
            gains = pull[:-1] ** 2 / np.where(candidates & (left[:-1] > 1e-8), left[:-1], np.inf)
            best = int(gains.argmax())
            error = np.sqrt(inflation * max(left[-1] - gains[best], 1e-12) / (free - size))
            by_chance = len(gains) * t_tail(np.sqrt(gains[best]), error, np.array(free - size))
            if not (by_chance < _FORWARD_RATE * size and by_chance * gains[best] < _MOST_OVERFIT * left[-1]):
                break
            step = (X @ X[best] - along[:, best] @ along) / np.sqrt(left[best])
            along, left, pull = np.vstack([along, step]), left - step**2, pull - step * step[-1]
            found.append(best)
        return np.array(found, dtype=int)

    def _design_effect(self, residual: Floats, candidates: Bools) -> float:
        """How many times more a typical predictor's score varies between tasks than independent, even rows imply."""
        problem, at = self.problem, np.flatnonzero(candidates)
        if not len(at) or not residual.any():
            return 1.0
        sample = at[:: -(-len(at) // _MOST_CONTROLS)]
        squares = [(np.add.reduceat(problem.X[j] * residual, problem.starts[:-1]) ** 2).sum() for j in sample]
        return max(float(np.mean(squares) * problem.free_rows / (residual @ residual)), 1.0)

    def _choose(self, at: int) -> tuple[Ints, bool]:
        checkpoint()
        problem, question = self.problem, self.questions[at]
        sizes = np.where(problem.between, problem.observations, problem.free_rows)[question.tested]
        found = [self._lasso(int(j), int(n)) for j, n in zip(question.tested, sizes, strict=True)]
        return np.concatenate([controls for controls, _ in found]), any(crowded for _, crowded in found)

    def answers(self, units: Sequence[Ints | None]) -> list[Answer]:
        """``units`` has, for each question, each row's unit, where those are not the problem's own."""
        problem, controlled = self.problem, {}
        with serial_blas:
            for key, codes in {id(codes): codes for codes in units if codes is not None}.items():
                order, starts = np.argsort(codes, kind="stable"), np.append(0, np.cumsum(np.bincount(codes)))
                level = None if problem.level is None else problem.level[order]
                controlled[key] = Controlled(problem.X.take(order, axis=1), level, starts, self.shared)
            controlled[id(None)] = Controlled(problem.X, problem.level, problem.starts, self.shared)

        def answer(at: int) -> Answer:
            checkpoint()
            question, (chosen, crowded) = self.questions[at], self.chosen[at]
            used = np.zeros(len(problem.usable), dtype=bool)
            used[chosen] = used[question.related] = used[self.shared] = True
            used[question.tested] = False
            regression = controlled[id(units[at])].regress(question.tested, np.flatnonzero(used & problem.usable))
            used[question.tested] = True
            levels = problem.observations[question.tested].max() or problem.observations.max()
            return Answer(regression, int((problem.between & (problem.observations <= levels))[used].sum()), crowded)

        return self.map(answer, "Tests")
