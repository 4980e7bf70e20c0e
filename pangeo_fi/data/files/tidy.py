"""One file or store, as it is, to tidy fields.

A tidy Dataset holds lazy float fields with NaN for missing, over (runs, time, space). `time` is sorted and unique, with
each period stamped at its start. Cells have `lat`, `lon` and, where the file tells their size, `cell_area`.
"""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from pangeo_fi.data.cf import levels, provenance, times
from pangeo_fi.data.cf.levels import Level
from pangeo_fi.data.cf.packing import Missing
from pangeo_fi.data.cf.time_axis import Stamps, read_time, time_name
from pangeo_fi.data.cf.values import as_slice, lazy_field, read_coordinate, read_now
from pangeo_fi.data.grid import areas, horizontal, matching
from pangeo_fi.data.grid import axes as grid
from pangeo_fi.errors import InputError, unknown

Levels = Level | Sequence[Level] | Mapping[str, Level | Sequence[Level]] | None

# Attributes that point to other variables of the file, which a tidy field has left behind.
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
    *,
    missing: Missing = None,
) -> list[xr.DataArray]:
    """The fields of `ds`, decoded or not, which was opened from `source`. The keywords are those of `open_fields`.

    Times are left in the file's order, and there may be none in `period`: `combine.join` settles both.
    """
    where = source or "the data given"
    fields = []
    for time_variable, names in _by_time_variable(ds, variables, where).items():
        stored = dict(ds.variables)
        time = None
        attrs = {}
        rows = {}
        if time_variable is not None:
            time, is_period = read_time(ds, time_variable, where, time_units, stamps)
            wanted = times.within(time, period)
            records = np.flatnonzero(is_period)[wanted]
            if records.size:
                rows = dict.fromkeys(stored[time_variable].dims, (records[0], records[-1] + 1))
            else:
                attrs["outside"] = times.span(time)  # for the error, if no other file has times in the period
            stored = _select_records(stored, time_variable, records)
            time = time[wanted]
        contents = _FileContents(stored, set(ds.coords), where, p0, missing)
        for name in names:
            if "time" in stored[name].dims and time is None:
                raise InputError(f"{name!r} in {where} has a time dimension but no dates. Add a time coordinate.")
            for new_name, field in contents.at_levels(name, level).items():
                labelled = _labelled(_one_version(field, stored), new_name, time, *contents.coordinates(name))
                if source:
                    attrs |= provenance.record(source, fingerprint, new_name, arrays=contents.inputs(name), rows=rows)
                fields.append(labelled.assign_attrs(attrs))
    return fields


def with_area(fields: Sequence[xr.DataArray], area: xr.DataArray | xr.Dataset) -> list[xr.DataArray]:
    """The fields, with `area` as the `cell_area` of those that are on its grid."""
    ds = area.to_dataset(name=area.name or "cell_area") if isinstance(area, xr.DataArray) else area
    names = [str(name) for name in ds.data_vars if grid.is_area(name, ds.variables[name]) or len(ds.data_vars) == 1]
    result = list(fields)
    for measure in tidy_fields(ds, "", variables=names, missing=[]):
        measure = measure.copy(data=np.nan_to_num(read_coordinate(measure.variable)))
        for index, field in enumerate(result):
            space = grid.space_dims(field)
            matched = matching.on_grid_of(measure, field) if space else None
            if matched is not None:
                one_map = matched.isel({dim: 0 for dim in matched.dims if dim not in space})
                cell_area = xr.Variable(one_map.dims, one_map.data, horizontal.ATTRS["cell_area"])
                result[index] = field.assign_coords(cell_area=cell_area)
    return result


def _by_time_variable(ds: xr.Dataset, wanted: Sequence[str] | None, where: str) -> dict[str | None, list[str]]:
    """The names of the fields to open, by the variable that holds their times. By default, all that vary in time."""
    groups: dict[str | None, list[str]] = {}
    for name in grid.field_names(ds) if wanted is None else wanted:
        if name not in ds.variables or ds.variables[name].dtype.kind not in "iuf":
            raise InputError(f"{where}: {unknown('variable', name, grid.field_names(ds))}")
        groups.setdefault(time_name(ds.variables, ds.variables[name].dims), []).append(name)
    lengths = {time: ds.variables[time].size for time in groups if time and ds.variables[time].ndim}
    if wanted is not None or not lengths:
        return groups
    # Beside monthly values a file may hold their annual means, which cannot share the same time axis.
    longest = max(lengths.values())
    coarser = [time for time, length in lengths.items() if 3 * length < longest]
    if left_out := ", ".join(name for time in coarser for name in groups[time]):
        warnings.warn(f"Left out of {where}, for fewer times: {left_out}. `variables` can name them.", stacklevel=2)
    return {time: groups[time] for time in lengths if time not in coarser}


def _select_records(stored: dict[Any, xr.Variable], time_variable: str, keep: np.ndarray) -> dict[Any, xr.Variable]:
    """The variables with their time dimension named `time`, and cut to the records in `keep`."""
    if not stored[time_variable].ndim:
        return stored
    (time_dim,) = stored[time_variable].dims
    if time_dim == "time" and keep.size == stored[time_variable].size:
        return stored
    selected = {}
    for name, variable in stored.items():
        if name in (time_variable, "time") or (time_dim != "time" and "time" in variable.dims):
            continue
        if time_dim in variable.dims:
            variable = variable.to_base_variable().isel({time_dim: as_slice(keep)})
            variable.dims = tuple("time" if dim == time_dim else dim for dim in variable.dims)
            if stored_chunks := variable.encoding.get("preferred_chunks"):
                renamed_chunks = stored_chunks | {"time": stored_chunks.get(time_dim, 1)}
                variable.encoding = variable.encoding | {"preferred_chunks": renamed_chunks}
        selected[name] = variable
    return selected


@dataclasses.dataclass
class _FileContents:
    """The variables of one file over the chosen times, and how to read them."""

    variables: dict[Any, xr.Variable]
    coordinate_names: set[Any]
    source: str
    p0: float | None
    missing: Missing
    grids: dict[Any, Any] = dataclasses.field(default_factory=dict)
    """The results of `coordinates`, which most fields of a file share."""

    def lazy(self, name: str, selection: Mapping[str, Any]) -> xr.Variable:
        variable = self.variables[name]
        selected = variable.isel(selection, missing_dims="ignore") if selection else variable
        return lazy_field(selected, name, self.source, self.missing)

    def at_levels(self, name: str, level: Levels) -> dict[str, xr.Variable]:
        """The lazy field at the level asked for. Several levels make several variables, named as in T050."""
        wanted = level.get(name) if isinstance(level, Mapping) else level
        if isinstance(wanted, str) or not isinstance(wanted, Sequence):
            return {name: self.at_level(name, wanted)}
        if not wanted:
            raise InputError("The list of levels is empty.")
        fields = [self.at_level(name, one) for one in wanted]
        if self.vertical_coordinate(name) not in self.variables[name].dims:
            return {name: fields[0]}
        return {f"{name}{field.attrs['level'].split()[0]:0>3}": field for field in fields}

    def at_level(self, name: str, level: Level | None) -> xr.Variable:
        """The lazy field at one level, or with all its levels if none is asked for."""
        dim = self.vertical_coordinate(name)
        several = self.variables[name].sizes.get(dim, 1) > 1
        if dim is None or (several and level is None):
            return self.lazy(name, {})
        what = f"{name!r} in {self.source}"
        if several and level is not None and levels.hybrid_terms(self.variables, dim):
            return levels.from_hybrid(self.variables, self.lazy, name, dim, level, self.p0, what)

        # A field's only level must be the one asked for if it is a pressure. A height such as 2 m need not.
        coord = self.variables.get(dim)
        is_level = several or (coord is not None and levels.is_pressure(dim, coord))
        selection = {dim: levels.find_level(dim, coord, level, what) if is_level and level is not None else 0}
        field = self.lazy(name, selection)
        if coord is not None:
            chosen = coord.to_base_variable().isel(selection, missing_dims="ignore")
            field.attrs["level" if is_level else dim] = levels.level_label(dim, chosen)
        return field

    def inputs(self, name: str) -> list[str]:
        """The stored arrays that may go into a field's values: its own, and the terms of its hybrid levels."""
        dim = self.vertical_coordinate(name)
        terms = (dim and levels.hybrid_terms(self.variables, dim)) or {}
        return [name, *(term for term in terms.values() if term in self.variables)]

    def vertical_coordinate(self, name: str) -> str | None:
        """The name of a field's vertical dimension or, if it has none, of its scalar level."""
        field = self.variables[name]
        named = grid.named_coordinates(field) or sorted(map(str, self.coordinate_names))
        scalars = [other for other in named if other in self.variables and not self.variables[other].ndim]
        for candidate in (*field.dims, *scalars):
            if grid.is_vertical(candidate, self.variables.get(candidate)):
                return str(candidate)
        return None

    def coordinates(self, name: str) -> tuple[dict[Any, xr.Variable], dict[Any, str]]:
        """The coordinates of a field other than time, and the new names of its dimensions."""
        field = self.variables[name]
        key = (field.dims, *(str(field.attrs.get(key)) for key in ("coordinates", "cell_measures", "grid_mapping")))
        if key not in self.grids:
            self.grids[key] = self.find_coordinates(name)
        return self.grids[key]

    def find_coordinates(self, name: str) -> tuple[dict[Any, xr.Variable], dict[Any, str]]:
        field = self.variables[name]
        # A field is no coordinate of itself, as when a file of cell areas is opened.
        others = {other: variable for other, variable in self.variables.items() if other != name or variable.ndim == 1}
        coords, replaced, new_dims = horizontal.cells_of(field, others)
        wanted = {*field.dims, *self.coordinate_names, *grid.named_coordinates(field)} - replaced - {name}
        for other, variable in self.variables.items():
            new_name = new_dims.get(other, other)
            fits = variable.ndim and set(variable.dims) <= set(field.dims) - {"time"}
            if other in wanted and fits and new_name not in coords and (labels := _labels(variable)) is not None:
                coords[new_name] = labels
        for coord in coords.values():
            coord.dims = tuple(new_dims.get(dim, dim) for dim in coord.dims)
        return coords, new_dims


def _labels(variable: xr.Variable) -> xr.Variable | None:
    """A coordinate in memory, with text as plain strings. None for the index of stacked dimensions."""
    values = read_now(variable)
    if values.dtype.kind == "O" and isinstance(values.flat[0], tuple):
        return None
    if values.dtype.kind == "S":
        values = np.char.decode(values, errors="replace")
    elif values.dtype.kind in "OT":
        values = np.array(values.tolist())
    attrs = {key: value for key, value in variable.attrs.items() if key not in _STALE and key != "_FillValue"}
    return xr.Variable(variable.dims, values, attrs)


def _one_version(field: xr.Variable, stored: Mapping[Any, xr.Variable]) -> xr.Variable:
    """ERA5's final (1) and preliminary (5) data, which lie along `expver`, as one series. The final come first."""
    if "expver" not in field.dims:
        return field
    order = np.argsort(read_now(stored["expver"])) if "expver" in stored else range(field.sizes["expver"])
    merged, *later = (field.isel(expver=int(position)) for position in order)
    for version in later:
        merged = merged.copy(data=merged.fillna(version).data)
    return merged


def _labelled(
    field: xr.Variable, name: str, time: np.ndarray | None, coords: dict[Any, xr.Variable], new_dims: dict[Any, str]
) -> xr.DataArray:
    """The field with its coordinates, over (runs, time, space)."""
    dims = [new_dims.get(dim, dim) for dim in field.dims]
    data = field.data
    coords = {name: coord for name, coord in coords.items() if set(coord.dims) <= set(dims)}
    if time is not None:
        coords = {"time": xr.Variable("time", time, {"standard_name": "time"}), **coords}
        if "time" not in dims:  # one time, which the period may have left out
            dims = ["time", *dims]
            data = data[None][: time.size]
    attrs = {key: value for key, value in field.attrs.items() if key not in _STALE}
    da = xr.DataArray(data, coords, dims, name, attrs)

    space = sorted(grid.space_dims(da), key=lambda dim: dim == "lon")
    runs = [dim for dim in dims if dim != "time" and dim not in space]
    order = [*runs, *space] if time is None else [*runs, "time", *space]
    return _plain_axes(da if order == dims else da.transpose(*order))


def _plain_axes(da: xr.DataArray) -> xr.DataArray:
    """On a latitude-longitude grid: latitude ascending, and each longitude once."""
    if "lat" in da.indexes and not (lat := da.indexes["lat"]).is_monotonic_increasing:
        da = da.isel(lat=slice(None, None, -1) if lat.is_monotonic_decreasing else lat.argsort())
    if "lon" in da.indexes and (repeated := areas.repeated_columns(da.indexes["lon"].values)).any():
        da = da.isel(lon=as_slice(np.flatnonzero(~repeated)))
    return da
