"""The protocol, for each kind of forecaster, against scikit-learn and against forecasting again from changed scores."""

import numpy as np
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.svm import SVR

import pangeo_fi as pfi
from pangeo_fi.forecasters.fitted import Change

RNG = np.random.default_rng(0)
X = RNG.standard_normal((50, 4)) + 0.3
Y = np.roll(X[:, :2], 2, axis=0) + 0.5 * RNG.standard_normal((50, 2)) + [1, 0]
SHARED = {"lead": 2, "lags": 2, "lag_step": 2}
EACH_KIND = [
    pfi.ESN(hidden=8, reservoirs=2, spectral_radius=0.7, quadratic=True, **SHARED),
    pfi.ESN(hidden=60, reservoirs=2, **SHARED),
    pfi.Linear(ridge=3, **SHARED),
    pfi.Regressor(estimator=SVR(tol=1e-9), **SHARED),
]
each_kind = pytest.mark.parametrize("forecaster", EACH_KIND, ids=["esn", "wide esn", "linear", "regressor"])


def design(x):
    scaled = (x - X[:-2].mean()) / X[:-2].std(ddof=1)
    return np.array([scaled[t - 4 : t + 1 : 2].T.ravel() for t in range(4, len(x))])


def test_linear_is_scikit_learns_ridge():
    want = Ridge(3).fit(design(X[:-2]), Y[6:]).predict(design(X))
    for forecaster in (pfi.Linear(ridge=3, **SHARED), pfi.Regressor(estimator=Ridge(3), **SHARED)):
        np.testing.assert_allclose(forecaster.fit(X, Y).predict(X), want, atol=1e-12)


def test_linear_takes_the_penalty_with_the_least_leave_one_out_error():
    best = RidgeCV(np.logspace(-3, 4, 200)).fit(design(X[:-2]), Y[6:]).alpha_
    assert 10**-0.5 < pfi.Linear(**SHARED).fit(X, Y).readout.penalty / best < 10**0.5


@each_kind
@pytest.mark.parametrize("block", [1, 4, 7])
@pytest.mark.parametrize("with_donor", [False, True])
def test_a_changed_block_gives_the_forecast_from_changed_scores(forecaster, block, with_donor):
    rng = np.random.default_rng(1)
    change = Change(np.array([0, 3]), rng.standard_normal((50, 2)))
    if with_donor:
        change = change._replace(donor=rng.standard_normal((50, 2)), shifts=rng.integers(0, 50, 50))
    fitted, want = forecaster.fit(X, Y), []
    for end in range(4, 50):
        added = change.added + (np.roll(change.donor, change.shifts[end], axis=0) if with_donor else 0)
        x, times = X.copy(), slice(max(end - block + 1, 0), end + 1)
        x[times, change.columns] += added[times]
        want.append(fitted.predict(x)[end - 4])
    np.testing.assert_allclose(fitted.predict_changed(X, change, block), want, atol=1e-10)


@each_kind
@pytest.mark.parametrize("rows", [None, np.r_[0:10, 25:44]], ids=["all rows", "a fold"])
def test_several_series_and_leads_at_once_are_each_as_if_alone(forecaster, rows):
    added, columns = np.random.default_rng(2).standard_normal((48, 3, 2)), np.array([1, 2])
    unfitted = forecaster.scaled_to(X, Y)
    predictors = unfitted.predictors_plus(unfitted.predictors(X[:-2]), columns, added)
    together = unfitted.refit(predictors, Y, [2, 3, 9], rows).predict(predictors)
    for series in range(3):
        x = X[:-2].copy()
        x[:, columns] += added[:, series]
        alone = [unfitted.refit(x, Y, [lead], rows).predict(x) for lead in (2, 3, 9)]
        np.testing.assert_allclose(together[:, series], np.hstack(alone), atol=2e-5)


@pytest.mark.parametrize(("ridge", "precision"), [(5, np.float32), (1e-6, np.float64)])
def test_refits_are_in_float32_only_where_that_is_sound(ridge, precision):
    fitted = pfi.ESN(ridge=ridge).fit(X, Y)
    assert fitted.predictors_plus(fitted.predictors(X), np.array([0]), X[:, None, :1]).values.dtype == precision


def test_the_seed_fixes_an_estimator_and_the_users_own_is_left_unfitted():
    forest = RandomForestRegressor(3)
    first, again, other = (pfi.Regressor(estimator=forest, seed=seed).fit(X, Y).predict(X) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)
    assert forest.random_state is None
    assert not hasattr(forest, "estimators_")


def test_an_estimator_that_refuses_its_parameters_is_named():
    with pytest.raises(pfi.InputError, match=r"Ridge\(alpha=-1.* cannot be fitted"):
        pfi.Regressor(estimator=Ridge(-1)).fit(X, Y)
