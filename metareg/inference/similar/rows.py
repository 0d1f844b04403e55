"""The known tasks' rows as the kinds see them, and the directions in which their slopes differ most."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from metareg._runtime import checkpoint
from metareg._types import Floats, Ints
from metareg.families import Family
from metareg.families.base import SIZE_RANGE
from metareg.inference.similar.evidence import ridge
from metareg.inference.similar.kinds import Kinds, Placed, Sums, first_cloud, first_noise, fit, next_noise, place

# Of the fit's own terms, this many get a spread of their own; with those that clearly vary, this many.
_STRONGEST, MOST_SLOPES = 15, 24
_LONGEST_STEP = 3.0  # on the link's scale, in one round of reweighting
_CLEAR_RIDGE = 2.0  # the log-likelihood that it must gain, since it gives every predictor a slope
_MOST_RIDGE = 1_000  # rows or columns, whichever are fewer


@dataclass(frozen=True, eq=False)
class Rows:
    """Sorted by task. ``F`` is the level's column and then the standardised predictors."""

    F: Floats
    y: Floats
    weights: Floats
    known: Floats
    """The common model's linear predictor, with any offset."""
    sizes: Ints
    family: Family
    total: float
    within: float
    """As in ``Sums``."""
    link: Floats
    """About which the rows are linearised."""
    held_out: Floats | None
    """Where the common model was chosen among very many predictors: ``known``, from fits without the row's task."""
    dispersion: float = 1.0

    @property
    def tasks(self) -> Ints:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def each(self) -> Iterator[slice]:
        for end, size in zip(np.cumsum(self.sizes), self.sizes, strict=True):
            yield slice(end - size, end)

    def working(self) -> tuple[Floats, Floats]:
        """The roots of the weights, and the residuals from the common model."""
        weights, response = self.family.working(self.y, self.link)
        return np.sqrt(weights * self.weights / self.dispersion), response - self.known

    def sums(self, basis: Floats, centres: Floats, units: Floats | None = None) -> Sums:
        """For the columns F ``basis``, and what each kind's own coefficients ``centres`` (K, 1 + P) leave."""
        root, e = self.working()
        q, both = basis.shape[1], np.column_stack([self.F @ basis, e[:, None] - self.F @ centres.T]) * root[:, None]
        products = np.array([both[own].T @ both[own] for own in self.each()])
        cross, squares = products[:, q:, :q].transpose(1, 0, 2), np.einsum("tkk->kt", products[:, q:, q:])
        gram, known_noise = products[:, :q, :q].copy(), not self.family.linear
        return Sums(
            gram,
            cross,
            squares,
            self.sizes,
            self.total,
            self.within,
            known_noise,
            np.ones(q - 1) if units is None else units,
        )

    def moved_to(self, coef: Floats) -> "Rows":
        """Linearised about the tasks' departures ``coef`` (T, 1 + P), or on the way there."""
        link = self.known + np.einsum("ij,ij->i", self.F, coef[self.tasks])
        return replace(self, link=np.clip(link, self.link - _LONGEST_STEP, self.link + _LONGEST_STEP))

    def with_size_for(self, learnt: float) -> "Rows":
        """With the family's parameter, or else a dispersion, where Pearson's statistic meets its df.

        The fit's own would not do: it takes the slopes that its model does not let vary for noise.
        """
        from scipy.optimize import brentq

        df, binary = self.weights.sum() - learnt, np.isin(self.y, (0, 1)).all()
        if self.family.parameter is None and not binary and len(self.y) > learnt + 1:
            pearson = self.weights @ self.family.pearson(self.y, self.link) ** 2 / (len(self.y) - learnt)
            return replace(self, dispersion=max(float(pearson), 1.0))
        if self.family.parameter is None or df < 1:
            return self

        def excess(log_size: float) -> float:
            return float(self.weights @ self.family.with_size(np.exp(log_size)).pearson(self.y, self.link) ** 2 - df)

        low, high = np.log(SIZE_RANGE)
        found = low if excess(low) >= 0 else high if excess(high) <= 0 else brentq(excess, low, high, xtol=1e-3)
        return replace(self, family=self.family.with_size(np.exp(found)))


@dataclass(frozen=True, eq=False)
class Fitting:
    """Kinds on some rows. A task's departure from the common model is its kind's centre plus ``basis`` times q."""

    rows: Rows
    basis: Floats
    centres: Floats
    sums: Sums
    placed: Placed

    @classmethod
    def of(cls, rows: Rows, basis: Floats, centres: Floats | None = None, kinds: Kinds | None = None) -> "Fitting":
        """With no ``kinds``, at a start for one cloud."""
        centres = np.zeros((1, len(basis))) if centres is None else centres
        sums = rows.sums(basis, centres)
        return cls(rows, basis, centres, sums, place(sums, kinds or first_cloud(sums), first_noise(sums)))

    @property
    def departures(self) -> Floats:
        return self.centres[self.placed.labels % len(self.centres)] + self.placed.coef @ self.basis.T

    def at(self, rows: Rows, centres: Floats) -> "Fitting":
        sums = rows.sums(self.basis, centres, self.sums.units)
        return Fitting(rows, self.basis, centres, sums, place(sums, self.placed.kinds, self.placed.noise))

    def settled(self, learn: bool, cloud: Kinds | None = None) -> "Fitting":
        """With the noise or the linearisation at rest, and if asked to ``learn``, the kinds too."""
        now, gaussian = self, self.rows.family.linear
        if learn and gaussian:
            return replace(now, placed=fit(now.sums, now.placed, cloud))
        for _ in range(6 if gaussian else 30):
            if gaussian:
                now = replace(now, placed=place(now.sums, now.placed.kinds, next_noise(now.sums, now.placed)))
                continue
            if learn:
                now = replace(now, placed=fit(now.sums, now.placed, cloud, steps=3))
            before, rows = now.rows.link, now.rows.moved_to(now.departures)
            now = now.at(rows.with_size_for(now.placed.learnt.sum()) if learn else rows, now.centres)
            if np.quantile(np.abs(now.rows.link - before), 0.99) < 0.02:
                break
        return now

    def whitened(self) -> Iterator[tuple[Floats, Floats]]:
        """Each task's columns outside the basis, and its residuals from its kind, with independent unit errors."""
        placed, (root, e) = self.placed, self.rows.working()
        for own, c, noise in zip(self.rows.each(), placed.labels, placed.noise.variances, strict=True):
            checkpoint()
            F, scale = self.rows.F[own], root[own, None] / np.sqrt(noise)
            Z, mean = F @ self.basis, self.centres[c % len(self.centres)] + self.basis @ placed.kinds.means[c]
            both = np.column_stack([F - Z @ self.basis.T, e[own] - F @ mean]) * scale
            vectors, values, _ = np.linalg.svd(Z * scale @ placed.given[c].root, full_matrices=False)
            both -= vectors * (1 - 1 / np.sqrt(1 + values**2)) @ (vectors.T @ both)
            yield both[:, :-1], both[:, -1]


def fit_cloud(rows: Rows, common: Floats) -> Fitting:
    """One cloud for the level and the strongest slopes. ``common`` holds the common coefficients of ``rows.F``."""
    from scipy.special import chdtrc

    ranked = 1 + np.argsort(-np.abs(common[1:]), kind="stable")[: np.count_nonzero(common[1:])]
    chosen = ranked[:_STRONGEST]
    fitting = Fitting.of(rows, _basis(chosen, common)).settled(learn=True)
    for _ in range(3):
        squares, df = np.zeros((2, len(common)))
        for X, e in fitting.whitened():
            information = (X**2).sum(axis=0)
            informed = information > 1e-9 * information.max()
            squares += informed * (e @ X) ** 2 / np.where(informed, information, 1)
            df += informed
        p_values = np.where(df > 0, chdtrc(np.maximum(df, 1), squares), 1.0)
        p_values[[0, *chosen]] = 1.0
        order = np.argsort(-(squares - df) / np.sqrt(np.maximum(df, 1)), kind="stable")
        more = order[p_values[order] * len(common) < 0.2][: MOST_SLOPES - len(chosen)]
        if not len(more):
            break
        chosen = np.append(chosen, more)
        fitting = Fitting.of(fitting.rows, _basis(chosen, common)).settled(learn=True)
    if len(chosen) < 2:
        return fitting
    turned = _turned(fitting)
    return turned if turned.placed.score > fitting.placed.score + 1 else fitting


def _turned(fitting: Fitting) -> Fitting:
    """The cloud on the predictors' principal axes within tasks, each of which is expected to explain as much.

    Among strongly correlated predictors, tasks' slopes tend to make up for one another.
    """
    gram = fitting.sums.gram
    within = gram[:, 1:, 1:] - gram[:, 1:, :1] * gram[:, :1, 1:] / np.maximum(gram[:, :1, :1], 1e-300)
    values, vectors = np.linalg.eigh(within.sum(axis=0))
    basis = np.column_stack([fitting.basis[:, 0], fitting.basis[:, 1:] @ vectors])
    start = Fitting.of(fitting.rows, basis)
    units = 1 / (values / max(values.mean(), 1e-300) + 0.05)
    return replace(start, sums=replace(start.sums, units=units)).settled(learn=True)


def _basis(chosen: Ints, common: Floats) -> Floats:
    """The level, the ``chosen`` columns, and the rest of the common model, which a task may have more or less of."""
    basis = np.zeros((len(common), len(chosen) + 2))
    basis[[0, *chosen], np.arange(len(chosen) + 1)] = 1.0
    rest = np.where(basis.any(axis=1), 0.0, common)
    if not rest.any():
        return basis[:, :-1]
    basis[:, -1] = rest / np.linalg.norm(rest)
    return basis


def with_centres(fitting: Fitting, cloud: Kinds | None) -> tuple[Fitting, Floats]:
    """Each kind gets a ridge fit of the other columns. Also the variance of its errors, for one column."""
    n_kinds, (width, q) = len(fitting.placed.given), fitting.basis.shape
    centres, errors = np.zeros((n_kinds, width)), np.zeros(n_kinds)
    if width == q:
        return fitting, errors
    whitened = list(fitting.whitened())
    for c in np.unique(fitting.placed.labels):
        own = [whitened[t] for t in np.flatnonzero(fitting.placed.labels == c)]
        X, e = (np.concatenate(part) for part in zip(*own, strict=True))
        if min(X.shape) <= _MOST_RIDGE:
            centres[c], errors[c] = ridge(X, e, len(e) if fitting.rows.family.linear else None, _CLEAR_RIDGE)
    if not centres.any():
        return fitting, errors
    return fitting.at(fitting.rows, centres).settled(learn=True, cloud=cloud), errors


def rest_variances(fitting: Fitting) -> tuple[Floats, Floats]:
    """For each kind, by moments: the variance of a slope outside the basis, and the share of the noise it makes."""
    n_kinds, (width, q) = len(fitting.placed.given), fitting.basis.shape
    if width == q:
        return np.zeros(n_kinds), np.zeros(n_kinds)
    figures = []
    for X, e in fitting.whitened():
        gram, n = X @ X.T if len(X) < width else X.T @ X, len(X)
        trace = np.trace(gram)
        figures.append((((e @ X) ** 2).sum() - trace * (e @ e) / n, (gram**2).sum() - trace**2 / n, trace, n))
    excess, size, trace, sizes = (np.bincount(fitting.placed.labels, each, n_kinds) for each in np.transpose(figures))
    clear = (size > 0) & (excess > 2 * np.sqrt(2 * np.maximum(size, 0)))
    per_row = np.where(clear, trace / np.maximum(sizes, 1), 1.0)
    shares = np.minimum(clear * excess / np.where(clear, size, 1) * per_row, 0.8)
    return shares / per_row, shares
