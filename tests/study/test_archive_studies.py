"""From NetCDF files, through a bucket and a catalog, to the result of a study."""

import json
import logging
import re
import shutil
import traceback

import pytest
import xarray as xr

import pangeo_fi as pfi
from pangeo_fi.data.storage.stores import open_store, zarr_store
from tests.layouts import e3sm_files, field, merra2_files
from tests.proxy import through_proxy, traffic

pytestmark = pytest.mark.slow


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(inner)}" for key, inner in value.items()) + "}"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value, default=str)


def study(path, target, inputs, /, **data):
    """Run a small study, and return the result of its one entry."""
    entry = {"name": "one", "target": target, "inputs": inputs, "modes": 3, "hidden": 10, "surrogates": 3}
    settings = {"output": f"{path.stem}.zarr", "report": False, "data": data, "importance": [entry]}
    path.write_text("\n".join(f"{key} = {toml(value)}" for key, value in settings.items()))
    return pfi.run_study(path)["importance/one"].to_dataset()


def assert_same(ours, theirs):
    for name in ("importance", "rmse", "importance_by_lat", "null_mean"):
        xr.testing.assert_allclose(ours[name].squeeze().variable, theirs[name].squeeze().variable, rtol=1e-7, atol=1e-9)
    assert ours["time"].values.tolist() == theirs["time"].values.tolist()


@pytest.fixture(scope="module", params=["merra2", "e3sm", "cmip6"])
def layout(request, data, tmp_path_factory):
    """The files, the paper's names for them, a query, and the result of the files as they lie on the disk."""
    folder, names, query = tmp_path_factory.mktemp("layout"), ["AOD", "T050"], {}
    if request.param == "merra2":
        real = xr.load_dataset(data / "merra2/merra2_1986_1995.nc").sel(time=slice("1990", "1992"))
        files, local = merra2_files(real, folder / "files"), {"rename": {"TOTEXTTAU": "AOD", "T": "T050"}, "level": 50}
    elif request.param == "e3sm":
        files, local = e3sm_files(folder / "files"), {"rename": {"AODVIS": "AOD", "T": "T050"}, "level": 50}
    else:
        files, names, query = data / "cmip6-access", ["rsut", "T2M"], {"experiment_id": ["historical", "ssp126"]}
        own = [file for name in ("tas", "rsut", "areacella") for file in files.glob(f"**/{name}_*.nc")]
        local = {"path": [file for file in own if "piControl" not in file.name], "rename": {"tas": "T2M"}}
    stored = names + ["areacella"] * (request.param == "cmip6")
    return files, stored, query, study(folder / "local.toml", names[1], names, **{"path": files, **local})


@pytest.mark.parametrize("server", ["s3", "gcs", "seaweed"])
def test_an_ingested_archive_gives_the_result_of_its_files(request, layout, server, tmp_path):
    (files, variables, query, expected), bucket = layout, request.getfixturevalue(server)
    root = bucket.url()
    pfi.ingest(files, root, variables=variables, storage_options=bucket.options)
    data = {"catalog": f"{root}/catalog.json", "query": query, "storage_options": bucket.options}
    assert_same(study(tmp_path / "bucket.toml", variables[1], variables[:2], **data), expected)


@pytest.fixture(scope="module")
def ensemble(tmp_path_factory):
    """Files of six members, each with a store's worth of `tas` and `pr`."""
    folder = tmp_path_factory.mktemp("ensemble")
    for member in range(1, 7):
        ds = field(member, months=48).assign(pr=field(10 + member, months=48)["tas"])
        ds.assign_attrs(source_id="M", experiment_id="x", variant_label=f"r{member}").to_netcdf(folder / f"{member}.nc")
    return folder


@pytest.mark.parametrize("server", ["s3", "gcs"])
def test_a_slow_and_flaky_network_changes_nothing(request, server, ensemble, tmp_path):
    bucket, expected = request.getfixturevalue(server), study(tmp_path / "local.toml", "tas", ["pr"], path=ensemble)
    root = bucket.url()
    pfi.ingest(ensemble, root, storage_options=bucket.options)
    with through_proxy(bucket) as flaky:
        data = {"catalog": f"{root}/catalog.json", "storage_options": flaky.options}
        assert_same(study(tmp_path / "flaky.toml", "tas", ["pr"], **data), expected)
        seen = traffic(flaky)
    assert seen["failed"] >= 3
    assert seen["at_once"] > 4  # which is how many one store asks for


def test_an_ingest_over_a_flaky_network_writes_the_same_store(s3, ensemble):
    roots = s3.url(), s3.url()
    pfi.ingest(ensemble / "1.nc", roots[0], storage_options=s3.options)
    with through_proxy(s3, delay=0, failing=0.1) as flaky:
        pfi.ingest(ensemble / "1.nc", roots[1], storage_options=flaky.options)
        assert traffic(flaky)["failed"] >= 3
    clean, troubled = ([s3.fs.cat(name) for name in s3.fs.find(root) if ".zarr" in name] for root in roots)
    assert troubled == clean


def test_a_study_can_skip_a_store_that_lost_a_chunk(ensemble, tmp_path):
    pfi.ingest(ensemble, tmp_path / "stores")
    shutil.rmtree(tmp_path / "stores/M.x.r2.pr.zarr/pr/c")
    with pytest.raises(pfi.InputError, match=r"is missing from .*M\.x\.r2\.pr\.zarr"):
        study(tmp_path / "strict.toml", "tas", ["pr"], catalog="stores/catalog.json")
    result = study(tmp_path / "lenient.toml", "tas", ["pr"], catalog="stores/catalog.json", skip_bad=True)
    assert result["member_id"].values.tolist() == ["r1", "r3", "r4", "r5", "r6"]
    assert "M.x.r2.pr.zarr" in pfi.open_result(tmp_path / "lenient.zarr").attrs["left_out"]


@pytest.mark.parametrize("given", ["in the study", "in this process's environment"])
def test_credentials_reach_the_workers_and_nothing_else(
    seaweed, ensemble, client, tmp_path, monkeypatch, caplog, given
):
    options, root = dict(seaweed.options), seaweed.url()
    if given != "in the study":  # the workers started before these were set
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", options.pop("key"))
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", options.pop("secret"))
    caplog.set_level(logging.DEBUG, "pangeo_fi")
    cat = pfi.ingest(ensemble / "1.nc", root, storage_options=options)
    result = study(tmp_path / "s.toml", "tas", ["pr"], catalog=f"{root}/catalog.json", storage_options=options)
    assert result["importance"].notnull().all()

    ds = pfi.load(cat, "tas")
    seaweed.fs.rm(f"{root}/M.x.r1.tas.zarr/tas/c/0/0/0")
    with pytest.raises(pfi.StoreError, match="is missing from s3://archive") as caught:
        ds.compute()
    said = [repr(ds), ds._repr_html_(), repr(ds.attrs), repr(dict(ds["tas"].data.dask)), caplog.text]
    said += [
        *traceback.format_exception(caught.value),
        repr(client.get_worker_logs()),
        repr(client.get_scheduler_logs()),
    ]
    said += [file.read_bytes().decode("latin1") for file in tmp_path.glob("s.zarr/**/*") if file.is_file()]
    said += [contents.decode("latin1") for contents in seaweed.fs.cat(seaweed.fs.find(root)).values()]
    assert not re.search("seaweed-(key-id|secret-value)", "".join(said))


def test_a_gcs_token_reaches_the_workers(gcs, ensemble, client):
    from google.oauth2.credentials import Credentials

    cat = pfi.ingest(ensemble / "1.nc", gcs.url(), storage_options=gcs.options)
    with through_proxy(gcs, delay=0, failing=0) as watched:  # the emulator itself checks no token
        ds = pfi.load(cat, "tas", storage_options=watched.options | {"token": Credentials("made-up-token")})
        traffic(watched)
        assert (ds["tas"][0].values == field(1, months=48)["tas"]).all()
        assert {*traffic(watched)["tokens"]} == {"Bearer made-up-token"}


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("wrong", [{"secret": "not-the-secret"}, {"key": None, "secret": None, "anon": True}])
def test_a_forbidden_store_is_named_without_its_credentials(seaweed, wrong):
    url = seaweed.url("a.zarr")
    field().to_zarr(zarr_store(url, seaweed.options))
    for read in (pfi.open_fields, pfi.open_catalog, open_store):
        with pytest.raises(pfi.StoreError, match=f"Access to {url} is forbidden") as caught:
            read(url, storage_options=seaweed.options | wrong)
        assert not re.search("not-the-secret|seaweed-key-id", "".join(traceback.format_exception(caught.value)))
