"""How stZFI scales: past the workers' memory, with each dimension, with workers, and on paper up to 100 TB.

The archives are simulated and on local disk. The table for docs/sizing.md goes to standard error at the end.
"""

import contextlib
import math
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import dask
import dask.array as dsa
import numpy as np
import xarray as xr
import zarr

import pangeo_fi as pfi
from benchmarks.measure import QUICK, Measure, Row, isolated, timed
from pangeo_fi.features.slabs.field import Field

VARIABLES = ["aerosol", "temperature"]
WORKER_MEMORY = 500e6


class Archive(NamedTuple):
    members: int
    times: int
    lat: int
    lon: int
    chunk_bytes: float = 15e6

    @property
    def nbytes(self) -> int:
        return len(VARIABLES) * math.prod(self[:4]) * 4

    @property
    def chunks(self) -> tuple[int, ...]:
        return 1, min(int(self.chunk_bytes // (self.lat * self.lon * 4)), self.times), self.lat, self.lon

    @property
    def chunk_count(self) -> int:
        return len(VARIABLES) * self.members * math.ceil(self.times / self.chunks[1])

    def __str__(self) -> str:
        return f"{self.members} members × {self.times} months × {self.lat}×{self.lon}"


LARGE_RUN = Archive(1, 1980, 721, 1440, chunk_bytes=100e6)
"""One member of the archive of docs/sizing.md."""


class Outcome(NamedTuple):
    seconds: float
    tasks: int
    restarts: int
    working: float
    """Seconds of processor time in the workers."""
    scheduling: float
    """Seconds of processor time in the client and the scheduler."""


@contextlib.contextmanager
def stored(archive: Archive, filled: bool = True) -> Iterator[str]:
    """A Zarr store of the archive, compressed as the CMIP6 stores are: 30 patterns of falling strength, and noise."""
    coordinates = {
        "member": np.arange(archive.members),
        "time": xr.date_range("1850", periods=archive.times, freq="MS", calendar="noleap", use_cftime=True),
        "lat": np.linspace(-89, 89, archive.lat),
        "lon": np.linspace(0, 360, archive.lon, endpoint=False),
    }
    empty = (list(coordinates), dsa.empty(archive[:4], dtype="float32", chunks=-1))
    encoding = {"chunks": archive.chunks, "compressors": zarr.codecs.BloscCodec(cname="lz4", shuffle="shuffle")}
    with tempfile.TemporaryDirectory(suffix=".zarr") as path:
        fields = xr.Dataset(dict.fromkeys(VARIABLES, empty), coordinates)
        fields.to_zarr(path, compute=False, consolidated=False, encoding=dict.fromkeys(VARIABLES, encoding))
        if filled:
            _fill(zarr.open_group(path), archive)
        yield path


def _fill(group: zarr.Group, archive: Archive) -> None:
    random, cells = np.random.default_rng(0), archive.lat * archive.lon
    patterns = random.standard_normal((30, cells), "float32") / np.arange(1, 31, dtype="float32")[:, None]
    noise = 280 + 0.3 * random.standard_normal((archive.times, cells), "float32")

    def write(number: int) -> None:
        scores = np.random.default_rng(number).standard_normal((archive.times, 30), "float32")
        member, variable = divmod(number, len(VARIABLES))
        group[VARIABLES[variable]][member] = (scores @ patterns + noise).reshape(archive[1:4])

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write, range(archive.members * len(VARIABLES))))


def _analyse(path: str, workers: int, memory: float, open_store: Any = pfi.open_fields) -> Outcome:
    esn = pfi.ESN(target=VARIABLES[1], inputs=VARIABLES)
    with pfi.connect("local", workers=workers, threads=1, memory=f"{memory / 1e6:.0f} MB", progress=False) as client:
        tiny = pfi.open_fields(path).isel(member=0, time=slice(60), lat=slice(6), lon=slice(6))
        pfi.stzfi(pfi.anomalies(tiny), esn, surrogates=0)  # so that imports are not timed
        processes, tasks = set(client.run(os.getpid).values()), client.cluster.scheduler.n_tasks
        worked = sum(client.run(time.process_time).values())
        start, processor = time.perf_counter(), time.process_time()
        result = pfi.stzfi(pfi.anomalies(open_store(path)), esn)
        seconds, scheduling = time.perf_counter() - start, time.process_time() - processor
        assert np.isfinite(result["importance"]).any()
        restarts = len(processes - set(client.run(os.getpid).values()))
        working = sum(client.run(time.process_time).values()) - worked
        return Outcome(seconds, client.cluster.scheduler.n_tasks - tasks, restarts, working, scheduling)


def analyse(path: str, workers: int = 2, memory: float = 2 * WORKER_MEMORY, repeats: int = 3) -> Measure:
    """The time from opening the store to the result, and the peak memory of the client and the workers together.

    Of several tries, each on a new cluster, it is the one with the median time.
    """
    tries = (isolated(_analyse, path, workers, memory, repeats=1) for _ in range(1 if QUICK else repeats))
    measures = sorted((one._replace(seconds=one.value.seconds) for one in tries), key=lambda one: one.seconds)
    return measures[len(measures) // 2]


def _plan(path: str) -> None:
    anomalies = pfi.anomalies(pfi.open_fields(path))
    for name in VARIABLES:
        Field(anomalies[name]).reduce({"member": 0}, len)


def plan(archive: Archive) -> Measure:
    """The time from opening a store to the point where its first run can be sent to the cluster."""
    with stored(archive, filled=False) as path:
        return isolated(_plan, path, repeats=1)


def growth(base: Archive) -> Iterator[Row]:
    with stored(base) as path:
        small = analyse(path)
    larger = {
        "members": base._replace(members=10 * base.members),
        "times": base._replace(times=10 * base.times),
        "cells": base._replace(lat=base.lat * 10 // 3, lon=base.lon * 3),
    }
    for name, archive in larger.items():
        with stored(archive) as path:
            large = analyse(path)
            note = f"{large.value.restarts} restarts"
            yield Row(f"stZFI, {base}, 2 × 1 GB workers", small, f"10× the {name}", large, "at most 12×", note)
            if name == "members":
                yield Row(f"stZFI, {archive}, 2 workers", large, "1 worker", analyse(path, 1), "at least 1.85×")


def _in_small_slabs(path: str, budget: int) -> Outcome:
    with dask.config.set({"pangeo-fi.memory-budget": budget}):
        return _analyse(path, 2, 2e9, lambda path: xr.open_zarr(path, consolidated=False))


def scheduler_costs() -> tuple[float, float]:
    """For each chunk of `LARGE_RUN`: the tasks, and the seconds that the client and the scheduler spend.

    These depend on the graph and not on its bytes. So small runs are stored in as many chunks, 83, and a small budget
    cuts them into as many slabs as workers of 4 GiB would, 24.
    """
    small = Archive(1 if QUICK else 6, 166, 24, 1800, chunk_bytes=2 * 24 * 1800 * 4)
    with stored(small) as path:
        budget = 6 * (small.times * small.lon * 4)
        outcome = isolated(_in_small_slabs, path, budget, repeats=1).value
    return outcome.tasks / small.chunk_count, outcome.scheduling / small.chunk_count


def worker_cost() -> float:
    """A worker's seconds for each byte of runs as long as `LARGE_RUN`, which workers of 4 GiB share between them."""
    long = Archive(1, 120, 24, 48) if QUICK else Archive(1, 1980, 192, 288, chunk_bytes=LARGE_RUN.chunk_bytes)
    with stored(long) as path:
        return analyse(path, memory=4 * 2**30, repeats=1).value.working / long.nbytes


def sizing(plans: dict[Archive, Measure]) -> str:
    (tasks, scheduler_seconds), per_byte = scheduler_costs(), worker_cost()
    lines = [
        f"Measured: {per_byte * 1e9:.1f} s of a worker's core per GB; for each chunk, {tasks:.1f} tasks and "
        f"{scheduler_seconds * 1e3:.2f} ms of the client and the scheduler.\n",
        "| Archive | Chunks | Planning | Client memory | Core hours | Scheduler hours | Most useful cores |",
        "| --- " * 7 + "|",
    ]
    for archive, planned in plans.items():
        work, scheduling = archive.nbytes * per_byte / 3600, archive.chunk_count * scheduler_seconds / 3600
        cells: list[Any] = [f"{archive.nbytes / 1e12:.3g} TB", f"{archive.chunk_count:,}", f"{planned.seconds:.3g} s"]
        cells += [f"{planned.peak_mb:,.0f} MB", f"{work:.3g}", f"{scheduling:.2g}", f"{work / scheduling:.0f}"]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def against_reading() -> Row:
    """A whole default analysis of an ensemble, with no cluster."""
    archive = Archive(2, 120, 24, 48) if QUICK else Archive(12, 600, 96, 144)
    esn = pfi.ESN(target=VARIABLES[1], inputs=VARIABLES)
    with stored(archive) as path:
        ours = timed(lambda: pfi.findings(pfi.stzfi(pfi.anomalies(pfi.open_fields(path)), esn)))
        reading = timed(lambda: xr.open_zarr(path, consolidated=False).compute())
    note = f"{ours.seconds / reading.seconds:.1f}× the time"
    return Row(f"`stzfi` and `findings`, {archive}", ours, "only reading", reading, "at most 6× the time", note)


def on_small_workers(archive: Archive, goal: str) -> Row:
    with stored(archive) as path:
        measure = analyse(path, memory=WORKER_MEMORY, repeats=1)
    gigabytes, outcome = archive.nbytes / 1e9, measure.value
    note = f"{outcome.restarts} restarts, {outcome.working / gigabytes:.1f} s of a worker's core per GB"
    return Row(f"stZFI, {archive}, {gigabytes:.1f} GB on 2 × 500 MB workers", measure, goal=goal, note=note)


def run() -> Iterator[Row]:
    yield against_reading()
    many = Archive(2, 120, 24, 48) if QUICK else Archive(38, 600, 192, 288)
    one = Archive(1, 120, 24, 48) if QUICK else Archive(1, 720, 360, 720)
    huge = one if QUICK else Archive(1, 1200, 720, 1440, chunk_bytes=17e6)
    for archive, goal in [(many, "10×, no restart"), (one, "no restart"), (huge, "5× in each run, no restart")]:
        yield on_small_workers(archive, goal)

    yield from growth(Archive(1, 120, 24, 48) if QUICK else Archive(2, 600, 96, 144))

    plans = {}
    for terabytes in (0.1,) if QUICK else (1, 10, 100):
        archive = LARGE_RUN._replace(members=round(terabytes * 1e12 / LARGE_RUN.nbytes))
        plans[archive] = plan(archive)
        yield Row(f"Planning {terabytes} TB: {archive}", plans[archive], note=f"{archive.chunk_count:,} chunks")
    print(sizing(plans), file=sys.stderr)
