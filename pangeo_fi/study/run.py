"""Running a study: only what its store lacks, with each piece committed as it is finished."""

import dataclasses
import functools
import json
import os
from collections.abc import Callable
from typing import Any

import xarray as xr

import pangeo_fi as pfi
from pangeo_fi.analyses.esn import from_text
from pangeo_fi.cluster.progress import say
from pangeo_fi.data.locations import redact
from pangeo_fi.errors import InputError, StoreError
from pangeo_fi.study import pieces
from pangeo_fi.study.conclude import conclude
from pangeo_fi.study.entry import Work
from pangeo_fi.study.estimate import active_worker, memory_problems
from pangeo_fi.study.folder import Folder
from pangeo_fi.study.inputs import Part
from pangeo_fi.study.network import NetworkEntry
from pangeo_fi.study.plan import Job, Plan, anomaly_settings, plan, plan_study, search_of
from pangeo_fi.study.publish import is_published, publish
from pangeo_fi.study.settings import Study
from pangeo_fi.study.store import FORMAT_VERSION, Store, writing


def run_study(
    path: str | os.PathLike[str], *, prune: bool = False, progress: bool = True, **cluster: Any
) -> xr.DataTree:
    """Check a study file, run what its store lacks, write the report, and open the result.

    Args:
        path: The TOML file.
        prune: Delete the results that the study no longer names, and the pieces that were kept for resuming.
        progress: Show what is being done.
        **cluster: Settings of `Cluster`, such as ``address="local"``, laid over the study's ``[cluster]`` table. With
            neither, work goes to the active client, or else to threads of this process.
    """
    return run(plan_study(path), prune=prune, progress=progress, **cluster)


def run(planned: Plan, *, prune: bool = False, progress: bool = True, **cluster: Any) -> xr.DataTree:
    planned.require_sound()
    study = planned.study
    with pfi.connect(study.cluster, progress=progress, **cluster):
        planned.problems += memory_problems(planned, active_worker())
        planned.require_sound()
        with writing(Folder(study.output, study.storage_options)) as store:
            planned = _run_skipping(planned, store)
            conclude(planned, store)
            for path in sorted(store.contents.keys() - {job.path for job in planned.jobs}, reverse=True):
                unwanted = path.count("/") == 1 and (prune or path.startswith("fields/"))
                if unwanted or not store.holds(path):
                    store.drop(path)
            if prune:
                store.folder.remove(store.folder.sizes(pieces.PIECES))
            store.commit(complete=True)
            tree = store.tree()
            if study.report_folder:
                folder = Folder(study.report_folder, study.storage_options)
                key = pieces.key([job.key for job in planned.jobs], store.attrs)
                if not is_published(folder, key):
                    say("Drawing the report")
                    publish(tree, folder, store.folder.url, key)
    return tree


def _run_skipping(planned: Plan, store: Store) -> Plan:
    """A store that fails while it is read is left out, where the study allows it, and the study goes on without."""
    study, bad = planned.study, dict[str, str]()
    while True:
        try:
            _run_jobs(planned, store)
            return planned
        except StoreError as error:
            if error.location in bad or not any(source.skip_bad for source in (*study.data, *study.counterfactual)):
                raise
            bad[error.location] = str(error)
            before, planned = planned, plan(study, bad, [])
            planned.require_sound()
            if [job.key for job in planned.jobs] == [job.key for job in before.jobs]:
                raise
            say(f"Leaving out {error.location}, which cannot be read")


def _run_jobs(planned: Plan, store: Store) -> None:
    study = planned.study
    store.attrs = _about(planned)

    @functools.lru_cache(1)
    def work(part: Part) -> Work:
        return _work(
            study,
            part,
            store.folder,
            {name for job in planned.jobs if job.entry.uses_anomalies for name in job.entry.variables()},
        )

    for job in sorted(planned.jobs, key=lambda job: planned.parts.index(job.parts[-1])):  # one part in memory at a time
        store.require_free(job.path)
        done = store.holds(job.path, job.key)
        if job.entry.kind != "fields":
            say(f"{job.path} is up to date" if done else f"Computing {job.path}")
        if done:
            continue
        entry = job.entry
        if isinstance(entry, NetworkEntry) and (search := search_of(entry, job.parts[0])):
            entry = entry.with_winner(from_text(store.attributes(search)["best"]))
            job = dataclasses.replace(job, entry=entry)
        try:
            if not entry.uses_anomalies:
                models = {part.label: part.fields[entry.variables()] for part in job.parts}
                groups = entry.compute(Work(job.parts[0].fields, models=models if job.parts[0].label else {}))
            else:
                groups = entry.compute(work(job.parts[0]))
        except InputError as error:
            if isinstance(error, StoreError):
                raise
            raise InputError(f"{job.heading}: {error}") from error
        about = {"entry": redact(entry.model_dump_json()), "sources": json.dumps(_records([job]))}
        about |= {"anomaly_settings": study.anomalies.model_dump_json()} if entry.uses_anomalies else {}
        versions = {"pangeo_fi_version": pfi.__version__, "format_version": FORMAT_VERSION}
        store.put(job.path, groups | {"": groups[""].assign_attrs(about | versions)}, job.key)


def _work(study: Study, part: Part, folder: Folder, variables: set[str]) -> Work:
    names = [str(name) for name in part.fields if name in variables]
    settings = anomaly_settings(study, part)

    def reductions(ds: xr.Dataset, settings: dict[str, Any], sides: slice) -> Any:
        def keep(variable: str, run: dict[str, Any], what: str, make: Callable[[], xr.Dataset]) -> xr.Dataset:
            inputs = [origin.key(run) for origin in part.origins(variable)[sides]]
            how = study.anomalies.model_dump(exclude={"baseline"})
            return pieces.kept(folder, pieces.key(variable, what, how, inputs), make)

        return pfi.Reductions(pfi.anomalies(ds[names], **settings), keep=keep)

    forced = reductions(part.fields, settings, slice(2 if study.uses_baseline else 1))
    calm = (
        None
        if part.counterfactual is None
        else reductions(part.counterfactual, anomaly_settings(study, None), slice(1, 2))
    )
    return Work(part.fields, settings, forced, calm)


def _records(jobs: list[Job]) -> list[dict[str, Any]]:
    wanted = dict.fromkeys((part, name) for job in jobs for part in job.parts for name in job.entry.variables())
    records = (record for part, name in wanted for origin in part.origins(name) for record in origin.records)
    return list({json.dumps(record): record for record in records}.values())


def _about(planned: Plan) -> dict[str, Any]:
    """The attributes of the store's root."""
    study = planned.study
    optional = {"title": study.title, "event": study.event, "source": planned.parts[0].fields.attrs.get("source")}
    return {name: value for name, value in optional.items() if value} | {
        "entries": [job.path for job in planned.entries],
        "study": redact(json.dumps(study.as_written())),
        "sources": json.dumps(_records(planned.jobs)),
        "left_out": json.dumps(planned.left_out),
    }
