"""One file a family. Other code asks a Family what it does, and never which one it is."""

from metareg.errors import OptionError
from metareg.families.base import Family
from metareg.families.binomial import Binomial
from metareg.families.gamma import Gamma
from metareg.families.gaussian import Gaussian
from metareg.families.negative_binomial import NegativeBinomial
from metareg.families.poisson import Poisson

__all__ = ["FAMILIES", "Binomial", "Family", "Gaussian", "NegativeBinomial", "Poisson", "get_family"]

FAMILIES: dict[str, Family] = {
    each.name: each for each in (Gaussian(), Binomial(), Poisson(), NegativeBinomial(), Gamma())
}


def get_family(name: str, size: float | None = None) -> Family:
    """The family of this name. Only one with a parameter of its own reads ``size``."""
    if not isinstance(name, str) or name not in FAMILIES:
        raise OptionError(f"family must be one of {', '.join(map(repr, FAMILIES))}, not {name!r}.")
    return FAMILIES[name].with_size(size)
