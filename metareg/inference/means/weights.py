"""The usual sets of contrasts among k estimates, each with emmeans's order and signs."""

import itertools

KINDS = ("pairwise", "control", "consecutive")
DEFAULT_ADJUSTMENT = {"pairwise": "tukey", "control": "dunnett", "consecutive": "mvt", "custom": "none"}


def pairs(kind: str, k: int, control: int = 0) -> list[tuple[int, int]]:
    """For each contrast, the estimate that is added and the one that is taken away."""
    if kind == "pairwise":
        return list(itertools.combinations(range(k), 2))
    if kind == "control":
        return [(other, control) for other in range(k) if other != control]
    return [(later, later - 1) for later in range(1, k)]
