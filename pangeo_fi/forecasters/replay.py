"""Forecasts with a block of inputs changed (Eq. 12), for every block at once.

A change to the last b inputs moves only the last b states. So each forecast starts from the stored state before its
block and replays b steps, and all times and reservoirs take each step together as one matrix product.
"""

from typing import NamedTuple

import numpy as np

from pangeo_fi.forecasters.reservoir import Reservoirs

_VALUES = 2**17  # states in a step


class Change(NamedTuple):
    """What is added to some `columns` of the inputs during a block. Arrays are over (time, column)."""

    columns: np.ndarray
    added: np.ndarray
    donor: np.ndarray | None = None
    """Added too, but from `shifts[t]` times earlier for the block that ends at t. The series wraps around."""
    shifts: np.ndarray | None = None


def stretches(rows: range, states: np.ndarray, block: int) -> list[range]:
    """Parts of `rows` to replay one after the other, so that a step stays in the cache."""
    step = max(_VALUES // states[:, 0].size, 16 * block, 64)
    return [rows[start : start + step] for start in range(0, len(rows), step)]


def replay(
    reservoirs: Reservoirs,
    drive: np.ndarray,
    states: np.ndarray,
    change: Change,
    sd: float,
    block: int,
    rows: range,
) -> np.ndarray:
    """The state at each of `rows`, had the block that ends there been changed. Inputs are scaled by `sd`."""
    weights, w = reservoirs.weights(change.columns) / sd, np.ascontiguousarray(reservoirs.w.mT)
    start, stop = rows.start, rows.stop
    first = max(start - block + 1, 0)  # the earliest row that any of these replays
    changed, state = drive[:, first:stop].copy(), states[:, max(start - block, 0) : max(stop - block, 0)]
    if state.shape[1] < len(rows):  # forecasts whose block starts before row 0 wait in a state of zero
        state = np.concatenate([np.zeros((len(w), len(rows) - state.shape[1], w.shape[1])), state], 1)
    for at in range(block):
        lag, between = divmod(at, reservoirs.lag_step)
        if not between and lag <= reservoirs.lags:  # from this step on, that lag reaches back into the block
            time = reservoirs.span - at
            changed += change.added[first + time : stop + time] @ weights[lag]
        back = block - 1 - at  # the forecast at `row` is now at `row - back`
        waiting = min(max(back - start, 0), len(rows))
        state = state @ w
        state[:, waiting:] += changed[:, start + waiting - back - first : max(stop - back - first, 0)]
        if change.donor is not None and change.shifts is not None:
            ends = np.arange(start + waiting, stop) + reservoirs.span
            for reach in range(min(lag, reservoirs.lags) + 1):
                times = ends - change.shifts[ends] - back - reach * reservoirs.lag_step
                state[:, waiting:] += change.donor.take(times, 0, mode="wrap") @ weights[reach]
        np.tanh(state, out=state)
    return state
