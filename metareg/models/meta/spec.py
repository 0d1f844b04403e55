"""``fit_meta``'s own options, and the penalty that they make on a design."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from metareg._checks import between, one_of, positive
from metareg._types import Bools, Ints
from metareg._words import clip, suggestion
from metareg.design.prepare import Request
from metareg.design.schema import Schema
from metareg.errors import OptionError
from metareg.models.pooling import term_blocks
from metareg.models.spec import CV_RULES, PenalisedSpec, option
from metareg.solvers.penalty import Penalty

# By chance alone, the best k of p columns take about 2k log(p/k) rows' worth of the noise. This share of it matters.
_MOST_TAKEN = 0.1


def _l1_ratio(name: str, value: Any) -> float:
    if between(name, value, 0, 1) == 0:
        raise OptionError("l1_ratio=0 is a ridge, which selects nothing. Use a small ratio, such as 0.05.")
    return float(value)


def _multipliers(name: str, value: Any) -> dict[str, float]:
    if not isinstance(value, Mapping | pd.Series):
        raise OptionError(
            f'{name} must map terms to multipliers, as in {{"age": 0.5}}, and not be a {type(value).__name__}.'
        )
    return {
        str(term): np.inf
        if isinstance(size, float) and size == np.inf
        else between(f"{name}[{term!r}]", size, 0, np.inf)
        for term, size in value.items()
    }


@dataclass(frozen=True, kw_only=True)
class MetaSpec(PenalisedSpec):
    lam: float | str = option("auto", positive, rules=("auto", *CV_RULES, "theory"))
    select: str = option("columns", one_of, choices=("columns", "terms"))
    l1_ratio: float = option(1.0, _l1_ratio)
    penalty_factor: Mapping[str, float] | None = option(None, _multipliers)
    errors: str = option("task", one_of, choices=("task", "model"))
    slopes: str = option("shared", one_of, choices=("shared", "each", "correlated"))

    def request(self, formula: Any, header: Any, task: Any, **more: Any) -> Request:
        if self.slopes == "shared":
            return super().request(formula, header, task, **more)
        request = PenalisedSpec.request(
            replace(self, intercept=self.intercept or "random"), formula, header, task, **more
        )
        if not request.intercept.random or any(bar.terms for bar in request.formula.bars_on(request.roles.groups[0])):
            raise OptionError(
                f'slopes="{self.slopes}" gives the selected slopes variances beside a random intercept. Write '
                f"(1 | {clip(request.roles.task, 30)}) as the task's only bar term, or leave slopes out."
            )
        return request

    @property
    def unpenalised(self) -> tuple[str, ...]:
        return (*self.keep, *(term for term, size in (self.penalty_factor or {}).items() if size == 0))

    def fixed_lam(self, schema: Schema) -> float:
        """Where no rule has to search for it."""
        if self.lam == "theory":
            return float(np.sqrt(np.log(max(len(schema.names), 2)) / schema.n))
        return float(self.lam)


def fixed_slopes(schema: Schema, spec: MetaSpec) -> Bools:
    """The columns of whole terms. Were their slopes to vary by task one by one, the fit would depend on contrasts."""
    fixed = np.zeros(len(schema.names), dtype=bool)
    for block in term_blocks(schema) if spec.select == "terms" else ():
        fixed[block.columns] = True
    return fixed


def fits_the_noise(schema: Schema, spec: MetaSpec, selected: Ints) -> bool:
    """Whether a search was so wide that its residuals hide the noise. The default rule charges for that."""
    k, p = len(selected), len(schema.names)
    wide = spec.lam != "auto" and schema.distribution.linear and p > schema.n_free
    return bool(wide and k and 2 * k * np.log(p / k) > _MOST_TAKEN * schema.n_free)


def penalty_of(schema: Schema, spec: MetaSpec) -> Penalty:
    blocks = term_blocks(schema) if spec.select == "terms" else ()
    if not spec.penalty_factor:
        return Penalty(None, spec.l1_ratio, blocks)
    recipe = schema.recipe
    names, terms = recipe.names.astype(str), recipe.terms.astype(str)
    single = {name: [at] for at, name in enumerate(names)}
    factor = np.ones(len(names))
    for entry, size in spec.penalty_factor.items():
        columns = single.get(entry) or np.flatnonzero(terms == entry)
        if not len(columns) and size:
            hint = suggestion(entry, terms.unique().tolist())
            raise OptionError(f"penalty_factor names {clip(entry)!r}, which is not a term of the formula.{hint}")
        factor[columns] = size or 1.0  # a term at 0 is among the kept ones
    factor = factor if schema.subset is None else factor[schema.subset]
    for block in blocks:
        if (factor[block.columns] != factor[block.columns[0]]).any():
            term = clip(schema.terms[block.columns[0]])
            raise OptionError(
                f'Under select="terms" {term} enters whole, so give penalty_factor one multiplier for it.'
            )
    return Penalty(factor, spec.l1_ratio, blocks)
