"""Which files are pieces of one run, and which are separate runs."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import xarray as xr

from pangeo_fi.data.cf import times
from pangeo_fi.data.cf.labels import MEMBER, past_of
from pangeo_fi.data.cf.values import read_now
from pangeo_fi.data.storage.paths import natural
from pangeo_fi.errors import InputError

Labels = dict[str, Any]


class OpenedFile(NamedTuple):
    """One file, store, table or xarray object."""

    fields: Sequence[xr.DataArray]
    """The tidy fields that were asked for."""
    attrs: Mapping[Any, Any]
    location: str
    kind: str
    labels: Labels
    """The member that it says it holds."""
    field_names: Sequence[str]
    stored_names: Sequence[str]
    """All of its variables, whether fields or not."""
    areas: xr.Dataset | None
    """Its contents, if it holds cell areas and nothing else."""


class RunFiles(NamedTuple):
    """The labels of one run, and its files."""

    labels: Labels
    files: list[OpenedFile]


def own_labels(ds: xr.Dataset) -> Labels:
    """The member that a file says it holds, as when one was selected from an ensemble and saved."""
    names = [name for name in MEMBER if name in ds.variables and ds.variables[name].size == 1]
    return {name: read_now(ds.variables[name]).item() for name in names}


def group_runs(files: Sequence[OpenedFile], members: bool | str | None) -> list[RunFiles]:
    """The runs that the files make up. `members` is as in `open_fields`."""
    by_labels: dict[tuple[Any, ...], list[OpenedFile]] = {}
    for labels, file in zip(_labels(files, members), files, strict=True):
        by_labels.setdefault(tuple(labels.items()), []).append(file)

    # Each scenario goes on from the historical run of its model and member, which is then no run of its own.
    pasts = {key: _labels_of_past(dict(key)) for key in by_labels}
    kept = sorted(by_labels.keys() - pasts.values(), key=natural)
    return [RunFiles(dict(key), by_labels.get(pasts[key], []) + by_labels[key]) for key in kept]


def _labels(files: Sequence[OpenedFile], members: bool | str | None) -> list[Labels]:
    """The labels of each file's run. They are empty if all are one run."""
    if members is True:
        return [{"member": name} for name in _distinct_parts([file.location for file in files])]
    if isinstance(members, str):
        return [{"member": _matched(members, file.location)} for file in files]
    if members is None:
        for find in (_coordinate_labels, _cmip_labels, _case_labels):
            labels = find(files)
            if labels is not None and _tell_runs_apart(files, labels):
                return labels
    return [{} for _ in files]


def _labels_of_past(labels: Labels) -> tuple[Any, ...]:
    past = past_of(labels.get("experiment_id", ""))
    return tuple((labels | {"experiment_id": past}).items())


def _tell_runs_apart(files: Sequence[OpenedFile], labels: Sequence[Labels]) -> bool:
    """Whether some variable comes under two labels. Aerosol from one model beside temperature from another does not."""
    labels_by_variable: dict[Any, set[str]] = {}
    for file, own in zip(files, labels, strict=True):
        for field in file.fields:
            labels_by_variable.setdefault(field.name, set()).add(str(own))
    return any(len(found) > 1 for found in labels_by_variable.values())


def _coordinate_labels(files: Sequence[OpenedFile]) -> list[Labels] | None:
    labels = [file.labels for file in files]
    return labels if all(own.keys() == labels[0].keys() for own in labels) else None


def _cmip_labels(files: Sequence[OpenedFile]) -> list[Labels]:
    """The model, experiment and member, where every file gives them and they differ."""
    labels = [_cmip_attributes(file.attrs) for file in files]
    values = {key: {own[key] for own in labels} for key in labels[0]}
    keys = [key for key in values if "" not in values[key] and len(values[key]) > 1]
    return [{key: own[key] for key in keys} for own in labels]


def _cmip_attributes(attrs: Mapping[Any, Any]) -> dict[str, str]:
    """CMIP6's labels, from its own attributes or CMIP5's. One that is unknown is empty."""
    member = attrs.get("variant_label", "")
    if not member and "realization" in attrs:
        member = f"r{attrs['realization']}i{attrs.get('initialization_method', 1)}p{attrs.get('physics_version', 1)}"
    return {
        "source_id": str(attrs.get("source_id", attrs.get("model_id", ""))),
        "experiment_id": str(attrs.get("experiment_id", "")),
        "member_id": str(member),
    }


def _case_labels(files: Sequence[OpenedFile]) -> list[Labels] | None:
    """CESM and E3SM cases that start together are members. One that starts later continues another."""
    starts: dict[Any, int] = {}
    for file in files:
        case = file.attrs.get("case")
        for field in file.fields:
            if field.sizes.get("time"):
                start = int(times.months(field["time"]).min())
                starts[case] = min(start, starts.get(case, start))
    some_start_together = len(set(starts.values())) < len(starts)
    if None in starts or not some_start_together:
        return None
    return [{"member": str(file.attrs.get("case"))} for file in files]


def _distinct_parts(locations: Sequence[str]) -> list[str]:
    """Each location without the words at either end that all of them share."""
    if not all(locations):  # open Datasets
        return [str(number) for number in range(1, len(locations) + 1)]
    if len(locations) == 1:
        return [os.path.splitext(os.path.basename(locations[0]))[0]]
    words = [re.split(r"(?<=[/_.])|(?=[/_.])", location) for location in locations]
    at_start = _count_shared(words)
    at_end = _count_shared([own[::-1] for own in words])
    parts = ["".join(own[at_start : len(own) - at_end]).strip("/_.") for own in words]
    return [part or os.path.basename(location) for part, location in zip(parts, locations, strict=True)]


def _count_shared(words: Sequence[Sequence[str]]) -> int:
    """How many words all the lists start with, before the first in which they differ."""
    for count, column in enumerate(zip(*words, strict=False)):
        if len(set(column)) > 1:
            return count
    return 0


def _matched(pattern: str, location: str) -> str:
    try:
        found = re.search(pattern, os.path.basename(location)) or re.search(pattern, location)
    except re.error as error:
        raise InputError(f"members={pattern!r} is not a regular expression: {error}.") from None
    if not found:
        raise InputError(f"members={pattern!r} matches nothing in {location}. It must match each member's label.")
    return found[1] if found.re.groups else found[0]
