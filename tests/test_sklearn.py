"""The estimators under scikit-learn's own checks, and in its tools."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

pytest.importorskip("sklearn", minversion="1.6")

from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

import metareg as mr
from metareg.sklearn import MetaClassifier, MetaRegressor

CANNOT_APPLY = {
    "check_sample_weight_equivalence_on_dense_data": "the default rule for lam counts rows, and not their weights",
}


@pytest.mark.filterwarnings("ignore::metareg.errors.MetaregWarning")
@parametrize_with_checks([MetaRegressor(), MetaClassifier()], expected_failed_checks=lambda _: CANNOT_APPLY)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [MetaRegressor, MetaClassifier])
def test_at_a_given_lam_weights_equal_repeated_rows(kind):
    random = np.random.default_rng(0)
    X, y, weights = random.random((15, 30)), random.integers(2, size=15), random.integers(5, size=15)
    weighted = kind(lam=0.1).fit(X, y, sample_weight=weights)
    repeated = kind(lam=0.1).fit(X.repeat(weights, axis=0), y.repeat(weights))
    method = "predict" if kind is MetaRegressor else "predict_proba"
    assert weighted.coef_.any()
    assert_allclose(getattr(weighted, method)(X), getattr(repeated, method)(X), atol=1e-7)


def test_column_names_are_checked():
    check_dataframe_column_names_consistency("MetaRegressor", MetaRegressor())


def study(**setting):
    data = mr.simulate(**{"tasks": 24, "rows_per_task": 8, "p": 6, "k": 2, "intercept_sd": 1} | setting).data
    return data.drop(columns="y"), data.y


@pytest.mark.parametrize("options", [{}, {"intercept": "random"}, {"family": "poisson"}], ids=str)
def test_a_known_task_gets_its_model_and_a_new_one_the_common(options):
    X, y = study(family=options.get("family", "gaussian"), effect=0.5)
    model = MetaRegressor(task="task", **options).fit(X, y)
    fit = mr.fit_meta("y ~ .", X.assign(y=y), "task", **options)
    new = np.arange(len(X)) % 3 == 0
    wanted = np.where(new, fit.predict(X, level="common"), fit.predict(X))
    assert_allclose(model.predict(X.assign(task=np.where(new, 99.0, X.task))), wanted)
    assert_allclose(model.coef_, fit.coef)
    assert "x1" in str(model.fit_.summary())


def test_arrays_polars_and_any_index_give_the_same_fit():
    polars = pytest.importorskip("polars")
    X, y = study()
    wanted = MetaRegressor(task="task").fit(X, y).predict(X)
    for table, task in [(X.to_numpy(), 0), (polars.from_pandas(X), "task"), (X.set_axis([7] * len(X)), "task")]:
        assert_allclose(MetaRegressor(task=task).fit(table, y).predict(table), wanted)


def test_a_column_may_have_any_name_and_hold_labels():
    X, y = study()
    X = X.rename(columns={"x1": "y", "x2": "weight"}).assign(
        site=np.resize(["a", "b"], len(X)), task="t" + X.task.astype(str)
    )
    model = MetaRegressor(task="task", terms=". - x6").fit(X, y + 2 * (X.site == "b"), sample_weight=np.ones(len(X)))
    assert model.fit_.support == ["y", "weight", "site[T.b]"]
    assert "x6" not in model.fit_.coef


def test_a_pipeline_is_searched_over_held_out_tasks():
    X, y = study(intercept_sd=0.2)
    X.loc[::17, "x1"] = np.nan
    impute = make_column_transformer(
        (SimpleImputer(), ["x1"]), remainder="passthrough", verbose_feature_names_out=False
    )
    pipeline = make_pipeline(impute, MetaRegressor(task="task")).set_output(transform="pandas")
    search = GridSearchCV(pipeline, {"metaregressor__lam": [10.0, "auto"]}, cv=GroupKFold(3), error_score="raise")
    search.fit(X, y, groups=X.task)
    assert search.best_params_ == {"metaregressor__lam": "auto"}
    assert search.best_score_ > 0.8


def test_the_classifier_gives_fit_metas_chances_under_the_users_labels():
    X, y = study(family="binomial", effect=2)
    labels = y.map({0: "well", 1: "ill"})
    model = MetaClassifier(task="task").fit(X, labels)
    assert model.classes_.tolist() == ["ill", "well"]
    assert_allclose(
        model.predict_proba(X)[:, 0], mr.fit_meta("y ~ .", X.assign(y=y), "task", family="binomial").fitted, atol=1e-4
    )
    assert cross_val_score(model, X, labels, groups=X.task, cv=GroupKFold(3), scoring="roc_auc").min() > 0.75


def test_a_lost_task_column_and_missing_values_are_named():
    X, y = study()
    with pytest.raises(mr.OptionError, match="set_output"):
        MetaRegressor(task="task").fit(X.to_numpy(), y)
    gaps = X.assign(x1=X.x1.mask(X.index < 2))
    with pytest.raises(mr.DataError, match="in 2 of its rows"):
        MetaRegressor(task="task").fit(gaps, y)
    with pytest.raises(mr.DataError, match="in 2 of its rows"):
        MetaRegressor(task="task").fit(X, y).predict(gaps)


def test_selectors_keep_the_task_and_the_true_predictors():
    X, y = study()
    getter = {"importance_getter": "feature_importances_"}
    assert SelectFromModel(MetaRegressor(task="task"), **getter).fit(X, y).get_feature_names_out().tolist() == [
        "task",
        "x1",
        "x2",
    ]
    eliminated = RFE(MetaRegressor(task=0), n_features_to_select=3, step=2, **getter).fit(X, y)
    assert eliminated.get_feature_names_out().tolist() == ["task", "x1", "x2"]


@pytest.mark.parametrize("options", [{"task": "task"}, {"terms": ". + (1 | task)", "n_jobs": None}], ids=str)
def test_the_intercept_and_coefficients_give_a_new_tasks_prediction(options):
    X, y = study()
    model = MetaRegressor(**options).fit(X, y + 5)
    assert_allclose(model.predict(X.assign(task=-1)), model.intercept_ + X.drop(columns="task") @ model.coef_)
    with pytest.raises(mr.DataError, match="in 1 of its rows"):
        model.predict(X.assign(task=X.task.mask(X.index == 0)))


def test_an_array_may_hold_a_text_task_and_a_failed_fit_leaves_none():
    X, y = study()
    texts = X.assign(task="t" + X.task.astype(str))
    model = MetaRegressor(task=0).fit(texts.to_numpy(), y)
    assert_allclose(model.predict(texts.to_numpy()), MetaRegressor(task=0).fit(X, y).predict(X))
    with pytest.raises(mr.DataError, match="constant"):
        model.fit(X, 0 * y)
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("x1 + x2 + (1 | task) + (1 | item)", {"slopes": "each"}),
        ("x1 + x2 + (1 | site/task)", {"noise": "~ x1"}),
        ("x1 + x2 + (1 | task)", {"serial": "item"}),
    ],
)
def test_groupings_and_noise_reach_the_fit(terms, options):
    X, y = study()
    X = X.assign(item=X.index % 8, site=X.task // 3)
    y = y + X.item % 3
    model = MetaRegressor(terms=terms, **options).fit(X, y)
    fit = mr.fit_meta(f"y ~ {terms}", X.assign(y=y), **options)
    assert_allclose(model.predict(X), fit.predict(X))
    others = [name for name in ("item", "site") if name in terms]
    assert_allclose(model.predict(X.assign(task=-1)), fit.predict(X, level=others or "common"))
    assert model.intercept_ == pytest.approx(fit.intercept)
