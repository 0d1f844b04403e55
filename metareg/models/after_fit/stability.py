"""How often a fit's findings come back on subsamples of its data."""

from collections import Counter
from typing import Any

import numpy as np

from metareg._runtime import Runner
from metareg.errors import DataError
from metareg.models.fitted import Fitted


def frequencies(fit: Fitted, draws: int, fraction: float, seed: int, runner: Runner) -> dict[Any, float]:
    """For each thing that some refit found, the share of refits that did; the most frequent first."""

    def attempt(number: int) -> list[Any] | DataError:
        try:
            return fit.found_in(fit.unweighted(fit.subsample(fraction, np.random.default_rng([seed, number]))))
        except DataError as error:  # such as a subsample whose response is constant
            return error

    outcomes = runner.map(attempt, range(draws), "Subsamples")
    found = [outcome for outcome in outcomes if not isinstance(outcome, DataError)]
    if len(found) < draws / 2:
        reason = next(outcome for outcome in outcomes if isinstance(outcome, DataError))
        raise DataError(f"Most subsamples cannot be fitted; try a larger fraction. One gave: {reason}")
    counts = Counter(item for items in found for item in items)
    return {item: times / len(found) for item, times in counts.most_common()}
