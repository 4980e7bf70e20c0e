"""Where each variable came from. The record is JSON text in its attributes, so it goes wherever the variable goes."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import xarray as xr

KEY = "sources"


def record(location: str, fingerprint: str, variable: str) -> dict[str, str]:
    """The attribute of a variable that was read from one place."""
    return {KEY: json.dumps([{"location": location, "fingerprint": fingerprint, "variable": variable, "run": {}}])}


def joined(fields: Iterable[xr.DataArray], runs: Iterable[Mapping[str, Any]] | None = None) -> dict[str, str]:
    """The attribute of a variable made of `fields`, each of which may be one of the `runs`."""
    records = [_records(field) for field in fields]
    if runs is not None:
        records = [[{**r, "run": {**r["run"], **run}} for r in own] for own, run in zip(records, runs, strict=True)]
    unique = dict.fromkeys(json.dumps(r, default=str) for own in records for r in own)
    return {KEY: f"[{', '.join(unique)}]"} if unique else {}


def sources(obj: xr.Dataset | xr.DataArray) -> list[dict[str, Any]]:
    """The `location` (without credentials), `fingerprint`, `variable` and `run` labels of all that was opened."""
    fields = obj.data_vars.values() if isinstance(obj, xr.Dataset) else [obj]
    return [{**r, "variable": str(field.name or r["variable"])} for field in fields for r in _records(field)]


def location(obj: xr.Dataset | xr.DataArray) -> str:
    """Where `obj` came from, for messages."""
    places = list(dict.fromkeys(r["location"] for r in sources(obj))) or ["the data given"]
    return places[0] + (f" and {len(places) - 1} more" if len(places) > 1 else "")


def _records(field: xr.DataArray) -> list[dict[str, Any]]:
    text = str(field.attrs.get(KEY))
    return json.loads(text) if text.startswith('[{"location"') else []  # another program may use the same attribute
