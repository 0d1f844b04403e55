"""Limits for coefficients whose likelihood rises for ever, which a weak prior holds finite."""

import numpy as np

from metareg._types import Bools, Floats


def open_limits(estimate: Floats, half: Floats, separated: Bools) -> tuple[Floats, Floats]:
    """``estimate`` less and plus ``half``, but infinite on the side where the data do not limit it."""
    lower = np.where(separated & (estimate < 0), -np.inf, estimate - half)
    return lower, np.where(separated & (estimate > 0), np.inf, estimate + half)
