"""The saved records of new tasks' models."""

from metareg.inference.shrinkage.new_tasks import TaskErrors, TaskModel, TaskModels
from metareg.models.new_task.adapted import Adapted, AdaptedTasks, Sample
from metareg.models.new_task.similar import Resemblance, SimilarAdapted, SimilarAdaptedTasks
from metareg.storage.layout import Layout

ADAPTED = "schema method index:k common:k own sample task_noise"
ADAPTED_TASKS = f"{ADAPTED} labels:M sizes:M"

LAYOUTS = {
    "adapted": Layout(Adapted, ADAPTED),
    "adapted_tasks": Layout(AdaptedTasks, ADAPTED_TASKS),
    "task_models": Layout(TaskModels, "intercept:M coef:M,k errors lam:M gamma:M linf_bound:M converged"),
    "task_errors": Layout(TaskErrors, "variation noise:M gains:M,_,K bias:M,K"),
    "similar_adapted": Layout(SimilarAdapted, f"{ADAPTED} found"),
    "similar_adapted_tasks": Layout(SimilarAdaptedTasks, f"{ADAPTED_TASKS} found"),
    "resemblance": Layout(
        Resemblance,
        "scaling family mean:M,width axes:M,axes,width extra:M,axes outside:M noise:M noise_df:M similar:M,T unlike:M",
    ),
    "sample": Layout(Sample, "label n census rows contradicted"),
    "task_model": Layout(
        TaskModel, "intercept coef:k centre:k covariance:K,K variation lam gamma linf_bound converged"
    ),
}

_ADAPTED_IN_2 = "adapted adapted_tasks random_adapted random_adapted_tasks spats_adapted"
ADDED_IN_3: dict[str, dict[str, object]] = {kind: {"task_noise": None} for kind in _ADAPTED_IN_2.split()}
ADDED_IN_3["sample"] = {"contradicted": ()}
