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
"""What a worker holds before its first task."""
MAPS = 70
"""Of the whole grid, in the task that gathers a run's loadings: theirs in two forms, weights, means and masks."""

_MOST_LISTED = 10


class Worker(NamedTuple):
    memory: float | None
    """None where it is unknown or has no limit."""
    threads: int


def active_worker() -> Worker:
    """The smallest worker of the active cluster, or else this process."""
    if (client := active_client()) is None:
        return Worker(psutil.virtual_memory().total, CPU_COUNT)
    threads, each = max(client.nthreads().values(), default=1), worker_memory()
    return Worker(each and each * threads, threads)


def planned_worker(cluster: Cluster | None, memory: str | None) -> Worker:
    """A worker of a cluster that is not started. Only a local one says its size in advance."""
    cluster = cluster or Cluster.model_validate({"address": "none"})
    if memory := Cluster.model_validate({"memory": memory}).memory or cluster.memory:
        return Worker(parse_bytes(memory), cluster.threads or 1)
    return active_worker() if cluster.kind in ("none", "local") else Worker(None, 1)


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
    chunk = CHUNK_COPIES * math.prod(field.data.chunksize) * field.dtype.itemsize
    cells = math.prod(field.sizes[dim] for dim in space_dims(field))
    maps = MAPS * cells * field.dtype.itemsize
    if chunk >= maps:
        return chunk, f"copy {field.name} to smaller chunks with `pangeo-fi ingest`"
    return maps, "set a coarser `grid`"


def memory_problems(plan: Plan, worker: Worker) -> Iterator[str]:
    """A line for each entry left to do that would not fit."""
    for job in _left_to_do(plan):
        needed, advice = needs(job, worker.threads)
        if worker.memory and needed > worker.memory:
            more = "more memory or fewer threads" if worker.threads > 1 else "more memory"
            yield (
                f"{job.heading} needs about {size(needed)} in {_worker(worker)}, which has {size(worker.memory)}. "
                f"Give the workers {more}, or {advice}."
            )


def describe(plan: Plan, worker: Worker) -> Iterator[str]:
    """The lines that ``check`` prints."""
    used = {name for job in plan.jobs for name in job.entry.variables()}
    for part in plan.parts:
        for side, ds in zip(("Data", "Counterfactual"), part.sides, strict=False):
            yield f"{side} of {part.label}:" if part.label else f"{side}:"
            yield from (f"  {name}: {_field(ds[name])}" for name in ds if name in used)
    if plan.left_out:
        yield f"Left out: {len(plan.left_out)}"
        yield from (f"  {row['what']}: {row['reason']}" for row in plan.left_out[:_MOST_LISTED])
        if len(plan.left_out) > _MOST_LISTED:
            yield "  …"
    if plan.entries:
        yield "Entries:"
        yield from (f"  {job.path}: {'up to date' if job.path in plan.done else 'to run'}" for job in plan.entries)
        # Entries share the read of a field.
        to_read = {field.data.name: field.nbytes for job in _left_to_do(plan) for field in job.fields()}
        yield f"To read: {size(sum(to_read.values()))} of values."
        needed = max(needs(job, worker.threads)[0] for job in plan.entries)
        has = f"It has {size(worker.memory)}." if worker.memory else "`run` asks the cluster what it has."
        yield f"Memory: about {size(needed)} in {_worker(worker)}. {has}"


def _left_to_do(plan: Plan) -> list[Job]:
    return [job for job in plan.entries if job.path not in plan.done]


def _worker(worker: Worker) -> str:
    return "a worker of 1 thread" if worker.threads == 1 else f"a worker of {worker.threads} threads"


def _field(field: xr.DataArray) -> str:
    """A field's runs, times, cells, size and source, in a line."""
    space = space_dims(field)
    runs = [f"{count} along {dim}" for dim, count in field.sizes.items() if dim not in (*space, "time")]
    when = f"{field.sizes['time']} times ({times.span(field['time'])})" if "time" in field.dims else "no times"
    cells = f"{' × '.join(str(field.sizes[dim]) for dim in space)} cells" if space else "a series"
    first, *others = dict.fromkeys(record["location"] for record in Origin(field).records)
    source = f"from {first} and {len(others)} more" if others else f"from {first}"
    return ", ".join([*runs, when, cells, size(field.nbytes), source])


def size(count: float) -> str:
    """Bytes to three digits, in powers of 1000."""
    rounded = float(f"{count:.3g}")
    power = min(int(math.log10(max(rounded, 1)) // 3), 5)
    return f"{rounded / 1000**power:.3g} {['bytes', 'kB', 'MB', 'GB', 'TB', 'PB'][power]}"
