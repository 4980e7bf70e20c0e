"""What a variable was made from, so that a result is reused only while all of it is unchanged."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

import xarray as xr

from pangeo_fi.data.cf import provenance
from pangeo_fi.data.grid.axes import space_dims
from pangeo_fi.data.storage.fingerprints import UNCHECKED, never_the_same, store_fingerprint
from pangeo_fi.data.storage.locations import at_once
from pangeo_fi.errors import StoreError
from pangeo_fi.study.config.source import DataSource
from pangeo_fi.study.store.pieces import key


def with_records(field: xr.DataArray, records: Iterable[Mapping[str, Any]]) -> xr.DataArray:
    """`field` with other records of where it came from."""
    return field.assign_attrs({provenance.KEY: json.dumps(list(records))})


def simulated(field: xr.DataArray, function: str, settings: Any) -> xr.DataArray:
    """`field` with the settings that made it in the place of a store's fingerprint."""
    return field.assign_attrs(provenance.record(f"{function} (simulated)", key(settings)[:16], str(field.name)))


def table_key(source: DataSource) -> str:
    """Names a ``[data]`` table in the records of its variables, until they are `fingerprinted`."""
    return key(source.model_dump(), source.storage_options)


def fingerprinted(ds: xr.Dataset, sources: Iterable[DataSource], variables: Iterable[str]) -> xr.Dataset:
    """`ds`, which was opened from `sources`, with the fingerprints of the chunks that `variables` are read from."""
    tables = {table_key(source): source for source in sources}

    def finish(record: dict[str, Any]) -> dict[str, Any]:
        source = tables.get(record.pop("table", None))
        for format, placeholder in UNCHECKED.items():
            if placeholder in record["fingerprint"]:
                fingerprint = _store_fingerprint(record, format, source) if source else never_the_same()
                record["fingerprint"] = record["fingerprint"].replace(placeholder, fingerprint)
        return record

    for name in set(variables).intersection(ds.data_vars):
        records = at_once(finish, provenance.sources(ds[name]))
        ds = ds.assign({name: with_records(ds[name], records).variable})
    return ds


def _store_fingerprint(record: Mapping[str, Any], format: str, source: DataSource) -> str:
    url = source.with_credentials(record["location"])
    try:
        return store_fingerprint(url, source.storage_options, format, record.get("arrays"), record.get("rows", {}))
    except StoreError:  # if it cannot be read either, reading it will say so
        return never_the_same()


def left_out(ds: xr.Dataset) -> list[dict[str, str]]:
    """What was not taken into `ds`, and why."""
    return json.loads(ds.attrs.get("left_out", "[]"))


def leave_out(ds: xr.Dataset, reasons: Mapping[str, str]) -> xr.Dataset:
    """`ds` with a note of more that was left out, given as the reason for each."""
    rows = [{"what": what, "reason": reason} for what, reason in reasons.items()]
    return ds.assign_attrs(left_out=json.dumps([*left_out(ds), *rows]))


class Origin:
    """The stores behind one variable, with their fingerprints, and its coordinates."""

    def __init__(self, field: xr.DataArray) -> None:
        self._run_dims = set(field.dims) - {"time", *space_dims(field)}
        self._records = provenance.sources(field)
        self._shape = {str(dim): size for dim, size in field.sizes.items()}
        self._grid: dict[str, str] = {}
        self._labels: dict[str, list[str]] = {}
        single_labels = {}
        for name, coord in field.coords.items():
            if not coord.ndim:
                single_labels[str(name)] = [str(coord.values)]
            elif set(coord.dims) <= self._run_dims:
                self._labels[str(name)] = [str(label) for label in coord.values.tolist()]
            else:
                self._grid[str(name)] = _digest(coord.values)
        self.records = self._matching(self._labels | single_labels)
        """The records of the runs that were kept."""

    def key(self, run: Mapping[str, Any] | None = None) -> str:
        """Changes with the values of all runs, or of one."""
        if run is None:
            return key(self._records, self._grid, self._shape, self._labels)
        own = {name: [str(label)] for name, label in run.items() if str(label) in self._labels.get(name, ())}
        spanned = {name: labels for name, labels in self._labels.items() if name not in own}
        shape = {dim: size for dim, size in self._shape.items() if dim not in self._run_dims}
        return key(self._matching(own), self._grid, shape, spanned, run)

    def _matching(self, labels: Mapping[str, list[str]]) -> list[dict[str, Any]]:
        """A record is ruled out only by a label that tells it from another which is kept."""
        records = self._records
        for name, kept in labels.items():
            inside = [record for record in records if name in record["run"] and str(record["run"][name]) in kept]
            if inside:
                records = inside + [record for record in records if name not in record["run"]]
        return records


def _digest(values: Any) -> str:
    is_numeric = values.dtype.kind in "fiumM"
    exact = values.tobytes() if is_numeric else repr(values.tolist()).encode()
    return hashlib.sha256(exact).hexdigest()
