import contextlib
import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import dask
import intake
import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner

import pangeo_fi as pfi
from pangeo_fi.cli.main import main
from pangeo_fi.data.ingest import layout
from pangeo_fi.data.storage import locations
from tests.layouts import e3sm_files, field, merra2_files
from tests.proxy import through_proxy, traffic
from tests.servers import wait_until

STORE = "M.historical.r1i1p1f1.Amon.tas.gn.zarr"


@pytest.fixture
def five_months_to_a_chunk(monkeypatch):
    monkeypatch.setattr(layout, "CHUNK_BYTES", 5 * 24 * 4)


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in Path(folder).glob("*.zarr/**/*") if p.is_file()}


def yearly_files(folder, years):
    folder.mkdir(exist_ok=True)
    for year in years:
        field(year, f"{year}-01", 12).to_netcdf(folder / f"tas_Amon_M_historical_r1i1p1f1_gn_{year}01-{year}12.nc")
    return folder


@pytest.mark.parametrize("native", [True, False])
def test_e3sm_history_files_answer_to_the_papers_names(tmp_path, native):
    files = e3sm_files(tmp_path / "run", months=range(3), native=native)
    cat = pfi.ingest(files, tmp_path / "stores")
    assert {*cat.df["variable_id"]} == {"AODVIS", "FLNT", "FSDSC", "FSNSC", "PS", "T050", "TREFHT"}
    ds = pfi.load(cat, ["AOD", "T050", "T2M", "LWTUP", "SWGDNCLR"], source_id="E3SM", experiment_id="v2.pinatubo.ens1")
    assert [f"{time.year}-{time.month}" for time in ds["time"].values] == ["1990-1", "1990-2", "1990-3"]
    february = xr.load_dataset(files / "v2.pinatubo.ens1.eam.h0.1990-02.nc").isel(time=0)
    for ours, theirs in {
        "AOD": "AODVIS",
        "T050": "TREFHT",
        "T2M": "TREFHT",
        "LWTUP": "FLNT",
        "SWGDNCLR": "FSDSC",
    }.items():
        np.testing.assert_allclose(ds[ours][1], february[theirs], rtol=1e-6)
    if native:
        np.testing.assert_array_equal(ds["cell_area"], february["area"])
    with pytest.raises(pfi.InputError, match="T is on hybrid levels"):
        pfi.ingest(files, tmp_path / "more", variables="T")


def test_cases_become_members_by_a_pattern(tmp_path):
    for member in (1, 2):
        e3sm_files(tmp_path / "runs", f"v2.pinatubo.ens{member}", range(2), seed=member)
    arguments = ["--pattern", r"ens(?P<member_id>\d+)", "--label", "experiment_id=a/b c", "-v", "T", "--level", "50"]
    result = CliRunner().invoke(
        main, ["ingest", str(tmp_path / "runs/*.nc"), "--to", str(tmp_path / "out"), *arguments]
    )
    assert "2 stores" in result.output
    ds = pfi.load(tmp_path / "out/catalog.json", "T050", experiment_id="a/b c")
    assert ds["member_id"].values.tolist() == ["1", "2"]
    assert not np.allclose(ds["T050"][0], ds["T050"][1])


@pytest.mark.usefixtures("five_months_to_a_chunk")
def test_merra2_grows_month_by_month_into_the_store_of_one_ingest(data, tmp_path):
    real = xr.load_dataset(data / "merra2/merra2_1986_1995.nc").isel(time=slice(68, 75), lat=slice(4), lon=slice(6))
    files = merra2_files(real, tmp_path / "files")
    for months in ["199109", "199110", "19911[12]", "*"]:
        pfi.ingest(files / f"*.{months}.nc4", tmp_path / "grown", catalog="merra2")
    ds = pfi.load("merra2", ["AOD", "T050"])
    np.testing.assert_array_equal(ds["AOD"], real["TOTEXTTAU"])
    np.testing.assert_array_equal(ds["T050"], real["T050"])
    pfi.ingest(files, tmp_path / "at-once")
    assert contents(tmp_path / "grown") == contents(tmp_path / "at-once")


def test_plain_intake_esm_opens_an_ingested_cmip_tree(data, tmp_path):
    pfi.ingest(data / "cmip6-access/CMIP6/ScenarioMIP", tmp_path)
    plain = intake.open_esm_datastore(str(tmp_path / "catalog.json")).search(table_id="Amon")
    local = {"backend_kwargs": {"storage_options": None}}  # as docs/archives.md advises
    [(key, ds)] = plain.to_dataset_dict(local, progressbar=False).items()
    assert key == "ACCESS-ESM1-5.ssp126.Amon.gn"
    [file] = (data / "cmip6-access").glob("**/tas_Amon*ssp126*.nc")
    np.testing.assert_array_equal(ds["tas"].sel(member_id="r1i1p1f1"), xr.load_dataset(file)["tas"])
    assert "license" in ds.attrs


class Stopped(Exception):
    pass


def stops(files, out, allowed):
    """Ingest, but stop after `allowed` writes. Whether it came to that."""
    writes = itertools.count()

    write_bytes = locations.write_bytes

    def counted(url, *args):
        if ".zarr/" in url and next(writes) >= allowed:
            raise Stopped
        write_bytes(url, *args)

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Stopped), dask.config.set(scheduler="synchronous"):
        patch.setattr(locations, "write_bytes", counted)
        pfi.ingest(files, out)
        return False
    return True


@pytest.mark.slow
@pytest.mark.parametrize("appending", [False, True])
@pytest.mark.usefixtures("five_months_to_a_chunk")
def test_stopped_at_any_write_a_reader_sees_nothing_new_and_a_second_run_finishes(tmp_path, appending):
    files = sorted(yearly_files(tmp_path / "files", [2000, 2001]).iterdir())
    pfi.ingest(files, tmp_path / "clean")
    for allowed in itertools.count():
        out = tmp_path / f"stopped-{allowed}"
        if appending:
            pfi.ingest(files[0], out)
        if not stops(files, out, allowed):
            break
        if appending:
            np.testing.assert_array_equal(xr.open_zarr(out / STORE)["tas"], field(2000, months=12)["tas"])
        else:
            assert not (out / "catalog.json").exists()
            with pytest.raises(FileNotFoundError):
                xr.open_zarr(out / STORE, consolidated=False)
        pfi.ingest(files, out)
        assert contents(out) == contents(tmp_path / "clean")
    assert allowed > 10


@pytest.mark.usefixtures("five_months_to_a_chunk")
@pytest.mark.slow
def test_a_killed_ingest_goes_on_where_it_stopped(s3, tmp_path):
    files, root = yearly_files(tmp_path / "files", range(2000, 2010)), s3.url()
    clean = pfi.ingest(files, f"{root}/clean", storage_options=s3.options).df["zstore"][0]
    killed = clean.replace("/clean/", "/killed/")
    with through_proxy(s3, delay=0.1, failing=0) as slow:
        job = "import pangeo_fi as pfi, pangeo_fi.data.ingest.layout as w; "
        job += f"w.CHUNK_BYTES = {layout.CHUNK_BYTES}; "
        job += f"pfi.ingest({str(files)!r}, '{root}/killed', storage_options={slow.options})"
        with subprocess.Popen([sys.executable, "-c", job]) as process:
            wait_until(lambda: process.poll() is not None or len(s3.fs.find(killed)) > 4, "the first chunks")
            process.kill()
    partial = s3.fs.find(f"{killed}/tas", detail=True)
    assert 0 < len(partial) < 24
    assert not s3.fs.exists(f"{root}/killed/catalog.json")
    with pytest.raises(pfi.StoreError, match="never finished"):
        pfi.open_fields(killed, storage_options=s3.options)
    found = pfi.write_catalog([f"{root}/killed", f"{root}/clean"], tmp_path / "all.json", storage_options=s3.options)
    assert found.df["zstore"].tolist() == [clean]

    with through_proxy(s3, delay=0, failing=0) as watched:
        pfi.ingest(files, f"{root}/killed", storage_options=watched.options)
        assert not {f"PUT /{name}" for name in partial} & {*traffic(watched)["requests"]}
    ours, theirs = ({n.partition(".zarr")[2]: s3.fs.cat(n) for n in s3.fs.find(url)} for url in (killed, clean))
    assert ours == theirs


@pytest.mark.usefixtures("five_months_to_a_chunk")
def test_chunks_left_from_other_files_are_not_believed(tmp_path):
    files = yearly_files(tmp_path / "files", [2000])
    assert stops(files, tmp_path / "out", allowed=4)
    assert len(contents(tmp_path / "out")) == 4
    field(1, "2000-01", 12).to_netcdf(next(files.iterdir()))
    np.testing.assert_array_equal(
        pfi.load(pfi.ingest(files, tmp_path / "out"), "tas")["tas"][0], field(1, months=12)["tas"]
    )


def test_what_is_stored_never_changes(tmp_path):
    files, out = yearly_files(tmp_path / "files", [2001]), tmp_path / "out"
    pfi.ingest(files, out)
    before = contents(out)
    pfi.ingest(shutil.copytree(files, tmp_path / "again", copy_function=shutil.copy), out)
    with pytest.raises(pfi.InputError, match="has 2001-01 to 2001-12, and the files add earlier times"):
        pfi.ingest(yearly_files(tmp_path / "earlier", [2000]), out)
    field(7, "2001-01", 24).to_netcdf(next(files.iterdir()))
    with pytest.raises(pfi.InputError, match=r"2001-01 is in both .* different values. Ingest adds only later times"):
        pfi.ingest(files, out)
    assert contents(out) == before


@pytest.mark.usefixtures("five_months_to_a_chunk")
def test_later_files_take_the_stores_precision_and_chunks(tmp_path, monkeypatch):
    pfi.ingest(files := yearly_files(tmp_path / "files", [2000]), tmp_path / "out")
    monkeypatch.setattr(layout, "CHUNK_BYTES", 1e6)
    field(1, "2001-02", 11).astype(float).to_netcdf(files / "tas_Amon_M_historical_r1i1p1f1_gn_200102-200112.nc")
    with pytest.warns(UserWarning, match="1 month is missing between 2000-12 and 2001-02"):
        ds = pfi.load(pfi.ingest(files, tmp_path / "out"), "tas")
    np.testing.assert_array_equal(
        ds["tas"][0], np.concatenate([field(2000, months=12)["tas"], field(1, months=11)["tas"]])
    )


@pytest.mark.filterwarnings("error:.*Zarr V3 specification")
@pytest.mark.slow
def test_runs_and_regions_inside_a_file_keep_their_labels(data, tmp_path):
    file = data / "cmip6-regions/tas_annual_ar6_regions.nc"
    xr.testing.assert_equal(pfi.load(pfi.ingest(file, tmp_path), "tas")["tas"], pfi.open_fields(file)["tas"])


def test_two_runs_under_one_label_are_refused(data, tmp_path):
    with pytest.raises(pfi.InputError, match=r"2000 is in both .*A1B.*E1.*tell them apart with a `pattern`"):
        pfi.ingest(data / "um-north-america", tmp_path)


@pytest.mark.slow
def test_files_in_a_bucket(s3, tmp_path):
    s3.fs.put(str(yearly_files(tmp_path / "files", [2000, 2001])), root := s3.url("files"), recursive=True)
    ds = pfi.load(pfi.ingest(f"{root}/*.nc", tmp_path / "out", storage_options=s3.options), "tas")
    np.testing.assert_array_equal(ds["tas"][0, 12:], field(2001, months=12)["tas"])


def test_a_store_that_someone_else_wrote_is_left_alone(tmp_path):
    store = tmp_path / "out" / STORE
    field().to_zarr(store, zarr_format=2)
    before = contents(tmp_path / "out")
    with pytest.raises(pfi.StoreError, match="not written by ingest"):
        pfi.ingest(yearly_files(tmp_path / "files", [2000]), tmp_path / "out")
    assert contents(tmp_path / "out") == before


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"variables": ["tas", "tass"]}, "holds tass. .*Did you mean 'tas'"),
        ({"labels": {"member": "r1"}}, "Did you mean 'member_id'"),
        ({"pattern": r"ens(\d)"}, "names no facet"),
        ({"pattern": r"ens(?P<member_id>\d)"}, "matches nothing in"),
        ({"catalog": "cmip6"}, "public catalog"),
    ],
)
def test_a_mistake_writes_nothing(tmp_path, settings, message):
    with pytest.raises(pfi.InputError, match=message):
        pfi.ingest(yearly_files(tmp_path / "files", [2000]), tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()


def stored_values(folder):
    return xr.open_zarr(folder / STORE)["tas"].values


@pytest.mark.filterwarnings("ignore:.*A later ingest cannot fill it")
def test_another_choice_among_repeated_times_is_not_passed_over(tmp_path):
    files = yearly_files(tmp_path / "files", [2000])
    field(7, "2000-12", 13).to_netcdf(files / "tas_Amon_M_historical_r1i1p1f1_gn_200012-200112.nc")
    pfi.ingest(files, tmp_path / "out", repeated="first")
    with pytest.raises(pfi.InputError, match=r"2000-12 .* different values"):
        pfi.ingest(files, tmp_path / "out", repeated="last")
    pfi.ingest(yearly_files(files, [2002]), tmp_path / "out", repeated="first")
    np.testing.assert_array_equal(stored_values(tmp_path / "out")[:12], field(2000, months=12)["tas"])
    assert len(stored_values(tmp_path / "out")) == 36


@pytest.mark.parametrize("same_folder", [False, True])
def test_a_new_file_with_the_name_size_and_time_of_an_old_one_is_read(tmp_path, same_folder):
    for year in (2000, 2001):
        folder = tmp_path / ("files" if same_folder else str(year))
        folder.mkdir(exist_ok=True)
        file = folder / "tas_Amon_M_historical_r1i1p1f1_gn.nc"
        field(year, f"{year}-01", 12).to_netcdf(file)
        os.utime(file, (1e9, 1e9))
        pfi.ingest(file, tmp_path / "out")
    np.testing.assert_array_equal(stored_values(tmp_path / "out")[12:], field(2001, months=12)["tas"])


@pytest.mark.parametrize("block", [0, 2, 4])
@pytest.mark.parametrize("damage", [Path.unlink, lambda chunk: chunk.write_bytes(bytes(chunk.stat().st_size))])
@pytest.mark.usefixtures("five_months_to_a_chunk")
def test_a_lost_or_damaged_chunk_is_mended(tmp_path, damage, block):
    files, out = yearly_files(tmp_path / "files", [2000, 2001]), tmp_path / "out"
    pfi.ingest(files, out)
    before = contents(out)
    damage(out / STORE / f"tas/c/{block}/0/0")
    pfi.ingest(files, out)
    assert contents(out) == before


@pytest.mark.usefixtures("five_months_to_a_chunk")
def test_a_lost_chunk_that_the_files_cannot_mend_is_named(tmp_path):
    out = tmp_path / "out"
    pfi.ingest(yearly_files(tmp_path / "files", [2000]), out)
    (out / STORE / "tas/c/1/0/0").unlink()
    with pytest.raises(pfi.StoreError, match=r"within 2000-06 to 2000-10\. Give the files"):
        pfi.ingest(yearly_files(tmp_path / "later", [2001]), out)


@pytest.mark.parametrize("at_once", [False, True])
def test_runs_with_the_same_labels_in_other_facets_get_a_store_each(tmp_path, at_once):
    for seed, name in enumerate(["e1", "m1"]):
        field(seed, f"200{seed}-01", 12).to_netcdf(tmp_path / f"{name}.nc")
    pattern = r"(e(?P<experiment_id>1)|m(?P<member_id>1))\.nc"
    for files in ["*.nc", "*.nc"] if at_once else ["e1.nc", "m1.nc", "m1.nc", "e1.nc"]:
        rows = pfi.ingest(tmp_path / files, tmp_path / "out", pattern=pattern).df
    assert len(rows) == 2
    for seed, facet in enumerate(["experiment_id", "member_id"]):
        [store] = rows["zstore"][rows[facet] == "1"]
        np.testing.assert_array_equal(xr.open_zarr(store)["tas"], field(seed, months=12)["tas"])


def test_files_that_a_user_put_in_a_store_stay(tmp_path):
    out = tmp_path / "out"
    pfi.ingest(yearly_files(tmp_path / "files", [2000]), out)
    mine = [out / STORE / name for name in ("download.nc.partial", "tas/notes.1.partial", "README")]
    for file in mine:
        file.write_text("mine")
    pfi.ingest(yearly_files(tmp_path / "files", [2001]), out)
    assert all(file.read_text() == "mine" for file in mine)


def test_a_store_and_a_catalog_of_an_earlier_release_open_and_are_added_to(tmp_path):
    """Release 0.1.1 ingested `yearly_files` of 2000. In its catalog FOLDER stands for where it is unpacked."""
    out = tmp_path / "out"
    shutil.unpack_archive(Path(__file__).parent / "stored/release_0.1.1.tar.xz", out, filter="data")
    catalog = out / "catalog.json"
    catalog.write_text(catalog.read_text().replace("FOLDER", out.as_posix()))
    expected = np.concatenate([field(year, months=12)["tas"] for year in (2000, 2001)])
    np.testing.assert_array_equal(pfi.load(catalog, "tas")["tas"][0], expected[:12])

    old_root = (out / STORE / "zarr.json").read_bytes()
    files = yearly_files(tmp_path / "files", [2000, 2001])
    pfi.ingest(files, out)
    pfi.ingest(files, out, labels={"member_id": "r2i1p1f1"})
    np.testing.assert_array_equal(pfi.load(catalog, "tas")["tas"], [expected, expected])
    (out / STORE / "zarr.json").write_bytes(old_root)  # as a reader has it who opened the store before
    np.testing.assert_array_equal(stored_values(out), expected[:12])


def test_numbers_that_mean_missing_can_be_named(tmp_path):
    ds = field(months=12)
    ds["tas"][0, 0, 0] = 123
    ds.to_netcdf(tmp_path / "a.nc")
    stored = pfi.load(pfi.ingest(tmp_path / "a.nc", tmp_path, missing=[123]), "tas")["tas"]
    assert stored.isnull().sum() == 1
