"""How often fit_meta's defaults find the exact support, stay empty, and cover. About two minutes."""

import numpy as np

import metareg as mr

DRAWS = 200
# C = n / (k log(p - k)) is 5.93 at 27 tasks of 5 rows: the nearest to 6.
TASKS = 27


def fit(data):
    return mr.fit_meta("y ~ .", data, task="task")


def rate(outcome, **setting):
    return np.mean([outcome(mr.simulate(seed=seed, **setting)) for seed in range(DRAWS)])


def exact(study):
    return fit(study.data).support == study.support


def exact_in_other_units(study):
    units = 10.0 ** np.random.default_rng(0).uniform(-6, 6, study.data.shape[1] - 1)
    return fit(study.data * np.append(1, units)).support == study.support


def no_clear_effect(study):
    return fit(study.data).tidy()["unclear"].all()


def coverage(**setting):
    """The error counts every predictor, selected or not. An empty support has no radius, and does not cover."""
    radii, errors, found = [], [], []
    for seed in range(DRAWS):
        study = mr.simulate(seed=seed, **setting)
        result = fit(study.data)
        radii.append(result.linf_radius or 0)
        errors.append(((result.coef - study.coef) * study.data.std(ddof=0)).abs().max())
        found.append(result.support == study.support)
    radii, errors = np.array(radii), np.array(errors)
    return np.mean(radii >= errors), radii.mean() / errors.mean(), np.mean(found)


def main():
    noisy, correlated = {"noise": 1, "task_sd": 0.5}, {"correlation": 0.5, "noise": 0.5}
    rows = [
        ("Exact support, Gaussian", exact, {"tasks": TASKS}),
        ("Exact support, Gaussian, y and x in other units", exact_in_other_units, {"tasks": TASKS}),
        ("Exact support, noise 1, deviations 0.5", exact, {"tasks": TASKS, **noisy}),
        ("Exact support, AR(1) at 0.5, noise 0.5", exact, {"tasks": TASKS, **correlated}),
        ("Empty, no signal, 27 tasks of 5", exact, {"tasks": TASKS, "k": 0}),
        ("Empty, no signal, 68 tasks of 2", exact, {"tasks": 68, "rows_per_task": 2, "k": 0}),
        ("Empty, no signal, 27 tasks of 2", exact, {"tasks": TASKS, "rows_per_task": 2, "k": 0}),
    ]
    for k, task_sd, noise in [(5, 0.2, 0.1), (5, 0.5, 1), (1, 1, 0.5), (20, 0.5, 0.5)]:
        setting = {"tasks": 8, "rows_per_task": 120, "effect": 0, "k": k, "task_sd": task_sd, "noise": noise}
        rows.append((f"No clear effect, 8 of 120, {k} slopes of SD {task_sd}, noise {noise}", no_clear_effect, setting))
    for label, outcome, setting in rows:
        print(f"{label:<66} {rate(outcome, **setting):.3f}", flush=True)
    print("\nlinf_radius: tasks, rows a task, coverage, mean radius / mean error, exact support")
    for tasks, size in [(10, 5), (10, 10), (10, 20), (20, 5), (50, 5), (100, 5), (200, 5)]:
        print(f"{tasks:>5} {size:>4}", *(f"{x:7.3f}" for x in coverage(tasks=tasks, rows_per_task=size)), flush=True)


if __name__ == "__main__":
    main()
