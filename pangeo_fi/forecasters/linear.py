"""A ridge autoregression: the plain forecaster that a network has to beat."""

import math
from typing import ClassVar

import numpy as np
from pydantic import PositiveFloat

from pangeo_fi.forecasters.base import Forecaster
from pangeo_fi.forecasters.lags import Lags
from pangeo_fi.forecasters.ridge import RidgeReadout, leave_one_out


class Linear(Forecaster):
    """A ridge regression of the target's scores on the inputs' lagged scores. It goes wherever an `ESN` does."""

    kind: ClassVar[str] = "linear"

    ridge: PositiveFloat | None = None
    """The penalty. By default each run takes the one with the least leave-one-out error on its training times."""

    def readout(self, x: np.ndarray, y: np.ndarray) -> RidgeReadout:
        if self.ridge is not None:
            return RidgeReadout(self.ridge, intercept=True)
        design = Lags(self.lags, self.lag_step).design(x)
        penalties, residuals = leave_one_out(design, y, np.logspace(-6, 2, 17))
        best = np.square(residuals).sum(axis=(1, 2)).argmin()
        # Rounded to half a decade, it is often the same for several leads, which can then share their refits.
        return RidgeReadout(10 ** (round(2 * math.log10(penalties[best])) / 2), intercept=True)
