"""``fit_group``'s own options."""

from dataclasses import dataclass
from typing import Any

from metareg._checks import one_of, positive
from metareg.design.prepare import Request
from metareg.errors import OptionError
from metareg.models.spec import CV_RULES, PenalisedSpec, option
from metareg.solvers.group.descent import PENALTIES, TWO_PARTS


def check_penalty(penalty: Any, lam_sparse: Any) -> None:
    if one_of("penalty", penalty, list(PENALTIES)) not in TWO_PARTS and lam_sparse is not None:
        raise OptionError(f'penalty="{penalty}" has no sparse part. Pass lam_sparse=None, or use "dirty" or "shared".')


@dataclass(frozen=True, kw_only=True)
class GroupSpec(PenalisedSpec):
    penalty: str = option("l12", one_of, choices=list(PENALTIES))
    lam: float | str = option("cv", positive, rules=CV_RULES)
    lam_sparse: float | str | None = option(None, positive, rules=["cv"])
    select: str = option("columns", one_of, choices=("columns", "terms"))

    def request(self, formula: Any, header: Any, task: Any, **more: Any) -> Request:
        return self.refuse_ties(super().request(formula, header, task, **more), "fit_group")

    def __post_init__(self) -> None:
        check_penalty(self.penalty, self.lam_sparse)
        super().__post_init__()
        if not (self.distribution.linear or self.distribution.has_trials):
            raise OptionError(
                f'fit_group takes family="gaussian" or "binomial". For others, use fit_meta(family="{self.family}").'
            )
