"""What a study will do, and everything that is wrong with it, from metadata alone."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import xarray as xr

import pangeo_fi as pfi
from pangeo_fi.data.storage.folder import Folder
from pangeo_fi.errors import InputError, unknown
from pangeo_fi.study.config.reading import read_study
from pangeo_fi.study.config.settings import Study
from pangeo_fi.study.entries.entry import Entry
from pangeo_fi.study.entries.forecaster import ForecasterEntry
from pangeo_fi.study.entries.importance import FieldsEntry, ImportanceEntry
from pangeo_fi.study.inputs import Part, open_parts
from pangeo_fi.study.origin import fingerprinted, left_out
from pangeo_fi.study.report.publish import require_free
from pangeo_fi.study.store.pieces import key
from pangeo_fi.study.store.store import Store


@dataclass(frozen=True)
class Job:
    """An entry with the fields that it runs on. Its result is the group `path` of the store."""

    path: str
    entry: Entry
    parts: tuple[Part, ...]
    """One, unless the entry pools them."""
    key: str
    """Changes with all that the result depends on. It is empty if the entry has problems."""

    @property
    def heading(self) -> str:
        """How messages name the job: as its table in the study's file."""
        kind, name = self.path.split("/")
        return f"[[{kind}]] {name!r}"

    def fields(self) -> Iterator[xr.DataArray]:
        """Every field that it reads."""
        for part in self.parts:
            sides = part.sides if self.entry.uses_anomalies else [part.fields]
            for ds in sides:
                yield from (ds[name] for name in self.entry.variables() if name in ds)


@dataclass
class Plan:
    """A study with its inputs opened and its jobs named."""

    study: Study
    parts: list[Part]
    jobs: list[Job]
    done: set[str]
    """The paths of the jobs that the store holds already."""
    problems: list[str]

    @property
    def entries(self) -> list[Job]:
        """The jobs that the file names."""
        return [job for job in self.jobs if not isinstance(job.entry, FieldsEntry)]

    @property
    def left_out(self) -> list[dict[str, str]]:
        """What was not taken into the inputs, and why, each once."""
        distinct = {}
        for part in self.parts:
            for ds in part.sides:
                for row in left_out(ds):
                    distinct[str(row)] = row
        return list(distinct.values())

    def require_sound(self) -> None:
        """Raise one error that lists all the problems, if there are any."""
        if len(self.problems) == 1:
            raise InputError(self.problems[0])
        if self.problems:
            raise InputError("\n- ".join([f"The study has {len(self.problems)} problems:", *self.problems]))


def plan_study(path: str | os.PathLike[str]) -> Plan:
    """The plan of the study in the file at `path`."""
    problems: list[str] = []
    study = read_study(path, problems)
    return plan(study, bad={}, problems=problems)


def plan(study: Study, bad: Mapping[str, str], problems: list[str]) -> Plan:
    """Open the inputs, without the stores in `bad`, and check each entry against them."""
    parts = open_parts(study, bad, problems) if study.data and study.entries else []
    used = {name for entry in study.entries for name in entry.variables()}
    for part in parts:
        part.fields = fingerprinted(part.fields, study.data, used)
        if part.counterfactual is not None:
            part.counterfactual = fingerprinted(part.counterfactual, study.counterfactual, used)

    jobs = _jobs_of_entries(study, parts, problems) if parts else {}
    if not problems:
        _add_fields_jobs(study, jobs)
    all_jobs = list(jobs.values())
    done = _done(study, all_jobs, problems) if study.output else set()
    distinct_problems = list(dict.fromkeys(problems))
    return Plan(study, parts, all_jobs, done, distinct_problems)


def _jobs_of_entries(study: Study, parts: list[Part], problems: list[str]) -> dict[str, Job]:
    """By path, a job for each entry and part, or one for an entry that pools. What is wrong is added to `problems`."""
    jobs: dict[str, Job] = {}
    for entry in study.entries:
        if entry.pools:
            parts_by_name = {entry.name: tuple(parts)}
        else:
            parts_by_name = {part.named(entry.name): (part,) for part in parts}
        for name, job_parts in parts_by_name.items():
            path = f"{entry.kind}/{name}"
            job_problems = [problem for part in job_parts for problem in _problems(study, entry, part)]
            if job_problems:
                jobs[path] = Job(path, entry, job_parts, key="")
                problems.extend(f"{jobs[path].heading}: {problem}" for problem in job_problems)
            else:
                jobs[path] = _job(study, path, entry, job_parts, jobs)
    return jobs


def _add_fields_jobs(study: Study, jobs: dict[str, Job]) -> None:
    """Add one job for each field behind the entries. The study's file does not name these."""
    for job in list(jobs.values()):
        for entry in FieldsEntry.behind(job.entry):
            name = job.parts[0].named(entry.target)
            path = f"{entry.kind}/{name}"
            jobs.setdefault(path, _job(study, path, entry, job.parts, jobs))


def anomaly_settings(study: Study, part: Part | None) -> dict[str, Any]:
    """The keywords of `anomalies` for the forced fields of `part` or, with None, for a counterfactual."""
    baseline = None
    if part is not None and study.uses_baseline:
        baseline = part.counterfactual
    return {**dict(study.anomalies), "baseline": baseline}


def search_of(entry: Entry, part: Part) -> str | None:
    """The path of the search whose winner the entry takes."""
    if isinstance(entry, ForecasterEntry) and entry.tuned:
        return f"tune/{part.named(entry.tuned)}"
    return None


def _job(study: Study, path: str, entry: Entry, parts: tuple[Part, ...], earlier: Mapping[str, Job]) -> Job:
    """The job with its key, which changes with all that its result depends on."""
    inputs = []
    for part in parts:
        for name in entry.variables():
            origin_keys = [origin.key() for origin in part.origins(name)]
            inputs.append((part.label, name, origin_keys))
    anomalies = study.anomalies.model_dump() if entry.uses_anomalies else None
    search_path = search_of(entry, parts[0])
    search_key = None
    if search_path is not None and search_path in earlier:
        search_key = earlier[search_path].key
    job_key = key(entry.kind, entry.identity(), anomalies, inputs, search_key)
    return Job(path, entry, parts, job_key)


def _problems(study: Study, entry: Entry, part: Part) -> list[str]:
    """What is wrong with an entry on the fields or, if nothing is, on the counterfactual."""
    problems = _problems_on(part.fields, study, entry, part)
    if problems or part.counterfactual is None or not entry.uses_anomalies:
        return problems
    problems = _problems_on(part.counterfactual, study, entry, part=None)
    return [f"In the counterfactual: {problem}" for problem in problems]


def _problems_on(ds: xr.Dataset, study: Study, entry: Entry, part: Part | None) -> list[str]:
    """What is wrong with an entry on `ds`, which is the fields of `part` or, with None, a counterfactual."""
    names = entry.variables()
    if absent := [name for name in names if name not in ds.data_vars]:
        return [str(unknown("variable", name, ds.data_vars)) for name in absent]
    try:
        if part is not None:
            entry.check(ds[names])
        elif isinstance(entry, ImportanceEntry):  # for the others it is only the baseline
            entry.on_counterfactual(ds).check(ds[names])
        if entry.uses_anomalies:  # lazy, so this checks the baseline and the pairing of runs without reading them
            pfi.anomalies(ds[names], **anomaly_settings(study, part))
    except InputError as error:
        return [str(error)]
    return []


def _done(study: Study, jobs: list[Job], problems: list[str]) -> set[str]:
    """The jobs that the store lists. The run itself checks them for damage, which takes reading them."""
    try:
        store = Store(Folder(study.output, study.storage_options))
        for job in jobs:
            store.require_free(job.path)
        if study.report_folder:
            require_free(Folder(study.report_folder, study.storage_options), study.output)
    except InputError as error:
        problems.append(str(error))
        return set()
    return {job.path for job in jobs if store.lists(job.path, job.key)}
