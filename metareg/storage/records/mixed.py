"""The saved records of ``fit_mixed``."""

from metareg.inference.coefficients import NullSpace
from metareg.inference.mixed_errors import Jackknife
from metareg.models.mixed.fitted import MixedFitted
from metareg.models.mixed.solve import MixedEstimate, MixedSpec
from metareg.storage.layout import Layout
from metareg.storage.records.every_model import FITTED

LAYOUTS = {
    "mixed": Layout(MixedFitted, FITTED, "task_variation task_errors confounded:_ joint_df relations r_squared:_"),
    "mixed_estimate": Layout(MixedEstimate, "model"),
    "mixed_spec": Layout(MixedSpec, "weights family layer noise serial reml errors"),
    "jackknife": Layout(Jackknife, "vcov:fixed,fixed df:fixed"),
    "null_space": Layout(NullSpace, "centre:unpenalised scale:unpenalised basis:unpenalised,_"),
}
