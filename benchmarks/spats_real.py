"""SPATS on the paper's five real data sets, beside separate and pooled ridge.

Each split trains on 20% of every task, tunes inside that part, and tests on the rest.

    python benchmarks/spats_real.py [--splits 10] [--only LABEL] [NAME ...]
"""

import argparse
import time

import numpy as np
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import log_loss
from spats_data import REAL

PUBLISHED = {"school": 0.911, "parkinson": 0.989, "sentiment": 0.858, "landmine": 0.742, "mhc": 0.730}
TARGETS = {
    "school": "at most 0.77 with a random intercept",
    "sentiment": "at least 0.90",
    "landmine": "at least 0.755 with the logistic loss",
}
# Unpenalised intercepts are costly with 5 to 50 rows a school.
VARIANTS = {
    "school": {"common intercept": {"intercept": "common"}, "random intercept": {"intercept": "random"}},
    "landmine": {"logistic": {"family": "binomial"}},
}


def matrices(train, test):
    if train.matrix is not None:
        return train.matrix, test.matrix
    X, new = (part.frame.drop(columns=["task", "y"]).to_numpy(float) for part in (train, test))
    scale = np.where(X.std(axis=0) > 0, X.std(axis=0), 1)
    return X / scale, new / scale


def pooled_logistic(train, test):
    """The AUC and the log loss, over all test rows, of one logistic regression with scikit-learn's default ridge."""
    X, new = matrices(train, test)
    chance = LogisticRegression(max_iter=1000).fit(X, train.frame.y).predict_proba(new)[:, 1]
    return {"pooled logistic": test.score(chance), "pooled logistic: log loss": log_loss(test.frame.y, chance)}


def ridges(train, test):
    """Scores of a ridge a task and of one ridge for all, each tuned by leaving out one row at a time."""
    X, new = matrices(train, test)
    y, alphas = train.frame.y.to_numpy(float), np.logspace(-3, 5, 17)
    separate = np.empty(len(test.frame))
    for task in train.frame.task.unique():
        own, asked = ((part.frame.task == task).to_numpy() for part in (train, test))
        separate[asked] = RidgeCV(alphas).fit(X[own], y[own]).predict(new[asked])
    return test.score(separate), test.score(RidgeCV(alphas).fit(X, y).predict(new))


def run(name, splits, only):
    study, rows = REAL[name](), []
    variants = {"SPATS": {"standardize": study.matrix is None}} | VARIANTS.get(name, {})
    for seed in range(splits):
        train, test = study.split(seed)
        row = {} if only else dict(zip(("separate ridge", "pooled ridge"), ridges(train, test), strict=True))
        for label, options in variants.items():
            if only and label not in only:
                continue
            start = time.process_time()
            fit = train.fit(**options)
            row[f"{label}: seconds"], row[label] = time.process_time() - start, test.test(fit)
            if "family" in options:
                row[f"{label}: log loss"] = log_loss(test.frame.y, fit.predict(test.frame))
                row |= pooled_logistic(train, test)
        rows.append(row)
    measure = "AUC" if study.binary else "NMSE"
    print(f"{name}: {measure} over {splits} splits; published {PUBLISHED[name]}; target {TARGETS.get(name, 'none')}")
    for label in rows[0]:
        values = [row[label] for row in rows]
        print(f"  {label:26} {np.mean(values):.4f} (sd {np.std(values):.4f})", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(REAL))
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--only", action="append", help="run only this variant of the fit")
    arguments = parser.parse_args()
    for name in arguments.names:
        run(name, arguments.splits, arguments.only)
