"""The saved records of new tasks' models."""

from metareg.inference.shrinkage.new_tasks import TaskErrors, TaskModel, TaskModels
from metareg.models.new_task.adapted import Adapted, AdaptedTasks, Sample
from metareg.storage.layout import Layout

ADAPTED = "schema method index:k common:k own sample task_noise"
ADAPTED_TASKS = f"{ADAPTED} labels:M sizes:M"

LAYOUTS = {
    "adapted": Layout(Adapted, ADAPTED),
    "adapted_tasks": Layout(AdaptedTasks, ADAPTED_TASKS),
    "task_models": Layout(TaskModels, "intercept:M coef:M,k errors lam:M gamma:M linf_bound:M converged"),
    "task_errors": Layout(TaskErrors, "variation noise:M gains:M,_,K bias:M,K"),
    "sample": Layout(Sample, "label n census rows"),
    "task_model": Layout(
        TaskModel, "intercept coef:k centre:k covariance:K,K variation lam gamma linf_bound converged"
    ),
}

_ADAPTED_IN_2 = "adapted adapted_tasks random_adapted random_adapted_tasks spats_adapted"
ADDED_IN_3 = {kind: {"task_noise": None} for kind in _ADAPTED_IN_2.split()}
