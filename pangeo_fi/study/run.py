"""Running a study, from its checks to its report."""

import contextlib
import json
import os
import time
from collections.abc import Iterator
from typing import Any

import xarray as xr

import pangeo_fi as pfi
from pangeo_fi.cluster.progress import say
from pangeo_fi.data.storage.locations import redact
from pangeo_fi.errors import InputError, StoreError
from pangeo_fi.study.conclude import conclude
from pangeo_fi.study.estimate import active_worker, memory_problems
from pangeo_fi.study.jobs import run_jobs, sources
from pangeo_fi.study.plan import Plan, plan, plan_study
from pangeo_fi.study.report.publish import is_published, publish
from pangeo_fi.study.store.folder import Folder
from pangeo_fi.study.store.pieces import Pieces, key
from pangeo_fi.study.store.results import Store, writing

WORTH_KEEPING = 60.0
"""Seconds. A first run that meets bad input sooner than this leaves nothing behind."""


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
    with pfi.connect(study.cluster, progress=progress, **cluster) as client, _while_connected(client):
        planned.problems += memory_problems(planned, active_worker())
        planned.require_sound()
        with writing(Folder(study.output, study.storage_options)) as store:
            pieces, start, is_first = Pieces(store.folder), time.monotonic(), store.is_new
            try:
                planned = _run_skipping(planned, store, pieces)
            except InputError as error:
                is_ours = isinstance(error, StoreError) and error.location.startswith(store.folder.name)  # a full disk
                if is_first and not store.contents and not is_ours and time.monotonic() - start < WORTH_KEEPING:
                    pieces.discard()
                raise
            conclude(planned, store)
            _tidy(planned, store, prune)
            if prune:
                pieces.discard()
            store.commit(complete=True)
            tree = store.tree()
            if study.report_folder:
                folder = Folder(study.report_folder, study.storage_options)
                shown = key([job.key for job in planned.jobs], store.attrs)
                if not is_published(folder, shown):
                    say("Drawing the report")
                    publish(tree, folder, store.folder.url, shown)
    return tree


@contextlib.contextmanager
def _while_connected(client: Any) -> Iterator[None]:
    """A scheduler that dies shows as whatever error the next call to it happens to give."""
    try:
        yield
    except Exception as error:
        if client is not None and client.status != "running":
            raise ConnectionError("The connection to the scheduler was lost.") from error
        raise


def _run_skipping(planned: Plan, store: Store, pieces: Pieces) -> Plan:
    """A store that fails while it is read is left out, where the study allows it, and the study goes on without."""
    study, bad = planned.study, dict[str, str]()
    while True:
        store.attrs = _about(planned)
        try:
            run_jobs(planned, store, pieces)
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


def _tidy(planned: Plan, store: Store, prune: bool) -> None:
    """Drop what an earlier run left unfinished and the fields no longer used. Other results go only with `prune`."""
    for path in sorted(store.contents.keys() - {job.path for job in planned.jobs}, reverse=True):
        is_child = path.count("/") > 1
        if not store.holds(path) or (not is_child and (prune or path.startswith("fields/"))):
            store.require_untouched(path)
            store.drop(path)


def _about(planned: Plan) -> dict[str, Any]:
    """The attributes of the store's root."""
    study = planned.study
    optional = {"title": study.title, "event": study.event, "source": planned.parts[0].fields.attrs.get("source")}
    return {name: value for name, value in optional.items() if value} | {
        "entries": [job.path for job in planned.entries],
        "study": redact(json.dumps(study.as_written())),
        "sources": sources(planned.jobs),
        "left_out": json.dumps(planned.left_out),
    }
