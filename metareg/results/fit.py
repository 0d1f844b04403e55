"""The members that every model's fit has."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from metareg._atomic import PathLike
from metareg._lazy import lazy, stored
from metareg._types import Floats, Ints
from metareg._words import clip, listing
from metareg.design.formula import parse_formula, updated
from metareg.design.prepare import redesign
from metareg.design.schema import Design, Schema, usable_rows
from metareg.design.spread import Spread, measure
from metareg.design.table import Table, column_names
from metareg.errors import ConvergenceWarning, DataError, OptionError
from metareg.models.options import Call, flag, one_of, runner, whole
from metareg.models.options import fraction as proportion
from metareg.report.page import write_page
from metareg.results.predictor import Predictor, linear


@dataclass(frozen=True)
class Solved:
    """What was solved, and how well. ``gap`` is None where the problem is not convex."""

    lam: float
    objective: float
    gap: float | None
    converged: bool


@dataclass(frozen=True)
class Linear:
    """A model's coefficients on the design's columns ``index``, in the data's units."""

    index: Ints
    common: Floats
    by_task: Floats
    intercepts: Floats


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Predictor):
    """A fitted model, which is its own summary. A subclass adds its solution as further fields."""

    _table: Table | None
    _solved: Solved
    _stored: dict[str, Any] = field(default_factory=dict, kw_only=True)

    _function: ClassVar[Callable[..., Any]]

    @classmethod
    def _make(cls, call: Call, design: Design, table: Table, solved: Solved, *solution: Any) -> Self:
        fit = cls(call, design.schema, table, solved, *solution)
        fit.__dict__["_design"] = design
        warn_unless_converged(solved, call.options["tol"], stacklevel=4)
        return fit

    @property
    def _linear(self) -> Linear:
        raise NotImplementedError

    @property
    def _common(self) -> tuple[Ints, Floats]:
        """The support and its common coefficients."""
        return self._linear.index, self._linear.common

    def _own_table(self) -> Table:
        if self._table is None:
            raise OptionError(
                "This needs the training rows, and the fit holds none: it was saved with data=False, or "
                "fitted to a Dask DataFrame. Pass the rows to predict, augment or update(data=...)."
            )
        return self._table

    @lazy
    def _design(self) -> Design:
        return redesign(self._schema, self._own_table())

    @stored
    def _spread(self) -> Spread:
        return self._design.spread

    def _without_rows(self) -> Self:
        self._describe(True)  # for the members that only the report uses
        return replace(self, _table=None, _stored=dict(self._stored))

    def _store(self) -> None:
        """Compute every stored member that predicting, adapting and printing use."""
        self._linear, self._spread  # noqa: B018
        self._describe(False)

    @property
    def support(self) -> list[Any]:
        """The names of the predictors in the model, in the formula's order."""
        return self._schema.names[self._common[0]].tolist()

    @property
    def coef(self) -> pd.Series:
        """The common coefficients of all predictors, in the data's units."""
        return self._by_predictor(*self._common)

    @property
    def task_coef(self) -> pd.DataFrame:
        """Predictors by tasks."""
        names, tasks = self._schema.names, self._schema.task_labels
        full = np.zeros((len(names), len(tasks)))
        full[self._linear.index] = self._linear.by_task
        return pd.DataFrame(full, names.copy(), tasks.copy(), copy=False)

    @property
    def intercepts(self) -> pd.Series:
        return pd.Series(self._linear.intercepts, self._schema.task_labels.copy(), name="intercept", copy=True)

    @property
    def gamma(self) -> float | None:
        """The support's incoherence: above 0, no other predictor can stand in for it."""
        return None

    @property
    def linf_bound(self) -> float | None:
        """The theorem's bound on the largest error in ``coef``, on the fitted scale."""
        return None

    @property
    def linf_radius(self) -> float | None:
        """A 95% limit from the data on the largest error in ``coef``, on the fitted scale, given the support."""
        return None

    @property
    def lam(self) -> float:
        return self._solved.lam

    @property
    def objective(self) -> float:
        return self._solved.objective

    @property
    def gap(self) -> float | None:
        """The duality gap, as a share of the objective with all penalised coefficients at zero."""
        return self._solved.gap

    @property
    def converged(self) -> bool:
        return self._solved.converged

    @lazy
    def _fitted(self) -> Floats:
        return self._scores(self._design.X, self._design.tasks)

    @property
    def fitted(self) -> pd.Series:
        """For the rows that were used, each from its own task's model."""
        return pd.Series(self._fitted, self._design.index.copy(), name="fit", copy=True)

    @property
    def residuals(self) -> pd.Series:
        return pd.Series(self._design.y - self._fitted, self._design.index.copy(), name="residual")

    def _scores(self, X: Any, tasks: Ints | None) -> Floats:
        model = self._linear
        if tasks is None:
            return self._common_intercept + linear(X, model.index, model.common)
        return model.intercepts[tasks] + linear(X, model.index, model.by_task, tasks)

    @property
    def _common_intercept(self) -> float:
        return float(self._linear.intercepts.mean())

    def predict(
        self,
        data: pd.DataFrame | None = None,
        *,
        level: str = "task",
        interval: str | bool | None = None,
        confidence: float = 0.95,
        type: str = "score",
        features: Any = None,
    ) -> Any:
        """A Series on ``data``'s index, from each row's task; ``level="common"`` ignores tasks.

        ``interval="prediction"`` (for a row) or ``"confidence"`` (for its mean) gives a DataFrame of
        ``fit``, ``lower`` and ``upper``. ``type="class"`` gives a two-level response's classes.
        """
        by_task = one_of("level", level, ("task", "common")) == "task"
        if data is None:
            X, index, tasks = self._design.X, self._design.index, self._design.tasks if by_task else None
        else:
            X, index = self._rows(data, features), data.index
            tasks = self._schema.known_tasks(data) if by_task else None
        return self._predict(X, tasks, index.copy(), interval, confidence, type)

    def augment(self, data: pd.DataFrame | None = None, *, level: str = "task", features: Any = None) -> pd.DataFrame:
        """``data``, by default the training rows, with ``fitted`` and, given the response, ``residual``."""
        if data is None:
            table = self._own_table()
            rows = table.take(usable_rows(table, self._schema.roles)[0])
            data, features = self._schema.frame(rows), rows.features
        return self._augment(data, self.predict(data, level=level, features=features))

    def _limits(self, level: float) -> tuple[Floats, Floats, Floats]:
        """The support's standard errors, lower limits and upper limits; NaN where the model gives none."""
        none = np.full(len(self._common[0]), np.nan)
        return none, none, none

    def confint(self, level: float = 0.95) -> pd.DataFrame:
        """``lower`` and ``upper`` limits for the support's common coefficients, given the support."""
        _, lower, upper = self._limits(proportion("level", level))
        return pd.DataFrame({"lower": lower, "upper": upper}, self._schema.names[self._common[0]])

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """A row for each term of the support, in the data's units."""
        index, estimate = self._common
        error, lower, upper = self._limits(proportion("level", level))
        columns = {"estimate": estimate, "std_error": error, "lower": lower, "upper": upper}
        return pd.DataFrame({"term": self._schema.names[index], **columns, **self._tidy_extras()})

    def _tidy_extras(self) -> dict[str, Any]:
        return {}

    def glance(self) -> pd.DataFrame:
        """One row that describes the fit."""
        schema = self._schema
        figures = {
            name: getattr(self, name) for name in ("lam", "objective", "gap", "gamma", "linf_bound", "linf_radius")
        }
        row = {
            "model": self._call.function.removeprefix("fit_"),
            "n": schema.n,
            "n_dropped": schema.census.given - schema.n,
            "n_tasks": len(schema.sizes),
            "n_predictors": len(schema.names),
            "n_selected": len(self.support),
            "converged": self.converged,
            **figures,
            **self._glance_extras(),
        }
        return pd.DataFrame([{name: np.nan if value is None else value for name, value in row.items()}])

    def _glance_extras(self) -> dict[str, Any]:
        return {}

    def update(self, formula: str | None = None, data: Any = None, task: Any = None, **options: Any) -> Self:
        """Fit again with some arguments changed. As in R, ``". ~ . - x"`` edits the formula."""
        call = self._call
        if formula is not None and not isinstance(formula, str):
            raise OptionError("update's first argument is a formula. Pass new rows as update(data=...).")
        formula = call.formula if formula is None else updated(call.formula, formula)
        options = call.options | options
        if data is None:
            data, features = self._training_frame(formula)
            if features is not None:
                options.setdefault("features", features)
        return type(self)._function(formula, data, call.task if task is None else task, **options)

    def _training_frame(self, formula: str) -> tuple[pd.DataFrame, Any]:
        """The fit's own rows, with an empty stand-in for each column that the formula only removes."""
        table, schema = self._own_table(), self._schema
        frame = schema.frame(table)
        frame = frame.reindex(columns=[*frame.columns, *schema.removed])
        terms = parse_formula(formula, column_names(frame), schema.roles.columns).terms
        lacking = set(schema.removed).intersection(factor for term in terms for factor in term)
        if lacking:
            raise OptionError(f"The fit kept no copy of {listing(sorted(lacking))}. Pass update(..., data=data).")
        return frame, table.features

    def _fixed_tuning(self) -> dict[str, Any]:
        """Options that repeat the chosen tuning, where choosing again on each subsample would be slow."""
        return {}

    def stability(
        self, draws: int = 100, *, fraction: float = 0.7, seed: int = 0, n_jobs: int = 1, progress: bool | None = None
    ) -> pd.Series:
        """Each predictor's frequency of selection in refits on a ``fraction`` of the tasks.

        For SPATS, each relation's in refits on a ``fraction`` of every task's rows.
        """
        from metareg.models.stability import stability

        settings = whole("draws", draws, 1), proportion("fraction", fraction), whole("seed", seed, 0)
        return stability(self, *settings, runner(n_jobs, progress))

    def to_html(self, path: PathLike | None = None, *, stability: bool | pd.Series = False) -> str:
        """The report as one self-contained page, written to ``path`` if one is given.

        ``stability`` adds a section from ``stability()``: True to run it, or its result.
        """
        from metareg.models.stability import stability_section

        summary = self._describe(True)
        if not isinstance(stability, pd.Series) and flag("stability", stability):
            stability = self.stability(n_jobs=self._call.options["n_jobs"], progress=self._call.options["progress"])
        if isinstance(stability, pd.Series):
            summary = replace(summary, sections=[*summary.sections, stability_section(stability)])
        return write_page(summary, path)


def warn_unless_converged(solved: Solved, tol: float, stacklevel: int) -> None:
    if not solved.converged:
        warnings.warn(not_converged(solved, tol), ConvergenceWarning, stacklevel=stacklevel)


def not_converged(solved: Solved, tol: float) -> str:
    if solved.gap is None or solved.gap <= tol:
        detail = "" if solved.gap is None else " at every lambda that it tried"
    else:
        detail = f" (duality gap {solved.gap:.1e}, tol {tol:.1e})"
    return (
        f"The solver did not converge{detail}, so the coefficients may be off. "
        "Use a larger lam or tol, or standardize=True."
    )


def require_variation(schema: Schema, response: Spread, name: str) -> None:
    """Refuse a response that the intercepts leave nothing of. ``response`` ends with its spread."""
    name = clip(name)
    if schema.intercept == "task" and schema.sizes.max() == 1:
        raise DataError(
            f"Every task in column {clip(schema.roles.task)!r} has one row, which its own intercept fits "
            'exactly. Check the task column, or use intercept="common".'
        )
    if response.flat[-1]:
        raise DataError(f"The response {name} is constant ({response.mean[-1]:g}), so there is nothing to explain.")
    if response.constant[-1]:
        raise DataError(
            f"The response {name} is constant within each task, so the tasks' intercepts fit it exactly. "
            'Use intercept="common".'
        )


def check_response(design: Design) -> None:
    schema = design.schema
    names = pd.Index([schema.recipe.response_name])
    require_variation(
        schema, measure(design.y[:, None], design.tasks, design.weights, schema.intercept, names), names[0]
    )
