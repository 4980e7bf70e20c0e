"""What users hand to `fit_years` and `predict_years`."""

import numpy as np
import pytest
import xarray as xr

import pangeo_fi as pfi
from tests.year_samples import SMALL, fitted, models, regions, spliced

QUICK = SMALL.replace(steps=10)


def same_years(ours, theirs, within=0.05):
    np.testing.assert_allclose(ours.values.reshape(theirs.shape), theirs.values, rtol=0, atol=within)


def apart(ds):
    return {str(name): ds.sel(source_id=name, drop=True) for name in ds["source_id"].values}


def test_experiments_along_a_dimension_take_their_baseline_from_the_historical_run(data):
    ds = regions(data)
    net = pfi.fit_years(ds, QUICK)
    np.testing.assert_array_equal(net["predicted_year"].notnull(), ds["tas"].notnull().all("region"))
    assert all(len(set(roles) - {""}) == 1 for roles in net["role"].values), "models are held out whole"
    assert (net["role"].sel(experiment_id="historical") == "validation").sum() == 7
    same_years(spliced(pfi.predict_years(net, ds)), pfi.predict_years(net, spliced(ds)))


def test_runs_along_one_dimension_are_grouped_by_model():
    ds = (
        models().rename(source_id="run").assign_coords(source_id=("run", list("aabbcc")), member_id=("run", [1, 2] * 3))
    )
    role = pfi.fit_years(ds, QUICK.replace(test=0.3))["role"].values.reshape(3, 2)
    assert sorted(role.tolist()) == [["test"] * 2, ["train"] * 2, ["validation"] * 2]


def test_runs_with_one_history_are_never_split(data):
    files = sorted((data / "um-north-america").glob("*.nc"))
    ds = pfi.open_fields([str(path) for path in files], members=True).isel(lat=slice(0, None, 6))
    assert pfi.fit_years(ds, QUICK)["role"].values.tolist() == ["train", "train"]


@pytest.mark.slow
def test_the_ipsl_files_with_land_missing(data):
    files = [str(path) for path in (data / "cmip6-ipsl").glob("*_ann_*.nc") if "ssp126" not in path.name]
    ds = pfi.open_fields(files, members=r"r\d+i1p1f1")
    net = pfi.fit_years(ds)
    maps = pfi.year_maps(net, [1900, 2000, 2100], reference=1850)
    assert sorted(net["role"].values) == ["train", "validation"]
    assert net["rmse"].sel(set="validation") < 30
    assert (abs(maps["predicted_year"] - maps["year"]) <= 1).all()
    assert maps["hfds"].isnull().sum(["lat", "lon"]).values.tolist() == [147] * 3
    assert (maps["tas"].attrs["units"], maps["hfds"].attrs["units"]) == ("K", "W m-2")
    warming = ds["tas"].isel(time=slice(-10, None)).mean("time") - ds["tas"].isel(time=slice(50)).mean("time")
    assert xr.corr(maps["tas"].sel(year=2100), warming.mean("member").compute()) > 0.95


def test_an_ipsl_file_as_xarray_opens_it(data):
    (path,) = (data / "cmip6-ipsl").glob("tas_mon_*.nc")
    with xr.open_dataset(path) as monthly:
        net = pfi.fit_years(monthly, SMALL.replace(baseline=(2015, 2034)))
    with xr.open_dataset(str(path).replace("_mon_", "_ann_")) as annual:
        same_years(pfi.predict_years(net, annual), net["predicted_year"], within=0.5)
    assert net["set"].values.tolist() == ["train"]
    assert net["input_variable"].values.tolist() == ["tas"] * 8


def test_models_on_their_own_grids_calendars_and_years_go_to_one_grid():
    coarse, fine = (pfi.simulate_models(2, (1890, last), grid) for last, grid in [(1920, (6, 8)), (1925, (12, 20))])
    months = xr.date_range("1890", periods=31 * 12, freq="MS", calendar="360_day", use_cftime=True)
    monthly = (
        coarse.isel(source_id=0, drop=True).sel(year=xr.DataArray(months.year, {"time": months})).drop_vars("year")
    )
    given = {"monthly": monthly[["tas"]], "fine": fine[["tas"]].isel(source_id=1, drop=True)}
    net = pfi.fit_years(given, QUICK)
    assert net["tas_patterns"].shape == (8, 120, 240)
    assert net["source_id"].values.tolist() == ["monthly", "fine"]
    assert net["predicted_year"].count("year").values.tolist() == [31, 36]
    assert pfi.fit_years(given, QUICK.replace(grid=(4, 6)))["tas_patterns"].shape == (8, 4, 6)


def test_other_layouts_grids_and_units_give_the_same_predictions():
    ds = models().isel(source_id=0)
    expected = pfi.predict_years(fitted(), ds)
    turned = ds.isel(lat=slice(None, None, -1)).transpose("lon", "year", "lat")
    finer = pfi.regrid(ds, (16, 24)).rename(lat="latitude", lon="longitude")
    converted = ds.assign(pr=(ds["pr"] / 86400).assign_attrs(units="kg m-2 s-1"))
    for other in turned, finer, converted:
        same_years(pfi.predict_years(fitted(), other), expected)


@pytest.mark.parametrize(
    "arrange",
    [
        lambda tas: tas.rename(None),
        lambda tas: tas.rename(year="time", source_id="model"),
        lambda tas: tas.expand_dims(member=[1]).stack(run=["source_id", "member"]),
        lambda tas: xr.DataTree.from_dict(apart(tas.to_dataset())),
    ],
)
def test_other_containers_give_the_same_network(arrange, tmp_path):
    net = pfi.fit_years(arrange(models()["tas"]), QUICK)
    same_years(net["predicted_year"], pfi.fit_years(models()["tas"], QUICK)["predicted_year"])
    pfi.save(net, str(tmp_path / "net.zarr"))


def test_one_year_alone_can_be_dated_by_a_network_with_no_baseline():
    net = pfi.fit_years(models(), QUICK.replace(baseline=None, validation=0))
    same_years(pfi.predict_years(net, models().sel(year=2050)), net["predicted_year"].sel(year=2050))


def test_units_that_each_model_states_are_converted():
    given = apart(models())
    odd = given["model-03"]
    given["model-03"] = odd.assign(
        tas=(odd["tas"] - 273.15).assign_attrs(units="degC"), pr=(odd["pr"] / 86400).assign_attrs(units="kg m-2 s-1")
    )
    raw = QUICK.replace(baseline=None)
    same_years(pfi.fit_years(given, raw)["predicted_year"], pfi.fit_years(models(), raw)["predicted_year"])
    given["model-03"]["pr"].attrs["units"] = "W m-2"
    with pytest.raises(pfi.InputError, match=r"model-03.*'W m-2' where 'mm day-1' is needed"):
        pfi.fit_years(given, raw)


def altered(name, change, years=slice(None)):
    ds = models().copy(deep=True)
    at = {"source_id": "model-03", "year": years}
    ds[name].loc[at] = change(ds[name].loc[at])
    return ds


def test_the_baseline_takes_away_the_difference_between_kelvin_and_celsius():
    mixed = altered("tas", lambda tas: tas - 273.15)
    np.testing.assert_allclose(*(pfi.fit_years(ds, QUICK)["mean_scores"] for ds in (mixed, models())), atol=1e-3)
    same_years(pfi.predict_years(fitted(), mixed), pfi.predict_years(fitted(), models()))
    with pytest.raises(pfi.InputError, match=r"model-03.*K and °C"):
        pfi.fit_years(mixed, QUICK.replace(baseline=None))


@pytest.mark.parametrize(
    ("name", "change", "years", "message"),
    [
        ("pr", lambda pr: pr / 86400, slice(None), "other units"),
        ("pr", lambda pr: pr * 30, slice(2015, None), "other units"),
        ("tas", lambda tas: 1.8 * (tas - 273.15) + 32, slice(None), "other units"),
        ("tas", lambda tas: tas - 273.15, slice(2015, None), "K and °C.* in 2015"),
        ("tas", lambda tas: tas.where(tas["lat"] < 70, 1e20), slice(1990, 1990), "in 1990.*fill values"),
        ("tas", lambda tas: tas.where(tas["lat"] > 0), slice(None), "only 48 cells, where 96 are usual"),
        ("tas", lambda tas: tas * np.nan, slice(1850, 2095), "shares only 5 of its years"),
    ],
)
def test_a_run_that_would_mislead_is_named(name, change, years, message):
    ds = altered(name, change, years)
    for call in (lambda: pfi.fit_years(ds, QUICK)), (lambda: pfi.predict_years(fitted(), ds)):
        with pytest.raises(pfi.InputError, match=rf"{name} \(source_id=model-03\).*{message}"):
            call()


def test_a_year_that_lacks_one_variable_is_passed_over():
    ds = altered("pr", lambda pr: pr * np.nan, slice(1950, 1959))
    net = pfi.fit_years(ds, QUICK)
    assert net["predicted_year"].isnull().sum("year").values.tolist() == [0, 0, 10, 0, 0, 0]
    xr.testing.assert_equal(pfi.predict_years(net, ds).isnull(), net["predicted_year"].isnull())


def test_a_series_beside_a_field_is_one_input():
    ds = models()[["tas"]].assign(co2=280 * np.exp(((models()["year"] - 1850) / 250) ** 2))
    net = pfi.fit_years(ds, SMALL)
    assert net["input_variable"].values.tolist() == ["tas"] * 8 + ["co2"]
    assert pfi.year_maps(net, [2050], 1950, restarts=2)["co2"].item() > 0
