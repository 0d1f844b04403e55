"""When ``fit_meta`` can ask whether a predictor has an effect on average in the tasks at hand."""

from metareg._types import Floats, Ints
from metareg.design.arrays import Design
from metareg.inference.in_sample import InSample
from metareg.models.fitted import Fitted
from metareg.models.sparse import SparseFitted

# In smaller tasks the rows tell little more than the tasks do, and asking both would double the false alarms.
_ROWS_A_TASK = 20
_MOST_TERMS = 200  # for more, the answer would take longer than the fit


def why_not_in_sample(fit: Fitted) -> str:
    """Why the rows cannot answer that question; empty if they can."""
    schema = fit.schema
    if not schema.distribution.linear:
        return "it is offered for a measured response only"
    if schema.others:
        return "it needs independent rows, and another grouping ties them together"
    if fit.spec.serial is not None or fit.serial:
        return "it needs independent rows, and neighbouring rows are alike"
    if not 1 < len(schema.sizes) < schema.n:
        return "it needs several tasks, with rows to compare within them"
    return ""


def is_worth_asking(fit: SparseFitted) -> bool:
    """Of the support, in a summary: whether the answer could differ from the one for new tasks."""
    large = fit.schema.n >= _ROWS_A_TASK * len(fit.schema.sizes) and len(fit.common[0]) <= _MOST_TERMS
    return large and fit.errors == "task" and not why_not_in_sample(fit) and bool(fit.unclear.any())


def sums_of(design: Design, index: Ints, solved: InSample) -> Floats:
    """``design`` has the caller's weights alone, so that the average is the same one whatever the noise."""
    return solved.sums(design.X[:, index], design.net.y, design.tasks, design.weights)
