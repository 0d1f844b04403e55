"""Every public function and method is documented in NumPy's style."""

import importlib
import inspect
import pkgutil
import re

import pytest

import metareg as mr

FUNCTIONS = {name: getattr(mr, name) for name in mr.__all__ if inspect.isfunction(getattr(mr, name))}


def result_methods():
    """Of the classes that users hold: every kind of Result, and the table."""
    for module in pkgutil.walk_packages(mr.__path__, "metareg."):
        if module.name.startswith(("metareg.results.", "metareg.studies.")):
            importlib.import_module(module.name)
    kinds = [mr.results.members.result.Result, mr.results.table.FitTable]
    for kind in kinds:
        kinds += kind.__subclasses__()
    return {
        method.__qualname__: method
        for kind in kinds
        for name, method in inspect.getmembers(kind, inspect.isfunction)
        if not name.startswith("_")
    }


def faults(function):
    text = inspect.getdoc(function) or ""
    sections = set(re.findall(r"^(\w+)\n-+$", text, re.MULTILINE))
    listed = text.partition("Parameters\n")[2].partition("\nReturns\n")[0]
    headings = " ".join(line.partition(":")[0] for line in listed.splitlines() if not line.startswith(" "))
    parameters = [name for name in inspect.signature(function).parameters if name != "self"]
    undocumented = [name for name in parameters if name not in re.findall(r"\w+", headings)]
    return undocumented + ([] if "Returns" in sections else ["Returns"])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_has_parameters_returns_and_an_example(name):
    assert faults(FUNCTIONS[name]) == []
    assert ">>> " in FUNCTIONS[name].__doc__.partition("Examples\n")[2]


def test_a_method_has_parameters_and_returns():
    methods = result_methods()
    assert "Result.summary" in methods
    assert {name: found for name, method in methods.items() if (found := faults(method))} == {}


def test_a_gap_is_found():
    def function(data, level):
        """Fit.

        Parameters
        ----------
        data : DataFrame
            At any level.
        """

    assert faults(function) == ["level", "Returns"]
