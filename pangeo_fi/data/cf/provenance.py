"""Where each variable came from. The record is JSON text in its attributes, so it goes wherever the variable goes."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import xarray as xr

KEY = "sources"


def record(
    location: str,
    fingerprint: str,
    variable: str,
    *,
    arrays: Sequence[str] | None = None,
    rows: Mapping[Any, Sequence[int]] | None = None,
) -> dict[str, str]:
    """The attribute of a variable that was read from one place.

    Args:
        location: The file or store, without credentials.
        fingerprint: What changes with its contents.
        variable: The name that the variable has now.
        arrays: The names under which it, and then whatever else went into its values, are stored.
        rows: For each stored dimension that was cut, the first position that is read and the one after the last.
    """
    source: dict[str, Any] = {"location": location, "fingerprint": fingerprint, "variable": variable, "run": {}}
    if arrays:
        source["arrays"] = [str(name) for name in arrays]
    if rows:
        source["rows"] = {str(dim): [int(position) for position in span] for dim, span in rows.items()}
    return {KEY: json.dumps([source])}


def joined(fields: Iterable[xr.DataArray], runs: Iterable[Mapping[str, Any]] | None = None) -> dict[str, str]:
    """The attribute of a variable made of `fields`, each of which may be one of the `runs`."""
    fields = list(fields)
    labels = [{}] * len(fields) if runs is None else runs
    unique: dict[str, None] = {}
    for field, run in zip(fields, labels, strict=True):
        for source in _records(field):
            source["run"] |= run
            unique[json.dumps(source, default=str)] = None
    return {KEY: f"[{', '.join(unique)}]"} if unique else {}


def sources(obj: xr.Dataset | xr.DataArray) -> list[dict[str, Any]]:
    """The `location` (without credentials), `fingerprint`, `variable` and `run` labels of all that was opened."""
    fields = obj.data_vars.values() if isinstance(obj, xr.Dataset) else [obj]
    found = []
    for field in fields:
        for source in _records(field):
            found.append(source | {"variable": str(field.name or source["variable"])})
    return found


def location(obj: xr.Dataset | xr.DataArray) -> str:
    """Where `obj` came from, for messages."""
    places = list(dict.fromkeys(source["location"] for source in sources(obj)))
    if len(places) > 1:
        return f"{places[0]} and {len(places) - 1} more"
    return places[0] if places else "the data given"


def _records(field: xr.DataArray) -> list[dict[str, Any]]:
    text = str(field.attrs.get(KEY))
    return json.loads(text) if text.startswith('[{"location"') else []  # another program may use the same attribute
