"""How near `response` comes to planted responses, and how often its intervals cover them. All data are simulated."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import pangeo_fi as pfi
from benchmarks.measure import QUICK, Measure, Row, timed
from tests.importance import response_worlds

STUDIES = 2 if QUICK else 60
FIRST_SEED = 5000
"""The constants of the method were chosen on seeds below 1000."""


def run() -> Iterator[Row]:
    everything = []
    for number, world in enumerate(response_worlds.PLANTED):
        studies = [_study(world, [seed, number]) for seed in range(FIRST_SEED, FIRST_SEED + STUDIES)]
        everything += studies
        yield _row(world.__name__, studies)
    yield _row("All worlds", everything, goal="Error at most 15%, covered in 85 to 95%")


def _study(world: Callable[..., Any], seed: list[int]) -> tuple[float, float, bool]:
    fields, truth = world(np.random.default_rng(seed))
    model = pfi.Linear(target="Y", inputs=list(fields))
    measure = timed(lambda: pfi.response(fields, model, to="X"), repeats=1)
    return measure.seconds, *response_worlds.at_peak(measure.value, truth)


def _row(name: str, studies: list[tuple[float, float, bool]], goal: str = "") -> Row:
    seconds, error, covered = np.array(studies).T
    note = f"median error {np.median(np.abs(error)):.1%}, bias {np.median(error):+.1%}, covered {covered.mean():.1%}"
    return Row(f"`response`: {name}, {len(studies)} studies", Measure(np.median(seconds), None), goal=goal, note=note)
