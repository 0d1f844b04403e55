"""Saving and loading fits."""

from typing import Any

from metareg._atomic import PathLike
from metareg.design.recipe import Product, Recipe, Variable
from metareg.design.schema import Census, Roles, Schema
from metareg.design.spread import Spread
from metareg.design.table import Table
from metareg.inference.incoherence import Incoherence
from metareg.inference.novel import TaskModel
from metareg.inference.refit import Refit
from metareg.inference.relations import Relations
from metareg.inference.relations_novel import TaskPrior
from metareg.inference.variation import Variation
from metareg.models.group.solve import GroupModel, GroupTuning
from metareg.models.meta.solve import MetaSolution, MetaTuning
from metareg.models.options import Call
from metareg.models.spats.features import Expansion, Features
from metareg.models.spats.novel import SpatsNovelFit
from metareg.models.spats.solve import Findings, Settings, SpatsModel
from metareg.models.spats.support import SupportRelations
from metareg.results.fit import Linear, Solved
from metareg.results.group import GroupFit
from metareg.results.meta import MetaFit
from metareg.results.novel import NovelFit, Sample
from metareg.results.predictor import Predictor
from metareg.results.spats import SpatsFit
from metareg.storage.archive import damaged, read_archive, write_archive
from metareg.tuning import spats

# Everything that a file may hold. These names and the classes' field names are the format: changing one
# takes a new format version and a migration, which the files in tests/fixtures enforce.
RECORDS: dict[str, type] = {
    "call": Call,
    "census": Census,
    "group_fit": GroupFit,
    "group_model": GroupModel,
    "group_tuning": GroupTuning,
    "incoherence": Incoherence,
    "linear": Linear,
    "meta_fit": MetaFit,
    "meta_solution": MetaSolution,
    "meta_tuning": MetaTuning,
    "novel_fit": NovelFit,
    "product": Product,
    "recipe": Recipe,
    "refit": Refit,
    "roles": Roles,
    "sample": Sample,
    "schema": Schema,
    "solved": Solved,
    "spats_expansion": Expansion,
    "spats_features": Features,
    "spats_findings": Findings,
    "spats_fit": SpatsFit,
    "spats_model": SpatsModel,
    "spats_novel_fit": SpatsNovelFit,
    "spats_on_support": SupportRelations,
    "spats_prior": TaskPrior,
    "spats_relations": Relations,
    "spats_settings": Settings,
    "spats_tuning": spats.SpatsTuning,
    "spread": Spread,
    "table": Table,
    "task_model": TaskModel,
    "variable": Variable,
    "variation": Variation,
}


def save(fit: Predictor, path: PathLike) -> None:
    write_archive(fit, path, RECORDS)


def load(path: PathLike) -> Any:
    """Read a fit that ``fit.save`` wrote, in this release or an earlier one. No code in the file is run."""
    fit = read_archive(path, RECORDS)
    try:
        fit.support  # noqa: B018
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise damaged(path, error) from None
    return fit
