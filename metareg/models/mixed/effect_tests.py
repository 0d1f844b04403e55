"""The test of each variable and each interaction as a whole, on which a summary's headline rests."""

from typing import Any

import numpy as np

from metareg.mixed.joint import JointTest, term_contrasts
from metareg.models.mixed.terms import Effect, EffectTest, effects_of, level_differences


def effect_tests(fit: Any) -> dict[Effect, EffectTest]:
    """Type II tests of a ``MixedFitted``, in the formula's order."""
    return {effect: _test(fit, effect) for effect in effects_of(fit.schema, fit.terms)}


def _test(fit: Any, effect: Effect) -> EffectTest:
    model, own = fit.mixed, fit.first + effect.columns
    if len(own) == 1 and not len(effect.above) and not effect.is_level:
        return EffectTest(fit.term_tests[effect.terms[0]], float(model.coef[own[0]]))
    contrasts = term_contrasts(model, own, fit.first + effect.above)
    if effect.is_level:
        differences = level_differences(fit.schema, effect)
        lost = model.aliased[own]  # empty cells
        contrasts = differences[~differences[:, lost].any(axis=1)][:, ~lost] @ contrasts
    if not len(contrasts):
        return EffectTest(JointTest(0, np.nan, np.nan), np.nan)
    test = fit.joint_test(f"effect of {effect.terms[0]}", contrasts)
    return EffectTest(test, float(contrasts[0] @ model.coef))
