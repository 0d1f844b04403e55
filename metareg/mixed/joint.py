"""Wald tests of whole terms."""

from dataclasses import dataclass

import numpy as np

from metareg._types import Floats, Ints
from metareg.mixed.model import MixedModel


@dataclass(frozen=True)
class JointTest:
    """An F statistic. With infinite ``df``, ``n_tested`` times it is χ²."""

    n_tested: int
    statistic: float
    df: float

    @property
    def p_value(self) -> float:
        """The upper tail."""
        from scipy.special import chdtrc, fdtrc

        if np.isinf(self.df):
            return float(chdtrc(self.n_tested, self.n_tested * self.statistic))
        return float(fdtrc(self.n_tested, self.df, self.statistic))


def term_contrasts(model: MixedModel, own: Ints, above: Ints) -> Floats:
    """Rows c whose cᵀβ test a term's columns after all others but ``above``, the interactions that hold it.

    This is the type II test: what the term adds to the model without those interactions, whatever the coding.
    """
    unit = np.eye(len(model.coef))
    own, above = own[~model.aliased[own]], above[~model.aliased[above]]
    if not len(above) or not len(own):
        return unit[own]
    root, errors = model.vcov_root, model.errors[above, None]
    slopes = np.linalg.lstsq((root[above] / errors).T, root[own].T, rcond=None)[0] / errors
    return unit[own] - slopes.T @ unit[above]


def model_test(model: MixedModel, contrasts: Floats) -> JointTest:
    """From the model's own covariance, with Fai and Cornelius's pooling of Satterthwaite's df, as lmerTest has it."""
    if not len(contrasts):
        return JointTest(0, np.nan, np.nan)
    axes, errors, _ = np.linalg.svd(contrasts @ model.vcov_root, full_matrices=False)
    independent = axes.T @ contrasts
    statistic = float(np.mean((independent @ model.coef / errors) ** 2))
    each = model.contrast_df(independent)
    df = float(each.min())
    if 2 < df < np.inf:
        mean = (each / (each - 2)).sum()
        df = 2 * mean / (mean - len(each))
    return JointTest(len(each), statistic, df)


def task_test(coef: Floats, vcov: Floats, df: float, contrasts: Floats) -> JointTest:
    """From a covariance that was estimated between tasks, on ``df`` degrees of freedom: Hotelling's T²."""
    used, k = contrasts.any(axis=0), len(contrasts)
    covariance = contrasts[:, used] @ vcov[np.ix_(used, used)] @ contrasts[:, used].T
    if not k or not df > k - 1 or not np.isfinite(covariance).all():
        return JointTest(k, np.nan, np.nan)
    errors = np.sqrt(covariance.diagonal())
    scores = contrasts @ coef / errors
    square = scores @ np.linalg.lstsq(covariance / np.outer(errors, errors), scores, rcond=None)[0]
    return JointTest(k, float(square * (df - k + 1) / (df * k)), df - k + 1)
