"""The saved records of a design."""

from metareg.design.formula.recipe import Product, RandomTerms, Recipe, Variable
from metareg.design.levels import Levels
from metareg.design.noise_coding import NoiseCoding
from metareg.design.remarks.findings import Remark
from metareg.design.schema import Census, Roles, Schema
from metareg.design.spread import Spread
from metareg.design.table.columns import Table
from metareg.storage.layout import Layout

LAYOUTS = {
    "census": Layout(Census, "given missing zero_weight lost_tasks"),
    "levels": Layout(Levels, "columns labels:_ sizes:_"),
    "noise_coding": Layout(NoiseCoding, "centre:_ unit signed dates"),
    "product": Layout(Product, "term start variables full"),
    "random_terms": Layout(RandomTerms, "names:_ blocks columns:_ variables products"),
    "recipe": Layout(
        Recipe,
        "response response_name classes names:p plain plain_at:_ variables products n_features numeric memories "
        "offsets random others noise",
    ),
    "remark": Layout(Remark, "kind finding advice"),
    "roles": Layout(Roles, "task weights folds trials task_parts others serial"),
    "schema": Layout(
        Schema,
        "recipe roles intercept keep:_ task_labels:T sizes:T mean_weight census columns removed sparse "
        "family layer remarks others nesting noise",
    ),
    "spread": Layout(Spread, "mean:p sd:p free:p flat:p twins"),
    "table": Layout(Table, "index:n names block:n,_ others features:n,_"),
    "variable": Layout(Variable, "text levels contrast reference"),
}

ADDED_IN_2 = {
    "recipe": {"offsets": (), "random": None},
    "roles": {"trials": None},
    "schema": {"family": "gaussian", "layer": None, "remarks": ()},
}
ADDED_IN_3 = {
    "recipe": {"others": (), "noise": None},
    "roles": {"task_parts": (), "others": (), "serial": None},
    "schema": {"others": (), "nesting": (), "noise": None},
}
