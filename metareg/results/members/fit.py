"""The members that every model's fit has. The work is done by its ``Fitted`` model."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from metareg._atomic import PathLike
from metareg._checks import flag, one_of, runner, whole
from metareg._checks import fraction as proportion
from metareg._words import count, listing
from metareg.describe.sections.common import not_converged
from metareg.describe.sections.stability import stability_section
from metareg.design.arrays import Cases, Design, new_cases
from metareg.design.formula.terms import factor_columns, parse_formula, updated
from metareg.design.limits import within_memory
from metareg.design.prepare import prepare
from metareg.design.schema import usable_rows
from metareg.design.table.columns import Table, column_names
from metareg.errors import ConvergenceWarning, OptionError
from metareg.models.after_fit.clusters import MOST_ASKED, clusters_of
from metareg.models.after_fit.stability import frequencies
from metareg.models.fitted import Fitted, Solved
from metareg.models.spec import Call, Spec
from metareg.report.page import write_page
from metareg.report.summary import Summary
from metareg.results.members.clusters import TaskClusters
from metareg.results.members.means import HasMeans
from metareg.results.members.predictor import Predictor, one_row


def fit_with(result: type["Fit"], formula: Any, data: Any, task: Any, spec: Spec, features: Any = None) -> Any:
    """What a fit function does once it has its Spec: table, Design, Estimate, result."""
    request = spec.request(formula, data, task)
    table, design = prepare(request, data, features)
    with within_memory(*design.X.shape):
        model = result._solve(design, spec, table)
    return finished(result, formula, model, stacklevel=5)


def finished(result: type["Fit"], formula: str, model: Fitted, stacklevel: int) -> Any:
    warn_unless_converged(model.solved, getattr(model.spec, "tol", 0.0), stacklevel)
    return result(Call.of(result._function, formula, model.schema.roles.task, vars(model.spec)), model)


def warn_unless_converged(solved: Solved, tol: float, stacklevel: int) -> None:
    if not solved.converged:
        warnings.warn(not_converged(solved, tol), ConvergenceWarning, stacklevel=stacklevel)


@dataclass(frozen=True, eq=False, repr=False)
class Fit(HasMeans, Predictor):
    """A fitted model, which is its own summary."""

    _model: Fitted

    _function: ClassVar[Callable[..., Any]]
    _fitted_type: ClassVar[type[Fitted]]

    @classmethod
    def _solve(cls, design: Design, spec: Any, table: Table) -> Fitted:
        return cls._fitted_type.of(design, spec, table)

    @property
    def support(self) -> list[Any]:
        """The names of the predictors in the model, in the formula's order."""
        return self._model.schema.names[self._model.common[0]].tolist()

    @property
    def coef(self) -> pd.Series:
        """The common coefficients of all predictors, in the data's units."""
        return self._by_predictor(*self._model.common)

    @property
    def task_coef(self) -> pd.DataFrame:
        """Predictors by tasks."""
        schema, linear = self._model.schema, self._model.linear
        full = np.zeros((len(schema.names), len(schema.sizes)))
        full[linear.index] = linear.by_task
        return pd.DataFrame(full, schema.names.copy(), schema.task_labels.copy(), copy=False)

    @property
    def intercepts(self) -> pd.Series:
        """Each task's intercept."""
        model = self._model
        return pd.Series(model.linear.intercepts, model.schema.task_labels.copy(), name="intercept", copy=True)

    @property
    def task_sigma(self) -> pd.Series | None:
        """Each task's residual SD, drawn toward a common one. None where all tasks are taken to have the same."""
        model = self._model
        if model.task_noise is None:
            return None
        return pd.Series(model.task_sigma, model.schema.task_labels.copy(), name="sigma")

    def _tasks_by_tasks(self, values: Any) -> pd.DataFrame:
        labels = self._model.schema.task_labels
        return pd.DataFrame(values, labels.copy(), labels.copy(), copy=True)

    @property
    def gamma(self) -> float | None:
        """The support's incoherence: above 0, no other predictor can stand in for it."""
        return self._model.gamma

    @property
    def linf_bound(self) -> float | None:
        """The theorem's bound on the largest error in ``coef``, on the fitted scale."""
        return self._model.linf_bound

    @property
    def linf_radius(self) -> float | None:
        """A 95% limit from the data on the largest error in ``coef``, on the fitted scale, given the support."""
        return self._model.linf_radius

    @property
    def lam(self) -> float:
        """The penalty that was used."""
        return self._model.solved.lam

    @property
    def objective(self) -> float:
        """The value that was minimised."""
        return self._model.solved.objective

    @property
    def gap(self) -> float | None:
        """The duality gap, as a share of the objective with all penalised coefficients at zero."""
        return self._model.solved.gap

    @property
    def converged(self) -> bool:
        """Whether the solver reached its tolerance."""
        return self._model.solved.converged

    @property
    def fitted(self) -> pd.Series:
        """For the rows that were used, each from its own task's model."""
        return pd.Series(self._model.fitted, self._model.design.index.copy(), name="fit", copy=True)

    @property
    def residuals(self) -> pd.Series:
        """The response less ``fitted``."""
        design = self._model.design
        return pd.Series(design.y - self._model.fitted, design.index.copy(), name="residual")

    def predict(
        self,
        data: pd.DataFrame | None = None,
        *,
        level: str | Sequence[str] = "task",
        interval: str | bool | None = None,
        confidence: float = 0.95,
        type: str = "score",
        features: Any = None,
    ) -> Any:
        """Predict rows.

        Parameters
        ----------
        data : DataFrame, optional
            By default the training rows.
        level : {"task", "common", "population"} or list of str
            From each row's own task, or from the common model, which needs no task column. That is the typical
            task's prediction, and outside the Gaussian family not the average over tasks. ``"population"`` predicts
            the same, but its confidence limits are for that mean, and not for a new task's. A list names the
            groupings to use. The others' levels, and any that the fit has not seen, count as zero and widen limits.
        interval : {"prediction", "confidence"}, optional
            Limits for a new row, or for its mean.
        confidence : float
            Of those limits.
        type : {"score" or "response", "link", "class"}
            The response's scale, such as probabilities; the linear predictor; or a two-level response's classes.
        features : sparse matrix, optional
            For a fit that was given ``features``.

        Returns
        -------
        Series or DataFrame
            On ``data``'s index. With ``interval``, the columns are ``fit``, ``lower`` and ``upper``.
        """
        model, schema = self._model, self._model.schema
        if isinstance(level, str):
            used = [one_of("level", level, ("task", "common", "population")) == "task"] * len(schema.groupings)
        else:
            places = [schema.place_of("level", name) for name in (level if isinstance(level, Iterable) else [level])]
            used = [k in places for k in range(len(schema.groupings))]
        population = isinstance(level, str) and level == "population" and interval == "confidence"
        cases: Cases
        if data is None:
            cases, tasks = model.design, model.design.tasks if used[0] else None
        else:
            data = schema.as_pandas(data)
            schema.require_further(
                data, used, interval=bool(interval) and not population, new_row=interval != "confidence"
            )
            cases, tasks = new_cases(schema, data, features), schema.known_tasks(data) if used[0] else None
        return self._predict(cases.knowing(used[1:]), tasks, interval, confidence, type, population)

    def augment(
        self, data: pd.DataFrame | None = None, *, level: str | Sequence[str] = "task", features: Any = None
    ) -> pd.DataFrame:
        """Rows with their predictions.

        Parameters
        ----------
        data, level, features
            As for ``predict``.

        Returns
        -------
        DataFrame
            A copy of ``data`` with ``fitted`` and, if it has the response, ``residual``. ``fit_mixed``, and any fit
            outside the Gaussian family, adds ``pearson_residual`` and ``deviance_residual``.
        """
        if data is None:
            table, schema = self._model.own_table(), self._model.schema
            rows = table.take(usable_rows(table, schema.roles)[0])
            data, features = schema.frame(rows), rows.features
        data = self._model.schema.as_pandas(data, whole=True)
        return self._augment(data, self.predict(data, level=level, features=features))

    def confint(self, level: float = 0.95) -> pd.DataFrame:
        """Limits for the support's common coefficients, given the support.

        Parameters
        ----------
        level : float
            The confidence of the limits.

        Returns
        -------
        DataFrame
            ``lower`` and ``upper``, by term.
        """
        _, lower, upper = self._model.limits(proportion("level", level))
        return pd.DataFrame({"lower": lower, "upper": upper}, self._model.schema.names[self._model.common[0]])

    def tidy(self, level: float = 0.95, *, exponentiate: bool = False) -> pd.DataFrame:
        """The support's coefficients, in the data's units.

        Parameters
        ----------
        level : float
            The confidence of the limits.
        exponentiate : bool
            Give estimates and limits as odds ratios or rate ratios.

        Returns
        -------
        DataFrame
            A row a term: ``term``, ``estimate``, ``std_error``, ``lower``, ``upper``, and the model's own columns.
        """
        return self._exponentiated(self._model.tidy(proportion("level", level)), exponentiate)

    def glance(self) -> pd.DataFrame:
        """The fit's sizes and figures.

        Returns
        -------
        DataFrame
            One row.
        """
        schema, figures = (
            self._model.schema,
            ("converged", "lam", "objective", "gap", "gamma", "linf_bound", "linf_radius"),
        )
        row = {
            "model": self._call.function.removeprefix("fit_"),
            "n": schema.n,
            "n_dropped": schema.census.given - schema.n,
            "n_tasks": len(schema.sizes),
            "n_predictors": len(schema.names),
            "n_selected": len(self.support),
        }
        family = {"family": self._model.family.name, **vars(self._model.family)}
        return one_row(row | {name: getattr(self, name) for name in figures} | self._glance_extras() | family)

    def _glance_extras(self) -> dict[str, Any]:
        return {}

    def update(self, formula: str | None = None, data: Any = None, task: Any = None, **options: Any) -> Self:
        """Fit again with some arguments changed.

        Parameters
        ----------
        formula : str, optional
            As in R, ``". ~ . - x"`` edits the present one.
        data : DataFrame, optional
            By default the fit's own copy of its rows.
        task, **options
            As for the function that made this fit.

        Returns
        -------
        fit
        """
        call = self._call
        if formula is not None and not isinstance(formula, str):
            raise OptionError("update's first argument is a formula. Pass new rows as update(data=...).")
        formula = call.formula if formula is None else updated(call.formula, formula)
        offered = type(self)._function.__kwdefaults__ or {}
        kept = {name: value for name, value in vars(self._model.spec).items() if name in offered}
        if isinstance(data, pd.DataFrame):  # which has no layers
            kept.pop("layer", None)
        options = kept | options
        if data is None:
            data = self._training_frame(formula, [task, *map(options.get, ("serial", "weights", "folds"))])
            if (features := self._model.own_table().features) is not None:
                options.setdefault("features", features)
        return type(self)._function(formula, data, self._task_in(formula, data) if task is None else task, **options)

    def _task_in(self, formula: str, data: Any) -> str | None:
        """The present task, unless it came from a bar term that the formula has lost to others."""
        schema = self._model.schema
        if schema.random is None or not schema.others:
            return self._call.task
        bars = parse_formula(formula, column_names(data)).bars_on(schema.roles.groups[0])
        return self._call.task if bars else None

    def _training_frame(self, formula: str, roles: list[Any]) -> pd.DataFrame:
        """The fit's own rows, with an empty stand-in for each column that the formula only removes."""
        schema = self._model.schema
        frame = schema.frame(self._model.own_table())
        frame = frame.reindex(columns=[*frame.columns, *schema.removed])
        parsed = parse_formula(formula, column_names(frame), schema.roles.columns)
        factors = [*chain(*parsed.terms, *parsed.groups), *parsed.extras]
        lacking = set(schema.removed).intersection([*map(str, roles), *chain(*map(factor_columns, factors))])
        if lacking:
            raise OptionError(f"The fit kept no copy of {listing(sorted(lacking))}. Pass update(..., data=data).")
        return frame

    def clusters(self, k: int | None = None) -> TaskClusters:
        """Put every task in a cluster of those with like slopes.

        Parameters
        ----------
        k : int, optional
            How many. By default the data decide, and there is one unless a single cloud would rarely split so cleanly.

        Returns
        -------
        clusters
            With ``labels``, ``coef``, ``strength`` and ``p_value``. It prints as its summary.
        """
        n_tasks = len(self._model.schema.sizes)
        if not self._model.has_coef:
            raise OptionError(
                "clusters() compares coefficients, and a kernel fit has none. Its groups are the nearest."
            )
        if k is not None and (k := whole("k", k, 1)) > min(n_tasks, MOST_ASKED):
            raise OptionError(
                f"k must be at most {min(n_tasks, MOST_ASKED):,} for {count(n_tasks, 'task')}, not {k:,}."
            )
        return TaskClusters(self._call, clusters_of(self._model, k))

    def stability(
        self, draws: int = 100, *, fraction: float = 0.7, seed: int = 0, n_jobs: int = 1, progress: bool | None = None
    ) -> pd.Series:
        """How often each finding comes back in refits on subsamples.

        Parameters
        ----------
        draws : int
            The number of refits.
        fraction : float
            The share of the tasks in each; for SPATS, of every task's rows.
        seed, n_jobs, progress
            As for ``fit_meta``.

        Returns
        -------
        Series
            Each predictor's frequency of selection; for SPATS, each relation's.
        """
        settings = whole("draws", draws, 1), proportion("fraction", fraction), whole("seed", seed, 0)
        return self._label_frequencies(frequencies(self._model, *settings, runner(n_jobs, progress)))

    def _label_frequencies(self, found: dict[Any, float]) -> pd.Series:
        return self._by_predictor(np.array(list(found), dtype=int), np.array(list(found.values())), "frequency")

    def to_html(self, path: PathLike | None = None, *, stability: bool | pd.Series = False, means: Any = None) -> str:
        """The report, as one self-contained page.

        Parameters
        ----------
        path : str or path, optional
            Where to write it.
        stability : bool or Series
            Adds a section from ``stability()``: True to run it, or its result.
        means : str, estimates, or a list of them
            Adds each result of ``means``, ``trends`` or ``contrasts``; for a factor's name, its means and all pairs.

        Returns
        -------
        str
            The page.
        """
        return write_page(self._with_means(self._report(stability), means), path)

    def _report(self, stability: bool | pd.Series) -> Summary:
        summary = self._describe(True)
        if not isinstance(stability, pd.Series) and flag("stability", stability):
            stability = self.stability(**vars(self._model.spec.runner))
        if isinstance(stability, pd.Series):
            summary = replace(summary, sections=[*summary.sections, stability_section(stability)])
        return summary
