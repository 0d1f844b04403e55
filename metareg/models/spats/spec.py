"""fit_spats's own options, and the structures among which they leave a choice."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from metareg._checks import flag, one_of, positive, whole
from metareg._types import Floats
from metareg._words import clip, listing
from metareg.design.prepare import Request
from metareg.design.schema import Schema
from metareg.design.table.values import key
from metareg.errors import OptionError
from metareg.models.spec import CV_RULES, PenalisedSpec, option
from metareg.solvers.spats.structures import CLUSTER_FLOOR, Bounded, Fixed, Precision, Structure, penalised

KERNELS = ("rbf", "poly")
STRUCTURES = ("sparse", "outlier", "trace", "squared_trace", "cluster", "precision", "independent")
_ADDABLE = ("sparse", "outlier", "trace")
_SPARSITIES = (1.0, 0.7, 0.5, 0.3, 0.1)
_OUTLIER_WEIGHTS = (0.7, 0.5, 0.3, 0.2, 0.1)  # at 1 every task would be an outlier
_CLUSTERS = (1, 2, 3, 5, 8)


@dataclass(frozen=True)
class Candidate:
    structure: Structure
    sparsity: float | tuple[float, ...] | None = None
    clusters: int | None = None


def structure_names(structure: Any) -> tuple[str, ...]:
    """Of a checked ``structure``."""
    if isinstance(structure, pd.DataFrame):
        return ("given",)
    return (structure,) if isinstance(structure, str) else structure


def _structure(name: str, value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        return value.copy()
    if isinstance(value, np.ndarray):
        raise OptionError("A given covariance must be a DataFrame with the tasks' labels on its rows and columns.")
    parts = [part.strip() for part in value.split("+")] if isinstance(value, str) else value
    if not isinstance(parts, list | tuple) or not parts:
        parts = [value]
    names = tuple(dict.fromkeys(one_of("structure", part, STRUCTURES) for part in parts))
    if len(names) == 1:
        return names[0]
    if others := [name for name in names if name not in _ADDABLE]:
        raise OptionError(
            f'structure="{others[0]}" cannot be added to another, since it sets the covariance\'s scale in its '
            'own way. "sparse", "outlier" and "trace" can be combined.'
        )
    return names


def _sparsity(value: Any, names: Sequence[str]) -> Any:
    if isinstance(value, str) and value == "cv":
        return value
    several = isinstance(value, list | tuple) and len(value) == len(names) > 1
    for each in value if several else [value]:
        if isinstance(each, bool) or not isinstance(each, numbers.Real) or not 0 <= float(each) <= 1:
            raise OptionError(
                'sparsity must be "cv" or a number from 0 to 1 (or one for each combined structure), '
                f"not {clip(repr(value), 40)}."
            )
    return tuple(map(float, value)) if several else float(value)


def _kernel(name: str, value: Any) -> Any:
    return value if callable(value) else one_of("kernel, if not None or a function,", value, KERNELS)


def _clusters(name: str, value: Any) -> int | str:
    return value if isinstance(value, str) and value == "cv" else whole('clusters, if not "cv",', value, 1)


@dataclass(frozen=True, kw_only=True)
class SpatsSpec(PenalisedSpec):
    lam: float | str = option("cv", positive, rules=CV_RULES)
    sparsity: Any = option("cv", lambda name, value: value)  # checked below, against the structure
    common: bool = option(True, flag)
    structure: Any = option("sparse", _structure)
    kernel: Any = option(None, _kernel)
    lam_common: float | str | None = option(None, positive, rules=["cv"])
    clusters: int | str = option("cv", _clusters)

    takes_sparse = True

    def request(self, formula: Any, header: Any, task: Any, **more: Any) -> Request:
        return self.refuse_ties(super().request(formula, header, task, **more), "fit_spats")

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "sparsity", _sparsity(self.sparsity, structure_names(self.structure)))
        if self.lam_common is not None and not self.common:
            raise OptionError("lam_common penalises the common part, and common=False leaves none. Drop one of them.")
        if not (self.distribution.linear or self.distribution.has_trials):
            raise OptionError(
                f'fit_spats takes family="gaussian" or "binomial", not "{self.family}". For that use fit_meta, '
                "whose task_cov relates the tasks, or fit np.log1p of the count here."
            )
        if self.distribution.has_trials and self.keep:
            raise OptionError(
                'With family="binomial", fit_spats does not take keep: each task would have its own unpenalised '
                "slopes, which are infinite where its rows are separated. Leave those terms penalised, or use fit_meta."
            )
        if self.distribution.has_trials and structure_names(self.structure) == ("precision",):
            raise OptionError(
                'structure="precision" is offered for square loss only. With family="binomial" the nearest is '
                'structure="sparse".'
            )


def check_bars(schema: Schema) -> None:
    if (random := schema.random) is None:
        return
    bar = f"(1 | {clip(schema.roles.task, 30)})"
    if random.has_slopes:
        raise OptionError(
            f"fit_spats takes no bar term but {bar}, since it already gives every task its own slopes. "
            "For random slopes use fit_meta or fit_mixed."
        )
    if not schema.intercept.random:
        raise OptionError(f"{bar} draws the tasks' levels around a common intercept, which - 1 removes. Leave one out.")


def given_covariance(frame: pd.DataFrame, labels: pd.Index) -> Floats:
    """The tasks' rows and columns of a user's Ω. It may hold other tasks too."""
    wanted, positions = [key(label) for label in labels], []
    for side, axis in (("row", frame.index), ("column", frame.columns)):
        found = {key(label): at for at, label in enumerate(axis)}
        if len(found) < len(axis):
            raise OptionError(f"The covariance given as structure has two {side}s with one label.")
        if lacking := [label for label in wanted if label not in found]:
            raise OptionError(
                f"The covariance given as structure has no {side} for task {listing(lacking, 3)}. "
                "Label its rows and columns with the tasks."
            )
        positions.append([found[label] for label in wanted])
    try:
        omega = frame.iloc[positions[0], positions[1]].to_numpy(dtype=float)
    except (TypeError, ValueError):
        omega = np.array([np.nan])
    if not np.isfinite(omega).all() or not omega.any():
        raise OptionError("The covariance given as structure must hold finite numbers, not all of them 0.")
    if np.abs(omega - omega.T).max() > 1e-8 * np.abs(omega).max():
        raise OptionError("The covariance given as structure is not symmetric.")
    omega = (omega + omega.T) / 2
    values = np.linalg.eigvalsh(omega)
    if values[0] < -1e-8 * abs(values[-1]):
        raise OptionError(
            f"The covariance given as structure is not positive semidefinite: it has the eigenvalue {values[0]:.3g}. "
            f"Adding {-values[0]:.3g} or more to its diagonal would mend that."
        )
    return omega


def candidates(spec: SpatsSpec, labels: pd.Index) -> list[Candidate]:
    """From the one that relates tasks least."""
    names, sparsity, T = structure_names(spec.structure), spec.sparsity, len(labels)
    if names == ("given",):
        return [Candidate(Fixed.at(given_covariance(spec.structure, labels)))]
    if names == ("independent",):
        return [Candidate(Fixed(np.ones(T)))]
    if names == ("trace",):
        return [Candidate(penalised(T))]
    if names == ("squared_trace",):
        return [Candidate(Bounded(0.0, 1))]
    if names == ("cluster",):
        counts = [k for k in _CLUSTERS if k < max(T, 2)] if isinstance(spec.clusters, str) else [spec.clusters]
        if counts[0] > T:
            raise OptionError(f"clusters is {counts[0]:,}, but there are only {T:,} tasks.")
        return [Candidate(Bounded(CLUSTER_FLOOR, k), clusters=k) for k in counts]
    grid = _OUTLIER_WEIGHTS if "outlier" in names else _SPARSITIES
    values = [sparsity] if sparsity != "cv" else grid[: 1 if T == 1 else None]
    if names == ("precision",):
        return [Candidate(Precision(value), value) for value in values]
    return [Candidate(penalised(T, **piece_weights(names, value)), value) for value in values]


def piece_weights(names: Sequence[str], sparsity: Any) -> dict[str, float]:
    """One number is shared evenly, so that 1 still gives a diagonal Ω. The trace is always there."""
    pieces = [name for name in names if name != "trace"]
    weights = sparsity if isinstance(sparsity, tuple) else [sparsity / len(pieces)] * len(names)
    return {name: weight for name, weight in zip(names, weights, strict=True) if name in pieces}
