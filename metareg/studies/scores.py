"""Scores of held-out predictions, and whether their differences are more than noise."""

import numpy as np
import pandas as pd

from metareg._types import Floats, Ints
from metareg.families import Family
from metareg.inference.refit import t_quantile


def nmse(y: Floats, squares: Floats, tasks: Ints, weights: Floats) -> float:
    """Each task's mean squared error over its variance, averaged over the tasks that vary."""
    weight = np.bincount(tasks, weights)
    mean = np.bincount(tasks, weights * y) / weight
    variance = np.bincount(tasks, weights * (y - mean[tasks]) ** 2)
    varies = pd.Series(y).groupby(tasks).nunique().to_numpy() > 1
    return float(np.mean(np.bincount(tasks, weights * squares)[varies] / variance[varies])) if varies.any() else np.nan


def paired_error(differences: Floats, weights: Floats, units: Ints) -> float:
    """The standard error of the weighted mean of ``differences``, taking ``units`` as independent."""
    pulls = np.bincount(units, weights * (differences - np.average(differences, weights=weights)))
    n = len(pulls)
    return float(np.sqrt(pulls @ pulls * n / (n - 1)) / weights.sum()) if n > 1 else np.nan


def difference_variance(family: Family, first: Floats, second: Floats, trials: Floats) -> Floats:
    """Of each row's difference in deviance between two links, if the true mean lies midway. 0 for a measurement.

    The rows' own spread cannot tell it: a task whose outcomes are by chance all the same has none.
    """
    none, one = np.zeros(len(first)), np.ones(len(first))
    if not family.discrete:
        return none
    at_none, at_one = (family.deviance(y, first) - family.deviance(y, second) for y in (none, one))  # linear in y
    return (at_one - at_none) ** 2 * family.variance((family.inverse(first) + family.inverse(second)) / 2) / trials


def clearly_positive(differences: Floats, tasks: Ints, weights: Floats, least_variance: Floats) -> Ints:
    """The tasks whose mean difference is above zero, at a false discovery rate of 5%."""
    sizes, weight = np.bincount(tasks), np.bincount(tasks, weights)
    mean = np.bincount(tasks, weights * differences) / weight
    squares = np.bincount(tasks, (weights * (differences - mean[tasks])) ** 2)
    squares = np.maximum(squares, np.bincount(tasks, weights**2 * least_variance))
    tested = np.flatnonzero((sizes > 2) & (squares > 0))
    t = mean[tested] * weight[tested] / np.sqrt(squares[tested] * sizes[tested] / (sizes[tested] - 1))
    # Benjamini and Hochberg's rule: the largest count that passes at its own threshold.
    found = len(tested)
    while found:
        passing = t > t_quantile(1 - 0.05 * found / len(tested), sizes[tested] - 1.0)
        if passing.sum() >= found:
            return tested[passing][np.argsort(-t[passing])]
        found = int(passing.sum())
    return tested[:0]
