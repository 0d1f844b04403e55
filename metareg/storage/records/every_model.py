"""The saved records of every model."""

from metareg.models.fitted import Linear, Solved
from metareg.models.spec import Call
from metareg.storage.layout import Layout

FITTED = "schema spec estimate table"
PENALISED = "weights family layer noise intercept standardize folds keep tol seed n_jobs progress"

LAYOUTS = {
    "call": Layout(Call, "function formula task shown software"),
    "linear": Layout(Linear, "index:k common:k by_task:k,T intercepts:T"),
    "solved": Layout(Solved, "lam objective gap converged"),
}

ADDED_IN_2 = {f"{model}_spec": {"family": "gaussian", "layer": None} for model in ("meta", "group", "spats")}
ADDED_IN_3 = {f"{model}_spec": {"noise": "common"} for model in ("meta", "group", "spats", "mixed")}
