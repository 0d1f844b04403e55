"""What ``fit_meta`` finds."""

from dataclasses import dataclass

from metareg._types import Floats, Ints
from metareg.models.fitted import Solved
from metareg.models.meta.effects import Effects
from metareg.tuning.lasso import Selection


@dataclass(frozen=True, eq=False)
class MetaTuning:
    """The path: ``coef`` (L, m) on the fitted scale, for the design's columns ``index``."""

    lams: Floats
    index: Ints
    coef: Floats
    curve: Floats | None
    curve_error: Floats | None
    fold_kind: str | None
    n_folds: int
    factor: Floats | None = None
    """What takes ``coef`` to the data's units. Formats 1 and 2 lack it, and kept at most 80 columns."""


@dataclass(frozen=True, eq=False)
class MetaEstimate:
    solved: Solved
    index: Ints
    coef: Floats
    explained: float
    """The share of the variance that the intercepts leave which the common coefficients explain.

    With random effects it is of the whitened rows. Without them, outside the Gaussian family, it is of the deviance.
    """
    tuning: MetaTuning
    effects: Effects | None = None
    """What varies by task in the likelihood that the model is read from. None for plain least squares."""
    levels: Floats | None = None
    """Outside the Gaussian family, the intercept that goes with ``coef``: one, or each task's own."""
    covariance: Floats | None = None
    """Where the alternation settled, the effects' covariance over the variance of a row of mean weight."""


def summarise_path(found: Selection, factor: Floats, fold_kind: str | None, n_folds: int) -> tuple[Solved, MetaTuning]:
    path, at = found.path, found.chosen
    curves = found.curve, found.curve_error
    return (
        Solved(float(path.lams[at]), float(path.objective[at]), float(path.gap[at]), bool(found.converged)),
        MetaTuning(path.lams, path.index, path.coef, *curves, fold_kind, n_folds, factor[path.index]),
    )
