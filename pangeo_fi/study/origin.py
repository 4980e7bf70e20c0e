"""What a variable was made from, so that a result is reused only while all of it is unchanged."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

import xarray as xr

from pangeo_fi.data.cf import provenance
from pangeo_fi.data.grid.axes import space_dims
from pangeo_fi.study.store.pieces import key, to_json


def with_records(field: xr.DataArray, records: Iterable[Mapping[str, Any]]) -> xr.DataArray:
    return field.assign_attrs({provenance.KEY: json.dumps(list(records))})


def simulated(field: xr.DataArray, function: str, settings: Any) -> xr.DataArray:
    """`field` with the settings that made it in the place of a store's fingerprint."""
    return field.assign_attrs(provenance.record(f"{function} (simulated)", key(settings)[:16], str(field.name)))


def left_out(ds: xr.Dataset) -> list[dict[str, str]]:
    """What was not taken into `ds`, and why."""
    return json.loads(ds.attrs.get("left_out", "[]"))


def leave_out(ds: xr.Dataset, reasons: Mapping[str, str]) -> xr.Dataset:
    rows = [{"what": what, "reason": reason} for what, reason in reasons.items()]
    return ds.assign_attrs(left_out=json.dumps([*left_out(ds), *rows]))


class Origin:
    """The stores behind one variable, with their fingerprints, and its coordinates."""

    def __init__(self, field: xr.DataArray) -> None:
        runs = set(field.dims) - {"time", *space_dims(field)}
        along = {str(name): c.values for name, c in field.coords.items() if c.ndim and set(c.dims) <= runs}
        self._labels = {name: list(map(str, values.tolist())) for name, values in along.items()}
        self._records = provenance.sources(field)
        self._grid = {str(name): _digest(c.values) for name, c in field.coords.items() if set(c.dims) - runs}
        self._shape = {str(dim): size for dim, size in field.sizes.items()}
        self._runs = runs
        own = self._labels | {str(name): [str(c.values)] for name, c in field.coords.items() if not c.ndim}
        self.records = self._matching(own)
        """Those of the runs that were kept."""

    def key(self, run: Mapping[str, Any] | None = None) -> str:
        """Changes with the values of all runs, or of one."""
        if run is None:
            return key(self._records, self._grid, self._shape, self._labels)
        own = {name: [str(label)] for name, label in run.items() if str(label) in self._labels.get(name, ())}
        spanned = {name: labels for name, labels in self._labels.items() if name not in own}
        shape = {dim: size for dim, size in self._shape.items() if dim not in self._runs}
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
    exact = values.tobytes() if values.dtype.kind in "fiumM" else to_json([list(map(repr, values.flat))]).encode()
    return hashlib.sha256(exact).hexdigest()
