"""The ensemble echo state network, and the draw of its reservoirs: Eq. 8 to 10 of Ries et al. (2025)."""

import functools
import os
from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar

import numpy as np
from pydantic import Field

from pangeo_fi.errors import InputError
from pangeo_fi.forecasters.base import Forecaster
from pangeo_fi.forecasters.lags import Lags
from pangeo_fi.forecasters.ridge import RidgeReadout
from pangeo_fi.forecasters.states import Reservoirs

_MOST_STATES = 2**28  # reservoirs × units × times: 2 GB, of which a task holds a few copies


class ESN(Forecaster):
    """The settings of an ensemble echo state network (Sect. 2.1 of Ries et al. 2025). Frozen: see `replace`."""

    kind: ClassVar[str] = "esn"

    hidden: int = Field(50, ge=1, le=5000)
    """Units in each reservoir."""
    reservoirs: int = Field(10, ge=1, le=1000)
    """Random reservoirs, whose forecasts are averaged (R)."""
    spectral_radius: float = Field(0.1, ge=0, le=1)
    """That of the recurrent weights (ν). A larger one gives a longer memory."""
    input_scale: float = Field(0.1, gt=0)
    """Input weights are uniform between minus and plus this."""
    input_density: float = Field(0.5, gt=0, le=1)
    """The share of input weights that are not zero."""
    reservoir_density: float = Field(0.5, gt=0, le=1)
    """The share of recurrent weights that are not zero."""
    ridge: float = Field(5.0, gt=0)
    """The penalty on the readout."""
    quadratic: bool = False
    """Give the readout the squares of the states too."""

    def require_length(self, times: int, block: int = 1, what: str = "The series") -> None:
        """Also raise for so many times that their states would not fit in memory."""
        super().require_length(times, block, what)
        if times * self.hidden * self.reservoirs > _MOST_STATES:
            raise InputError(
                f"{self.reservoirs} reservoirs of {self.hidden} units over {times} times are more than the limit of "
                f"{_MOST_STATES:,} states. Use fewer, or a shorter period."
            )

    def encoder(self, columns: int) -> Reservoirs:
        """Draw the reservoirs from the seed."""
        design_columns = 1 + columns * (self.lags + 1)
        draws = [
            _sparse_uniform((self.seed, reservoir, 0), design_columns, self.hidden, self.input_density).T
            for reservoir in range(self.reservoirs)
        ]
        input_weights = self.input_scale * np.stack(draws)
        return Reservoirs(input_weights, self._recurrent_weights(), Lags(self.lags, self.lag_step))

    def readout(self, x: np.ndarray, y: np.ndarray) -> RidgeReadout:
        return RidgeReadout(self.ridge, quadratic=self.quadratic)

    def predictor_count(self, columns: int) -> int:
        return self.reservoirs * self.hidden * (1 + self.quadratic)

    def seconds_per_row(self, columns: int) -> float:
        return self.predictor_count(columns) * (1.5e-8 + 2e-10 * self.hidden)

    def _recurrent_weights(self) -> np.ndarray:
        """A draw so sparse that it has no cycle has no spectral radius to rescale, and becomes zero."""
        if not self.spectral_radius:
            return np.zeros((self.reservoirs, self.hidden, self.hidden))
        draw = (self.seed, self.reservoirs, self.hidden, self.reservoir_density)
        radii = _spectral_radii(*draw)
        factors = np.divide(self.spectral_radius, radii, out=np.zeros_like(radii), where=radii > 1e-9)
        return _unscaled_recurrent_weights(*draw) * factors[:, None, None]


def _unscaled_recurrent_weights(seed: int, reservoirs: int, units: int, density: float) -> np.ndarray:
    return np.stack([_sparse_uniform((seed, reservoir, 1), units, units, density) for reservoir in range(reservoirs)])


@functools.lru_cache(4096)  # the costly part of a draw, which every run and many settings of a search share
def _spectral_radii(seed: int, reservoirs: int, units: int, density: float) -> np.ndarray:
    weights = _unscaled_recurrent_weights(seed, reservoirs, units, density)
    step = 500 // units + 1  # NumPy lets other threads run only while it works on over 500 eigenvalues
    batches = [weights[start : start + step] for start in range(0, reservoirs, step)]
    with ThreadPoolExecutor(os.process_cpu_count()) as pool:
        eigenvalues = np.concatenate(list(pool.map(np.linalg.eigvals, batches)))
    return np.abs(eigenvalues).max(axis=1)


def _sparse_uniform(seed: tuple[int, ...], rows: int, columns: int, density: float) -> np.ndarray:
    """A matrix that is uniform between -1 and 1 in a share `density` of its entries, and zero in the rest."""
    draws = np.random.default_rng(seed).random((rows, columns, 2))
    kept = draws[..., 0] < density
    return (2 * draws[..., 1] - 1) * kept
