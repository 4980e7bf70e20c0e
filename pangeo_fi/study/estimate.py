"""What a study will cost: the bytes that it reads, and the memory that a worker needs."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import psutil
import xarray as xr
from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from pangeo_fi.cluster.connect import active_client
from pangeo_fi.cluster.memory import CHUNK_COPIES, worker_memory
from pangeo_fi.cluster.settings import Cluster
from pangeo_fi.data.cf import times
from pangeo_fi.data.grid.axes import space_dims
from pangeo_fi.study.origin import Origin
from pangeo_fi.study.plan import Job, Plan

LIBRARIES = 150e6
"""The bytes that a worker holds before its first task."""
MAPS = 70
"""The maps that the task which gathers a run's loadings holds: the loadings in two forms, weights, means and masks."""

_MOST_LISTED = 10


class Worker(NamedTuple):
    """The size of a worker."""

    memory: float | None
    """Bytes. None where it is unknown or has no limit."""
    threads: int


def active_worker() -> Worker:
    """The smallest worker of the active cluster, or else this process."""
    if (client := active_client()) is None:
        return Worker(psutil.virtual_memory().total, CPU_COUNT)
    threads = max(client.nthreads().values(), default=1)
    per_thread = worker_memory()
    if per_thread is None:
        return Worker(None, threads)
    return Worker(per_thread * threads, threads)


def planned_worker(cluster: Cluster | None, memory: str | None) -> Worker:
    """A worker of a cluster that is not started. Only a local one says its size in advance."""
    cluster = cluster or Cluster.model_validate({"address": "none"})
    requested = Cluster.model_validate({"memory": memory})  # checked like the setting in a study's file
    limit = requested.memory or cluster.memory
    if limit:
        return Worker(parse_bytes(limit), cluster.threads or 1)
    if cluster.kind in ("none", "local"):
        return active_worker()
    return Worker(None, 1)


def needs(job: Job, threads: int) -> tuple[float, str]:
    """The least memory in which a worker can do the job, and what would lessen it most."""
    demands = [_reading(field) for field in job.fields()]
    names = job.entry.variables()
    for part in job.parts:
        if set(names) <= set(part.fields):
            model = job.entry.memory(part.fields[names])
            demands.append((model, "lower `modes`, `hidden` or `reservoirs`, or set a coarser `grid`"))
    for_each_thread, advice = max(demands, default=(0, ""))
    return LIBRARIES + threads * for_each_thread, advice


def _reading(field: xr.DataArray) -> tuple[float, str]:
    """The bytes that it takes to read one chunk or to hold a run's loadings, and what would lessen them."""
    value_bytes = field.dtype.itemsize
    cells = math.prod(field.sizes[dim] for dim in space_dims(field))
    for_chunk = CHUNK_COPIES * math.prod(field.data.chunksize) * value_bytes
    for_loadings = MAPS * cells * value_bytes
    if for_chunk >= for_loadings:
        return for_chunk, f"copy {field.name} to smaller chunks with `pangeo-fi ingest`"
    return for_loadings, "set a coarser `grid`"


def memory_problems(plan: Plan, worker: Worker) -> Iterator[str]:
    """A line for each entry left to do that would not fit."""
    for job in _left_to_do(plan):
        needed, advice = needs(job, worker.threads)
        if worker.memory and needed > worker.memory:
            more = "more memory or fewer threads" if worker.threads > 1 else "more memory"
            yield (
                f"{job.heading} needs about {size(needed)} in {_a_worker(worker)}, which has {size(worker.memory)}. "
                f"Give the workers {more}, or {advice}."
            )


def describe(plan: Plan, worker: Worker) -> Iterator[str]:
    """The lines that ``check`` prints."""
    yield from _describe_inputs(plan)
    if plan.left_out:
        yield from _describe_left_out(plan.left_out)
    if plan.entries:
        yield from _describe_entries(plan, worker)


def _describe_inputs(plan: Plan) -> Iterator[str]:
    """A line for each field in use, under a heading for its part and side."""
    used = {name for job in plan.jobs for name in job.entry.variables()}
    for part in plan.parts:
        for side, ds in zip(("Data", "Counterfactual"), part.sides, strict=False):
            yield f"{side} of {part.label}:" if part.label else f"{side}:"
            for name in ds:
                if name in used:
                    yield f"  {name}: {_describe_field(ds[name])}"


def _describe_left_out(rows: list[dict[str, str]]) -> Iterator[str]:
    """How much was left out, and the reasons for the first few."""
    yield f"Left out: {len(rows)}"
    for row in rows[:_MOST_LISTED]:
        yield f"  {row['what']}: {row['reason']}"
    if len(rows) > _MOST_LISTED:
        yield "  …"


def _describe_entries(plan: Plan, worker: Worker) -> Iterator[str]:
    """Which entries are left to run, the bytes that those read, and the memory that the largest of all needs."""
    yield "Entries:"
    for job in plan.entries:
        state = "up to date" if job.path in plan.done else "to run"
        yield f"  {job.path}: {state}"

    # Entries share the read of a field, so each array counts once.
    bytes_by_array = {field.data.name: field.nbytes for job in _left_to_do(plan) for field in job.fields()}
    yield f"To read: {size(sum(bytes_by_array.values()))} of values."

    needed = max(needs(job, worker.threads)[0] for job in plan.entries)
    available = f"It has {size(worker.memory)}." if worker.memory else "`run` asks the cluster what it has."
    yield f"Memory: about {size(needed)} in {_a_worker(worker)}. {available}"


def _left_to_do(plan: Plan) -> list[Job]:
    return [job for job in plan.entries if job.path not in plan.done]


def _a_worker(worker: Worker) -> str:
    return "a worker of 1 thread" if worker.threads == 1 else f"a worker of {worker.threads} threads"


def _describe_field(field: xr.DataArray) -> str:
    """A field's runs, times, cells, size and source, in a line."""
    space = space_dims(field)
    facts = [f"{count} along {dim}" for dim, count in field.sizes.items() if dim not in (*space, "time")]

    if "time" in field.dims:
        facts.append(f"{field.sizes['time']} times ({times.span(field['time'])})")
    else:
        facts.append("no times")

    if space:
        grid = " × ".join(str(field.sizes[dim]) for dim in space)
        facts.append(f"{grid} cells")
    else:
        facts.append("a series")
    facts.append(size(field.nbytes))

    first, *others = dict.fromkeys(record["location"] for record in Origin(field).records)
    facts.append(f"from {first} and {len(others)} more" if others else f"from {first}")
    return ", ".join(facts)


def size(count: float) -> str:
    """Bytes to three digits, in powers of 1000."""
    units = ["bytes", "kB", "MB", "GB", "TB", "PB"]
    rounded = float(f"{count:.3g}")  # first, so that 999,999 bytes are 1 MB
    power = int(math.log10(max(rounded, 1)) // 3)
    power = min(power, len(units) - 1)
    return f"{rounded / 1000**power:.3g} {units[power]}"
