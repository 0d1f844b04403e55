"""``path``, for the fits that have a λ."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from metareg.models.after_fit.penalty_path import PathTable, group_path, meta_path, spats_path
from metareg.models.spec import Call

_PATHS: dict[str, Callable[[Any], PathTable]] = {
    "fit_meta": meta_path,
    "fit_group": group_path,
    "fit_spats": spats_path,
}


class Path(NamedTuple):
    """Two tables with a row for each λ, which is their index."""

    coef: pd.DataFrame | None
    curve: pd.DataFrame

    def __repr__(self) -> str:
        return f"coef:\n{self.coef}\n\ncurve:\n{self.curve}"


class HasPath:
    _call: Call
    _model: Any

    def path(self) -> Path:
        """The coefficients, and what chose among them, at each λ.

        Returns
        -------
        path
            ``coef`` has the common coefficients in the data's units. ``curve`` has ``cv_error`` with its
            ``std_error``, or the ``criterion``; the number of coefficients that are not zero; and the ``chosen`` row.
        """
        found = _PATHS[self._call.function](self._model)
        lams = pd.Index(found.lams, name="lam", copy=True)
        curve = pd.DataFrame(found.curve, lams, copy=True)
        if found.coef is not None:
            curve["n_selected"] = (np.abs(found.coef) > 0).sum(axis=1)
        curve["chosen"] = np.arange(len(lams)) == found.chosen
        return Path(
            None if found.coef is None else pd.DataFrame(found.coef, lams, self._model.schema.names.copy()), curve
        )
