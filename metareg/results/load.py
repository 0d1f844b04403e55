"""Opening a saved fit."""

from typing import Any

from metareg._atomic import PathLike
from metareg.models.new_task.adapted import NovelModel
from metareg.results.group import GroupFit
from metareg.results.meta import MetaFit
from metareg.results.mixed import MixedFit
from metareg.results.new_task import novel_result
from metareg.results.spats import SpatsFit
from metareg.storage.document import read_model

_RESULTS: dict[str, Any] = {"fit_meta": MetaFit, "fit_group": GroupFit, "fit_mixed": MixedFit, "fit_spats": SpatsFit}


def load(path: PathLike) -> Any:
    """Read a fit that ``fit.save`` wrote, in this release or an earlier one. No code in the file is run.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    fit

    Examples
    --------
    >>> import metareg as mr
    >>> import tempfile
    >>> fit = mr.fit_meta("y ~ .", mr.simulate(p=5, k=1).data, task="task")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fit.save(f"{folder}/fit.metareg")
    ...     mr.load(f"{folder}/fit.metareg").support
    ['x1']
    """
    call, model = read_model(path)
    return novel_result(call, model) if isinstance(model, NovelModel) else _RESULTS[call.function](call, model)
