"""The findings of Ries et al. (2025), on simulated ensembles whose causes are known."""

import numpy as np
import pytest
import xarray as xr

import pangeo_fi as pfi

GRID = (18, 24)
STRATOSPHERE = pfi.ESN(target="T050", inputs=["AOD", "LWTUP", "T050"])
SURFACE = pfi.ESN(target="T2M", inputs=["AOD", "SWGDNCLR", "T2M"], hidden=200, input_density=0.1, reservoir_density=0.1)
FIRST_YEAR = slice("1991-08", "1992-06")


@pytest.fixture(scope="module")
def calm():
    return pfi.simulate_e3sm(grid=GRID, eruption_size=0, sulfate=True).load()


@pytest.fixture(scope="module")
def z(calm):
    return pfi.Reductions(pfi.anomalies(pfi.simulate_e3sm(grid=GRID, sulfate=True).load(), baseline=calm))


def mean_importance(z, esn):
    return pfi.stzfi(z, esn, surrogates=0).importance.mean("member")


def date_of_peak(importance):
    return importance.idxmax("time").dt.strftime("%Y-%m").item()


@pytest.mark.parametrize("esn", [STRATOSPHERE, SURFACE], ids=["stratosphere", "surface"])
def test_aerosol_importance_jumps_and_decays_and_the_counterfactual_has_no_peak(z, calm, esn):
    importance = mean_importance(z, esn)
    aerosol = importance.sel(feature="AOD")
    assert "1991-06" < date_of_peak(aerosol) <= "1992-06"
    assert aerosol.max() > 4 * aerosol.sel(time=slice(None, "1991-06")).max()
    assert aerosol.max() > 2 * importance.drop_sel(feature="AOD").sel(time=FIRST_YEAR).max()
    years = [aerosol.sel(time=slice(f"{y}-08", f"{y + 1}-07")).mean() for y in (1991, 1992, 1993)]
    assert years[0] > years[1] > years[2]
    assert aerosol.sel(time=slice("1996", None)).mean() < years[0] / 3

    without = mean_importance(pfi.anomalies(calm), esn).sel(feature="AOD")
    assert without.max() < aerosol.max() / 3
    assert without.sel(time=FIRST_YEAR).mean() < 1.5 * without.mean()


@pytest.mark.slow
def test_importance_grows_with_the_eruption(calm):
    sizes = pfi.simulate_e3sm(grid=GRID, eruption_size=[0, 0.5, 1, 1.5])[["AOD", "LWTUP", "T050"]].load()
    aerosol = pfi.stzfi(pfi.anomalies(sizes, baseline=calm), STRATOSPHERE, surrogates=0).importance.sel(feature="AOD")
    assert (aerosol.sel(time=FIRST_YEAR).mean("time").diff("eruption_size") > 0).all()  # in every member


@pytest.mark.slow
@pytest.mark.parametrize("memory", [0, 0.8], ids=["white", "red"])
def test_noise_stays_in_its_band_where_aerosol_does_not(z, memory):
    """The share of months that one draw of red noise passes varies by two points, so it takes several."""
    draws = xr.concat([pfi.noise_like(z.z.AOD, memory=memory, seed=seed) for seed in (1, 2, 3, 4)], "draw").load()
    with_noise = STRATOSPHERE.replace(inputs=[*STRATOSPHERE.inputs, "noise"])
    result = xr.concat([pfi.stzfi(z.z.assign(noise=draw), with_noise, surrogates=19) for draw in draws], "draw")
    passes = result.importance > result.null_upper
    assert 0.02 <= passes.sel(feature="noise").mean() <= 0.08
    assert passes.sel(feature="AOD", time=FIRST_YEAR).mean() > 0.9
    assert not pfi.findings(result).significant.sel(feature="noise").any()


@pytest.mark.parametrize("latitude", [-45, 15, 55])
def test_importance_is_at_the_latitudes_of_the_plume(calm, latitude):
    forced = pfi.simulate_e3sm(grid=GRID, latitude=latitude)[["AOD", "LWTUP", "T050"]].load()
    z = pfi.anomalies(forced, baseline=calm)
    by_lat = pfi.stzfi(z, STRATOSPHERE, surrogates=0).importance_by_lat.sel(feature="AOD", time=FIRST_YEAR)
    profile = by_lat.mean(["member", "time"])
    assert abs(profile.idxmax() - latitude) <= 10
    assert xr.corr(profile, (forced.AOD - calm.AOD).sel(time=FIRST_YEAR).mean(["member", "time", "lon"])) > 0.9


def test_cleaner_inputs_take_importance_from_aerosol_and_the_rest_gain_without_it(z):
    def first_year(*inputs):
        return mean_importance(z, STRATOSPHERE.replace(inputs=inputs)).sel(time=FIRST_YEAR).mean("time").to_series()

    usual, without = first_year("AOD", "LWTUP", "T050"), first_year("LWTUP", "T050")
    added = first_year("AOD", "AODSO4", "BURDENSO4", "LWTUP", "T050")
    assert added["BURDENSO4"] > added["AODSO4"] > added["AOD"]  # the order of their signals
    assert added["AOD"] < usual["AOD"]
    assert (without > usual[without.index]).all()


def test_the_network_beats_another_member_as_a_forecast(z):
    skill = pfi.cross_validate(z, STRATOSPHERE, ["1995-12"])
    assert skill.rmse.where(skill.tested).mean() < skill.rmse_replicate.where(skill.tested).mean()


@pytest.mark.slow
def test_hswv_with_one_counterfactual_that_has_no_aerosol():
    calm = pfi.simulate_hswv(None, grid=(12, 16), eruption_size=0).load()
    z = pfi.Reductions(pfi.anomalies(pfi.simulate_hswv(3, grid=(12, 16)).load(), baseline=calm, by=None))
    peaks = {}
    for target in ("T050", "T1000"):
        esn = pfi.ESN(target=target, inputs=["AOD", target])
        aerosol = mean_importance(z, esn).sel(feature="AOD")
        day = (aerosol.time - calm.time[0]).dt.days
        peaks[target] = aerosol.max()
        assert 179 < day[np.argmax(aerosol.values)] < 179 + 365
        assert abs(aerosol[day < 179]).max() < aerosol.max() / 20
        assert aerosol[day > 1000].mean() < aerosol[(day > 200) & (day < 400)].mean() / 5
        without = pfi.stzfi(pfi.anomalies(calm, by=None), esn, surrogates=0).importance
        assert abs(without.sel(feature="AOD")).max() < 1e-9
    assert peaks["T050"] > peaks["T1000"]
