"""Signs of a grouping that a model leaves out: rows that belong together, and whose residuals are alike.

Both halves are needed. A designed experiment repeats its rows' predictors too, but the residuals of a cell then agree
no more than any others. ``benchmarks/groupings.py`` measures how often this speaks.
"""

import numpy as np
import scipy  # loads its submodules on first use

from metareg._moments import totals
from metareg._types import Floats, Ints
from metareg.groupings import combined

LEAST_LEVELS = 5  # with fewer, a column is a predictor that was left out, and no grouping
_FALSE_ALARM = 0.002
_LEAST_SHARE = 0.05  # of the residual variance; at 11 rows a level, errors are then a fifth too small
_PROBES = 32  # rows whose nearest neighbours are sought
_AGREEING = 0.8  # the share of those pairs in which a column of the individuals' must agree


def shared_by_individuals(codes: Ints) -> Ints:
    """Of the columns of ``codes`` (p, n), those that repeat together as an individual's traits would.

    A row's most surprising match is another row of the same individual. Columns that agree in nearly all such pairs are
    the individual's, if far fewer of their combinations occur than could, as in no factorial design.
    """
    n, pairs = codes.shape[1], []
    for row in np.linspace(0, n - 1, _PROBES).astype(int):
        same = codes == codes[:, row, None]
        surprise = -np.log(same.mean(axis=1)) @ same
        surprise[row] = -np.inf
        pairs.append(same[:, surprise.argmax()])
    columns = np.flatnonzero(np.mean(pairs, axis=0) >= _AGREEING)
    if len(columns) < 2:
        return columns[:0]
    # A column that is nearly always one value agrees by chance, and would split the individuals.
    sure = columns[np.mean(pairs, axis=0)[columns] == 1]
    columns = sure if len(sure) > 1 else columns
    n_cells = int(combined(codes[columns]).max()) + 1
    possible = np.log(codes[columns].max(axis=1) + 1).sum()
    return columns if 2 * LEAST_LEVELS <= n_cells <= n / 2 and possible > np.log(2 * n_cells) else columns[:0]


def level_share(residuals: Floats, cells: Ints, allowed: Floats, tried: int) -> float:
    """The share of the residual variance that lies between ``cells``; 0 unless it is sizeable and beyond chance.

    What the columns ``allowed`` (cells, k) explain of the cells' means does not count. ``tried`` groupings are tested.
    """
    sizes = np.bincount(cells).astype(float)
    means, roots = totals(cells, residuals) / sizes, np.sqrt(sizes)
    basis = np.column_stack([roots, (allowed - allowed.mean(axis=0)) / (allowed.std(axis=0) + 1e-300) * roots[:, None]])
    coef, _, rank, _ = np.linalg.lstsq(basis, means * roots, rcond=1e-10)
    between_df, within_df = len(sizes) - rank, len(cells) - len(sizes)
    within = float(((residuals - means[cells]) ** 2).sum())
    if min(between_df, within_df) < LEAST_LEVELS - 3 or not within > 0:
        return 0.0
    between = (means * roots - basis @ coef) ** 2
    # Cells whose noise differs weigh on the sum unequally, which costs degrees of freedom.
    own = totals(cells, (residuals - means[cells]) ** 2)[sizes > 1] / (sizes[sizes > 1] - 1)
    chance = np.mean(own**2 / (1 + 2 / (sizes[sizes > 1] - 1)))
    evenness = min(own.mean() ** 2 / chance, 1.0)
    ratio = between.sum() / between_df / max(within / within_df, own.mean())
    p_value = scipy.special.fdtrc(between_df * evenness, within_df * evenness, ratio)
    share = (ratio - 1) / (ratio - 1 + sizes.mean())
    return float(share) if p_value * tried < _FALSE_ALARM and share >= _LEAST_SHARE else 0.0
