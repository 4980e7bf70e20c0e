"""Cutting the replays of one run into futures, and putting their results together."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pangeo_fi.cluster.tasks import map_tasks
from pangeo_fi.importance import zeroing
from pangeo_fi.importance.methods import Replay
from pangeo_fi.importance.zeroing import ImportanceInputs

_SECONDS = 0.25  # of work in a future, as far as there is that much


def replays_of(problem: ImportanceInputs, replays: Sequence[Replay], surrogates: int) -> tuple[np.ndarray, np.ndarray]:
    """The forecasts over (replay, row, mode), and the importances under surrogates over (feature, surrogate, row).

    A future holds one feature and a block of times, or one input and a block of surrogates.
    """
    rows, features = problem.rows, problem.features
    count, units, _ = problem.network.reservoirs.u.shape
    step_seconds = len(rows) * count * units * (3e-9 + 3e-11 * units)  # a tanh and a row of W, roughly
    replay_seconds = problem.block * step_seconds

    groups = _cut(range(1, len(replays)), max(len(features), len(replays) * replay_seconds / _SECONDS))
    groups[0] = range(groups[0].stop)  # the unchanged forecast costs next to nothing
    real = [(group, times) for group in groups for times in _cut(rows, replay_seconds / _SECONDS)]

    sources = {
        feature.source: [k for k, f in enumerate(features) if f.source == feature.source] for feature in features
    }
    each = len(replays) if problem.method == "shapley" else (len(replays) - 1) / len(sources)
    null_seconds = surrogates * (each * replay_seconds + (1 + len(problem.folds)) * step_seconds)
    null = [
        (source, numbers) for source in sources for numbers in _cut(range(surrogates), max(null_seconds / _SECONDS, 2))
    ]

    jobs = [
        *((zeroing.zeroing, replays[group.start : group.stop], times) for group, times in real),
        *((zeroing.null_zeroing, *job) for job in null),
    ]
    results = iter(map_tasks(_zeroing, jobs, problem, zeroing.fit))
    forecasts = np.empty((len(replays), len(rows), problem.train_y.shape[1]))
    for group, times in real:
        forecasts[group.start : group.stop, times.start - rows.start : times.stop - rows.start] = next(results)
    importances = np.empty((len(features), surrogates, len(rows)))
    for source, numbers in null:
        importances[sources[source], numbers.start : numbers.stop] = next(results)
    return forecasts, importances


def _zeroing(fit: zeroing.Fit, task: Callable[..., np.ndarray], *args: Any) -> np.ndarray:
    return task(fit, *args)


def _cut(whole: range, parts: float) -> list[range]:
    count = min(max(math.floor(parts), 1), len(whole))
    return [whole[len(whole) * at // count : len(whole) * (at + 1) // count] for at in range(count)]
