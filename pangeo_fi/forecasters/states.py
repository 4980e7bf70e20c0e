"""The states of the reservoirs (Eq. 6 of Ries et al. 2025), and their replay with a block of inputs changed (Eq. 12).

Arrays are over (reservoir, row, [series], unit).
"""

import math
from typing import NamedTuple

import numpy as np

from pangeo_fi.errors import InputError
from pangeo_fi.forecasters.fitted import Change
from pangeo_fi.forecasters.lags import Lags

_SIDE_BY_SIDE = 40  # series or stretches, which make a step cost more than its Python
_SHORTEST_STRETCH = 128  # rows


class Reservoirs(NamedTuple):
    """The random, fixed part of an ensemble echo state network. It is an `Encoder`."""

    u: np.ndarray
    """Input weights over (reservoir, unit, column). The columns are a constant, then those of `Lags.design`."""
    w: np.ndarray
    """Recurrent weights over (reservoir, unit, from_unit), rescaled to their spectral radius."""
    lags: Lags

    @property
    def span(self) -> int:
        return self.lags.span

    def checked(self, scores: int) -> Reservoirs:
        """These reservoirs, which were drawn elsewhere, if they suit so many input scores."""
        columns = 1 + scores * (self.lags.earlier + 1)
        if self.u.shape[2] != columns or self.w.shape[1] != self.w.shape[2]:
            raise InputError(
                f"The given reservoirs have U of shape {self.u.shape} and W of shape {self.w.shape}. W must be square, "
                f"and {scores} scores with {self.lags.earlier} lags need {columns} columns in U."
            )
        return self

    def encode(self, x: np.ndarray) -> States:
        drive = _times(self.lags.design(x)[None], self.u[:, :, 1:].mT)
        drive += np.expand_dims(self.u[:, :, 0], tuple(range(1, x.ndim)))
        return States(self, drive, states_of(drive, self.w))

    def input_weights(self, positions: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """The weights of some columns of the design matrix, over (reservoir, column, unit)."""
        return np.ascontiguousarray(self.u[:, :, 1 + positions].mT, dtype)


class States(NamedTuple):
    """The states as `Predictors`."""

    reservoirs: Reservoirs
    drive: np.ndarray
    """What the inputs add to each state before the tanh."""
    values: np.ndarray

    def plus(self, columns: np.ndarray, added: np.ndarray) -> States:
        lags = self.reservoirs.lags
        oldest_first = lags.positions(columns)[:, ::-1]
        drive = _times(lags.design(added)[None], self.reservoirs.input_weights(oldest_first.ravel(), added.dtype))
        drive += self.drive[:, :, None].astype(added.dtype)
        return States(self.reservoirs, drive, states_of(drive, self.reservoirs.w))

    def changed(self, change: Change, block: int, rows: range) -> np.ndarray:
        """A change to the last `block` inputs moves only the last `block` states.

        So each row starts from the stored state before its block and replays `block` steps. All rows take each step
        together, as one matrix product. Where a block starts before row 0, its state waits at zero.
        """
        lags, dtype = self.reservoirs.lags, self.values.dtype
        recurrent = np.ascontiguousarray(self.reservoirs.w.mT, dtype)
        weights = [self.reservoirs.input_weights(at, dtype) for at in lags.positions(change.columns).T]
        earliest = max(rows.start - block + 1, 0)
        drive = self.drive[:, earliest : rows.stop].copy()
        state = self._before(rows, block)

        for step in range(block):
            lag, between_lags = divmod(step, lags.step)
            if not between_lags and lag <= lags.earlier:  # from this step on, that lag reaches back into the block
                offset = lags.span - step
                drive += _times(change.added[None, earliest + offset : rows.stop + offset], weights[lag])

            steps_back = block - 1 - step  # each row's replay is now this far before the row
            started = rows[max(steps_back - rows.start, 0) :]
            state = _times(state, recurrent)
            if started:
                moving = state[:, len(rows) - len(started) :]
                first = started.start - steps_back - earliest
                moving += drive[:, first : first + len(started)]
                if change.donor is not None:
                    block_ends = np.array(started) + lags.span
                    for reach, own in enumerate(weights[: lag + 1]):
                        moving += _times(change.donated(block_ends, steps_back + reach * lags.step)[None], own)
            _tanh_in_place(state)
        return state

    def _before(self, rows: range, block: int) -> np.ndarray:
        """The state before the block of each row."""
        known = self.values[:, max(rows.start - block, 0) : max(rows.stop - block, 0)]
        waiting = len(rows) - known.shape[1]
        if not waiting:
            return known
        return np.concatenate([np.zeros_like(self.values[:, :waiting]), known], axis=1)


def states_of(drive: np.ndarray, w: np.ndarray) -> np.ndarray:
    """``h[t] = tanh(W h[t-1] + drive[t])``, from ``h = 0``.

    A long series is cut into stretches that step side by side, each from zero. They then start again from where the
    one before ended, until they meet their earlier course to rounding: a reservoir soon forgets its start.
    """
    rows = drive.shape[1]
    series = math.prod(drive.shape[2:-1])
    length = max(math.ceil(rows * series / _SIDE_BY_SIDE), _SHORTEST_STRETCH)
    recurrent = np.ascontiguousarray(w.mT, drive.dtype)
    rounding = 2 * np.finfo(drive.dtype).eps

    states = np.empty_like(drive)
    starts = np.zeros_like(drive[:, ::length])
    for sweep in range(starts.shape[1]):  # each puts at least one more stretch right
        state = starts
        for row in range(min(length, rows)):
            stored = states[:, row::length]
            state = _times(state[:, : stored.shape[1]], recurrent)
            state += drive[:, row::length]
            _tanh_in_place(state)
            if sweep and row % 4 == 0 and np.abs(state - stored).max() <= rounding:
                return states
            stored[...] = state
        starts[:, 1:] = states[:, length - 1 : rows - 1 : length]
    return states


def _times(values: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """The last axis of `values` times each reservoir's matrix, as one large product for each reservoir."""
    flat = values.reshape(len(values), math.prod(values.shape[1:-1]), values.shape[-1])
    return (flat @ matrices).reshape(len(matrices), *values.shape[1:-1], -1)


def _tanh_in_place(values: np.ndarray) -> None:
    """``1 - 2 / (exp(2x) + 1)``. It takes half the time of NumPy's tanh, which would be most of an analysis."""
    values *= 2
    with np.errstate(over="ignore"):  # infinity gives 1, as it should
        np.exp(values, out=values)
    values += 1
    np.divide(-2, values, out=values)
    values += 1
