import numpy as np
import pytest
import xarray as xr

import pangeo_fi as pfi
from pangeo_fi.data.cf import times
from pangeo_fi.data.files.tables import open_series

FORMS = {
    "dates": "date,aod\n1991-11-15,0.1\n1991-12-15,0.2\n1992-01-15,0.3\n",
    "windows": "\ufeffdate,aod\r\n1991-11,0.1\r\n1991-12,0.2\r\n1992-01,0.3\r\n,\r\n",
    "decimal commas": "date;aod\n1991-11-30;0,1\n1991-12-31;0,2\n1992-01-31;0,3",
    "quoted": '# 2012 version\n"date","aod"\n"1991-11",0.1\n# a note\n"1991-12",0.2\n"1992-01",3e-1\n',
    "pandas": ",aod\n1991-11-01 00:00:00,0.1\n1991-12-01 00:00:00,0.2\n1992-01-01 00:00:00,0.3\n",
    "tabs, newest first": "time\taod\n199201\t0.3\n199112\t0.2\n199111\t0.1\n",
    "middle of the month": "Title\n-----\n\nyear aod\n1991.875 0.1\n1991.958 0.2\n1992.042 0.3\nSource: me\n",
    "start of the month": "# year aod\n1991.833 0.1\n1991.917 0.2\n1992.000 0.3\n",
    "year and month": "year month aod\n1991 10 -999\n1991 11 0.1\n1991 12 0.2\n1992 1 0.3\n1992 2 NA\n",
    "a row a year": f" 1991 1992\n1991{' -99.99' * 10} 0.1 0.2\n1992 0.3{' -99.99' * 11}\n -99.99\nAn index\n",
    "months as headings": f"Year Jan{' M' * 11}\n1991{' ***' * 10} 0.1 0.2\n1992 0.3\n",
}


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_series(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    aod = open_series(tmp_path / "t.csv", ["aod"]).aod
    assert aod.values.tolist() == [0.1, 0.2, 0.3]
    np.testing.assert_array_equal(aod.time, xr.date_range("1991-11", periods=3, freq="MS"))


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("date,aod\n1991-01,0.1\n1991-02,O.2\n", None, r"Line 3 of .*t.csv has 'O.2'"),
        ("date,aod\n1991-01,O.1\n1991-02,0.2\n", None, "Line 2 of"),
        ("t a b\n1991-01 0.1\n1991-02 1 2\n1991-03 1 2\n", None, "Line 2 of .* a time and 2 values"),
        ("date,aod\n1/2/1991,0.1\n1/3/1991,0.2\n", None, "'1/2/1991' .* year first"),
        ("date,aod\nJan-91,0.1\n", None, "no lines that start with a time"),
        ("date,aod\n1991-01,0.1\n1991-01,0.2\n1991-02,0.2\n", None, "1991-01 is twice in"),
        ("1991 0.1\n1992 0.2\n", None, "no headings for its 1 series"),
        ("year global\n1991 0.1\n", ["globl"], "Did you mean 'global'"),
        ("year,a\n1991,\n", None, "holds no values"),
        ("y\0e\0", None, "not a table in UTF-8"),
    ],
)
def test_a_table_that_cannot_be_read(tmp_path, text, columns, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(pfi.InputError, match=message):
        open_series(tmp_path / "t.csv", columns)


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
