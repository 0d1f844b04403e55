"""The data on which SPATS is measured: the paper's five real sets and its recipe, and tasks in blocks."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from datasets import load
from scipy import sparse

import metareg as mr


@dataclass(frozen=True)
class Study:
    """A frame with the columns ``task``, ``y`` and the predictors; text has those in ``matrix`` instead."""

    frame: pd.DataFrame
    binary: bool = False
    matrix: sparse.csr_matrix | None = None

    def take(self, rows):
        matrix = None if self.matrix is None else self.matrix[rows]
        return replace(self, frame=self.frame[rows], matrix=matrix)

    def split(self, seed, share=0.2):
        """A training part with ``share`` of each task's rows, and the rest."""
        draw = pd.Series(np.random.default_rng(seed).random(len(self.frame)))
        by_task = draw.groupby(self.frame["task"].to_numpy())
        train = (by_task.rank() <= (share * by_task.transform("size")).round()).to_numpy()
        return self.take(train), self.take(~train)

    def fit(self, **options):
        formula = "y ~ ." if self.matrix is None else "y ~ 1"
        return mr.fit_spats(formula, self.frame, "task", features=self.matrix, **options)

    def test(self, fit):
        return self.score(fit.predict(self.frame, features=self.matrix))

    def score(self, predictions):
        """The mean over tasks of AUC, or of the MSE over that task's variance."""
        scores = []
        for _, rows in self.frame[["task", "y"]].assign(f=np.asarray(predictions)).groupby("task"):
            if not self.binary:
                scores.append(np.mean((rows.y - rows.f) ** 2) / rows.y.var(ddof=0))
            elif rows.y.nunique() == 2:
                ones = rows.y.sum()
                scores.append((rows.f.rank()[rows.y == 1].mean() - (ones + 1) / 2) / (len(rows) - ones))
        return float(np.mean(scores))


def _read(name, task, response):
    return load(name).rename(columns={task: "task", response: "y"})


def school():
    return Study(_read("school", "school", "score"))


def parkinson():
    frame = _read("parkinsons", "subject", "total_updrs")
    return Study(frame[["task", "y"]].join(frame.loc[:, "jitter_pct":"ppe"]))


def landmine():
    return Study(_read("landmine", "field", "mine"), binary=True)


def mhc(seed=0):
    """At most 200 peptides an allele: near the size of the paper's subsample, but not the same rows."""
    frame = _read("mhc1", "allele", "ic50_nm").sample(frac=1, random_state=seed)
    frame = frame.groupby("task").head(200).reset_index(drop=True)
    residues = pd.get_dummies(frame.loc[:, "p1":"p9"], dtype=float)
    return Study(frame[["task"]].assign(y=(frame.y < 500).astype(int)).join(residues), binary=True)


def sentiment():
    """tf-idf with rows of unit length. The document frequencies use no labels."""
    frame = _read("sentiment", "domain", "positive")
    tokens, columns, counts, ends = {}, [], [], [0]
    for text in frame.pop("counts"):
        for pair in text.split(" "):
            token, _, count = pair.rpartition(":")
            columns.append(tokens.setdefault(token, len(tokens)))
            counts.append(float(count))
        ends.append(len(columns))
    matrix = sparse.csr_matrix((counts, columns, ends))
    matrix.data *= 1 + np.log((1 + len(frame)) / (1 + np.bincount(matrix.indices)))[matrix.indices]
    lengths = np.sqrt(np.asarray(matrix.multiply(matrix).sum(axis=1)))
    return Study(frame, binary=True, matrix=matrix.multiply(1 / lengths).tocsr())


REAL = {"school": school, "parkinson": parkinson, "sentiment": sentiment, "landmine": landmine, "mhc": mhc}


def draw(coef, rows, noise, rng):
    """``rows`` rows for each column of ``coef``, with standard normal predictors."""
    p, n_tasks = coef.shape
    tasks = np.repeat(np.arange(n_tasks), rows)
    X = rng.normal(size=(len(tasks), p))
    y = np.sum(X * coef.T[tasks], axis=1) + noise * rng.normal(size=len(tasks))
    return Study(pd.DataFrame(X).add_prefix("x").assign(task=tasks, y=y))


def _from_covariance(omega, p, rows, noise, rng):
    values, vectors = np.linalg.eigh(omega)
    coef = rng.normal(size=(p, len(omega))) @ (vectors * np.sqrt(np.maximum(values, 0))).T
    return draw(coef, rows, noise, rng), draw(coef, 100, noise, rng), omega


def paper(seed, n_tasks=20, p=10, rows=50):
    """Training rows, test rows and the true Ω = UUᵀ, where 40% of U's rows have 80% of their entries at zero."""
    rng = np.random.default_rng(seed)
    U = rng.normal(size=(n_tasks, n_tasks))
    for row in np.flatnonzero(rng.random(n_tasks) < 0.4):
        U[row, rng.permutation(n_tasks)[: round(0.8 * n_tasks)]] = 0
    return _from_covariance(U @ U.T, p, rows, np.sqrt(0.5), rng)


def blocks(seed, n_tasks=20, p=60, rows=50, size=5, correlation=0.9, noise=1.0):
    """Training rows, test rows and the true Ω, for independent blocks of ``size`` correlated tasks."""
    block = np.arange(n_tasks) // size
    omega = correlation * (block[:, None] == block) + (1 - correlation) * np.eye(n_tasks)
    return _from_covariance(omega, p, rows, noise, np.random.default_rng(seed))
