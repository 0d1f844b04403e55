"""The saved records of every model."""

from metareg.inference.noise_levels import Measured, NoiseLevels
from metareg.models.fitted import Linear, Solved
from metareg.models.omitted import Omitted
from metareg.models.spec import Call
from metareg.models.task_noise import TaskNoise
from metareg.storage.layout import Layout

FITTED = "schema spec estimate table task_noise"
PENALISED = "weights family layer noise serial intercept standardize folds keep tol seed n_jobs progress"

LAYOUTS = {
    "call": Layout(Call, "function formula task shown software"),
    "linear": Layout(Linear, "index:k common:k by_task:k,T intercepts:T"),
    "noise_levels": Layout(NoiseLevels, "squares:_ df:_ prior prior_df"),
    "noise_measured": Layout(Measured, "levels coef:measured departures:measured lost:measured"),
    "task_noise": Layout(TaskNoise, "index:measured own weighting mean_weight"),
    "omitted": Layout(Omitted, "share n_levels column traits holds_tasks"),
    "solved": Layout(Solved, "lam objective gap converged"),
}

ADDED_IN_2 = {f"{model}_spec": {"family": "gaussian", "layer": None} for model in ("meta", "group", "spats")}
ADDED_IN_3 = {f"{model}_spec": {"noise": "common", "serial": None} for model in ("meta", "group", "spats", "mixed")}
_FITS_IN_2 = "meta meta_likelihood meta_free_levels group group_whitened group_logistic spats mixed"
ADDED_IN_3 |= {kind: {"task_noise": None} for kind in _FITS_IN_2.split()}
