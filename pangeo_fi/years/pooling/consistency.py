"""Refusing pooled runs whose values show that they differ in units or in extent, whatever their attributes say."""

import math
from typing import NamedTuple

import numpy as np

from pangeo_fi.errors import InputError
from pangeo_fi.years.pooling.pool import Pool

_COVERAGE = 0.75
_APART = 10  # Models differ by less than this factor in size or in variability. Units differ by more in both.


class Typical(NamedTuple):
    """Medians over the annual fields of a variable."""

    mean: float
    size: float
    """The root mean square."""
    change: float
    """The root mean square of the change from the year before."""
    cells: float
    """How many have a value."""


class Measures(NamedTuple):
    """Those of `Typical`, over `(run, year)`. They are NaN where there is no data."""

    mean: np.ndarray
    size: np.ndarray
    change: np.ndarray
    cells: np.ndarray

    @property
    def typical(self) -> Typical:
        found = (values[~np.isnan(values)] for values in self)
        return Typical(*(float(np.median(values)) if values.size else math.nan for values in found))


def require_same_cells(pool: Pool, name: str, found: Measures, typical: Typical) -> None:
    most = np.fmax.reduce(found.cells, axis=1)
    if (runs := np.flatnonzero(most < _COVERAGE * typical.cells)).size:
        raise InputError(
            f"{pool.describe(name, runs)} has values in only {most[runs[0]]:.0f} cells, where {typical.cells:.0f} are "
            "usual. The rest would count as unchanged and bias the year. Fit and predict on one region and mask."
        )


def require_same_scale(pool: Pool, name: str, found: Measures, typical: Typical) -> None:
    wild = np.isinf(found.size) | (found.size > 1e10 * (found.typical.change or math.inf))
    for run, year in np.argwhere(wild):
        raise InputError(
            f"{pool.describe(name, [run])} has values near {found.size[run, year]:.0e} in {pool.years[year]}, "
            "which look like undeclared fill values. Set them to NaN, or open the files with `open_fields`."
        )
    if not typical.change > 0:
        return
    size, change = found.size / typical.size, found.change / typical.change
    odd = (np.minimum(size, change) > _APART) | (np.maximum(size, change) < 1 / _APART)
    celsius = typical.mean - 273.15 * (typical.mean > 180)
    odd |= (change > 1.4) & (np.abs(found.mean - (1.8 * celsius + 32)) < min(np.abs(0.8 * celsius + 32) / 4, 12))  # °F
    if (runs := np.flatnonzero(odd.sum(axis=1) > 0.3 * np.isfinite(change).sum(axis=1))).size:
        raise InputError(
            f"{pool.describe(name, runs)} seems to be in other units than the rest: its values are about "
            f"{np.median(found.size[runs[0], odd[runs[0]]]):.3g} where {typical.size:.3g} is usual. Convert every "
            "model to the same units, or pass one Dataset for each with its own `units` attribute."
        )


def require_same_zero(pool: Pool, name: str, means: np.ndarray, origins: np.ndarray) -> None:
    """Raise where kelvin and °C are mixed in such a way that taking away the baseline would not mend it."""
    known = np.concatenate([values[~np.isnan(values)] for values in (means, origins)])
    if not ((np.abs(known + 15) < 75) | (np.abs(known - 260) < 80)).all():
        return  # these are not temperatures on Earth
    for run, year in np.argwhere(np.abs(means - origins) > 120):
        raise InputError(
            f"{pool.describe(name, [run])} seems to mix units, K and °C: its mean is {means[run, year]:.1f} in "
            f"{pool.years[year]}, against {origins[run, 0]:.1f} elsewhere. Convert all of it to the same units."
        )
