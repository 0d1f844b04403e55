"""Select, refit the variances on that support, and repeat until a support comes back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from metareg._types import Ints

Variances = TypeVar("Variances")
Found = TypeVar("Found")


@dataclass(frozen=True, eq=False)
class Round(Generic[Variances, Found]):
    given: Variances
    found: Found
    support: Ints
    settled: bool
    """Whether the ``given`` variances are those of this very support."""


def alternate(
    support: Ints,
    given: Variances,
    select: Callable[[Variances], tuple[Ints, Found]],
    refit: Callable[[Round[Variances, Found]], Variances],
    most: int = 8,
) -> Round[Variances, Found]:
    """From the variances that are ``given`` on a first ``support``, for at ``most`` so many rounds.

    In a cycle a predictor leaves once the variances allow for it, so the round with the fewest stands.
    """
    seen, rounds = [support.tolist()], []
    for _ in range(most):
        support, found = select(given)
        rounds.append(Round(given, found, support, support.tolist() == seen[-1]))
        if support.tolist() in seen:
            return min(rounds[seen.index(support.tolist()) :], key=lambda each: len(each.support))
        seen.append(support.tolist())
        given = refit(rounds[-1])
    return rounds[-1]
