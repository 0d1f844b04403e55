"""How a meta sparse regression was fitted, in words that a paper's methods can take."""

from metareg._words import listing, number
from metareg.describe.mixed.methods import model_sentences
from metareg.describe.sections import common as describe
from metareg.describe.sections.selection import clear_in_sample
from metareg.models.meta.estimate import MetaTuning
from metareg.models.meta.fitted import MetaFitted
from metareg.models.meta.generalised import FAMILY_GAMMA
from metareg.models.meta.likelihood import LikelihoodFitted
from metareg.models.meta.spec import MetaSpec
from metareg.models.spec import CV_RULES, Call
from metareg.report.wording import Worded
from metareg.tuning.lasso import EBIC_GAMMA

_HELD_OUT = {
    "tasks": "holding out whole tasks",
    "rows": "holding out rows within tasks",
    "column": "on the given folds",
}


def is_refitted(fit: MetaFitted) -> bool:
    """Whether its coefficients bear no penalty."""
    return fit.spec.lam == "auto" or not len(fit.selected)


def penalty_name(spec: MetaSpec) -> str:
    name = "Lasso" if spec.l1_ratio == 1 else "elastic net"
    return f"group {name}" if spec.select == "terms" else name


def rule(spec: MetaSpec, tuning: MetaTuning | None = None) -> str:
    """How λ was chosen. ``tuning`` knows the folds."""
    if spec.lam in CV_RULES:
        choice = "with the least error" if spec.lam == "cv" else "the largest within one standard error of the best"
        if tuning is None or tuning.fold_kind is None:
            return f"{choice} in cross-validation"
        return f"{choice} in {tuning.n_folds}-fold cross-validation, {_HELD_OUT[tuning.fold_kind]}"
    if spec.lam == "auto":
        return "by the extended BIC of pruned, unpenalised refits"
    return "sqrt(log(p) / n), as in the paper" if spec.lam == "theory" else "as given"


def objective(fit: MetaFitted) -> str:
    value, gaussian = number(fit.solved.objective, 5), fit.schema.distribution.linear
    loss, words = (
        ("RSS / 2n", "half the mean squared error") if gaussian else ("deviance / 2n", "half the mean deviance")
    )
    if fit.random is not None and gaussian:
        loss, words = f"whitened {loss}", f"{words} of the decorrelated rows"
    elif fit.random is not None:
        loss, words = f"{loss} + random effects' cost", f"{words}, with the cost of the random effects"
    penalty = "sum |w|" if fit.is_lasso else "penalty"
    return Worded(f"{loss} + lambda * {penalty} = {value}", f"{value}: {words}, plus the penalty")


def methods(fit: MetaFitted, call: Call) -> str:
    parts = [
        describe.methods_opening(fit),
        "No predictors were selected or penalised." if describe.keeps_all(fit.schema) else _selection(fit),
        model_sentences(fit, call),
        _random_effects(fit) if isinstance(fit, LikelihoodFitted) else _own_slopes(fit),
        _errors(fit) if len(fit.common[0]) else "",
        _row_errors(fit),
        describe.methods_closing(fit, call),
    ]
    return " ".join(filter(None, parts))


def penalty_sentences(spec: MetaSpec) -> list[str]:
    """On whatever departs from the plain Lasso."""
    sentences = []
    if spec.select == "terms":
        sentences.append("The columns of a factor, spline or interaction entered or left together.")
    if spec.l1_ratio < 1:
        sentences.append(f"The ℓ1 norm had {spec.l1_ratio:g} of the penalty's weight, and a ridge the rest.")
    if spec.penalty_factor:
        factors = listing(f"{size:g} for {term}" for term, size in spec.penalty_factor.items())
        sentences.append(f"The penalty was multiplied by {factors}.")
    return sentences


def _selection(fit: MetaFitted) -> str:
    lam, gaussian = number(fit.solved.lam), fit.schema.distribution.linear
    choice = f"with λ = {lam} ({rule(fit.spec, fit.estimate.tuning)})."
    if fit.spec.lam == "auto":
        choice = (
            f"followed by {'least-squares' if gaussian else 'maximum-likelihood'} refits of sets from its path, pruned"
            " by backward elimination. We kept the set with the lowest extended BIC (with parameter"
            f" {EBIC_GAMMA if gaussian else FAMILY_GAMMA}; reached at λ = {lam})."
        )
    text = (
        "Predictors were selected by meta sparse regression (Wang and Honorio, The Sample Complexity of Meta Sparse"
        f" Regression): one {penalty_name(fit.spec)} on the pooled tasks, {choice}"
    )
    return " ".join([text, *penalty_sentences(fit.spec)])


def _own_slopes(fit: MetaFitted) -> str:
    if not len(fit.common[0]) or len(fit.schema.sizes) < 2:
        return ""
    return "Each task's slopes are posterior means under independent normal deviations from the common ones."


def _random_effects(fit: LikelihoodFitted) -> str:
    sentences = []
    if fit.random is not None:
        how = "REML" if fit.mixed.reml else "maximum likelihood with Laplace's approximation"
        sentences.append(f"The variances of the random effects were estimated by {how}.")
        if len(fit.effects.slopes):
            sentences.append("Standardised slopes could vary by task, with one variance for all of them.")
    if fit.overdispersion > 1:
        sentences.append(
            f"A slope's score varied {number(fit.overdispersion, 2)} times as much as the family implies, and"
            " standard errors allow for that."
        )
    return " ".join(sentences)


def error_source(spec: MetaSpec) -> str:
    if spec.errors == "model":
        return "from the model's likelihood"
    return "by a leave-one-task-out jackknife, with degrees of freedom from each term's effective number of tasks"


def _row_errors(fit: MetaFitted) -> str:
    if not clear_in_sample(fit).any():
        return ""
    return "Average effects in the tasks at hand are by least squares within tasks, with HC3 errors from the rows."


def _errors(fit: MetaFitted) -> str:
    if not len(fit.selected):
        return f"Standard errors and limits were found {error_source(fit.spec)}."
    return (
        f"Standard errors and limits are those of the unpenalised refit, {error_source(fit.spec)}, and are conditional"
        " on the selection."
    )
