"""Opening one source of a study, lazily, with a record on each variable of how it was read."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import xarray as xr

import pangeo_fi as pfi
from pangeo_fi.data.cf import times
from pangeo_fi.data.cf.provenance import sources
from pangeo_fi.data.storage.paths import expand
from pangeo_fi.data.storage.redaction import redact
from pangeo_fi.errors import InputError, StoreError, unknown
from pangeo_fi.study.config.source import ONLY_WITH, READING, DataSource
from pangeo_fi.study.config.values import chosen, listed
from pangeo_fi.study.origin import leave_out, simulated, table_key, with_records
from pangeo_fi.study.store.pieces import key

_CHOOSE_STORES = {"path", "catalog", "query", "max_members", "variables", "skip_bad"}
"""The records of what was opened show the effect of these, so they are no part of a key."""


def open_source(source: DataSource, variables: Sequence[str] | None, bad: Mapping[str, str]) -> dict[str, xr.Dataset]:
    """The fields for each value of `each`, or else under "". With `skip_bad`, the stores in `bad` are left out."""
    stored_as = {new: old for old, new in source.rename.items()}
    wanted = source.variables or (variables and [stored_as.get(name, name) for name in variables])
    bad = dict(bad) if source.skip_bad else {}
    if source.catalog:
        parts = _from_catalog(source, wanted or [], bad)
    else:
        parts = {"": _simulate(source) if source.simulate else _from_files(source, wanted, bad)}
    return {label: _shaped(source, ds) for label, ds in parts.items()}


def _keywords(source: DataSource, *names: str, **more: Any) -> dict[str, Any]:
    """The settings of the table that `load` and `open_fields` both take, and those in `names`."""
    return {name: getattr(source, name) for name in (*names, *READING)} | more


def _from_catalog(source: DataSource, variables: Sequence[str], bad: dict[str, str]) -> dict[str, xr.Dataset]:
    query: dict[str, Any] = dict(source.query)
    keywords = _keywords(source, "max_members", "splice", "paired", "names", "grid", "skip_bad", exclude=bad)
    keywords |= {"cat": source.catalog, "variables": query.pop("variable_id", variables), "by": source.each}
    if clashing := query.keys() & keywords.keys():
        raise InputError(f"`{min(clashing)}` is a setting of the data, not a column: move it out of the query.")
    return pfi.load_each(**keywords, **query)


def _from_files(source: DataSource, variables: Sequence[str] | None, bad: dict[str, str]) -> xr.Dataset:
    """With `skip_bad`, runs are left out one by one until the rest open."""
    keywords = _keywords(source, *ONLY_WITH["path"], variables=variables)
    paths = source.path or []
    if not source.skip_bad:
        return pfi.open_fields(paths, **keywords)
    runs: Mapping[str, Any] = paths if isinstance(paths, dict) else {url: url for url in _locations(source, paths)}
    places = {label: set(map(redact, _locations(source, own))) for label, own in runs.items()}
    while True:
        left = {label: bad[url] for label in runs for url in places[label] & bad.keys()}
        kept = {label: own for label, own in runs.items() if label not in left}
        if not kept:
            raise InputError(f"No run can be read. {next(iter(left.values()), 'The list of paths is empty.')}")
        try:
            ds = pfi.open_fields(kept if isinstance(paths, dict) else list(kept), **keywords)
        except StoreError as error:
            if not any(error.location in places[label] for label in kept):
                raise
            bad[error.location] = str(error)
        else:
            return leave_out(ds, {redact(label): reason for label, reason in left.items()})


def _locations(source: DataSource, paths: str | list[str]) -> list[str]:
    found = []
    for path in listed(paths):
        try:
            found += [url for url, _ in expand(path, source.storage_options)]
        except StoreError:  # opening it gives the reason
            found.append(path)
    return found


def _simulate(source: DataSource) -> xr.Dataset:
    simulate = getattr(pfi, f"simulate_{source.simulate}")
    known = inspect.signature(simulate).parameters
    for name in source.options:
        if name not in known:
            raise unknown(f"option of {simulate.__name__}", name, known)
    try:
        ds = simulate(**{name: None if value == "none" else value for name, value in source.options.items()})
    except (TypeError, ValueError) as error:
        raise InputError(f"{simulate.__name__} cannot use the options {redact(source.options)}: {error}") from None
    names = source.variables or list(ds)
    for name in names:
        if name not in ds.data_vars:
            raise unknown("variable", name, ds.data_vars)
    return ds[names].assign({name: simulated(ds[name], simulate.__name__, source.options) for name in names})


def _shaped(source: DataSource, ds: xr.Dataset) -> xr.Dataset:
    """The runs, times, grid and names that the table asks for, with a record of all that."""
    ds = chosen(ds, source.select)
    if source.annual:
        ds = pfi.annual_means(ds)
    if "year" in ds.dims:
        ds = ds.rename(year="time").assign_coords(time=times.month_starts(12 * ds["year"].values))
    if source.grid and not source.catalog:
        ds = pfi.regrid(ds, source.grid)
    how = source.model_dump(exclude=_CHOOSE_STORES)
    for name, field in ds.items():
        read_as = key(how, name, field.attrs.get("level"), field.attrs.get("units"))[:16]
        records = [record | {"read_as": read_as, "table": table_key(source)} for record in sources(field)]
        ds = ds.assign({name: with_records(field, records).variable})
    try:
        return ds.rename({old: new for old, new in source.rename.items() if old in ds.variables or old in ds.dims})
    except ValueError as error:
        raise InputError(f"Cannot rename: {error}.") from None
