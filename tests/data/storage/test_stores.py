import pickle

import numcodecs
import numpy as np
import pytest
import xarray as xr

import pangeo_fi as pfi
from pangeo_fi.data.storage import locations, retries
from pangeo_fi.data.storage.stores import open_store, zarr_store
from tests.layouts import field
from tests.proxy import through_proxy, traffic

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def chunk_of(store, *index):
    return (
        store
        / "tas"
        / ("c/" + "/".join(map(str, index)) if (store / "zarr.json").exists() else ".".join(map(str, index)))
    )


@pytest.mark.slow
@pytest.mark.parametrize("server", ["s3", "gcs"])
@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("consolidated", [True, False])
def test_every_kind_of_store_gives_the_same_numbers(request, server, zarr_format, consolidated):
    bucket, ds = request.getfixturevalue(server), field()
    url = bucket.url("a.zarr")
    ds.chunk(time=10).to_zarr(zarr_store(url, bucket.options), zarr_format=zarr_format, consolidated=consolidated)
    opened = pickle.loads(pickle.dumps(pfi.open_fields(url, storage_options=bucket.options)))
    np.testing.assert_array_equal(opened["tas"], ds["tas"])


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_declared_fill_values_are_missing(tmp_path, zarr_format):
    ds = field().where(lambda ds: ds.lat < 60)
    packed = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 280, "_FillValue": -12345}
    ds.to_zarr(tmp_path / "a.zarr", zarr_format=zarr_format, encoding={"tas": packed})
    np.testing.assert_allclose(pfi.open_fields(tmp_path / "a.zarr")["tas"], ds["tas"], atol=0.0051)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("chunks", [{"time": 6}, {"time": 6, "lat": 2}, {"lat": 2}])
@pytest.mark.parametrize(("dtype", "blank"), [("float32", np.nan), ("int32", 0)])
def test_chunks_that_xarray_leaves_out_hold_the_fill_value(tmp_path, zarr_format, chunks, dtype, blank):
    ds, store = field().astype(dtype), tmp_path / "a.zarr"
    ds["tas"][:6] = ds["tas"][:, :2] = blank
    ds.chunk(chunks).to_zarr(store, zarr_format=zarr_format)
    assert not chunk_of(store, 0, 0, 0).exists()
    np.testing.assert_array_equal(open_store(store)["tas"], ds["tas"])


def ingested(folder):
    field().to_netcdf(folder / "a.nc")
    pfi.ingest(folder / "a.nc", folder)
    return folder / "tas.zarr"


def test_in_an_ingested_store_a_lost_chunk_is_an_error_that_names_it(tmp_path):
    store = ingested(tmp_path)
    chunk_of(store, 0, 0, 0).unlink()
    with pytest.raises(pfi.StoreError, match=r"chunk .* of 'tas' is missing from .*tas\.zarr") as caught:
        pickle.loads(pickle.dumps(pfi.open_fields(store))).compute()
    assert caught.value.location == str(store)
    assert open_store(store, {"sparse": True})["tas"].isnull().all()


def test_a_store_that_a_user_derives_from_an_ingested_one_is_not_held_to_that(tmp_path):
    ds = pfi.open_fields(ingested(tmp_path)).where(lambda ds: ds.lat > 0).assign_attrs(ingested="carried along")
    ds.chunk(lat=2).to_zarr(tmp_path / "mine.zarr")
    assert not chunk_of(tmp_path / "mine.zarr", 0, 0, 0).exists()
    np.testing.assert_array_equal(pfi.open_fields(tmp_path / "mine.zarr")["tas"], ds["tas"])


@pytest.mark.parametrize("array", ["tas", "lat", "time"])
def test_a_changed_byte_in_an_ingested_store_never_becomes_a_number(tmp_path, array):
    store = ingested(tmp_path)
    [chunk] = [path for path in (store / array / "c").rglob("*") if path.is_file()]
    content = bytearray(chunk.read_bytes())
    content[-6] ^= 1
    chunk.write_bytes(content)
    with pytest.raises(pfi.StoreError, match=r"tas\.zarr"):
        pfi.open_fields(store).compute()


def test_a_lost_coordinate_is_an_error(tmp_path):
    field().to_zarr(tmp_path / "a.zarr")
    (tmp_path / "a.zarr/time/c/0").unlink()
    with pytest.raises(pfi.StoreError, match="'time' is missing"):
        pfi.open_fields(tmp_path / "a.zarr")


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_land_that_the_writer_left_out_is_missing_data(tmp_path, zarr_format):
    ds, store = field().where(lambda ds: ds.lat > 0), tmp_path / "a.zarr"
    ds.chunk(time=6, lat=2).to_zarr(store, zarr_format=zarr_format, write_empty_chunks=False)
    assert not chunk_of(store, 0, 0, 0).exists()
    np.testing.assert_array_equal(pfi.open_fields(store)["tas"], ds["tas"])


@pytest.mark.parametrize("lost", [1, 9, 2000, 10**9])
@pytest.mark.parametrize(
    ("zarr_format", "encoding"),
    [
        (2, {"compressors": numcodecs.Blosc()}),
        (2, {"compressors": numcodecs.Zlib()}),
        (2, {"compressors": None}),
        (3, {}),
        (3, {"compressors": {"name": "blosc", "configuration": {"cname": "lz4", "shuffle": "shuffle"}}}),
        (3, {"chunks": (6, 20, 30), "shards": (24, 20, 30)}),
    ],
)
def test_a_truncated_chunk_never_becomes_numbers(tmp_path, zarr_format, encoding, lost):
    store = tmp_path / "a.zarr"
    field(shape=(20, 30)).to_zarr(store, zarr_format=zarr_format, encoding={"tas": encoding})
    chunk = chunk_of(store, 0, 0, 0)
    chunk.write_bytes(chunk.read_bytes()[:-lost])
    with pytest.raises(pfi.StoreError, match=r"'tas' in .*a\.zarr"):
        pfi.open_fields(store).compute()


@pytest.mark.slow
def test_missing_and_damaged_stores_are_named(tmp_path, s3):
    with pytest.raises(pfi.StoreError, match=r"no Zarr store at s3://archive/.*gone\.zarr"):
        open_store(s3.url("gone.zarr"), s3.options)
    field().to_zarr(tmp_path / "a.zarr")
    (tmp_path / "a.zarr/zarr.json").write_text('{"attributes": {')
    with pytest.raises(pfi.StoreError, match=r"Cannot open the store .*a\.zarr"):
        open_store(tmp_path / "a.zarr")


@pytest.mark.slow
def test_a_fault_that_lasts_is_tried_again_and_then_named(s3, monkeypatch):
    monkeypatch.setattr(retries, "PATIENCE", 1.0)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    with through_proxy(s3, delay=0, failing=1) as broken:
        with pytest.raises(pfi.StoreError, match=r"s3://archive/a\.zarr"):
            open_store("s3://archive/a.zarr", broken.options)
        requests = traffic(broken)["requests"]
    assert max(map(requests.count, requests)) >= 2


@pytest.mark.slow
@pytest.mark.parametrize("way", ["s3", "web"])
def test_every_kind_of_passing_fault_is_outlasted(s3, monkeypatch, way):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    url = s3.url("a.zarr")
    field().chunk(time=1).to_zarr(zarr_store(url, s3.options))
    for name in s3.fs.find(url):
        s3.fs.chmod(name, "public-read")
    with through_proxy(s3, delay=0, failing=0.3) as flaky:
        url = url if way == "s3" else url.replace("s3:/", flaky.options["endpoint_url"])
        np.testing.assert_array_equal(open_store(url, flaky.options)["tas"], field()["tas"])
        assert traffic(flaky)["failed"] > 5


@pytest.mark.slow
def test_explicit_keys_go_without_the_environments_session_token(s3, monkeypatch):
    for variable in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        monkeypatch.setenv(variable, "from-the-environment")
    with through_proxy(s3, delay=0, failing=0) as watched:
        url = watched.url("a.zarr")
        field().to_zarr(zarr_store(url, watched.options))
        open_store(url, watched.options).load()
        tokens = traffic(watched)["tokens"]
    assert tokens
    assert all("moto-key-id" in token and "security-token" not in token for token in tokens)


@pytest.mark.slow
def test_a_store_on_a_web_server(s3):
    url = s3.url("a.zarr")
    field().to_zarr(zarr_store(url, s3.options))
    for name in s3.fs.find(url):
        s3.fs.chmod(name, "public-read")
    web = url.replace("s3:/", s3.options["endpoint_url"])
    np.testing.assert_array_equal(pfi.open_fields(web)["tas"], field()["tas"])
    anonymous = {"endpoint_url": s3.options["endpoint_url"], "anon": True}
    xr.testing.assert_equal(open_store(url, anonymous), field())


@pytest.mark.slow
def test_gcs_keeps_a_final_carriage_return(gcs):
    locations.write_bytes(url := gcs.url("chunk"), b"\n\r", gcs.options)
    assert locations.read_bytes(url, gcs.options) == b"\n\r"


def test_options_go_only_to_the_service_that_they_are_for(monkeypatch):
    own = {"key": "k", "secret": "s", "endpoint_url": "http://127.0.0.1:1"}
    assert locations.options_for("gs://cmip6/CMIP6/x", own) == {"token": "anon"}
    assert locations.options_for("https://example.org/catalog.json", own) == {}
    assert locations.options_for("gs://mine/x", {"s3": own, "gcs": {"token": "t"}}) == {"token": "t"}
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "from-here")
    assert locations.options_for("s3://mine/x")["key"] == "from-here"
    assert "key" not in locations.options_for("s3://mine/x", {"anon": True})
    assert locations.options_for("s3://mine/x", {"key": "k", "secret": "s"}) == {"key": "k", "secret": "s"}
    assert locations.options_for("s3://ncar-cesm-lens/atm/x.zarr") == {"anon": True}
