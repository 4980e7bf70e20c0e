"""Refusing pooled runs whose values show that they differ in units or in extent, whatever their attributes say."""

import math
from typing import NamedTuple

import numpy as np

from pangeo_fi.errors import InputError
from pangeo_fi.years.pooling.pool import Pool

_LEAST_SHARE_OF_CELLS = 0.75
_UNITS_APART = 10  # Models differ by less than this factor in size or in variability. Units differ by more in both.
_FILL_VALUE_RATIO = 1e10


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
        medians = []
        for values in self:
            known = values[~np.isnan(values)]
            medians.append(float(np.median(known)) if known.size else math.nan)
        return Typical(*medians)


def require_same_cells(pool: Pool, name: str, found: Measures, typical: Typical) -> None:
    """Raise for a run that never covers most of the cells that others do."""
    most_cells = np.fmax.reduce(found.cells, axis=1)
    runs = np.flatnonzero(most_cells < _LEAST_SHARE_OF_CELLS * typical.cells)
    if runs.size:
        raise InputError(
            f"{pool.describe(name, runs)} has values in only {most_cells[runs[0]]:.0f} cells, where "
            f"{typical.cells:.0f} are usual. The rest would count as unchanged and bias the year. Fit and predict on "
            "one region and mask."
        )


def require_same_scale(pool: Pool, name: str, found: Measures, typical: Typical) -> None:
    """Raise for undeclared fill values, and for a run that is in other units for much of its length."""
    _require_no_fill_values(pool, name, found)
    if not typical.change > 0:
        return
    relative_size = found.size / typical.size
    relative_change = found.change / typical.change
    too_large = np.minimum(relative_size, relative_change) > _UNITS_APART
    too_small = np.maximum(relative_size, relative_change) < 1 / _UNITS_APART
    in_fahrenheit = (relative_change > 1.4) & _is_near_in_fahrenheit(found.mean, typical.mean)
    odd = too_large | too_small | in_fahrenheit

    runs = np.flatnonzero(odd.sum(axis=1) > 0.3 * np.isfinite(relative_change).sum(axis=1))
    if runs.size:
        odd_size = np.median(found.size[runs[0], odd[runs[0]]])
        raise InputError(
            f"{pool.describe(name, runs)} seems to be in other units than the rest: its values are about "
            f"{odd_size:.3g} where {typical.size:.3g} is usual. Convert every model to the same units, or pass one "
            "Dataset for each with its own `units` attribute."
        )


def require_same_zero(pool: Pool, name: str, means: np.ndarray, origins: np.ndarray) -> None:
    """Raise where kelvin and °C are mixed in such a way that taking away the baseline would not mend it.

    `means(run, year)` are those of the fields, and `origins(run, 1)` what each run's change is counted from.
    """
    known = np.concatenate([means[~np.isnan(means)], origins[~np.isnan(origins)]])
    could_be_celsius = (known > -90) & (known < 60)
    could_be_kelvin = (known > 180) & (known < 340)
    if not (could_be_celsius | could_be_kelvin).all():
        return
    mixed = np.argwhere(np.abs(means - origins) > 120)
    if mixed.size:
        run, year = mixed[0].tolist()
        raise InputError(
            f"{pool.describe(name, [run])} seems to mix units, K and °C: its mean is {means[run, year]:.1f} in "
            f"{pool.years[year]}, against {origins[run, 0]:.1f} elsewhere. Convert all of it to the same units."
        )


def _require_no_fill_values(pool: Pool, name: str, found: Measures) -> None:
    largest_plausible = _FILL_VALUE_RATIO * (found.typical.change or math.inf)
    wild = np.argwhere(np.isinf(found.size) | (found.size > largest_plausible))
    if wild.size:
        run, year = wild[0].tolist()
        raise InputError(
            f"{pool.describe(name, [run])} has values near {found.size[run, year]:.0e} in {pool.years[year]}, "
            "which look like undeclared fill values. Set them to NaN, or open the files with `open_fields`."
        )


def _is_near_in_fahrenheit(means: np.ndarray, usual: float) -> np.ndarray:
    """Whether `means` are near what the `usual` temperature, in K or °C, would be in °F."""
    celsius = usual - 273.15 if usual > 180 else usual
    fahrenheit = 1.8 * celsius + 32
    tolerance = min(abs(fahrenheit - celsius) / 4, 12)
    return np.abs(means - fahrenheit) < tolerance
