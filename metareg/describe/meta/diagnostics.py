"""How far a meta sparse regression's selection and coefficients can be trusted, by the theory and by the data."""

from metareg._words import number
from metareg.describe.sections.family import linear_name
from metareg.describe.sections.selection import covariance_facts, gamma_fact, why_none
from metareg.models.meta.fitted import MetaFitted
from metareg.report.summary import Facts
from metareg.report.wording import Worded, member

RADIUS = member("linf_radius", "Largest likely error (ℓ∞)")
BOUND = member("linf_bound", "Theory's bound on it (ℓ∞)")
LIKELY_C = 6  # where the paper's recovery curves level off
_NO_BOUND = {
    "family": "none: the theorem is for squared error, and not for this family",
    "penalty": "none: the theorem is for the plain Lasso, and not for this penalty",
    "no gamma": "none: the selected predictors are collinear",
}
_FAILURES = {
    "gamma": "the incoherence is not above 0",
    "witness": "the witness is not under 1",
    "lam": "the penalty is below the noise level",
}


def diagnostics(fit: MetaFitted, varying: bool) -> Facts:
    """``varying`` says that the summary has found a slope to vary by task."""
    rows = [gamma_fact(fit), (RADIUS, _radius(fit)), (BOUND, _bound(fit))]
    if fit.witness is not None and fit.incoherence is not None and len(fit.incoherence.rivals):
        verdict = "under 1, so this Lasso solution is unique, which does not make it true"
        if fit.witness >= 1:
            verdict = "not under 1: at this penalty the Lasso would take more predictors"
        rows.append(("Witness", f"{number(fit.witness)}, {verdict}"))
    if fit.C is not None and fit.witness is not None:
        value, likely = number(fit.C), f"recovery of strong effects is likely from about {LIKELY_C}"
        reader = f"{value}: the number of rows, against what the search needs; {likely}"
        rows.append((member("C", "Sample size (C)"), Worded(f"{value} = n / (k log(p - k)); {likely}", reader)))
    return Facts(rows + covariance_facts(fit, varying))


def _radius(fit: MetaFitted) -> str:
    if not len(fit.common[0]):
        return why_none(fit)
    if fit.linf_radius is None:
        return "none: some terms have no standard error"
    value, unit = number(fit.linf_radius), "one SD" if fit.spec.standardize else "one unit"
    given = ", if the selection is right" if len(fit.selected) else ""
    return Worded(
        f"{value}: a 95% limit on the largest error in a coefficient, for {unit} of its predictor{given}",
        f"{value}. With 95% confidence no coefficient is further off than this, as a change in"
        f" {linear_name(fit.schema, fit.family)} for {unit} of its predictor{given}.",
    )


def _bound(fit: MetaFitted) -> str:
    if not len(fit.selected):
        return why_none(fit)
    if fit.linf_bound is None:
        return _NO_BOUND.get(str(fit.bound_fails), _NO_BOUND["no gamma"])
    value = number(fit.linf_bound)
    if fit.bound_fails:
        return f"{value}: the theorem's limit, which does not apply, as {_FAILURES[fit.bound_fails]}"
    return f"{value}: the theorem's limit, which is usually far above the real error"
