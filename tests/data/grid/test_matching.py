import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import pangeo_fi as pfi
from pangeo_fi.data.grid.matching import at_cells_of, on_grid_of
from tests.samples import field

FIELD = field(np.random.default_rng(0).standard_normal((24, 5, 8)))


@given(st.permutations(range(5)), st.permutations(range(8)), st.sampled_from([0, -180, -360]), st.floats(-0.005, 0.005))
def test_cells_are_found_in_any_order_from_any_meridian_and_rounded(rows, columns, west, error):
    other = FIELD.isel(lat=list(rows), lon=list(columns))
    other = other.assign_coords(lat=other.lat + error, lon=(other.lon - west) % 360 + west + error)
    xr.testing.assert_identical(on_grid_of(other, FIELD), FIELD)
    part = FIELD.isel(lat=[3, 1], lon=slice(2, 7))
    xr.testing.assert_identical(at_cells_of(part, other, "It"), part)
    assert on_grid_of(other, part) is None


def test_a_baseline_may_count_longitude_from_the_date_line():
    baseline = FIELD.assign_coords(lon=(FIELD.lon + 180) % 360 - 180).sortby("lon")
    xr.testing.assert_allclose(pfi.anomalies(FIELD, baseline), pfi.anomalies(FIELD))


def test_regions_match_by_name_and_cells_by_position():
    regions = xr.DataArray([1.0, 2, 3], {"region": ["b", "c", "a"]})
    xr.testing.assert_identical(on_grid_of(regions.sortby("region"), regions), regions)
    cells = xr.DataArray([1.0, 2], {"ncol": [1, 2], "lat": ("ncol", [0.0, 10]), "lon": ("ncol", [350.0, 20])}, "ncol")
    xr.testing.assert_identical(
        on_grid_of(cells.assign_coords(ncol=[0, 1], lon=cells.lon.variable - 360), cells), cells
    )
    assert on_grid_of(cells.assign_coords(lat=cells.lat + 1), cells) is None


@pytest.mark.parametrize(
    "other",
    [
        FIELD.assign_coords(lon=FIELD.lon + 0.01),
        FIELD.assign_coords(lat=FIELD.lat + 360),
        FIELD.isel(lat=slice(1, None)),
        FIELD.isel(lat=slice(0)),
        FIELD.assign_coords(lat=list("abcde")),
        FIELD.rename(lat="latitude"),
    ],
)
def test_other_cells_are_refused(other):
    assert on_grid_of(other, FIELD) is None
    with pytest.raises(
        pfi.InputError, match=r"It is not on the grid of v: .* against 5 lat × 8 lon, starting at -72, 0"
    ):
        at_cells_of(FIELD, other, "It")
