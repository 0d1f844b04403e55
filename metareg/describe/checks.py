"""The checks that a statistician makes first, for any model that holds its rows."""

from metareg.describe.common import residual_charts
from metareg.models.fitted import Fitted
from metareg.report.summary import Section


def check_sections(fit: Fitted) -> list[Section]:
    """For the report alone. None for a fit without its rows."""
    return [Section("Checks of the model", residual_charts(fit), printed=False)]


def check_notes(fit: Fitted) -> list[str]:
    """What is quick enough to print."""
    return []
