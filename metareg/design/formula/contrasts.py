"""Coding categorical variables, by patsy."""

from collections.abc import Hashable
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from metareg.errors import LimitError

MAX_CROSSED = 5
MAX_TERMS = 10_000


def contrast_matrix(levels: tuple[str, ...], contrast: str, reference: str | None, full: bool) -> Any:
    """patsy's ContrastMatrix. A lone level gets one constant column, so that the summary can list it."""
    import patsy

    if len(levels) == 1:
        return patsy.ContrastMatrix(np.ones((1, 1)), [f"[{levels[0]}]"])
    others = {"Sum": patsy.Sum, "Helmert": patsy.Helmert, "Diff": patsy.Diff, "Poly": patsy.Poly}
    coder = patsy.Treatment(reference) if contrast == "Treatment" else others[contrast]()
    return coder.code_with_intercept(levels) if full else coder.code_without_intercept(levels)


@lru_cache(maxsize=32)
def choose_codings(terms: tuple[tuple[Hashable, ...], ...]) -> list[list[dict[Any, bool]]]:
    """For terms of categoricals alone, the products that span each without repeating another.

    A product maps its variables to whether they keep all their levels. That does not depend on the
    levels, so patsy decides it on two-level stand-ins.
    """
    import patsy

    if max(map(len, terms)) > MAX_CROSSED or len(terms) > MAX_TERMS:
        raise LimitError(
            f"A formula may cross {MAX_CROSSED} categorical variables in a term, and have {MAX_TERMS:,} "
            "terms of categoricals. Cross fewer, or code two-level ones as 0 and 1."
        )
    variables = list(dict.fromkeys(variable for term in terms for variable in term))
    factor = {variable: patsy.LookupFactor(str(at)) for at, variable in enumerate(variables)}
    stand_ins = dict.fromkeys(map(str, range(len(variables))), pd.Categorical(["a", "b"]))
    described = [patsy.Term([factor[variable] for variable in term]) for term in terms]
    (info,) = patsy.design_matrix_builders([described], lambda: iter([stand_ins]), patsy.EvalEnvironment([]))
    return [
        [
            {variables[int(f.name())]: c.matrix.shape[1] == 2 for f, c in product.contrast_matrices.items()}
            for product in info.term_codings[term]
        ]
        for term in described
    ]
