import numpy as np
import pytest
import xarray as xr

import pangeo_fi as pfi
from pangeo_fi.importance.response import reference, regression, rollout
from pangeo_fi.importance.response.autoregression import System
from tests.importance import response_worlds as worlds

MODEL = pfi.Linear(target="Y", inputs=["X", "Y"], modes={"Y": 8})
NORTH = {"north": {"lat": [30, 90]}, "south": {"lat": [-90, -30]}}


@pytest.fixture(scope="module")
def planted():
    fields, truth = worlds.teleconnection(np.random.default_rng(1), size=1.5)
    return fields, truth, pfi.response(fields, MODEL, to="X", regions=NORTH)


def mean_over_area(field):
    return field.weighted(np.cos(np.radians(field["lat"]))).mean(["lat", "lon"])


def test_the_area_mean_the_regions_and_the_map_follow_the_planted_response(planted):
    _, truth, result = planted
    assert result["response"].attrs["units"] == "K"
    assert xr.corr(result["response"], mean_over_area(truth)) > 0.95
    assert result["response"].std().item() == pytest.approx(mean_over_area(truth).std().item(), rel=0.1)
    assert result["response_map"].chunks
    assert xr.corr(result["response_map"], truth) > 0.93
    for name, box in NORTH.items():
        true = mean_over_area(truth.sel(lat=slice(*box["lat"])))
        own = result.sel(region=name)
        assert 0.8 < ((own["lower_by_region"] <= true) & (true <= own["upper_by_region"])).mean() < 1
    assert 0.8 < ((result["lower_map"] <= truth) & (truth <= result["upper_map"])).mean() < 0.99
    np.testing.assert_allclose(mean_over_area(result["response_map"]), result["response"], atol=0.02)


def test_units_and_chunks_change_nothing_but_the_units(planted):
    fields, _, result = planted
    scaled = fields.assign(X=1000 * fields["X"] + 5, Y=10 * fields["Y"]).chunk(time=50, lat=4)
    again = pfi.response(scaled, MODEL, to="X", regions=NORTH)
    for name in ("response", "upper", "response_by_region"):
        np.testing.assert_allclose(again[name], 10 * result[name], atol=1e-3)


@pytest.mark.slow
def test_a_cluster_gives_the_same(planted, client):
    fields, _, result = planted
    again = pfi.response(fields.chunk(time=100), MODEL, to="X", regions=NORTH)
    xr.testing.assert_allclose(again.compute(), result.compute(), atol=1e-4)


@pytest.mark.slow
def test_peaks_are_near_and_intervals_cover_them():
    errors, covered = [], []
    for seed in range(2000, 2012):
        for number, world in enumerate(worlds.PLANTED):
            fields, truth = world(np.random.default_rng([seed, number]))
            error, covers = worlds.at_peak(
                pfi.response(fields, MODEL.replace(inputs=list(fields), modes={"Y": 2}), to="X"), truth
            )
            errors.append(error)
            covered.append(covers)
    assert np.median(np.abs(errors)) < 0.15
    assert np.mean(covered) > 0.8  # of 84 studies, 90% intervals fall below this about once in a hundred


@pytest.mark.slow
@pytest.mark.parametrize("inputs", [["AOD", "T050"], ["LWTUP", "AOD", "T050"]])
def test_forced_runs_alone_give_forced_minus_counterfactual(inputs):
    forced, calm = (pfi.simulate_e3sm(12, grid=(12, 12), eruption_size=size, seed=21)[inputs] for size in (1, 0))
    true = mean_over_area((forced["T050"] - calm["T050"]).mean("member")).compute()
    result = pfi.response(forced, pfi.ESN(target="T050", inputs=inputs), to="AOD")
    found = result["response"].mean("member")
    warm_year = slice("1991-09", "1992-08")
    assert found.sel(time=warm_year).mean().item() == pytest.approx(true.sel(time=warm_year).mean().item(), rel=0.2)
    assert abs(found.sel(time=slice("1996", None)).mean()) < 0.05 * found.max()


def test_a_common_driver_among_the_inputs_is_not_credited_to_the_input():
    fields, _ = worlds.common_driver(np.random.default_rng(2))
    result = pfi.response(fields, MODEL.replace(inputs=["X", "Z", "Y"], modes={"Y": 4}), to="X")
    fooled = pfi.response(fields, MODEL, to="X")
    assert not result["within_step"].any()
    assert (result["lower"] * result["upper"] > 0).mean() < 0.1
    assert (fooled["lower"] * fooled["upper"] > 0).mean() > 0.5


def test_a_shared_smooth_curve_is_not_attributed():
    fields, _ = worlds.teleconnection(np.random.default_rng(3), size=0)
    curve = xr.DataArray(np.expm1(3 * np.linspace(0, 1, fields.sizes["time"])), dims="time")
    result = pfi.response(fields.assign(X=curve, Y=fields["Y"] + 0.2 * curve), MODEL, to="X")
    assert (result["lower"] * result["upper"] <= 0).all()


def test_members_share_a_fit_and_absent_ones_are_nan():
    ensemble = pfi.simulate_e3sm(3, months=60, grid=(6, 6), eruption_size=[1, 2])[["AOD", "T050"]].compute()
    ensemble["T050"][0, 0] = np.nan
    model = pfi.Linear(target="T050", inputs=["AOD"], modes=4)
    result = pfi.response(ensemble, model, to="AOD")
    assert result["response_map"].dims == ("eruption_size", "member", "time", "lat", "lon")
    assert result[["response", "response_map"]].isel(eruption_size=0, member=0).to_dataarray().isnull().all()
    alone = pfi.response(ensemble.isel(eruption_size=1), model, to="AOD")
    xr.testing.assert_allclose(result["response_map"].isel(eruption_size=1), alone["response_map"], atol=1e-4)
    assert result["response"].isel(eruption_size=0, member=[1, 2]).notnull().all()


def test_an_annual_target_responds_within_the_year():
    rng = np.random.default_rng(10)
    forcing = rng.standard_normal(150)
    true = worlds.remembered(forcing - forcing.mean(), 0.4)
    series = {"X": ("time", forcing), "Y": ("time", true + 0.5 * rng.standard_normal(150))}
    annual = xr.Dataset(series, {"time": xr.date_range("1850", periods=150, freq="YS")})
    assert np.std(pfi.response(annual, MODEL, to="X")["response"] - true) < 0.15 * true.std()


def test_an_input_that_never_changes_has_no_response(planted):
    result = pfi.response(planted[0].assign(X=0 * planted[0]["X"]), MODEL, to="X")
    assert (result[["response", "lower", "upper"]].to_dataarray() == 0).all()


def test_pinatubo_warmed_the_stratosphere(data):
    merra2 = pfi.open_fields(data / "merra2/merra2_1986_1995.nc")
    result = pfi.response(merra2, pfi.ESN(), to="TOTEXTTAU")
    peak = result.isel(time=result["response"].argmax("time"))
    assert "1991-09" <= str(peak["time"].values) < "1992-06"
    departure = mean_over_area(pfi.anomalies(merra2, period=("1986", "1990"), standardize=False)["T050"])
    assert 0 < peak["lower"] < departure.max() < peak["upper"]
    assert result["in_event"].sel(time=slice("1991-08", "1992-12")).all()
    assert abs(result["response"].sel(time=slice("1991-05")).mean()) < 0.1


def test_a_period_sets_the_usual_state():
    fields, _ = worlds.eruption(np.random.default_rng(4))
    result = pfi.response(fields, MODEL, to="X", anomalies={"period": ("1970", "1989")})
    assert not result["in_event"].any()
    assert abs(result["response"].mean()) < 0.01 * abs(result["response"]).max()


def test_weather_has_no_events_and_an_eruption_is_one():
    rng, cycle = np.random.default_rng(5), np.tile(np.eye(12), (20, 1))
    scores = worlds.weather(rng, 240)[:, ::40]
    assert reference.ordinary_times(scores, cycle).all()
    load = worlds.plumes(rng, 240, 1)
    ordinary = reference.ordinary_times(scores + 20 * load[:, None], cycle)
    assert not ordinary[load > 0.25].any()
    assert ordinary[load < 0.01].mean() > 0.98


def test_with_many_times_the_posterior_is_that_of_least_squares():
    rng = np.random.default_rng(6)
    x = rng.standard_normal((2000, 3)) + rng.standard_normal((2000, 1))
    y = x @ [1.0, -2.0, 3.0] + rng.standard_normal(2000)
    equations = regression.Equations((x.T @ x)[None], (x.T @ y)[None], np.array([y @ y]), 2000)
    draws = regression.posterior_draws(equations, regression.Prior(np.ones((1, 3)), [np.arange(3)]), 0)[:, 0]
    error = np.sqrt(np.diag(np.linalg.inv(x.T @ x)))
    assert (abs(draws.mean(0) - np.linalg.lstsq(x, y)[0]) < 0.3 * error).all()
    np.testing.assert_allclose(draws.std(0), error, rtol=0.15)


def test_rolling_forward_matches_a_plain_loop_and_an_explosive_draw_is_damped():
    rng, lags = np.random.default_rng(7), np.array([1, 3])
    system = System(lags, rng.normal(size=(1, 3, 3, 2)), rng.normal(0, 0.1, (1, 3, 2, 2)), np.full((1, 3, 2), 0.2))
    forcing = rng.standard_normal((300, 2))
    x, y = np.vstack([np.zeros((3, 2)), forcing]), np.zeros((303, 3))
    for t in range(3, 303):
        y[t] = system.from_input[0, :, 0] @ x[t]
        for at, lag in enumerate(lags):
            y[t] += system.from_input[0, :, 1 + at] @ x[t - lag] + system.from_state[0, :, at] @ y[t - lag, :2]
            y[t] += system.from_itself[0, :, at] * y[t - lag]
    np.testing.assert_allclose(rollout.respond(rollout.stable(system), forcing).estimate, y[3:], atol=1e-10)
    explosive = system._replace(from_itself=3 * system.from_itself)
    assert abs(rollout.respond(explosive, forcing).estimate).max() > 1e8
    assert abs(rollout.respond(rollout.stable(explosive), forcing).estimate).max() < 1e3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds: pfi.response(ds, MODEL, to="Y"), "the target itself"),
        (lambda ds: pfi.response(ds, MODEL, to="x"), "'X'"),
        (lambda ds: pfi.response(pfi.anomalies(ds), MODEL, to="X"), "Pass the raw fields"),
        (lambda ds: pfi.response(ds, MODEL, to="X", anomalies={"standardize": True}), "cannot be standardized"),
        (lambda ds: pfi.response(ds.isel(time=slice(30)), MODEL, to="X"), "needs 39"),
        (lambda ds: pfi.response(ds, MODEL.replace(lags=40), to="X"), "at most 13 lags"),
        (lambda ds: pfi.response(ds, MODEL, to="X", within_step=["Z"]), "within_step"),
        (lambda ds: pfi.response(ds["X"], MODEL, to="X"), "needs a Dataset"),
        (lambda ds: pfi.response(ds.drop_isel(time=100), MODEL, to="X"), "1978-0"),
    ],
)
def test_mistakes_are_named(planted, call, message):
    with pytest.raises(pfi.InputError, match=message):
        call(planted[0])
