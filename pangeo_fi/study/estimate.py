"""What a study will cost: the bytes that it reads, and the memory that a worker needs."""

import math
from collections.abc import Iterator

import psutil
import xarray as xr
from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from pangeo_fi.cluster.settings import Cluster
from pangeo_fi.cluster.tasks import active_client, worker_memory
from pangeo_fi.data import times
from pangeo_fi.data.grid import run_dims, space_dims
from pangeo_fi.errors import InputError
from pangeo_fi.study.origin import Origin, left_out
from pangeo_fi.study.plan import Job, Plan

LIBRARIES = 150e6
"""What a worker holds before its first task."""
CHUNK_COPIES = 3
"""A chunk as it is stored, as it is decoded, and as anomalies."""


def needs(job: Job) -> dict[str, float]:
    """The bytes that one thread holds at most, by the advice that would lessen each part."""
    chunk, name = max(((_chunk_bytes(field), str(field.name)) for _, field in job.fields()), default=(0, ""))
    known = [part.fields[job.entry.variables()] for part in job.parts if set(job.entry.variables()) <= set(part.fields)]
    return {
        f"copy {name} to smaller chunks than its {size(chunk)} with `pangeo-fi ingest`": CHUNK_COPIES * chunk,
        "lower `modes`, `hidden` or `reservoirs`, or set a coarser `grid`": max(
            map(job.entry.memory, known), default=0
        ),
    }


def memory_problems(plan: Plan, available: float | None) -> list[str]:
    """A line for each job left to do that would not fit in the `available` bytes of a worker's thread."""
    problems = []
    for job in (job for job in plan.jobs if job.path not in plan.done and job.entry.kind != "fields"):
        parts = needs(job)
        if available is not None and (needed := LIBRARIES + sum(parts.values())) > available:
            problems.append(
                f"{job.heading} needs about {size(needed)} for each thread of a worker, but there is {size(available)}. "
                f"Give the workers more memory or fewer threads, or {max(parts, key=parts.__getitem__)}."
            )
    return problems


def memory_of_cluster() -> float | None:
    """The bytes for each thread of where work now goes, or None if its workers have no limit."""
    return worker_memory() if active_client() else psutil.virtual_memory().total / CPU_COUNT


def memory_planned(cluster: Cluster | None, stated: str | None) -> float | None:
    """The same for a cluster that is not started. Only a local one says in advance."""
    if stated := stated or (cluster and cluster.memory) or None:
        try:
            return parse_bytes(Cluster(memory=stated).memory or "") / ((cluster and cluster.threads) or 1)
        except ValueError:
            raise InputError(f"Give the memory with its unit, such as 4GB. Found {stated!r}.") from None
    return memory_of_cluster() if cluster is None or cluster.kind in ("none", "local") else None


def describe(plan: Plan, available: float | None) -> Iterator[str]:
    """The lines that ``check`` prints."""
    total, waiting = (
        0,
        {
            (part, name)
            for job in plan.jobs
            if job.path not in plan.done
            for part in job.parts
            for name in job.entry.variables()
        },
    )
    for part in plan.parts:
        used = {name for job in plan.jobs for name in job.entry.variables()}
        for side, ds in {"Data": part.fields, "Counterfactual": part.counterfactual}.items():
            if ds is not None:
                yield f"{side}{f' of {part.label}' if part.label else ''}:"
                for name in (name for name in ds if name in used):
                    total += ds[name].nbytes * ((part, name) in waiting)
                    yield f"  {name}: {_field(ds[name])}"
    sides = [ds for part in plan.parts for ds in (part.fields, part.counterfactual) if ds is not None]
    if left := list(dict.fromkeys(f"  {row['what']}: {row['reason']}" for ds in sides for row in left_out(ds))):
        yield from [f"Left out: {len(left)}", *left[:10], *["  …"] * (len(left) > 10)]
    if jobs := [job for job in plan.jobs if job.entry.kind != "fields"]:
        yield "Entries:"
        yield from (f"  {job.path}: {'up to date' if job.path in plan.done else 'to run'}" for job in jobs)
        yield f"To read: at most {size(total)} of values, less what kept pieces spare."
        known = f"of {size(available)}" if available else "which `run` holds against the cluster before it reads"
        yield f"Memory for each thread of a worker: about {size(LIBRARIES + max(sum(needs(job).values()) for job in jobs))}, {known}."


def _field(field: xr.DataArray) -> str:
    try:
        runs = math.prod(field.sizes[dim] for dim in run_dims(field))
    except InputError:  # a vertical dimension, which the entry reports
        return str(dict(field.sizes))
    cells = " × ".join(str(field.sizes[dim]) for dim in space_dims(field))
    when = f"{field.sizes['time']} times ({times.span(field['time'])})" if "time" in field.dims else "no times"
    places = list(dict.fromkeys(record["location"] for record in Origin(field).records))
    where = f", from {places[0]}{f' and {len(places) - 1} more' * (len(places) > 1)}" if places else ""
    return f"{runs} run{'s' * (runs != 1)}, {when}, {f'{cells} cells' if cells else 'a series'}, {size(field.nbytes)}{where}"


def _chunk_bytes(field: xr.DataArray) -> float:
    return math.prod(map(max, field.chunks)) * field.dtype.itemsize if field.chunks else field.nbytes


def size(count: float) -> str:
    power = min(int(math.log10(max(count, 1)) // 3), 5)
    return f"{count / 1000**power:.3g} {['bytes', 'kB', 'MB', 'GB', 'TB', 'PB'][power]}".replace("1e+03", "1000")
