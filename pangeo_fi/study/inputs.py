"""The fields of a study: its sources stacked and put side by side, with their counterfactual and the added noise."""

import functools
import json
import re
import zlib
from collections.abc import Hashable, Mapping, Sequence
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

type _OpenedSources = list[tuple[DataSource, dict[str, xr.Dataset]]]
"""Each source with its fields by the label of their part. A source without `each` has the one label ""."""
type _SourcesOfPart = list[tuple[DataSource, xr.Dataset]]
"""Each source with the fields that it gives to one part."""


@dataclass(eq=False)
class Part:
    """The fields that are analysed together: all of them, or those of one model where the study has `each`."""

    label: str
    fields: xr.Dataset
    counterfactual: xr.Dataset | None

    @property
    def sides(self) -> list[xr.Dataset]:
        """The fields and, if there is one, the counterfactual."""
        return [ds for ds in (self.fields, self.counterfactual) if ds is not None]

    def named(self, name: str) -> str:
        """`name` as a folder of this part's."""
        safe = [re.sub(r"[^\w+-]", "_", text) for text in (name, self.label) if text]
        return ".".join(safe)

    def origins(self, variable: str) -> list[Origin]:
        """What the variable was made from, in the fields and, if it is there, in the counterfactual."""
        if variable not in self._origins:
            self._origins[variable] = [Origin(ds[variable]) for ds in self.sides if variable in ds]
        return self._origins[variable]

    @functools.cached_property
    def _origins(self) -> dict[str, list[Origin]]:
        return {}


def open_parts(study: Study, bad: Mapping[str, str], problems: list[str]) -> list[Part]:
    """Open every source, reading only metadata. What cannot be opened is added to `problems`."""
    used = list(dict.fromkeys(name for entry in study.entries for name in entry.variables()))
    noise = {name: settings for name, settings in study.noise.items() if name in used}
    # Noise is not read, but the variable that it imitates is.
    to_read = list(dict.fromkeys(noise[name].like if name in noise else name for name in used))

    earlier_problems = len(problems)
    forced = _open_side("[data]", study.data, to_read, noise, bad, problems)
    counterfactuals = _open_side("[counterfactual]", study.counterfactual, to_read, noise, bad, problems)
    if len(problems) > earlier_problems:
        return []

    shared_counterfactual = counterfactuals.get("")
    parts = [Part(label, fields, counterfactuals.get(label, shared_counterfactual)) for label, fields in forced.items()]
    unpaired = [part.label or "the data" for part in parts if part.counterfactual is None]
    if counterfactuals and unpaired:
        problems.append(f"[counterfactual]: there is none for {', '.join(unpaired)}. Give both the same models.")
        return []
    if any(source.skip_bad for source in study.counterfactual):
        return [_without_unpaired_runs(part) for part in parts]
    return parts


def _open_side(
    table: str,
    sources: Sequence[DataSource],
    variables: list[str],
    noise: Mapping[str, Noise],
    bad: Mapping[str, str],
    problems: list[str],
) -> dict[str, xr.Dataset]:
    """The forced or the counterfactual fields of each part, by its label. `table` names that side in `problems`."""
    opened = _open_all(table, sources, variables, bad, problems)
    fields = {}
    try:
        for label, sources_of_part in _by_part(opened).items():
            assembled = _assemble(sources_of_part, variables)
            fields[label] = _with_noise(assembled, noise)
    except InputError as error:
        problems.append(f"{table}: {error}")
        return {}
    return fields


def _open_all(
    table: str, sources: Sequence[DataSource], variables: list[str], bad: Mapping[str, str], problems: list[str]
) -> _OpenedSources:
    """All the sources, or none. Catalogs come last, and are asked for the variables that the others lack."""
    opened: dict[int, dict[str, xr.Dataset]] = {}
    catalogs_last = sorted(enumerate(sources), key=lambda item: bool(item[1].catalog))
    for position, source in catalogs_last:
        # The sources that give other variables of the same runs.
        companions = [i for i, other in enumerate(sources) if i != position and other.labels in ({}, source.labels)]
        given: set[Hashable] = set()
        for companion in companions:
            for ds in opened.get(companion, {}).values():
                given.update(ds.data_vars)
        lacking = [name for name in variables if name not in given]
        try:
            opened[position] = _open(source, lacking, alone=not companions, bad=bad)
        except InputError as error:
            heading = f"{table} number {position + 1}" if len(sources) > 1 else table
            problems.append(f"{heading}: {error}")
    if len(opened) < len(sources):
        return []
    return [(source, opened[position]) for position, source in enumerate(sources)]


def _open(source: DataSource, variables: list[str], alone: bool, bad: Mapping[str, str]) -> dict[str, xr.Dataset]:
    """Files are asked only for the variables in use. If they lack one, each entry will say which it needs."""
    if source.catalog or source.variables:
        return open_source(source, variables, bad)
    if alone:
        try:
            return open_source(source, variables, bad)
        except InputError as error:
            if isinstance(error, StoreError):
                raise
    return open_source(source, None, bad)


def _by_part(opened: _OpenedSources) -> dict[str, _SourcesOfPart]:
    """What goes into each part: those that all the sources with `each` have. A source without `each` serves all."""
    if not opened:
        return {}
    labels_of_each = [set(parts) for _, parts in opened if "" not in parts]
    labels = sorted(set.intersection(*labels_of_each)) if labels_of_each else [""]
    if not labels:
        raise InputError("The tables that have `each` share none of its values.")

    by_part: dict[str, _SourcesOfPart] = {label: [] for label in labels}
    for source, parts in opened:
        for label in labels:
            fields = parts[label] if label in parts else parts[""]
            by_part[label].append((source, fields))
    return by_part


def _assemble(opened: _SourcesOfPart, variables: list[str]) -> xr.Dataset:
    """One lazy Dataset: sources with `labels` are stacked as runs, and the others are put beside them."""
    available = {name for _, ds in opened for name in ds}
    keep_all = not set(variables) <= available  # so that the nearest names can be offered for one that is absent
    by_labels: dict[str, list[xr.Dataset]] = {}
    for source, ds in opened:
        names = [name for name in ds if keep_all or name in variables]
        if names:
            labels_as_json = json.dumps(source.labels, sort_keys=True)
            by_labels.setdefault(labels_as_json, []).append(ds[names])

    pieces = by_labels.pop("{}", [])
    if by_labels:
        pieces.insert(0, _stacked(by_labels, variables))
    assembled = _combined(pieces, variables).drop_attrs(deep=False)

    assembled.attrs["left_out"] = json.dumps([row for _, ds in opened for row in left_out(ds)])
    for _, ds in opened:
        if str(ds.attrs.get("source")).startswith("simulated"):
            assembled.attrs["source"] = ds.attrs["source"]
    not_chunked = [name for name in assembled if not assembled[name].chunks]
    return assembled.assign({name: assembled[name].variable.chunk() for name in not_chunked})


def _stacked(by_labels: Mapping[str, list[xr.Dataset]], variables: list[str]) -> xr.Dataset:
    """The sources as runs, one for each set of `labels`. The keys are those sets as JSON."""
    labels = [json.loads(text) for text in by_labels]
    label_names = {tuple(labels_of_run) for labels_of_run in labels}
    if len(label_names) > 1:
        raise InputError(f"Every table's `labels` must have the same names. Found {' and '.join(by_labels)}.")
    runs = [_combined(pieces, variables) for pieces in by_labels.values()]
    return stack_runs(runs, labels, squeeze=False)


def _combined(pieces: list[xr.Dataset], variables: list[str]) -> xr.Dataset:
    """The variables of the pieces side by side. Each of `variables` may come from only one."""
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


def _without_unpaired_runs(part: Part) -> Part:
    """The part without the forced runs whose counterfactual was skipped."""
    fields, counterfactual = part.fields, part.counterfactual
    assert counterfactual is not None
    if left_out(counterfactual):
        their_run_dims = {dim for field in counterfactual.values() for dim in run_dims(field)}
        paired_by_label = (their_run_dims & set(fields.indexes)) - {"run", "experiment_id"}
        for dim in paired_by_label:
            has_partner = fields[dim].isin(counterfactual[dim].values).values
            if has_partner.any():
                unpaired = fields[dim].values[~has_partner]
                reasons = {f"{dim} {label}": "its counterfactual was left out" for label in unpaired}
                fields = leave_out(fields.isel({dim: has_partner}), reasons)
    return Part(part.label, fields, counterfactual)
