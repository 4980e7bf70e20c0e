"""The error of a forecast of scores against the whole field (Eq. 11 and 17), from a few sums and with no field."""

from typing import NamedTuple

import numpy as np

_VALUES = 2**17  # in the products of one stretch of times


class ErrorSums(NamedTuple):
    """Sums over the cells of each region. See `features.region_sums`, whose last term is a constant."""

    weight: np.ndarray
    square: np.ndarray
    cross: np.ndarray
    gram: np.ndarray
    hole_time: np.ndarray
    hole_region: np.ndarray
    hole_gram: np.ndarray
    unit: float
    """What the scores of a forecast have been divided by."""

    def rmse(self, forecast: np.ndarray, start: int) -> np.ndarray:
        """Over (time, region), for a forecast of the first modes at the times from `start` on."""
        step = max(_VALUES // self.cross[0].size, 16)
        return np.concatenate(
            [self._rmse(self.unit * forecast[at : at + step], start + at) for at in range(0, len(forecast), step)]
        )

    def _rmse(self, forecast: np.ndarray, start: int) -> np.ndarray:
        times, modes = forecast.shape
        rows, holes = slice(start, start + times), (self.hole_time >= start) & (self.hole_time < start + times)
        linear = (forecast @ self.gram[:, :modes, :modes].reshape(-1, modes).T).reshape(times, -1, modes)
        linear -= self.cross[rows, :, :modes]
        linear -= self.cross[rows, :, :modes]
        square = self.square[rows] + (linear @ forecast[:, :, None])[..., 0]
        if holes.any():
            at = self.hole_time[holes] - start
            lost = np.vecdot(forecast[at], (self.hole_gram[holes, :modes, :modes] @ forecast[at, :, None])[..., 0])
            square[at, self.hole_region[holes]] -= lost
        return np.sqrt(self._per_weight(np.maximum(square, 0), rows))

    def rmse_of_zero(self) -> np.ndarray:
        """That of forecasting the climatology."""
        return np.sqrt(self._per_weight(self.square, slice(None)))

    def means(self, forecast: np.ndarray, start: int) -> tuple[np.ndarray, np.ndarray]:
        """The weighted mean of the forecast field and of the target, over (time, region)."""
        rows = slice(start, start + len(forecast))
        loadings = np.repeat(self.gram[None, :, -1, : forecast.shape[1]], len(self.weight), 0)
        loadings[self.hole_time, self.hole_region] -= self.hole_gram[:, -1, : forecast.shape[1]]
        forecast_total = np.vecdot(loadings[rows], self.unit * forecast[:, None])
        return self._per_weight(forecast_total, rows), self._per_weight(self.cross[rows, :, -1], rows)

    def union(self, count: int) -> ErrorSums:
        """The first `count` regions as one."""
        inside = self.hole_region < count
        times, which = np.unique(self.hole_time[inside], return_inverse=True)
        holes = np.zeros((len(times), *self.gram.shape[1:]))
        np.add.at(holes, which, self.hole_gram[inside])
        weight, square, cross = (part[:, :count].sum(1, keepdims=True) for part in self[:3])
        return ErrorSums(
            weight, square, cross, self.gram[:count].sum(0, keepdims=True), times, 0 * times, holes, self.unit
        )

    def _per_weight(self, total: np.ndarray, rows: slice) -> np.ndarray:
        return total / np.where(self.weight[rows] > 0, self.weight[rows], np.nan)
