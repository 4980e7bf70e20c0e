"""The tasks of an importance analysis on one run: the fit, the replays, and the same again on surrogates."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pangeo_fi.features.error_sums import ErrorSums
from pangeo_fi.forecasters.readout import Network
from pangeo_fi.forecasters.replay import replay, stretches
from pangeo_fi.importance import methods
from pangeo_fi.importance.methods import Feature, Method, Replay
from pangeo_fi.importance.surrogates import surrogates

_BATCH = 2**19  # states of the surrogates that run side by side


class Fold(NamedTuple):
    scored: range
    fitted: slice | np.ndarray


class ImportanceInputs(NamedTuple):
    """Scores are over (time, column), and `x` and `train_x` end `lead` times before `train_y`."""

    network: Network
    ridge: float
    x: np.ndarray
    train_x: np.ndarray | None
    """The inputs of another run to fit on, or None for `x`."""
    train_y: np.ndarray
    folds: list[Fold]
    error: ErrorSums
    """Of the target of `x`, as one region."""
    features: list[Feature]
    method: Method
    repeats: int
    block: int
    seed: int
    cycle: int
    """The steps in a year, whose means the surrogates keep, or 1."""

    @property
    def rows(self) -> range:
        """Those whose block lies within the data."""
        span = self.network.reservoirs.span
        return range(max(self.block - 1 - span, 0), len(self.x) - span)


class Fit(NamedTuple):
    problem: ImportanceInputs
    drive: np.ndarray
    states: np.ndarray
    readouts: list[np.ndarray]
    """One for each fold."""


def split(rows: int, folds: int | None, gap: int) -> list[Fold]:
    """Consecutive stretches of rows, each fitted on the rows more than `gap` away. With no folds, all on all."""
    if not folds:
        return [Fold(range(rows), slice(None))]
    every = np.arange(rows)
    return [
        Fold(range(part[0], part[-1] + 1), np.flatnonzero((every < part[0] - gap) | (every > part[-1] + gap)))
        for part in np.array_split(every, folds)
    ]


def fit(problem: ImportanceInputs) -> Fit:
    network = problem.network
    drive = network.drive(problem.x)
    states = network.reservoirs.states(drive)
    trained = states if problem.train_x is None else network.states(problem.train_x)
    return Fit(problem, drive, states, _readouts(problem, trained))


def _readouts(problem: ImportanceInputs, states: np.ndarray) -> list[np.ndarray]:
    return [
        problem.network.readouts(states, problem.train_y, [problem.ridge], fold.fitted)[0] for fold in problem.folds
    ]


def zeroing(fit: Fit, replays: Sequence[Replay], rows: range) -> np.ndarray:
    """The mean forecast at `rows` under each replay, over (replay, row, mode)."""
    problem, network = fit.problem, fit.problem.network
    result = np.empty((len(replays), len(rows), problem.train_y.shape[1]))
    for forecast, one in zip(result, replays, strict=True):
        if one.features:
            change = methods.change(problem.method, problem.x, problem.features, one, problem.block, problem.seed)
        for fold, readout in zip(problem.folds, fit.readouts, strict=True):
            scored = range(max(fold.scored.start, rows.start), min(fold.scored.stop, rows.stop))
            for part in stretches(scored, fit.states, problem.block):
                states = fit.states[:, part.start : part.stop]
                if one.features:
                    sd = network.x_scale.sd
                    states = replay(network.reservoirs, fit.drive, fit.states, change, sd, problem.block, part)
                forecast[part.start - rows.start : part.stop - rows.start] = network.forecast(states, readout)
    return result


def importances(shares: np.ndarray, rmse: np.ndarray) -> np.ndarray:
    """From the errors of the replays (Eq. 14 and 15). A difference that is only rounding is zero, and ties as such."""
    total = np.tensordot(shares, rmse - rmse[0], 1)
    return np.where(np.abs(total) <= 1e-12 * rmse[0], 0.0, total)


def null_zeroing(fit: Fit, source: tuple[int, ...], numbers: range) -> np.ndarray:
    """The importance of the features of one source when it is a surrogate, over (feature, surrogate, row).

    The reservoirs stay, and so does the scaling, since a surrogate keeps its mean and variance. The readouts are fitted
    again.
    """
    problem, network, columns = fit.problem, fit.problem.network, np.array(source)
    own = [k for k, feature in enumerate(problem.features) if feature.source == source]
    replays, shares = methods.plan(problem.method, len(problem.features), problem.repeats)
    needed = np.flatnonzero(shares[own].any(0))

    def run(x: np.ndarray, drive: np.ndarray, seeds: list[list[int]]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        swapped = surrogates(x[:, columns], seeds, problem.cycle)
        drives = network.reservoirs.drive_of((swapped - x[:, columns]) / network.x_scale.sd, columns)
        drives += drive[:, None]
        return swapped, drives, network.reservoirs.states(drives)

    result, size = [], max(_BATCH // fit.states.size, 1)
    for start in range(0, len(numbers), size):
        seeds = [[problem.seed, number, 4, source[0]] for number in numbers[start : start + size]]
        swapped, drives, states = run(problem.x, fit.drive, seeds)
        trained = states
        if problem.train_x is not None:
            trained = run(problem.train_x, network.drive(problem.train_x), seeds)[2]
        parts = {
            k: surrogates(problem.x[:, columns], seeds, problem.cycle, part)
            for k in own
            if (part := problem.features[k].part) is not None
        }
        for at in range(len(seeds)):
            x = problem.x.copy()
            x[:, columns] = swapped[at]
            features = [f._replace(part=parts[k][at]) if k in parts else f for k, f in enumerate(problem.features)]
            refit = Fit(
                problem._replace(x=x, features=features),
                drives[:, at],
                states[:, at],
                _readouts(problem, trained[:, at]),
            )
            forecasts = zeroing(refit, [replays[j] for j in needed], problem.rows)
            rmse = np.array(
                [problem.error.rmse(forecast, network.first + problem.rows.start)[:, 0] for forecast in forecasts]
            )
            result.append(importances(shares[own][:, needed], rmse))
    return np.stack(result, 1)
