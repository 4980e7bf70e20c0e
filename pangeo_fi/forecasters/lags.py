"""The design matrix of lagged scores: what `Linear` and `Regressor` forecast from, and what drives a reservoir."""

from typing import NamedTuple

import numpy as np

from pangeo_fi.forecasters.fitted import Change


class Lags(NamedTuple):
    """The latest value of each score and so many `earlier` ones, `step` times apart."""

    earlier: int
    step: int

    @property
    def span(self) -> int:
        """The number of times before the first that has all its lags."""
        return self.earlier * self.step

    def design(self, x: np.ndarray) -> np.ndarray:
        """Over (row, [series], column). The columns are each score's lagged values in turn, oldest first."""
        windows = np.lib.stride_tricks.sliding_window_view(x, self.span + 1, axis=0)
        lagged = windows[..., :: self.step]
        return lagged.reshape(*lagged.shape[:-2], -1)

    def positions(self, scores: np.ndarray) -> np.ndarray:
        """Where some scores stand in the design matrix, over (score, lag). Lag 0 is the latest value."""
        return (self.earlier + 1) * scores[:, None] + np.arange(self.earlier, -1, -1)

    def encode(self, x: np.ndarray) -> LaggedScores:
        return LaggedScores(self, self.design(x)[None])


class LaggedScores(NamedTuple):
    """The design matrix as `Predictors`."""

    lags: Lags
    values: np.ndarray

    def changed(self, change: Change, block: int, rows: range) -> np.ndarray:
        values = self.values[:, rows.start : rows.stop].copy()
        block_ends = np.array(rows) + self.lags.span
        for lag, positions in enumerate(self.lags.positions(change.columns).T):
            steps_back = lag * self.lags.step
            if steps_back >= block:
                break
            values[..., positions] += change.added[block_ends - steps_back]
            if change.donor is not None:
                values[..., positions] += change.donated(block_ends, steps_back)
        return values

    def plus(self, columns: np.ndarray, added: np.ndarray) -> LaggedScores:
        values = np.repeat(self.values[:, :, None].astype(added.dtype), added.shape[1], axis=2)
        oldest_first = self.lags.positions(columns)[:, ::-1]
        values[..., oldest_first.ravel()] += self.lags.design(added)
        return LaggedScores(self.lags, values)
