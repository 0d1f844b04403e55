"""The default rule: the best extended BIC among a path's supports, and their subsets by backward elimination."""

from dataclasses import dataclass

import numpy as np

from metareg._runtime import checkpoint
from metareg._types import Bools, Floats, Ints
from metareg.solvers.free_terms import inverse_root
from metareg.solvers.lasso.path import LassoPath
from metareg.solvers.lasso.stepwise import LARGE, eliminate
from metareg.solvers.penalty import Penalty
from metareg.tuning.lasso import EBIC_GAMMA, EXACT, STEPS_A_DECADE, LassoProblem, Selection, grid

_SPACING = 1.3  # between the sizes of the large supports that are pruned, so that the last costs half of all


@dataclass(frozen=True)
class Ebic:
    """For n rows and p candidate terms, as a rise over the empty model's. Chen and Chen's ``gamma`` prices the search.

    ``deviance`` is the empty model's where the noise is known. Otherwise the noise is profiled out.
    """

    n: int
    p: int
    gamma: float = EBIC_GAMMA
    deviance: float | None = None

    def misfit(self, left: Floats) -> Floats:
        """Of models that leave these shares of the sum of squares."""
        return self.n * np.log(left) if self.deviance is None else self.deviance * (left - 1)

    def search(self, most: int) -> Floats:
        """2γ log C(p, k) for k up to ``most``, held level past p/2 so that a larger model is never the cheaper one."""
        k = np.arange(1, most + 1)
        return np.append(0, np.cumsum(2 * self.gamma * np.log(np.maximum((self.p - k + 1) / k, 1))))


class Terms:
    """The units that enter and leave a model: a penalty's blocks, and the other candidates one by one.

    A term is known by its first column.
    """

    def __init__(self, penalty: Penalty, allowed: Bools) -> None:
        candidates, p = np.flatnonzero(allowed), len(allowed)
        self.of_column = np.full(p, -1)
        self.of_column[candidates] = candidates
        self.factor = np.ones(p) if penalty.factor is None else penalty.factor
        blocks = [(own, block) for block in penalty.blocks if len(own := np.intersect1d(block.columns, candidates))]
        for own, _ in blocks:
            self.of_column[own] = own[0]
        self.margins = {int(own[0]): self.among(block.margins) for own, block in blocks}
        self.count = len(self.among(candidates)) if blocks else len(candidates)

    def among(self, columns: Ints) -> frozenset[int]:
        return frozenset(self.of_column[columns].tolist()) - {-1}

    def closed(self, terms: frozenset[int]) -> frozenset[int]:
        """With the lower terms that their interactions contain."""
        return terms.union(*(self.margins.get(term, ()) for term in terms))

    def columns(self, terms: frozenset[int]) -> Ints:
        return np.flatnonzero(np.isin(self.of_column, list(terms)))

    def charge(self, terms: frozenset[int], rank: int, ebic: Ebic) -> float:
        """A term pays for all its columns, and for the search once; both times its multiplier."""
        if not terms:
            return 0.0
        by_column, by_term = self.factor[self.columns(terms)].mean(), self.factor[list(terms)].mean()
        return float(by_column * rank * np.log(ebic.n) + by_term * ebic.search(len(terms))[-1])


def by_ebic(problem: LassoProblem, size: Floats, gamma: float = EBIC_GAMMA, deviance: float | None = None) -> Selection:
    """``size`` is each predictor's root mean square. The path is taken further while the best set is near its end."""
    loss, n, penalty = problem.kept.loss, max(problem.n_free, 1), problem.penalty
    terms = Terms(penalty, problem.candidates)
    ebic, most = Ebic(n, terms.count, gamma, deviance), min(n // 2, int(problem.candidates.sum()))
    decades, limit = 3, 48 + sum(len(block.columns) for block in penalty.blocks)
    curve: Floats
    while True:
        path = problem.path(grid(problem.largest, decades), min(limit, most))
        if not len(path.index):
            curve, members, left = np.zeros(len(path.lams)), path.index, 0.0
        elif penalty.blocks or penalty.factor is not None:
            curve, members, left = _best_terms(problem, path, most, ebic, terms)
        else:
            curve, members, left = _best_columns(problem, path, most, ebic)
        ended_early = len(path.lams) <= decades * STEPS_A_DECADE
        if ended_early and limit < most and len(members) > limit // 3:
            limit *= 9 if len(members) > 0.9 * limit > LARGE / 2 else 3  # a large set that is full has far to go
            continue
        # Below this λ even the smallest predictor enters by chance alone.
        chance = np.sqrt(left * loss.yty / n) * size[problem.candidates].min(initial=np.inf) if left else 0
        if ended_early or decades >= 18 or left <= EXACT or path.lams[-1] <= chance:
            break
        decades += 3
    gram, chosen = loss.block(members), first_holding(path, members)
    if len(members) > LARGE and not penalty.blocks:  # the Lasso's columns are independent
        coef = np.linalg.solve(gram, loss.xty[members])
    else:
        root = inverse_root(gram)
        coef = root @ (root.T @ loss.xty[members])
    return Selection(path, chosen, members, coef, curve, converged=bool(path.converged[: chosen + 1].all()))


def first_holding(path: LassoPath, members: Ints) -> int:
    """The first λ whose support holds most of ``members``, which rounding in a criterion cannot move."""
    return int((path.coef[:, np.isin(path.index, members)] != 0).sum(axis=1).argmax())


def _worth_pruning(supports: Bools) -> Bools:
    """Each new support; but pruning costs the cube of its size, so of large ones only some, and the last."""
    fresh, sizes = np.append(True, (supports[1:] != supports[:-1]).any(axis=1)), supports.sum(axis=1)
    next_size = np.inf
    for at in np.flatnonzero(fresh & (sizes > LARGE))[::-1]:
        fresh[at] = sizes[at] * _SPACING <= next_size
        next_size = sizes[at] if fresh[at] else next_size
    return fresh


def _best_columns(problem: LassoProblem, path: LassoPath, most: int, ebic: Ebic) -> tuple[Floats, Ints, float]:
    """The criterion at each λ, the best set of all, and the share that it leaves."""
    loss, supports = problem.kept.loss, path.coef != 0
    fresh = _worth_pruning(supports)
    left, places = eliminate(loss.block(path.index), loss.xty[path.index], loss.yty, supports[fresh])
    left = np.maximum(left[:, : most + 1], EXACT)
    criterion = ebic.misfit(left) + np.log(ebic.n) * np.arange(left.shape[1]) + ebic.search(left.shape[1] - 1)
    best = criterion.min(axis=1)
    first = int(np.argmax(best <= best.min() + 1e-9 * ebic.n))
    size = int(criterion[first].argmin())
    members = path.index[(places[first] > 0) & (places[first] <= size)]
    return best[np.cumsum(fresh) - 1], members, float(left[first, size])


def _best_terms(
    problem: LassoProblem, path: LassoPath, most: int, ebic: Ebic, terms: Terms
) -> tuple[Floats, Ints, float]:
    """The same by whole terms, each at its own price. An interaction holds its margins in."""
    loss, supports = problem.kept.loss, [terms.closed(terms.among(path.index[row != 0])) for row in path.coef]
    columns = terms.columns(frozenset().union(*supports))
    gram, xty, owner = loss.block(columns), loss.xty[columns], terms.of_column[columns]
    pruned: dict[frozenset[int], tuple[float, frozenset[int], float]] = {frozenset(): (0.0, frozenset(), 1.0)}

    def prune(model: frozenset[int]) -> tuple[float, frozenset[int], float]:
        """The best of the model and those that follow by dropping the weakest term, each with its share left."""
        trail = []
        while model not in pruned:
            checkpoint()
            at = np.flatnonzero(np.isin(owner, list(model)))
            root = inverse_root(gram[np.ix_(at, at)])
            along = root.T @ xty[at]
            left, rank = max(float(1 - along @ along / loss.yty), EXACT), root.shape[1]
            value = float(ebic.misfit(np.array(left))) + terms.charge(model, rank, ebic) if rank <= most else np.inf
            trail.append((value, model, left))
            free = sorted(model.difference(*(terms.margins.get(term, ()) for term in model)))
            worth = [_worth(root[owner[at] == term], along) / terms.factor[term] for term in free]
            model = model - {free[int(np.argmin(worth))]}
        best = pruned[model]
        for step in reversed(trail):
            best = pruned[step[1]] = step if step[0] < best[0] else best
        return best

    found = [prune(support) for support in supports]
    _, model, left = min(found, key=lambda each: each[0])
    return np.array([value for value, _, _ in found]), terms.columns(model), float(left)


def _worth(rows: Floats, along: Floats) -> float:
    """What a term takes off the sum of squares for each of its columns, given its ``rows`` of the inverse root."""
    basis = inverse_root(rows @ rows.T)
    return float(np.sum((basis.T @ (rows @ along)) ** 2)) / max(basis.shape[1], 1)
