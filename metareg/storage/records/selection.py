"""The saved records of the models that select predictors."""

from metareg.inference.incoherence import Incoherence
from metareg.inference.refit import Refit
from metareg.inference.shrinkage.spread import Variation
from metareg.storage.layout import Layout

SPARSE_MEMBERS = "spread incoherence refit variation common_intercept relations cancelling"

LAYOUTS = {
    "incoherence": Layout(Incoherence, "gamma least_eigenvalue rivals:r sums:r partners:r correlations:r"),
    "refit": Layout(Refit, "estimate:k error:k df inverse:k,k rank own_df:k leader:k leader_share:k unaided:k"),
    "variation": Layout(Variation, "centre:k noise noise_spread variances:K unsure:K,K task_df row_df p_values:K"),
}

ADDED_IN_2 = {
    "refit": {"own_df": None, "leader": None, "leader_share": None, "unaided": None},
    "variation": {"p_values": None},
}
