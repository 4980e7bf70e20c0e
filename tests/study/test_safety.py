"""No stale or damaged result is served, no secret gets out, and a study's cost does not grow with its archive."""

import functools
import http.server
import json
import os
import shutil
import threading

import pytest
import zarr

import pangeo_fi as pfi
from pangeo_fi.data.storage.stores import zarr_store
from pangeo_fi.study.plan import plan_study
from tests.proxy import through_proxy, traffic
from tests.study.studies import ENTRY, assert_same_study, command, run, simulated, write, write_run


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def web(tmp_path):
    """The address of a web server for `tmp_path`, which sends no ETag."""
    handler = functools.partial(QuietHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def one_run():
    return simulated(1).sel(member=1, drop=True).compute()


def keys(folder, path, more="", options=None):
    table = ", ".join(f"{name} = {json.dumps(value)}" for name, value in (options or {}).items())
    planned = plan_study(write(folder, f"[data]\npath = '{path}'\nstorage_options = {{ {table} }}\n{more}", ENTRY))
    planned.require_sound()
    return [job.key for job in planned.entries]


def reverse(store, name, times=slice(None)):
    array = zarr.open_array(store, path=name, mode="r+")
    array[times] = array[times][::-1]


def test_a_change_behind_a_symbolic_link_is_noticed(tmp_path):
    write_run(tmp_path / "a.zarr")
    shutil.move(tmp_path / "a.zarr/AOD", tmp_path / "scratch")
    (tmp_path / "a.zarr/AOD").symlink_to(tmp_path / "scratch")
    before = keys(tmp_path, "a.zarr")
    assert keys(tmp_path, "a.zarr") == before
    reverse(tmp_path / "a.zarr", "AOD")
    assert keys(tmp_path, "a.zarr") != before


def test_another_file_of_the_same_name_size_and_time_is_noticed(tmp_path):
    found = []
    for ds in (one_run(), one_run() + 1):
        ds.to_netcdf(tmp_path / "a.nc")
        os.utime(tmp_path / "a.nc", (1e9, 1e9))
        found.append(keys(tmp_path, "a.nc"))
    assert found[0] != found[1]


def test_what_a_web_server_cannot_vouch_for_is_computed_again(tmp_path, web):
    write_run(tmp_path / "a.zarr")
    assert keys(tmp_path, f"http://{web}/a.zarr") != keys(tmp_path, f"http://{web}/a.zarr")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("place", ["disk", "s3", "gcs", "web"])
def test_only_the_chunks_that_are_read_decide_whether_a_result_is_kept(tmp_path, place, request):
    bucket = None if place == "disk" else request.getfixturevalue("gcs" if place == "gcs" else "s3")
    url, options = (bucket.url("a.zarr"), bucket.options) if bucket else (tmp_path / "a.zarr", None)
    store = zarr_store(url, options)
    one_run().chunk(time=12).to_zarr(store)

    def current():
        if place != "web":
            return keys(tmp_path, url, "period = [1990, 1992]", options)
        for name in bucket.fs.find(url):
            bucket.fs.chmod(name, "public-read")
        return keys(tmp_path, url.replace("s3:/", options["endpoint_url"]), "period = [1990, 1992]")

    before = current()
    reverse(store, "LWTUP")
    reverse(store, "T050", slice(36, 48))
    assert current() == before
    reverse(store, "T050", slice(24, 36))
    assert current() != before


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_a_short_period_of_a_long_store_is_planned_without_a_listing(tmp_path, s3):
    url = s3.url("a.zarr")
    long = pfi.simulate_e3sm(1, 3000, (2, 3), start="1900-01")[["AOD", "T050"]].sel(member=1, drop=True)
    long.chunk(time=1).to_zarr(zarr_store(url, s3.options), compute=False)
    long.isel(time=slice(48)).drop_vars(list(long.coords)).compute().to_zarr(
        zarr_store(url, s3.options), region={"time": slice(48)}
    )
    with through_proxy(s3, delay=0, failing=0) as watched:
        pfi.open_fields(url, storage_options=watched.options)
        opening = traffic(watched)
        keys(tmp_path, url, "period = [1900, 1903]", watched.options)
        planning = traffic(watched)
    assert len(opening["requests"]) < 20
    assert len(planning["requests"]) < 2 * 48 + 40
    assert opening["listed"] == planning["listed"] == []


@pytest.mark.parametrize("group", ["importance/a/importance", "importance/a/findings/p_overall"])
def test_a_damaged_result_is_computed_again(tmp_path, group):
    write_run(tmp_path / "a.zarr")
    clean = run(study := write(tmp_path, "[data]\npath = 'a.zarr'", ENTRY))
    [chunk] = [path for path in (tmp_path / "out.zarr" / group / "c").rglob("*") if path.is_file()]
    chunk.write_bytes(bytes(chunk.stat().st_size))
    assert_same_study(run(study), clean)


@pytest.mark.slow
def test_figures_in_other_formats_outlast_later_runs(tmp_path):
    write_run(tmp_path / "a.zarr")
    top, data, report = 'output = "out.zarr"', "[data]\npath = 'a.zarr'", tmp_path / "out_report"
    run(study := write(tmp_path, data, ENTRY, top=top))
    assert command("plot", study, "--format", "pdf").exit_code == 0
    drawn = {path.name: path.stat().st_ino for path in report.glob("*.pdf")}
    run(study)
    assert drawn
    assert {path.name: path.stat().st_ino for path in report.glob("*.pdf")} == drawn
    run(write(tmp_path, data, ENTRY.replace('"a"', '"b"'), top=top))
    renamed = {name.replace("importance-a", "importance-b") for name in drawn}
    assert {path.name for path in report.glob("*.pdf")} == {*drawn, *renamed}


def test_a_token_in_a_url_is_not_stored_and_a_url_in_the_title_is(tmp_path, web):
    one_run().to_netcdf(tmp_path / "a.nc", format="NETCDF3_64BIT")
    title = 'From "https://example.org/get?id=5"'
    top = f"output = 'out.zarr'\nreport = false\ntitle = '{title}'"
    tree = run(write(tmp_path, f"[data]\npath = 'http://me:SECRETword@{web}/a.nc?SECRETtoken'", ENTRY, top=top))
    assert tree.attrs["title"] == title
    assert json.loads(tree.attrs["study"])["data"][0]["path"] == f"http://{web}/a.nc"
    assert not [path for path in tmp_path.glob("out.zarr/**/zarr.json") if "SECRET" in path.read_text()]


@pytest.mark.parametrize(
    "table",
    [
        'path = "s3://KEY:SECRET/K7MD@bucket/a.nc"',
        'path = "http://me:SECRET/K7MD@WEB/a.nc"',
        'path = "http://me:SECRET@WEB/absent.nc?SECRET"',
        'catalog = "c.csv"\nquery.storage_options = { secret = "SECRET" }',
        'path = { a = "a.nc", storage_options = { secret = "SECRET" } }',
        'path = "a.nc"\nlabels.options = { secret = "SECRET" }',
        'path = "a.nc"\nperiod = { secret = "SECRET" }',
        'path = "a.nc"\nstorage_options = "SECRET"',
        'simulate = "e3sm"\noptions.storage_options = { secret = "SECRET" }',
    ],
)
def test_an_error_shows_no_secret(tmp_path, web, table):
    result = command("check", write(tmp_path, "[data]\n" + table.replace("WEB", web), ENTRY))
    assert result.exit_code == 1
    assert "[data]" in result.output
    assert "SECRET" not in result.output


@pytest.mark.parametrize(
    "text", ["title = " + "[" * 5000 + "]" * 5000, "a" + ".a" * 500 + " = 1"], ids=["lists", "keys"]
)
def test_a_study_that_is_nested_too_deep_is_refused(tmp_path, text):
    with pytest.raises(pfi.InputError, match="more than 20 deep"):
        plan_study(write(tmp_path, text))
