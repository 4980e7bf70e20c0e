"""What a study will cost: the bytes that it reads, and the memory that a worker needs."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import psutil
import xarray as xr
from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from pangeo_fi.cluster.memory import memory_budget, worker_memory
from pangeo_fi.cluster.settings import Cluster
from pangeo_fi.cluster.tasks import active_client
from pangeo_fi.data.cf import times
from pangeo_fi.data.grid.axes import space_dims
from pangeo_fi.features.anomaly_graph import seasons_go_apart
from pangeo_fi.features.blocks import blocks
from pangeo_fi.study.origin import Origin
from pangeo_fi.study.plan import Job, Plan

LIBRARIES = 150e6
"""What a worker holds before its first task."""
CHUNK_COPIES = 3
"""A chunk as it is stored, as it is decoded, and as anomalies."""
MERGED = 2
"""The blocks whose sums are joined in one task."""
VECTORS = 32
"""The maps that a pass of the SVD makes of each block."""
MAPS = 50
"""Other maps that it holds: counts, means and weights, and the times in hand."""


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


def needs(plan: Plan, job: Job, threads: int) -> tuple[float, str]:
    """The least memory in which a worker can do the job, and what would lessen it most."""
    seasonal = job.entry.uses_anomalies and plan.study.anomalies.by == "month"
    reading, name = max(((_reading(field, seasonal), str(field.name)) for field in job.fields()), default=(0, ""))
    names = job.entry.variables()
    known = (part.fields[names] for part in job.parts if set(names) <= set(part.fields))
    model = max(map(job.entry.memory, known), default=0)
    if model > reading:
        return LIBRARIES + threads * model, "lower `modes`, `hidden` or `reservoirs`, or set a coarser `grid`"
    return LIBRARIES + threads * reading, f"copy {name} to smaller chunks with `pangeo-fi ingest`"


def _reading(field: xr.DataArray, seasonal: bool) -> float:
    """The bytes that it takes to read one chunk, to merge the climatologies of a few, or for a pass of the SVD."""
    chunk = CHUNK_COPIES * math.prod(field.data.chunksize) * field.dtype.itemsize
    if "time" not in field.dims:
        return chunk
    block = blocks(field, [str(dim) for dim in field.dims if dim != "time"])
    seasons, cells = 12 if seasonal and times.frequency(field["time"]) != "year" else 1, math.prod(block.chunksize[1:])
    parts = min(block.numblocks[0], MERGED) + 1
    moments = parts * 3 * 8 * (1 if seasons_go_apart(block, memory_budget()) else seasons) * cells
    return max(chunk, moments, (3 * seasons + parts * VECTORS + MAPS) * block.dtype.itemsize * cells)


def memory_problems(plan: Plan, worker: Worker) -> Iterator[str]:
    """A line for each entry left to do that would not fit."""
    for job in (job for job in plan.entries if job.path not in plan.done):
        needed, advice = needs(plan, job, worker.threads)
        if worker.memory and needed > worker.memory:
            yield (
                f"{job.heading} needs about {size(needed)} in {_worker(worker)}, which has {size(worker.memory)}. "
                f"Give the workers more memory{' or fewer threads' * (worker.threads > 1)}, or {advice}."
            )


def describe(plan: Plan, worker: Worker) -> Iterator[str]:
    """The lines that ``check`` prints."""
    used = {name for job in plan.jobs for name in job.entry.variables()}
    for part in plan.parts:
        for side, ds in zip(("Data", "Counterfactual"), part.sides, strict=False):
            yield f"{side}{f' of {part.label}' if part.label else ''}:"
            yield from (f"  {name}: {_field(ds[name])}" for name in ds if name in used)
    if left := [f"  {row['what']}: {row['reason']}" for row in plan.left_out]:
        yield from [f"Left out: {len(left)}", *left[:10], *["  …"] * (len(left) > 10)]
    if plan.entries:
        yield "Entries:"
        yield from (f"  {job.path}: {'up to date' if job.path in plan.done else 'to run'}" for job in plan.entries)
        waiting = (field for job in plan.entries if job.path not in plan.done for field in job.fields())
        yield f"To read: {size(sum({field.data.name: field.nbytes for field in waiting}.values()))} of values."
        needed = max(needs(plan, job, worker.threads)[0] for job in plan.entries)
        has = f"It has {size(worker.memory)}." if worker.memory else "`run` asks the cluster what it has."
        yield f"Memory: about {size(needed)} in {_worker(worker)}. {has}"


def _worker(worker: Worker) -> str:
    return f"a worker of {worker.threads} thread{'s' * (worker.threads > 1)}"


def _field(field: xr.DataArray) -> str:
    space = space_dims(field)
    runs = [f"{count} along {dim}" for dim, count in field.sizes.items() if dim not in (*space, "time")]
    when = f"{field.sizes['time']} times ({times.span(field['time'])})" if "time" in field.dims else "no times"
    cells = f"{' × '.join(str(field.sizes[dim]) for dim in space)} cells" if space else "a series"
    first, *others = dict.fromkeys(record["location"] for record in Origin(field).records)
    return ", ".join(
        [*runs, when, cells, size(field.nbytes), f"from {first}{f' and {len(others)} more' * bool(others)}"]
    )


def size(count: float) -> str:
    """Bytes to three digits, in powers of 1000."""
    rounded = float(f"{count:.3g}")
    power = min(int(math.log10(max(rounded, 1)) // 3), 5)
    return f"{rounded / 1000**power:.3g} {['bytes', 'kB', 'MB', 'GB', 'TB', 'PB'][power]}"
