"""Copies of an input that cannot have acted on the target: what chance alone would have given.

A copy follows the input's own autoregression, and whatever else drives it. Only its shocks are new: they are the real
ones with random signs, reshuffled among near neighbours. So every noisy spell, noisy season and eruption stays where it
was, and the target is never modelled at all. This is a conditional randomization test (Candès et al. 2018).
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pangeo_fi.inference.link.conditioning import Candidates, chosen_terms
from pangeo_fi.inference.link.regression import lagged, orthonormal, without

DRAWS = 199

_LAGS = 12
_LAG_GROUPS = ((1,), (2,), (3,), (4, 5, 6), (7, 8, 9, 10, 11, 12))  # the lags of a group share one coefficient
_STEPS_PER_GROUP = 25
_SKIPPED = 2  # times whose past is too short to fit
_LARGEST_ROOT = 0.995
_NEIGHBOURS = 8
_STRIDE = 24  # steps that one matrix product advances
_BATCH_VALUES = 2**20  # draws × times, which bounds the memory that a long record takes


class Autoregression(NamedTuple):
    """Each pattern of an input as ``x[t] = memory · (x[t-1], x[t-2], ...) + driven[t] + shocks[t]``."""

    memory: np.ndarray
    """Over (pattern, lag)."""
    driven: np.ndarray
    shocks: np.ndarray

    @classmethod
    def fit(cls, x: np.ndarray, given: np.ndarray, drivers: Candidates) -> Autoregression:
        """Fit patterns over (time, pattern). The `given` terms always enter, and `drivers` if need be."""
        length, fitted = len(x), slice(_SKIPPED, None)
        groups = _LAG_GROUPS[: max(length // _STEPS_PER_GROUP, 2)]
        grouping = np.array([np.isin(np.arange(1, _LAGS + 1), group) for group in groups], float)
        past = np.stack([lagged(x, lag) for lag in range(1, _LAGS + 1)], -1)

        known = orthonormal(np.hstack([given, past[:, :, 0], past[:, :3, 1]])[fitted])
        outside = orthonormal(np.hstack([given[fitted], chosen_terms(drivers, known, x[fitted], lead=1)]))
        own = without(outside, (past[fitted] @ grouping.T).swapaxes(0, 1))
        gram = own.mT @ own + 1e-6 * np.eye(len(groups))
        memory = np.linalg.solve(gram, own.mT @ x[fitted].T[..., None])[..., 0] @ grouping

        rest = x - np.vecdot(past, memory)
        shocks = np.vstack([rest[:_SKIPPED], without(outside, rest[fitted])])
        driven = rest - shocks
        leverage = np.square(outside).sum(1, keepdims=True)  # a fit takes this share of each shock's variance
        shocks[fitted] /= np.sqrt(1 - np.minimum(leverage, 0.9))
        return cls(_stable(memory), driven, shocks)

    def unbiased(self, slow_terms: int) -> Autoregression:
        """Least squares understates memory, and more so for each slow term that was taken out (Kendall 1954)."""
        memory = self.memory.copy()
        memory[:, 0] += (1 + memory.sum(1)) * (slow_terms + 2) / len(self.shocks)
        return self._replace(memory=_stable(memory))

    def has_shocks(self) -> bool:
        """Whether the input is anything more than what drives it."""
        return bool(np.square(self.shocks[_SKIPPED:]).mean() > 1e-6)

    @classmethod
    def forgetful(cls, x: np.ndarray) -> Autoregression:
        """With no memory: the null hypothesis for the target's own past."""
        return cls(np.zeros((x.shape[1], _LAGS)), np.zeros_like(x), x)


def copies(x: np.ndarray, model: Autoregression, seed: int, shift_unit: int = 0) -> Iterator[np.ndarray]:
    """Batches over (draw, pattern, time). The very first draw is `x` itself.

    With a `shift_unit`, each copy's shocks also move in time by a random multiple of that many steps. Runs of one
    length get the same signs and moves from one seed, so their copies depend on each other as the runs do.
    """
    length, count = x.shape
    shocks, driven = (np.ascontiguousarray(part.T, np.float32) for part in (model.shocks, model.driven))
    advance = _advance(model.memory)
    batch = max(_BATCH_VALUES // length, 25)
    for first in range(0, 1 + DRAWS, batch):
        signs, order = _reshuffling(seed, first, min(batch, 1 + DRAWS - first), length, shift_unit)
        series = np.zeros((count, len(signs), _LAGS + length), np.float32)
        series[..., _LAGS:] = shocks.take(order, axis=1) * signs + driven[:, None]
        for start in range(0, length, _STRIDE):
            steps = min(_STRIDE, length - start)
            stretch = series[..., start : start + _LAGS + steps]
            stretch[..., _LAGS:] = stretch @ advance[:, : _LAGS + steps, :steps]
        series = np.ascontiguousarray(series[..., _LAGS:].swapaxes(0, 1))
        if first == 0:
            series[0] = x.T
        yield series


@functools.lru_cache(maxsize=2)
def _reshuffling(seed: int, first: int, draws: int, length: int, shift_unit: int) -> tuple[np.ndarray, np.ndarray]:
    """Over (draw, time): the sign of each shock, and the time that it is taken from."""
    rng = np.random.default_rng([seed, first])
    signs = rng.choice(np.array([-1, 1], np.float32), (draws, length))
    neighbourhood = (np.arange(length) + rng.integers(_NEIGHBOURS, size=(draws, 1))) // _NEIGHBOURS
    order = np.argsort(neighbourhood + rng.random((draws, length)), axis=1)
    if shift_unit:
        order = (order + shift_unit * rng.integers(length // shift_unit, size=(draws, 1))) % length
    return signs, order


def _advance(memory: np.ndarray) -> np.ndarray:
    """For each pattern, the matrix that turns the last values and a stride of pushes into a stride of values."""
    size = _LAGS + _STRIDE
    response = np.tile(np.eye(size), (len(memory), 1, 1))
    oldest_first = memory[:, ::-1, None]
    for step in range(_LAGS, size):
        response[..., step] += (response[..., step - _LAGS : step] @ oldest_first)[..., 0]
    return response[..., _LAGS:].astype(np.float32)


def _stable(memory: np.ndarray) -> np.ndarray:
    """Shrink the roots of each autoregression to within the unit circle, so that no copy grows without end."""
    companion = np.tile(np.eye(_LAGS, k=-1), (len(memory), 1, 1))
    companion[:, 0] = memory
    largest = abs(np.linalg.eigvals(companion)).max(1, keepdims=True)
    return memory * (_LARGEST_ROOT / np.maximum(largest, _LARGEST_ROOT)) ** np.arange(1, _LAGS + 1)
