"""Computing the jobs that a store lacks, from anomalies that share and keep their pieces."""

import dataclasses
import functools
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import xarray as xr

import pangeo_fi as pfi
from pangeo_fi.cluster.progress import say
from pangeo_fi.data.storage.locations import redact
from pangeo_fi.errors import InputError, StoreError
from pangeo_fi.features.reductions import Keep, Reductions
from pangeo_fi.importance.esn import from_text
from pangeo_fi.study.entries.entry import Work
from pangeo_fi.study.entries.network import NetworkEntry
from pangeo_fi.study.inputs import Part
from pangeo_fi.study.plan import Job, Plan, anomaly_settings, search_of
from pangeo_fi.study.store.pieces import Pieces, key
from pangeo_fi.study.store.results import Store, versions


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
        if isinstance(entry, NetworkEntry) and (search := search_of(entry, part)):
            entry = entry.with_winner(from_text(store.attributes(search)["best"]))
        models = {own.label: own.fields for own in job.parts if own.label}
        try:
            groups = entry.compute(shared(part) if entry.uses_anomalies else Work(part.fields, models=models))
        except StoreError:
            raise
        except InputError as error:
            raise InputError(f"{job.heading}: {error}") from error
        about = {"entry": redact(entry.model_dump_json()), "sources": sources([dataclasses.replace(job, entry=entry)])}
        if entry.uses_anomalies:
            about["anomaly_settings"] = plan.study.anomalies.model_dump_json()
        store.put(job.path, groups | {"": groups[""].assign_attrs(about | versions())}, job.key)


def sources(jobs: Iterable[Job]) -> str:
    """The records of all that the jobs read, as JSON."""
    read = dict.fromkeys((part, name) for job in jobs for part in job.parts for name in job.entry.variables())
    records = (record for part, name in read for origin in part.origins(name) for record in origin.records)
    return f"[{', '.join(dict.fromkeys(map(json.dumps, records)))}]"


def _with_anomalies(plan: Plan, pieces: Pieces, part: Part) -> Work:
    study = plan.study
    used = {name for job in plan.jobs if job.entry.uses_anomalies for name in job.entry.variables()}
    how = study.anomalies.model_dump(exclude={"baseline"})

    def keeper(sides: slice) -> Keep:
        def keep(variable: str, run: dict[str, Any], what: str, make: Callable[[], xr.Dataset]) -> xr.Dataset:
            inputs = [origin.key(run) for origin in part.origins(variable)[sides]]
            return pieces.get(key(variable, what, how, inputs), make)

        return keep

    def reductions(ds: xr.Dataset, settings: dict[str, Any], keep: Keep) -> Reductions:
        return Reductions(pfi.anomalies(ds[[name for name in ds if name in used]], **settings), keep)

    settings, calm = anomaly_settings(study, part), part.counterfactual
    keep = keeper(slice(2 if study.uses_baseline else 1))
    beside = None if calm is None else reductions(calm, anomaly_settings(study, None), keeper(slice(1, 2)))
    return Work(part.fields, settings, reductions(part.fields, settings, keep), beside, _Raw(part.fields, keep))


class _Raw(Reductions):
    """Raw fields whose training periods are kept too. A study can, since its `keep` knows how anomalies are made."""

    def trained_until(self, times: int, names: list[str], anomalies: Mapping[str, Any]) -> Reductions:
        def keep(variable: str, run: dict[str, Any], what: str, make: Callable[[], xr.Dataset]) -> xr.Dataset:
            assert self._keep
            return self._keep(variable, run, f"{what}, climatology of {times} times", make)

        return Reductions(super().trained_until(times, names, anomalies).z, keep)
