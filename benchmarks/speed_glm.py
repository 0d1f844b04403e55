"""The logistic and Poisson paths' speed beside glmnet's and adelie's, at the same accuracy.

    python benchmarks/speed_glm.py [--adelie PYTHON] [--rscript RSCRIPT] [--only PROBLEM ...]

The work is 100 steps, with an intercept, from the largest useful lam to a hundredth of it. Each solver's tolerance
is tightened until its objective is within 1e-6 of the least at every step, as a share of the null model's. The
least is a lower bound from a dual point, so it holds whichever solver found it. The rest is as in speed_lasso.py.
"""

import sys
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from speed_lasso import DRIVERS, GAP, Problem, Solver, compare, read_arguments
from timing import ar1_data

from metareg._types import Floats
from metareg.families import Family, get_family
from metareg.solvers.glm.path import GlmProblem
from metareg.solvers.penalty import Penalty

TARGET = 1.5
SHAPES = {"tall": (50_000, 100), "square": (1000, 1000), "wide": (300, 10_000)}
# Ten effects of this size each.
EFFECTS = {"binomial": 0.6, "poisson": 0.25}


@dataclass
class GlmCase(Problem):
    family: Family

    @cached_property
    def least(self) -> Floats:
        X, y, n = self.X, self.y, len(self.y)
        path = GlmProblem(X, y, np.zeros(n, dtype=int), self.family, Penalty()).path(self.lams, 1e-15, stop_early=False)
        residual = y - self.family.inverse(path.eta(X, np.zeros(n, dtype=int)))
        if np.abs(residual.mean(axis=1)).max() > GAP / 10:
            raise RuntimeError("The reference's residuals do not sum to zero, so they are no dual point.")
        shrink = np.minimum(1, n * self.lams / np.abs(residual @ X).max(axis=1))
        return -self.family.conjugate(y, -shrink[:, None] * residual).mean(axis=1)

    def worst_gap(self) -> float:
        coef = np.fromfile(self.folder / "coef").reshape(-1, self.X.shape[1] + 1)
        if len(coef) != len(self.lams):
            return np.inf
        loss = self.family.deviance(self.y, coef[:, :1] + coef[:, 1:] @ self.X.T).mean(axis=1) / 2
        return float((loss + self.lams * np.abs(coef[:, 1:]).sum(axis=1) - self.least).max() / self.least[0])


def make_case(family: Family, n: int, p: int, seed: int, folder: Path) -> GlmCase:
    rng, X = np.random.default_rng(seed + 1), ar1_data(n, p, seed=seed)[0]
    eta = X[:, rng.choice(p, 10, replace=False)] @ rng.choice([-1.0, 1.0], 10) * EFFECTS[family.name]
    y = family.draw(rng, family.inverse(eta))
    return GlmCase(X, y, np.abs((y - y.mean()) @ X).max() / n * np.geomspace(1, 0.01, 100), folder, family)


def list_solvers(family: str, adelie: str, rscript: str) -> list[Solver]:
    driver, ladder = str(DRIVERS / "glm.py"), [10.0**-power for power in range(7, 17)]
    return [
        Solver("metareg, X by rows", [sys.executable, driver, "metareg_rows", family], [GAP]),
        Solver("metareg, X by columns", [sys.executable, driver, "metareg", family], [GAP]),
        Solver("adelie", [adelie, driver, "adelie", family], ladder),
        Solver("glmnet", [rscript, str(DRIVERS / "lasso.R"), family], ladder),
    ]


def main() -> int:
    args, met = read_arguments(__doc__, list(SHAPES)), []
    for family in EFFECTS:
        solvers = list_solvers(family, args.adelie, args.rscript)
        solvers = [solver for solver in solvers if not any(word in solver.label for word in args.skip)]
        with tempfile.TemporaryDirectory() as folder:
            try:
                for name in args.only:
                    n, p = SHAPES[name]
                    print(f"{family}, {name}: n = {n:,}, p = {p:,}", flush=True)
                    case = make_case(get_family(family), n, p, args.seed, Path(folder))
                    met.append(compare(solvers, case, TARGET, args.cap, args.rounds))
            finally:
                for solver in solvers:
                    solver.stop()
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
