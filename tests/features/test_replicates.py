import dask
import numpy as np
import pytest

import pangeo_fi as pfi
from pangeo_fi.features.replicates import replicate_rmse
from pangeo_fi.features.slabs.field import Field
from pangeo_fi.features.weights import cell_weights
from tests.samples import field

rng = np.random.default_rng(0)
RAW = field(rng.standard_normal((2, 5, 36, 4, 6)), runs=["size", "member"])
RAW[0, 1, :, 0], RAW[1, 2, 5, 2, 3] = np.nan, np.nan


def found(z):
    return replicate_rmse(Field(z), "member", cell_weights(z, "area"))


def expected(z):
    apart = z.rename(member="train") - z.rename(member="test")
    rmse = np.sqrt((apart**2).weighted(np.cos(np.deg2rad(z.lat))).mean(["lat", "lon"]))
    return rmse.where(rmse.train != rmse.test).transpose(..., "train", "test", "time")


@pytest.mark.parametrize("budget", [2**29, 18_000], ids=["one slab", "several"])
@pytest.mark.parametrize("chunks", [None, {"member": 1, "time": 12}, {"member": 2, "lon": 4}])
def test_any_chunks_and_any_memory_give_the_rmse_of_each_pair(budget, chunks):
    with dask.config.set({"pangeo-fi.memory-budget": budget}):
        rmse = found(pfi.anomalies(RAW.chunk(chunks) if chunks else RAW))
    np.testing.assert_allclose(rmse, expected(pfi.anomalies(RAW)), atol=1e-10)


@pytest.mark.slow
def test_on_a_cluster_with_a_baseline_and_for_a_series(client):
    lazy, series = RAW[0].chunk(member=1, time=12), RAW[0].isel(lat=1, lon=0, drop=True)
    with dask.config.set({"pangeo-fi.memory-budget": 30_000}):
        np.testing.assert_allclose(found(pfi.anomalies(lazy, lazy[2])), expected(pfi.anomalies(RAW[0], RAW[0, 2])))
        np.testing.assert_allclose(found(series.chunk(time=12))[0, 1], abs(series[0] - series[1]), atol=1e-7)
