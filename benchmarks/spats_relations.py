"""Does SPATS find real relations, and keep quiet about those of chance?

python benchmarks/spats_relations.py [--draws 100] [blocks] [chance]
"""

import argparse

import numpy as np
from spats_data import blocks, draw


def edge_f1(found, omega):
    pairs = np.triu_indices(len(omega), 1)
    found, true = np.asarray(found)[pairs] != 0, omega[pairs] != 0
    return 2 * np.sum(found & true) / (found.sum() + true.sum())


def in_blocks(draws):
    rows = []
    for seed in range(max(2 * draws // 5, 1)):
        train, test, omega = blocks(seed)
        default = train.fit()
        named = np.zeros_like(omega)
        positive = default.relations().query("correlation > 0")
        named[positive.task_a, positive.task_b] = 1
        rows.append(
            {
                "edge F1 at sparsity=0.5 (target 0.9)": edge_f1(train.fit(sparsity=0.5).task_cov, omega),
                "the same with common=False": edge_f1(train.fit(sparsity=0.5, common=False).task_cov, omega),
                "F1 of the default's positive relations": edge_f1(named, omega),
                "default NMSE": test.test(default),
                "published objective's NMSE": test.test(train.fit(sparsity=1, common=False)),
            }
        )
    means = {label: np.mean([row[label] for row in rows]) for label in rows[0]}
    means["their ratio (target 0.7)"] = means["default NMSE"] / means["published objective's NMSE"]
    print(f"20 tasks in 4 blocks, 60 predictors, 50 rows a task; {len(rows)} draws")
    for label, value in means.items():
        print(f"  {label:42} {value:.3f}", flush=True)


def by_chance(draws):
    print(f"12 tasks of 40 rows with independent deviations; share of {draws} draws that name no relation (target 0.9)")
    for p in (2, 5, 50):
        quiet = []
        for seed in range(draws):
            rng = np.random.default_rng([p, seed])
            study = draw(rng.normal(size=(p, 1)) + 0.5 * rng.normal(size=(p, 12)), 40, 0.5, rng)
            quiet.append([study.fit(sparsity=sparsity).relations().empty for sparsity in ("cv", 0.5)])
        default, half = np.mean(quiet, axis=0)
        print(f"  {p:2} predictors: default {default:.2f}, sparsity=0.5 {half:.2f}", flush=True)


PARTS = {"blocks": in_blocks, "chance": by_chance}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--draws", type=int, default=100)
    arguments = parser.parse_args()
    for part in arguments.parts:
        PARTS[part](arguments.draws)
