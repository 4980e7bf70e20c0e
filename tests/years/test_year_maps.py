import numpy as np
import pytest
import xarray as xr
from scipy import optimize

import pangeo_fi as pfi
from pangeo_fi.data.simulate.models import planted_patterns
from tests.year_samples import GRID, SMALL, fitted, models


@pytest.mark.slow
def test_with_defaults_every_search_meets_its_year_and_the_maps_are_the_planted_patterns():
    net = pfi.fit_years(pfi.simulate_models(30, grid=GRID))
    maps = pfi.year_maps(net, years=[1900, 2000, 2100], reference=1850, restarts=20)
    assert maps["predicted_year"].shape == (3, 20)
    assert (abs(maps["predicted_year"] - maps["year"]) <= 1).all()
    assert (abs(maps["reference_predicted_year"] - 1850) <= 1).all()
    for name, planted in planted_patterns(GRID).items():
        assert maps[name].dims == ("year", "lat", "lon")
        assert maps[name].attrs["units"] == planted.attrs["units"]
        assert (xr.corr(maps[name].sel(year=[2000, 2100]), planted, ["lat", "lon"]) >= 0.95).all()
    assert maps["tas"].sel(year=2100).mean() == pytest.approx(float(planted_patterns(GRID)["tas"].mean()), rel=0.4)
    assert maps["tas_agree"].sel(year=2100).mean() > 0.95 > maps["pr_agree"].sel(year=1900).mean()


def test_the_network_takes_a_map_for_its_year():
    net = pfi.fit_years(models(), SMALL.replace(baseline=None))
    maps = pfi.year_maps(net, [1950, 2000, 2050], reference=None, restarts=1)
    np.testing.assert_allclose(pfi.predict_years(net, maps[["tas", "pr"]]), [1950, 2000, 2050], atol=0.51)
    assert maps["tas_spread"].isnull().all()
    assert not maps["tas_agree"].any()


def test_the_reference_is_subtracted():
    whole, change = (pfi.year_maps(fitted(), [1900, 2050], reference, restarts=4) for reference in (None, 1900))
    xr.testing.assert_allclose(change["tas"], whole["tas"] - whole["tas"].sel(year=1900, drop=True), atol=1e-5)


def test_a_restart_that_did_not_converge_is_reported_and_not_averaged_in():
    search = {"reference": None, "restarts": 2, "method": "gradient", "noise": 1.0}
    both = pfi.year_maps(fitted(), [2000], **search)
    lengths = both["loss"].count("step").values[0]
    one = pfi.year_maps(fitted(), [2000], steps=int(lengths.min()), **search)
    assert one["converged"].values.tolist() == [(lengths == lengths.min()).tolist()] != [[True, True]]
    assert abs(one["predicted_year"] - 2000).max() > 0.5
    # Each of two fields is its standard deviation over √2 from their mean.
    xr.testing.assert_allclose(abs(one["tas"] - both["tas"]), both["tas_spread"] / np.sqrt(2), atol=1e-5)


def test_a_year_that_no_restart_reaches_has_no_map():
    with pytest.warns(UserWarning, match="No restart reached 2100 in 5 steps.*its map is NaN"):
        maps = pfi.year_maps(fitted(), [2100], reference=None, steps=5)
    assert maps["tas"].isnull().all()
    assert not maps["converged"].any()


def test_the_default_reference_is_a_year_that_the_network_gives():
    net = fitted().copy(deep=True)
    net["network_weights_3"] *= 80 / abs(net["network_weights_3"]).sum()
    net["network_biases_3"][:] = 1975  # so that it never says less than 1895
    maps = pfi.year_maps(net, [2000], restarts=2, step=0.05, steps=600)
    assert 1900 <= maps.attrs["reference"] < 2000
    assert maps["reference_converged"].all()
    assert maps["tas"].notnull().all()


def test_the_methods_are_compared_with_each_other_and_with_the_models():
    compared = pfi.compare_maps(fitted(), [2000, 2100], 1850, restarts=8)
    xr.testing.assert_equal(
        compared["pr"].sel(by="alopex", drop=True), pfi.year_maps(fitted(), [2000, 2100], 1850, 8)["pr"]
    )
    tas = models()["tas"].drop_sel(source_id="model-05").mean("source_id")
    change = tas.sel(year=slice(2095, 2100)).mean("year") - tas.sel(year=slice(1850, 1855)).mean("year")
    last = compared.sel(year=2100)
    np.testing.assert_allclose(last["tas"].sel(by="models"), change, atol=0.25)
    weights = np.cos(np.radians(tas["lat"])).broadcast_like(change).values.ravel()
    covariance = np.cov(last["pr"].values.reshape(4, -1), aweights=weights)
    expected = covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
    np.testing.assert_allclose(last["correlation"].sel(field="pr"), expected, atol=1e-5, equal_nan=False)
    assert (last["correlation"].sel(field="tas") > 0.95).all()
    assert not np.allclose(last["tas"].sel(by="gradient"), last["tas"].sel(by="ridge"), rtol=0.01)


@pytest.mark.parametrize(("settings", "least"), [({}, 0.999), ({"method": "alopex", "step": 0.02}, 0.8)])
def test_hidden_units_are_driven_to_the_most_that_the_bounds_allow(settings, least):
    net = fitted()
    maps = pfi.unit_maps(net, restarts=2, **settings)
    weights = net["network_weights_1"].values
    at_median = net["score_median"].values @ weights + net["network_biases_1"].values
    gained = np.arctanh(maps["activation"].min("restart").values) - at_median
    share = gained / (2 * net["score_spread"].values @ abs(weights))
    assert maps["tas"].dims == ("unit", "lat", "lon")
    assert maps["converged"].all()
    assert least < share.min() <= share.max() < 1.001
    with pytest.raises(pfi.InputError, match="hidden layer from 1 to 2"):
        pfi.unit_maps(net, layer=3)


def test_units_of_the_second_layer_are_driven_as_far_as_scipy_drives_them():
    net = fitted()

    def activation(standardised, unit):
        scores = net_values["score_median"] + net_values["score_spread"] * standardised
        first = np.tanh(scores @ net_values["network_weights_1"] + net_values["network_biases_1"])
        return np.tanh(first @ net_values["network_weights_2"] + net_values["network_biases_2"])[unit]

    net_values = {name: net[name].values for name in net}
    maps = pfi.unit_maps(net, layer=2, restarts=2)
    for unit in range(0, 20, 4):
        theirs = optimize.minimize(lambda x, u: -activation(x, u), np.zeros(16), unit, bounds=[(-2, 2)] * 16)
        assert maps["activation"].sel(unit=unit).max() > -theirs.fun - 0.002


@pytest.mark.parametrize(
    ("years", "reference", "message"),
    [
        ([2000, 2150], 1850, "2150 in `years` is outside the training range, 1850-2100"),
        ([2000], 1800, "1800 in `reference` is outside the training range"),
        (["2000"], 1850, "whole years"),
        ([], 1850, "whole years"),
    ],
)
def test_years_that_the_network_cannot_know_are_refused(years, reference, message):
    with pytest.raises(pfi.InputError, match=message):
        pfi.year_maps(fitted(), years, reference)
