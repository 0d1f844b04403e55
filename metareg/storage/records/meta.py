"""The saved records of ``fit_meta``."""

from metareg.models.meta.effects import Effects
from metareg.models.meta.estimate import MetaEstimate, MetaTuning
from metareg.models.meta.fitted import MetaFitted
from metareg.models.meta.likelihood import FreeLevelsFitted, LikelihoodFitted
from metareg.models.meta.spec import MetaSpec
from metareg.storage.layout import Layout
from metareg.storage.records.every_model import FITTED, PENALISED
from metareg.storage.records.selection import SPARSE_MEMBERS

_META = f"{SPARSE_MEMBERS} witness refit_vcov:_,_ in_sample"
_LIKELIHOOD = f"{_META} linf_bound loss_noise vcov:_,_ mixed overdispersion task_variation confounded:_ r_squared:_"

LAYOUTS = {
    "meta_likelihood": Layout(LikelihoodFitted, FITTED, _LIKELIHOOD),
    "meta_free_levels": Layout(FreeLevelsFitted, FITTED, _LIKELIHOOD),
    "meta_effects": Layout(Effects, "pattern named slopes:s centre:s scale:s"),
    "meta": Layout(MetaFitted, FITTED, f"{_META} linear"),
    "meta_estimate": Layout(MetaEstimate, "solved index:k coef:k explained tuning effects levels:_ covariance:_,_"),
    "meta_spec": Layout(MetaSpec, f"{PENALISED} lam select l1_ratio penalty_factor errors slopes"),
    "meta_tuning": Layout(MetaTuning, "lams:L index:m coef:L,m curve:L curve_error:L fold_kind n_folds factor:m"),
}

ADDED_IN_2 = {
    "meta_estimate": {"effects": None, "levels": None, "covariance": None},
    "meta_spec": {"select": "columns", "l1_ratio": 1.0, "penalty_factor": None, "errors": "task"},
}
ADDED_IN_3 = {"meta_spec": {"slopes": "shared"}, "meta_tuning": {"factor": None}}
