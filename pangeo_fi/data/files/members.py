"""Which files are pieces of one run, and which are separate runs."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import xarray as xr

from pangeo_fi.data.cf import times
from pangeo_fi.data.cf.labels import MEMBER, past_of
from pangeo_fi.data.cf.values import now
from pangeo_fi.data.storage.paths import natural
from pangeo_fi.errors import InputError

Labels = dict[str, Any]
_CMIP = {
    "source_id": ("source_id", "model_id"),
    "experiment_id": ("experiment_id",),
    "member_id": ("variant_label",),
}


class Piece(NamedTuple):
    """One file or store, tidied."""

    fields: Sequence[xr.DataArray]
    attrs: Mapping[Any, Any]
    location: str
    labels: Labels


def own_labels(ds: xr.Dataset) -> Labels:
    """The member that a file says it holds, as when one was selected from an ensemble and saved."""
    names = [name for name in MEMBER if name in ds.variables and ds.variables[name].size == 1]
    return {name: now(ds.variables[name]).item() for name in names}


Run = tuple[Labels, list[Piece]]


def group_runs(pieces: Sequence[Piece], members: bool | str | None) -> list[Run]:
    """The labels and pieces of each run. `members` is as in `open_fields`."""
    if members is None:
        labels = _coordinate_labels(pieces) or _cmip_labels(pieces) or _case_labels(pieces)
    elif members is True:
        labels = [{"member": name} for name in _distinct_parts([piece.location for piece in pieces])]
    elif members is False:
        labels = [{} for _ in pieces]
    else:
        labels = [{"member": _matched(members, piece.location)} for piece in pieces]
    runs: dict[tuple[Any, ...], list[Piece]] = {}
    for label, piece in zip(labels, pieces, strict=True):
        runs.setdefault(tuple(label.items()), []).append(piece)
    # Each scenario goes on from the historical run of its model and member.
    pasts = {key: _with_past(dict(key)) for key in runs}
    kept = sorted(runs.keys() - pasts.values(), key=natural)
    return [(dict(key), runs.get(pasts[key], []) + runs[key]) for key in kept]


def _with_past(labels: Labels) -> tuple[Any, ...]:
    return tuple((labels | {"experiment_id": past_of(labels.get("experiment_id", ""))}).items())


def _coordinate_labels(pieces: Sequence[Piece]) -> list[Labels] | None:
    labels = [piece.labels for piece in pieces]
    return labels if all(own.keys() == labels[0].keys() for own in labels) and _separate(pieces, labels) else None


def _cmip_labels(pieces: Sequence[Piece]) -> list[Labels] | None:
    labels = []
    for attrs in (piece.attrs for piece in pieces):
        label = {key: next((str(attrs[name]) for name in names if name in attrs), "") for key, names in _CMIP.items()}
        if not label["member_id"] and "realization" in attrs:
            method, physics = attrs.get("initialization_method", 1), attrs.get("physics_version", 1)
            label["member_id"] = f"r{attrs['realization']}i{method}p{physics}"
        labels.append(label)
    keys = [key for key in _CMIP if all(label[key] for label in labels) and len({label[key] for label in labels}) > 1]
    labels = [{key: label[key] for key in keys} for label in labels]
    return labels if _separate(pieces, labels) else None


def _separate(pieces: Sequence[Piece], labels: Sequence[Labels]) -> bool:
    """Whether some variable comes under two labels. Aerosol from one model beside temperature from another does not."""
    pairs = {(field.name, str(label)) for piece, label in zip(pieces, labels, strict=True) for field in piece.fields}
    return len(pairs) > len({name for name, _ in pairs})


def _case_labels(pieces: Sequence[Piece]) -> list[Labels]:
    """CESM and E3SM cases that start together are members. One that starts later continues another."""
    starts: dict[Any, int] = {}
    for fields, attrs, *_ in pieces:
        for field in (field for field in fields if field.sizes.get("time")):
            start = int(times.months(field["time"]).min())
            starts[attrs.get("case")] = min(start, starts.get(attrs.get("case"), start))
    labels = [{"member": str(piece.attrs.get("case"))} for piece in pieces]
    together = None not in starts and len(set(starts.values())) < len(starts)
    return labels if together and _separate(pieces, labels) else [{} for _ in pieces]


def _distinct_parts(locations: Sequence[str]) -> list[str]:
    """Each location without the words at either end that all of them share."""
    if not all(locations):  # open Datasets
        return [str(number) for number in range(1, len(locations) + 1)]
    words = [re.split(r"(?<=[/_.])|(?=[/_.])", location) for location in locations]
    if len(words) == 1:
        return [os.path.splitext(os.path.basename(locations[0]))[0]]
    start, end = (_agreed(order) for order in (words, [own[::-1] for own in words]))
    return ["".join(own[start : len(own) - end]).strip("/_.") or os.path.basename("".join(own)) for own in words]


def _agreed(words: Sequence[Sequence[str]]) -> int:
    return next((at for at, column in enumerate(zip(*words, strict=False)) if len(set(column)) > 1), 0)


def _matched(pattern: str, location: str) -> str:
    try:
        found = re.search(pattern, os.path.basename(location)) or re.search(pattern, location)
    except re.error as error:
        raise InputError(f"members={pattern!r} is not a regular expression: {error}.") from None
    if not found:
        raise InputError(f"members={pattern!r} matches nothing in {location}. It must match each member's label.")
    return found[1 if found.re.groups else 0]
