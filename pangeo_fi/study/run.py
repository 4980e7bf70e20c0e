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
from pangeo_fi.data.storage.folder import Folder
from pangeo_fi.data.storage.redaction import redact
from pangeo_fi.errors import InputError, StoreError
from pangeo_fi.study.conclude import conclude
from pangeo_fi.study.estimate import active_worker, memory_problems
from pangeo_fi.study.jobs import run_jobs, sources
from pangeo_fi.study.plan import Plan, plan, plan_study
from pangeo_fi.study.report import publish
from pangeo_fi.study.report.variables import describe_variables
from pangeo_fi.study.store.pieces import PIECES, Pieces
from pangeo_fi.study.store.store import Store, writing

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
    """`run_study` for a study that has been planned already."""
    planned.require_sound()
    study = planned.study
    with pfi.connect(study.cluster, progress=progress, **cluster) as client, _while_connected(client):
        planned.problems += memory_problems(planned, active_worker())
        planned.require_sound()
        with writing(Folder(study.output, study.storage_options)) as store:
            pieces = Pieces(store.folder)
            with _leaving_nothing_after_bad_input(store, pieces):
                planned = _run_skipping(planned, store, pieces)
            conclude(planned, store)
            _tidy(planned, store, prune)
            if prune:
                pieces.discard()
            store.commit(complete=True)
            tree = store.tree()
            if study.report_folder:
                publish.update(tree, store, Folder(study.report_folder, study.storage_options))
    return tree


@contextlib.contextmanager
def _leaving_nothing_after_bad_input(store: Store, pieces: Pieces) -> Iterator[None]:
    """A first run that is refused early takes its few pieces back, so that no half-made store puzzles the user."""
    is_first = not store.exists and not store.folder.sizes(PIECES)
    start = time.monotonic()
    try:
        yield
    except InputError as error:
        is_about_output = isinstance(error, StoreError) and error.location.startswith(store.folder.name)  # a full disk
        if is_first and not store.contents and not is_about_output and time.monotonic() - start < WORTH_KEEPING:
            pieces.discard()
        raise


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
    study = planned.study
    may_skip = any(source.skip_bad for source in (*study.data, *study.counterfactual))
    bad: dict[str, str] = {}
    while True:
        # Attributes that users have added to the root stay.
        store.attrs = {name: value for name, value in (store.attrs | _about(planned)).items() if value is not None}
        try:
            run_jobs(planned, store, pieces)
            return planned
        except StoreError as error:
            if error.location in bad or not may_skip:
                raise
            bad[error.location] = str(error)
            before, planned = planned, plan(study, bad, [])
            planned.require_sound()
            if [job.key for job in planned.jobs] == [job.key for job in before.jobs]:
                raise
            say(f"Leaving out {error.location}, which cannot be read")


def _tidy(planned: Plan, store: Store, prune: bool) -> None:
    """Drop what an earlier run left unfinished, and keep `fields` to those in use. Results go only with `prune`."""
    current = {job.path for job in planned.jobs}
    for path in sorted(store.contents.keys() - current, reverse=True):
        entry = "/".join(path.split("/")[:2])  # `path` may be its findings
        is_unfinished = store.contents[path] is None
        if is_unfinished or (entry not in current and (prune or path.startswith("fields/"))):
            store.require_untouched(path)
            store.drop(path)
        elif not store.holds(path):
            raise StoreError(
                f"{path} in {store.folder.name} is damaged, and no longer in the study. Put its entry back to compute "
                "it again, or delete it with --prune.",
                store.folder.name,
            )


def _about(planned: Plan) -> dict[str, Any]:
    """The attributes of the store's root. Those that are None are left out."""
    study = planned.study
    settings = study.model_dump(mode="json", include={"data", "counterfactual", "anomalies", "findings", "noise"})
    variables = [name for job in planned.entries for name in job.entry.variables()]
    return {
        "title": study.title or None,
        "event": study.event or None,
        "source": planned.parts[0].fields.attrs.get("source"),
        "entries": [job.path for job in planned.entries],
        "study": json.dumps(redact(study.as_written())),
        "settings": json.dumps(redact(settings)),
        "variables": json.dumps(describe_variables([part.fields for part in planned.parts], variables)),
        "sources": sources(planned.jobs),
        "left_out": json.dumps(planned.left_out),
    }
