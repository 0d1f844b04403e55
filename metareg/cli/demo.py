"""The study that ``metareg demo`` fits."""

from typing import Any

import metareg


def demo() -> tuple[Any, Any]:
    """A simulated study, and its fit. Thirty tasks are few enough to print which of them are related."""
    study = metareg.simulate(tasks=30, rows_per_task=10, noise=0.5, intercept_sd=1.0)
    return study, metareg.fit_meta("y ~ . + (1 | task)", study.data)
