"""Random effects that the design, or the response, leaves without an estimate."""

from collections.abc import Iterator

import numpy as np
import scipy  # loads its submodules on first use

from metareg._types import Floats, Ints
from metareg._words import clip, listing
from metareg.design.arrays import Design
from metareg.design.formula.recipe import INTERCEPT, RandomTerms
from metareg.design.readable import readable_random
from metareg.design.remarks.findings import Remark
from metareg.groupings import Grouping, Pattern

_NULL = 1e-9  # a share of a sum of squares that is rounding
_SAMPLED_ROWS = 2_000  # whose levels usually suffice to show that a covariance is identified
_WIDEST = 20  # correlated effects; a wider block is refused later


def remarks_on_random_part(design: Design, fixed: Ints) -> tuple[Remark, ...]:
    """Each is worth a warning. ``fixed`` are the design's columns that are sure to be in the model."""
    schema = design.schema
    remarks: list[Remark] = []
    own = Pattern((1,) if schema.random is None else schema.random.blocks)
    Z = np.ones((len(design.y), 1)) if design.Z is None else design.Z
    groupings = (Grouping(design.tasks, len(schema.sizes), Z, own), *design.others)
    for k, (levels, grouping) in enumerate(zip(schema.groupings, groupings, strict=True)):
        terms, name = (schema.random, *schema.recipe.others)[k], clip(levels.name, 30)
        if levels.count > 1:
            remarks += _separating(design, grouping, name)
        if levels.count > 1 and (terms is not None or schema.intercept.random):
            remarks += [*_taken_by_fixed(design, fixed, grouping, terms, name), *_tangled(grouping, terms, name)]
    return tuple(remarks)


def _names(terms: RandomTerms | None, columns: Ints) -> list[str]:
    names = [INTERCEPT] if terms is None else [column.term for column in readable_random(terms)]
    return list(dict.fromkeys("the intercept" if names[j] == INTERCEPT else names[j] for j in columns))


def _separating(design: Design, grouping: Grouping, name: str) -> Iterator[Remark]:
    y = design.y
    if not design.schema.distribution.has_trials or len(y) < 1.5 * grouping.n_levels or np.ptp(y) < 1:
        return
    one_of_each = np.zeros(grouping.n_levels)
    one_of_each[grouping.codes] = y
    if (one_of_each[grouping.codes] == y).all() and ((y == 0) | (y == 1)).all():
        yield Remark(
            "separating groups",
            f"The response never varies within a level of {name}, so those levels separate it. The variance between "
            "them has no finite estimate, and no coefficient, error or test of this fit can be trusted.",
            f"Reduce the data to one row for each {name}.",
        )


def _taken_by_fixed(
    design: Design, fixed: Ints, grouping: Grouping, terms: RandomTerms | None, name: str
) -> Iterator[Remark]:
    """A random column is lost if the fixed ones can give every level its own effect; one draw of those shows it."""
    present = design.schema.intercept.present
    if not grouping.n_levels <= len(fixed) + present < len(design.y) or not isinstance(design.X, np.ndarray):
        return
    X = design.X[:, fixed] - present * design.X[:, fixed].mean(axis=0)
    drawn = grouping.Z * np.random.default_rng(0).normal(size=grouping.n_levels)[grouping.codes, None]
    drawn -= present * drawn.mean(axis=0)
    X /= np.maximum(np.abs(X).max(axis=0), np.finfo(float).tiny)
    left = drawn - X @ np.linalg.lstsq(X.T @ X, X.T @ drawn, rcond=1e-12)[0]
    if len(lost := np.flatnonzero((left**2).sum(axis=0) < _NULL * (drawn**2).sum(axis=0))):
        yield Remark(
            "unidentified variance",
            f"The variance of {listing(_names(terms, lost), 4)} between levels of {name} cannot be identified, because "
            "the fixed effects already give each level its own. The figure shown for it is arbitrary.",
            f"Have {name} in the fixed part or after a bar, and not in both.",
        )


def _tangled(grouping: Grouping, terms: RandomTerms | None, name: str) -> Iterator[Remark]:
    pattern = grouping.pattern
    if pattern.n_parameters < 2 or max(pattern.blocks) > _WIDEST or pattern.n_parameters > _WIDEST**2:
        return
    if _has_full_rank(grouping.Z[grouping.codes == grouping.codes[0]]):
        return  # one such level is enough
    step = len(grouping.codes) // _SAMPLED_ROWS
    if step > 1 and not len(_free_columns(grouping.at(np.flatnonzero(grouping.codes % step == 0)))):
        return
    if not len(free := _free_columns(grouping)):
        return
    if any(_is_collinear(grouping.Z[:, block]) for block in pattern.slices):
        return  # the fit refuses it
    why = f"they do not vary together within any one {name}"
    advice = f"A random slope needs a predictor that varies within {name}: take any other out of the bar term."
    if _is_collinear(grouping.Z[:, free]):
        why = "one is a sum of the others"
        advice = "|| does not part a factor's levels. For a factor f, write (f | g), or (1 | g) + (1 | g:f)."
    yield Remark(
        "unidentified variance",
        f"The variances of {listing(_names(terms, free), 4)} between levels of {name} cannot be told apart, because "
        f"{why}. The figures shown for them are arbitrary.",
        advice,
    )


def _has_full_rank(Z: Floats) -> bool:
    """Beyond any doubt from rounding."""
    gram = Z.T @ Z
    root, failed = scipy.linalg.lapack.dpotrf(gram)
    return not failed and bool((root.diagonal() ** 2 > 1e-3 * gram.diagonal()).all())


def _is_collinear(Z: Floats) -> bool:
    lengths = np.linalg.norm(Z, axis=0)
    return not lengths.all() or np.linalg.matrix_rank(Z / lengths, tol=1e-6) < Z.shape[1]


def _free_columns(grouping: Grouping) -> Ints:
    """The columns in any change of the covariance Σ that leaves every level's ZΣZᵀ as it is."""
    pattern, codes = grouping.pattern, np.unique(grouping.codes, return_inverse=True)[1]
    Z = grouping.Z @ pattern.scaling(grouping.Z.T @ grouping.Z / len(codes))
    rows = _grams(Z, codes)
    i, j, _ = pattern.entries
    # The inner products of the changes that two entries make, summed over the levels.
    products = np.empty((len(i), len(i)))
    for at, (one, other) in enumerate(zip(i, j, strict=True)):
        crossed = rows[one].T @ rows[other]
        products[at] = crossed[i, j] + crossed[j, i]
    values, vectors = np.linalg.eigh(products)
    involved = (vectors[:, values < _NULL * values[-1]] ** 2).sum(axis=1) > 1e-6
    return np.union1d(i[involved], j[involved])


def _grams(Z: Floats, codes: Ints) -> Floats:
    """Each level's ZᵀZ, by its rows: (q, levels, q)."""
    return np.array([[np.bincount(codes, one * other) for other in Z.T] for one in Z.T]).transpose(0, 2, 1)
