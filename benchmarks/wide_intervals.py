"""How often 95% prediction intervals cover held-out rows, with 70 rows, 4,000 predictors and many weak effects.

python benchmarks/wide_intervals.py [--draws 40]
"""

import argparse

import numpy as np
import pandas as pd

import metareg as mr


def study(seed, tasks=28, n=70, p=4_000, held=200):
    """Predictors go together in blocks of 20, as genes do. The first ``n`` rows hold every task."""
    random = np.random.default_rng(seed)
    task = np.concatenate([np.arange(tasks), random.integers(tasks, size=n + held - tasks)])
    X = 0.7 * (random.normal(size=(n + held, p)) + random.normal(size=(n + held, p // 20)).repeat(20, axis=1))
    y = X[:, :200] @ random.normal(0.02, 0.02, 200) + 0.2 * random.normal(size=tasks)[task]
    data = pd.DataFrame(X).add_prefix("x").assign(g=task, y=y + 0.3 * random.normal(size=n + held))
    return data[:n], data[n:]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=40)
    rows = []
    for seed in range(parser.parse_args().draws):
        known, held = study(seed)
        for intercept in ("random", "task"):
            for lam in ("auto", "cv", "cv1se", "theory", 0.08):
                fit = mr.fit_meta("y ~ .", known, "g", intercept=intercept, lam=lam)
                limits = fit.predict(held, interval="prediction")
                covered, error = (
                    held.y.between(limits.lower, limits.upper),
                    np.sqrt(np.mean((held.y - limits.fit) ** 2)),
                )
                figures = covered.mean(), len(fit.support), fit.sigma, error, np.median(limits.upper - limits.fit)
                rows.append((intercept, str(lam), *figures))
    table = pd.DataFrame(rows, columns=["intercept", "lam", "coverage", "selected", "sigma", "error", "half_width"])
    print(table.groupby(["intercept", "lam"], sort=False).mean().round(3).to_string())
