"""Clusters of tasks by their slopes: Ward's tree, cut by silhouette, and tested against draws from one cloud."""

from dataclasses import dataclass

import numpy as np

from metareg._runtime import checkpoint
from metareg._types import Floats, Ints

_MOST_CUTS, _TESTED_CUTS = 12, 7  # in clusters
# Kinds are claimed at this p-value. It is below the usual 0.05 since real clouds have heavier tails than the draws.
CLEAR = 0.025
_DRAWS, _ENOUGH_ABOVE = 79, 8  # the draws end early once chance has plainly done as well (Besag and Clifford)
_RESAMPLES = 40
_MOST_IN_TREE, _MOST_TESTED = 1_000, 200  # tasks; the others join the nearest cluster
_NEARLY_AS_GOOD = 0.04  # in silhouette: such a finer cut is preferred, as kinds may come in families


@dataclass(frozen=True, eq=False)
class Clustering:
    labels: Ints
    """From 0, the largest cluster first."""
    p_value: float
    """That one normal cloud would split as cleanly. NaN where that cannot be tested."""


def _sample(n: int, most: int) -> Ints:
    """Not evenly spaced, since tasks may be listed with their kinds in rotation."""
    return np.sort(np.random.default_rng(0).permutation(n)[:most])


def _cuts(points: Floats, counts: range) -> list[Ints]:
    """Each task's cluster, in Ward's tree cut into each of ``counts``."""
    from scipy.cluster.hierarchy import ward

    n, tree = len(points), ward(points)[:, :2].astype(int)
    parents = np.arange(2 * n - 1)
    cuts: list[Ints] = []
    joined = n - counts[-1]
    parents[tree[:joined]] = n + np.arange(joined)[:, None]
    while not np.array_equal(parents, further := parents[parents]):
        parents = further
    labels = parents[:n]
    for step in range(joined, joined + len(counts)):
        cuts.append((np.cumsum(np.bincount(labels) > 0) - 1)[labels])
        if step < n - 1:
            labels = np.where((labels == tree[step, 0]) | (labels == tree[step, 1]), n + step, labels)
    return cuts[::-1]


def _least(n: int) -> int:
    """The fewest tasks that count as a kind, and not as strays."""
    return 2 if n < 15 else max(3, n // 40)


def _widths(points: Floats, most: int) -> tuple[Floats, list[Ints]]:
    """For each cut, its kinds' mean silhouette width; and the cuts, with -1 for a stray."""
    from scipy.spatial.distance import cdist

    n, distances, widths, cuts = len(points), cdist(points, points), [], []
    for labels in _cuts(points, range(2, min(most, n - 1) + 1)):
        sizes = np.bincount(labels)
        large = sizes >= _least(n)
        labels, sizes = np.where(large, np.cumsum(large) - 1, -1)[labels], sizes[large]
        cuts.append(labels)
        if len(sizes) < 2:
            widths.append(-1.0)
            continue
        inside = labels >= 0
        member = labels[:, None] == np.arange(len(sizes))
        sums, member, own = (distances @ member)[inside], member[inside], labels[inside]
        near, far = sums[member] / (sizes[own] - 1), np.where(member, np.inf, sums / sizes).min(axis=1)
        width = (far - near) / np.maximum(np.maximum(far, near), 1e-300)
        widths.append(float((np.bincount(own, width) / sizes).mean() * inside.mean()))
    return np.array(widths), cuts


def one_cloud(points: Floats, reliability: Floats) -> float:
    """The p-value of the cleanest cut. Each draw has the ``points``' own covariance, and shrinks tasks as they are."""
    at = _sample(len(points), _MOST_TESTED)
    points, root = points[at] - points[at].mean(axis=0), np.sqrt(np.maximum(reliability[at], 1e-6))[:, None]
    values = np.linalg.svd(points, compute_uv=False)
    values = values[values > 1e-9 * values.max(initial=0)]
    if len(points) < 4 or not len(values):
        return np.nan
    seen, random, above = _widths(points, _TESTED_CUTS)[0].max(), np.random.default_rng(0), 0
    for draw in range(1, _DRAWS + 1):
        checkpoint()
        drawn = random.normal(size=(len(points), len(values))) * root
        left, _, right = np.linalg.svd(drawn - drawn.mean(axis=0), full_matrices=False)
        above += _widths(left @ right * values, _TESTED_CUTS)[0].max() >= seen
        if above == _ENOUGH_ABOVE:
            return above / draw
    return (above + 1) / (_DRAWS + 1)


def cluster(points: Floats, p_value: float, count: int | None) -> Clustering:
    """With no ``count``, as many as part the tasks best, or one unless the ``p_value`` is clear."""
    labels, at = np.full(len(points), -1), _sample(len(points), max(_MOST_IN_TREE, count or 0))
    if count == 1 or (count is None and not p_value <= CLEAR):
        return Clustering(labels + 1, p_value)
    if count is None:
        widths, cuts = _widths(points[at], _MOST_CUTS)
        kinds = np.array([cut.max() for cut in cuts])
        finest = kinds[widths >= widths.max() - _NEARLY_AS_GOOD].max()
        labels[at] = cuts[int(np.where(kinds == finest, widths, -np.inf).argmax())] if widths.max() > -1 else 0
    else:
        labels[at] = _cuts(points[at], range(count, count + 1))[0]
    centres = np.array([points[labels == c].mean(axis=0) for c in range(labels.max() + 1)])
    labels = np.where(labels < 0, ((centres**2).sum(axis=1) - 2 * points @ centres.T).argmin(axis=1), labels)
    first = np.unique(labels, return_index=True)[1]
    return Clustering(np.argsort(np.lexsort((first, -np.bincount(labels))))[labels], p_value)


def firmness(points: Floats, labels: Ints) -> Floats:
    """Each cluster's mean Jaccard overlap with its best match, when resampled tasks are clustered (Hennig 2007)."""
    count, random = int(labels.max()) + 1, np.random.default_rng(0)
    overlap, tried = np.zeros((2, count))
    for _ in range(_RESAMPLES if count > 1 else 0):
        checkpoint()
        at = np.unique(random.integers(len(labels), size=min(len(labels), _MOST_IN_TREE // 2)))
        if (present := len(np.unique(labels[at]))) > 1:
            both = np.zeros((count, present))
            np.add.at(both, (labels[at], _cuts(points[at], range(present, present + 1))[0]), 1)
            overlap += (both / (both.sum(axis=0) + both.sum(axis=1, keepdims=True) - both)).max(axis=1)
            tried += both.sum(axis=1) > 1  # one task alone is trivially with itself
            overlap -= (both.sum(axis=1) == 1) * (both / np.maximum(both.sum(axis=0), 1)).max(axis=1)
    return np.where(tried > 0, overlap / np.maximum(tried, 1), np.nan)
