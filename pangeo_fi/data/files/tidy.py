"""One file or store, as it is, to tidy fields.

A tidy Dataset holds lazy float fields with NaN for missing, over (runs, time, space). `time` is sorted and unique, with
each period stamped at its start. Cells have `lat`, `lon` and, where the file tells their size, `cell_area`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from pangeo_fi.data.cf import levels, provenance, times
from pangeo_fi.data.cf.levels import Level
from pangeo_fi.data.cf.time_axis import Stamps, read_time, time_name
from pangeo_fi.data.cf.values import lazy_field, now, unpacked_now
from pangeo_fi.data.grid import axes as grid
from pangeo_fi.data.grid import horizontal, matching
from pangeo_fi.errors import InputError, unknown

Levels = Level | Sequence[Level] | Mapping[str, Level | Sequence[Level]] | None
_STALE = {
    "coordinates",
    "cell_measures",
    "grid_mapping",
    "ancillary_variables",
    "bounds",
    "formula_terms",
    "_ChunkSizes",
}


def tidy_fields(
    ds: xr.Dataset,
    source: str,
    fingerprint: str = "",
    variables: Sequence[str] | None = None,
    level: Levels = None,
    period: Sequence[Any] | None = None,
    p0: float | None = None,
    time_units: str | None = None,
    stamps: Stamps = None,
) -> list[xr.DataArray]:
    """The fields of `ds`, decoded or not, which was opened from `source`. The keywords are those of `open_fields`.

    Times are left in the file's order, and there may be none in `period`: `combine.join` settles both.
    """
    names = grid.field_names(ds) if variables is None else list(variables)
    declared, where = set(map(str, ds.coords)), source or "the data given"
    for name in names:
        if name not in ds.variables or ds.variables[name].dtype.kind not in "iuf":
            raise InputError(f"{where}: {unknown('variable', name, grid.field_names(ds))}")
    clocks = {name: time_name(ds.variables, ds.variables[name].dims) for name in names}
    if variables is None and any(clock and ds.variables[clock].ndim for clock in clocks.values()):
        clocks = {name: clock for name, clock in clocks.items() if clock and ds.variables[clock].ndim}
    fields = []
    for clock in dict.fromkeys(clocks.values()):
        stored, time, note = dict(ds.variables), None, {}
        if clock is not None:
            time, whole = read_time(ds, clock, where, time_units, stamps)
            wanted = times.within(time, period)
            note = {} if wanted.any() else {"outside": times.span(time)}  # for the error, if no other piece is inside
            stored, time = _records(stored, clock, np.flatnonzero(whole)[wanted]), time[wanted]
        grids: dict[Any, Any] = {}
        for name in (name for name in clocks if clocks[name] == clock):
            if "time" in stored[name].dims and time is None:
                raise InputError(f"{name!r} in {where} has a time dimension but no dates. Add a time coordinate.")
            for new_name, field in _at_levels(stored, name, declared, level, p0, where).items():
                own = provenance.record(source, fingerprint, new_name) if source else {}
                key = (stored[name].dims, stored[name].attrs.get("coordinates"))
                if key not in grids:
                    grids[key] = _coordinates(stored, name, declared)
                fields.append(_labelled(field, new_name, time, *grids[key]).assign_attrs(own | note))
    return fields


def with_area(fields: Sequence[xr.DataArray], area: xr.DataArray | xr.Dataset) -> list[xr.DataArray]:
    """The fields, with `area` as the `cell_area` of those that are on its grid."""
    ds = area.to_dataset(name=area.name or "cell_area") if isinstance(area, xr.DataArray) else area
    names = [str(name) for name in ds.data_vars if grid.is_area(name, ds.variables[name]) or len(ds.data_vars) == 1]
    result = list(fields)
    for measure in tidy_fields(ds, "", variables=names):
        measure = measure.copy(data=np.nan_to_num(unpacked_now(measure.variable)))
        for index, field in enumerate(result):
            if grid.space_dims(field) and (matched := matching.on_grid_of(measure, field)) is not None:
                values = matched.isel(dict.fromkeys(set(matched.dims) - set(grid.space_dims(field)), 0)).variable
                result[index] = field.assign_coords(
                    cell_area=(values.dims, values.data, {"standard_name": "cell_area"})
                )
    return result


def _records(stored: dict[Any, xr.Variable], clock: str, keep: np.ndarray) -> dict[Any, xr.Variable]:
    """The variables with their time dimension named `time`, and cut to the records in `keep`."""
    if not stored[clock].ndim:
        return stored
    (dim,) = stored[clock].dims
    if dim == "time" and keep.size == stored[clock].size:
        return stored
    in_one_piece = keep.size == 0 or keep[-1] - keep[0] == keep.size - 1
    cut = (slice(keep[0], keep[-1] + 1) if keep.size else slice(0)) if in_one_piece else keep
    result = {name: variable for name, variable in stored.items() if name != "time" and dim not in variable.dims}
    for name, variable in stored.items():
        if dim in variable.dims and name != clock:
            result[name] = variable = variable.to_base_variable().isel({dim: cut})
            variable.dims = tuple("time" if own == dim else own for own in variable.dims)
    return result


def _at_levels(
    stored: dict[Any, xr.Variable], name: str, declared: set[str], level: Levels, p0: float | None, source: str
) -> dict[str, xr.Variable]:
    """The lazy field at the level asked for. Several levels make several variables, named as in T050."""
    variable, what = stored[name], f"{name!r} in {source}"
    wanted = level.get(name) if isinstance(level, Mapping) else level
    if isinstance(wanted, Sequence) and not isinstance(wanted, str):
        if not wanted:
            raise InputError("The list of levels is empty.")
        found = [_at_levels(stored, name, declared, one, p0, source)[name] for one in wanted]
        if not any(grid.is_vertical(dim, stored.get(dim)) for dim in variable.dims):
            return {name: found[0]}
        return {f"{name}{field.attrs['level'].split()[0]:0>3}": field for field in found}

    def lazy(name: str) -> xr.Variable:
        return lazy_field(stored[name], name, source)

    named = str(variable.attrs.get("coordinates") or variable.encoding.get("coordinates", "")).split()
    scalars = [
        n for n in named or sorted(declared) if n in stored and not stored[n].ndim and grid.is_vertical(n, stored[n])
    ]
    vertical = [str(dim) for dim in variable.dims if grid.is_vertical(dim, stored.get(dim))]
    if not (vertical or scalars):
        return {name: lazy(name)}
    dim = (vertical or scalars)[0]
    coord, single = stored.get(dim), variable.sizes.get(dim, 1) == 1
    if wanted is not None and not single and levels.hybrid_terms(stored, dim):
        field = levels.from_hybrid(stored, lazy, name, dim, wanted, p0, what)
        field.attrs["level"] = f"{levels.pascals(wanted) / 100:.5g} hPa"
        return {name: field}
    if wanted is None and not single:
        return {name: lazy(name)}
    must_match = wanted is not None and (not single or (coord is not None and levels.is_pressure(dim, coord)))
    at = {dim: levels.find_level(dim, coord, wanted, what) if wanted is not None and must_match else 0}
    field = lazy_field(variable.isel(at, missing_dims="ignore"), name, source)
    if coord is not None:
        key = "level" if must_match or levels.is_pressure(dim, coord) else dim  # such as height = "2 m"
        field.attrs[key] = levels.level_label(dim, coord.to_base_variable().isel(at, missing_dims="ignore"))
    return {name: field}


def _coordinates(
    stored: dict[Any, xr.Variable], name: str, declared: set[Any]
) -> tuple[dict[Any, xr.Variable], dict[str, str]]:
    """The coordinates of a field other than time, and the new names of its dimensions."""
    field = stored[name]
    coords, replaced = horizontal.positions({n: v for n, v in stored.items() if n != name or v.ndim == 1}, field)
    renamed = horizontal.regular_dims(coords)
    named = {*field.dims, *declared, *str(field.attrs.get("coordinates", "")).split()} - replaced - {*renamed, name}
    for other, variable in stored.items():
        if other in named and variable.ndim and set(variable.dims) <= set(field.dims) - {"time"}:
            attrs = {k: v for k, v in variable.attrs.items() if k not in _STALE and k != "_FillValue"}
            values = now(variable)
            if values.dtype.kind == "O" and isinstance(values.flat[0], tuple):  # the index of stacked dimensions
                continue
            values = np.char.decode(values, errors="replace") if values.dtype.kind == "S" else values
            coords[other] = xr.Variable(
                variable.dims, np.array(values.tolist()) if values.dtype.kind in "OT" else values, attrs
            )
    # A native dimension cannot keep the name of a coordinate that spans more than it.
    renamed |= {
        dim: new for dim, new in (("lat", "j"), ("lon", "i")) if not renamed and dim in coords and dim in field.dims
    }
    for coord in coords.values():
        coord.dims = tuple(renamed.get(str(dim), dim) for dim in coord.dims)
    return coords, renamed


def _labelled(
    field: xr.Variable, name: str, time: np.ndarray | None, coords: dict[Any, xr.Variable], renamed: dict[str, str]
) -> xr.DataArray:
    attrs = {key: value for key, value in field.attrs.items() if key not in _STALE}
    dims, data = [renamed.get(str(dim), dim) for dim in field.dims], field.data
    coords = {name: coord for name, coord in coords.items() if set(coord.dims) <= set(dims)}
    if time is not None:
        coords = {"time": xr.Variable("time", time, {"standard_name": "time"}), **coords}
        if "time" not in dims:
            dims, data = ["time", *dims], data[None][: time.size]
    da = xr.DataArray(data, coords, dims, name, attrs)
    space = sorted(grid.space_dims(da), key=lambda dim: dim == "lon")
    order = [*(dim for dim in dims if dim != "time" and dim not in space), *(["time"] * (time is not None)), *space]
    da = da if order == dims else da.transpose(*order)
    if "lat" in da.indexes and not (lat := da.indexes["lat"]).is_monotonic_increasing:
        da = da.isel(lat=slice(None, None, -1) if lat.is_monotonic_decreasing else lat.argsort())
    return da
