"""The meaning of an expression: the closed list of helpers, and their values on a table."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from metareg._types import Floats
from metareg._words import clip, listing, suggestion
from metareg.design.formula.transforms import TRANSFORMS, Memory
from metareg.design.syntax import Node, is_truth, spell, walk
from metareg.design.table.columns import Table
from metareg.design.table.matching import match
from metareg.design.table.values import Labels, as_labels, as_numbers, key, means_numbers
from metareg.errors import DataError, FormulaError, MetaregError

CONTRASTS = ("Treatment", "Sum", "Helmert", "Diff", "Poly")
FACTORS = ("C", "factor", "as.factor", "ordered", "as.ordered", "relevel")
_UFUNCS = (
    "abs absolute arccos arccosh arcsin arcsinh arctan arctan2 arctanh cbrt ceil cos cosh deg2rad exp exp2 "
    "expm1 floor hypot log log10 log1p log2 logaddexp maximum minimum mod power rad2deg reciprocal rint "
    "sign sin sinh sqrt square tan tanh trunc add subtract multiply divide negative fabs floor_divide"
)
_BARE = "abs cos exp floor log10 log1p log2 sign sin sqrt tan tanh"


def _log(x: Floats, base: float = math.e) -> Floats:
    return np.log(x) / np.log(base)


# Each with the numbers of arguments that it takes: one more would be a ufunc's output array.
_FUNCTIONS: dict[str, tuple[Callable[..., Any], tuple[int, ...]]] = {
    **{f"np.{name}": (getattr(np, name), (getattr(np, name).nin,)) for name in _UFUNCS.split()},
    **{name: (getattr(np, name), (1,)) for name in _BARE.split()},
    "log": (_log, (1, 2)),
    "pmax": (np.maximum, (2,)),
    "pmin": (np.minimum, (2,)),
    "np.clip": (np.clip, (3,)),
    **dict.fromkeys(("round", "np.round"), (lambda x, digits=0: np.round(x, int(digits)), (1, 2))),
    **dict.fromkeys(("ifelse", "np.where"), (lambda c, a, b: np.where(np.isnan(c), c, np.where(c, a, b)), (3,))),
}
_OPERATORS: dict[str, Any] = {
    **{"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "//": np.floor_divide},
    **{"%": np.mod, "%%": np.mod, "**": np.power, "^": np.power, "&": np.logical_and, "|": np.logical_or},
    **{"==": np.equal, "!=": np.not_equal, "<": np.less, "<=": np.less_equal, ">": np.greater},
    **{">=": np.greater_equal, "%in%": np.isin},
}
_PLACES = {
    "offset": "offset() is a term of its own, as in y ~ x + offset(log(exposure)).",
    "cbind": "cbind() is a whole response, as in cbind(successes, failures) ~ x.",
}
_HELPERS = ("I", *FACTORS, *TRANSFORMS, *_FUNCTIONS)


def check_calls(tree: Node) -> None:
    for node in walk(tree):
        if node.kind == "call" and node.value in _PLACES:
            raise FormulaError(_PLACES[node.value])
        if node.kind == "call" and node.value not in ("", *_HELPERS, *CONTRASTS):
            raise FormulaError(
                f"{clip(node.value)}() is not a helper that formulas may call."
                f"{suggestion(node.value, [*_HELPERS, *_PLACES], likeness=0.6)} "
                "Compute anything else as a column of the data."
            )


def columns_in(node: Node) -> list[str]:
    if node.kind == "column":
        return [node.value]
    # C()'s further arguments name contrasts and levels.
    children = node.children[:1] if node.kind == "call" and node.value in FACTORS else node.children
    return list(dict.fromkeys(name for child in children for name in columns_in(child)))


@dataclass(frozen=True)
class Evaluator:
    """Evaluates on one table. What the training rows teach goes into the two dictionaries, for new rows."""

    table: Table
    numeric: dict[str, bool]
    memories: dict[str, Memory]

    def variable(self, node: Node) -> Floats | Labels:
        """A column of numbers, a matrix of them, or labels."""
        check_calls(node)
        try:
            with np.errstate(all="ignore"):
                value = self._value(node)
            if not isinstance(value, Labels | np.ndarray) or not np.ndim(
                value.codes if isinstance(value, Labels) else value
            ):
                raise ValueError("it does not give a value for each row")
        except MetaregError:
            raise
        except (TypeError, ValueError, OverflowError) as error:
            raise FormulaError(f"Cannot compute {clip(spell(node))}: {error}.") from None
        return value

    def numbers(self, node: Node) -> Floats:
        """One column of numbers."""
        value = self.variable(node)
        if isinstance(value, Labels) or value.ndim > 1:
            raise FormulaError(f"{clip(spell(node))} must be one column of numbers.")
        return np.asarray(value, dtype=float)

    def _value(self, node: Node) -> Any:
        match node.kind:
            case "column":
                return self._column(node.value)
            case "literal":
                return node.value if isinstance(node.value, str) else node.value[0]
            case "list":
                if any(columns_in(child) for child in node.children):
                    raise ValueError("a list holds numbers or quoted text only")
                return [self._value(child) for child in node.children]
            case "unary":
                x = self._number(node.children[0])
                return {"-": -x, "+": x, "!": 1 - np.abs(np.sign(x))}[node.value]
            case "chain":
                value = self._value(node.children[0])
                for symbol, operand in zip(node.value, node.children[1:], strict=True):
                    value = _operate(symbol, value, self._value(operand))
                return value
            case "call":
                return self._call(node)
        raise ValueError(f"{clip(node.value)}= does not belong here")

    def _column(self, name: str) -> Floats | Labels:
        values = self.table.column(name)
        if name not in self.numeric:
            self.numeric[name] = means_numbers(values, name)
        return as_numbers(values, name, self.table.index) if self.numeric[name] else as_labels(values, name)

    def _number(self, node: Node) -> Any:
        return _numeric(self._value(node))

    def _call(self, node: Node) -> Any:
        name = node.value
        given = [child for child in node.children if child.kind != "keyword"]
        named = {child.value: child.children[0] for child in node.children if child.kind == "keyword"}
        if not given or node.children[0].kind == "keyword":
            raise ValueError(f"{name}() takes a column first")
        if name == "relevel":
            return self._relevel(*given, **named)
        if name in ("ordered", "as.ordered"):
            return replace(self._levelled(*given, **named), contrast="Poly")
        if name in ("factor", "as.factor") and given[1:] and given[1].kind == "list":  # R's order of arguments
            return self._factor(given[0], None, *given[1:], **named)
        if name in FACTORS:
            return self._factor(*given, **named)
        if name in TRANSFORMS:
            x = self._number(given[0])
            if np.ndim(x) != 1 or any(columns_in(child) for child in node.children[1:]):
                raise ValueError(f"{name}() takes one column of numbers, and then settings")
            memory = self.memories.setdefault(spell(node), {})
            if not memory:
                check_finite(x, spell(given[0]), self.table.index, allow_missing=False)
            settings = {word.lower().replace(".", "_"): self._setting(child) for word, child in named.items()}
            return TRANSFORMS[name](memory, x, *map(self._setting, given[1:]), **settings)
        if name == "log" and set(named) == {"base"}:
            given.append(named.pop("base"))
        function, counts = _FUNCTIONS.get(name, (None, (1,)))
        if name in CONTRASTS or named or len(given) not in counts:
            raise ValueError(f"{name}() does not take these arguments")
        return self._value(given[0]) if function is None else function(*map(self._number, given))

    def _setting(self, node: Node) -> Any:
        return bool(self._value(node)) if is_truth(node) else self._value(node)

    def _levelled(self, x: Node, levels: Node | None = None) -> Labels:
        return self._factor(x, levels=levels)

    def _relevel(self, x: Node, ref: Node) -> Labels:
        """As in R, a number is a level's position. Only the training rows' reference is kept."""
        labels = self._factor(x, ref=ref)
        position = self._value(ref)
        if isinstance(position, float) and position in range(1, len(labels.levels) + 1):
            return replace(labels, reference=labels.keys[int(position) - 1])
        return labels

    def _factor(
        self,
        x: Node,
        contrast: Node | None = None,
        levels: Node | None = None,
        ref: Node | None = None,
        ordered: Node | None = None,
    ) -> Labels:
        if x.kind == "column":
            labels = self.table.labels(x.value)
        else:
            value = self._value(x)
            labels = value if isinstance(value, Labels) else as_labels(pd.Index(_numeric(value)), spell(x))
        if contrast is not None:
            if contrast.value not in CONTRASTS or len(contrast.children) > (contrast.value == "Treatment"):
                raise ValueError(f"the contrast must be {listing(CONTRASTS, last='or')}")
            labels = replace(labels, contrast=contrast.value)
            for argument in contrast.children:
                ref = argument.children[0] if argument.kind == "keyword" else argument
        if any(columns_in(setting) for setting in (levels, ref, ordered) if setting is not None):
            raise ValueError("put levels in quotes")
        if ordered is not None and self._value(ordered):
            labels = replace(labels, contrast="Poly")
        if levels is not None:
            wanted = list(dict.fromkeys(key(level) for level in self._value(levels)))
            labels = replace(labels, codes=recode(labels, wanted, spell(x)), levels=pd.Index(wanted))
        return labels if ref is None else replace(labels, reference=key(self._value(ref)))


def _numeric(value: Any) -> Any:
    if isinstance(value, Labels):
        raise ValueError(f"it needs numbers, and got the categories {listing(value.keys, 3)}")
    if isinstance(value, str | list) or np.ndim(value) > 1:
        raise ValueError("it needs a number or one column of numbers")
    return value


def _operate(symbol: str, left: Any, right: Any) -> Any:
    if isinstance(right, Labels) and symbol in ("==", "!="):
        left, right = right, left
    if isinstance(left, Labels) and symbol in ("==", "!=", "%in%") and isinstance(right, str | float | list):
        wanted = [key(value) for value in (right if isinstance(right, list) else [right])]
        return np.append((match(left.levels, wanted) >= 0) != (symbol == "!="), np.nan)[left.codes]
    left = _numeric(left)
    if symbol == "%in%":
        return np.where(np.isnan(left), np.nan, np.isin(left, np.array(right, dtype=float)))
    result = _OPERATORS[symbol](left, _numeric(right))
    return np.where(np.isnan(left) | np.isnan(right), np.nan, result)[()]


def recode(labels: Labels, levels: list[str], name: str) -> Any:
    """``labels``' codes in terms of ``levels``, which must hold all that occur."""
    found = match(labels.levels, levels)
    occurs = np.bincount(labels.codes + 1, minlength=len(found) + 1)[1:] > 0
    unseen = [key(level) for level in labels.levels[occurs & (found < 0)]]
    if unseen:
        raise DataError(
            f"{clip(name)} has the level {listing(map(repr, unseen), 3)}, which is not among the model's: "
            f"{listing(levels)}. Correct or drop those rows, or fit with that level present."
        )
    return np.append(found, -1)[labels.codes]


def check_finite(
    values: Floats,
    name: str,
    rows: pd.Index,
    allow_missing: bool,
    advice: str = "Correct or drop such rows, or change the transform (log(x + 1) where x can be 0).",
) -> None:
    wrong = np.isinf(values) if allow_missing else ~np.isfinite(values)
    if wrong.any():
        bad = np.argwhere(wrong)
        raise DataError(
            f"{clip(name)} is {values[tuple(bad[0])]} in row {clip(rows[bad[0][0]])}"
            + (f" and in {len(bad) - 1:,} more" if len(bad) > 1 else "")
            + f". {advice}"
        )
