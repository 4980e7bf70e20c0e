"""Computing the jobs that a store lacks, from anomalies that share and keep their pieces."""

import dataclasses
import functools
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import xarray as xr

import pangeo_fi as pfi
from pangeo_fi.cluster.progress import say
from pangeo_fi.data.storage.redaction import redact
from pangeo_fi.errors import InputError, StoreError
from pangeo_fi.features.reductions import Reductions
from pangeo_fi.forecasters.stored import from_text
from pangeo_fi.study.entries.entry import Work
from pangeo_fi.study.entries.forecaster import ForecasterEntry
from pangeo_fi.study.inputs import Part
from pangeo_fi.study.plan import Job, Plan, anomaly_settings, search_of
from pangeo_fi.study.store.pieces import Pieces, key
from pangeo_fi.study.store.store import Store, versions


def run_jobs(plan: Plan, store: Store, pieces: Pieces) -> None:
    """Commit each result as it is finished. Parts go one after another, so that only one is in memory."""
    shared = functools.lru_cache(1)(functools.partial(_with_anomalies, plan, pieces))
    named = {job.path for job in plan.entries}
    for job in sorted(plan.jobs, key=lambda job: plan.parts.index(job.parts[-1])):
        store.require_free(job.path)
        done = store.holds(job.path, job.key)
        if job.path in named:
            say(f"{job.path} is up to date" if done else f"Computing {job.path}")
        if done:
            continue
        store.require_untouched(job.path)
        entry, part = job.entry, job.parts[0]
        if isinstance(entry, ForecasterEntry) and (search := search_of(entry, part)):
            entry = entry.with_winner(from_text(store.attributes(search)["best"]))
        models = {own.label: own.fields for own in job.parts if own.label}
        try:
            groups = entry.compute(shared(part) if entry.uses_anomalies else Work(part.fields, models=models))
        except StoreError:
            raise
        except InputError as error:
            raise InputError(f"{job.heading}: {error}") from error
        about = {
            "entry": json.dumps(redact(entry.model_dump(mode="json"))),
            "sources": sources([dataclasses.replace(job, entry=entry)]),
        }
        if entry.uses_anomalies:
            about["anomaly_settings"] = plan.study.anomalies.model_dump_json()
        store.put(job.path, groups | {"": groups[""].assign_attrs(about | versions())}, job.key)


def sources(jobs: Iterable[Job]) -> str:
    """The records of all that the jobs read, as JSON."""
    read = dict.fromkeys((part, name) for job in jobs for part in job.parts for name in job.entry.variables())
    records = (record for part, name in read for origin in part.origins(name) for record in origin.records)
    return f"[{', '.join(dict.fromkeys(map(json.dumps, records)))}]"


def _with_anomalies(plan: Plan, pieces: Pieces, part: Part) -> Work:
    """A part's fields and their anomalies, whose reductions are kept in the store."""
    study = plan.study
    used = {name for job in plan.jobs if job.entry.uses_anomalies for name in job.entry.variables()}

    def reductions(ds: xr.Dataset, settings: dict[str, Any], keep: _InStore) -> Reductions:
        return Reductions(pfi.anomalies(ds[[name for name in ds if name in used]], **settings), keep)

    settings = anomaly_settings(study, part)
    own_settings = study.anomalies.model_dump(exclude={"baseline"})
    keep = _InStore(pieces, part, slice(2 if study.uses_baseline else 1), own_settings)
    counterfactual = None
    if part.counterfactual is not None:
        keep_counterfactual = dataclasses.replace(keep, sides=slice(1, 2))
        counterfactual = reductions(part.counterfactual, anomaly_settings(study, None), keep_counterfactual)
    anomalies = reductions(part.fields, settings, keep)
    return Work(part.fields, settings, anomalies, counterfactual, _RawReductions(part.fields, keep))


@dataclasses.dataclass(frozen=True)
class _InStore:
    """Keeps a run's reductions under a key that changes with anything that they were made from."""

    pieces: Pieces
    part: Part
    sides: slice
    """Which of the part's fields and its counterfactual go into the anomalies."""
    settings: dict[str, Any]
    """Of the anomalies."""

    def __call__(self, variable: str, run: dict[str, Any], what: str, make: Callable[[], xr.Dataset]) -> xr.Dataset:
        inputs = [origin.key(run) for origin in self.part.origins(variable)[self.sides]]
        return self.pieces.get(key(variable, what, self.settings, inputs), make)


class _RawReductions(Reductions):
    """Raw fields whose training periods are kept too. A study can, since it knows how its anomalies are made."""

    keep: _InStore

    def trained_until(self, times: int, names: list[str], anomalies: Mapping[str, Any]) -> Reductions:
        keep = dataclasses.replace(self.keep, settings=self.keep.settings | {"training times": times})
        return Reductions(super().trained_until(times, names, anomalies).z, keep)
