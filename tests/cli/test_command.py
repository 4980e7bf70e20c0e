"""The command as a user meets it: its messages, and what it leaves on the disk."""

import re
import subprocess
import sys

import dask.array
import numpy as np
import pytest
import xarray as xr

import pangeo_fi as pfi
from tests.study.studies import (
    ENTRY,
    MEMBERS,
    NETWORK,
    assert_same_study,
    command,
    run,
    simulated,
    stamps,
    write,
    write_runs,
)

FILE = '[data]\npath = "../fields.nc"\n'


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder, fields = tmp_path_factory.mktemp("inputs"), simulated(None).compute()
    fields.to_netcdf(folder / "fields.nc")
    fields.drop_isel(time=20).to_netcdf(folder / "gap.nc")
    fields.where(fields["time"] != fields["time"][20]).to_netcdf(folder / "blank.nc")
    simulated(2).to_netcdf(folder / "members.nc")
    simulated(2).assign_coords(member=[2, 3]).to_netcdf(folder / "others.nc")
    return folder


@pytest.fixture
def here(inputs, tmp_path):
    """An empty folder beside the inputs."""
    return inputs / tmp_path.name


def test_help_imports_nothing_slow():
    code = (
        "import sys\nfrom pangeo_fi.cli.main import main\nmain(['--help'], standalone_mode=False)\nprint(*sys.modules)"
    )
    words = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {"demo", "init", "check", "run", "plot", "ingest", "catalog"} <= set(words)
    assert not {"numpy", "pydantic", "xarray", "dask", "rich", "fsspec"} & set(words)


WRONG = {
    "a misspelt setting": (
        FILE + ENTRY + "ridg = 1",
        "[[importance]] 'a': There is no setting 'ridg'. Did you mean 'ridge'?",
    ),
    "a misspelt kind": (FILE + ENTRY.replace("importance", "importnace"), "Did you mean 'importance'?"),
    "a value out of range": (FILE + ENTRY + "ridge = -1", "`ridge` should be greater than 0. Found -1."),
    "text for a number": (FILE + ENTRY + "lead = 'one'", "`lead` should be an integer. Found 'one'."),
    "no target": (FILE + ENTRY.replace('target = "T050"', ""), "`target` is missing."),
    "a name with a slash": (FILE + ENTRY.replace('"a"', '"../a"'), "`name`"),
    "one name twice": (FILE + ENTRY + ENTRY.replace('"a"', '"A"'), "another entry has this name"),
    "a top setting under a table": (FILE + "event = 1991\n" + ENTRY, "`event` belongs at the top of the file"),
    "no data": (ENTRY, "There is no [data] table"),
    "no entry": (FILE, "There is nothing to run"),
    "two kinds of source": (FILE + 'catalog = "cmip6"\n' + ENTRY, "Found path and catalog"),
    "a setting of another source": (FILE + "max_members = 1\n" + ENTRY, "`max_members` needs `catalog`"),
    "broken TOML": ("[data\n", "not valid TOML"),
    "a pasted space": (FILE.replace("= ", "=\N{NO-BREAK SPACE}") + ENTRY, "There is a no-break space there"),
    "a bare month": (FILE + "period = [1990-01, 1992-12]\n" + ENTRY, 'dates such as "1991-06" go in quotes'),
    "one variable from two tables": (2 * FILE.replace("[data]", "[[data]]") + ENTRY, "Two tables give 'AOD'"),
    "an escape in a path": ('[data]\npath = "runs\\new.nc"\n' + ENTRY, "a backslash starts an escape"),
    "a missing file": (FILE.replace("fields", "feilds") + ENTRY, "feilds.nc does not exist"),
    "a missing variable": (FILE + ENTRY.replace('"AOD"', '"AODD"'), "There is no variable 'AODD'. Did you mean 'AOD'?"),
    "a gap": (FILE.replace("fields", "gap") + ENTRY, "missing between 1991-08 and 1991-10"),
    "a month with no values": (FILE.replace("fields", "blank") + ENTRY, "it has no values at 1991-09"),
    "a short series": (FILE + ENTRY.replace("lags = 1", "lags = 60"), "too short: it has 48 times"),
    "a short baseline": (FILE + "[anomalies]\nperiod = [1990, 1990]\n" + ENTRY, "too short for a standard deviation"),
    "a decimal date": (FILE + "period = [1990.5, 1993]\n" + ENTRY, "Write the date in quotes"),
    "an empty region": (FILE + ENTRY + "regions.strip = { lat = [1, 2] }", "The region 'strip' is empty"),
    "an absent mask": (FILE + ENTRY + "regions = 'mask.nc'", "mask.nc does not exist"),
    "an absent member": (FILE.replace("fields", "members") + "select.member = 7\n" + ENTRY, "There is no member 7"),
    "unpaired members": (
        '[data]\npath = "../members.nc"\n[counterfactual]\npath = "../others.nc"\n' + ENTRY,
        "cannot be paired",
    ),
    "noise like nothing": (FILE + "[noise.WN]\nlike = 'OAD'\n" + ENTRY.replace("AOD", "WN"), "'OAD'"),
    "an unknown search": (FILE + ENTRY + "tuned = 'search'", "There is no [[tune]] entry 'search'"),
    "an empty grid": (f"{FILE}[[tune]]\nname = 't'\ntrain_until = 1992\ngrid = {{}}\n{NETWORK}", "The grid is empty"),
    "a wrong value in a grid": (
        f"{FILE}[[tune]]\nname = 't'\ntrain_until = 1992\ngrid.ridge = [1, -1]\n{NETWORK}",
        "`ridge` should be greater than 0. Found -1.",
    ),
    "training after the data": (
        f"{FILE}[[cross_validate]]\nname = 'c'\ntrain_until = 2000\n{NETWORK}",
        "no times to test",
    ),
    "one member to hold out": (f"{FILE}[[hold_out]]\nname = 'h'\n{NETWORK}", "member"),
    "a wrong cluster": (FILE + ENTRY + "[cluster]\naddress = 'locl'", "Did you mean 'local'?"),
}


@pytest.mark.parametrize("mistake", WRONG)
def test_a_mistake_is_named_and_nothing_is_written(here, mistake):
    text, message = WRONG[mistake]
    result = command("run", write(here, text))
    assert result.exit_code == 1
    assert message in result.stderr
    assert [path.name for path in here.iterdir()] == ["study.toml"]


def test_check_lists_every_problem_at_once(here):
    entries = [
        ENTRY + "ridg = 1\nlead = 0\nblock = 'four'",
        ENTRY.replace('"a"', '"b"').replace('"AOD"', '"AODD", "LWTOP"'),
        f"[[cross_validate]]\nname = 'c'\ntrain_until = 1980\n{NETWORK}",
    ]
    study = write(here, "titel = 'x'", FILE, *entries)
    (here / "out.zarr").write_text("mine")
    message = command("check", study).stderr
    assert "The study has 8 problems" in message
    assert all(word in message for word in ["titel", "ridg", "lead", "block", "AODD", "LWTOP", "1980", "left alone"])


@pytest.mark.slow
def test_check_and_the_refusal_of_a_large_job_read_no_field(tmp_path):
    shape = {"time": 120, "lat": 1800, "lon": 3600}
    coords = {"lat": np.linspace(-89.95, 89.95, 1800), "lon": np.arange(3600) / 10}
    huge = xr.Variable(tuple(shape), dask.array.zeros(tuple(shape.values()), dtype="float32", chunks=-1))
    fields = xr.Dataset({"AOD": huge, "T050": huge}, coords | {"time": xr.date_range("1990", periods=120, freq="MS")})
    fields.to_zarr(tmp_path / "huge.zarr", compute=False, consolidated=False)  # with no chunks, any read is an error
    study = write(tmp_path, '[data]\npath = "huge.zarr"', ENTRY.replace("modes = 3", "modes = 120"))
    roomy = command("check", study, "--memory", "100GB")
    assert roomy.exit_code == 0
    assert "120 times (1990-01 to 1999-12), 1800 × 3600 cells, 3.11 GB" in roomy.stdout
    assert "To read: 6.22 GB" in roomy.stdout
    assert re.search(
        r"needs about \S+ GB in a worker of 1 thread, which has 2 GB", command("check", study, "--memory", "2GB").stderr
    )
    study = write(
        tmp_path, '[cluster]\naddress = "local"\nworkers = 1\nmemory = "1 GB"\n[data]\npath = "huge.zarr"', ENTRY
    )
    with pytest.raises(pfi.InputError, match=r"which has 1 GB.*to smaller chunks"):
        run(study)
    assert not (tmp_path / "out.zarr").exists()


def test_init_writes_a_study_whose_every_line_can_be_switched_on(tmp_path):
    study = tmp_path / "study.toml"
    assert command("init", study).exit_code == 0
    fields = pfi.simulate_e3sm(None, 120, (12, 4), start="1986-01").rename(AOD="TOTEXTTAU")[["TOTEXTTAU", "T050"]]
    for name in ("fields.nc", "no_eruption.nc"):
        fields.to_netcdf(tmp_path / name)
    assert "No problems found" in command("check", study).stdout
    study.write_text(edited := re.sub(r"(?m)^#(?=\S)", "", study.read_text()))
    assert "cross_validate/skill: to run" in (checked := command("check", study)).stdout
    assert checked.exit_code == 0
    assert "left alone" in command("init", study).stderr
    assert study.read_text() == edited


def test_a_study_saved_on_windows_gives_the_same_result(here):
    clean = run(study := write(here, FILE, ENTRY))
    text = study.read_text().replace('"../fields.nc"', "'..\\fields.nc'").replace("out.zarr", "windows.zarr")
    study.write_text(f"# température\n{text}", encoding="utf-8-sig", newline="\r\n")
    assert_same_study(run(study), clean)
    study.write_text(text, encoding="utf-16")
    assert "Save it as UTF-8" in command("run", study).stderr


@pytest.mark.slow
def test_the_report_is_drawn_once_redrawn_on_request_and_never_over_a_users_file(tmp_path):
    write_runs(tmp_path / "runs", 1)
    study, folder = write(tmp_path, MEMBERS, ENTRY, top='output = "out.zarr"'), tmp_path / "out_report"
    folder.mkdir()
    (folder / "report.html").write_text("mine")
    assert "report.html was not written by pangeo-fi" in command("run", study).stderr
    (folder / "report.html").rename(folder / "notes.html")

    assert "out_report/report.html" in command("run", study).stdout
    drawn = stamps(folder)
    assert {"report.html", "importance-a.png", "importance-a-by-lat.png", "notes.html"} <= set(drawn)
    assert "importance/a is up to date" in command("run", study).stderr
    assert stamps(folder) == drawn

    (tmp_path / "runs").rename(tmp_path / "gone")
    (folder / "importance-a.png").unlink()
    assert command("plot", tmp_path / "out.zarr").exit_code == 0
    assert set(stamps(folder)) == set(drawn)
    assert (folder / "notes.html").read_text() == "mine"


def test_the_demo_stays_out_of_a_folder_that_is_in_use(tmp_path):
    (tmp_path / "study.toml").write_text("mine")
    assert "left alone" in command("demo", tmp_path).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["study.toml"]


def test_check_describes_a_field_that_still_has_levels_and_goes_on(here):
    study = write(here, '[data]\npath = "levels.nc"', ENTRY, ENTRY.replace('"a"', '"b"') + "ridge = 0")
    levels = xr.Variable("plev", [5000.0, 7000.0], {"units": "Pa", "standard_name": "air_pressure"})
    simulated(None).expand_dims(plev=2).assign_coords(plev=levels).to_netcdf(here / "levels.nc")
    checked = command("check", study)
    assert "2 along plev" in checked.stdout
    assert all(words in checked.stderr for words in ["2 problems", "vertical dimension", "`ridge`"])
