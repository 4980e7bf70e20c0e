import gzip
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import icechunk
import intake
import numpy as np
import pytest
from click.testing import CliRunner
from kerchunk.hdf import SingleHdf5ToZarr

import pangeo_fi as pfi
from pangeo_fi.cli.main import main
from pangeo_fi.data.catalog.names import SHIPPED
from pangeo_fi.data.storage.stores import zarr_store
from tests.layouts import e3sm_files, field

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")
TABLE = "source_id,member_id,variable_id,zstore\nMétéo,001,tas,stores/a.zarr\nMétéo,NA,tas,stores/b.zarr\n"


def describe(folder, table, **changes):
    descriptor = json.loads((SHIPPED / "e3sm.json").read_text())
    del descriptor["catalog_dict"]
    (folder / "rows.csv").write_bytes(table)
    (folder / "cat.json").write_text(json.dumps(descriptor | {"catalog_file": "rows.csv"} | changes, indent=1))
    return folder / "cat.json"


def test_the_real_catalog_opens_as_in_intake_esm(data):
    ours, theirs = (
        open_(str(data / "catalogs/pangeo-gcp-subset.json")) for open_ in (pfi.open_catalog, intake.open_esm_datastore)
    )
    assert type(ours) is type(theirs)
    assert ours.df.fillna("").to_numpy().tolist() == theirs.df.fillna("").to_numpy().tolist()
    assert ours.search(source_id="E3SM.*").keys() == theirs.search(source_id="E3SM.*").keys() != []


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n").replace("/", "\\"),
        TABLE.replace(",", ";") + ";;;\n\n",
        TABLE.replace(",", " , ").replace("\n", ",,\n"),
        "My stores, by zstore and member\n\n" + TABLE + "   \n",
        "\ufeffsep=;\r\n" + TABLE.replace(",", ";"),
        TABLE.replace("source_id,member_id,variable_id,zstore", "SOURCE_ID,Member ID,Variable_Id,ZSTORE"),
    ],
    ids=["clean", "windows", "semicolons", "spaces", "title", "sep", "capitals"],
)
def test_a_catalog_as_people_save_it(tmp_path, monkeypatch, table):
    path = describe(tmp_path, table.encode())
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    monkeypatch.chdir(tmp_path.parent)
    assert pfi.open_catalog(path).df.to_numpy().tolist() == [
        ["Météo", "001", "tas", f"{tmp_path}/stores/a.zarr"],
        ["Météo", "NA", "tas", f"{tmp_path}/stores/b.zarr"],
    ]


@pytest.mark.parametrize(
    ("table", "changes", "message"),
    [
        (TABLE.encode("cp1252"), {}, "rows.csv.*UTF-8"),
        (TABLE.encode("utf-16"), {}, "rows.csv.*UTF-8"),
        (b"", {}, "Cannot read the table"),
        (TABLE.replace("zstore", "zstor").encode(), {}, "no line names its columns.*Did you mean 'zstor'"),
        (TABLE.replace("member_id", "ZSTORE").encode(), {}, "more than one column called 'zstore'"),
        (TABLE.replace("stores/b.zarr", "").encode(), {}, "Row 2 .* has no zstore"),
        (TABLE.replace("variable_id", "variable").encode(), {}, "no column 'variable_id'. Did you mean 'variable'"),
        (TABLE.encode(), {"catalog_file": "other.csv"}, "other.csv does not exist"),
        (TABLE.encode(), {"assets": None}, "not an Intake-ESM descriptor .assets"),
    ],
)
def test_a_catalog_that_cannot_be_read_says_why(tmp_path, table, changes, message):
    with pytest.raises(pfi.InputError, match=message):
        pfi.open_catalog(describe(tmp_path, table, **changes))


def test_files_that_list_several_variables(tmp_path):
    field().assign(pr=field(1)["tas"]).to_netcdf(tmp_path / "a.nc")
    (tmp_path / "rows.csv.gz").write_bytes(gzip.compress(b"variable_id,zstore\n\"['tas', 'pr']\",a.nc\n"))
    np.testing.assert_array_equal(pfi.load(tmp_path / "rows.csv.gz", ["pr", "tas"])["pr"], field(1)["tas"])


def write_netcdf(ds, path):
    ds.to_netcdf(path)


def write_references(ds, path):
    ds.to_netcdf(path.with_suffix(".nc"))
    path.write_text(json.dumps(SingleHdf5ToZarr(str(path.with_suffix(".nc"))).translate()))


def write_icechunk(ds, path):
    session = icechunk.Repository.create(icechunk.local_filesystem_storage(str(path))).writable_session("main")
    ds.to_zarr(session.store, consolidated=False)
    session.commit("Add the field")


WRITERS = {"netcdf": write_netcdf, "reference": write_references, "icechunk": write_icechunk}


@pytest.mark.parametrize("format", WRITERS)
@pytest.mark.parametrize("in_a_column", [False, True])
def test_the_catalogs_format_decides_how_a_store_is_opened(tmp_path, format, in_a_column):
    WRITERS[format](field(), tmp_path / "nameless")
    assets = {"column_name": "zstore"} | ({"format_column_name": "kind"} if in_a_column else {"format": format})
    path = describe(tmp_path, f"variable_id,kind,zstore\ntas,{format},nameless\n".encode(), assets=assets)
    np.testing.assert_array_equal(pfi.load(pfi.open_catalog(path).search(kind=format), "tas")["tas"], field()["tas"])


def test_built_in_names(own_catalogs, data, tmp_path):
    with pytest.raises(pfi.InputError, match="Did you mean 'cmip6'"):
        pfi.open_catalog("cmip")
    with pytest.raises(pfi.InputError, match=r"Earthdata.*pangeo-fi ingest .* --catalog merra2"):
        pfi.open_catalog("merra2")
    shutil.copy(data / "catalogs/pangeo-gcp-subset.csv.gz", own_catalogs)
    shipped = json.loads((SHIPPED / "cmip6.json").read_text())
    (own_catalogs / "cmip6.json").write_text(json.dumps(shipped | {"catalog_file": "pangeo-gcp-subset.csv.gz"}))
    assert len(pfi.open_catalog("cmip6").search(variable_id=["tas", "pr"], table_id="Amon").df) == 1818
    public = {"E3SM-1-0", "E3SM-1-1", "E3SM-1-1-ECA"}
    assert {*pfi.open_catalog("e3sm").df["source_id"]} == public

    pfi.ingest(e3sm_files(tmp_path / "run", months=range(2)), tmp_path / "stores", catalog="e3sm", variables="T2M")
    assert {*pfi.open_catalog("e3sm").df["source_id"]} == public | {"E3SM"}
    assert pfi.load("e3sm", "T2M", source_id="E3SM")["T2M"].shape == (2, 24)
    (own_catalogs / "pangeo-gcp-subset.csv.gz").unlink()
    with pytest.warns(UserWarning, match="Only your own E3SM runs"):
        assert {*pfi.open_catalog("e3sm").df["source_id"]} == {"E3SM"}


@pytest.mark.slow
def test_a_catalog_built_from_a_cmip_tree_in_a_bucket_opens_in_plain_intake_esm(s3):
    root = s3.url()
    for seed, member in enumerate(["r1i1p1f1", "r2i1p1f1"]):
        url = f"{root}/CMIP6/CMIP/NCAR/CESM2/historical/{member}/Amon/tas/gn/v20190308"
        field(seed).to_zarr(zarr_store(url, s3.options), zarr_format=2)
    ours = pfi.write_catalog(f"{root}/CMIP6", f"{root}/cat.json", storage_options=s3.options)
    assert ours.df.iloc[1, :7].tolist() == ["CESM2", "historical", "r2i1p1f1", "Amon", "tas", "gn", "20190308"]
    plain = intake.open_esm_datastore(f"{root}/cat.json", storage_options=s3.options)
    [ds] = plain.to_dataset_dict(storage_options=s3.options, progressbar=False).values()
    np.testing.assert_array_equal(ds["tas"].sel(member_id="r2i1p1f1"), field(1)["tas"])
    np.testing.assert_array_equal(pfi.load(ours.search(member_id="r2.*"), "tas")["tas"][0], field(1)["tas"])
    assert s3.options["secret"].encode() not in s3.fs.cat(f"{root}/cat.json")


def test_only_our_own_catalogs_are_overwritten(tmp_path):
    path = describe(tmp_path, TABLE.encode())
    before = path.read_bytes()
    with pytest.raises(pfi.InputError, match="not written by pangeo-fi"):
        pfi.write_catalog([{"zstore": "a.zarr", "variable_id": "tas"}], path)
    assert path.read_bytes() == before


def test_writers_at_once_lose_no_rows(tmp_path):
    def add(member):
        row = {"zstore": tmp_path / f"{member}.zarr", "variable_id": "tas", "member_id": member}
        pfi.write_catalog([row], tmp_path / "cat.json", append=True)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, range(8)))
    assert pfi.open_catalog(tmp_path / "cat.json").df["member_id"].tolist() == list("01234567")


def test_the_catalog_command(tmp_path):
    for member, experiment in [("r1", "historical"), ("r2", "historical"), ("r1", "ssp585")]:
        ds = field().assign_attrs(source_id="M", experiment_id=experiment, variant_label=member)
        ds.to_zarr(tmp_path / "stores" / f"{member}-{experiment}.zarr")

    def catalog(*arguments):
        return CliRunner().invoke(main, ["catalog", *map(str, arguments)])

    path = tmp_path / "cat.json"
    assert "3 stores" in catalog("build", tmp_path / "stores", "--to", path).output
    assert catalog("search", path, "member_id=r2", "--stores").output == f"{tmp_path}/stores/r2-historical.zarr\n"
    chosen = catalog("search", path, "experiment_id=historical,ssp585", "-v", "T2M").output
    assert "1 of 2 members" in chosen
    assert "no ssp585 (1)" in chosen
    wrong = catalog("search", path, "experiment=historical")
    assert wrong.exit_code == 1
    assert "Did you mean 'experiment_id'" in wrong.output
