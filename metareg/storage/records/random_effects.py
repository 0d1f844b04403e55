"""The saved records of a fit's random part."""

from metareg.families import FAMILIES
from metareg.mixed.model import MixedModel
from metareg.mixed.posterior import Posterior
from metareg.mixed.variation import TaskVariation
from metareg.models.mixed.random_part import RandomPart
from metareg.models.with_random import RandomAdapted, RandomAdaptedTasks
from metareg.solvers.mixed.records import Pattern
from metareg.storage.layout import Layout
from metareg.storage.records.new_task import ADAPTED, ADAPTED_TASKS

LAYOUTS = {
    **{name: Layout(type(family), family.parameter or "") for name, family in FAMILIES.items()},
    "pattern": Layout(Pattern, "blocks shared"),
    "mixed_model": Layout(
        MixedModel,
        "family pattern reml coef:fixed vcov_root:fixed,_ vcov_spread:_,fixed,fixed aliased:fixed separated "
        "covariance:q,q rank sigma dispersion posterior deviance converged gap n_rows n_tasks icc",
    ),
    "posterior": Layout(Posterior, "effects:_,q gain:_,q pull:_,fixed starts:_ degrees_of_freedom"),
    "random_part": Layout(RandomPart, "model fixed_names names to_data:q,q"),
    "random_adapted": Layout(RandomAdapted, f"{ADAPTED} part posterior"),
    "random_adapted_tasks": Layout(RandomAdaptedTasks, f"{ADAPTED_TASKS} part posterior"),
    "task_variation": Layout(
        TaskVariation,
        "sd:groups statistics:groups p_values:groups agreement:groups p_value lower:groups upper:groups level",
    ),
}
