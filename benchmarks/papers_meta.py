"""The experiments of Wang and Honorio's appendix F. Run them with papers.py."""

import itertools
import warnings

import numpy as np
import pandas as pd
from datasets import load
from matplotlib.figure import Figure
from statsmodels.regression.mixed_linear_model import MixedLM, MixedLMParams

import metareg as mr

K = 5
SIZES = (1, 2, 4, 6, 8, 12, 16, 24, 32)
BY_ROWS = {f"l = {rows}": {"rows_per_task": rows} for rows in (3, 5, 7, 10)}
BY_SHAPE = BY_ROWS | {f"p = {p}": {"p": p} for p in (50, 200, 400)}
BY_PERTURBATION = {f"a = {a}": {"perturbation": a} for a in (0.01, 0.05, 0.1, 0.2)}
# For each setting: the paper's multiplier on lambda, its effect, and its curves.
SETTINGS = {
    "gaussian": (1, 1, BY_SHAPE),
    "uniform": (1, 1, BY_SHAPE),
    "mixture": (4, 2, BY_SHAPE),
    "correlated": (1, 1, {"a = 0.05": {"perturbation": 0.05}}),
    "task_correlated": (2.5, 1, BY_PERTURBATION),
    "dependent": (1.5, 1, BY_PERTURBATION),
}


def study_at(C, seed, rows_per_task=5, p=100, **setting):
    """The study nearest to C = n / (k log(p - k)), and sqrt(log p / n)."""
    tasks = max(1, round(C * K * np.log(p - K) / rows_per_task))
    study = mr.simulate(tasks=tasks, rows_per_task=rows_per_task, p=p, k=K, seed=seed, **setting)
    return study, float(np.sqrt(np.log(p) / len(study.data)))


def recovery(draws):
    for setting, (multiplier, effect, curves) in SETTINGS.items():
        for (curve, options), C, seed in itertools.product(curves.items(), SIZES, range(draws)):
            study, lam = study_at(C, seed, setting=setting, effect=effect, **options)
            fits = {
                "paper": mr.fit_meta("y ~ . - 1", study.data, "task", lam=multiplier * lam, standardize=False),
                "default": mr.fit_meta("y ~ .", study.data, "task"),
            }
            for rule, fit in fits.items():
                scores = {"exact": fit.support == study.support, "error": (fit.coef - study.coef).abs().max()}
                yield {"setting": setting, "curve": curve, "C": C, "rule": rule, **scores}


def _curves(axes, rows, value, title):
    for curve, own in rows.groupby("curve", sort=False):
        axes.plot(own.groupby("C")[value].mean(), marker="o", markersize=2, linewidth=1, label=curve)
    axes.set(title=title, xscale="log", xlabel="C", ylim=(-0.03, 1.03) if value != "error" else (0, 1.2))
    axes.set_xticks([1, 2, 4, 8, 16, 32], ["1", "2", "4", "8", "16", "32"])
    axes.minorticks_off()


def show_recovery(rows):
    figure = Figure(figsize=(9, 11), layout="constrained")
    for line, (setting, own) in zip(figure.subplots(6, 4), rows.groupby("setting", sort=False), strict=True):
        for axes, (value, rule) in zip(line, itertools.product(("exact", "error"), ("paper", "default")), strict=True):
            what = "Exact support" if value == "exact" else "ℓ∞ error"
            _curves(axes, own[own.rule == rule], value, f"{what}, {'paper’s λ' if rule == 'paper' else rule}")
        line[0].set_ylabel(setting, fontweight="bold")
        line[-1].legend(frameon=False, fontsize=7, loc="center left", bbox_to_anchor=(1, 0.5))
    central = rows[rows.curve.isin(["l = 5", "a = 0.05"]) & rows.C.isin([4, 6, 12, 24])]
    means = central.groupby(["setting", "rule", "C"], sort=False)[["exact", "error"]].mean()
    cells = means.exact.map("{:.2f}".format) + means.error.map(" ({:.2f})".format)
    return {"recovery": figure, "Exact support (l-infinity error) by C": cells.unstack("C", sort=False)}


def group_norms(draws):
    """The paper's penalties go with a loss that sums over tasks, where ours averages: hence the division by T."""
    for (curve, options), C, seed in itertools.product(BY_ROWS.items(), SIZES, range(draws)):
        study, rate = study_at(C, seed, **options)
        X, y, tasks = study.data.loc[:, "x1":], study.data.y, study.data.task
        T, truth = tasks.nunique(), study.coef.to_numpy() != 0
        lam = 30 * rate / T
        sums = X.mul(y, axis=0).groupby(tasks).sum().to_numpy() / len(y)
        ratio, steps = (1 + 1.5 * T) / 2.5, np.geomspace(1, 0.2, 25)
        sparse = np.abs(sums).max() * steps
        paths = {
            "l12, paper’s λ": mr.group_path(X, y, tasks, [lam], tol=1e-4),
            "dirty, paper’s λ": mr.group_path(X, y, tasks, [lam * ratio], penalty="dirty", lam_sparse=lam, tol=1e-4),
            "l12, best λ": mr.group_path(X, y, tasks, np.linalg.norm(sums, axis=0).max() * steps, tol=1e-4),
            "dirty, best λ": mr.group_path(X, y, tasks, sparse * ratio, penalty="dirty", lam_sparse=sparse, tol=1e-4),
        }
        for method, path in paths.items():
            union, last = ((used == truth).all(axis=1).any() for used in (path.any(axis=2), path[:, :, -1] != 0))
            yield {"curve": curve, "C": C, "method": method, "union": union, "last": last}


def show_group_norms(rows):
    figure = Figure(figsize=(9, 4.2), layout="constrained")
    grid = figure.subplots(2, 4)
    for column, (method, own) in zip(grid.T, rows.groupby("method", sort=False), strict=True):
        _curves(column[0], own, "union", method)
        _curves(column[1], own, "last", "")
    grid[0, 0].set_ylabel("Exact union")
    grid[1, 0].set_ylabel("Last task’s exact support")
    grid[0, 1].legend(frameon=False)
    table = rows[rows.curve == "l = 7"].pivot_table("union", "method", "C", sort=False)
    return {"group_norms": figure, "Exact union at l = 7, by C": table.map("{:.2f}".format)}


def _mixed(data, response, task, support, slopes):
    """statsmodels' fit with a random intercept and, if asked, independent random slopes."""
    X = np.column_stack([np.ones(len(data)), data[support]])
    Z = X if slopes else X[:, :1]
    free = MixedLMParams.from_components(np.ones(X.shape[1]), np.eye(Z.shape[1]))
    with warnings.catch_warnings(action="ignore"):  # a variance at zero is to be expected
        return MixedLM(data[response].to_numpy(), X, data[task].to_numpy(), Z).fit(free=free)


def mixed_model(draws):
    for C, seed in itertools.product((6, 12), range(draws)):
        study = study_at(C, seed)[0]
        fit = mr.fit_meta("y ~ .", study.data, "task")
        mixed = _mixed(study.data, "y", "task", fit.support, slopes=True)
        outside = pd.Series(mixed.fe_params[1:], fit.support).reindex(study.coef.index, fill_value=0)
        errors = {"fit_meta": (fit.tidy().std_error.mean(), fit.coef), "MixedLM": (mixed.bse_fe[1:].mean(), outside)}
        for method, (error, coef) in errors.items():
            yield {"C": C, "method": method, "l-infinity error": (coef - study.coef).abs().max(), "std. error": error}


def show_mixed_model(rows):
    return {"On the default's support": rows.groupby(["C", "method"], sort=False).mean().map("{:.3f}".format)}


def _validated(fit, lams, rest, level):
    """The paper tunes on the training tasks' other rows."""
    return min(map(fit, lams), key=lambda each: ((each.predict(rest, level=level) - rest.EGR2) ** 2).mean())


def _kouno_fits(train, rest):
    arguments, T, lams = ("EGR2 ~ .", train, "time"), 7, np.geomspace(8, 0.25, 11)
    dirty = {"penalty": "dirty", "tol": 1e-4}
    papers = {
        "Paper's method": _validated(
            lambda lam: mr.fit_meta(*arguments, lam=lam, intercept="common"), lams, rest, "common"
        ),
        "l12, then the paper's step": _validated(
            lambda lam: mr.fit_group(*arguments, lam=lam / T**0.5, tol=1e-4), lams, rest, "task"
        ),
        "dirty, then the paper's step": _validated(
            lambda lam: mr.fit_group(*arguments, lam=lam, lam_sparse=lam / T**0.5, **dirty), lams, rest, "task"
        ),
    }
    ours = {"Default, adapt": mr.fit_meta(*arguments), 'lam="cv", adapt': mr.fit_meta(*arguments, lam="cv")}
    return {name: (fit, "lasso") for name, fit in papers.items()} | {name: (f, "shrink") for name, f in ours.items()}


def kouno(draws):
    data = load("kouno")
    for rows, seed in itertools.product((5, 7, 10, 15), range(draws)):
        random = np.random.default_rng(seed)
        shuffled = data.iloc[random.permutation(len(data))]
        new, old = shuffled[shuffled.time == 96], shuffled[shuffled.time != 96]
        chosen = old.groupby("time").cumcount() < rows
        fits = _kouno_fits(old[chosen], old[~chosen])
        support = fits['lam="cv", adapt'][0].support
        mixed = _mixed(old[chosen], "EGR2", "time", support, slopes=False)
        common = mixed.fe_params[0] + new[support].to_numpy() @ mixed.fe_params[1:]
        trust = mixed.cov_re[0, 0] / (mixed.cov_re[0, 0] + mixed.scale / rows)
        y = new.EGR2.to_numpy()
        for _ in range(6):
            seen, test = np.split(random.permutation(len(new)), [rows])
            results = {
                name: (fit.adapt(new.iloc[seen], method).predict(new).to_numpy(), len(fit.support))
                for name, (fit, method) in fits.items()
            }
            results['MixedLM on the support of "cv"'] = common + trust * (y - common)[seen].mean(), len(support)
            results["The task's mean"] = np.full(len(y), y[seen].mean()), 0
            for name, (predicted, size) in results.items():
                yield {"l": rows, "method": name, "mse": np.mean((y - predicted)[test] ** 2), "size": size}


def show_kouno(rows):
    by = rows.groupby(["method", "l"], sort=False)
    errors = by.mse.mean().map("{:,.0f}".format) + by.mse.median().map(" ({:.0f})".format)
    return {
        "Mean (median) test MSE by l": errors.unstack("l", sort=False),
        "Support size by l": by["size"].mean().map("{:.1f}".format).unstack("l", sort=False),
    }
