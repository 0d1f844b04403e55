"""One model for each of many responses."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from metareg._checks import fraction, one_of
from metareg._habits import refuse_unknown
from metareg._words import clip
from metareg.describe.meta.each import describe_each, skipped_note
from metareg.design.formula.terms import right_side
from metareg.design.table.columns import column_names, require_columns
from metareg.design.table.frames import as_pandas
from metareg.errors import MetaregWarning, OptionError
from metareg.models.meta.each import Network, Responses
from metareg.models.meta.spec import MetaSpec
from metareg.models.spec import Call
from metareg.report.summary import Summary
from metareg.results.each_mixed import fit_each_mixed
from metareg.results.infer import Infers
from metareg.results.members.fit import fit_with, warn_unless_converged
from metareg.results.members.predictor import model_of
from metareg.results.members.result import Result
from metareg.results.meta import MetaFit, fit_meta


def fit_each(
    responses: Iterable[str],
    formula: str,
    data: pd.DataFrame,
    task: str | None = None,
    *,
    model: str = "meta",
    **options: Any,
) -> Any:
    """``fit_meta`` or ``fit_mixed`` for each of many responses, with the same results as a loop but shared work.

    Parameters
    ----------
    responses : list of str
        Columns of ``data``. For ``"meta"``, a response is never its own predictor, and is one of the others' wherever
        the formula includes it. For ``"mixed"``, no response is a predictor, and the dot leaves them all out.
    formula : str
        The right-hand side, as in ``"~ ."``.
    data, task, **options
        As for the model's own function. ``n_jobs`` spreads the responses over threads.
    model : {"meta", "mixed"}
        Select each response's predictors, or fit the formula as it stands and give one table with q-values.

    Returns
    -------
    each
        ``result[response]`` is that response's whole fit.

    Examples
    --------
    >>> import metareg as mr
    >>> data = mr.simulate(tasks=40, p=4, k=1).data
    >>> mr.fit_each(["y", "x1"], "~ .", data, task="task").edges["predictor"].tolist()
    ['x1', 'y']
    """
    known = column_names(data)
    names = list(dict.fromkeys(map(str, [responses] if isinstance(responses, str) else responses)))
    if not names:
        raise OptionError("responses must name one or more columns.")
    require_columns(data, known, names, "given as a response")
    if one_of("model", model, ["meta", "mixed"]) == "mixed":
        return fit_each_mixed(names, f"~ {right_side(formula)}", data, task, options)
    offered = fit_meta.__kwdefaults__ or {}
    refuse_unknown(fit_each, [name for name in options if name not in offered], offered)
    spec, text = MetaSpec(**options), f"~ {right_side(formula)}"
    for name in set(names).intersection([str(task), spec.weights, spec.folds]):
        raise OptionError(f"{clip(name)!r} cannot be a response, since it is the task, the weights or the folds.")
    request = spec.request(text, data, task, response=names[0])
    wanted = {*names, *request.plain, *request.others, *request.formula.named}
    data = as_pandas(data, wanted, spec.layer)
    own = data.loc[:, [name in wanted for name in column_names(data)]].copy()
    for name in request.formula.named.difference(names, request.plain, request.others):
        own.isetitem(column_names(own).index(name), np.nan)  # named only to be left out
    network = Network.of(Responses(spec, request, own), names)
    if network.skipped:
        warnings.warn(skipped_note(network), MetaregWarning, stacklevel=2)
    for part in network.parts.values():
        warn_unless_converged(part.estimate.solved, spec.tol, stacklevel=3)
    return EachFit(replace(Call.of(fit_meta, text, request.roles.task, vars(spec)), function="fit_each"), network)


@dataclass(frozen=True, eq=False, repr=False)
class EachFit(Infers, Result):
    """The result of ``fit_each``. ``each[response]`` is that response's whole fit."""

    _call: Call
    _network: Network

    @property
    def responses(self) -> list[Any]:
        """Their names, without any that was skipped for having no variation."""
        return self._network.responses

    def __getitem__(self, response: Any) -> MetaFit:
        if str(response) not in self._network.parts:
            raise KeyError(response)
        formula, spec = self._network.source.alone(str(response))
        return fit_with(MetaFit, formula, self._network.source.data, self._call.task, spec)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.responses)

    @property
    def edges(self) -> pd.DataFrame:
        """A row for each selected predictor of each response.

        ``standardized`` is in SDs of both, and ``unclear`` marks a link with no clear common effect.
        """
        return self._network.edges

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """``edges`` with each one's task-level error and limits, as in a single fit's ``tidy``.

        Parameters
        ----------
        level : float
            The confidence of the limits.

        Returns
        -------
        DataFrame
        """
        return self._network.tidy(fraction("level", level))

    def glance(self) -> pd.DataFrame:
        """Each fit's size and figures.

        Returns
        -------
        DataFrame
            A row a response.
        """
        return self._network.glance()

    def _responses(self) -> tuple[Any, list[Any] | None, Callable[[Any], Any]]:
        return self._network.source.spec, self.responses, lambda name: model_of(self[name])

    def _describe(self, report: bool) -> Summary:
        return describe_each(self._network, self._call)
