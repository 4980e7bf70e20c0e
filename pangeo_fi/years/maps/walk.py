"""The biased random walk at the heart of Alopex, for many searches at once."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

Loss = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Takes the inputs of some of the searches and the numbers of those searches, and returns their losses."""

_TEMPERATURE_STEPS = 10  # between updates of the temperature
_MOST_HALVINGS = 4


class Walked(NamedTuple):
    """Where each search ended."""

    best: np.ndarray
    """The input with the lowest loss that it met."""
    converged: np.ndarray
    losses: np.ndarray
    """Over `(search, step)`, and NaN once a search has stopped."""


@dataclasses.dataclass
class _Walkers:
    """The searches that are still going. Every array has one row for each."""

    number: np.ndarray
    x: np.ndarray
    going_down: np.ndarray
    """Whether each input last moved by −δ."""
    loss: np.ndarray
    loss_change: np.ndarray
    """ΔE of the last move."""
    summed_change: np.ndarray
    """The sum of |ΔE| since the temperature was last set."""
    temperature: np.ndarray
    best: np.ndarray
    """The input with the lowest loss so far."""
    lowest_loss: np.ndarray
    lowest_at: np.ndarray
    """The step at which that was met."""
    halvings: np.ndarray
    """How often δ has been halved."""

    def only(self, kept: np.ndarray) -> _Walkers:
        return _Walkers(**{name: array[kept] for name, array in vars(self).items()})


def walk(
    loss_of: Loss,
    start: np.ndarray,
    step: np.ndarray,
    *,
    steps: int,
    tolerance: float | None,
    patience: int,
    bounds: tuple[ArrayLike, ArrayLike] | None,
    rng: np.random.Generator,
) -> Walked:
    """Walk from each row of `start` until it converges, and then take it out of the batch. See `alopex`."""
    count = len(start)
    first_loss = loss_of(start, np.arange(count))
    walkers = _Walkers(
        number=np.arange(count),
        x=start,
        going_down=rng.random(start.shape) < 0.5,
        loss=first_loss,
        loss_change=np.zeros(count),
        summed_change=np.zeros(count),
        temperature=np.zeros(count),
        best=start.copy(),
        lowest_loss=np.full(count, np.inf),
        lowest_at=np.zeros(count, int),
        halvings=np.zeros(count, int),
    )
    best = np.empty_like(start)
    converged = np.zeros(count, bool)
    history = []

    for now in range(steps + 1):
        history.append((walkers.number, walkers.loss.astype(np.float32)))
        _remember_best(walkers, now)

        done = walkers.lowest_at <= now - patience if tolerance is None else walkers.loss <= tolerance
        if np.count_nonzero(done):
            best[walkers.number[done]] = walkers.best[done]
            converged[walkers.number[done]] = np.isfinite(walkers.lowest_loss[done])
            walkers = walkers.only(~done)
        if not walkers.number.size or now == steps:
            break

        _choose_directions(walkers, now, rng)
        if now - walkers.lowest_at.min() >= patience:  # a search that stalls may be stepping over its target
            halvings = np.minimum((now - walkers.lowest_at) // patience, _MOST_HALVINGS)
            np.maximum(walkers.halvings, halvings, out=walkers.halvings)
        _move(walkers, step, bounds)
        _take_loss(walkers, loss_of(walkers.x, walkers.number))

    best[walkers.number] = walkers.best
    losses = np.full((len(history), count), np.nan, np.float32)
    for at_step, (numbers, loss) in zip(losses, history, strict=True):
        at_step[numbers] = loss
    return Walked(best, converged, losses.T)


def _remember_best(walkers: _Walkers, now: int) -> None:
    (improved,) = (walkers.loss < walkers.lowest_loss).nonzero()
    walkers.best[improved] = walkers.x.take(improved, axis=0)
    walkers.lowest_loss[improved] = walkers.loss[improved]
    walkers.lowest_at[improved] = now


def _choose_directions(walkers: _Walkers, now: int, rng: np.random.Generator) -> None:
    """Turn each input back with probability σ(ΔE / mean|ΔE|).

    This is the published rule, since |Δx| is δ throughout, so that C/T = ±ΔE / mean|ΔE|.
    """
    walkers.summed_change += np.abs(walkers.loss_change)
    if now % _TEMPERATURE_STEPS == 1:
        walkers.temperature = walkers.summed_change / min(now, _TEMPERATURE_STEPS)
        walkers.summed_change[:] = 0
    relative_change = walkers.loss_change / np.maximum(walkers.temperature, 1e-100)
    chance_of_turning = 0.5 + 0.5 * np.tanh(0.5 * relative_change)
    draws = rng.random(walkers.x.shape, np.float32)
    walkers.going_down ^= draws < _per_search(chance_of_turning.astype(np.float32), draws)


def _move(walkers: _Walkers, step: np.ndarray, bounds: tuple[ArrayLike, ArrayLike] | None) -> None:
    """Move every input by ±δ."""
    move = walkers.going_down.astype(walkers.x.dtype)
    move *= -2 * step
    move += step
    if np.count_nonzero(walkers.halvings):
        move *= _per_search((0.5**walkers.halvings).astype(move.dtype), move)
    walkers.x = walkers.x + move
    if bounds is not None:
        walkers.x.clip(*bounds, out=walkers.x)


def _take_loss(walkers: _Walkers, loss: np.ndarray) -> None:
    """A move from or to a point where the loss is undefined counts as no change."""
    defined = np.isfinite(loss) & np.isfinite(walkers.loss)
    walkers.loss_change = np.subtract(loss, walkers.loss, out=np.zeros(len(loss)), where=defined)
    walkers.loss = loss


def _per_search(values: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """One value for each search, shaped to broadcast against its inputs."""
    return values.reshape((-1,) + (1,) * (inputs.ndim - 1))
