"""Which dimensions of a field are space, which are runs, and how large its cells are. No field is read."""

import re
from collections.abc import Hashable

import numpy as np
import xarray as xr
from cf_xarray.criteria import coordinate_criteria

from pangeo_fi.data.grid import areas
from pangeo_fi.errors import InputError

_NAMES = {
    "latitude": re.compile(r"(lat|latitude|lats|nav_lat|[tux]lat|latcell|geolat)", re.IGNORECASE),
    "longitude": re.compile(r"(lon|longitude|lons|long|nav_lon|[tux]long?|loncell|geolon)", re.IGNORECASE),
}
_AREA = re.compile(r"cell_area(_.+)?|area|areacell[aor]?|tarea", re.IGNORECASE)
_CELLS = re.compile(r"ncol|ncells|cells?|lndgrid|station|site|location|[xyij]|[rn]?(lat|lon)", re.IGNORECASE)
_VERTICAL = re.compile(
    r"[aiop]?lev(el)?s?\d*|pres(sure)?(_level)?|isobaric\w*|model_level\w*|depth\w?|height|alt(itude)?|z(_[tw])?",
    re.IGNORECASE,
)
PASCALS = {"pa": 1.0, "hpa": 100.0, "kpa": 1000.0, "mb": 100.0, "mbar": 100.0, "millibar": 100.0, "millibars": 100.0}


def cf_says(variable: xr.Variable | None, *kinds: str) -> bool:
    """Whether the attributes mark a coordinate as one of cf-xarray's `kinds`. Its accessor is too slow to ask here."""
    attrs = {} if variable is None else variable.attrs
    return any(str(attrs.get(key)) in marks for kind in kinds for key, marks in coordinate_criteria[kind].items())


def is_axis(name: Hashable, variable: xr.Variable, axis: str) -> bool:
    """Whether a variable is a "latitude" or a "longitude", by its CF attributes or else by its name."""
    attrs = variable.attrs
    if cf_says(variable, axis):
        return True
    return not str(attrs.get("standard_name")).startswith("grid_") and bool(_NAMES[axis].fullmatch(str(name)))


def is_vertical(name: Hashable, variable: xr.Variable | None) -> bool:
    """Whether a dimension, whose coordinate is `variable`, runs up or down."""
    attrs = {} if variable is None else variable.attrs
    by_attrs = cf_says(variable, "Z", "vertical") or str(attrs.get("units")).lower() in PASCALS
    return by_attrs or bool(_VERTICAL.fullmatch(str(name)))


def is_area(name: Hashable, variable: xr.Variable) -> bool:
    return variable.attrs.get("standard_name") == "cell_area" or bool(_AREA.fullmatch(str(name)))


def axis_name(da: xr.DataArray | xr.Dataset, axis: str) -> str | None:
    """The name of the "latitude" or "longitude" coordinate. Of several, a dimension or the one the field names."""
    coords = da.coords.variables
    found = [str(name) for name, coord in coords.items() if coord.ndim and is_axis(name, coord, axis)]
    named = str(da.encoding.get("coordinates") or da.attrs.get("coordinates", "")).split()
    return min(found, key=lambda name: (name not in da.dims, name not in named), default=None)


def latitude(da: xr.DataArray) -> xr.DataArray | None:
    """The latitudes of the cells, over one or all of the space dimensions."""
    return da.coords[name] if (name := axis_name(da, "latitude")) else None


def longitude(da: xr.DataArray) -> xr.DataArray | None:
    """The longitudes of the cells, over one or all of the space dimensions."""
    return da.coords[name] if (name := axis_name(da, "longitude")) else None


def space_dims(da: xr.DataArray) -> tuple[str, ...]:
    """The dimensions that the horizontal coordinates span, in the field's order. A series has none."""
    coords = da.coords.variables
    located = [name for axis in _NAMES if (name := axis_name(da, axis))]
    spanned = {dim for name in located for dim in coords[name].dims} - {"time", "year"}
    return tuple(
        str(dim)
        for dim in da.dims
        if dim in spanned or is_region(dim) or (len(located) < 2 and _is_horizontal(dim, coords.get(dim)))
    )


def is_region(dim: Hashable) -> bool:
    return str(dim).partition("_")[0] == "region"


def _is_horizontal(dim: Hashable, coord: xr.Variable | None) -> bool:
    return bool(_CELLS.fullmatch(str(dim))) or cf_says(coord, "X", "Y")


def vertical_dims(da: xr.DataArray) -> tuple[str, ...]:
    return tuple(str(dim) for dim in da.dims if is_vertical(dim, da.coords.variables.get(dim)))


def run_dims(da: xr.DataArray) -> tuple[str, ...]:
    """The dimensions that hold independent runs: all but time and space. Levels are never runs."""
    for dim in vertical_dims(da):
        raise InputError(
            f"{da.name or 'The field'} has the vertical dimension {dim!r}, with levels {list_levels(da[dim])}. Choose "
            f"one with `level=` when you open the data, or with `.sel({dim}=...)`."
        )
    taken = {"time", "year", *space_dims(da)}
    return tuple(str(dim) for dim in da.dims if dim not in taken)


def list_levels(levels: xr.DataArray) -> str:
    listed = ", ".join(f"{value:g}" if levels.dtype.kind in "iuf" else str(value) for value in np.ravel(levels))
    return f"{listed} {levels.attrs.get('units', '')}".strip()


def cell_area(da: xr.DataArray) -> xr.DataArray:
    """Relative areas over the space dimensions: the field's area coordinate, else from the spacing of its cells.

    An evenly spaced grid gives cos(latitude). Cells with no position (regions) weigh the same.
    """
    dims = space_dims(da)
    coords = {name: coord for name, coord in da.coords.variables.items() if coord.ndim and set(coord.dims) <= set(dims)}
    given = [coord for name, coord in coords.items() if is_area(name, coord) and coord.ndim == len(dims)]
    area = given[0] if given else _area_from_spacing(da, dims)
    values = np.nan_to_num(area.set_dims({dim: da.sizes[dim] for dim in dims}).transpose(*dims).values.astype(float))
    indexes = {dim: da.xindexes[dim] for dim in dims if dim in da.xindexes and dim in coords}
    labels = xr.Coordinates({dim: coords[dim] for dim in indexes}, indexes=indexes)
    return xr.DataArray(values, labels, dims, name="cell_area")


def _area_from_spacing(da: xr.DataArray, dims: tuple[str, ...]) -> xr.Variable:
    lat, lon = (da.coords.variables.get(axis_name(da, axis)) for axis in _NAMES)
    if lat is None or any(map(is_region, dims)):
        return xr.Variable((), 1.0)
    if lon is None or lat.dims != lon.dims:
        if lat.ndim > 1:
            return xr.Variable(lat.dims, np.cos(np.deg2rad(lat.values.astype(float))).clip(0))
        rows = areas.lat_weights(lat.values.astype(float))
        if lon is None or lon.ndim > 1:
            return xr.Variable(lat.dims, rows)
        return xr.Variable(lat.dims + lon.dims, np.outer(rows, areas.lon_weights(lon.values.astype(float))))
    measure = areas.scattered_areas if lat.ndim == 1 else areas.curvilinear_areas
    return xr.Variable(lat.dims, measure(lat.values, lon.values))


def field_names(ds: xr.Dataset) -> list[str]:
    """The data variables that are fields or series: not bounds, positions, areas or a model's bookkeeping."""
    variables = ds.variables
    described = {
        name
        for attrs in (ds.attrs, *(own for v in variables.values() for own in (v.attrs, v.encoding)))
        for key in ("bounds", "climatology", "grid_mapping", "coordinates")
        for name in str(attrs.get(key, "")).split()
    }
    return [
        str(name)
        for name in ds.data_vars
        if name not in described and not _BOOKKEEPING.fullmatch(str(name)) and _is_field(name, variables[name])
    ]


_BOOKKEEPING = re.compile(
    r".*_(bnds|bounds?)|vertices_.*|gw|hy[ab][im]|w_stag|nlon|wnummax|m?c?date(sec)?|mcsec|n[ds]cur|md?s?cur|nsteph?"
)


def _is_field(name: Hashable, variable: xr.Variable) -> bool:
    if variable.dtype.kind not in "iuf" or not variable.ndim or is_area(name, variable):
        return False
    return not any(is_axis(name, variable, axis) for axis in _NAMES)
