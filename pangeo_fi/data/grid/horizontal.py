"""Giving a field's cells the names `lat`, `lon` and `cell_area`."""

from collections.abc import Mapping
from typing import Any

import dask.array
import numpy as np
import xarray as xr

from pangeo_fi.data.cf.values import lazy_field, unpacked_now
from pangeo_fi.data.grid import areas
from pangeo_fi.data.grid import axes as grid

ATTRS = {
    "lat": {"standard_name": "latitude", "units": "degrees_north"},
    "lon": {"standard_name": "longitude", "units": "degrees_east"},
    "cell_area": {"standard_name": "cell_area"},
}


def positions(variables: Mapping[Any, xr.Variable], field: xr.Variable) -> tuple[dict[str, xr.Variable], set[str]]:
    """The field's `lat`, `lon` and `cell_area`, over its native dimensions, and the variables they replace."""
    named = str(field.attrs.get("coordinates") or field.encoding.get("coordinates", "")).split()
    inside = {name: v for name, v in variables.items() if set(v.dims) - {"time"} and set(v.dims) <= set(field.dims)}
    coords, bounds, used = {}, {}, set()
    for short, axis in (("lat", "latitude"), ("lon", "longitude")):
        found = [name for name, v in inside.items() if v.dtype.kind in "iuf" and grid.is_axis(name, v, axis)]
        if not found:
            continue
        used.update(found)
        stored = inside[min(found, key=lambda name: (name not in field.dims, name not in named))]
        stored = stored.isel(time=0, missing_dims="ignore")
        scale = 180 / np.pi if str(stored.attrs.get("units")).startswith("rad") else 1
        values = unpacked_now(stored) * scale
        if values.size > 1 and (values == values.flat[0]).all():  # left over from a zonal mean
            continue
        coords[short] = xr.Variable(stored.dims, values, ATTRS[short])
        corners = variables.get(stored.attrs.get("bounds") or stored.encoding.get("bounds"))
        if corners is not None and set(stored.dims) < set(corners.dims):
            corners = corners.isel(time=0, missing_dims="ignore").transpose(*stored.dims, ...)
            bounds[short] = (corners, scale) if corners.ndim == stored.ndim + 1 else None
    dims = tuple(dict.fromkeys(dim for coord in coords.values() for dim in coord.dims)) or field.dims[-1:]
    measure = str(field.attrs.get("cell_measures", "")).partition("area:")[2].split()[:1]
    given = [
        name for name, v in inside.items() if (grid.is_area(name, v) or name in measure) and set(dims) <= set(v.dims)
    ]
    values = None
    if given:
        name = min(given, key=lambda name: name not in measure)
        area = inside[name].isel({dim: 0 for dim in inside[name].dims if dim not in dims}).transpose(*dims)
        values = np.nan_to_num(unpacked_now(area))
        if name not in measure and not name.startswith("cell_area") and _left_over(values, coords):
            values = None
    if (values := _area_from_bounds(coords, bounds) if values is None else values) is not None:
        coords["cell_area"] = xr.Variable(dims, values, ATTRS["cell_area"])
    return coords, used | set(given)


def _left_over(area: np.ndarray, coords: Mapping[str, xr.Variable]) -> bool:
    """Whether these are the areas of an earlier grid, interpolated along with the fields when they were regridded."""
    if len(regular_dims(coords)) < 2 or not area.any():
        return not area.any()
    expected = np.outer(areas.lat_weights(coords["lat"].values), areas.lon_weights(coords["lon"].values))
    ratio = area[area > 0] / expected[area > 0].clip(1e-12)
    return np.mean(np.abs(ratio / np.median(ratio) - 1) < 0.05) < 0.6


def _area_from_bounds(coords: Mapping[str, xr.Variable], bounds: Mapping[str, Any]) -> Any:
    if not bounds.get("lat"):
        return None
    lat, lon = coords["lat"], coords.get("lon")
    if lon is not None and lat.dims == lon.dims:
        if not bounds.get("lon") or bounds["lat"][0].shape[-1] < 3:
            return None
        # Lazy, since of a run's many files only the first is asked for its areas.
        corners = [lazy_field(bounds[name][0], name, "the grid").data * bounds[name][1] for name in ("lat", "lon")]
        return dask.array.apply_gufunc(
            areas.polygon_areas, "(n),(n)->()", *corners, output_dtypes=float, allow_rechunk=True
        )
    if lat.ndim > 1 or (lon is not None and lon.ndim > 1):
        return None
    values = areas.band_areas(unpacked_now(bounds["lat"][0]) * bounds["lat"][1])
    if lon is not None and bounds.get("lon"):
        widths = np.abs(np.diff(unpacked_now(bounds["lon"][0]) * bounds["lon"][1])[:, 0])
        values = np.outer(values, np.deg2rad(np.where((widths > 180) & (widths < 360), 360 - widths, widths)))
    elif lon is not None:
        values = np.outer(values, areas.lon_weights(lon.values))
    return values if (values > 0).all() else None


def regular_dims(coords: Mapping[str, xr.Variable]) -> dict[str, str]:
    """The native dimensions that are plain axes of latitude or longitude, with their new names."""
    axes = {name: coord for name, coord in coords.items() if name != "cell_area"}
    dims = {str(coord.dims[0]): name for name, coord in axes.items()}
    plain = all(coord.ndim == 1 and np.unique(coord.values).size == coord.size for coord in axes.values())
    return dims if plain and len(dims) == len(axes) and "region" not in dims else {}
