"""The saved records of a design."""

from metareg.design.recipe import Product, Recipe, Variable
from metareg.design.schema import Census, Roles, Schema
from metareg.design.spread import Spread
from metareg.design.table import Table
from metareg.storage.layout import Layout

LAYOUTS = {
    "census": Layout(Census, "given missing zero_weight lost_tasks"),
    "product": Layout(Product, "term start variables full"),
    "recipe": Layout(
        Recipe, "response response_name classes names:p plain plain_at:_ variables products n_features numeric memories"
    ),
    "roles": Layout(Roles, "task weights folds"),
    "schema": Layout(
        Schema, "recipe roles intercept keep:_ task_labels:T sizes:T mean_weight census columns removed sparse"
    ),
    "spread": Layout(Spread, "mean:p sd:p free:p flat:p twins"),
    "table": Layout(Table, "index:n names block:n,_ others features:n,_"),
    "variable": Layout(Variable, "text levels contrast reference"),
}
