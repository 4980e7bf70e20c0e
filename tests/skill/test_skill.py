"""Tuning, cross-validation, hold-out and forecasts, against separate direct fits."""

import numpy as np
import pytest
import xarray as xr
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge

import pangeo_fi as pfi
from tests import direct
from tests.samples import area, driven, flat

ESN = pfi.ESN(target="y", inputs=["a", "y"], modes=3, hidden=12, reservoirs=3)
Z = driven(times=60, members=2)
WEIGHTS = area(Z.y)


def direct_forecasts(train, test, esn):
    """Each reservoir's forecast of the field, from the fields and with nothing shared."""
    weights = WEIGHTS if esn.eof_weights else np.ones(20)
    x, _, y, loadings = direct.scores_of(
        {n: flat(train[n]) for n in esn.inputs}, {"y": flat(train.y)}, esn.modes, dict.fromkeys(train, weights)
    )
    patterns = {name: direct.eofs(flat(train[name]), esn.modes, weights)[1] for name in esn.inputs}
    later = np.hstack(
        [flat(test[n]) * np.sqrt(weights / weights.mean()) @ patterns[n].T / np.sqrt(20) for n in esn.inputs]
    )
    u, w, *_ = esn.encoder(x.shape[1])
    return (
        direct.Network(x, y, u, w, esn.lead, esn.lags, esn.lag_step, esn.ridge, esn.quadratic).forecasts(later)
        @ loadings
    )


def direct_rmse(train, test, esn):
    return np.sqrt(
        (flat(test.y)[esn.first :] - direct_forecasts(train, test, esn).mean(0)) ** 2 @ WEIGHTS / WEIGHTS.sum()
    )


def test_the_draw_has_the_radius_scale_and_density_asked_for():
    u, w, *_ = pfi.ESN(
        hidden=80, spectral_radius=0.7, input_scale=0.3, input_density=0.2, reservoir_density=0.6
    ).encoder(10)
    np.testing.assert_allclose(abs(np.linalg.eigvals(w)).max(1), 0.7)
    np.testing.assert_allclose([u.max(), -u.min(), (u != 0).mean(), (w != 0).mean()], [0.3, 0.3, 0.2, 0.6], atol=0.01)
    assert not np.array_equal(w[0], w[1])


def test_a_search_scores_each_setting_as_a_separate_fit_does(client):
    grid = {
        "ridge": [0.05, 5],
        "modes": [1, 4],
        "lead": [1, 2],
        "eof_weights": ["area", None],
        "inputs": [["a"], ["b", "y"]],
    }
    scores = pfi.tune(Z, ESN, grid, "1992-12")
    settings = [pfi.best(scores.sel(setting=at)) for at in scores.setting]
    assert len(set(settings)) == 32
    want = [
        [np.sqrt(np.mean(direct_rmse(z.isel(time=slice(36)), z, esn)[-24:] ** 2)) for esn in settings]
        for z in (Z.isel(member=0), Z.isel(member=1))
    ]
    np.testing.assert_allclose(scores.rmse, want, atol=1e-10)
    assert pfi.best(scores) == settings[np.mean(want, 0).argmin()]
    assert (pfi.best(scores).inputs, pfi.best(scores).lead) == (("a",), 1)


def test_scores_keep_their_winner_through_a_file(tmp_path):
    esn = ESN.replace(eof_weights=1 + 0 * Z.lat)
    scores = pfi.tune(Z, esn, {"hidden": np.array([5, 20]), "quadratic": [False, True]}, 1992)
    scores.to_netcdf(tmp_path / "scores.nc")
    winner, row = pfi.best(xr.load_dataset(tmp_path / "scores.nc")), scores.isel(scores.rmse.mean("member").argmin(...))
    assert (winner.hidden, winner.quadratic, winner.modes) == (row.hidden, row.quadratic, 3)
    np.testing.assert_array_equal(winner.eof_weights, esn.eof_weights)


@pytest.mark.parametrize("baseline", [False, True])
def test_nothing_that_is_fitted_sees_the_test_period(baseline):
    def trained(raw):
        how = {"baseline": raw.isel(member=0, drop=True)} if baseline else {}
        skill = pfi.cross_validate(raw, ESN, ["1992-12"], anomalies=how).rmse.sel(time=slice("1992-12"))
        return skill, pfi.tune(raw, ESN, {"ridge": [1]}, "1992-12", anomalies=how).rmse_train

    for same, changed in zip(trained(280 + Z), trained(280 + Z.where(Z.time.dt.year < 1993, 3 * Z + 1)), strict=True):
        xr.testing.assert_allclose(same, changed)
        assert same.units == "1"


def test_cross_validation_matches_separate_fits():
    r = pfi.cross_validate(Z.chunk(member=1, time=25), ESN, ["1991-12", "1993"]).sel(member=2)
    z = Z.sel(member=2)
    for split, count in enumerate([24, 48]):
        train = z.isel(time=slice(count))
        np.testing.assert_allclose(r.rmse[split], direct_rmse(train, z, ESN), atol=1e-10)
        np.testing.assert_allclose(
            r.forecast_mean[split], direct_forecasts(train, z, ESN).mean(0) @ WEIGHTS / WEIGHTS.sum(), atol=1e-10
        )
        assert r.tested[split].sum() == 60 - count
    np.testing.assert_allclose(r.observed_mean[0], flat(z.y)[4:] @ WEIGHTS / WEIGHTS.sum())
    np.testing.assert_allclose(r.rmse_replicate[0], np.sqrt(flat(Z.y[0] - Z.y[1])[4:] ** 2 @ WEIGHTS / WEIGHTS.sum()))


def test_hold_out_trains_on_one_member_and_tests_on_another():
    r = pfi.hold_out(Z, ESN)
    np.testing.assert_allclose(
        r.rmse.sel(train=1, test=2), direct_rmse(Z.sel(member=1), Z.sel(member=2), ESN), atol=1e-10
    )
    assert r.rmse.sel(train=1, test=1).isnull().all()
    assert r.rmse.mean() < r.rmse_climatology.mean() < r.rmse_replicate.mean()


@pytest.mark.parametrize("suffix", ["nc", "zarr"])
def test_a_stored_model_forecasts_another_run(tmp_path, suffix):
    esn, train, test = ESN.replace(lead=2, quadratic=True), Z.isel(member=0, time=slice(40)), Z.isel(member=1)
    model, path = pfi.fit(train, esn), tmp_path / f"model.{suffix}"
    model.to_netcdf(path) if suffix == "nc" else pfi.save(model, path)
    model = xr.load_dataset(path) if suffix == "nc" else pfi.open_result(path)
    found = pfi.forecast(model, Z.isel(lat=slice(None, None, -1))).sel(member=2)
    assert found.time[-1] == np.datetime64("1995-02")
    want = direct_forecasts(train, test, esn)
    np.testing.assert_allclose(flat(found.forecast)[:-2], want.mean(0), atol=1e-10)
    np.testing.assert_allclose(flat(found.spread)[:-2], want.std(0, ddof=1), atol=1e-10)


def test_a_model_of_many_runs_serves_each_by_its_label():
    model = pfi.fit(Z, ESN)
    alone = pfi.forecast(pfi.fit(Z.sel(member=2), ESN), Z.sel(member=2))
    xr.testing.assert_allclose(pfi.forecast(model, Z.sel(member=[2, 1])).sel(member=2), alone)
    with pytest.raises(pfi.InputError, match="a fit for each member"):
        pfi.forecast(model, Z.assign_coords(member=[5, 6]))
    with pytest.raises(pfi.InputError, match="not on the grid"):
        pfi.forecast(model, Z.assign_coords(lon=Z.lon + 5))


def test_mistakes_are_named():
    for call, message in [
        (lambda: pfi.tune(Z, ESN, {}, "1992"), "grid is empty"),
        (lambda: pfi.tune(Z, ESN, {"ridge": []}, "1992"), "grid is empty .* 'ridge'"),
        (lambda: pfi.tune(Z, ESN, {"rigde": [1]}, "1992"), "Did you mean 'ridge'"),
        (lambda: pfi.tune(Z, ESN, {"seed": range(10**9)}, "1992"), "limit is 10,000"),
        (
            lambda: pfi.tune(Z, ESN, {"ridge": [1]}, "1980"),
            "no times to train on: the data run from 1990-01 to 1994-12",
        ),
        (lambda: pfi.cross_validate(Z, ESN, ["2005"]), "no times to test on"),
        (lambda: pfi.cross_validate(Z, ESN, ["1990-03"]), "training period up to 1990-03 is too short"),
        (lambda: pfi.hold_out(Z.isel(member=0), ESN), "two or more members"),
    ]:
        with pytest.raises(pfi.InputError, match=message):
            call()


SHARED = {"target": "y", "inputs": ["a", "y"], "modes": 3}


class OwnRidge(Ridge):
    pass


def test_a_search_compares_kinds_of_forecaster(tmp_path):
    kinds = [ESN, pfi.Linear(**SHARED), pfi.Regressor(estimator=DummyRegressor(), **SHARED)]
    scores = pfi.tune(Z, kinds, {"hidden": [5, 12]}, "1992")
    assert scores.forecaster.values.tolist() == ["esn", "esn", "linear", "regressor"]
    np.testing.assert_array_equal(scores.hidden, [5, 12, np.nan, np.nan])
    scores.to_netcdf(tmp_path / "scores.nc")
    scores = xr.load_dataset(tmp_path / "scores.nc")
    for at in scores.setting:
        alone = (
            pfi.cross_validate(Z, pfi.best(scores.sel(setting=at)), ["1992"])
            .isel(split=0)
            .sel(time=slice("1993", None))
        )
        for name in ("rmse", "rmse_persistence"):
            np.testing.assert_allclose(scores[name].sel(setting=at), np.sqrt((alone[name] ** 2).mean("time")))
    assert pfi.best(scores) == kinds[1]
    by_name = pfi.tune(Z, kinds[1], {"forecaster": ["linear", "regressor"], "estimator": ["DummyRegressor"]}, "1992")
    np.testing.assert_allclose(by_name.rmse, scores.rmse.sel(setting=[2, 3]))


@pytest.mark.parametrize(
    "forecaster",
    [pfi.Linear(**SHARED), pfi.Regressor(estimator=RandomForestRegressor(3, max_depth=1), **SHARED)],
    ids=["linear", "forest"],
)
def test_any_stored_forecaster_is_plain_arrays_and_forecasts_what_it_did(tmp_path, forecaster):
    z = Z.isel(member=0)
    pfi.fit(z.isel(time=slice(36)), forecaster).to_netcdf(tmp_path / "model.nc")
    model = xr.load_dataset(tmp_path / "model.nc")
    assert {variable.dtype.kind for variable in model.values()} == {"f", "i"}
    misses = flat(pfi.forecast(model, z).forecast)[:-1] - flat(z.y)[4:]
    want = pfi.cross_validate(z, forecaster, ["1992"]).rmse[0]
    np.testing.assert_allclose(np.sqrt(misses**2 @ WEIGHTS / WEIGHTS.sum()), want)


def test_a_model_with_the_users_own_estimator_needs_it_again():
    model = pfi.fit(Z, pfi.Regressor(estimator=OwnRidge(2), **SHARED))
    with pytest.raises(ValueError, match="estimator="):
        pfi.forecast(model, Z)
    want = pfi.forecast(pfi.fit(Z, pfi.Linear(ridge=2, **SHARED)), Z)
    xr.testing.assert_allclose(pfi.forecast(model, Z, estimator=OwnRidge(2)), want)
