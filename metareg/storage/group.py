"""The saved records of ``fit_group``."""

from metareg.models.group.solve import GroupEstimate, GroupFitted, GroupSpec, GroupTuning
from metareg.storage.fitted import FITTED, PENALISED
from metareg.storage.layout import Layout
from metareg.storage.sparse import SPARSE_MEMBERS

LAYOUTS = {
    "group": Layout(GroupFitted, FITTED, SPARSE_MEMBERS),
    "group_estimate": Layout(GroupEstimate, "solved linear shared:k,T lam_sparse explained tuning"),
    "group_spec": Layout(GroupSpec, f"{PENALISED} penalty lam lam_sparse"),
    "group_tuning": Layout(GroupTuning, "lams:P,L ratios:P mean:P,L error:P,L path step n_folds index:m sizes:_,m"),
}
