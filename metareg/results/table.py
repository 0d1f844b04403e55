"""``table``: fits side by side, for a paper."""

from collections.abc import Mapping, Sequence
from typing import Any

from metareg._checks import flag
from metareg._words import clip, count, suggestion
from metareg.describe.table import Look, describe_table, read_column
from metareg.errors import OptionError
from metareg.results.members.paper import FitTable, number_style
from metareg.results.members.predictor import model_of


def table(
    *fits: Any,
    names: Sequence[str] | None = None,
    labels: Mapping[Any, str] | None = None,
    level: float = 0.95,
    digits: int = 3,
    exponentiate: bool = False,
    decimals: int | None = None,
    limits: bool = True,
    std_errors: bool = False,
    p_values: bool = False,
    stars: bool = False,
) -> FitTable:
    """Set fits side by side: estimates with limits, then the random effects and the fit statistics.

    Parameters
    ----------
    *fits
        Fits of any model; or one list of them; or one dict from a column's heading to its fit.
    names : sequence of str, optional
        The columns' headings. By default "(1)", "(2)" and so on.
    labels : mapping, optional
        From a predictor, one of its levels' columns, or a grouping, to the words that stand for it everywhere.
    level : float, default 0.95
        Of the limits.
    digits : int, default 3
        Significant digits of the estimates.
    exponentiate : bool, default False
        Show odds ratios for binomial fits, and rate ratios for counts. Gaussian fits stay as they are.
    decimals : int, optional
        A fixed number of decimals, in place of ``digits``.
    limits, std_errors, p_values : bool
        What stands under each estimate. A fit that selects or shrinks has no p-values.
    stars : bool, default False
        Mark p-values under 0.05, 0.01 and 0.001.

    Returns
    -------
    FitTable
        It has ``to_text``, ``to_markdown``, ``to_html``, ``to_latex`` and ``to_frame``.

    Examples
    --------
    >>> import metareg as mr
    >>> data = mr.simulate(p=10, k=2).data
    >>> fits = [mr.fit_meta(formula, data, "task") for formula in ("y ~ x1", "y ~ .")]
    >>> both = mr.table(*fits, names=["Small", "Full"])
    >>> both.to_frame().loc["Rows"].to_dict()
    {'Small': '150', 'Full': '150'}
    >>> print(both.to_latex().splitlines()[0])
    \\begin{tabular}{lcc}
    """
    if not isinstance(labels, Mapping | None):
        raise OptionError('labels must map terms to words, as in labels={"x1": "Age"}.')
    shown = {"limits": limits, "std_errors": std_errors, "p_values": p_values, "stars": stars}
    look = Look(level, number_style(digits, decimals), labels or {}, **{k: flag(k, v) for k, v in shown.items()})
    flag("exponentiate", exponentiate)
    columns = {
        name: read_column(fit, model_of(fit), level, exponentiate) for name, fit in _by_name(fits, names).items()
    }
    known = {term for c in columns.values() for term in (*c.terms.index, *c.candidates, *c.names.known, *c.groups)}
    known |= {part for column in columns.values() for group in column.groups for part in group.split(":")}
    for term in labels or ():
        if term not in known:
            hint = suggestion(str(term), sorted(map(str, known)))
            raise OptionError(f"labels has {clip(term)!r}, which is a term of none of these fits.{hint}")
    return FitTable(describe_table(columns, look))


def _by_name(fits: Sequence[Any], names: Sequence[str] | None) -> dict[str, Any]:
    if len(fits) == 1 and isinstance(fits[0], dict):
        names, fits = list(fits[0]) if names is None else names, list(fits[0].values())
    elif len(fits) == 1 and isinstance(fits[0], list | tuple):
        fits = fits[0]
    if not fits:
        raise OptionError("table needs at least one fit.")
    for place, fit in enumerate(fits, 1):
        is_fit = all(hasattr(fit, member) for member in ("tidy", "glance", "coef"))
        if not is_fit or len(fit.glance()) != 1:
            raise OptionError(
                f"table takes fits of one model each, but number {place} is of type {type(fit).__name__}. "
                "Choose one response, as in result[name], or adapt to one task."
            )
    if names is None:
        return {f"({place})": fit for place, fit in enumerate(fits, 1)}
    headings = [names] if isinstance(names, str) else list(map(str, names))
    if not len(fits) == len(headings) == len(set(headings)):
        raise OptionError(f"names must hold {count(len(fits), 'different name')}, one for each fit.")
    return dict(zip(headings, fits, strict=True))
