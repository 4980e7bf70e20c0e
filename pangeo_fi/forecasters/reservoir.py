"""The random, fixed part of an ensemble echo state network: Eq. 6 and 8 to 10 of Ries et al. (2025).

Arrays are over (reservoir, …, row, unit). Row 0 is the first time with a full set of lags.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

_SIDE_BY_SIDE = 16  # series, which make a step cost more than its Python
_SHORTEST = 256  # rows in a stretch


class Reservoirs(NamedTuple):
    u: np.ndarray
    """(reservoir, unit, column). The columns are a constant, then each score's lagged values, oldest first."""
    w: np.ndarray
    """(reservoir, unit, from_unit), rescaled to its spectral radius."""
    lags: int
    lag_step: int

    @property
    def span(self) -> int:
        """The times before row 0."""
        return self.lags * self.lag_step

    def weights(self, columns: np.ndarray) -> np.ndarray:
        """The input weights of some scores, over (lag, reservoir, score, unit). Lag 0 is the newest value."""
        at = 1 + (self.lags + 1) * columns + np.arange(self.lags, -1, -1)[:, None]
        return np.ascontiguousarray(self.u[:, :, at].transpose(2, 0, 3, 1))

    def drive(self, x: np.ndarray) -> np.ndarray:
        """``U row`` for scaled scores over (time, score)."""
        return self.u[:, None, :, 0] + self.embed(x) @ self.u[:, :, 1:].mT

    def drive_of(self, x: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The part of the drive that comes from the scores `columns`, for several series over (series, time, score)."""
        at = 1 + (self.lags + 1) * columns[:, None] + np.arange(self.lags + 1)
        rows = self.embed(x)
        flat = rows.reshape(-1, rows.shape[-1]) @ self.u[:, :, at.ravel()].mT
        return flat.reshape(len(flat), *rows.shape[:-1], -1)

    def embed(self, x: np.ndarray) -> np.ndarray:
        windows = np.lib.stride_tricks.sliding_window_view(x, self.span + 1, axis=-2)[..., :: self.lag_step]
        return windows.reshape(*windows.shape[:-2], -1)

    def states(self, drive: np.ndarray) -> np.ndarray:
        """``h[t] = tanh(W h[t-1] + drive[t])`` from ``h = 0``.

        A long series is cut into stretches that step side by side, each from zero. They then start again from where the
        one before ended, until they meet their earlier course to the last digit: a reservoir soon forgets its start.
        """
        batch = drive.reshape(len(drive), -1, *drive.shape[-2:])
        count, series, rows, units = batch.shape
        length = max(math.ceil(rows * series / _SIDE_BY_SIDE), _SHORTEST)
        states, w = np.empty_like(batch), np.ascontiguousarray(self.w.mT)
        starts = np.zeros_like(batch[:, :, ::length])
        for sweep in range(starts.shape[2]):  # each puts at least one more stretch right
            state = starts
            for row in range(min(length, rows)):
                now, stored = batch[:, :, row::length], states[:, :, row::length]
                state = (state.reshape(count, -1, units) @ w).reshape(state.shape)[:, :, : now.shape[2]]
                state += now
                np.tanh(state, out=state)
                if sweep and not row % 4 and np.abs(state - stored).max() <= np.spacing(np.abs(state).max()):
                    return states.reshape(drive.shape)
                stored[...] = state
            starts[:, :, 1:] = states[:, :, length - 1 : rows - 1 : length]
        return states.reshape(drive.shape)


def input_weights(seed: int, reservoir: int, units: int, columns: int, scale: float, density: float) -> np.ndarray:
    return scale * _sparse((seed, reservoir, 0), columns, units, density).T


def recurrent_weights(seed: int, reservoirs: range, units: int, density: float, radius: float) -> np.ndarray:
    """A draw so sparse that it has no cycle has no spectral radius to rescale, and becomes zero."""
    found = _radii(seed, reservoirs, units, density) if radius else np.zeros(len(reservoirs))
    factor = np.divide(radius, found, out=np.zeros_like(found), where=found > 1e-9)
    return _unscaled(seed, reservoirs, units, density) * factor[:, None, None]


def _unscaled(seed: int, reservoirs: range, units: int, density: float) -> np.ndarray:
    return np.stack([_sparse((seed, reservoir, 1), units, units, density) for reservoir in reservoirs])


def _sparse(seed: tuple[int, ...], rows: int, columns: int, density: float) -> np.ndarray:
    kept, values = np.moveaxis(np.random.default_rng(seed).random((rows, columns, 2)), -1, 0)
    return (2 * values - 1) * (kept < density)


@functools.lru_cache(4096)  # the costly part of a draw, which a search meets again and again
def _radii(seed: int, reservoirs: range, units: int, density: float) -> np.ndarray:
    return np.abs(np.linalg.eigvals(_unscaled(seed, reservoirs, units, density))).max(1)
