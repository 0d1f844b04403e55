"""``group_path`` beside adelie and cvxpy: python benchmarks/speed_group.py [--adelie PYTHON]

Each solver's tolerance is tightened until the duality gap, computed here from its coefficients alone, is at
most 1e-6 of the objective at zero along the whole path. One thread, CPU time, best of several runs.
"""

import argparse
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cvxpy as cp
import numpy as np
import scipy.sparse
from threadpoolctl import threadpool_limits
from timing import ar1_data, best_time

from metareg import group_path
from metareg._types import Floats, Ints

GAP = 1e-6
Timed = tuple[float, Floats]


@dataclass
class Case:
    penalty: str
    X: Floats
    y: Floats
    tasks: Ints
    fractions: Floats  # of the largest useful lam

    def __post_init__(self) -> None:
        self.n_tasks = self.tasks.max() + 1
        self.ratio = self.n_tasks**-0.5  # lam_sparse / lam, for "dirty"
        self.lams = self.fractions * self.dual_norm(self.y)

    def dual_norm(self, residual: Floats) -> float:
        g = self.X.T @ (residual[:, None] * np.eye(self.n_tasks)[self.tasks]) / len(residual)
        norm = np.linalg.norm(g, 2 if self.penalty == "l12" else 1, axis=1).max()
        return max(norm, np.abs(g).max() / self.ratio) if self.penalty == "dirty" else norm

    def norm(self, W: Floats) -> float:
        if self.penalty != "dirty":
            return np.linalg.norm(W, 2 if self.penalty == "l12" else np.inf, axis=1).sum()
        # The best cap on a row's shared part is zero or one of the row's sizes.
        caps = np.column_stack([np.zeros(len(W)), np.abs(W)])
        beyond = np.maximum(np.abs(W)[:, None] - caps[..., None], 0).sum(axis=2)
        return (caps + self.ratio * beyond).min(axis=1).sum()

    def gap(self, path: Floats) -> float:
        y, n, gaps = self.y, len(self.y), []
        for lam, W in zip(self.lams, path, strict=True):
            r = y - (self.X * W.T[self.tasks]).sum(axis=1)
            dual = r / max(1, self.dual_norm(r) / lam)
            gaps.append(r @ r + 2 * n * lam * self.norm(W) - (y @ y - (y - dual) @ (y - dual)))
        return max(gaps) / (y @ y)


def run_metareg(case: Case, tol: float) -> Timed:
    sparse = case.ratio * case.lams if case.penalty == "dirty" else None
    work = partial(group_path, case.X, case.y, case.tasks, case.lams, penalty=case.penalty, lam_sparse=sparse, tol=tol)
    work()
    return best_time(work, runs=15)


def run_adelie(python: str, case: Case, tol: float) -> Timed:
    with tempfile.TemporaryDirectory() as folder:
        problem, result = Path(folder, "problem.npz"), Path(folder, "result.npz")
        np.savez(problem, X=case.X, y=case.y, tasks=case.tasks, lams=case.lams)
        script = Path(__file__).with_name("group_adelie.py")
        subprocess.run([python, script, problem, str(tol), result], check=True)
        with np.load(result) as answer:
            return float(answer["seconds"]), answer["path"]


def run_cvxpy(solver: str, case: Case, tol: float) -> Timed:
    (n, p), (lam,) = case.X.shape, case.lams
    design = scipy.sparse.block_diag([case.X[case.tasks == t] for t in range(case.n_tasks)], format="csc")
    names = ("eps_abs", "eps_rel") if solver == "SCS" else ("tol_gap_abs", "tol_gap_rel", "tol_feas")

    def work() -> Floats:
        W = B = cp.Variable((p, case.n_tasks))
        penalty = cp.sum(cp.norm(B, "inf", axis=1))
        if case.penalty == "dirty":
            W = cp.Variable(B.shape)
            penalty += case.ratio * cp.sum(cp.abs(W - B))
        loss = cp.sum_squares(case.y - design @ cp.vec(W, order="F")) / (2 * n)
        cp.Problem(cp.Minimize(loss + lam * penalty)).solve(solver, **dict.fromkeys(names, tol))
        return W.value[None]

    return best_time(work, runs=3)


def measure(name: str, run: Callable[[Case, float], Timed], case: Case, first: int) -> float:
    """The time at the loosest tolerance, from 10^-first down, that reaches the gap."""
    for exponent in range(first, 19):
        seconds, path = run(case, 10.0**-exponent)
        if (gap := case.gap(path)) <= GAP:
            print(f"  {name:16}{seconds * 1e3:8.1f} ms   gap {gap:.1e} at tolerance 1e-{exponent}")
            return seconds
    raise SystemExit(f"{name} did not reach a gap of {GAP}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--adelie", metavar="PYTHON", help="an interpreter that can import adelie")
    python = parser.parse_args().adelie
    conic = {f"cvxpy, {solver}": (partial(run_cvxpy, solver), 4) for solver in ("SCS", "CLARABEL")}
    rows = [(Case(name, *ar1_data(400, 100, 20), np.array([20**-0.5])), conic, 20) for name in ("l1inf", "dirty")]
    if python:
        case = Case("l12", *ar1_data(2000, 500, 40), np.geomspace(1, 1 / 20, 20))
        rows.insert(0, (case, {"adelie": (partial(run_adelie, python), 7)}, 2))
    else:
        print("l12 is skipped: pass --adelie")
    for case, peers, target in rows:
        print(f"{case.penalty}: {case.n_tasks} tasks, X {case.X.shape}, {len(case.lams)} lam")
        ours = measure("metareg", run_metareg, case, 6)
        best = min(measure(name, run, case, first) for name, (run, first) in peers.items())
        print(f"  {best / ours:.1f} times as fast as the fastest peer; the target is {target}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
