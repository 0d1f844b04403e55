"""How often ``clusters()`` finds the kinds that there are, and invents none. Some minutes."""

import warnings

import numpy as np
import pandas as pd
from new_task_cases import population, rows_of
from sklearn.metrics import adjusted_rand_score

import metareg as mr


def study(seed, kinds, n_tasks, uneven=False, tails=None, **shape):
    random = np.random.default_rng(seed)
    coef, kind = population(random, kinds, **shape)(n_tasks)
    if tails:  # a multivariate t
        coef = coef.mean(axis=0) + (coef - coef.mean(axis=0)) / np.sqrt(random.chisquare(tails, (n_tasks, 1)) / tails)
    sizes = np.exp(random.uniform(np.log(4), np.log(100), n_tasks)).astype(int) if uneven else 20
    found = mr.fit_meta(
        "y ~ .", rows_of(coef, sizes, random, 0.5 * np.exp(0.7 * uneven * random.normal(size=n_tasks))), "g"
    )
    labels = found.clusters().labels
    return {"one kind": labels.max() == 1, "Rand": adjusted_rand_score(kind, labels)}


CLOUD = {"p": 8, "k": 4, "within": 0.4}
DESIGNS = {
    "40 tasks from one cloud": (100, lambda seed: study(seed, 1, 40, **CLOUD)),
    "the same, uneven": (100, lambda seed: study(seed, 1, 40, True, **CLOUD)),
    "the same, even, with t4 tails": (60, lambda seed: study(seed, 1, 40, tails=4, **CLOUD)),
    "40 identical tasks, uneven": (60, lambda seed: study(seed, 1, 40, True, **CLOUD | {"within": 0})),
    "12 tasks from one cloud, uneven": (60, lambda seed: study(seed, 1, 12, True, **CLOUD)),
    "40 tasks of two to five kinds": (16, lambda seed: study(seed, 2 + seed % 4, 40, p=10)),
    "the same kinds, uneven": (16, lambda seed: study(seed, 2 + seed % 4, 40, True, p=10)),
    "12 tasks of three kinds": (16, lambda seed: study(seed, 3, 12, p=10)),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name, (count, draw) in DESIGNS.items():
        print(f"{name}, {count} draws: {pd.DataFrame(map(draw, range(count))).mean().round(3).to_dict()}", flush=True)
