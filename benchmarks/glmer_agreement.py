"""fit_mixed against glmer's and glmer.nb's stored answers: python benchmarks/glmer_agreement.py

It needs no R. glmer_cases.py describes the fits, and made the answers.
"""

import json
import warnings

import numpy as np
import pandas as pd
from glmer_cases import ANSWERS, NAMES, REAL, case

import metareg as mr

LIMITS = pd.Series({"estimate": 0.08, "std_error": 0.04, "sd": 0.04, "loglik": 0.1})
# An SD of 0 has no relative error, so those under this size, on the link's scale, are measured against it.
LEAST_SD = 0.05
# A log-likelihood this much higher is another fit, and not the same one to the optimiser's tolerance.
BETTER = 0.01


def differences(name: str, answer: dict) -> dict:
    """Estimates in glmer's standard errors, standard errors and SDs as shares, and the log-likelihood's shortfall."""
    each = case(name)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", mr.MetaregWarning)  # of overdispersion; convergence is reported below
        fit = mr.fit_mixed(each.formula, each.data, family=each.family, weights=each.weights)
    if "error" in answer:
        return {"glmer": "failed", "converged": fit.converged}
    ours = fit.tidy()
    ours.index = ours.term.str.replace(r"\[T\.(.*)\]", r"\1", regex=True)
    error, sd = pd.Series(answer["std_error"]), np.array(answer["sd"])
    shortfall = answer["loglik"] - fit.loglik
    return {
        "glmer": "warned" if answer["warned"] else "stopped short" if shortfall < -BETTER else "finished",
        "converged": fit.converged,
        "singular": np.linalg.matrix_rank(fit.varcorr, tol=1e-10) < len(sd),
        "estimate": ((ours.estimate - pd.Series(answer["coef"])) / error).abs().max(skipna=False),
        "std_error": (ours.std_error / error - 1).abs().max(skipna=False),
        "sd": np.max(np.abs(np.sqrt(np.diag(fit.varcorr)) - sd) / np.maximum(sd, LEAST_SD)),
        "loglik": shortfall,
    }


def main() -> None:
    answers = json.loads(ANSWERS.read_text())
    table = pd.DataFrame({name: differences(name, answers[name]) for name in NAMES}).T.infer_objects()
    table["within"] = (table[LIMITS.index] <= LIMITS).all(axis=1)
    random = table.drop(list(REAL))
    worst = dict.fromkeys(LIMITS.index, "max") | {"converged": "sum", "within": "sum"}
    print(f"lme4 {answers['lme4']}. The limits are {LIMITS.to_dict()}.")
    print(table.loc[list(REAL)].round(4).to_string(), end="\n\nThe worst of the random designs, by how glmer ended:\n")
    print(random.groupby("glmer").agg(worst).assign(fits=random.glmer.value_counts()).round(4).to_string())
    print("\nPast a limit:", random[~random.within].round(3).to_string(), sep="\n")


if __name__ == "__main__":
    main()
