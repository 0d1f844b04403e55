"""The saved records of a fit's random part."""

import numpy as np

from metareg.families import FAMILIES
from metareg.groupings import Pattern
from metareg.mixed.model import Component, MixedModel
from metareg.mixed.posterior import Ends, JointPosterior, LevelEffects, Posterior
from metareg.mixed.variation import TaskVariation
from metareg.models.mixed.random_part import RandomPart
from metareg.models.with_random import RandomAdapted, RandomAdaptedTasks
from metareg.solvers.mixed.sparse import Factor
from metareg.storage.layout import Layout
from metareg.storage.records.new_task import ADAPTED, ADAPTED_TASKS

LAYOUTS = {
    **{name: Layout(type(family), family.parameter or "") for name, family in FAMILIES.items()},
    "pattern": Layout(Pattern, "blocks shared"),
    "mixed_model": Layout(
        MixedModel,
        "family pattern reml coef:fixed vcov_root:fixed,_ vcov_spread:_,fixed,fixed aliased:fixed separated "
        "covariance:q,q rank sigma dispersion posterior deviance converged gap n_rows n_tasks icc "
        "others noise:N noise_root:N,N",
    ),
    "posterior": Layout(Posterior, "effects:_,q gain:_,q pull:_,fixed starts:_ degrees_of_freedom ends"),
    "component": Layout(Component, "pattern covariance:_,_ rank n_tasks icc"),
    "ends": Layout(Ends, "times:_ residuals:_ X:_,fixed Z:_,q"),
    "joint_posterior": Layout(JointPosterior, "levels factor degrees_of_freedom ends"),
    "level_effects": Layout(LevelEffects, "effects:_,_ pull:_,_,fixed roots:_,_,_ origin"),
    "sparse_factor": Layout(Factor, "starts:_ rows:_ values:_"),
    "random_part": Layout(RandomPart, "model fixed_names names to_data:q,q"),
    "random_adapted": Layout(RandomAdapted, f"{ADAPTED} part posterior"),
    "random_adapted_tasks": Layout(RandomAdaptedTasks, f"{ADAPTED_TASKS} part posterior"),
    "task_variation": Layout(
        TaskVariation,
        "sd:_ statistics:_ p_values:_ agreement:_ p_value lower:_ upper:_ level others",
    ),
}

ADDED_IN_3 = {
    "mixed_model": {"others": (), "noise": np.empty(0), "noise_root": np.empty((0, 0))},
    "posterior": {"ends": None},
    "task_variation": {"others": ()},
}
