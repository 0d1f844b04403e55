"""fit_mixed for binary and count responses beside GPBoost, glmmTMB and glmer, on one thread.

    python benchmarks/speed_glmm.py [--gpboost PYTHON] [--rscript RSCRIPT] [--all]

Each study has 20,000 rows, 2,000 tasks and 10 predictors. metareg's time runs from the formula to the fit with its
standard errors. The R packages take tens of seconds, and run on the first study alone unless --all is given.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits
from timing import best_time

import metareg as mr
from metareg.families import get_family

PEERS = Path(__file__).resolve().parent / "peers"
N, T, P = 20_000, 2_000, 10
STUDIES = {  # family, mean level, whether tasks are uneven and predictors correlated, whether a slope varies
    "binomial": ("binomial", 0.0, False, False),
    "binomial, rare, uneven and shuffled": ("binomial", -3.0, True, False),
    "binomial, with a random slope": ("binomial", 0.0, False, True),
    "poisson": ("poisson", 0.5, False, False),
    "negative binomial": ("negative_binomial", 0.5, False, False),
}


def draw(
    name: str, level: float, uneven: bool, slope: bool, *, n: int = N, n_tasks: int = T, p: int = P
) -> pd.DataFrame:
    rng, family = np.random.default_rng(0), get_family(name, size=2.0)
    tasks = rng.choice(n_tasks, n, p=rng.dirichlet(np.ones(n_tasks))) if uneven else np.arange(n) * n_tasks // n
    X = rng.normal(size=(n, p))
    if uneven:
        X = (X + rng.normal(size=(n, 1))) / np.sqrt(2)
    eta = level + X @ rng.normal(0, 0.3, p) + rng.normal(0, 0.7, n_tasks)[tasks]
    if slope:
        eta += rng.normal(0, 0.5, n_tasks)[tasks] * X[:, 0]
    columns = {f"x{j}": X[:, j] for j in range(p)}
    return pd.DataFrame({"y": family.draw(rng, family.inverse(eta)), "g": tasks, **columns})


def answers() -> tuple[str, pd.DataFrame, str]:
    """320 people's answers to the same 25 items."""
    random, (person, item) = np.random.default_rng(0), np.indices((320, 25)).reshape(2, -1)
    x = random.normal(size=len(item))
    odds = np.exp(0.5 * x + 1.2 * random.normal(size=320)[person] + random.normal(size=25)[item])
    rows = pd.DataFrame({"y": random.binomial(1, odds / (1 + odds)), "x": x, "person": person, "item": item})
    return "y ~ x + (1 | person) + (1 | item)", rows, "binomial"


def crossed(gpboost: str) -> None:
    formula, data, family = answers()
    work = partial(mr.fit_mixed, formula, data, family=family)
    work()
    with threadpool_limits(1):
        seconds, fit = best_time(work, runs=7)
    print(f"| binomial, crossed | metareg | {seconds:.3f} | | |", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        data[["y", "person", "item", "x"]].to_csv(file := f"{folder}/rows.csv", index=False)
        report("GPBoost", run_peer([gpboost, str(PEERS / "glmm.py"), file, family, "0", "2"]), seconds, fit.loglik)


def report(solver: str, found: tuple[float, float] | None, seconds: float, loglik: float) -> None:
    cells = f"{found[0]:.3f} | {found[0] / seconds:.1f} | {found[1] - loglik:+.3f}" if found else "did not run | |"
    print(f"| | {solver} | {cells} |", flush=True)


def run_peer(command: list[str]) -> tuple[float, float] | None:
    try:
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
    except FileNotFoundError:
        return None
    if done.returncode:
        return None
    seconds, loglik = done.stdout.split()[-2:]
    return float(seconds), float(loglik)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpboost", default=sys.executable, help="a Python that has gpboost")
    parser.add_argument("--rscript", default="Rscript", help="an Rscript that has lme4 and glmmTMB")
    parser.add_argument("--all", action="store_true", help="run the R packages on every study")
    args = parser.parse_args()
    print("| Study | Solver | Seconds | Over metareg's | Log-likelihood less metareg's |\n|---|---|---|---|---|")
    for number, (title, (family, level, uneven, slope)) in enumerate(STUDIES.items()):
        data = draw(family, level, uneven, slope)
        formula = f"y ~ {' + '.join(data.columns[2:])} + ({'x0 ||' if slope else '1 |'} g)"
        work = partial(mr.fit_mixed, formula, data, family=family)
        work()
        with threadpool_limits(1):
            seconds, fit = best_time(work, runs=7)
        print(f"| {title} | metareg | {seconds:.3f} | | |", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            file = f"{folder}/rows.csv"
            data.to_csv(file, index=False)
            commands = {"GPBoost": [args.gpboost, str(PEERS / "glmm.py"), file, family, str(int(slope))]}
            if args.all or number == 0:
                for solver in ("glmmTMB",) if family == "negative_binomial" else ("glmmTMB", "glmer"):
                    commands[solver] = [args.rscript, str(PEERS / "glmm.R"), solver, file, family, formula]
            for solver, command in commands.items():
                report(solver, run_peer(command), seconds, fit.loglik)
    crossed(args.gpboost)


if __name__ == "__main__":
    main()
