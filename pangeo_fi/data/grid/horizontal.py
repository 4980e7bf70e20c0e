"""Finding where a field's cells are and how large, and giving these the names `lat`, `lon` and `cell_area`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import dask.array
import numpy as np
import xarray as xr

from pangeo_fi.data.cf.values import lazy_field, read_coordinate
from pangeo_fi.data.grid import areas
from pangeo_fi.data.grid import axes as grid

Variables = Mapping[Any, xr.Variable]

ATTRS = {
    "lat": {"standard_name": "latitude", "units": "degrees_north"},
    "lon": {"standard_name": "longitude", "units": "degrees_east"},
    "cell_area": {"standard_name": "cell_area"},
}

# What a dimension that is called `lat` or `lon` becomes if it is rotated, projected, or only counts cells.
_OTHER_NAMES = {"latitude": ("rlat", "y", "j"), "longitude": ("rlon", "x", "i")}


class Cells(NamedTuple):
    """The horizontal coordinates of a field."""

    coords: dict[Any, xr.Variable]
    """Those of `lat`, `lon` and `cell_area` that are known, over the file's own dimensions."""
    replaced: set[Any]
    """The file's variables that these stand for."""
    new_dims: dict[Any, str]
    """The dimensions that take another name."""


class _Position(NamedTuple):
    """The latitudes or the longitudes of the cells."""

    centres: xr.Variable
    bounds: xr.Variable | None
    """As stored and not yet read, with the corners along the last dimension."""
    degrees_per_unit: float

    def read_bounds(self) -> np.ndarray:
        assert self.bounds is not None
        return read_coordinate(self.bounds) * self.degrees_per_unit


def cells_of(field: xr.Variable, variables: Variables) -> Cells:
    """The positions and areas of a field's cells, from the other `variables` of its file."""
    on_cells = {
        name: variable
        for name, variable in variables.items()
        if variable.dtype.kind in "iuf" and set(variable.dims) - {"time"} and set(variable.dims) <= set(field.dims)
    }
    found, replaced = _positions(field, on_cells, variables)
    if found.keys() == {"lat", "lon"} and grid.are_distances(found["lat"].centres.values, found["lon"].centres.values):
        found, replaced = {}, set()
    coords = {name: position.centres for name, position in found.items()}
    if not coords:
        coords = _from_rotated_pole(field, on_cells, variables)

    area, area_names = _given_area(field, on_cells, coords)
    if area is None:
        area = _area_from_bounds(found.get("lat"), found.get("lon"))
    if area is not None:
        coords["cell_area"] = area
    return Cells(coords, replaced | area_names, _new_dims(field, on_cells, coords, replaced))


def _positions(field: xr.Variable, on_cells: Variables, variables: Variables) -> tuple[dict[str, _Position], set[Any]]:
    named = grid.named_coordinates(field)
    found, replaced = {}, set()
    for short_name, axis in zip(("lat", "lon"), grid.AXES, strict=True):
        candidates = [name for name, variable in on_cells.items() if grid.is_axis(name, variable, axis)]
        if not candidates:
            continue
        replaced.update(candidates)
        best = max(candidates, key=lambda name: (name in field.dims, name in named))
        stored = on_cells[best].isel(time=0, missing_dims="ignore")  # WRF repeats its positions at every time
        degrees_per_unit = 180 / np.pi if str(stored.attrs.get("units")).startswith("rad") else 1
        values = read_coordinate(stored) * degrees_per_unit
        if values.size > 1 and (values == values.flat[0]).all():  # left over from a zonal mean
            continue
        centres = xr.Variable(stored.dims, values, ATTRS[short_name])
        found[short_name] = _Position(centres, _bounds_of(stored, variables), degrees_per_unit)
    return found, replaced


def _bounds_of(centres: xr.Variable, variables: Variables) -> xr.Variable | None:
    bounds = variables.get(centres.attrs.get("bounds") or centres.encoding.get("bounds"))
    if bounds is None or not set(centres.dims) < set(bounds.dims):
        return None
    bounds = bounds.isel(time=0, missing_dims="ignore").transpose(*centres.dims, ...)
    return bounds if bounds.ndim == centres.ndim + 1 else None


def _from_rotated_pole(field: xr.Variable, on_cells: Variables, variables: Variables) -> dict[Any, xr.Variable]:
    """True positions and areas for a rotated grid that gives only its own axes and its pole; otherwise nothing."""
    mapping = variables.get(field.attrs.get("grid_mapping") or field.encoding.get("grid_mapping"))
    pole = {} if mapping is None else mapping.attrs
    if "grid_north_pole_latitude" not in pole or float(pole.get("north_pole_grid_longitude", 0)):
        return {}
    axes = []
    for axis, letter in zip(grid.AXES, "YX", strict=True):
        for name, variable in on_cells.items():
            is_this_axis = grid.is_rotated(name, variable, axis) or grid.cf_says(variable, letter)
            if variable.dims == (name,) and (is_this_axis or name == letter.lower()):
                axes.append(variable)
    if len(axes) != 2:
        return {}
    rows, columns = (read_coordinate(axis) for axis in axes)
    pole_position = (float(pole[f"grid_north_pole_{axis}"]) for axis in grid.AXES)
    lat, lon = areas.unrotated(*np.meshgrid(rows, columns, indexing="ij"), *pole_position)
    values = {"lat": lat, "lon": lon, "cell_area": np.outer(areas.lat_weights(rows), areas.lon_weights(columns))}
    return {name: xr.Variable(axes[0].dims + axes[1].dims, values[name], ATTRS[name]) for name in values}


def _given_area(field: xr.Variable, on_cells: Variables, coords: Variables) -> tuple[xr.Variable | None, set[Any]]:
    """The areas that the file gives, if they are sound, and the names of all its variables of areas."""
    cell_measures = str(field.attrs.get("cell_measures") or field.encoding.get("cell_measures"))
    declared = cell_measures.partition("area:")[2].split()[:1]
    dims = tuple(dict.fromkeys(dim for coord in coords.values() for dim in coord.dims))
    names = [
        name
        for name, variable in on_cells.items()
        if (grid.is_area(name, variable) or name in declared) and set(dims) <= set(variable.dims)
    ]
    if not names:
        return None, set()
    name = max(names, key=lambda name: name in declared)
    stored = on_cells[name]
    if not dims:  # with no positions, the areas themselves show which dimensions are space
        dims = tuple(d for d in stored.dims if d not in grid.NOT_SPACE and not grid.is_vertical(d, on_cells.get(d)))
    stored = stored.isel({dim: 0 for dim in stored.dims if dim not in dims}).transpose(*dims)
    values = np.nan_to_num(read_coordinate(stored))
    is_trusted = name in declared or name.startswith("cell_area")
    if not dims or (not is_trusted and _is_left_over(values, coords)):
        return None, set(names)
    return xr.Variable(dims, values, ATTRS["cell_area"]), set(names)


def _is_left_over(area: np.ndarray, coords: Variables) -> bool:
    """Whether these are the areas of an earlier grid, interpolated along with the fields when they were regridded."""
    if not area.any():
        return True
    if len(_regular_dims(coords)) < 2:
        return False
    expected = np.outer(areas.lat_weights(coords["lat"].values), areas.lon_weights(coords["lon"].values))
    ratio = area[area > 0] / expected[area > 0].clip(1e-12)
    fits = np.abs(ratio / np.median(ratio) - 1) < 0.05
    return fits.mean() < 0.6


def _area_from_bounds(lat: _Position | None, lon: _Position | None) -> xr.Variable | None:
    if lat is None or lat.bounds is None:
        return None
    if lon is not None and lat.centres.dims == lon.centres.dims:
        return _area_from_corners(lat, lon)
    if lat.centres.ndim > 1 or (lon is not None and lon.centres.ndim > 1):
        return None
    rows = areas.band_areas(lat.read_bounds())
    if not (rows > 0).all():
        return None
    if lon is None:
        return xr.Variable(lat.centres.dims, rows, ATTRS["cell_area"])
    # Where the seam's column comes twice, each copy may have been given half of its width.
    if lon.bounds is None or areas.repeated_columns(lon.centres.values).any():
        columns = areas.lon_weights(lon.centres.values)
    else:
        degrees = np.abs(np.diff(lon.read_bounds())[:, 0])
        across_seam = (degrees > 180) & (degrees < 360)
        columns = np.deg2rad(np.where(across_seam, 360 - degrees, degrees))
        if not (columns > 0).all():
            return None
    return xr.Variable(lat.centres.dims + lon.centres.dims, np.outer(rows, columns), ATTRS["cell_area"])


def _area_from_corners(lat: _Position, lon: _Position) -> xr.Variable | None:
    """Lazy, since of a run's many files only the first is asked for its areas."""
    corners = []
    for position in (lat, lon):
        if position.bounds is None or position.bounds.shape[-1] < 3:
            return None
        stored = lazy_field(position.bounds, "the cells' corners", "the grid", missing=[-999, -9999, 1e20])
        corners.append(stored.data * position.degrees_per_unit)
    values = dask.array.apply_gufunc(
        areas.polygon_areas, "(n),(n)->()", *corners, output_dtypes=float, allow_rechunk=True
    )
    return xr.Variable(lat.centres.dims, values, ATTRS["cell_area"])


def _regular_dims(coords: Variables) -> dict[Any, str]:
    """The dimensions that are plain axes of latitude or longitude, with their new names."""
    axes = {name: coord for name, coord in coords.items() if name != "cell_area"}
    dims = {coord.dims[0]: name for name, coord in axes.items()}
    if len(dims) < len(axes) or "region" in dims or any(coord.ndim > 1 for coord in axes.values()):
        return {}
    # Positions that repeat along a lone axis are those of stations. Repeated longitudes of a grid are its halo.
    distinct = axes.get("lat", axes.get("lon"))
    return dims if distinct is not None and np.unique(distinct.values).size == distinct.size else {}


def _new_dims(field: xr.Variable, on_cells: Variables, coords: Variables, replaced: set[Any]) -> dict[Any, str]:
    """Plain axes become `lat` and `lon`. Other dimensions give up such names, which would mislead."""
    if regular := _regular_dims(coords):
        return regular
    new_dims = {}
    for axis, (rotated, projected, counted) in _OTHER_NAMES.items():
        for dim in field.dims:
            if not grid.POSITION_NAMES[axis].fullmatch(str(dim)):
                continue
            coord = on_cells.get(dim)
            if coord is not None and coord.ndim == 1 and dim not in replaced:
                new_dims[dim] = rotated if grid.is_rotated(dim, coord, axis) else projected
            elif dim in coords:
                new_dims[dim] = counted
    return new_dims
