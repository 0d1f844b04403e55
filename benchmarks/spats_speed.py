"""SPATS's speed against cvxpy, its time on all of School, and its memory on all of Sentiment.

OPENBLAS_NUM_THREADS=1 python benchmarks/spats_speed.py [cvxpy] [school] [sentiment]
"""

import resource
import sys
import time

import numpy as np
from spats_data import paper, school, sentiment

LAM, SPARSITY = 1.0, 0.5


def timed(work, runs=1):
    times = []
    for _ in range(runs):
        start = time.process_time()
        result = work()
        times.append(time.process_time() - start)
    return min(times), result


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


def against_cvxpy():
    print("40 tasks, 10 predictors, 50 rows a task. Each time is from the frame to the answer.")
    for seed in range(3):
        train = paper(seed, n_tasks=40)[0]
        options = {"lam": LAM, "sparsity": SPARSITY, "common": False, "standardize": False}
        best = train.fit(**options, tol=1e-10).objective
        ours, fit = timed(lambda train=train, options=options: train.fit(**options), 7)
        line = f"  metareg {ours:.3f} s (objective off by {fit.objective / best - 1:.0e})"
        seconds, value = timed(lambda train=train: conic(train.frame, solver="CLARABEL"))
        line += f"; Clarabel {seconds / ours:.0f}x ({value / best - 1:.0e})"
        for eps in (1e-3, 1e-4, 1e-5, 1e-6):  # the loosest setting that reaches the same objective
            seconds, value = timed(lambda train=train, eps=eps: conic(train.frame, solver="SCS", eps=eps), 3)
            if abs(value / best - 1) <= 1e-5:
                break
        print(f"{line}; SCS {seconds / ours:.1f}x ({value / best - 1:.0e})", flush=True)


def on_school():
    study = school()
    study.fit(lam=100, sparsity=0.5)
    seconds, fit = timed(study.fit)
    print(f"School, default tuned fit: {seconds:.1f} s; lambda {fit.lam:.3g}, sparsity {fit.sparsity}")


def on_sentiment():
    study = sentiment()
    seconds, fit = timed(lambda: study.fit(standardize=False))
    fit.to_html()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)
    print(f"Sentiment, {study.matrix.shape}, default tuned fit: {seconds:.0f} s; the process peaked at {peak:.2f} GiB")


PARTS = {"sentiment": on_sentiment, "cvxpy": against_cvxpy, "school": on_school}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
