import dask
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import pangeo_fi as pfi
from pangeo_fi.features.eofs import project, reconstruct
from tests import direct
from tests.samples import area, field, flat, with_spectrum

rng = np.random.default_rng(0)


def check(e, da, modes, weights, center, atol=1e-9):
    scores, patterns, singular, _ = direct.eofs(flat(da), modes, weights, center)
    np.testing.assert_allclose(e.singular_values, singular, atol=atol)
    np.testing.assert_allclose(e.scores, scores, atol=atol)
    np.testing.assert_allclose(e.patterns.values.reshape(len(singular), -1), patterns, atol=atol)


@given(
    st.integers(0, 99),
    st.booleans(),
    st.booleans(),
    st.booleans(),
    st.sampled_from([None, 1, 7, 30]),
    st.integers(1, 5),
    st.sampled_from([1000, 4000, 2**29]),
)
def test_any_chunks_and_any_memory_match_a_full_svd(seed, center, weighted, holes, time, lat, budget):
    rng = np.random.default_rng(seed)
    da = field(1 + rng.standard_normal((30, 5, 8)))
    if holes:
        da = da.where(rng.random(da.shape) > 0.05).where(rng.random((5, 8)) > 0.2)
    with dask.config.set({"pangeo-fi.memory-budget": budget}):
        e = pfi.eofs(da.chunk(time=time, lat=lat) if time else da, 6, "area" if weighted else None, center)
    check(e, da, 6, area(da) if weighted else None, center)
    everything = direct.eofs(flat(da), 30, area(da) if weighted else None, center)[2]
    np.testing.assert_allclose(e.variance_fraction, everything[:6] ** 2 / (everything**2).sum())


SPECTRA = {
    "flat": np.linspace(1, 0.9, 300),
    "repeated": np.repeat([3.0, 2, 1], 100),
    "red": 1 / np.arange(1, 301),
    "steep": 0.5 ** np.arange(300),
    "steeper": 10 ** (-0.5 * np.arange(300)),
}


@pytest.mark.parametrize("spectrum", SPECTRA)
@pytest.mark.parametrize(
    ("times", "budget"),
    [(300, 2**29), (600, 2**29), (1400, 2**29), (600, 2**20), (600, 2**18)],
    ids=["dense", "gram", "either", "krylov", "narrow slabs"],
)
def test_singular_values_are_within_the_tolerance(spectrum, times, budget):
    da = with_spectrum(SPECTRA[spectrum], times, 20, 30)
    with dask.config.set({"pangeo-fi.memory-budget": budget}):
        e = pfi.eofs(da.chunk(time=200), 20, None, center=False)
    np.testing.assert_allclose(e.singular_values, SPECTRA[spectrum][:20], rtol=1e-5)


@pytest.mark.parametrize(
    ("spectrum", "scale"), [("flat", 1), ("red", 1), ("steep", 1e3), ("red", 1e-22), ("red", 1e22)]
)
def test_large_float32_fields_are_within_the_tolerance(spectrum, scale):
    da = (scale * with_spectrum(SPECTRA[spectrum][:100], 120, 120, 150)).astype("float32")
    exact = np.linalg.svd(flat(da).astype(float), compute_uv=False)[:16]
    np.testing.assert_allclose(pfi.eofs(da, 16, None, center=False).singular_values, exact, rtol=1e-5)


@pytest.mark.slow
def test_a_cluster_gives_the_same_eofs(client):
    da = field(rng.standard_normal((2, 60, 10, 12)), runs=["member"])
    lazy = da.chunk(member=1, time=12, lat=5)
    for budget in (2**29, 70_000):  # in one task, and in slabs
        with dask.config.set({"pangeo-fi.memory-budget": budget}):
            for z in (pfi.anomalies(lazy), pfi.anomalies(lazy.persist()), pfi.anomalies(lazy).persist()):
                check(pfi.eofs(z, 4).isel(member=1), pfi.anomalies(da[1]), 4, area(da), True, atol=1e-4)


def test_as_many_modes_as_exist():
    assert pfi.eofs(field(rng.standard_normal((6, 4, 5)))).sizes["mode"] == 5
    assert pfi.eofs(field(rng.standard_normal((40, 1, 3)))).sizes["mode"] == 3
    assert pfi.eofs(pfi.anomalies(field(rng.standard_normal((24, 6, 6)).astype("float32")))).sizes["mode"] == 12
    nothing = pfi.eofs(field(np.zeros((9, 2, 2))))
    assert nothing.singular_values.values.tolist() == [0]
    series = field(rng.standard_normal((500, 1, 1))).squeeze(drop=True)
    np.testing.assert_allclose(pfi.eofs(series, center=False).scores[:, 0], series, atol=1e-12)


def test_pooled_runs_share_patterns_and_go_there_and_back():
    da = field(5 + rng.standard_normal((3, 10, 3, 4)), runs=["member"])
    da[1, 4], da[:, :, 0, 0] = np.nan, np.nan
    e = pfi.eofs(da.chunk(member=2), 11, pool=True)
    want = direct.eofs(da.values.reshape(30, -1), 11, area(da), center=True)
    np.testing.assert_allclose(e.singular_values, want[2])
    assert e.scores[1, 4].isnull().all()
    xr.testing.assert_allclose(project(e, da.isel(lat=slice(None, None, -1))), e.scores)
    np.testing.assert_allclose(reconstruct(e, e.scores), da)


def test_mistakes_are_named():
    da = field(rng.standard_normal((9, 2, 2)))
    for arguments, message in [
        ((da.to_dataset(),), "one variable"),
        ((da, 0), "whole number"),
        ((da, 2, "areas"), "Weights are 'area'"),
        ((da, 2, -da.lat), "none below zero"),
        ((da, 2, da), "dimension 'time'"),
        ((da * np.nan,), "no values"),
        ((da.isel(time=0),), "no times"),
        ((da.expand_dims(plev=[50, 70]),), "vertical dimension"),
    ]:
        with pytest.raises(pfi.InputError, match=message):
            pfi.eofs(*arguments)
