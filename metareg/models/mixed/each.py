"""One mixed model without a penalty for each of many responses, which share all that does not depend on them."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from metareg._runtime import Runner
from metareg._types import Bools, Floats, Ints
from metareg._words import clip
from metareg.design.arrays import Design
from metareg.design.formula.response import check_range
from metareg.design.prepare import prepare
from metareg.design.schema import Schema, usable_rows
from metareg.design.spread import LARGEST, NoVariation
from metareg.design.syntax import quote
from metareg.design.table.columns import Table
from metareg.errors import DataError, MetaregWarning
from metareg.inference.refit import t_quantile, t_tail
from metareg.mixed.fitting import is_stackable
from metareg.mixed.model import coefficient_df
from metareg.models.mixed.fitted import NEARLY_FLAT, MixedFitted
from metareg.models.mixed.solve import MixedSpec, mixed_rows, pattern_of
from metareg.solvers.mixed.gaussian import CLOSE_ENOUGH, solve_responses

_AT_ONCE = 200  # responses; their cross-products with each other are waste, and grow as the square of this
_MOST_CELLS = 2_000_000


class Figures(NamedTuple):
    """Of some responses whose models have the same terms. Each array has a row for each."""

    places: Ints  # among all the responses
    terms: list[Any]
    n: int
    estimate: Floats
    error: Floats
    df: Floats
    sigma: Floats
    loglik: Floats
    singular: Bools
    converged: Bools
    warned: Bools


@dataclass(frozen=True, eq=False)
class Screen:
    """``rest`` holds the columns of the right-hand side ``text``, and ``responses`` those called ``names``."""

    spec: MixedSpec
    text: str
    task: str | None
    rest: pd.DataFrame
    responses: Table
    names: list[str]

    def alone(self, name: str) -> tuple[str, pd.DataFrame]:
        """The formula and data of one response's own fit."""
        data = self.rest.copy(deep=False)
        data[name] = self.responses.column(name).array
        return f"{quote(name)} {self.text}", data

    def prepared(self, name: str) -> tuple[Table, Design]:
        formula, data = self.alone(name)
        return prepare(self.spec.request(formula, data, self.task), data)

    def alike(self) -> Iterator[list[str]]:
        """Sets of responses that can share a design: numbers that are missing in the same rows."""
        table, sets = self.responses, dict[bytes, list[str]]()
        for name, gaps in zip(table.names, np.packbits(np.isnan(table.block.T), axis=1), strict=True):
            sets.setdefault(gaps.tobytes(), []).append(name)
        yield from sets.values()
        yield from ([name] for name in table.others)


@dataclass(frozen=True, eq=False)
class Screened:
    source: Screen
    schema: Schema  # of the first response that was fitted
    parts: list[Figures]

    @classmethod
    def of(cls, source: Screen, runner: Runner, warns: Callable[[MixedFitted], bool]) -> "Screened":
        """``warns`` says whether ``fit_mixed`` would warn of a fit, apart from its convergence."""
        work = _Work(source, {name: at for at, name in enumerate(source.names)}, warns)
        found: list[tuple[Schema, list[Figures]]] = []
        for names in source.alike():
            with warnings.catch_warnings():
                if found:  # the right-hand side's have been given
                    warnings.simplefilter("ignore", MetaregWarning)
                found += work.fit_alike(names, runner)
        if not found:
            raise DataError("No response varies, so there is nothing to explain.")
        return cls(source, found[0][0], [part for _, parts in found for part in parts])

    @property
    def places(self) -> Ints:
        """Of the responses that were fitted."""
        return np.sort(np.concatenate([part.places for part in self.parts]))

    @property
    def skipped(self) -> list[str]:
        return np.delete(np.array(self.source.names, dtype=object), self.places).tolist()

    def _table(self, columns: Callable[[Figures], dict[str, Any]]) -> dict[str, Any]:
        """The parts' columns in order of response, which is the first of them, as a place."""
        each = [columns(part) for part in self.parts]
        whole = {name: np.concatenate([np.ravel(one[name]) for one in each]) for name in each[0]}
        order = np.argsort(whole["response"], kind="stable")
        return {name: values[order] for name, values in whole.items()}

    def tidy(self, labels: pd.Index, level: float) -> pd.DataFrame:
        """q-values are Benjamini and Hochberg's, over the responses within each term."""
        from scipy.stats import false_discovery_control

        terms = {term: at for at, term in enumerate(dict.fromkeys(term for part in self.parts for term in part.terms))}
        table = self._table(
            lambda part: {
                "response": np.repeat(part.places, len(part.terms)),
                "term": np.tile(np.array([terms[term] for term in part.terms], dtype=int), len(part.places)),
                "estimate": part.estimate,
                "std_error": part.error,
                "df": part.df,
            }
        )
        estimate, error, df = table["estimate"], table["std_error"], table.pop("df")
        p, q, half = t_tail(estimate, error, df), np.full(len(df), np.nan), error * t_quantile((1 + level) / 2, df)
        for term in terms.values():
            if (tested := (table["term"] == term) & ~np.isnan(p)).any():
                q[tested] = false_discovery_control(p[tested])
        with np.errstate(divide="ignore", invalid="ignore"):
            tests = {"statistic": estimate / error, "df": df, "p_value": p, "q_value": q}
        names = {"response": labels[table["response"]], "term": pd.Index(list(terms))[table["term"]]}
        return pd.DataFrame(table | names | tests | {"lower": estimate - half, "upper": estimate + half})

    def glance(self, labels: pd.Index) -> pd.DataFrame:
        table = self._table(
            lambda part: (
                {"response": part.places, "n": np.full(len(part.places), part.n)}
                | {name: getattr(part, name) for name in ("sigma", "loglik", "singular", "converged", "warned")}
            )
        )
        return pd.DataFrame(table | {"response": labels[table["response"]]})


@dataclass(frozen=True, eq=False)
class _Work:
    source: Screen
    place: dict[str, int]
    warns: Callable[[MixedFitted], bool]

    def fit_alike(self, names: list[str], runner: Runner) -> list[tuple[Schema, list[Figures]]]:
        """The first that varies is fitted as ``fit_mixed`` would, with every check, and lends the rest its design."""
        for at, name in enumerate(names):  # noqa: B007
            if (first := self._fit(name)) is not None:
                break
        else:
            return []
        parts, rest = [self._figures(name, first)], names[at + 1 :]
        if not rest:
            return [(first.schema, parts)]
        design, used = first.design, usable_rows(first.own_table(), first.schema.roles)[0]
        plain = (first.spec.noise, first.spec.errors) == ("common", "model")
        together = plain and is_stackable(first.mixed, mixed_rows(design))
        size = max(1, min(_AT_ONCE, _MOST_CELLS // len(used))) if together else 1

        def job(start: int) -> list[Figures]:
            some = rest[start : start + size]
            Y = self.source.responses.columns(some)[used]
            return self._together(first, some, Y) if size > 1 else self._apart(design, some, Y)

        found = runner.map(job, range(0, len(rest), size), "Responses")
        return [(first.schema, parts + [part for some in found for part in some])]

    def _fit(self, name: str, design: Design | None = None) -> MixedFitted | None:
        """None for a response without variation."""
        try:
            table, design = self.source.prepared(name) if design is None else (None, design)
            return MixedFitted.of(design, self.source.spec, table)
        except NoVariation:
            return None
        except DataError as error:
            raise type(error)(f"For the response {clip(name)!r}: {error}") from None

    def _figures(self, name: str, fit: MixedFitted) -> Figures:
        model, kept, (error, df, _) = fit.mixed, ~fit.mixed.aliased, fit.tests
        singular = any(each.rank < len(each.covariance) for each in model.components)
        tests: list[Any] = [values[None, kept] for values in (model.coef, error, df)]
        figures = (model.sigma if model.family.linear else np.nan, model.loglik, singular, model.converged)
        own = (np.array([value]) for value in (*figures, self.warns(fit)))
        return Figures(np.array([self.place[name]]), _terms(fit), model.n_rows, *tests, *own)

    def _apart(self, design: Design, names: list[str], Y: Floats) -> list[Figures]:
        """One whose values the design's own checks would question gets a design of its own, and so their message."""
        pairs = zip(names, Y.T, _are_plain(design, Y), strict=True)
        fits = {name: self._fit(name, replace(design, y=y.copy()) if plain else None) for name, y, plain in pairs}
        return [self._figures(name, fit) for name, fit in fits.items() if fit is not None]

    def _together(self, first: MixedFitted, names: list[str], Y: Floats) -> list[Figures]:
        design, rows, pattern = first.design, mixed_rows(first.design), pattern_of(first.schema)
        net = Y if design.offset is None else Y - design.offset[:, None]
        with np.errstate(invalid="ignore"):
            plain = _are_plain(design, Y) & (np.ptp(net, axis=0) > NEARLY_FLAT * np.abs(net).max(axis=0))
        parts = self._apart(design, [names[j] for j in np.flatnonzero(~plain)], Y[:, ~plain])
        if not plain.any():
            return parts
        sums, p = rows.sums_of(Y[:, plain]), rows.X.shape[1]
        best, (coef, root, spread, _, sigma), aliased = solve_responses(sums, p, pattern, first.spec.reml)
        error = np.linalg.norm(root[:, ~aliased], axis=2)
        df = coefficient_df(spread.diagonal(axis1=2, axis2=3)[:, :, ~aliased], error)
        places = np.array([self.place[name] for name in names])[plain]
        state = best.rank < pattern.n_columns, best.gap <= CLOSE_ENOUGH, np.zeros(len(places), dtype=bool)
        figures = coef[:, ~aliased], error, df, sigma, -best.deviance / 2
        return [*parts, Figures(places, _terms(first), first.mixed.n_rows, *figures, *state)]


def _terms(fit: MixedFitted) -> list[Any]:
    return [*fit.part.fixed_names[: fit.first], *fit.schema.names[fit.used]]


def _are_plain(design: Design, Y: Floats) -> Bools:
    """Whether each column would pass as the design's response."""
    reach, schema = np.abs(Y).max(axis=0), design.schema
    plain = (reach < LARGEST) & (reach > 1 / LARGEST)
    for j in np.flatnonzero(plain & (not schema.distribution.linear)):
        try:
            check_range(schema.distribution, Y[:, j], "", design.index, schema.roles.weights is not None)
        except DataError:
            plain[j] = False
    return plain
