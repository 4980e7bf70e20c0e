import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pangeo_fi as pfi
from pangeo_fi.data.cf import times
from pangeo_fi.data.files.tables import open_series

MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec"
TWELVE = " 0.5" * 12


def rows(template, times=("1991-11", "1991-12", "1992-01"), values=(0.1, 0.2, 0.3)):
    """Three lines of a table. `t` is the month, `v` the value and `n` the number of the row."""
    lines = [template.format(t=pd.Timestamp(t), v=v, n=n) for n, (t, v) in enumerate(zip(times, values, strict=True))]
    return "\n".join(lines) + "\n"


FORMS = {
    "dates": "date,aod\n" + rows("{t:%Y-%m}-15,{v}"),
    "windows": "\ufeffdate,aod\r\n1991-11,0.1\r\n1991-12,0.2\r\n1992-01,0.3\r\n,\r\n",
    "decimal commas": "sep=;\ndate;aod\n1991-11-30;0,1\n1991-12-31;0,2\n1992-01-31;0,3",
    "quoted decimal commas": 'date,aod\n1991-11,"0,1"\n1991-12,"0,2"\n1992-01,"0,3"\n',
    "quoted": '# 2012 version\n"date","aod"\n"1991-11",0.1\n# a note\n"1991-12",0.2\n"1992-01",3e-1\n',
    "a spreadsheet's title and empty cells": "Aerosol,,\n,,\ndate,aod,\n" + rows("{t:%Y-%m},{v},\n,,") + "Mean,0.2,\n",
    "a row of units": "time,aod\nUTC,none\n" + rows("{t:%Y-%m-%d}T00:00:00Z,{v}"),
    "a time zone": "time,aod\n" + rows("{t:%Y-%m-%d} 00:00:00+01:00,{v}"),
    "dates as pandas' index": ",aod\n" + rows("{t},{v}"),
    "pandas' row numbers": ",year,month,aod\n" + rows("{n},{t.year},{t.month},{v}"),
    "row numbers, and dates by another name": ",when,aod\n" + rows("{n},{t:%Y-%m-%d},{v}"),
    "R's row names": '"date" "aod"\n' + rows('"{n}" "{t:%Y-%m-%d}" {v}'),
    "tabs, newest first": "time\taod\n199201\t0.3\n199112\t0.2\n199111\t0.1\n",
    "a spreadsheet's days": "date,aod\n33543,0.1\n33573,0.2\n33604,0.3\n",
    "day and month with dots": "Datum;aod\n" + rows("{t:%d.%m.%Y};{v}"),
    "month first": "date,aod\n" + rows("{t.month}/15/{t.year} 12:00:00 AM,{v}"),
    "day first": "date,aod\n" + rows("15/{t:%m/%Y},{v}"),
    "a month in words": "month,aod\n" + rows("{t:%B %Y},{v}"),
    "a date in words": "date,aod\n" + rows('"{t:%b} 15, {t.year}",{v}'),
    "1991M11": "period,aod\n" + rows("{t:%Y}M{t:%m},{v}"),
    "a date and a clock": "time aod\n" + rows("{t:%Y-%m-%d} 12:00 {v}"),
    "middle of the month": "Title\n-----\n\nyear aod\n1991.875 0.1\n1991.958 0.2\n1992.042 0.3\nSource: me\n",
    "start of the month": "# year aod\n1991.833 0.1\n1991.917 0.2\n1992.000 0.3\n",
    "year and month": "year month aod\n1991 10 -999\n1991 11 0.1\n1991 12 0.2\n1992 1 0.3\n1992 2 NA\n",
    "month and year": "Month,Year,aod\n" + rows("{t.month},{t.year},{v}"),
    "the time last": "aod,month,year\n" + rows("{v},{t.month},{t.year}"),
    "months since": "months since 1960-01-01\taod\n382.5\t0.1\n383.5\t0.2\n384.5\t0.3\n",
    "values that look like years": "yr,mo,p,aod\n1991,11,1013,0.1\n1991,12,,0.2\n1992,1,1002,0.3\n",
    "notes that start with numbers": f"1991{' -9' * 10} 0.1 0.2\n1992 0.3{' -9' * 11}\n -9\n 1981 2010 climatology\n",
    "names of months": "year,month,aod\n" + rows("{t.year},{t:%b},{v}"),
    "seasons": "SEAS YR aod\nOND 1991 0.1\nNDJ 1991 0.2\nDJF 1992 0.3\n",
    "no headings": rows("{t.year} {t.month} {v}"),
    "columns of text": "site,date,flag,aod,note\n" + rows("Mauna Loa,{t:%Y-%m},ok,{v},"),
    "headings again": "t aod\n" + rows("{t:%Y%m} {v}\n\nt aod"),
    "numbers that touch": "year mon aod x\n" + rows("{t.year} {t.month} {v}-999.9"),
    "a marker named in the title": "missing value: -1\ndate,aod\n1991-10,-1\n" + rows("{t:%Y-%m},{v}"),
    "a row a year": f" 1991 1992\n1991{' -99.99' * 10} 0.1 0.2\n1992 0.3{' -99.99' * 11}\n -99.99\nAn index\n",
    "a marker like the data, declared": f"1991{' 0.25' * 10} 0.1 0.2\n1992 0.3{' 0.25' * 11}\n 0.25\n",
    "months as headings": f"Year {MONTHS}\n1991{' ***' * 10} 0.1 0.2\n1992 0.3\n",
    "months in alphabetical order": "year,Apr,Aug,Dec,Feb,Jan,Jul,Jun,Mar,May,Nov,Oct,Sep\n"
    "1991,,,0.2,,,,,,,0.1,,\n1992,,,,,0.3,,,,,,,\n",
    "no heading for the years": f"  {MONTHS}\n1991{' 99.99' * 10} 0.1 0.2\n1992 0.3\n",
}


def opened(tmp_path, text, columns=None, **settings):
    (tmp_path / "t.csv").write_bytes(text.encode())
    return open_series(tmp_path / "t.csv", columns, **settings)


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_series(tmp_path, text):
    aod = opened(tmp_path, text, ["aod"]).aod
    assert aod.values.tolist() == [0.1, 0.2, 0.3]
    np.testing.assert_array_equal(aod.time, xr.date_range("1991-11", periods=3, freq="MS"))


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("date,aod\n1991-01,0.1\n1991-02,O.2\n", None, r"Line 3 of .*t.csv has 'O.2'"),
        ("date,aod\n1991-01,O.1\n1991-02,0.2\n", None, "Line 2 of"),
        ("date,aod\n1991-01,0.1\n1991-02,0.1\n199I-03,0.2\n", None, "'199I-03' .* is not a date"),
        ("date,a,b\n1991-01,1,1\n1991-02,2,1\n1991-03,4 (prelim.)\n", None, r"Line 4 of .* '4 \(prelim.\)'"),
        ("t a b\n1991-01 0.1\n1991-02 1 2\n1991-03 1 2\n", None, "Line 2 of .* has 3 cells"),
        ("t a b\n1991-01 1 2\n1991-02 1 2\n1991-03 1\n", None, "Line 4 of .* has 3 cells"),
        (f"1990{TWELVE}\n1991{TWELVE}\n1992 0.5{' ' * 40}0.5\n", ["x"], "Line 3 of .* has 13 cells"),
        ("date,aod\n" + rows("{t:%Y-%m},1,234"), None, "Line 2 of .* has 2 cells"),
        ("date\taod\n" + rows("{t:%Y-%m}\t1,234"), None, "'1,234' in .* may part thousands or decimals"),
        ("date;aod\n" + rows("{t:%Y-%m};1.234"), None, "'1.234' in .* may part thousands or decimals"),
        ("date,a,b\n" + rows("{t:%Y-%m},({v}),1"), None, r"Line 2 of .* '\(0.1\)' under 'a'"),
        ("date,aod\n1/2/1991,0.1\n1/3/1991,0.2\n", None, "'1/2/1991' .* year first"),
        ("date,aod\nJan-91,0.1\n", None, "'Jan-91' .* four digits"),
        ("year,month,aod\n1991,12,0.1\n1991,13,0.2\n", None, "Line 3 of .* '13' where a month belongs"),
        (",aod\n0,0.1\n1,0.2\n2,0.3\n", None, "from 0 to 2, and nothing says what they count"),
        ("time,aod\n36514,0.1\n36544,0.2\n36575,0.3\n", None, "nothing says what they count"),
        ("site,year,aod\nA,1991,0.1\nA,1992,0.2\nB,1991,0.2\n", None, "1991 is twice in .* lines 2 and 4"),
        ("year a\n1991 1\n1992 2\nSTANDARDIZED\nyear a\n1991 3\n", None, "Line 4 of .* another table"),
        ("year,quarter,aod\n1991,3,0.1\n1991,4,0.2\n1992,1,0.3\n", None, "1991 is twice in"),
        ("year,aod\n1990,1\n1991,2\n1992 (prelim.),3\n", None, "Line 4 of"),
        ("15 Jan 1990 1\n16 Jan 1990 2\n", ["year", "aod"], "nothing says what they count"),
        ("1991 0.1\n1992 0.2\n", None, "no headings for its 1 series"),
        (f"Year {MONTHS} J-D\n1991{TWELVE} 0.5\n", ["JD"], "Did you mean 'J-D'"),
        (f"Year Oct Nov Dec {MONTHS[:35]}\n1991{TWELVE}\n", ["x"], "no column 'x'"),
        ("year global\n1991 0.1\n", ["globl"], "Did you mean 'global'"),
        ("year,a\n1991,\n", None, "holds no values"),
        ("Not found\n", None, "no lines with a time and a number"),
        ("y\0e\0", None, "not a table in UTF-8"),
    ],
)
def test_a_table_that_cannot_be_read(tmp_path, text, columns, message):
    with pytest.raises(pfi.InputError, match=message):
        opened(tmp_path, text, columns)


@pytest.mark.parametrize(
    "cells",
    [',"1,234.5"|,"−12,000"|,7', ";1.234,5|;-12.000|;7", ";1 234,5|;-12 000|;7", "\t1'234.5|\t-12'000|\t7"],
)
def test_thousands_separators(tmp_path, cells):
    lines = [f"{1991 + n}{cell}" for n, cell in enumerate(cells.split("|"))]
    assert opened(tmp_path, "\n".join([f"year{cells[0]}x", *lines])).x.values.tolist() == [1234.5, -12000, 7]


@pytest.mark.parametrize("layout", ["{t.month}/{t.day}/{t.year}", "{t:%d/%m/%Y}"])
def test_month_starts_that_a_spreadsheet_rewrote_make_a_series_only_one_way(tmp_path, layout):
    months = pd.date_range("1991", periods=30, freq="MS")
    found = opened(tmp_path, "date,x\n" + rows(layout + ",{v}", months, range(30)))
    np.testing.assert_array_equal(found.time, months)


@pytest.mark.parametrize(
    ("headings", "layout"),
    [("", "{t.year} {t.month} {t.day}"), ("year doy x\n", "{t.year} {t.dayofyear}"), ("", "{t:%Y%m%d}")],
)
def test_daily_rows(tmp_path, headings, layout):
    days = pd.date_range("1991-12-20", periods=80)
    found = opened(tmp_path, headings + rows(layout + " {v}", days, np.arange(80) / 7), ["x"])
    np.testing.assert_array_equal(found.time, days)


def test_a_short_last_row_is_kept_and_shared_headings_are_numbered(tmp_path):
    found = opened(tmp_path, "year,sst,anom,flag,anom\n1991,27,1,ok,2\n1992,28,#N/A,ok,4\n1993,29\n")
    assert list(found) == ["sst", "anom_1", "anom_2"]
    np.testing.assert_array_equal(found.to_dataarray(), [[27, 28, 29], [1, np.nan, np.nan], [2, 4, np.nan]])


def test_a_marker_is_missing_only_far_from_the_other_values_and_is_recorded(tmp_path):
    text = "year,sea_level,index\n1991,-100.2,1\n1992,-99.9,-99.9\n1993,-99.7,2\n"
    found = opened(tmp_path, text)
    np.testing.assert_array_equal(found.to_dataarray(), [[-100.2, -99.9, -99.7], [1, np.nan, 2]])
    assert [series.masked for series in found.values()] == ["nothing", "-99.9 (far outside the other values): 1 of 3"]
    assert opened(tmp_path, text, missing=[])["index"].values.tolist() == [1, -99.9, 2]


def test_twelve_months_and_their_mean_with_no_headings(tmp_path):
    values = np.random.default_rng(0).normal(size=(5, 12)).round(2)
    lines = [" ".join(map(str, [1991 + n, *row, row.mean().round(2)])) for n, row in enumerate(values)]
    np.testing.assert_array_equal(opened(tmp_path, "\n".join(lines), ["x"]).x, values.ravel())


@pytest.mark.parametrize(
    ("name", "skip", "marker", "span"),
    [
        ("nina34.data", 1, -99.99, "1950-01 to 2024-08"),
        ("nao.data", 1, -99.9, "1950-01 to 2024-09"),
        ("soi.data", 1, -99.99, "1951-01 to 2024-09"),
        ("qbo.data", 1, -999, "1948-01 to 2024-09"),
        ("gmsst.data", 1, 9999, "1948-01 to 2024-07"),
        ("ersst.v5.pdo.dat", 2, 99.99, "1854-01 to 2023-03"),
    ],
)
def test_noaa_s_rows_of_months(data, name, skip, marker, span):
    path = data / "indices" / name
    values = np.loadtxt(path, skiprows=skip, max_rows=170 if "pdo" in name else 77)[:, 1:].ravel()
    found = open_series(path, ["x"]).x
    np.testing.assert_array_equal(found, values[values != marker])
    assert times.span(found.time) == span
    assert found.masked.startswith(f"{marker:g} (")


@pytest.mark.parametrize(
    ("name", "column", "span", "first", "last"),
    [
        ("GLB.Ts+dSST.csv", "months", "1880-01 to 2022-07", -0.18, 0.9),
        ("GLB.Ts+dSST.csv", "D-N", "1881 to 2021", -0.09, 0.84),
        ("GLB.Ts+dSST.txt", "months", "1880-01 to 2026-07", -19, 123),
        ("oni.ascii.txt", "ANOM", "1950-01 to 2017-05", -1.38, 0.48),
        ("norm.nao.monthly.b5001.current.ascii", "nao", "1950-01 to 2017-08", 0.92, -1.0977),
        ("HadCRUT5.monthly.csv", "Anomaly (deg C)", "1850-01 to 2023-06", -0.67456436, 1.0509841),
        ("ERF_best_aggregates_1750-2024.csv", "CO2", "1750 to 2024", 0, 2.332456922),
    ],
)
def test_published_tables(data, name, column, span, first, last):
    found = open_series(data / "indices" / name, [column])[column]
    assert (times.span(found.time), float(found[0]), float(found[-1])) == (span, first, last)
    times.require_regular(found.time, name)


@pytest.fixture(scope="module")
def forcing(data):
    return data / "forcing/tau.line_2012.12.txt"


def test_the_giss_aerosol_series(forcing):
    aod = open_series(forcing, {"global": "AOD"}).AOD.load()
    np.testing.assert_array_equal(aod, np.loadtxt(forcing, skiprows=4)[:, 1])
    assert times.span(aod.time) == "1850-01 to 2012-09"
    assert [times.label(part.idxmax()) for part in (aod, aod.sel(time=slice("1980", None)))] == ["1884-04", "1992-02"]


def test_a_monthly_series_beside_annual_members(data, forcing):
    expected = np.loadtxt(forcing, skiprows=4)[40 * 12 : 150 * 12, 1].reshape(110, 12).mean(axis=1)
    ds = pfi.open_fields([data / "pcm-ensemble", forcing], columns={"global": "AOD"})
    assert (ds.AOD.dims, ds.TREFHT.shape) == (("time",), (8, 110, 64, 128))
    np.testing.assert_allclose(ds.AOD, expected)
    xr.testing.assert_equal(open_series(forcing, {"global": "AOD"}, like=ds[["TREFHT"]]).AOD, ds.AOD)
    two = pfi.open_fields([data / "pcm-ensemble", *(open_series(forcing, [name]) for name in ("N.Hemis", "S.Hemis"))])
    assert two.sizes == ds.sizes
    np.testing.assert_allclose((two["N.Hemis"] + two["S.Hemis"]) / 2, expected, atol=1e-4)


def test_a_series_takes_the_calendar_of_the_fields_and_only_whole_years(data, forcing):
    with pytest.warns(UserWarning, match="1860 to 2011"):
        ds = pfi.open_fields([forcing, data / "um-north-america/E1*"], variables=["air_temperature", "global"])
    assert (times.calendar(ds.time), times.span(ds.time)) == ("360_day", "1860 to 2011")
    with pytest.raises(pfi.InputError, match=r"\(1850-01 to 2012-09\) lacks some times of the fields \(1860 to 2099\)"):
        open_series(forcing, like=pfi.open_fields(data / "um-north-america/E1*"))


def test_a_gap_in_a_table_stays_a_gap(data):
    ds = pfi.open_fields(data / "cmip6-regions/CMIP6_CESM2_*.csv", variables=["world", "GIC"])
    assert (float(ds.GIC[0]), times.span(ds.time)) == (-24.103, "1850-01 to 2100-12")
    with pytest.raises(pfi.InputError, match="588 months are missing between 1900-12 and 1950-01"):
        times.require_regular(ds.time, "world")
