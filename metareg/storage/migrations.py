"""Bringing a saved document of any released format up to the present one, a version at a time.

A step sees only Records and plain values, so it goes on working however the classes change.
"""

from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any

from metareg.models.spec import spell_option
from metareg.storage.values import Record

_STORED_IN_1 = {"_posterior": "linear", "_mean_intercept": "common_intercept"}


def _records(value: Any) -> Iterator[Record]:
    if isinstance(value, Record):
        yield value
        value = value.fields
    if isinstance(value, dict | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _records(item)


def _from_1(fit: Record, modules: Sequence[ModuleType]) -> tuple[Record, Record]:
    """Format 1 had one record for the whole fit, with the options in its call."""
    parts = fit.fields
    call = parts.pop("call")
    options = call.fields.pop("options")
    call.fields["shown"] = tuple(f"{name}={spell_option(options[name])}" for name in call.fields["shown"])
    recipe = parts["schema"].fields["recipe"].fields
    for product in recipe["products"]:
        product.fields["term"] = ":".join(recipe["variables"][at].fields["text"] for at in product.fields["variables"])
    if fit.kind.endswith("novel_fit"):
        parts["common"], parts["own"] = parts.pop("prior"), parts.pop("model")
        fit.kind = fit.kind.replace("novel_fit", "adapted")
        if fit.kind == "spats_adapted":
            parts["kernel"] = options["kernel"]
    else:
        fit.kind = fit.kind.removesuffix("_fit")
        solved, estimate = parts.pop("solved"), parts.pop("model" if fit.kind == "spats" else "solution").fields
        if fit.kind != "spats":
            estimate["solved"] = solved
        parts["spec"], parts["estimate"] = Record(f"{fit.kind}_spec", options), Record(f"{fit.kind}_estimate", estimate)
        stored = parts["stored"] = {_STORED_IN_1.get(key, key[1:]): item for key, item in parts["stored"].items()}
        if "relations" in stored:
            stored["relations"] = stored["relations"].fields["findings"]
    _add_keys(fit, modules, "ADDED_IN_2")
    return call, fit


def _from_2(saved: Any, modules: Sequence[ModuleType]) -> Any:
    """Format 3 only adds keys."""
    _add_keys(saved, modules, "ADDED_IN_3")
    return saved


def _add_keys(saved: Any, modules: Sequence[ModuleType], table: str) -> None:
    """A module's ``table`` gives the keys that its records gained, each with the value that the older format meant."""
    for record in _records(saved):
        for module in modules:
            record.fields = getattr(module, table, {}).get(record.kind, {}) | record.fields


# For each older version, the step to the next.
STEPS: dict[int, Callable[[Any, Sequence[ModuleType]], Any]] = {1: _from_1, 2: _from_2}


def migrate(saved: Any, version: int, modules: Sequence[ModuleType]) -> Any:
    """``modules`` are those that hold the layouts."""
    while version in STEPS:
        saved, version = STEPS[version](saved, modules), version + 1
    return saved
