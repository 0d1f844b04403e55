"""From a Design to the pooled loss: by sums where predictors are few, and by rows where they are many."""

from dataclasses import replace

import numpy as np
import pandas as pd

from metareg._moments import group_moments, totals
from metareg._types import Floats, Ints
from metareg.design.arrays import Design
from metareg.design.schema import Schema
from metareg.design.spread import Spread, check_reach, find_twins, probes, require_variation, summarise
from metareg.design.syntax import quote
from metareg.intercepts import Intercept
from metareg.solvers.lasso.pooled import Pool, RowsPool, Sums, SumsPool, recentre, sum_cells
from metareg.solvers.penalty import Block

# Past this many predictors, the few Gram columns that a path needs cost less than the whole matrix.
_MOST_FOR_SUMS = 200
# A mean this many times a column's spread would cost a product with the raw column four digits.
_OFFSET = 1e4


def inverse_scale(spread: Spread, standardize: bool) -> Floats:
    return ~spread.constant / spread.scale(standardize)


def term_blocks(schema: Schema) -> tuple[Block, ...]:
    """For ``select="terms"``: each term of several columns or with a factor, and the lower terms that it contains."""
    recipe, terms = schema.recipe, schema.terms
    made_of: dict[str, set[int]] = {}
    for product in recipe.products:
        made_of.setdefault(product.term, set()).update(product.variables)
    texts = {term: {recipe.variables[at].text for at in used} for term, used in made_of.items()}
    plain = {quote(name): name for name in recipe.plain} if made_of else {}
    places = pd.Series(np.arange(len(terms))).groupby(terms.astype(str)).indices if made_of else {}
    blocks = []
    for term, used in made_of.items():
        if term in places and (len(places[term]) > 1 or any(recipe.variables[at].levels for at in used)):
            lower = [other for other in texts if texts[other] < texts[term]]
            lower += [plain[text] for text in texts[term] if text in plain and len(used) > 1]
            margins = [at for other in lower for at in places.get(other, ())]
            blocks.append(Block(places[term], np.array(sorted(margins), dtype=np.intp)))
    return tuple(blocks)


def by_sums(design: Design) -> bool:
    return design.X.shape[1] <= _MOST_FOR_SUMS


def pool_design(design: Design, standardize: bool, folds: Ints | None = None) -> tuple[Pool, Spread]:
    folds = np.zeros_like(design.tasks) if folds is None else folds
    schema, X = design.schema, design.X
    if by_sums(design):
        sums = sum_cells([X, design.y[:, None]], design.tasks, folds, design.weights, int(folds.max()) + 1)
        return pool_sums(schema, sums, standardize)
    design.check_response()
    spread = design.spread
    if (~spread.constant & (np.hypot(spread.mean, spread.sd) > _OFFSET * spread.free)).any():
        X = recentre(X, design.tasks, design.weights, schema.intercept)
    factor = inverse_scale(spread, standardize)
    return RowsPool(X, design.y, design.tasks, folds, design.weights, schema.intercept, factor), spread


def pool_sums(schema: Schema, sums: Sums, standardize: bool) -> tuple[SumsPool, Spread]:
    check_reach(sums.reach, [*schema.names, schema.recipe.response_name])
    both, total = spread_of_sums(sums, schema.intercept)
    require_variation(schema, both, schema.recipe.response_name)
    spread = _with_twins(both.of(np.arange(len(schema.names))), total[:-1, :-1])
    return SumsPool(sums, schema.intercept, inverse_scale(spread, standardize), total), spread


def spread_of_sums(sums: Sums, intercept: Intercept) -> tuple[Spread, Floats]:
    """The spread of all the summed columns, and their mean squares and products about the intercepts."""
    within = np.einsum("fjj->j", sums.within)
    means, weight = sums.means, sums.weight
    if len(sums.task) > sums.task[-1] + 1:  # some task has several cells
        weight = totals(sums.task, sums.weight)
        means, between, _ = group_moments(sums.means, sums.task, sums.weight, len(weight))
        within = within + between
    total = sums.within.sum(axis=0) + sums.about(intercept, np.arange(len(sums.task)), sums.weight)
    return Spread(*summarise(means, weight, within, intercept)), total / weight.sum()


def _with_twins(spread: Spread, gram: Floats) -> Spread:
    inverse = (~spread.constant / np.where(spread.constant, 1, spread.free))[:, None]
    return replace(spread, twins=find_twins(inverse * (gram @ (inverse * probes(len(gram)))), ~spread.constant))
