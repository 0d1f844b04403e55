"""The saved records of ``fit_group``."""

from metareg.models.group.fitted import GroupFitted, LogisticGroupFitted, WhitenedGroupFitted
from metareg.models.group.levels import Levels
from metareg.models.group.solve import GroupEstimate, GroupTuning
from metareg.models.group.spec import GroupSpec
from metareg.storage.layout import Layout
from metareg.storage.records.every_model import FITTED, PENALISED
from metareg.storage.records.selection import SPARSE_MEMBERS

_MEMBERS = f"{SPARSE_MEMBERS} evidence"

LAYOUTS = {
    "group": Layout(GroupFitted, FITTED, _MEMBERS),
    "group_whitened": Layout(WhitenedGroupFitted, FITTED, _MEMBERS),
    "group_logistic": Layout(LogisticGroupFitted, FITTED, f"{_MEMBERS} mixed separating"),
    "group_estimate": Layout(GroupEstimate, "solved linear shared:k,T lam_sparse explained tuning level levels"),
    "group_levels": Layout(Levels, "variance sigma icc converged"),
    "group_spec": Layout(GroupSpec, f"{PENALISED} penalty lam lam_sparse select"),
    "group_tuning": Layout(GroupTuning, "lams:P,L ratios:P mean:P,L error:P,L path step n_folds index:m sizes:_,m"),
}

ADDED_IN_2 = {"group_estimate": {"level": None, "levels": None}, "group_spec": {"select": "columns"}}
