"""The clusters of any fit's tasks."""

from dataclasses import dataclass

import numpy as np

from metareg._runtime import serial_blas
from metareg._types import Floats, Ints
from metareg.design.schema import Schema
from metareg.inference.similar.clusters import Clustering, cluster, firmness, one_cloud
from metareg.models.fitted import Fitted

MOST_ASKED = 200  # clusters


@dataclass(frozen=True, eq=False)
class Clusters:
    schema: Schema
    asked: int | None
    clustering: Clustering
    strength: Floats
    coef: Floats
    """(p, K), in the data's units."""
    effects: Floats
    """The same for one SD of each predictor."""
    map: Floats
    """(T, 2): the tasks along the two directions in which their slopes differ most."""
    from_rows: bool

    @property
    def sizes(self) -> Ints:
        return np.bincount(self.clustering.labels)

    @property
    def spread(self) -> Floats:
        """Each predictor's SD of ``effects`` between the tasks' clusters."""
        shares = self.sizes / self.sizes.sum()
        return np.sqrt((self.effects - (self.effects @ shares)[:, None]) ** 2 @ shares)


def _points(fit: Fitted) -> tuple[Floats, Floats]:
    """The tasks' standardised slopes as one cloud has them, and as several kinds have them."""
    if fit.knows_tasks:
        places = fit.known_tasks.prior.places
        centres = np.linalg.qr(places.centres.T)[1].T
        return places.in_cloud[:, 1:], np.column_stack([places.in_kinds[:, 1:], centres[places.kind]])
    points = (fit.linear.by_task * fit.spread.sd[fit.linear.index, None]).T
    points = np.column_stack([points - points[0], np.zeros(len(points))])
    return points, points


def clustering_of(fit: Fitted, count: int | None = None) -> Clustering:
    with serial_blas:
        in_cloud, in_kinds = _points(fit)
        p_value = (
            fit.known_tasks.prior.places.p_value if fit.knows_tasks else one_cloud(in_cloud, np.ones(len(in_cloud)))
        )
        return cluster(in_kinds, p_value, count)


def clusters_of(fit: Fitted, count: int | None) -> Clusters:
    clustering, points = clustering_of(fit, count), _points(fit)[0]
    labels, p = clustering.labels, len(fit.schema.names)
    means = np.eye(labels.max() + 1)[labels] / np.bincount(labels)
    coef = np.zeros((p, means.shape[1]))
    if fit.knows_tasks:
        scaling, prior = fit.known_tasks.scaling, fit.known_tasks.prior
        shares = means.T @ np.eye(len(prior.places.centres))[prior.places.kind]
        slopes = scaling.in_units(shares @ prior.places.centres + means.T @ prior.places.in_kinds @ prior.basis.T)[1]
        coef[fit.common[0]] = fit.common[1][:, None]
        coef[scaling.columns[scaling.columns < p]] += slopes.T[scaling.columns < p]
    else:
        coef[fit.linear.index] = fit.linear.by_task @ means
    points = np.column_stack([points - points.mean(axis=0), np.zeros((len(points), 2))])
    with serial_blas:
        plane = points @ np.linalg.eigh(points.T @ points)[1][:, :-3:-1]
        strength = firmness(points, labels)
    return Clusters(
        fit.schema, count, clustering, strength, coef, coef * fit.spread.sd[:, None], plane, fit.knows_tasks
    )
