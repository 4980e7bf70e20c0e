"""Forecasters as text: they come back the same, and text builds nothing but scikit-learn's own estimators."""

import numpy as np
import pytest
from sklearn.ensemble import VotingRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler
from sklearn.tree import DecisionTreeRegressor

import pangeo_fi as pfi
from pangeo_fi.forecasters.stored import as_text, from_text

X = np.random.default_rng(0).standard_normal((30, 2))


class OwnRidge(Ridge):
    pass


@pytest.mark.parametrize("forecaster", [pfi.ESN(hidden=7, modes={"T050": 3}), pfi.Linear(), pfi.Linear(ridge=2)])
def test_settings_come_back(forecaster):
    assert from_text(as_text(forecaster)) == forecaster


@pytest.mark.parametrize(
    "estimator",
    [
        Ridge(np.float64(2)),
        make_pipeline(MinMaxScaler((-2, 2)), Ridge(3)),
        VotingRegressor([("tree", DecisionTreeRegressor(max_depth=2)), ("ridge", Ridge())], weights=[1, 2]),
        GaussianProcessRegressor(RBF(3.0) + WhiteKernel(), optimizer=None),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_an_estimator_comes_back_and_forecasts_the_same(estimator):
    forecaster = pfi.Regressor(estimator=estimator)
    again = from_text(as_text(forecaster))
    np.testing.assert_array_equal(again.fit(X, X).predict(X), forecaster.fit(X, X).predict(X))


@pytest.mark.parametrize("estimator", [OwnRidge(), make_pipeline(FunctionTransformer(np.abs), Ridge())])
def test_the_users_own_code_must_be_handed_over_again(estimator):
    text = as_text(pfi.Regressor(estimator=estimator))
    with pytest.raises(ValueError, match="pass the object itself as `estimator=`"):
        from_text(text)
    assert from_text(text, estimator=estimator).estimator is estimator


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        ("Rigde", "Did you mean 'Ridge'"),
        ("this.s", "no other is built from text"),
        ({"alpha": 2}, "needs a `class`"),
        ({"class": "Ridge", "alhpa": 2}, "Did you mean 'alpha'"),
        ({"class": "Pipeline"}, "steps"),
        ({"class": "Pipeline", "steps": [["ridge", {"class": "Ridge"}]], "memory": "cache"}, "would load pickles"),
        ({"class": "GridSearchCV", "estimator": {"class": "Ridge"}, "param_grid": {"a__memory": ["c"]}}, "pickles"),
        (LogisticRegression(), "must be a scikit-learn regressor"),
        (Ridge, "must be a scikit-learn regressor"),
    ],
)
def test_mistakes_are_named(estimator, message):
    with pytest.raises(ValueError, match=message):
        pfi.Regressor(estimator=estimator)
