"""What people who come from R or statsmodels write, and how metareg spells it."""

import difflib
from collections.abc import Callable, Iterable
from typing import Any

_RANDOM = "Put random effects in the formula, as in y ~ x + (1 | school)."
_ARGUMENTS = {
    "REML": "For maximum likelihood, fit_mixed takes reml=False.",
    "method": "For maximum likelihood, fit_mixed takes reml=False.",
    "random": _RANDOM,
    "re_formula": _RANDOM,
    "vc_formula": _RANDOM,
    "groups": 'Name the grouping column with task="school", or + (1 | school) in the formula.',
    "offset": "Put it in the formula, as in y ~ x + offset(log(exposure)).",
    "exposure": "Put it in the formula, as in y ~ x + offset(log(exposure)).",
    "subset": 'Pass the rows that you want, as in data.query("age > 18").',
    "na_action": "Rows with a missing value are always dropped, and counted in the summary.",
    "contrasts": "Put them in the formula, as in C(group, Sum).",
    "correlation": 'For errors that correlate over time, fit_mixed and fit_meta take serial="time".',
    "nAGQ": "Binary and count models always use Laplace's approximation, as nAGQ=1 does.",
    "alpha": "The penalty is lam=, and fit_meta's mix of Lasso and ridge is l1_ratio=.",
    "lambda_": "The penalty is lam=.",
    "nfolds": "Use folds=.",
    "foldid": 'Use folds="the column\'s name".',
    "random_state": "Use seed=.",
}
_MEMBERS = {
    **dict.fromkeys(("fixef", "params", "fe_params", "coef_", "coefficients"), "coef, or tidy() with the intercept"),
    **dict.fromkeys(("VarCorr", "cov_re"), "varcorr"),
    **dict.fromkeys(("logLik", "llf"), "loglik"),
    **dict.fromkeys(("resid", "resids"), "residuals"),
    **dict.fromkeys(("pvalues", "bse", "tvalues"), "tidy()"),
    **dict.fromkeys(("emmeans", "lsmeans"), 'means("factor")'),
    "emtrends": 'trends("number")',
    "random_effects": "ranef()",
    "AIC": "aic",
    "BIC": "bic",
    "nobs": "glance()",
    "fittedvalues": "fitted",
    "conf_int": "confint()",
    "drop1": "anova()",
}
_FUNCTIONS = {
    **dict.fromkeys(("lmer", "lme", "mixedlm"), 'fit_mixed("y ~ x + (1 | school)", data)'),
    **dict.fromkeys(("glmer", "glmmTMB"), 'fit_mixed("y ~ x + (1 | school)", data, family="binomial")'),
    **dict.fromkeys(("glmnet", "cv_glmnet", "glmmLasso"), 'fit_meta("y ~ .", data, task="school")'),
    "anova": "m1.anova(m2), or fit.anova() for each term of a fit_mixed",
    **{name: f"fit.{name}()" for name in ("summary", "predict", "confint", "ranef", "tidy", "update", "vcov")},
    **{name: f"fit.{name}" for name in ("coef", "fitted", "residuals")},
    **{name: f"fit.{ours}" for name, ours in _MEMBERS.items()},
}


def refuse_unknown(function: Callable[..., Any], names: Iterable[str], known: Iterable[str] = ()) -> None:
    """Python's own error for a keyword that ``function`` lacks, with the spelling that it has."""
    for name in names:
        near = difflib.get_close_matches(name, [*known, *(function.__kwdefaults__ or ())], n=1, cutoff=0.75)
        hint = _ARGUMENTS.get(name) or (f"Did you mean {near[0]!r}?" if near else "")
        raise TypeError(f"{function.__name__}() got an unexpected keyword argument {name!r}. {hint}".strip())


def member_hint(kind: type, name: str) -> str:
    """What to write in place of a member that results of this ``kind`` lack; empty if there is nothing."""
    if name == "anova" and not hasattr(kind, name):
        return "Only a result of fit_mixed has it. For other models, use infer() or metareg.compare()."
    ours = _MEMBERS.get(name, "")
    return f"Use .{ours}." if ours and hasattr(kind, ours.replace(",", "(").partition("(")[0]) else ""


def function_hint(name: str) -> str:
    """The same for a function that the package lacks, with a space before it."""
    return f" Use {_FUNCTIONS[name]}." if name in _FUNCTIONS else ""
