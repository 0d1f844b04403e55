"""SPATS's speed against cvxpy, its time on all of School, and its memory on all of Sentiment.

OPENBLAS_NUM_THREADS=1 python benchmarks/spats_speed.py [cvxpy] [school] [sentiment]
"""

import resource
import sys
from functools import partial

import numpy as np
import pandas as pd
from spats_data import paper, school, sentiment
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
        "Clarabel": lambda tol: conic(train.frame, solver="CLARABEL", tol_gap_rel=tol, tol_gap_abs=tol, tol_feas=tol),
        "SCS": lambda tol: conic(train.frame, solver="SCS", eps=tol),
    }
    return {name: loosest(solve, best) for name, solve in solvers.items()}


def against_cvxpy():
    print("40 tasks, 10 predictors, 50 rows a task: seconds from the frame to the answer (target 20x)")
    times = pd.DataFrame(on_one_problem(paper(seed, n_tasks=40)[0]) for seed in range(3)).mean()
    for name, seconds in times.items():
        print(f"  {name:9} {seconds:.3f} {seconds / times['metareg']:5.1f}x", flush=True)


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


PARTS = {"sentiment": on_sentiment, "cvxpy": against_cvxpy, "school": on_school}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
