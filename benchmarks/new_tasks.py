"""Test error on a new task seen through a few rows: adapt beside the plain alternatives. A few minutes."""

import warnings

import numpy as np
import pandas as pd
from datasets import load
from sklearn.linear_model import LassoCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import metareg as mr

SHOTS = (5, 10, 15)


def errors(data, response, task, held_out, draws):
    """``held_out`` lists sets of tasks; each set is left out of one fit, and its tasks are then new."""
    random = np.random.default_rng(0)
    predictors = data.columns.drop([response, task])
    for tasks in held_out:
        training = data[~data[task].isin(tasks)]
        fit = mr.fit_meta(f"{response} ~ .", training, task=task, lam="cv")
        with warnings.catch_warnings(action="ignore"):
            pooled = make_pipeline(StandardScaler(), LassoCV()).fit(training[predictors], training[response])
        for _, new in data[data[task].isin(tasks)].groupby(task):
            y, plain = new[response].to_numpy(), pooled.predict(new[predictors])
            for shots in np.repeat(SHOTS, draws):
                seen, test = np.split(random.permutation(len(new)), [shots])
                predictions = {
                    "task's mean": np.full(len(y), y[seen].mean()),
                    "paper's step": fit.adapt(new.iloc[seen], method="lasso").predict(new).to_numpy(),
                    "pooled": plain,
                    "pooled, shifted": plain + (y - plain)[seen].mean(),
                    "adapt": fit.adapt(new.iloc[seen]).predict(new).to_numpy(),
                }
                yield {"rows": shots} | {name: np.mean((y - p)[test] ** 2) for name, p in predictions.items()}


def main():
    kouno, school = load("kouno"), load("school")
    schools = np.array_split(np.random.default_rng(0).permutation(school["school"].unique()), 5)
    studies = {
        "Kouno, 96 h new": (kouno, "EGR2", "time", [[96]], 400),
        "Kouno, each time point new in turn": (kouno, "EGR2", "time", kouno["time"].unique()[:, None], 20),
        "School, each school new once": (school, "score", "school", schools, 4),
    }
    for name, arguments in studies.items():
        table = pd.DataFrame(errors(*arguments)).groupby("rows").mean()
        table["adapt / best pooled"] = table["adapt"] / table[["pooled", "pooled, shifted"]].min(axis=1)
        print(f"{name}: test MSE\n{table.round(3).to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
