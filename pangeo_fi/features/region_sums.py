"""The few sums per region from which the error of any forecast follows, made in one pass over the target.

With A the weights of a region's cells that have a value at a time, and Φ the loadings, a forecast ŷ has
``err² = (z'Az - 2ŷ'(Φ'Az) + ŷ'(Φ'AΦ)ŷ) / 1'A1``. A last row of ones in Φ gives the regions' means as well.
"""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from pangeo_fi.features.regions import OUTSIDE, Partition
from pangeo_fi.features.slabs.passes import add
from pangeo_fi.features.svd.matrix import Matrix
from pangeo_fi.features.svd.products import WeightedSlab, column_spans


class _OneRegion(NamedTuple):
    weight: np.ndarray | float
    """1'A1, at each time or for all."""
    square: np.ndarray
    """z'Az, at each time."""
    cross: np.ndarray
    """Φ'Az, at each time."""
    gram: np.ndarray
    """Φ'AΦ, as if no value were missing."""
    holes: dict[int, np.ndarray]
    """For each time with missing values, their part of `gram`."""


class RegionSums(NamedTuple):
    """The statistic that gives `weight`, `square` and `cross` by time and region, and `gram` by region.

    Where a region lacks values at a time, a `hole_gram` is what `gram` must lose.

    Attributes:
        partitions: The regions.
        regions: How many there are.
        modes: Whether Φ holds the loadings. Otherwise it is only the row of ones.
        lead: Also give `persistence(time)`, the mean squared change over that many steps, under the weights of the
            first partition. Several leads give `persistence(lead, time)`.
    """

    partitions: list[Partition]
    regions: int
    modes: bool = True
    lead: int | tuple[int, ...] | None = None

    def of_slab(self, slab: WeightedSlab, loadings: np.ndarray) -> tuple[dict[int, _OneRegion], np.ndarray]:
        ones = np.ones((1, len(slab.valid)), slab.dtype)
        terms = np.vstack([loadings, ones]) if self.modes else ones
        by_region: dict[int, _OneRegion] = {}
        for partition in self.partitions:
            for region, sums in _sums_by_region(slab, terms, partition):
                by_region[region] = add(by_region[region], sums) if region in by_region else sums
        leads = np.ravel(self.lead or []).astype(int)
        return by_region, _squared_changes(slab, slab.box.take(self.partitions[0].weight), leads)

    def finish(self, total: tuple[dict[int, _OneRegion], np.ndarray], matrix: Matrix, factor: np.ndarray) -> xr.Dataset:
        by_region, (squared_change, changed_weight) = total
        factor = np.append(factor if self.modes else [], 1)
        both_factors = np.outer(factor, factor)
        weight, square = np.zeros((2, matrix.times, self.regions))
        cross = np.zeros((matrix.times, self.regions, len(factor)), matrix.dtype)  # by far the largest
        gram = np.zeros((self.regions, *both_factors.shape))
        holes = {}
        while by_region:  # each is let go once it is copied
            region, sums = by_region.popitem()
            weight[:, region], square[:, region] = sums.weight, sums.square
            cross[:, region], gram[region] = sums.cross * factor, sums.gram * both_factors
            holes.update({(time, region): lost * both_factors for time, lost in sums.holes.items()})

        hole_time, hole_region = np.array(list(holes), int).reshape(-1, 2).T
        result: dict[str, Any] = {
            "weight": (("time", "region"), weight),
            "square": (("time", "region"), square),
            "cross": (("time", "region", "term"), cross),
            "gram": (("region", "term", "other_term"), gram),
            "hole_time": ("hole", hole_time),
            "hole_region": ("hole", hole_region),
            "hole_gram": (("hole", "term", "other_term"), np.reshape(list(holes.values()), (-1, *both_factors.shape))),
        }
        if self.lead:
            persistence = squared_change / np.where(changed_weight > 0, changed_weight, np.nan)
            result["persistence"] = (("lead", "time"), persistence) if np.ndim(self.lead) else ("time", persistence[0])
        return xr.Dataset(result)


def _sums_by_region(slab: WeightedSlab, terms: np.ndarray, partition: Partition) -> Iterator[tuple[int, _OneRegion]]:
    """The sums of the slab's cells in each region. A region with many cells comes in several parts."""
    number = slab.box.take(partition.number)
    weights = slab.box.take(partition.weight).astype(slab.dtype)
    inside = np.flatnonzero((number != OUTSIDE) & slab.valid)
    by_region = inside[np.argsort(number[inside], kind="stable")]
    for span in column_spans(len(by_region), slab.times):
        cells: Any = by_region[span]
        if (np.diff(cells) == 1).all():  # a slice spares a copy
            cells = slice(cells[0], cells[-1] + 1)
        values, missing = slab.cleaned(cells)
        region, weight, own_terms = number[cells], weights[cells], terms[:, cells]
        starts = [0, *np.flatnonzero(np.diff(region)) + 1, len(region)]
        for part in itertools.starmap(slice, itertools.pairwise(starts)):
            absent = None if missing is None else missing[:, part]
            yield int(region[part.start]), _sums(values[:, part], absent, weight[part], own_terms[:, part])


def _sums(values: np.ndarray, missing: np.ndarray | None, weight: np.ndarray, terms: np.ndarray) -> _OneRegion:
    weighted_terms = terms * weight
    holes = {}
    if missing is not None:
        for time in np.flatnonzero(missing.any(axis=1)).tolist():
            lost = missing[time]
            holes[time] = weighted_terms[:, lost].astype(float) @ terms[:, lost].T
    return _OneRegion(
        weight=float(weight.sum()) if missing is None else (~missing @ weight).astype(float),
        square=(np.square(values) @ weight).astype(float),
        cross=values @ weighted_terms.T,
        gram=(weighted_terms @ terms.T).astype(float),
        holes=holes,
    )


def _squared_changes(slab: WeightedSlab, weights: np.ndarray, leads: np.ndarray) -> np.ndarray:
    """Over (lead, time): the weighted sum of the squared changes since `lead` steps before, and that of the weights."""
    total = np.zeros((2, len(leads), slab.times))
    if not len(leads):
        return total
    for cells in column_spans(len(weights), slab.times):
        values, missing = slab.cleaned(cells)
        weight = weights[cells].astype(slab.dtype)
        for number, lead in enumerate(leads):
            change = values[lead:] - values[:-lead]
            change *= change
            if missing is None:
                total[1, number, lead:] += weight.sum()
            else:
                known_twice = ~(missing[lead:] | missing[:-lead])
                change *= known_twice
                total[1, number, lead:] += known_twice @ weight
            total[0, number, lead:] += change @ weight
    return total
