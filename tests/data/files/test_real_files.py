"""Real files, from `open_fields` through `anomalies` and `eofs`, against netCDF4 and NumPy alone."""

from typing import NamedTuple

import netCDF4
import numpy as np
import pytest

import pangeo_fi as pfi
from pangeo_fi.data.cf import times
from pangeo_fi.data.grid import axes as grid

ACCESS = "cmip6-access/CMIP6/*/CSIRO/ACCESS-ESM1-5"
HADGEM = "quirks/tas_Amon_HadGEM2-ES_*"


class Series(NamedTuple):
    pattern: str
    variable: str
    span: str
    level: int | None = None
    by: str | None = "month"
    drop: int | None = None  # the record that repeated="last" leaves out


SERIES = [
    *(Series("merra2/*.nc", name, "1986-01 to 1995-12") for name in ("TOTEXTTAU", "T050")),
    *(
        Series(f"cmip6-ipsl/{name}_ann_*_{experiment}_{member}i*", name, span)
        for name in ("tas", "hfds")
        for experiment, member, span in [
            ("[hs][is][sp][t5]*", "r1", "1850 to 2100"),
            ("[hs][is][sp][t5]*", "r2", "1850 to 2100"),
            ("ssp126", "r1", "2015 to 2100"),
        ]
    ),
    Series("cmip6-ipsl/tas_mon_*", "tas", "2015-01 to 2100-12"),
    *(Series(f"pcm-ensemble/TREFHT.B06.{n}.*", "TREFHT", "1890 to 1999") for n in (57, 59, 60, 61, 66, 67, 68, 69)),
    Series("cam/cesm2_native.nc", "TREFHT", "1999-12 to 2000-11", by=None),
    *(
        Series(f"{ACCESS}/historical/*/?mon/{name}/*/*/*.nc", name, "2000-01 to 2014-12")
        for name in ("tas", "pr", "rsut", "rlut", "rsdt", "tos")
    ),
    *(Series(f"{ACCESS}/ssp126/*/Amon/{name}/*/*/*.nc", name, "2015-01 to 2025-12") for name in ("tas", "rsut")),
    Series(f"{ACCESS}/piControl/*/Amon/tas/*/*/*.nc", "tas", "0101-01 to 0125-12"),
    *(
        Series(f"cmip6-calendars/{model}/*", "ta", f"{start}-01 to {2016 if model == 'FGOALS-g3' else 2014}-12", level)
        for start, models in {
            1850: "CESM2 KACE-1-0-G",
            1930: "BCC-CSM2-MR",
            1950: "ACCESS-ESM1-5 E3SM-1-0 E3SM-1-1-ECA FGOALS-g3 GFDL-ESM4 IITM-ESM MIROC6 MPI-ESM1-2-LR",
        }.items()
        for model in models.split()
        for level in (1000, 925)
    ),
    Series(HADGEM, "tas", "2055-12 to 2124-11", drop=528),
    *(Series("quirks/ta_Amon_MIROC6*", "ta", "2015-01 to 2024-12", level) for level in (50, 1000)),
    Series("quirks/psl_ERA5*", "psl", "1940-01 to 2022-12"),
    *(Series(f"um-north-america/{name}_*", "air_temperature", "1860 to 2099") for name in ("A1B", "E1")),
    *(
        Series(f"merra2-granule/*SLV_{name}*", "PS", "2021-01-10 01:30 to 2021-01-10 02:30", by=None)
        for name in ("geo", "temp")
    ),
]
NO_SERIES = ["cam/camse*", "e3sm/acme*", "e3sm/lat_lon*", "quirks/era5*", "quirks/*FGOALS*", "quirks/*ICON*"]
TESTED_BELOW = ["cam/b003*", "cam/vinth2p.nc", "cmip6-regions/*.nc", "e3sm/lat_plev*"]


def read(paths, series):
    """The values as (time, cell) and the cells' areas, in the files' own order."""
    parts = []
    for path in paths:
        with netCDF4.Dataset(path) as file:
            file.set_auto_mask(False)
            values = file[series.variable][:].astype(float)
            if series.level:
                values = values[:, np.abs(file["plev"][:] - 100 * series.level).argmin()]
            parts.append(np.where(np.abs(values) < 1e14, values, np.nan).reshape(len(values), -1))
            area = areas(file, values.shape[-1])
    values = np.concatenate(parts)
    return values if series.drop is None else np.delete(values, series.drop, 0), area


def areas(file, columns):
    if "vertices_latitude" in file.variables:  # half the cross product of the diagonals
        lat, lon = (np.deg2rad(file[f"vertices_{name}"][:]).reshape(-1, 4) for name in ("latitude", "longitude"))
        corner = np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], -1)
        return np.linalg.norm(np.cross(corner[:, 2] - corner[:, 0], corner[:, 3] - corner[:, 1]), axis=-1)
    if "lat_bnds" in file.variables:
        rows = np.abs(np.diff(np.sin(np.deg2rad(file["lat_bnds"][:].astype(float).clip(-90, 90)))))
        return (rows * np.diff(file["lon_bnds"][:]).T).ravel()
    lat = file["lat" if "lat" in file.variables else "latitude"][:].astype(float)
    gaussian = len(lat) == 64
    return np.repeat(np.polynomial.legendre.leggauss(64)[1] if gaussian else np.cos(np.deg2rad(lat)), columns)


def standardized(values, cycle, area):
    """Times with under half their month's usual area are left out of the mean and the spread."""
    z = np.full(values.shape, np.nan)
    for month in range(cycle):
        own = np.ma.masked_invalid(values[month::cycle])
        covered = np.isfinite(values[month::cycle]) @ area
        usual = own[covered / np.quantile(covered[covered > 0], 0.75) > 0.5 - 1e-9]
        spread = usual.std(0, ddof=1).filled(0)
        varies = spread > 1e-12 * np.abs(own).max(0).filled(0)
        z[month::cycle] = ((own - usual.mean(0)) * varies / np.where(varies, spread, 1)).filled(np.nan)
    return z


def spectrum(z, area):
    valid = np.isfinite(z).any(0)
    z, area = z[:, valid], area[valid]
    return np.linalg.svd(np.nan_to_num(z - np.nanmean(z, 0)) * np.sqrt(area / area.mean()), compute_uv=False)


@pytest.mark.parametrize("series", SERIES, ids=lambda s: f"{s.pattern[-30:]}-{s.variable}-{s.level}")
def test_fields_anomalies_and_eofs(data, series):
    paths = sorted(data.glob(series.pattern))
    values, area = read(paths, series)
    ds = pfi.open_fields(paths[::-1], level=series.level, repeated="last" if series.drop else "error")
    field = ds[series.variable]
    assert times.span(field.time) == series.span
    times.require_regular(field.time, "the series")

    def as_in_file(da):
        return (da[:, ::-1] if "cesm2_native" in series.pattern else da).values.reshape(len(da), -1)

    np.testing.assert_array_equal(as_in_file(field), values)
    z = pfi.anomalies(field, by=series.by)
    expected = standardized(values, 12 if series.by and "-" in series.span else 1, area)
    np.testing.assert_allclose(as_in_file(z), expected, atol=1e-5)
    # The oracle's areas are the exact Gaussian weights and flat quadrilaterals, which ours only approach.
    close = "pcm" in series.pattern or series.variable == "tos"
    # Near the pole, E3SM's third mode is 4e-6 of its first, so rounding the anomalies to float32 moves it. Hence two
    # checks: the SVD of the anomalies as they are, and the whole way from the file in float64.
    in_float64 = pfi.anomalies(field.astype(float), by=series.by)
    for anomalies, exact in [(z, as_in_file(z).astype(float)), (in_float64, expected)]:
        found = pfi.eofs(anomalies, modes=3).singular_values
        np.testing.assert_allclose(found, spectrum(exact, area)[: found.size], rtol=1e-3 if close else 1e-5)
        assert found.size == min(3, len(values) - 1)


def test_no_file_is_left_untested(data):
    patterns = [series.pattern for series in SERIES] + NO_SERIES + TESTED_BELOW
    fixed = ["**/fx/**/*.nc", "pcm-ensemble/gw.nc", "e3sm/*scrip*"]
    assert set(data.rglob("*.nc*")) == {path for pattern in patterns + fixed for path in data.glob(pattern)}


@pytest.mark.parametrize("pattern", NO_SERIES)
def test_a_single_time_opens_but_has_no_anomalies(data, pattern):
    ds = pfi.open_fields(data / pattern)
    assert grid.latitude(ds[next(iter(ds))]) is not None
    with pytest.raises(pfi.InputError, match=r"too short for a standard deviation|has a time dimension"):
        pfi.anomalies(ds)


def test_one_year_is_too_short_for_a_monthly_spread(data):
    with pytest.raises(pfi.InputError, match="too short for a standard deviation"):
        pfi.anomalies(pfi.open_fields(data / "cam/cesm2_native.nc"))


@pytest.mark.parametrize("pattern", ["cam/vinth2p.nc", "e3sm/lat_plev*"])
def test_levels_are_not_taken_for_runs(data, pattern):
    with pytest.raises(pfi.InputError, match="vertical dimension"):
        pfi.anomalies(pfi.open_fields(data / pattern, variables="T"), by=None)


def test_time_that_cannot_be_decoded(data):
    path = data / "cam/b003_TS_200-299.nc"
    with pytest.raises(pfi.InputError, match=r"b003_TS_200-299.nc.*'days since 0000-00-00 00:00:00'.*time_units="):
        pfi.open_fields(path)
    with pytest.raises(pfi.InputError, match='stamps="end"'):  # or each mean would be a month late
        pfi.open_fields(path, time_units="days since 0000-01-01")
    ds = pfi.open_fields(path, time_units="days since 0000-01-01", stamps="end")
    assert (list(ds), times.span(ds.time)) == (["TS"], "0016-09 to 0024-12")  # its `date` starts at 0016-10-01


def test_a_time_repeated_with_different_values(data):
    with pytest.raises(pfi.InputError, match=r"'tas' for 2099-12 is in both .*208012-209912.nc and .*209912-212411.nc"):
        pfi.open_fields(data / HADGEM)
    first, last = (pfi.open_fields(data / HADGEM, repeated=keep).tas.sel(time="2099-12") for keep in ("first", "last"))
    assert float(abs(first - last).max()) == pytest.approx(1.59, abs=0.005)
    assert pfi.open_fields(data / HADGEM, period=(None, "2099-11")).sizes["time"] == 528


def test_members_whose_stamps_drift_line_up_by_year(data):
    ds = pfi.open_fields(data / "pcm-ensemble")
    assert ds.member.values.tolist() == [f"B06.{n}" for n in (57, 59, 60, 61, 66, 67, 68, 69)]
    mean = ds.TREFHT.weighted(grid.cell_area(ds.TREFHT)).mean(["lat", "lon"]).load()
    cooling = mean.sel(time=slice("1989", "1990")).mean("time") - mean.sel(time="1992")
    assert [float(cooling.min()), float(cooling.max())] == pytest.approx([0.29, 0.50], abs=0.005)


def test_history_is_spliced_to_each_scenario_of_its_member(data):
    ds = pfi.open_fields(data / "cmip6-ipsl/*_ann_*")
    assert ds.run.values.tolist() == ["ssp126.r1i1p1f1", "ssp585.r1i1p1f1", "ssp585.r2i1p1f1"]
    paths = [next(data.glob(f"cmip6-ipsl/tas_ann_*_{name}_r2*")) for name in ("historical", "ssp585")]
    np.testing.assert_array_equal(ds.tas[2].values.reshape(251, -1), read(paths, Series("", "tas", ""))[0])
    assert ds.hfds.dims == ds.tas.dims == ("run", "time", "lat", "lon")
    assert int(pfi.eofs(pfi.anomalies(ds).hfds[0], 1).patterns.isnull().sum()) == 147
    with pytest.raises(pfi.InputError, match=r"'tas' is annual in .* but monthly in .*tas_mon"):
        pfi.open_fields(data / "cmip6-ipsl")


def test_models_by_regions_and_years(data):
    path = data / "cmip6-regions/tas_annual_ar6_regions.nc"
    tas = pfi.open_fields(path, period=(1850, 2014)).tas.sel(experiment_id="historical")
    assert (grid.run_dims(tas), grid.space_dims(tas), tas.member_id.dims) == (
        ("source_id",),
        ("region",),
        ("source_id",),
    )
    with netCDF4.Dataset(path) as file:
        values = file["tas"][:, list(file["experiment_id"][:]).index("historical"), :165].astype(float).filled(np.nan)
    expected = [spectrum(standardized(run, 1, np.ones(59)), np.ones(59))[:3] for run in values]
    np.testing.assert_allclose(pfi.eofs(pfi.anomalies(tas), modes=3).singular_values, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("pattern", "variable", "span"),
    [
        ("Boulder*", "temp", "1897-01 to 2014-12"),
        ("Boulder*", "temp_annual", "1897 to 2014"),
        ("hgt.nc", "HGT", "1958-01 to 1977-02"),
        ("ersst*", "sst", "2010-01 to 2020-08"),
        ("*avgad.nc", "tp", "2005-01 to 2024-12"),
    ],
)
def test_observations(shared, pattern, variable, span):
    (path,) = (shared / "cases/observations").glob(pattern)
    found = pfi.open_fields(path, variables=variable)[variable]
    assert times.span(found.time) == span
    with netCDF4.Dataset(path) as file:
        expected = file[variable][:].filled(np.nan)
    np.testing.assert_array_equal(np.sort(found, axis=None), np.sort(expected, axis=None))
