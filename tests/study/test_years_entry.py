import numpy as np
import pytest
import xarray as xr

import pangeo_fi as pfi
from pangeo_fi.study.entries.years import YearsEntry
from pangeo_fi.study.store.groups import dataset
from pangeo_fi.years.summary import statements
from tests.year_samples import SMALL, models

ENTRY = """
[[years]]
name = "warming"
inputs = ["tas", "pr"]
modes = 8
steps = 60
recombine = 0
restarts = 3
"""
SIMULATED = '[data]\nsimulate = "models"\noptions = {models = 6, grid = [8, 12]}\n'


def study(folder, text):
    (folder / "years.toml").write_text(f'output = "years.zarr"\n{text}')
    pfi.run_study(str(folder / "years.toml"))
    return pfi.open_result(str(folder / "years.zarr"))["years/warming"]


@pytest.mark.slow
def test_a_study_stores_what_the_functions_give_and_reports_it(tmp_path):
    node = study(tmp_path, SIMULATED + ENTRY + "years = [2000, 2050]\nreference = 1900\n")
    net = pfi.fit_years(models(), SMALL)
    xr.testing.assert_allclose(pfi.predict_years(dataset(node), models()), pfi.predict_years(net, models()))
    xr.testing.assert_allclose(dataset(node["maps"])["tas"], pfi.year_maps(net, [2000, 2050], 1900, 3)["tas"])
    lines = YearsEntry.describe(node)
    assert f"{float(net['rmse'].sel(set='validation')):.1f} on 1 validation run " in lines[0]
    assert lines[1] == "All 9 searches reached their year."
    assert "map of pr for 2050 correlates" in lines[3]
    page = (tmp_path / "years_report/report.html").read_text()
    assert lines[1] in page
    assert lines[-1].startswith("Time of emergence: 6 of 6 runs emerge from 1850-1900, in ")
    assert f"{float(net['emergence'].median()):.0f} at the median" in lines[-1]
    assert page.count("<img") == 5


@pytest.mark.slow
def test_observations_are_dated_and_dated_again_when_their_file_changes(tmp_path):
    text = f"report = false\n{SIMULATED}{ENTRY}years = [2000]\ncompare = false\n"
    text += 'observations.reanalysis = {path = "record.nc", rename = {t2m = "tas"}}\n'
    for seed in (1, 2):
        record = pfi.simulate_models(1, grid=(12, 24), seed=seed).isel(source_id=0, drop=True)
        record = record.sel(year=slice(1940, 2060)).compute()
        record.rename(tas="t2m").to_netcdf(tmp_path / "new.nc")
        (tmp_path / "new.nc").replace(tmp_path / "record.nc")
        node = study(tmp_path, text)
        expected = pfi.predict_years(dataset(node), record)
        stored = dataset(node["observations"]).sel(record="reanalysis")
        np.testing.assert_allclose(stored["predicted_year"], expected, atol=0.01)
    said = " ".join(YearsEntry.describe(node))
    assert f"reanalysis: 2051-2060 is taken for {float(expected[-10:].mean()):.0f} on average" in said
    assert f"It emerges from 1940-1969 in {int(stored['emergence'])}." in said
    assert "by construction: tas (source_id=reanalysis) on 1940-1969" in said


def test_the_summary_tells_of_gaps_and_holes():
    ds = models().copy(deep=True)
    ds["tas"][0, 140:143, 1:] = np.nan
    ds["tas"][1, 10, :2] = np.nan
    net = pfi.fit_years(ds, SMALL)
    said = " ".join(statements(net, pfi.year_maps(net, 2000, 1900, restarts=1)))
    assert "lacking most of the usual area: 3 annual maps." in said
    assert "Up to 25.0% of the cells are missing in 1 annual map." in said


@pytest.mark.slow
def test_the_models_of_a_catalog_are_spliced_averaged_and_pooled_from_their_own_grids(tmp_path):
    rows = []
    for number, grid in enumerate([(6, 8), (8, 12), (9, 10)]):
        annual = pfi.simulate_models(1, (2000, 2029), grid, seed=number).isel(source_id=0, drop=True).compute()
        months = xr.date_range("2000", periods=360, freq="MS", calendar="noleap", use_cftime=True)
        monthly = annual.sel(year=xr.DataArray(months.year, {"time": months})).drop_vars("year")
        for experiment, period in {"historical": slice(None, "2014"), "ssp585": slice("2015", None)}.items():
            store = str(tmp_path / f"{number}-{experiment}.zarr")
            monthly.sel(time=period).to_zarr(store, zarr_format=2)
            rows.append({"zstore": store, "source_id": f"M{number}", "experiment_id": experiment, "member_id": "r1"})
    pfi.write_catalog(rows, str(tmp_path / "catalog.json"))
    data = '[data]\ncatalog = "catalog.json"\neach = "source_id"\nquery = {experiment_id = ["historical", "ssp585"]}\n'
    options = "baseline = [2000, 2005]\ngrid = [6, 12]\nyears = [2020]\nreference = 2010\ncompare = false\n"
    node = study(tmp_path, f"report = false\n{data}{ENTRY}{options}")
    assert node["source_id"].values.tolist() == ["M0", "M1", "M2"]
    assert node["predicted_year"].count() == 3 * 30
    assert list(node.children) == ["maps"]
    assert dataset(node["maps"])["tas"].shape == (1, 6, 12)
    assert dataset(node["maps"])["tas"].mean() > 0


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("years = [2200]", "2200 in `years` is outside"),
        ("baseline = [1700, 1750]", "no year in the baseline"),
        ("hidden = [1000000, 1000000]", "1,000,002,000,000 weights"),
        ('observations.A = {path = "absent.nc"}', "The observations 'A'.*absent.nc"),
        ('observations.A = {simulate = "models", options = {years = [2000, 2004]}}', "'A' have only 5 whole years"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_stored(tmp_path, setting, message):
    with pytest.raises(pfi.InputError, match=message):
        study(tmp_path, SIMULATED + ENTRY + setting)
    assert not (tmp_path / "years.zarr").exists()
