"""The fields of a study: its sources stacked and put side by side, with their counterfactual and the added noise."""

import functools
import json
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import xarray as xr

import pangeo_fi as pfi
from pangeo_fi.data.files.combine import combine
from pangeo_fi.data.files.runs import stack_runs
from pangeo_fi.data.grid.axes import run_dims
from pangeo_fi.errors import InputError, StoreError, unknown
from pangeo_fi.study.config.settings import Noise, Study
from pangeo_fi.study.config.source import DataSource
from pangeo_fi.study.opening import open_source
from pangeo_fi.study.origin import Origin, leave_out, left_out, simulated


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
    noise = {name: own for name, own in study.noise.items() if name in used}
    read = list(dict.fromkeys(noise[name].like if name in noise else name for name in used))
    before, sides = len(problems), []
    for table, sources in {"[data]": study.data, "[counterfactual]": study.counterfactual}.items():
        opened = _open_all(table, sources, read, bad, problems)
        try:
            sides.append({label: _with_noise(_assemble(own, read), noise) for label, own in _by_part(opened).items()})
        except InputError as error:
            problems.append(f"{table}: {error}")
    if len(problems) > before:
        return []
    forced, calm = sides
    parts = [Part(label, ds, calm.get(label, calm.get(""))) for label, ds in forced.items()]
    if unpaired := [part.label or "the data" for part in parts if calm and part.counterfactual is None]:
        problems.append(f"[counterfactual]: there is none for {', '.join(unpaired)}. Give both the same models.")
        return []
    skips = any(source.skip_bad for source in study.counterfactual)
    return [_without_orphans(part) for part in parts] if skips else parts


def _open_all(
    table: str, sources: Sequence[DataSource], variables: list[str], bad: Mapping[str, str], problems: list[str]
) -> list[tuple[DataSource, dict[str, xr.Dataset]]]:
    """All the sources, or none. Catalogs come last, and are asked for the variables that the others lack."""
    opened: dict[int, dict[str, xr.Dataset]] = {}
    for at, source in sorted(enumerate(sources), key=lambda item: bool(item[1].catalog)):
        beside = [i for i, other in enumerate(sources) if i != at and other.labels in ({}, source.labels)]
        given = {name for i in beside for ds in opened.get(i, {}).values() for name in ds}
        try:
            opened[at] = _open(source, [name for name in variables if name not in given], not beside, bad)
        except InputError as error:
            heading = f"{table} number {at + 1}" if len(sources) > 1 else table
            problems.append(f"{heading}: {error}")
    return [(source, opened[at]) for at, source in enumerate(sources) if len(opened) == len(sources)]


def _open(source: DataSource, variables: list[str], alone: bool, bad: Mapping[str, str]) -> dict[str, xr.Dataset]:
    """Files are asked only for the variables in use. If they lack one, each entry will say which it needs."""
    asked = bool(source.catalog or source.variables)
    if asked or alone:
        try:
            return open_source(source, variables, bad)
        except InputError as error:
            if asked or isinstance(error, StoreError):
                raise
    return open_source(source, None, bad)


def _by_part(opened: list[tuple[DataSource, dict[str, xr.Dataset]]]) -> dict[str, list[tuple[DataSource, xr.Dataset]]]:
    """A source without `each` serves every part."""
    split = [set(parts) for _, parts in opened if "" not in parts]
    if not split:
        return {"": [(source, parts[""]) for source, parts in opened]} if opened else {}
    labels = sorted(set.intersection(*split))
    if not labels:
        raise InputError("The tables that have `each` share none of its values.")
    return {label: [(source, parts[label if label in parts else ""]) for source, parts in opened] for label in labels}


def _assemble(opened: list[tuple[DataSource, xr.Dataset]], variables: list[str]) -> xr.Dataset:
    """One lazy Dataset: sources with `labels` are stacked as runs, and the others are put beside them."""
    complete = set(variables) <= {name for _, ds in opened for name in ds}
    runs: dict[str, list[xr.Dataset]] = {}
    for source, ds in opened:  # where a variable is absent all stay, to be offered as the nearest names
        if names := [name for name in ds if name in variables or not complete]:
            runs.setdefault(json.dumps(source.labels, sort_keys=True), []).append(ds[names])
    together = runs.pop("{}", [])
    if runs:
        labels = [json.loads(text) for text in runs]
        if len({tuple(own) for own in labels}) > 1:
            raise InputError(f"Every table's `labels` must have the same names. Found {' and '.join(runs)}.")
        together.insert(0, stack_runs([_combined(own, variables) for own in runs.values()], labels, squeeze=False))
    ds = _combined(together, variables).drop_attrs(deep=False)
    ds.attrs["left_out"] = json.dumps([row for _, own in opened for row in left_out(own)])
    for _, own in opened:
        if str(own.attrs.get("source")).startswith("simulated"):
            ds.attrs["source"] = own.attrs["source"]
    return ds.assign({name: ds[name].variable.chunk() for name in ds if not ds[name].chunks})


def _combined(pieces: list[xr.Dataset], variables: list[str]) -> xr.Dataset:
    for name in variables:
        if sum(name in piece for piece in pieces) > 1:
            raise InputError(
                f"Two tables give {name!r}. Tell them apart with `labels` or `variables`, or use one `path`."
            )
    return pieces[0] if len(pieces) == 1 else combine(pieces)


def _with_noise(ds: xr.Dataset, noise: Mapping[str, Noise]) -> xr.Dataset:
    """The fields, and the variables of simulated noise that the study asks for."""
    for name, settings in noise.items():
        if name in ds:
            raise InputError(f"There is a variable {name!r} already. Give the noise another name.")
        if settings.like not in ds:
            raise InputError(f"For the noise {name!r}: {unknown('variable', settings.like, ds)}")
        seed = zlib.crc32(name.encode()) if settings.seed is None else settings.seed
        field = pfi.noise_like(ds[settings.like], memory=settings.memory, seed=seed)
        ds = ds.assign({name: simulated(field, "noise_like", [settings.memory, seed])})
    return ds


def _without_orphans(part: Part) -> Part:
    """A forced run goes with its counterfactual, where that was skipped."""
    fields, calm = part.fields, part.counterfactual
    assert calm is not None
    if left_out(calm):
        their_run_dims = {dim for field in calm.values() for dim in run_dims(field)}
        paired_by_label = (their_run_dims & set(fields.indexes)) - {"run", "experiment_id"}
        for dim in paired_by_label:
            kept = fields[dim].isin(calm[dim].values).values
            reasons = {f"{dim} {label}": "its counterfactual was left out" for label in fields[dim].values[~kept]}
            fields = leave_out(fields.isel({dim: kept}), reasons) if kept.any() else fields
    return Part(part.label, fields, calm)
