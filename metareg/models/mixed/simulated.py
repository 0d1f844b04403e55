"""New responses for a fit's own rows."""

import numpy as np

from metareg._types import Floats
from metareg.design.arrays import Design
from metareg.errors import OptionError
from metareg.mixed.simulation import Simulator, stream
from metareg.models.fitted import Fitted
from metareg.models.sparse import SparseFitted
from metareg.models.with_random import RandomFitted


def check_weights(design: Design) -> None:
    """Outside the Gaussian family a weight repeats its row, and one draw cannot stand for several."""
    schema, family = design.schema, design.schema.distribution
    if family.linear or (schema.roles.weights is None or (design.counts == 1).all()):
        return
    are_trials = (
        family.has_trials and schema.roles.trials is None and np.allclose(design.counts, np.rint(design.counts))
    )
    if not are_trials:
        raise OptionError(
            f'Under family="{family.name}" these weights count copies of a row, which a simulation would have to draw '
            "apart. Repeat the rows instead, or give a binomial response whole numbers of trials."
        )


def simulated(fit: Fitted, draws: int, seed: int, new_effects: bool) -> Floats:
    """(n, draws), as the fitted response; of a ``cbind()``, the successes."""
    design, streams = fit.design, (stream(seed, draw) for draw in range(draws))
    check_weights(design)
    if isinstance(fit, RandomFitted) and fit.random is not None:
        source = Simulator(fit.mixed, fit.mixed_rows())
        found = [source.response(random, new_effects) for random in streams]
    elif not fit.family.linear:
        found = [fit.family.draw(random, fit.fitted, trials=design.counts) for random in streams]
    elif isinstance(fit, SparseFitted):
        sd = np.sqrt(fit.variation.noise / design.weights)
        found = [fit.fitted + sd * random.standard_normal(len(sd)) for random in streams]
    else:
        raise OptionError("This fit has no estimate of the noise to simulate from. fit_meta and fit_mixed have one.")
    values = np.column_stack(found)
    return values if fit.schema.roles.trials is None else np.rint(values * design.counts[:, None])
