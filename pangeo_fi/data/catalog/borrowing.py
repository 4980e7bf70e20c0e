"""Completing a store with what its archive keeps in other stores.

The CESM large ensembles keep one variable in each store. The positions of ocean and ice cells and the coefficients of
hybrid levels are in a store of the grid, whose row names no variable. Surface pressure is a variable like any other.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from pangeo_fi.data.catalog.stores import CatalogStores, RawStore, Row
from pangeo_fi.data.cf import levels, provenance
from pangeo_fi.data.grid import axes

CAM_P0 = 1e5
"""The reference pressure of CAM's hybrid levels, in Pa. Its coordinate `lev` is 1000 (hyam + hybm)."""
PURE_PRESSURE_HPA = 80.0
"""Above this, CAM's levels are surfaces of constant pressure: hybm is 0."""

Loans = list[tuple[RawStore, list[str]]]
"""Each other store, with the names of the variables that were taken from it."""


def complete(stores: CatalogStores, row: Row, variable: str, level: Any) -> tuple[xr.Dataset, Loans]:
    """The raw Dataset of `row`, with what `variable` needs for its positions and for `level`, where others have it."""
    ds = stores.open(row).ds
    loans: Loans = []
    if variable not in ds.variables:
        return ds, loans
    if not any(axes.is_axis(name, own, "latitude") for name, own in ds.variables.items()):
        ds = _with_positions(ds, variable, _grid_store(stores, row), loans)
    if level is None:
        return ds, loans
    for dim in map(str, ds.variables[variable].dims):
        if terms := levels.hybrid_terms(ds.variables, dim):
            return _with_hybrid_terms(ds, dim, terms, level, stores, row, loans), loans
    return ds, loans


def with_loans(field: xr.DataArray, loans: Loans) -> xr.DataArray:
    """The field with the other stores among its sources, so that a study notices when one of them changes."""
    if not loans:
        return field
    [own] = provenance.sources(field)
    borrowed = {name for _, names in loans for name in names}
    if "arrays" in own:
        own["arrays"] = [name for name in own["arrays"] if name not in borrowed]
    records = [field.assign_attrs({provenance.KEY: json.dumps([own])})]
    for store, names in loans:
        record = provenance.record(store.location, store.fingerprint, str(field.name), arrays=names)
        records.append(field.assign_attrs(record))
    return field.assign_attrs(provenance.joined(records))


def _grid_store(stores: CatalogStores, row: Row) -> RawStore | None:
    """That of the row's model and component."""
    _frequency, *kind = stores.columns.kind
    found = stores.find("", row, [stores.columns.model, stores.columns.grid, *kind])
    return stores.open(found[-1]) if found else None


def _with_positions(ds: xr.Dataset, variable: str, grid: RawStore | None, loans: Loans) -> xr.Dataset:
    if grid is None:
        return ds
    sizes = ds.variables[variable].sizes
    positions = {}
    for name in sorted(map(str, grid.ds.variables)):  # POP's and CICE's tracer cells, T, before their corners, U
        other = grid.ds.variables[name]
        is_position = axes.is_axis(name, other, "latitude") or axes.is_axis(name, other, "longitude")
        fits = other.ndim and other.sizes.items() <= sizes.items()
        if fits and name not in ds.variables and (is_position or axes.is_area(name, other)):
            positions[name] = other
    if positions:
        loans.append((grid, list(positions)))
    return ds.assign(positions)


def _with_hybrid_terms(
    ds: xr.Dataset, dim: str, terms: Mapping[str, str], level: Any, stores: CatalogStores, row: Row, loans: Loans
) -> xr.Dataset:
    coefficients = [name for term, name in terms.items() if term != "ps" and name not in ds.variables]
    grid = _grid_store(stores, row) if coefficients else None
    found = [name for name in coefficients if grid and name in grid.ds.variables]
    if grid and found and _same_levels(ds, grid.ds, dim):
        ds = ds.assign({name: grid.ds.variables[name] for name in found})
        loans.append((grid, found))
    if grid is not None and terms.get("a") == "hyam":
        if "p0" in terms and terms["p0"] not in ds.variables:
            ds = ds.assign({terms["p0"]: ((), CAM_P0, {"units": "Pa"})})
        if terms["b"] not in ds.variables:
            return _pure_pressure_levels(ds, dim, terms, level)
    if terms["ps"] not in ds.variables:
        ds = _with_surface_pressure(ds, terms["ps"], stores, row, loans)
    return ds


def _same_levels(ds: xr.Dataset, other: xr.Dataset, dim: str) -> bool:
    """CESM2's store of the grid has 30 levels, and its fields have 32."""
    if other.sizes.get(dim) != ds.sizes[dim]:
        return False
    return dim not in other.variables or np.allclose(other.variables[dim], ds.variables[dim], rtol=1e-4)


def _pure_pressure_levels(ds: xr.Dataset, dim: str, terms: Mapping[str, str], level: Any) -> xr.Dataset:
    """CAM's upper levels, whose coefficients follow from their coordinate, if they reach down to `level`."""
    hectopascals = ds.variables[dim].values
    upper = np.flatnonzero(hectopascals < PURE_PRESSURE_HPA)
    lowest_asked = max(levels.pascals(one) for one in np.atleast_1d(level)) / 100
    is_in_hpa = 900 < hectopascals.max() <= 1000
    if not is_in_hpa or upper.size < 2 or lowest_asked > hectopascals[upper].max():
        return ds
    a = hectopascals[upper] * 100 / CAM_P0
    return ds.isel({dim: upper}).assign({terms["a"]: (dim, a), terms["b"]: (dim, np.zeros_like(a))})


def _with_surface_pressure(ds: xr.Dataset, name: str, stores: CatalogStores, row: Row, loans: Loans) -> xr.Dataset:
    """With that of the same run, if one store has it for all the members and times of this one."""
    columns = stores.columns
    for other_row in reversed(stores.find(name, row, [*columns.run, columns.experiment, columns.grid, *columns.kind])):
        other = stores.open(other_row)
        pressure = _aligned(other.ds, name, ds)
        if pressure is not None:
            loans.append((other, [name]))
            return ds.assign({name: pressure})
    return ds


def _aligned(other: xr.Dataset, name: str, ds: xr.Dataset) -> xr.Variable | None:
    """The variable `name` of `other` at the members, times and cells of `ds`, or None if it lacks some."""
    if name not in other.variables:
        return None
    variable = other.variables[name]
    for dim in variable.dims:
        if dim not in ds.variables or dim not in other.variables:
            if ds.sizes.get(dim) != other.sizes[dim]:
                return None
            continue
        present = {label: position for position, label in enumerate(_labels(other.variables[dim]))}
        wanted = _labels(ds.variables[dim])
        if not all(label in present for label in wanted):
            return None
        if wanted != list(present):
            variable = variable.isel({dim: [present[label] for label in wanted]})
    return variable


def _labels(coordinate: xr.Variable) -> list[Any]:
    """Times as dates, since two stores may count from different days, and other numbers without their rounding."""
    values = xr.coders.CFDatetimeCoder(use_cftime=True).decode(coordinate).values
    return (values.astype("float32") if values.dtype.kind == "f" else values).tolist()
