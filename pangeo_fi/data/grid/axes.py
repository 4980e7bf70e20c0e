"""Which dimensions of a field are space, levels and runs, and which variables are fields. No field is read."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr
from cf_xarray.criteria import coordinate_criteria

from pangeo_fi.data.cf.labels import EXPERIMENT, MEMBER, MODEL
from pangeo_fi.data.grid import areas
from pangeo_fi.errors import InputError

AXES = ("latitude", "longitude")
PASCALS = {"pa": 1.0, "hpa": 100.0, "kpa": 1000.0, "mb": 100.0, "mbar": 100.0, "millibar": 100.0, "millibars": 100.0}
NOT_SPACE = frozenset({"time", "year", *MODEL, *EXPERIMENT, *MEMBER, "run"})


def _any_of(*names: str) -> re.Pattern[str]:
    return re.compile("|".join(names), re.IGNORECASE)


# The names to go by where a file has no CF attributes.
POSITION_NAMES = {
    "latitude": _any_of("lats?", "latitude", "nav_lat", "[tux]lat", "latcell", "geolat"),
    "longitude": _any_of("lons?", "long", "longitude", "nav_lon", "[tux]long?", "loncell", "geolon"),
}
_ROTATED_NAMES = {"latitude": _any_of("rlat", "grid_latitude"), "longitude": _any_of("rlon", "grid_longitude")}
_AREA_NAMES = _any_of("cell_area(_.+)?", "area", "areacell[aor]?", "tarea")
_HORIZONTAL_NAMES = _any_of(
    *("ncol", "ncells", "cells?", "lndgrid", "station", "site", "location", "n?[xyij]", "[rn]?(lat|lon)"),
    *("(grid_)?(latitude|longitude)", "(south_north|west_east)(_stag)?"),
)
_VERTICAL_NAMES = _any_of(
    *(r"[aiopz]?lev(el)?s?\d*", "pres(sure)?(_level)?", r"isobaric\w*", r"model_level\w*", r"depth\w?", "height"),
    *("alt(itude)?", "z(_[tw])?", "(bottom_top|soil_layers)(_stag)?", "nvertlevels", "s_rho", "st_ocean", "pfull"),
)
_BOOKKEEPING_NAMES = re.compile(
    r".*_(bnds|bounds?)|vertices_.*|gw|hy[ab][im]|w_stag|nlon|wnummax"
    r"|m?c?date(sec)?|mcsec|n[ds]cur|md?s?cur|nsteph?|XTIME|ITIMESTEP"
)
_LENGTH_UNITS = _any_of("k?m", "(kilo)?met(er|re)s?")


def cf_says(variable: xr.Variable | None, *kinds: str) -> bool:
    """Whether the attributes mark a coordinate as one of cf-xarray's `kinds`. Its accessor is too slow to ask here."""
    if variable is None:
        return False
    for kind in kinds:
        for attribute, values in coordinate_criteria[kind].items():
            if str(variable.attrs.get(attribute)) in values:
                return True
    return False


def is_rotated(name: Hashable, variable: xr.Variable, axis: str) -> bool:
    """Whether a variable is the "latitude" or "longitude" of a grid whose pole has been moved."""
    standard_name = str(variable.attrs.get("standard_name"))
    if standard_name.startswith("grid_"):
        return standard_name == f"grid_{axis}"
    long_name = str(variable.attrs.get("long_name")).lower()
    return bool(_ROTATED_NAMES[axis].fullmatch(str(name))) or ("rotated" in long_name and axis in long_name)


def is_axis(name: Hashable, variable: xr.Variable, axis: str) -> bool:
    """Whether a variable is a true "latitude" or "longitude", by its CF attributes or else by its name."""
    if not (cf_says(variable, axis) or POSITION_NAMES[axis].fullmatch(str(name))):
        return False
    standard_name = str(variable.attrs.get("standard_name"))
    if standard_name.startswith("projection_") or _LENGTH_UNITS.fullmatch(str(variable.attrs.get("units"))):
        return False
    return not (variable.ndim == 1 and is_rotated(name, variable, axis))


def are_distances(latitudes: np.ndarray, longitudes: np.ndarray) -> bool:
    """Whether two axes that are called latitude and longitude hold numbers too large for any angle."""
    if latitudes.ndim != longitudes.ndim:
        return False
    return any(np.unique(values[np.abs(values) > 1000]).size > 1 for values in (latitudes, longitudes))


def is_vertical(name: Hashable, variable: xr.Variable | None) -> bool:
    """Whether a dimension, whose coordinate is `variable`, runs up or down."""
    if _VERTICAL_NAMES.fullmatch(str(name)) or cf_says(variable, "Z", "vertical"):
        return True
    return variable is not None and str(variable.attrs.get("units")).lower() in PASCALS


def is_horizontal(dim: Hashable, coord: xr.Variable | None = None) -> bool:
    """Whether a dimension counts cells, going by its own name and coordinate."""
    return bool(_HORIZONTAL_NAMES.fullmatch(str(dim))) or cf_says(coord, "X", "Y")


def is_region(dim: Hashable) -> bool:
    return str(dim).partition("_")[0] == "region"


def is_area(name: Hashable, variable: xr.Variable) -> bool:
    return variable.attrs.get("standard_name") == "cell_area" or bool(_AREA_NAMES.fullmatch(str(name)))


def named_coordinates(field: xr.DataArray | xr.Dataset | xr.Variable) -> list[str]:
    """The names in a field's `coordinates` attribute, which xarray may have moved to its encoding."""
    return str(field.attrs.get("coordinates") or field.encoding.get("coordinates") or "").split()


def axis_name(da: xr.DataArray | xr.Dataset, axis: str) -> str | None:
    """The name of the "latitude" or "longitude" coordinate. Of several, a dimension or the one the field names."""
    found = [str(name) for name, coord in da.coords.variables.items() if coord.ndim and is_axis(name, coord, axis)]
    named = named_coordinates(da)
    return max(found, key=lambda name: (name in da.dims, name in named), default=None)


def latitude(da: xr.DataArray) -> xr.DataArray | None:
    """The latitudes of the cells, over one or all of the space dimensions."""
    return da.coords[name] if (name := axis_name(da, "latitude")) else None


def longitude(da: xr.DataArray) -> xr.DataArray | None:
    """The longitudes of the cells, over one or all of the space dimensions."""
    return da.coords[name] if (name := axis_name(da, "longitude")) else None


def space_dims(da: xr.DataArray) -> tuple[str, ...]:
    """The dimensions that the cells' positions, or else their areas, span, in the field's order. A series has none."""
    coords = da.coords.variables
    positions = [name for axis in AXES if (name := axis_name(da, axis))]
    spanned = {dim for name in positions for dim in coords[name].dims} - {"time", "year"}
    if not positions:
        with_area = {dim for name, coord in coords.items() if is_area(name, coord) for dim in coord.dims}
        spanned = {dim for dim in with_area - NOT_SPACE if not is_vertical(dim, coords.get(dim))}
    if len(positions) < 2:
        spanned |= {dim for dim in da.dims if is_horizontal(dim, coords.get(dim))}
    return tuple(str(dim) for dim in da.dims if dim in spanned or is_region(dim))


def space_coords(da: xr.DataArray) -> dict[Any, xr.Variable]:
    """The coordinates that vary over space alone."""
    dims = set(space_dims(da))
    return {name: coord for name, coord in da.coords.variables.items() if coord.ndim and set(coord.dims) <= dims}


def vertical_dims(da: xr.DataArray) -> tuple[str, ...]:
    return tuple(str(dim) for dim in da.dims if is_vertical(dim, da.coords.variables.get(dim)))


def run_dims(da: xr.DataArray) -> tuple[str, ...]:
    """The dimensions that hold independent runs: all but time and space. Levels are never runs."""
    if vertical := vertical_dims(da):
        dim = vertical[0]
        raise InputError(
            f"{da.name or 'The field'} has the vertical dimension {dim!r}, with levels {list_levels(da[dim])}. Choose "
            f"one with `level=` when you open the data, or with `.sel({dim}=...)`."
        )
    taken = {"time", "year", *space_dims(da)}
    return tuple(str(dim) for dim in da.dims if dim not in taken)


def list_levels(levels: xr.DataArray) -> str:
    """The values of a coordinate and their units, for messages."""
    are_numbers = levels.dtype.kind in "iuf"
    listed = ", ".join(f"{value:g}" if are_numbers else str(value) for value in np.ravel(levels))
    return f"{listed} {levels.attrs.get('units', '')}".strip()


def cell_area(da: xr.DataArray) -> xr.DataArray:
    """Relative areas over the space dimensions: the field's area coordinate, else from the spacing of its cells.

    An evenly spaced grid gives cos(latitude). Cells with no position (regions) weigh the same. A cell that repeats
    another across the grid's seam has no area, so that it counts once.
    """
    dims = space_dims(da)
    sizes = {dim: da.sizes[dim] for dim in dims}
    coords = space_coords(da)
    lat, lon = (coords.get(axis_name(da, axis)) for axis in AXES)
    given = [coord for name, coord in coords.items() if is_area(name, coord) and coord.ndim == len(dims)]
    if given:
        area = given[0]
    elif any(map(is_region, dims)):
        area = xr.Variable((), 1.0)
    elif lat is None:
        area = _area_on_own_axes(coords)
    else:
        area = _area_from_spacing(lat, lon, str(da.name or "the field"))
    values = np.nan_to_num(area.set_dims(sizes).transpose(*dims).values.astype(float))
    if lat is not None and lon is not None and (repeats := _repeats(lat, lon)) is not None:
        values[repeats.set_dims(sizes).transpose(*dims).values] = 0
    indexes = {dim: da.xindexes[dim] for dim in dims if dim in da.xindexes and dim in coords}
    labels = xr.Coordinates({dim: coords[dim] for dim in indexes}, indexes=indexes)
    return xr.DataArray(values, labels, dims, name="cell_area")


def _area_on_own_axes(coords: Mapping[Any, xr.Variable]) -> xr.Variable:
    """For cells with no true positions: on the sphere if the axes are rotated, and on a plane if they are distances."""
    area = xr.Variable((), 1.0)
    for name, coord in coords.items():
        if coord.dims != (name,) or coord.dtype.kind not in "iuf":
            continue
        values = coord.values.astype(float)
        if is_rotated(name, coord, "latitude"):
            area = area * xr.Variable(name, areas.lat_weights(values))
        elif is_rotated(name, coord, "longitude"):
            area = area * xr.Variable(name, areas.lon_weights(values))
        elif _LENGTH_UNITS.fullmatch(str(coord.attrs.get("units"))):
            area = area * xr.Variable(name, areas.widths(values))
    return area


def _area_from_spacing(lat: xr.Variable, lon: xr.Variable | None, what: str) -> xr.Variable:
    latitudes = lat.values.astype(float)
    if lon is not None and lat.dims != lon.dims and are_distances(latitudes, lon.values):
        return xr.Variable(lat.dims + lon.dims, np.outer(areas.widths(latitudes), areas.widths(lon.values)))
    if (np.abs(latitudes) > 90.5).any():
        raise InputError(
            f"The latitudes of {what} run from {np.nanmin(latitudes):g} to {np.nanmax(latitudes):g}, so they are not "
            'degrees north. Correct them or, if they are distances on a projected grid, give them units such as "km".'
        )
    if lon is not None and lat.dims == lon.dims:
        measure = areas.scattered_areas if lat.ndim == 1 else areas.curvilinear_areas
        return xr.Variable(lat.dims, measure(lat.values, lon.values))
    if lat.ndim > 1:
        return xr.Variable(lat.dims, areas.cosines(latitudes))
    rows = areas.lat_weights(latitudes)
    if lon is None or lon.ndim > 1:
        return xr.Variable(lat.dims, rows)
    return xr.Variable(lat.dims + lon.dims, np.outer(rows, areas.lon_weights(lon.values.astype(float))))


def _repeats(lat: xr.Variable, lon: xr.Variable) -> xr.Variable | None:
    """Which cells repeat another, on the grids that can have a seam."""
    if lon.ndim == 1 and lat.dims != lon.dims:
        if are_distances(lat.values, lon.values):
            return None
        return xr.Variable(lon.dims, areas.repeated_columns(lon.values))
    if lat.ndim == 2 and lat.dims == lon.dims:
        return xr.Variable(lat.dims, areas.halo_cells(lat.values, lon.values))
    return None


def field_names(ds: xr.Dataset) -> list[str]:
    """The data variables that are fields or series: not bounds, positions, areas or a model's bookkeeping."""
    all_attrs = [ds.attrs]
    for variable in ds.variables.values():
        all_attrs += [variable.attrs, variable.encoding]
    describing: set[str] = set()
    for attrs in all_attrs:
        for key in ("bounds", "climatology", "grid_mapping", "coordinates", "cell_measures"):
            describing.update(str(attrs.get(key, "")).split())
    return [str(name) for name in ds.data_vars if name not in describing and _is_field(name, ds.variables[name])]


def _is_field(name: Hashable, variable: xr.Variable) -> bool:
    if variable.dtype.kind not in "iuf" or not variable.ndim or _BOOKKEEPING_NAMES.fullmatch(str(name)):
        return False
    is_time_stamp = variable.ndim == 1 and " since " in str(variable.attrs.get("units"))
    is_position = any(is_axis(name, variable, axis) for axis in AXES)
    return not (is_time_stamp or is_position or is_area(name, variable))
