"""``infer``: p-values and limits that stay valid although the data chose the model."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from metareg._checks import fraction, one_of, runner
from metareg._runtime import Runner
from metareg.describe.meta.infer import describe_inference, doubt_notes, inference_sections
from metareg.errors import MetaregWarning, OptionError
from metareg.inference.refit import ERRORS
from metareg.models.infer.discoveries import Discoveries
from metareg.models.infer.predictors import Tests, run_tests
from metareg.models.spec import Call
from metareg.report.summary import Summary
from metareg.results.members.result import Result

_COLUMNS = "term estimate std_error df p_value q_value lower upper lower_adjusted upper_adjusted selected reason"
_IN_SAMPLE = [f"sample_{name}" for name in _COLUMNS.split()[1:8]]


@dataclass(frozen=True, eq=False, repr=False)
class Inference(Result):
    """The result of ``infer``."""

    _call: Call
    _found: Discoveries

    @property
    def discoveries(self) -> list[Any]:
        """The terms that pass at the false discovery rate. For a network, pairs of a response and a term."""
        return self._passed("discovery")

    @property
    def sample_discoveries(self) -> list[Any]:
        """The same for the average effect in the tasks at hand, which need not hold in new ones."""
        return self._passed("sample_discovery")

    def _passed(self, column: str) -> list[Any]:
        passed = self._found.table.query(column)
        if self._found.responses is None:
            return passed["term"].tolist()
        return list(zip(passed["response"].tolist(), passed["term"].tolist(), strict=True))

    def tidy(self) -> pd.DataFrame:
        """Every test, in the formula's order.

        Returns
        -------
        DataFrame
            A row for each predictor, selected or not; a network's begin with ``response``. Only discoveries have
            ``lower_adjusted`` and ``upper_adjusted``. A term that cannot be tested has NaN and a ``reason``, and a
            joint test has no estimate. Outside the Gaussian family the estimates are on the link's scale.
            These columns ask whether an effect would hold in new tasks. Those that begin with ``sample_`` ask whether
            there is one on average in these tasks, and take their errors from the rows.
        """
        first = [] if self._found.responses is None else ["response"]
        return self._found.table[[*first, *_COLUMNS.split(), *_IN_SAMPLE]].copy()

    def _describe(self, report: bool) -> Summary:
        return describe_inference(self._found, self._call)


class Infers:
    """Gives ``infer`` to a fit or a network. The class has ``_call``, and says what is to be tested."""

    _call: Call

    def _responses(self) -> tuple[Any, list[Any] | None, Callable[[Any], Any]]:
        """The options, a network's responses, and the way from a response to its fitted model."""
        model = self._model  # type: ignore[attr-defined]
        return model.spec, None, lambda _: model

    def infer(
        self,
        terms: str | Iterable[str] | None = None,
        *,
        level: float = 0.95,
        fdr: float = 0.1,
        errors: str | None = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> Inference:
        """Test every predictor, selected or not, in a way that stays valid although the data chose the model.

        Each is tested beside the predictors that go with the response and those that go with itself (double
        selection). A network's tests are all held to one false discovery rate.

        Parameters
        ----------
        terms : str or list of str, optional
            Test only these columns or terms. The others still serve as controls.
        level : float
            The confidence of ``lower`` and ``upper``.
        fdr : float
            The share of the discoveries that may be false, on average.
        errors : {"task", "model"}, optional
            From the spread between tasks, or from the model. By default as in the fit.
        n_jobs : int, optional
            Threads, or -1 for all cores. By default as in the fit.
        progress : bool, optional
            Show a bar. By default as in the fit.

        Returns
        -------
        inference
            With ``discoveries``, ``sample_discoveries``, ``tidy()``, ``summary()``, ``to_html()`` and ``plot()``.
        """
        spec, responses, model_for = self._responses()
        level, fdr = fraction("level", level), fraction("fdr", fdr)
        kind = spec.errors if errors is None else one_of("errors", errors, ERRORS)
        run = runner(spec.n_jobs if n_jobs is None else n_jobs, spec.progress if progress is None else progress)
        names = _names(terms)
        if responses is None:
            model = model_for(None)
            tests = [run_tests(model, names, kind, run)]
        else:
            responses = [name for name in responses if names != [str(name)]]
            if not responses:
                raise OptionError("terms names only the response, which is never its own predictor.")

            def test(response: Any, model: Any) -> Tests:
                others = None if names is None else [name for name in names if name != str(response)]
                return run_tests(model, others, kind, Runner(), len(responses))

            model = model_for(responses[0])
            tests = [test(responses[0], model)]  # alone, so that a refusal comes before the long wait
            tests += run.map(lambda name: test(name, model_for(name)), responses[1:], "Responses")
        found = Discoveries(model.schema, tests, responses, kind, level, fdr, names is not None)
        for note in doubt_notes(found):
            warnings.warn(str(note), MetaregWarning, stacklevel=2)
        return Inference(self._call, found)


def _names(terms: Any) -> list[str] | None:
    if terms is None:
        return None
    if isinstance(terms, bool):
        raise OptionError(f"terms must name predictors, and not be {terms}.")
    several = isinstance(terms, Iterable) and not isinstance(terms, str)
    names = list(dict.fromkeys(map(str, terms if several else [terms])))
    if not names:
        raise OptionError("terms is empty. Name the predictors to test, or leave it out to test all.")
    return names


def with_inference(summary: Summary, inference: Inference) -> Summary:
    """A fit's report with the tests in it, straight after its first section."""
    sections = [*summary.sections[:1], *inference_sections(inference._found), *summary.sections[1:]]
    own = inference._describe(True)
    methods = f"{summary.methods} {own.methods}"
    return replace(summary, sections=sections, notes=[*summary.notes, *own.notes], methods=methods)
