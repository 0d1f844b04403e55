"""Times and held-out errors of fit_group's four penalties: python benchmarks/group_real_data.py

The time is the CPU time of one default fit to all the rows, on one thread. The error is the mean squared
error on a random quarter of each task's rows, over several splits, with all tuning on the other rows.
"""

from functools import partial

import numpy as np
import pandas as pd
from datasets import load
from threadpoolctl import threadpool_limits
from timing import best_time

import metareg as mr

STUDIES = {"kouno": ("EGR2", "time"), "school": ("score", "school")}
MODELS = {
    **{penalty: partial(mr.fit_group, penalty=penalty) for penalty in ("l12", "l1inf", "dirty", "shared")},
    'fit_meta, lam="cv"': partial(mr.fit_meta, lam="cv"),
}
SPLITS = 5


def main() -> None:
    for name, (response, task) in STUDIES.items():
        data, formula = load(name), f"{response} ~ ."
        tests = [data.groupby(task).sample(frac=0.25, random_state=seed) for seed in range(SPLITS)]
        splits = [(data.drop(test.index), test) for test in tests]
        rows = {}
        for label, model in MODELS.items():
            predictions = [model(formula, train, task).predict(test) for train, test in splits]
            seconds, fit = best_time(partial(model, formula, data, task), runs=2)
            rows[label] = {"seconds": seconds, "selected": len(fit.support), **errors(predictions, data[response])}
        means = [test[task].map(train.groupby(task)[response].mean()) for train, test in splits]
        rows["the task's mean"] = errors(means, data[response])
        print(f"{name}\n{pd.DataFrame(rows).T.round(2).to_string(na_rep='')}\n", flush=True)


def errors(predictions: list[pd.Series], y: pd.Series) -> dict[str, float]:
    squares = [((y[predicted.index] - predicted) ** 2).mean() for predicted in predictions]
    return {"MSE": np.mean(squares), "SD over splits": np.std(squares, ddof=1)}


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
