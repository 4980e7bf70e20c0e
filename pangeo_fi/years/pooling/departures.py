"""One variable of a pool as the network takes it: checked, less each run's baseline, and as scores on shared EOFs."""

import dataclasses
import math

import numpy as np
import xarray as xr

from pangeo_fi.errors import InputError
from pangeo_fi.features.eofs import TOLERANCE
from pangeo_fi.years.pooling.baselines import Baselines
from pangeo_fi.years.pooling.consistency import Typical, require_same_cells, require_same_scale, require_same_zero
from pangeo_fi.years.pooling.pool import Pool
from pangeo_fi.years.pooling.survey import PooledField, read_once
from pangeo_fi.years.settings import YearNetwork

_FEWEST_SAMPLED_YEARS = 10
_SAMPLED_TOLERANCE = 1e-3  # EOFs of a sample of the years are not worth finding more closely


@dataclasses.dataclass(frozen=True)
class Departures:
    """A variable that has been read, and what each run's change is counted from."""

    read: PooledField
    baselines: Baselines | None
    """None where the network takes raw fields."""
    origins: np.ndarray | None
    """The mean field that is taken from each run, over `(run, *space)`."""

    @property
    def present(self) -> np.ndarray:
        """Whether there is a field, over `(run, year)`."""
        return np.isfinite(self.read.measures.mean)

    def scores(self, eofs: xr.Dataset) -> np.ndarray:
        """The scores `(run, year, mode)`, before any run is aligned."""
        return self.read.scores(self.origins, eofs)

    def eofs(self, runs: np.ndarray, network: YearNetwork) -> xr.Dataset:
        """One set of EOFs for the `runs` at those positions. Of a large field, every n-th year is enough."""
        field = self.read.field
        present = self.present[runs]
        years = np.flatnonzero(present.any(axis=0))
        most_samples = max(network.eof_samples or math.inf, 4 * network.most_modes)
        stride = 1
        if math.prod(field.shape[2:]) > most_samples:
            stride = min(math.ceil(present.sum() / most_samples), len(years) // _FEWEST_SAMPLED_YEARS or 1)
        first = years[0] + np.ptp(years) % stride  # so that the last year, which has changed most, is taken
        sampled = slice(first, years[-1] + 1, stride)

        tolerance = TOLERANCE if stride == 1 else _SAMPLED_TOLERANCE
        eofs = self.read.eofs(self.origins, runs, sampled, network.most_modes, network.eof_weights, tolerance)
        if not eofs["singular_values"].any():
            raise InputError(f"{field.name} never changes, so it cannot tell the year. Leave it out of `variables`.")
        return eofs


def read_departures(
    pool: Pool,
    name: str,
    baseline: np.ndarray | None,
    training_years: np.ndarray,
    expected: Typical | None = None,
) -> Departures:
    """Read a variable once, and raise unless its runs are like each other, or like the `expected` ones.

    `baseline` lists the years of the baseline that are among the `training_years`, and is None for raw fields.
    """
    read = read_once(pool, name)
    measures = read.measures
    present = np.isfinite(measures.mean)
    expected = expected or measures.typical
    require_same_cells(pool, name, measures, expected)
    require_same_scale(pool, name, measures, expected)
    if baseline is None:
        require_same_zero(pool, name, measures.mean, np.full((len(present), 1), expected.mean))
        return Departures(read, None, None)

    baselines = Baselines.choose(pool, name, present & np.isin(pool.years, training_years), baseline)
    reference_means = np.ma.array(measures.mean, mask=~baselines.reference).mean(axis=1, keepdims=True)
    require_same_zero(pool, name, measures.mean, baselines.borrowed(reference_means.filled(np.nan)))
    return Departures(read, baselines, baselines.borrowed(read.means(baselines.reference)))
