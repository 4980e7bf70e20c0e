"""The fitted part of the network: the scaling of inputs and targets, and the ridge readout (Eq. 5)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pangeo_fi.forecasters.reservoir import Reservoirs


class Scale(NamedTuple):
    """One mean and one standard deviation for a whole matrix, so that weak modes stay weak."""

    mean: float
    sd: float

    @classmethod
    def of(cls, values: np.ndarray) -> Scale:
        return cls(values.mean(), values.std(ddof=1) or 1.0)

    def apply(self, values: np.ndarray) -> np.ndarray:
        return (values - self.mean) / self.sd

    def undo(self, values: np.ndarray) -> np.ndarray:
        return values * self.sd + self.mean


class Network(NamedTuple):
    """Everything but the readout. It forecasts the times from `first` on, one for each row."""

    reservoirs: Reservoirs
    lead: int
    quadratic: bool
    x_scale: Scale
    y_scale: Scale

    @classmethod
    def scaled_to(cls, x: np.ndarray, y: np.ndarray, reservoirs: Reservoirs, lead: int, quadratic: bool) -> Network:
        return cls(reservoirs, lead, quadratic, Scale.of(x[:-lead]), Scale.of(y[lead + reservoirs.span :]))

    @property
    def first(self) -> int:
        return self.lead + self.reservoirs.span

    def drive(self, x: np.ndarray) -> np.ndarray:
        """For raw scores. The last `lead` times forecast nothing that is known, so callers often leave them off."""
        return self.reservoirs.drive(self.x_scale.apply(x))

    def states(self, x: np.ndarray) -> np.ndarray:
        return self.reservoirs.states(self.drive(x))

    def readouts(
        self, states: np.ndarray, y: np.ndarray, ridges: Sequence[float], rows: slice | np.ndarray = slice(None)
    ) -> list[np.ndarray]:
        """V over (reservoir, state, mode) for each ridge penalty, fitted on `rows`. There is no intercept."""
        h, targets = self._expanded(states[:, rows]), self.y_scale.apply(y[self.first :])[rows]
        few_rows = h.shape[1] < h.shape[2]  # then the dual form is the smaller system
        gram, right = (h @ h.mT, targets[None]) if few_rows else (h.mT @ h, h.mT @ targets)
        solved = (np.linalg.solve(gram + ridge * np.eye(gram.shape[-1]), right) for ridge in ridges)
        return [h.mT @ v if few_rows else v for v in solved]

    def forecasts(self, states: np.ndarray, readout: np.ndarray) -> np.ndarray:
        """Each reservoir's forecast of the target's scores."""
        return self.y_scale.undo(self._expanded(states) @ readout)

    def forecast(self, states: np.ndarray, readout: np.ndarray) -> np.ndarray:
        """Their mean."""
        return self.y_scale.undo((self._expanded(states) @ readout).mean(0))

    def _expanded(self, states: np.ndarray) -> np.ndarray:
        return np.concatenate([states, states**2], -1) if self.quadratic else states
