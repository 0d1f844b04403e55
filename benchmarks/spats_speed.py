"""SPATS's speed against cvxpy, and the tuned fit's on many tasks, on School and on Sentiment.

OPENBLAS_NUM_THREADS=1 python benchmarks/spats_speed.py [cvxpy] [tasks] [school] [sentiment] [adapt]

The tuned fits also run on the first release: use the Python of an environment that has it.
"""

import resource
import sys
from functools import partial

import numpy as np
import pandas as pd
from spats_data import blocks, paper, school, sentiment
from timing import best_time

LAM, SPARSITY = 1.0, 0.5


def conic(frame, **settings):
    import cvxpy as cp

    p, T = frame.shape[1] - 2, frame.task.nunique()
    block = cp.Variable((T + p, T + p), PSD=True)
    omega, W, loss = block[:T, :T], block[T:, :T], 0
    for t, rows in frame.groupby("task"):
        centred = rows.drop(columns="task").to_numpy()
        triangle = np.linalg.qr(centred - centred.mean(axis=0), mode="r")  # spares the solver the rows
        loss += cp.sum_squares(triangle[:, :-1] @ W[:, t] - triangle[:, -1]) / len(rows)
    penalty = cp.trace(block) + SPARSITY * cp.sum(cp.abs(cp.multiply(1 - np.eye(T), omega)))
    return cp.Problem(cp.Minimize(loss + LAM / 2 * penalty)).solve(**settings)


def loosest(solve, best):
    """The time at the loosest tolerance whose objective is within 1e-5 of the best."""
    for tolerance in (1e-3, 1e-4, 1e-5, 1e-6, 1e-7):
        seconds, value = best_time(partial(solve, tolerance), 7, budget=3)
        if abs(value / best - 1) <= 1e-5:
            return seconds
    return np.nan


def on_one_problem(train):
    fit = partial(train.fit, lam=LAM, sparsity=SPARSITY, common=False, standardize=False)
    best = fit(tol=1e-10).objective
    solvers = {
        "metareg": lambda tol: fit(tol=tol).objective,
        "SCS": lambda tol: conic(train.frame, solver="SCS", eps=tol),
    }
    return {name: loosest(solve, best) for name, solve in solvers.items()}


def against_cvxpy():
    print("40 tasks, 10 predictors, 50 rows a task: seconds from the frame to the answer (target 10x)")
    times = pd.DataFrame(on_one_problem(paper(seed, n_tasks=40)[0]) for seed in range(3)).mean()
    for name, seconds in times.items():
        print(f"  {name:9} {seconds:.3f} {seconds / times['metareg']:5.1f}x", flush=True)


def on_many_tasks():
    paper(0, 8)[0].fit()
    for n_tasks in (30, 300):
        train, test, _ = blocks(0, n_tasks, p=10, rows=20)
        seconds, fit = best_time(train.fit, 1)
        figures = f"lambda {fit.lam:.3g}, sparsity {fit.sparsity}, test NMSE {test.test(fit):.4f}"
        print(f"{n_tasks} tasks of 20 rows, 10 predictors, default tuned fit: {seconds:.1f} s; {figures}", flush=True)


def adapting():
    fit, new = paper(0)[0].fit(lam=1, sparsity=0.5), paper(1, n_tasks=500, rows=5)[0].frame
    together = best_time(partial(fit.adapt, new))[0]
    looped = best_time(lambda: [fit.adapt(rows) for _, rows in new.groupby("task")], 1)[0]
    print(f"adapt to 500 tasks of 5 rows: {together:.3f} s, {looped / together:.0f}x a loop over them")


def on_school():
    study = school()
    study.fit(lam=100, sparsity=0.5)
    seconds, fit = best_time(study.fit, 2)
    print(f"School, default tuned fit: {seconds:.1f} s; lambda {fit.lam:.3g}, sparsity {fit.sparsity}")


def on_sentiment():
    study = sentiment()
    seconds, fit = best_time(lambda: study.fit(standardize=False), 1)
    fit.to_html()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)
    print(f"Sentiment, {study.matrix.shape}, default tuned fit: {seconds:.0f} s; the process peaked at {peak:.2f} GiB")


PARTS = {
    "sentiment": on_sentiment,
    "cvxpy": against_cvxpy,
    "tasks": on_many_tasks,
    "school": on_school,
    "adapt": adapting,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
