"""The fields of a study: its sources stacked and put side by side, with their counterfactual and the added noise."""

import functools
import json
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import xarray as xr

import pangeo_fi as pfi
from pangeo_fi.data.combine import combine
from pangeo_fi.data.grid import run_dims
from pangeo_fi.data.runs import stack_runs
from pangeo_fi.errors import InputError, StoreError, unknown
from pangeo_fi.study.origin import Origin, leave_out, left_out, with_records
from pangeo_fi.study.pieces import key
from pangeo_fi.study.settings import Noise, Study
from pangeo_fi.study.source import Source


@dataclass(eq=False)
class Part:
    """The fields that are analysed together: all of them, or those of one model where the study has `each`."""

    label: str
    fields: xr.Dataset
    counterfactual: xr.Dataset | None

    @property
    def sides(self) -> list[xr.Dataset]:
        return [ds for ds in (self.fields, self.counterfactual) if ds is not None]

    def named(self, name: str) -> str:
        """`name` as a folder of this part's."""
        safe = [re.sub(r"[^\w+-]", "_", text) for text in (name, self.label) if text]
        return ".".join(safe)

    def origins(self, variable: str) -> list[Origin]:
        """Of the variable in the fields and, if it is there, in the counterfactual."""
        if variable not in self._origins:
            self._origins[variable] = [Origin(ds[variable]) for ds in self.sides if variable in ds]
        return self._origins[variable]

    @functools.cached_property
    def _origins(self) -> dict[str, list[Origin]]:
        return {}


def open_parts(study: Study, bad: Mapping[str, str], problems: list[str]) -> list[Part]:
    """Open every source, reading only metadata. What cannot be opened is added to `problems`."""
    used = list(dict.fromkeys(name for entry in study.entries for name in entry.variables()))
    read = list(dict.fromkeys(study.noise[name].like if name in study.noise else name for name in used))
    noise = {name: own for name, own in study.noise.items() if name in used}
    before = len(problems)
    forced = _side("data", study.data, read, noise, bad, problems)
    calm = _side("counterfactual", study.counterfactual, read, noise, bad, problems)
    if len(problems) > before:
        return []
    parts = [Part(label, ds, calm.get(label, calm.get(""))) for label, ds in forced.items()]
    if unpaired := [part.label or "the data" for part in parts if calm and part.counterfactual is None]:
        problems.append(
            f"[counterfactual]: there is none for {', '.join(unpaired)}. Give both the same query and `each`."
        )
        return []
    return (
        [_without_orphans(part) for part in parts] if any(source.skip_bad for source in study.counterfactual) else parts
    )


def _side(
    table: str,
    sources: Sequence[Source],
    variables: list[str],
    noise: Mapping[str, Noise],
    bad: Mapping[str, str],
    problems: list[str],
) -> dict[str, xr.Dataset]:
    opened: dict[int, dict[str, xr.Dataset]] = {}
    for at, source in sorted(enumerate(sources), key=lambda item: bool(item[1].catalog)):
        beside = [
            i for i, other in enumerate(sources) if i != at and (other.labels == source.labels or not other.labels)
        ]
        provided = {name for i in beside for ds in opened.get(i, {}).values() for name in ds if not sources[i].catalog}
        try:
            opened[at] = _open(source, [name for name in variables if name not in provided], not beside, bad)
        except InputError as error:
            problems.append(f"[{table}]{f' number {at + 1}' * (len(sources) > 1)}: {error}")
    if len(opened) < len(sources) or not sources:
        return {}
    split = [set(parts) for parts in opened.values() if "" not in parts]
    try:
        if split and not set.intersection(*split):
            raise InputError("The tables that have `each` share none of its values.")
        return {
            label: _assemble(
                [(sources[at], opened[at].get(label, opened[at].get(""))) for at in sorted(opened)], variables, noise
            )  # type: ignore[misc]
            for label in (sorted(set.intersection(*split)) if split else [""])
        }
    except InputError as error:
        problems.append(f"[{table}]: {error}")
        return {}


def _open(source: Source, variables: list[str], alone: bool, bad: Mapping[str, str]) -> dict[str, xr.Dataset]:
    """Files are asked only for the variables in use. If they lack one, each entry will say which it needs."""
    if source.catalog or source.variables:
        return source.open(variables, bad)
    if alone:
        try:
            return source.open(variables, bad)
        except StoreError:
            raise
        except InputError:
            pass
    return source.open(None, bad)


def _assemble(opened: list[tuple[Source, xr.Dataset]], variables: list[str], noise: Mapping[str, Noise]) -> xr.Dataset:
    present = [str(name) for _, ds in opened for name in ds.data_vars]
    complete = set(variables) <= set(present)  # if not, the others stay, to be offered as the nearest names
    runs: dict[str, list[xr.Dataset]] = {}
    for source, ds in opened:
        if names := [name for name in ds.data_vars if name in variables or not complete]:
            runs.setdefault(json.dumps(source.labels, sort_keys=True), []).append(ds[names])
    together = runs.pop("{}", [])
    if runs:
        labels = [json.loads(text) for text in runs]
        if len({tuple(own) for own in labels}) > 1:
            raise InputError(f"Every table's `labels` must have the same names. Found {' and '.join(runs)}.")
        together.insert(0, stack_runs([_combined(pieces) for pieces in runs.values()], labels, squeeze=False))
    ds = _combined(together)
    ds = ds.drop_attrs(deep=False)
    attrs: dict[str, Any] = {"left_out": json.dumps([row for _, own in opened for row in left_out(own)])}
    for _, own in opened:
        if str(own.attrs.get("source", "")).startswith("simulated"):
            attrs["source"] = own.attrs["source"]
    for name, settings in noise.items():
        if name in present:
            raise InputError(f"There is a variable {name!r} already. Give the noise another name.")
        if settings.like not in ds:
            raise unknown(f"variable for the noise {name!r} to be like,", settings.like, present)
        record = {"location": "noise_like (simulated)", "fingerprint": key(settings.model_dump())[:16], "run": {}}
        seed = zlib.crc32(name.encode()) if settings.seed is None else settings.seed
        field = pfi.noise_like(ds[settings.like], memory=settings.memory, seed=seed)
        ds[name] = with_records(field, [{**record, "variable": name}])
    return ds.assign({name: ds[name].variable.chunk() for name in ds if not ds[name].chunks}).assign_attrs(attrs)


def _combined(pieces: list[xr.Dataset]) -> xr.Dataset:
    return pieces[0] if len(pieces) == 1 else combine(pieces)


def _without_orphans(part: Part) -> Part:
    """A forced run goes with its counterfactual, where that was skipped."""
    fields, calm = part.fields, part.counterfactual
    assert calm is not None
    if left_out(calm):
        for dim in {dim for field in calm.values() for dim in run_dims(field)} & set(fields.indexes) - {
            "run",
            "experiment_id",
        }:
            kept = fields[dim].isin(calm[dim].values).values
            reasons = {f"{dim} {label}": "its counterfactual was left out" for label in fields[dim].values[~kept]}
            fields = leave_out(fields.isel({dim: kept}), reasons) if kept.any() else fields
    return Part(part.label, fields, calm)
