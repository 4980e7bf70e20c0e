"""Time in any calendar, and maps on any grid."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import pangeo_fi as pfi
from pangeo_fi.plot.drawing.geography import draw_map
from pangeo_fi.plot.drawing.timeline import Timeline
from tests.plot.reading import assert_fits, events, mesh


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day", "julian", "all_leap"])
@pytest.mark.parametrize("year", [1, 1990, 2290])
def test_months_fall_at_the_same_places_in_any_calendar_and_century(result, calendar, year):
    time = xr.date_range(f"{year:04}-01-01", periods=result.time.size, freq="MS", calendar=calendar)
    figure = pfi.plot.importance(result.assign_coords(time=time), features="AOD", event=[f"{year + 1:04}-07", "9999"])
    (ax,) = figure.axes
    assert_allclose(ax.lines[1].get_xdata(), year + np.arange(time.size) / 12)
    assert events(ax) == [year + 1.5]


def test_an_idealised_run_counts_days():
    time = pfi.simulate_hswv(None).time[4:]
    timeline = Timeline(time)
    assert timeline.label == "Days since 0001-01-01"
    assert_allclose(timeline(time), np.arange(8, 1200, 2))
    assert timeline.place("0001-06-29") == timeline.place(179) == 179


def test_a_short_series_is_labelled_in_months(result):
    figure = pfi.plot.importance(result.sel(time="1991"), features="AOD")
    assert_fits(figure)
    assert {"1991-01", "1991-07"} <= {label.get_text() for label in figure.axes[0].get_xticklabels()}


def shown(image, lon, lat):
    """The value that a map shows at a place."""
    corners = image.get_coordinates()
    return image.get_array()[np.searchsorted(corners[:, 0, 1], lat) - 1, np.searchsorted(corners[0, :, 0], lon) - 1]


@pytest.mark.parametrize("grid", ["regular", "reordered", "curvilinear", "unstructured"])
def test_a_value_is_drawn_at_its_place_on_any_grid(grid):
    axes = xr.Dataset(coords={"lat": np.arange(-88, 90, 4.0), "lon": np.arange(0, 360, 4.0)})
    field = np.sin(np.radians(axes.lat)) + np.sin(np.radians(axes.lon))
    lat, lon = (values.values for values in xr.broadcast(axes.lat, axes.lon))
    field = {
        "regular": field,
        "reordered": field.T.isel(lat=slice(None, None, -1)).roll(lon=7, roll_coords=True),
        "curvilinear": xr.DataArray(field.values, {"lat": (("j", "i"), lat), "lon": (("j", "i"), lon)}, ("j", "i")),
        "unstructured": xr.DataArray(
            field.values.ravel(), {"lat": ("ncol", lat.ravel()), "lon": ("ncol", lon.ravel())}, "ncol"
        ),
    }[grid]
    image = draw_map(plt.gca(), field)
    for x, y in [(-100, 40), (30, -60), (170, 5)]:
        assert shown(image, x, y) == pytest.approx(np.sin(np.radians([x, y])).sum(), abs=0.08)


@pytest.mark.parametrize(
    ("lon", "extent", "cape"), [([170, -170, -150], (160, 220), (204.3, 19)), ([350, 10, 30], (-20, 40), (20, -34.8))]
)
def test_a_region_stays_in_one_piece_with_its_coasts(lon, extent, cape):
    ax = plt.gca()
    draw_map(ax, xr.DataArray([[1.0, 2, 3]] * 2, {"lat": [-20, 20], "lon": lon}))
    assert ax.get_xlim() == extent
    assert_allclose(mesh(ax).get_array()[0], [1, 2, 3])
    assert np.nanmin(np.hypot(*(ax.lines[0].get_xydata() - cape).T)) < 1.5  # Hawaii, and Cape Agulhas


def test_regions_without_a_place_are_bars():
    ax = plt.gca()
    draw_map(ax, xr.DataArray([1.0, -2.0], {"region": ["NEU", "SAH"]}))
    assert [bar.get_height() for bar in ax.patches] == [1, -2]
    assert [label.get_text() for label in ax.get_xticklabels()] == ["NEU", "SAH"]
