"""One mixed model for each of many responses."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from metareg._checks import fraction, runner
from metareg._habits import refuse_unknown
from metareg._words import clip
from metareg.describe.mixed import summary
from metareg.describe.mixed.each import describe_screen, urgent_notes
from metareg.design.formula.terms import parse_formula
from metareg.design.table.columns import copy_table
from metareg.design.table.frames import as_pandas, check_layer, column_labels
from metareg.errors import ConvergenceWarning, MetaregWarning, OptionError
from metareg.models.mixed.each import Screen, Screened
from metareg.models.mixed.solve import MixedSpec
from metareg.models.spec import Call
from metareg.report.summary import Summary
from metareg.results.members.result import Result
from metareg.results.mixed import MixedFit, fit_mixed


def fit_each_mixed(names: list[str], text: str, data: Any, task: str | None, options: dict[str, Any]) -> "EachMixed":
    run = runner(options.pop("n_jobs", 1), options.pop("progress", None))
    offered = fit_mixed.__kwdefaults__ or {}
    refuse_unknown(fit_mixed, [name for name in options if name not in offered], offered)
    spec, label = MixedSpec(**options), {str(label): label for label in column_labels(data)}
    check_layer(data, spec.layer)
    named = parse_formula(text, list(label), names, "").named
    for name in {*named, str(task), spec.weights, spec.serial}.intersection(names):
        raise OptionError(f'With model="mixed" a response has no other part to play, and {clip(name)!r} is given one.')
    responses, plain = set(names), replace(spec, layer=None)
    header = pd.DataFrame(columns=[*(each for name, each in label.items() if name not in responses), names[0]])
    request = plain.request(text, header, task, response=names[0])
    wanted = {*request.plain, *request.others, *request.formula.named} - responses
    frame = as_pandas(data, wanted | responses, spec.layer)
    rest = frame.loc[:, [str(name) in wanted for name in frame.columns]].copy()
    source = Screen(plain, text, task, rest, copy_table(frame, names, []), names)
    screen = Screened.of(source, run, lambda fit: not fit.family.linear and bool(summary.urgent_notes(fit)))
    labels = pd.Index([label[name] for name in names])
    for note in urgent_notes(screen, screen.glance(labels)):
        warnings.warn(note, ConvergenceWarning if "converge" in note else MetaregWarning, stacklevel=3)
    call = replace(Call.of(fit_mixed, text, request.roles.task, vars(spec)), function="fit_each")
    return EachMixed(call, screen, labels)


@dataclass(frozen=True, eq=False, repr=False)
class EachMixed(Result):
    """The result of ``fit_each(..., model="mixed")``. ``each[response]`` is that response's whole fit."""

    _call: Call
    _screen: Screened
    _labels: pd.Index

    @property
    def responses(self) -> list[Any]:
        """Their names, without any that was skipped for having no variation."""
        return self._labels[self._screen.places].tolist()

    def __getitem__(self, response: Any) -> MixedFit:
        source = self._screen.source
        if str(response) not in source.names or str(response) in self._screen.skipped:
            raise KeyError(response)
        return fit_mixed(*source.alone(str(response)), source.task, **vars(source.spec))

    def __iter__(self) -> Iterator[Any]:
        return iter(self.responses)

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """A row for each response and fixed effect, as in one fit's ``tidy``, with ``q_value``.

        The q-values are Benjamini and Hochberg's, over the responses within each term.

        Parameters
        ----------
        level : float
            The confidence of the limits.

        Returns
        -------
        DataFrame
        """
        return self._screen.tidy(self._labels, fraction("level", level))

    def glance(self) -> pd.DataFrame:
        """Each fit's rows, ``sigma`` and ``loglik``, and whether it is ``singular``, ``converged`` or ``warned`` of.

        Returns
        -------
        DataFrame
            A row a response.
        """
        return self._screen.glance(self._labels)

    def _describe(self, report: bool) -> Summary:
        return describe_screen(self._screen, self._labels, self._call)
