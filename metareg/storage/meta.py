"""The saved records of ``fit_meta``."""

from metareg.models.meta.fitted import MetaFitted
from metareg.models.meta.solve import MetaEstimate, MetaSpec, MetaTuning
from metareg.storage.fitted import FITTED, PENALISED
from metareg.storage.layout import Layout
from metareg.storage.sparse import SPARSE_MEMBERS

LAYOUTS = {
    "meta": Layout(MetaFitted, FITTED, f"{SPARSE_MEMBERS} linear witness"),
    "meta_estimate": Layout(MetaEstimate, "solved index:k coef:k explained tuning"),
    "meta_spec": Layout(MetaSpec, f"{PENALISED} lam"),
    "meta_tuning": Layout(MetaTuning, "lams:L index:m coef:L,m curve:L curve_error:L fold_kind n_folds"),
}
