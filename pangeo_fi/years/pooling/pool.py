"""The runs of many models as one lazy array per variable, over `(run, year, *space)`."""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from pangeo_fi.data.cf import provenance
from pangeo_fi.data.cf.labels import EXPERIMENT, MEMBER, MODEL
from pangeo_fi.data.cf.units import convert
from pangeo_fi.data.grid.axes import field_names, run_dims, space_dims
from pangeo_fi.data.grid.matching import at_cells_of
from pangeo_fi.data.grid.regrid import COMMON_GRID, regrid
from pangeo_fi.errors import InputError, unknown
from pangeo_fi.features.annual import annual_means
from pangeo_fi.features.fields import coords_over, describe_run, each_run, in_memory, run_labels, run_sizes

Models = xr.Dataset | xr.DataArray | Mapping[str, xr.Dataset] | Sequence[xr.Dataset]
Grid = tuple[int, int] | Mapping[str, xr.DataArray] | None


@dataclasses.dataclass(frozen=True)
class Pool:
    fields: dict[str, xr.DataArray]
    runs: xr.DataArray
    """An array with the dimensions and coordinates that the runs came with. `run` goes through it in order."""
    reduced: bool
    """Whether the fields are made from larger ones, so that reading them again would be dear."""

    @property
    def years(self) -> np.ndarray:
        return next(iter(self.fields.values()))["year"].values

    @property
    def labels(self) -> list[dict[str, Any]]:
        labels = [run_labels(self.runs, run) for run in each_run(self.runs.sizes)]  # type: ignore[arg-type]
        # Where `run` has other coordinates, its own only joins them.
        return [{k: v for k, v in own.items() if k != "run" or not any(map(_is_label, own))} for own in labels]

    def names(self, *without: Sequence[str]) -> np.ndarray:
        """Each run's labels as one text, but for those of some kinds."""
        keys = [key for key in self.labels[0] if not any(key in kind for kind in without)]
        keys = [key for key in keys if key in self.runs.dims or _is_label(key)]
        return np.array([".".join(str(own[key]) for key in keys) for own in self.labels])

    @property
    def models(self) -> np.ndarray:
        """The model of each run. Runs that do not name one are told apart by all but member and experiment."""
        key = next((key for key in self.labels[0] if key in MODEL), None)
        return np.array([str(own[key]) for own in self.labels]) if key else self.names(MEMBER, EXPERIMENT)

    def describe(self, name: str, runs: Sequence[int] | np.ndarray) -> str:
        """A variable and the first of some runs, for messages."""
        return describe_run(name, self.labels[runs[0]]) + (f" and {len(runs) - 1} more runs" if len(runs) > 1 else "")

    def labelled(self, values: np.ndarray, **attrs: str) -> xr.DataArray:
        """Values over `(run,)` or `(run, year)`, with the runs laid out as they came."""
        years = {"year": self.years} if values.ndim > 1 else {}
        shaped = values.reshape(self.runs.shape + values.shape[1:])
        return xr.DataArray(shaped, self.runs.coords, (*self.runs.dims, *years), attrs=attrs).assign_coords(years)


def _is_label(key: str) -> bool:
    return key in (*MODEL, *MEMBER, *EXPERIMENT)


def pool(data: Models, variables: Sequence[str] | None, grid: Grid) -> Pool:
    """Annual means of `data` on one grid and in one unit per variable, over every year that any run has.

    `grid` is a shape, or a field for each variable whose grid and units it is to take. With None, runs that share a
    grid keep it and others go to `COMMON_GRID`.
    """
    if isinstance(data, xr.Dataset | xr.DataArray):
        return _one(data, variables, grid)
    if not isinstance(data, Mapping | list | tuple) or not data:
        raise InputError(
            f"Give a Dataset, or a dict or list of one for each model, not {type(data).__name__} {data!r:.60}."
        )
    items: list[Any] = list(data.items() if isinstance(data, Mapping) else enumerate(data))
    named = [_named(key, ds, isinstance(data, Mapping)) for key, ds in items]
    variables = variables or list(dict.fromkeys(name for ds in named for name in _variables(ds, None)))
    shared = all(_same_grid(ds[name], named[0][name]) for ds in named for name in _variables(ds, variables))
    pools = [_one(ds, variables, grid or (None if shared else COMMON_GRID)) for ds in named]
    labels = [own for part in pools for own in part.labels]
    keys = dict.fromkeys(key for own in labels for key in own)
    coords = {key: ("run", [str(own.get(key, "")) for own in labels]) for key in keys}
    runs = xr.DataArray(np.zeros(len(labels)), coords, "run")
    fields = {name: _joined(pools, name) for name in variables}
    return Pool(fields, runs, any(part.reduced for part in pools))


def _named(key: Hashable, ds: xr.Dataset | xr.DataArray, keyed: bool) -> xr.Dataset:
    """One item of a collection, with what names it as dimensions of length 1."""
    ds = _dataset(ds)
    found = {
        "source_id": (MODEL, key if keyed else ds.attrs.get("source_id", key)),
        "experiment_id": (EXPERIMENT, ds.attrs.get("experiment_id")),
        "member_id": (MEMBER, ds.attrs.get("variant_label")),
    }
    for name, (kind, label) in found.items():
        if label is not None and not any(own in kind for own in (*ds.coords, *ds.dims)):
            ds = ds.assign_coords({name: str(label)})
    return ds.expand_dims([name for name, coord in ds.coords.items() if _is_label(str(name)) and not coord.ndim])


def _dataset(data: xr.Dataset | xr.DataArray | xr.DataTree) -> xr.Dataset:
    if isinstance(data, xr.DataTree):
        data = data.to_dataset()
    if not isinstance(data, xr.Dataset | xr.DataArray):
        raise InputError(
            f"Each model must be an xarray Dataset, not {type(data).__name__}. Open it with `open_fields`."
        )
    ds = data.to_dataset(name=data.name or "data") if isinstance(data, xr.DataArray) else data
    for dim in ("time", "year"):
        if dim in ds.coords and not ds[dim].ndim and not {"time", "year"} & set(ds.dims):
            ds = ds.expand_dims(dim)
    return ds.reset_index([dim for dim, index in ds.indexes.items() if dim in ds.dims and index.nlevels > 1])


def _variables(ds: xr.Dataset, wanted: Sequence[str] | None) -> list[str]:
    found = [name for name in field_names(ds) if {"time", "year"} & set(ds[name].dims)]
    if not found:
        raise InputError(
            f"No variable has a `year` or `time` dimension. The data hold {list(ds)} over {dict(ds.sizes)}."
        )
    for name in (name for name in wanted or () if name not in found):
        owner = (
            f" in {np.ravel(ds['source_id'])[0]} called"
            if "source_id" in ds.coords and ds["source_id"].size == 1
            else ""
        )
        raise unknown(f"variable{owner}", name, found)
    return list(wanted or found)


def _one(data: xr.Dataset | xr.DataArray, variables: Sequence[str] | None, grid: Grid) -> Pool:
    if isinstance(data, xr.DataArray) and data.name is None and variables and len(variables) == 1:
        data = data.rename(variables[0])
    given = _dataset(data)
    names = _variables(given, variables)
    ds = annual_means(given)
    sizes = run_sizes(ds[name] for name in names)
    fields = {name: _placed(ds[name], grid[name] if isinstance(grid, Mapping) else grid) for name in names}
    reduced = sum(fields[name].size for name in names) < sum(given[name].size for name in names)
    runs = xr.DataArray(np.zeros(list(sizes.values())), coords_over(ds, sizes), list(sizes))
    runs = runs.drop_vars([name for name, coord in runs.coords.items() if not coord.ndim and not _is_label(str(name))])
    return Pool({name: _flat(field, sizes) for name, field in fields.items()}, runs, reduced)


def _placed(field: xr.DataArray, grid: tuple[int, int] | xr.DataArray | None) -> xr.DataArray:
    """`field` on the grid of that shape, or on the grid and in the units of that field."""
    if isinstance(grid, xr.DataArray):
        field = convert(field, grid.attrs.get("units"))
        if _same_grid(field, grid) or "region" in grid.dims:
            return at_cells_of(grid.rename("the network"), field, str(field.name)).transpose(..., *grid.dims)
        return regrid(field, grid).transpose(..., *grid.dims)
    return regrid(field, grid) if grid and set(space_dims(field)) - {"region"} else field


def _same_grid(field: xr.DataArray, other: xr.DataArray) -> bool:
    try:
        at_cells_of(other, field, "")
    except InputError:
        return False
    return set(space_dims(field)) == set(space_dims(other))


def _flat(field: xr.DataArray, sizes: Mapping[str, int]) -> xr.DataArray:
    space = space_dims(field)
    if field.chunks is None and not in_memory(field):
        field = field.chunk(dict.fromkeys(run_dims(field), 1) | {"year": "auto"})
    shape = {**sizes, **{dim: field.sizes[dim] for dim in ("year", *space)}}
    values = field.variable.set_dims(shape).transpose(*shape).data
    flat = (-1, *values.shape[len(sizes) :])
    values = values.reshape(flat, merge_chunks=False) if field.chunks else values.reshape(flat)
    coords = {name: coord for name, coord in coords_over(field, ("year", *space)).items() if coord.ndim}
    return xr.DataArray(
        values, {k: v.variable for k, v in coords.items()}, ("run", "year", *space), field.name, field.attrs
    )


def _joined(pools: list[Pool], name: str) -> xr.DataArray:
    fields = [part.fields[name] for part in pools]
    first, years = fields[0], np.unique(np.concatenate([field["year"].values for field in fields]))
    units = next((field.attrs["units"] for field in fields if field.attrs.get("units")), None)
    named = zip(fields, (part.describe(name, [0]) for part in pools), strict=True)
    alike = [at_cells_of(first, convert(field, units, what), what).reindex(year=years) for field, what in named]
    values = xr.Variable.concat([field.variable.transpose(*first.dims) for field in alike], "run").data
    attrs = alike[0].attrs | provenance.joined(fields) | ({"units": units} if units else {})
    return xr.DataArray(values, alike[0].coords, first.dims, first.name, attrs)
