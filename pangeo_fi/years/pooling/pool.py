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
from pangeo_fi.features.fields import coords_over, in_memory, run_sizes
from pangeo_fi.years.pooling.labels import RunsAndYears, names_a_run

Models = xr.Dataset | xr.DataArray | Mapping[str, xr.Dataset] | Sequence[xr.Dataset]
Grid = tuple[int, int] | Mapping[str, xr.DataArray] | None

_TIME_DIMS = {"time", "year"}


@dataclasses.dataclass(frozen=True)
class Pool(RunsAndYears):
    """The annual fields of all runs, none of which has been read yet."""

    fields: dict[str, xr.DataArray]


def pool(data: Models, variables: Sequence[str] | None, grid: Grid) -> Pool:
    """Annual means of `data` on one grid and in one unit per variable, over every year that any run has.

    `grid` is a shape, or a field for each variable whose grid and units it is to take. With None, runs that share a
    grid keep it and others go to `COMMON_GRID`.
    """
    if isinstance(data, xr.Dataset | xr.DataArray):
        return _pool_of_one(data, variables, grid)
    if not isinstance(data, Mapping | list | tuple) or not data:
        raise InputError(
            f"Give a Dataset, or a dict or list of one for each model, not {type(data).__name__} {data!r:.60}."
        )
    if isinstance(data, Mapping):
        models = [_with_run_labels(_as_dataset(ds), key) for key, ds in data.items()]
    else:
        datasets = [_as_dataset(ds) for ds in data]
        models = [_with_run_labels(ds, ds.attrs.get("source_id", number)) for number, ds in enumerate(datasets)]

    variables = variables or list(dict.fromkeys(name for ds in models for name in _variables(ds, None)))
    if grid is None and not _share_a_grid(models, variables):
        grid = COMMON_GRID
    pools = [_pool_of_one(ds, variables, grid) for ds in models]

    labels = [labels for part in pools for labels in part.labels]
    keys = dict.fromkeys(key for own in labels for key in own)
    coords = {key: ("run", [str(own.get(key, "")) for own in labels]) for key in keys}
    runs = xr.DataArray(np.zeros(len(labels)), coords, "run")
    years = np.unique(np.concatenate([part.years for part in pools]))
    fields = {name: _joined(pools, name, years) for name in variables}
    return Pool(runs, years, fields)


def _pool_of_one(data: xr.Dataset | xr.DataArray, variables: Sequence[str] | None, grid: Grid) -> Pool:
    """The pool of the runs in one Dataset."""
    if isinstance(data, xr.DataArray) and data.name is None and variables and len(variables) == 1:
        data = data.rename(variables[0])
    given = _as_dataset(data)
    names = _variables(given, variables)
    annual = annual_means(given)
    sizes = run_sizes(annual[name] for name in names)
    on_grid = {name: _on_grid(annual[name], grid[name] if isinstance(grid, Mapping) else grid) for name in names}

    runs = xr.DataArray(np.zeros(list(sizes.values())), coords_over(annual, sizes), list(sizes))
    other_scalars = [name for name, coord in runs.coords.items() if not coord.ndim and not names_a_run(name)]
    fields = {name: _over_one_run_dim(field, sizes) for name, field in on_grid.items()}
    return Pool(runs.drop_vars(other_scalars), annual["year"].values, fields)


def _as_dataset(data: Any) -> xr.Dataset:
    """One model as a Dataset with a time dimension, and no stacked index."""
    if isinstance(data, xr.DataTree):
        ds = data.to_dataset()
    elif isinstance(data, xr.DataArray):
        ds = data.to_dataset(name=data.name or "data")
    elif isinstance(data, xr.Dataset):
        ds = data
    else:
        raise InputError(
            f"Each model must be an xarray Dataset, not {type(data).__name__}. Open it with `open_fields`."
        )
    for dim in ("time", "year"):
        is_single_time = dim in ds.coords and not ds[dim].ndim
        if is_single_time and not _TIME_DIMS & set(ds.dims):
            ds = ds.expand_dims(dim)
    stacked = [dim for dim, index in ds.indexes.items() if dim in ds.dims and index.nlevels > 1]
    return ds.reset_index(stacked)


def _with_run_labels(ds: xr.Dataset, model: Hashable) -> xr.Dataset:
    """One item of a collection, with its model, experiment and member as dimensions, if only of length 1."""
    defaults = [
        ("source_id", MODEL, model),
        ("experiment_id", EXPERIMENT, ds.attrs.get("experiment_id")),
        ("member_id", MEMBER, ds.attrs.get("variant_label")),
    ]
    for name, synonyms, label in defaults:
        is_labelled = any(own in synonyms for own in (*ds.coords, *ds.dims))
        if label is not None and not is_labelled:
            ds = ds.assign_coords({name: str(label)})
    return ds.expand_dims([name for name, coord in ds.coords.items() if names_a_run(name) and not coord.ndim])


def _variables(ds: xr.Dataset, wanted: Sequence[str] | None) -> list[str]:
    """The `wanted` variables, checked against the fields that vary in time, or else all of those."""
    present = [name for name in field_names(ds) if _TIME_DIMS & set(ds[name].dims)]
    if not present:
        raise InputError(
            f"No variable has a `year` or `time` dimension. The data hold {list(ds)} over {dict(ds.sizes)}."
        )
    kind = "variable"
    if "source_id" in ds.coords and ds["source_id"].size == 1:
        kind = f"variable in {ds['source_id'].item()} called"
    for name in wanted or ():
        if name not in present:
            raise unknown(kind, name, present)
    return list(wanted or present)


def _on_grid(field: xr.DataArray, grid: tuple[int, int] | xr.DataArray | None) -> xr.DataArray:
    """`field` on the grid of that shape, or on the grid and in the units of that field."""
    if not isinstance(grid, xr.DataArray):
        is_map = bool(set(space_dims(field)) - {"region"})
        return regrid(field, grid) if grid and is_map else field
    field = convert(field, grid.attrs.get("units"))
    if _same_grid(field, grid) or "region" in grid.dims:
        field = at_cells_of(grid.rename("the network"), field, str(field.name))
    else:
        field = regrid(field, grid)
    return field.transpose(..., *grid.dims)


def _share_a_grid(models: list[xr.Dataset], variables: Sequence[str]) -> bool:
    return all(_same_grid(ds[name], models[0][name]) for ds in models for name in _variables(ds, variables))


def _same_grid(field: xr.DataArray, other: xr.DataArray) -> bool:
    try:
        at_cells_of(other, field, "")
    except InputError:
        return False
    return set(space_dims(field)) == set(space_dims(other))


def _over_one_run_dim(field: xr.DataArray, sizes: Mapping[str, int]) -> xr.DataArray:
    """`field` over `(run, year, *space)`, where `run` goes through all the run dimensions in `sizes`."""
    if field.chunks is None and not in_memory(field):
        field = field.chunk(dict.fromkeys(run_dims(field), 1) | {"year": "auto"})
    own_dims = ("year", *space_dims(field))
    own_sizes = {dim: field.sizes[dim] for dim in own_dims}
    values = field.variable.set_dims({**sizes, **own_sizes}).transpose(*sizes, *own_dims).data
    shape = (-1, *own_sizes.values())
    values = values.reshape(shape, merge_chunks=False) if field.chunks else values.reshape(shape)
    coords = {name: coord.variable for name, coord in coords_over(field, own_dims).items() if coord.ndim}
    return xr.DataArray(values, coords, ("run", *own_dims), field.name, field.attrs)


def _joined(pools: list[Pool], name: str, years: np.ndarray) -> xr.DataArray:
    """One variable of all the pools, in the units and the order of cells of the first, and NaN in absent years."""
    fields = [part.fields[name] for part in pools]
    first = fields[0]
    units = next((field.attrs["units"] for field in fields if field.attrs.get("units")), None)
    alike = []
    for part, field in zip(pools, fields, strict=True):
        description = part.describe(name, [0])
        matched = at_cells_of(first, convert(field, units, description), description)
        alike.append(matched.reindex(year=years).transpose(*first.dims))
    values = xr.Variable.concat([field.variable for field in alike], "run").data
    attrs = alike[0].attrs | provenance.joined(fields)
    if units:
        attrs["units"] = units
    return xr.DataArray(values, alike[0].coords, first.dims, first.name, attrs)
