"""How every benchmark measures time and memory, and the row it reports."""

import multiprocessing
import os
import threading
import time
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import psutil

QUICK = bool(os.environ.get("QUICK"))
"""Small inputs, to check that the benchmarks run. Their timings mean nothing."""


class Measure(NamedTuple):
    seconds: float
    value: Any
    peak_mb: float | None = None


@dataclass
class Row:
    work: str
    ours: Measure
    against: str = ""
    theirs: Measure | None = None
    goal: str = ""
    note: str = ""

    HEADER = "| Work | Ours | Against | Theirs | Theirs ÷ ours | Goal | Note |\n" + "| --- " * 7 + "|"

    def __str__(self) -> str:
        ratio = f"{self.theirs.seconds / self.ours.seconds:.3g}×" if self.theirs else ""
        cells = [self.work, _cell(self.ours), self.against, _cell(self.theirs), ratio, self.goal, self.note]
        return f"| {' | '.join(cells)} |"


def _cell(measure: Measure | None) -> str:
    if measure is None:
        return ""
    return f"{measure.seconds:.3g} s" + (f", {measure.peak_mb:.0f} MB" if measure.peak_mb else "")


def timed(function: Callable[[], Any], repeats: int = 3) -> Measure:
    """The median time of `function()` in this process, and its last value."""
    seconds = []
    for _ in range(1 if QUICK else repeats):
        start = time.perf_counter()
        value = function()
        seconds.append(time.perf_counter() - start)
    return Measure(sorted(seconds)[len(seconds) // 2], value)


def isolated(function: Callable[..., Any], *args: Any, repeats: int = 3) -> Measure:
    """`timed` in a new process, with the peak resident memory of that process and its children."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_watched, function, args, repeats).result()


def _watched(function: Callable[..., Any], args: tuple[Any, ...], repeats: int) -> Measure:
    process, done, peak = psutil.Process(), threading.Event(), 0

    def look() -> None:
        nonlocal peak
        family = [process, *process.children(recursive=True)]
        memory = (member.as_dict(["memory_info"])["memory_info"] for member in family if member.is_running())
        peak = max(peak, sum(used.rss for used in memory if used))

    def watch() -> None:
        while not done.wait(0.05):
            look()

    threading.Thread(target=watch, daemon=True).start()
    try:
        measure = timed(lambda: function(*args), repeats)
        look()
        return measure._replace(peak_mb=peak / 1e6)
    finally:
        done.set()


def traced(function: Callable[[], Any], repeats: int = 3) -> Measure:
    """`timed`, after one more call that warms it up and finds the most memory that it allocates."""
    tracemalloc.start()
    try:
        function()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    return timed(function, repeats)._replace(peak_mb=peak / 1e6)
