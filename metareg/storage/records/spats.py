"""The saved records of ``fit_spats``."""

from metareg.inference.relations.differences import Differences, Strengths
from metareg.inference.relations.links import Relations
from metareg.inference.relations.new_task import TaskPrior
from metareg.models.spats.adapt import SpatsAdapted
from metareg.models.spats.features import Expansion, Features
from metareg.models.spats.findings import Findings, Settings
from metareg.models.spats.fitted import SpatsFitted
from metareg.models.spats.levels import LevelVariance
from metareg.models.spats.solve import SpatsEstimate
from metareg.models.spats.spec import SpatsSpec
from metareg.storage.layout import Layout
from metareg.storage.records.every_model import FITTED, PENALISED
from metareg.storage.records.new_task import ADAPTED
from metareg.tuning.spats import SpatsTuning

LAYOUTS = {
    "spats": Layout(SpatsFitted, FITTED, "spread"),
    "spats_adapted": Layout(SpatsAdapted, f"{ADAPTED} features expansions kernel"),
    "spats_differences": Layout(Differences, "p_value upper strengths"),
    "spats_estimate": Layout(
        SpatsEstimate, "findings features linear expansion common_intercept levels:T prior explained auc random"
    ),
    "spats_expansion": Layout(Expansion, "rows:_,_ coef:_,_"),
    "spats_features": Layout(Features, "columns:f scale:f centre:f spread"),
    "spats_findings": Layout(Findings, "solved settings relations tuning differences tested"),
    "spats_level_variance": Layout(LevelVariance, "variance sigma"),
    "spats_prior": Layout(TaskPrior, "noise level isotropic"),
    "spats_relations": Layout(Relations, "omega:T,T precision:T,T cosines:T,T p_values:T,T sizes:T common_share"),
    "spats_settings": Layout(Settings, "structure sparsity clusters lam_common lam_tuned candidates"),
    "spats_spec": Layout(SpatsSpec, f"{PENALISED} lam sparsity common structure kernel lam_common clusters"),
    "spats_strengths": Layout(Strengths, "multiples:T reversed:T p_value upper alone"),
    "spats_tuning": Layout(
        SpatsTuning, "lams:S mean:C,S error:C,S candidate steps:C ridges:S gain gain_error n_folds aucs"
    ),
}

ADDED_IN_2 = {"spats_estimate": {"random": None}, "spats_findings": {"differences": None, "tested": True}}
