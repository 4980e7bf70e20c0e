import gzip
import json
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import xarray as xr

import pangeo_fi as pfi
from pangeo_fi.data.storage.fingerprints import store_fingerprint
from pangeo_fi.data.storage.formats import open_raw
from pangeo_fi.data.storage.paths import expand
from tests.layouts import field

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def values(url, options=None):
    """As a worker reads them."""
    return pickle.loads(pickle.dumps(pfi.open_fields(url, storage_options=options)))["tas"].values


def write_netcdf(path, seed=0):
    field(seed).to_netcdf(path, encoding={"tas": {"chunksizes": (6, 4, 6), "zlib": True}})
    return path


def references(file, url=None):
    from kerchunk.hdf import SingleHdf5ToZarr

    with open(file, "rb") as stream:
        return SingleHdf5ToZarr(stream, url or str(file), inline_threshold=0).translate()


def write_references(refs, path):
    if path.suffix == ".json":
        path.write_text(json.dumps(refs))
        return path
    from fsspec.implementations.reference import LazyReferenceMapper

    parquet = LazyReferenceMapper.create(str(path), record_size=2, engine="pyarrow")
    for key in sorted(refs["refs"], key=lambda key: "." + key.rpartition("/.")[2] not in key):  # metadata first
        reference = refs["refs"][key]
        parquet[key] = reference.encode() if isinstance(reference, str) else reference
    parquet.flush()
    return path


def commit(repository, ds):
    session = repository.writable_session("main")
    ds.to_zarr(session.store, mode="w", consolidated=False)
    session.commit("fields")


@pytest.mark.parametrize("name", ["refs.json", "refs.parq"])
def test_kerchunk_references_read_as_their_file_and_change_with_it(tmp_path, name):
    refs = references(write_netcdf(tmp_path / "a.nc"))
    del refs["refs"]["tas/1.0.0"]
    url = write_references(refs, tmp_path / name)
    expected = field()["tas"].values
    expected[6:12] = np.nan
    np.testing.assert_array_equal(values(url), expected)

    before = store_fingerprint(str(url), None, "reference", ["tas"], {})
    assert store_fingerprint(str(url), None, "reference", ["tas"], {}) == before
    write_netcdf(tmp_path / "a.nc", seed=1)
    assert store_fingerprint(str(url), None, "reference", ["tas"], {}) != before


@pytest.mark.parametrize("lost", ["a.nc", "refs.parq/tas/refs.1.parq"])
def test_what_references_have_lost_is_not_read_as_missing_values(tmp_path, lost):
    url = write_references(references(write_netcdf(tmp_path / "a.nc")), tmp_path / "refs.parq")
    ds = pfi.open_fields(url) if lost == "a.nc" else None
    (tmp_path / lost).unlink() if ds else (tmp_path / lost).write_bytes(b"PAR1 cut short")
    with pytest.raises(pfi.StoreError, match=r"refs\.parq"):
        (ds or pfi.open_fields(url)).compute()


@pytest.mark.slow
def test_references_may_point_to_a_bucket_but_from_there_not_to_this_disk(tmp_path, s3):
    file, url = write_netcdf(tmp_path / "a.nc"), s3.url("a.nc")
    s3.fs.put(str(file), url)
    local = write_references(references(file, url), tmp_path / "refs.json")
    np.testing.assert_array_equal(values(local, s3.options), field()["tas"])
    s3.fs.pipe(f"{url}.json", json.dumps(references(file)).encode())
    with pytest.raises(pfi.StoreError, match="may not point to files on this machine"):
        values(f"{url}.json", s3.options)


@pytest.mark.parametrize("name", ["repository", "a.zarr"])
def test_an_icechunk_repository_is_read_as_it_was_when_opened(tmp_path, name):
    import icechunk

    repository = icechunk.Repository.create(icechunk.local_filesystem_storage(str(tmp_path / name)))
    commit(repository, field(0))
    opened, (_, before) = pfi.open_fields(tmp_path / name), open_raw(tmp_path / name)
    assert open_raw(tmp_path / name, format="icechunk")[1] == before
    commit(repository, field(1))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(opened))["tas"], field(0)["tas"])
    np.testing.assert_array_equal(values(tmp_path / name), field(1)["tas"])
    assert open_raw(tmp_path / name)[1] != before


@pytest.mark.slow
def test_an_icechunk_repository_in_a_bucket_with_virtual_chunks(tmp_path, s3):
    import icechunk

    file, url = write_netcdf(tmp_path / "a.nc"), s3.url()
    s3.fs.put(str(file), f"{url}/files/a.nc")
    server = {"endpoint_url": s3.options["endpoint_url"], "allow_http": True, "force_path_style": True, "region": "x"}
    keys = {"access_key_id": s3.options["key"], "secret_access_key": s3.options["secret"]}
    config = icechunk.RepositoryConfig.default()
    config.set_virtual_chunk_container(icechunk.VirtualChunkContainer(f"{url}/files/", icechunk.s3_store(**server)))
    prefix = url.removeprefix("s3://archive/") + "/virtual"
    repository = icechunk.Repository.create(
        icechunk.s3_storage(bucket="archive", prefix=prefix, **server, **keys), config
    )
    session = repository.writable_session("main")
    encoding = {"tas": {"chunks": (6, 4, 6), "compressors": None}}
    (0 * field()).to_zarr(session.store, consolidated=False, encoding=encoding)
    field().to_netcdf(file, encoding={"tas": {"chunksizes": (6, 4, 6)}})
    s3.fs.put(str(file), f"{url}/files/a.nc")
    for block in range(4):
        _, offset, length = references(file)["refs"][f"tas/{block}.0.0"]
        session.store.set_virtual_ref(f"tas/c/{block}/0/0", f"{url}/files/a.nc", offset=offset, length=length)
    session.commit("virtual")
    np.testing.assert_array_equal(values(f"{url}/virtual", s3.options), field()["tas"])
    assert open_raw(f"{url}/virtual", s3.options)[1] != open_raw(f"{url}/virtual", s3.options)[1]


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "icechunk", None)
    with pytest.raises(pfi.InputError, match=r'pip install "pangeo-fi\[icechunk\]"'):
        open_raw(tmp_path, format="icechunk")


@pytest.mark.parametrize("name", ["download.nc", "download"])
@pytest.mark.parametrize("what", ["zip archive", "gzip", "GRIB", "web page"])
def test_a_sound_file_of_another_format_is_named_for_what_it_is(tmp_path, name, what):
    inner = write_netcdf(tmp_path / "inner.nc")
    if what == "zip archive":
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.write(inner, "inner.nc")
    else:
        grib = b"GRIB\0\0\0\x02" + bytes(100) + b"7777"
        contents = {"gzip": gzip.compress(inner.read_bytes()), "GRIB": grib, "web page": b"\n<!DOCTYPE html><html>"}
        (tmp_path / name).write_bytes(contents[what])
    with pytest.raises(pfi.StoreError, match=what) as caught:
        pfi.open_fields(tmp_path / name)
    assert "damaged" not in str(caught.value).replace(str(tmp_path), "")


def test_text_is_a_table_whatever_its_ending_and_netcdf_is_not(tmp_path):
    (tmp_path / "index.long").write_text("1950 1.0 2.0\n")
    write_netcdf(tmp_path / "field.dat")
    assert [kind for _, kind in expand(tmp_path / "*")] == ["netcdf", "table"]


@pytest.mark.slow
def test_a_file_that_was_read_can_be_changed_by_another_process_and_by_this_one(tmp_path):
    ds = pfi.open_fields(file := write_netcdf(tmp_path / "a.nc"))
    np.testing.assert_array_equal(ds["tas"], field()["tas"])
    subprocess.run([sys.executable, "-c", f"import netCDF4; netCDF4.Dataset({str(file)!r}, 'a').close()"], check=True)
    xr.Dataset({"more": 1}).to_netcdf(file, mode="a")
    np.testing.assert_array_equal(ds["tas"], field()["tas"])


def test_a_glob_works_in_a_folder_with_brackets(tmp_path):
    (folder := tmp_path / "runs [old]").mkdir()
    file = write_netcdf(folder / "a1.nc")
    assert expand(folder / "a[12].nc") == [(str(file), "netcdf")]
