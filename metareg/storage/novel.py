"""The saved records of a new task's model."""

from metareg.inference.novel import TaskModel
from metareg.models.novel import Adapted, Sample
from metareg.storage.layout import Layout

ADAPTED = "schema method index:k common:k own sample"

LAYOUTS = {
    "adapted": Layout(Adapted, ADAPTED),
    "sample": Layout(Sample, "label n census rows"),
    "task_model": Layout(
        TaskModel, "intercept coef:k centre:k covariance:K,K variation lam gamma linf_bound converged"
    ),
}
