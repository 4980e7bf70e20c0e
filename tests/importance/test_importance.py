import dask
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import pangeo_fi as pfi
from tests import direct
from tests.samples import area, driven, field, flat, reservoirs

ESN = pfi.ESN(target="y", inputs=["a", "b", "y"], modes=3, hidden=12, reservoirs=2)


@pytest.fixture(scope="module")
def merra2(data):
    return xr.load_dataset(data / "merra2" / "merra2_1986_1995.nc")


@pytest.mark.parametrize("case", ["paper", "lagged", "longblock"])
def test_the_reference_cases_match_from_the_raw_file(shared, merra2, case):
    want = xr.load_dataset(shared / "reference" / f"stzfi_{case}.nc")
    settings = {name: value for name, value in want.attrs.items() if name in pfi.ESN.model_fields}
    z = pfi.anomalies(merra2.sel(time=slice(want.start, want.end)).astype("float64"))
    weights = {"area": "area", "none": None}[want.error_weights]
    r = pfi.stzfi(z, pfi.ESN(**settings | {"eof_weights": None}), want.block, weights, surrogates=0, reservoir=want)
    for name in ("importance", "rmse", "importance_by_lat"):
        xr.testing.assert_allclose(r[name], want[name], rtol=0, atol=1e-8)


def test_aerosol_stands_above_noise_after_pinatubo(merra2):
    aerosol = pfi.stzfi(pfi.anomalies(merra2), pfi.ESN()).sel(feature="TOTEXTTAU")
    peak = aerosol.sel(time=aerosol.importance.idxmax())
    assert np.datetime64("1991-06") <= peak.time <= np.datetime64("1992-06")
    assert peak.importance > peak.null_upper


@pytest.mark.parametrize("memory", [0, 0.8], ids=["white", "red"])
@pytest.mark.slow
def test_noise_passes_the_band_in_about_one_month_in_twenty(merra2, memory):
    z, passed = pfi.anomalies(merra2), []
    for seed in range(6):
        z["noise"] = pfi.noise_like(z["T050"], memory=memory, seed=seed)
        r = pfi.stzfi(z, pfi.ESN(inputs=["TOTEXTTAU", "T050", "noise"], seed=seed)).sel(feature="noise")
        np.testing.assert_array_equal(r.importance > r.null_upper, r.p_value <= 0.05)
        passed.append((r.p_value <= 0.05).mean())
    assert 0.02 <= np.mean(passed) <= 0.08


@given(
    seed=st.integers(0, 99),
    lead=st.integers(1, 3),
    lags=st.integers(0, 3),
    lag_step=st.integers(1, 3),
    block=st.integers(1, 12),
    quadratic=st.booleans(),
    hidden=st.sampled_from([5, 40]),
    holes=st.booleans(),
    weighted=st.booleans(),
    budget=st.sampled_from([None, 2000, 2**29]),
)
@pytest.mark.slow
def test_random_settings_match_the_direct_transcription(seed, block, hidden, holes, weighted, budget, **settings):
    z = driven(times=30, seed=seed)
    if holes:
        rng = np.random.default_rng(seed)
        z = z.where(rng.random((30, 4, 5)) > 0.1).where(rng.random((4, 5)) > 0.15)
    given = reservoirs(1 + 6 * (settings["lags"] + 1), hidden, seed)
    esn = ESN.replace(inputs=["a", "b"], eof_weights="area" if weighted else None, **settings)
    with dask.config.set({"pangeo-fi.memory-budget": budget}):
        r = pfi.stzfi(z.chunk(time=4, lon=3) if budget else z, esn, block, surrogates=0, reservoir=given)
    w = area(z.y)
    importance, rmse = direct.stzfi(
        {"a": flat(z.a), "b": flat(z.b)},
        {"y": flat(z.y)},
        lambda _: (given.U.values, given.W.values),
        np.vstack([w, np.repeat(np.eye(4), 5, 1) * w]),
        3,
        block,
        dict.fromkeys(z, w) if weighted else None,
        **settings,
    )
    np.testing.assert_allclose(r.importance, importance[..., 0], atol=1e-9)
    np.testing.assert_allclose(r.importance_by_lat, importance[..., 1:], atol=1e-9)
    np.testing.assert_allclose(r.rmse, rmse[:, 0], atol=1e-9)
    for name, miss in [("persistence", z.y - z.y.shift(time=esn.lead)), ("climatology", z.y)]:
        want = np.sqrt((miss**2).weighted(np.cos(np.deg2rad(z.lat))).mean(["lat", "lon"]))
        np.testing.assert_allclose(r[f"rmse_{name}"], want.sel(time=r.time))
    assert r.missing_values.sel(input="y") == (z.y.isnull() & z.y.notnull().any("time")).sum()


def test_a_long_series_is_the_same_in_many_small_jobs(monkeypatch):
    z = driven(times=300)
    whole = pfi.stzfi(z, ESN, 9, surrogates=5)
    monkeypatch.setattr("pangeo_fi.importance.one_run._SECONDS_IN_A_JOB", 1e-5)
    xr.testing.assert_allclose(pfi.stzfi(z, ESN, 9, surrogates=5), whole, atol=1e-6)


def test_each_run_is_analysed_as_if_alone_and_a_series_serves_all():
    z = driven(members=3)
    z["b"] = z.b.isel(member=0, lat=0, lon=0, drop=True)
    r = pfi.stzfi(z.chunk(member=2), ESN, surrogates=3)
    assert r.importance.dims == ("member", "feature", "time")
    assert r.modes.values.tolist() == [[3, 1, 3]] * 3
    xr.testing.assert_allclose(r.sel(member=3), pfi.stzfi(z.sel(member=3), ESN, surrogates=3))


def test_years_or_plain_steps_serve_as_times():
    z = driven()
    want = pfi.stzfi(z, ESN, surrogates=0).importance
    years = pfi.stzfi(z.rename(time="year").assign_coords(year=1900 + np.arange(48)), ESN, surrogates=0)
    assert years.time[0] == 1904
    np.testing.assert_array_equal(years.importance, want)
    np.testing.assert_array_equal(pfi.stzfi(z.drop_vars("time"), ESN, surrogates=0).importance, want)


def assert_same_to_rounding(found, want):
    """The evidence for links is computed in float32, and the rest in float64."""
    evidence = [name for name in want if name.startswith("link_")]
    xr.testing.assert_allclose(found.drop_vars(evidence), want.drop_vars(evidence))
    xr.testing.assert_allclose(found[evidence], want[evidence], atol=2e-5)


def test_a_finer_grid_does_not_weigh_more():
    z = driven()
    fine = (
        z.a.isel(lon=np.repeat(np.arange(5), 3))
        .assign_coords(lon=np.arange(15) * 24.0)
        .rename(lat="lat_a", lon="lon_a")
    )
    fine.lat_a.attrs["units"], fine.lon_a.attrs["units"] = "degrees_north", "degrees_east"
    assert_same_to_rounding(pfi.stzfi(z.assign(a=fine), ESN, surrogates=0), pfi.stzfi(z, ESN, surrogates=0))


def test_unstructured_cells_are_binned_by_latitude():
    z = driven(rows=6)
    cells = z.stack(ncol=["lon", "lat"]).reset_index("ncol")
    cells = cells.assign_coords(cell_area=np.cos(np.deg2rad(cells.lat)))
    assert_same_to_rounding(pfi.stzfi(cells, ESN, surrogates=0), pfi.stzfi(z, ESN, surrogates=0))


@pytest.mark.slow
def test_a_cluster_gives_the_same_result_and_both_workers_share_much_zeroing(two_workers):
    from distributed import Client, get_task_stream

    raw = 280 + driven()
    alone = pfi.stzfi(pfi.anomalies(raw), ESN, surrogates=19)
    with Client(two_workers), get_task_stream() as stream:
        for budget in (2**29, 3000):
            with dask.config.set({"pangeo-fi.memory-budget": budget}):
                r = pfi.stzfi(pfi.anomalies(raw.chunk(time=(5, 30, 13), lat=3)), ESN, surrogates=19)
            xr.testing.assert_allclose(r, alone, atol=1e-9 if budget > 3000 else 1e-5)
        pfi.stzfi(driven(times=600), ESN.replace(hidden=50, reservoirs=10))
    assert len({task["worker"] for task in stream.data if "zeroing" in str(task["key"])}) == 2


def test_an_input_that_is_zero_has_no_importance_and_never_passes():
    z = driven()
    r = pfi.stzfi(z.assign(b=0 * z.b), ESN, surrogates=19).sel(feature="b")
    assert (r.importance == 0).all()
    assert (r.p_value == 1).all()


def test_reductions_make_each_runs_eofs_once():
    made = []

    def keep(variable, run, what, make):
        piece = make()
        made.append((variable, run["member"], what))
        return piece

    z = driven(members=2)
    shared = pfi.Reductions(z, keep)
    for esn in (ESN, ESN.replace(target="a")):
        xr.testing.assert_allclose(pfi.stzfi(shared, esn, surrogates=0), pfi.stzfi(z, esn, surrogates=0))
    means = shared.overview("a")
    assert len(made) == len(set(made)) == 2 * (3 + 3 + 2)  # EOFs, means, and the errors of two targets
    np.testing.assert_allclose(means.zonal_mean, z.a.mean("lon"))
    xr.testing.assert_allclose(means, pfi.Reductions(z).overview("a"))
    xr.testing.assert_allclose(shared.eofs("a", ESN), pfi.eofs(z.a, 3, center=False))


def test_mistakes_are_named():
    z = driven()
    blank = z.copy(deep=True)
    blank.b[7] = np.nan
    for data, esn, keywords, message in [
        (z, ESN.replace(inputs=["aa"]), {}, "no variable 'aa'. Did you mean 'a'"),
        (z.drop_isel(time=[5, 6]), ESN, {}, "gap .* between 1990-05 and 1990-08"),
        (blank, ESN, {}, "gap in b: it has no values at 1990-08"),
        (z.isel(time=slice(5)), ESN, {}, "too short.* at least 6"),
        (z, ESN, {"block": 48}, "too short.* at least 49"),
        (z + 280, ESN, {}, "raw field.*anomalies"),
        (pfi.anomalies(z) + 280, ESN, {}, "raw field.*anomalies"),
        (z.assign(b=field(np.random.default_rng(0).gamma(2, size=z.b.shape))), ESN, {}, "b looks like a raw field"),
        (z, ESN, {"reservoir": reservoirs(5)}, "need 37 columns"),
        (z, ESN, {"block": 0}, "block"),
        (z, ESN, {"method": "zeroed"}, "'zero', 'permute'"),
        (z.y, ESN, {}, "must be a Dataset"),
    ]:
        with pytest.raises(ValueError, match=message):
            pfi.stzfi(data, esn, **keywords)
    with pytest.raises(ValueError, match="Did you mean 'hidden'"):
        pfi.ESN(hiden=5)
