"""A fit's rows as its checks read them, the same for every model and family."""

from dataclasses import dataclass

import numpy as np

from metareg._lazy import lazy
from metareg._types import Bools, Floats, Ints
from metareg.models.fitted import Fitted


@dataclass(frozen=True, eq=False)
class FittedRows:
    fit: Fitted

    @property
    def y(self) -> Floats:
        return self.fit.design.y

    @property
    def tasks(self) -> Ints:
        return self.fit.design.tasks

    @lazy
    def link(self) -> Floats:
        """From each row's own task."""
        return self.fit.link(self.fit.design, self.tasks)

    @lazy
    def prior(self) -> Floats:
        """Weights of mean 1 for a Gaussian response; otherwise as given, since they count trials."""
        weights = self.fit.design.weights
        return weights if self.fit.family.linear else weights * self.fit.schema.mean_weight

    @lazy
    def weights(self) -> Floats:
        """Of ``response``."""
        return self.prior * self.fit.family.working(self.y, self.link)[0]

    @lazy
    def response(self) -> Floats:
        """On the linear predictor's scale, less any offset."""
        response, offset = self.fit.family.working(self.y, self.link)[1], self.fit.design.offset
        return response if offset is None else response - offset

    @lazy
    def pearson(self) -> Floats:
        return self.fit.family.pearson(self.y, self.link) * np.sqrt(self.prior)

    @lazy
    def spare(self) -> Bools:
        """The rows that their task's own intercept does not fit exactly."""
        schema = self.fit.schema
        return schema.intercept.informative(schema.sizes)[self.tasks]

    @lazy
    def evened(self) -> Floats:
        """The ``spare`` rows' residuals, restored to one variance where a small task's intercept shrinks them."""
        sizes = self.fit.schema.sizes[self.tasks[self.spare]]
        return self.pearson[self.spare] * np.sqrt(sizes / (sizes - self.fit.schema.intercept.by_task))

    def columns(self, index: Ints) -> Floats:
        """Dense, also of a sparse design."""
        part = self.fit.design.X[:, index]
        return part if isinstance(part, np.ndarray) else part.toarray()
