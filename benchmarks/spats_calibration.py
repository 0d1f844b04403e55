"""How often what a SPATS summary says of its tasks is true. calibration.py prints these rows among its own.

python benchmarks/spats_calibration.py [--draws 200] [--tuned]

The sentences rest on tests that owe nothing to the penalty, so λ is given, with a sparsity at which the fit links
tasks. --tuned takes the default fit, which is far slower.
"""

import argparse
import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

import metareg as mr


@dataclass(frozen=True)
class Tasks:
    """Slopes of 1, times 1 + ``strength`` z in each task, plus ``task_sd`` z. ``uneven`` spreads sizes as exp(it z)."""

    sizes: tuple[int, ...] = (40,) * 8
    p: int = 5
    task_sd: float = 0.0
    strength: float = 0.0
    heavy: bool = False
    uneven_noise: float = 0.0
    uneven_x: float = 0.0
    baseline: float | None = None
    """The log odds of a binary response, or with ``counts`` the log of the mean."""
    counts: bool = False
    """Negative binomial ones, with a theta of 2. Slopes are a third as large."""
    meta: bool = False
    """Read the line on the task covariance in ``fit_meta``'s summary, and not SPATS's own."""

    def fit(self, seed, tuned):
        """The summary's words, the fit, and the differences' true share of what the slopes explain."""
        random, T = np.random.default_rng(seed), len(self.sizes)
        task = np.repeat(np.arange(T), self.sizes)
        X = random.normal(size=(len(task), self.p)) * np.exp(self.uneven_x * random.normal(size=T))[task, None]
        slopes = 1 + self.strength * random.normal(size=(T, 1)) + self.task_sd * random.normal(size=(T, self.p))
        noise = random.standard_t(3, len(task)) if self.heavy else random.normal(size=len(task))
        y = (X * slopes[task]).sum(axis=1) + random.normal(size=T)[task]
        options = {} if tuned else {"lam": 0.1, "sparsity": 0.5, "tol": 1e-3}
        if self.baseline is None:
            y += noise * np.exp(self.uneven_noise * random.normal(size=T))[task]
        elif self.counts:
            y = random.poisson(np.exp(y / 3 + self.baseline) * random.gamma(2, 0.5, len(task)))
            options["family"] = "negative_binomial"
        else:
            y, options["family"] = (y + self.baseline + random.logistic(size=len(task)) > 0).astype(int), "binomial"
        data = pd.DataFrame(X).add_prefix("x").assign(y=y, task=task)
        if self.meta:
            fit = mr.fit_meta("y ~ .", data, "task", family=options["family"])
        else:
            fit = mr.fit_spats("y ~ .", data, "task", **options)
        return " ".join(str(fit).split()), fit, slopes.var(axis=0).sum() / np.mean(slopes**2, axis=0).sum()


def says_same(words, fit, truth):
    return "share one model" in words


def says_differ(words, fit, truth):
    in_meta = "slopes differ by task|tasks differ in the strength|related tasks:|with opposed departures"
    return re.search(rf"The \d+ tasks differ|{in_meta}", words)


def says_strength(words, fit, truth):
    return "in the strength of one pattern" in words and fit.relations().empty


def names_relations(words, fit, truth):
    return not fit.relations().empty


def states_false_limit(words, fit, truth):
    limit = re.search(r"(?:their differences make up at most|as much as) (\d+)%", words)
    return limit is not None and truth > int(limit[1]) / 100


SAME, DIFFER = 'Says "share one model"', "Says that the tasks differ"
STRENGTH, LIMIT = "Says that they differ in strength, and names no relation", "States a limit that is false"
CLAIMS = {
    SAME: says_same, DIFFER: says_differ, STRENGTH: says_strength, "Names a relation": names_relations,
    LIMIT: states_false_limit,
}  # fmt: skip
NOISY, ONE_LARGE = Tasks(heavy=True, uneven_noise=1.0), Tasks((500,) + (10,) * 11, uneven_x=0.7)
STRONG = Tasks((40,) * 12, p=10, strength=0.5)
BINARY = Tasks((500,) + (10,) * 11, baseline=0.0)
FALSE_SAME = {SAME: "at most 0.10", LIMIT: "at most 0.05"}
ONLY_STRENGTH = {STRENGTH: "at least 0.90", "Names a relation": "0.05, the level of the test"}
DESIGNS = [
    ("Slopes differ by SD 0.3; t3 noise whose size differs by task", replace(NOISY, task_sd=0.3), FALSE_SAME),
    ("Tasks differ only in strength", STRONG, ONLY_STRENGTH),
    ("SD 0.2; t3 noise whose size differs by task", replace(NOISY, task_sd=0.2), FALSE_SAME),
    ("SD 0.2; one task of 500 rows and eleven of 10, of unequal spread", replace(ONE_LARGE, task_sd=0.2), FALSE_SAME),
    ("SD 0.5; a binary response, 12% positive", Tasks((60,) * 8, task_sd=0.5, baseline=-4.0), FALSE_SAME),
    ("Identical tasks", Tasks(), {SAME: "at least 0.90", DIFFER: "at most 0.10"}),
    ("Identical tasks; t3 noise whose size differs by task", NOISY, {DIFFER: "at most 0.10"}),
    ("Identical tasks; a binary response", Tasks((60,) * 8, baseline=-1.0), {DIFFER: "at most 0.10"}),
    ("Identical tasks; binary; one task of 500 rows and eleven of 10", BINARY, {DIFFER: "at most 0.10"}),
    ("The same, in fit_meta's summary", replace(BINARY, meta=True), {DIFFER: "at most 0.10"}),
    ("The same, with overdispersed counts", replace(BINARY, meta=True, counts=True), {DIFFER: "at most 0.10"}),
    ("Identical tasks; binary; 30 tasks of 10 rows", Tasks((10,) * 30, p=3, baseline=0.0), {DIFFER: "at most 0.10"}),
    ("Strength only; t3 noise of unequal size", replace(STRONG, heavy=True, uneven_noise=0.7), ONLY_STRENGTH),
    ("Slopes differ independently by SD 0.5", Tasks(task_sd=0.5), {DIFFER: "at least 0.90", STRENGTH: "at most 0.05"}),
]  # fmt: skip


def rows(draws=200, tuned=False):
    """Claim, design, the share of draws in which the claim is made, and its target."""
    for name, tasks, targets in DESIGNS:
        results = (tasks.fit(seed, tuned) for seed in range(draws))
        rates = np.mean([[bool(CLAIMS[claim](*result)) for claim in targets] for result in results], axis=0)
        for (claim, target), rate in zip(targets.items(), rates, strict=True):
            yield claim, name, float(rate), target


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--tuned", action="store_true")
    for claim, design, rate, target in rows(**vars(parser.parse_args())):
        print(f"| {design} | {claim} | {rate:.3f} | {target} |", flush=True)
