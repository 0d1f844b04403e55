"""Tasks of a few kinds."""

import numpy as np
import pandas as pd

CENTRES = np.array([[2.0, 0, 1, 0, 0], [-1, 1.5, 1, 0, 0], [0.5, -1.5, 1, 0, 0]])


def rows_of(coef, rows, random, noise=0.5, first=0):
    """Tasks with these slopes, whose levels have nothing to do with them."""
    g = np.repeat(np.arange(len(coef)), rows)
    X = random.normal(size=(len(g), coef.shape[1]))
    y = random.normal(size=len(coef))[g] / 2 + (X * coef[g]).sum(axis=1)
    y += np.broadcast_to(noise, len(coef))[g] * random.normal(size=len(g))
    return pd.DataFrame(X).add_prefix("x").assign(y=y, g=g + first)


def kinds_of_task(n_tasks=24, rows=14, seed=0, first=0, noise=0.5):
    """The rows, and each task's kind."""
    random, kind = np.random.default_rng(seed), np.arange(n_tasks) % 3
    return rows_of(CENTRES[kind] + 0.05 * random.normal(size=(n_tasks, 5)), rows, random, noise, first), kind
