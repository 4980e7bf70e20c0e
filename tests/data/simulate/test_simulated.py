import dask
import numpy as np
import pytest
import xarray as xr

import pangeo_fi as pfi

SMALL = {"members": 2, "grid": (12, 16)}


def refuse(*args, **kwargs):
    raise AssertionError("a field was computed")


def test_any_size_is_lazy_and_says_it_is_simulated():
    with dask.config.set(scheduler=refuse):
        ds = pfi.simulate_e3sm(40, 1980, (720, 1440), sulfate=True)
        noise = pfi.noise_like(ds.AOD)
    assert set(ds) == {"AOD", "LWTUP", "T050", "SWGDNCLR", "T2M", "AODSO4", "BURDENSO4"}
    assert ds.T2M.shape == noise.shape == (40, 1980, 720, 1440)
    assert np.prod(ds.T2M.data.chunksize) * 4 < 40e6
    assert all("simulated" in text for text in [ds.source, noise.long_name, *(v.long_name for v in ds.values())])


@pytest.mark.parametrize("simulate", [pfi.simulate_e3sm, pfi.simulate_hswv])
def test_the_numbers_depend_on_the_seed_and_not_on_chunks_or_extent(simulate):
    steps = {"months": 14} if simulate is pfi.simulate_e3sm else {"days": 28, "injection": 9}
    whole = simulate(**SMALL, **steps).compute()
    xr.testing.assert_identical(simulate(**SMALL, **steps, chunk=3).compute(), whole)
    longer = {name: count + 4 * (name != "injection") for name, count in steps.items()}
    more = simulate(3, grid=(12, 16), eruption_size=[0, 1], **longer)
    xr.testing.assert_identical(more.sel(eruption_size=1, drop=True).sel(member=[1, 2], time=whole.time).load(), whole)
    assert (simulate(**SMALL, **steps, seed=1).T050 != whole.T050).mean() > 0.99
    assert (whole.T050.sel(member=1) != whole.T050.sel(member=2)).mean() > 0.99


def test_a_member_parts_from_its_counterfactual_at_the_eruption():
    ds = pfi.simulate_e3sm(**SMALL, months=24, eruption_size=[0, 1]).compute()
    effect = ds.sel(eruption_size=1) - ds.sel(eruption_size=0)
    assert not effect.sel(time=slice(None, "1991-05")).to_dataarray().any()
    planted = effect.sel(time=slice("1991-09", None)).mean(["member", "time", "lon"])
    assert abs(planted.AOD.idxmax() - 15) <= 7.5
    signs = {name: np.sign(values.item()) for name, values in planted.sel(lat=slice(0, 30)).mean().items()}
    assert signs == {"AOD": 1, "LWTUP": -1, "T050": 1, "SWGDNCLR": -1, "T2M": -1}


def test_the_polar_night_has_no_sunlight_and_on_request_no_aerosol():
    ds = pfi.simulate_e3sm(None, 12, (12, 16), polar_night=True).compute()
    dark = ds.SWGDNCLR == 0
    assert dark.isel(time=0, lat=-1).all()
    assert not dark.isel(time=6, lat=-1).any()
    assert ds.AOD.isnull().equals(dark)


def test_hswv_has_aerosol_only_after_the_injection():
    forced, calm = pfi.simulate_hswv(**SMALL, days=200), pfi.simulate_hswv(None, 200, (12, 16), eruption_size=0)
    assert calm.AOD.dims == ("time", "lat", "lon")
    assert not calm.AOD.any()
    days = np.arange(0, 200, 2)
    np.testing.assert_array_equal((forced.time - forced.time[0]).dt.days, days)
    np.testing.assert_array_equal(forced.AOD.any(["member", "lat", "lon"]), days > 179)


@pytest.mark.parametrize("memory", [0, 0.8])
def test_noise_has_unit_variance_and_the_memory_asked_for(memory, monkeypatch):
    field = pfi.simulate_e3sm(**SMALL, months=200).AOD.transpose("lat", "time", "member", "lon")
    noise = pfi.noise_like(field, memory=memory).compute()
    assert noise.dims == field.dims
    assert noise.std() == pytest.approx(1, abs=0.02)
    assert xr.corr(noise, noise.shift(time=1)) == pytest.approx(memory, abs=0.02)
    assert abs(xr.corr(noise.sel(member=1), noise.sel(member=2))) < 0.04
    monkeypatch.setattr("pangeo_fi.data.simulate.eruptions.CHUNK_VALUES", 7 * 12 * 16)
    alone = pfi.noise_like(field.sel(member=[2]), memory=memory)
    assert max(alone.chunksizes["time"]) == 7
    xr.testing.assert_identical(alone.compute(), noise.sel(member=[2]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"members": 0}, "members"),
        ({"months": 2.5}, "months"),
        ({"grid": (0, 4)}, "latitudes"),
        ({"eruption": "June 1991"}, "not a month"),
        ({"eruption_size": [1, 1]}, "differ"),
        ({"eruption_size": -1}, "0 or more"),
    ],
)
def test_impossible_settings_are_named(options, message):
    with pytest.raises(pfi.InputError, match=message):
        pfi.simulate_e3sm(**options)
