"""The products of one slab that an SVD adds up. NumPy in, NumPy out.

A slab is a matrix X of times × cells, with a weight w for each cell. Products see it *cleaned*: with missing values set
to zero, and each cell's mean removed if it is to be centred. That is done to a few cells at a time, which then go
through all of a pass's products while they are in the processor's cache.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pangeo_fi.features.slabs.layout import Box
from pangeo_fi.features.slabs.passes import Slab

_CACHED_VALUES = 2**19


class Totals(NamedTuple):
    """Sums over the cells that have a value at some time."""

    cells: int
    weight: float
    area: float
    missing: int
    """Values that are missing in those cells."""
    squares: float
    """Weighted, of the values as they came."""
    mean_squares: float
    """The part of `squares` that each cell's mean accounts for."""
    cleaned_squares: float
    """Weighted, of the values as the products see them."""
    positive: int
    """Cells whose mean is above zero."""
    present: np.ndarray
    """Cells with a value, at each time."""
    covered: np.ndarray
    """Their area."""
    area_sum: np.ndarray
    """The sum of their values times their areas."""


class WeightedSlab(NamedTuple):
    """A slab, with how to clean and weigh each of its cells."""

    values: np.ndarray
    """Over (time, cell). Products use the first `times`."""
    box: Box
    times: int
    dtype: Any
    """The precision of the products."""
    weight: np.ndarray
    valid: np.ndarray
    """Whether a cell has a value at any time. The weight is zero where it has not."""
    complete: np.ndarray
    """Whether it has one at every time."""
    mean: np.ndarray | None
    totals: Totals
    mean_is_slight: bool = False
    """Whether the slab is complete, and its own mean is too small to cost a product any accuracy."""

    def cleaned(self, cells: slice | np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Some columns, not to be written to, and where values are missing in them, if anywhere."""
        values = self.values[: self.times, cells].astype(self.dtype, copy=False)
        if self.mean is not None:
            values = values - self.mean[cells]
        if self.complete[cells].all():
            return values, None
        missing = ~np.isfinite(values)
        return np.where(missing, 0, values), missing

    def pieces(self, least: int = 256) -> Iterator[tuple[slice, np.ndarray]]:
        """The cleaned columns, at least so many at a time."""
        for cells in column_spans(len(self.weight), self.times, least):
            yield cells, self.cleaned(cells)[0]


def column_spans(columns: int, rows: int, least: int = 256) -> list[slice]:
    """Ranges of columns that fit the cache, unless that would leave fewer than `least` in each."""
    step = max(_CACHED_VALUES // rows, least)
    return [slice(start, min(start + step, columns)) for start in range(0, columns, step)]


@np.errstate(over="ignore", invalid="ignore")  # where float32 overflows, the caller tries again in float64
def weigh(
    slab: Slab | WeightedSlab, weights: np.ndarray, areas: np.ndarray, center: bool | np.ndarray, times: int, dtype: Any
) -> WeightedSlab:
    """Look once at the first `times` of a slab. `center` is whether to remove each cell's mean, or the means."""
    values = slab.values.reshape(len(slab.values), -1)
    columns = values.shape[1]
    area = slab.box.take(areas)
    count, total, squares = np.full(columns, times), np.empty(columns), np.empty(columns)
    present, covered, area_sum = np.full(times, columns), np.zeros(times), np.zeros(times)
    for cells in column_spans(columns, times):
        part = values[:times, cells].astype(dtype, copy=False)
        squares[cells] = np.einsum("tc,tc->c", part, part)
        if np.isfinite(squares[cells]).all():
            covered += area[cells].sum()
        else:
            known = np.isfinite(part)
            part = np.where(known, part, 0)
            squares[cells] = np.einsum("tc,tc->c", part, part)
            count[cells] = known.sum(axis=0)
            present -= known.shape[1] - known.sum(axis=1)
            covered += known @ area[cells]
        total[cells] = np.ones(times, dtype) @ part
        area_sum += part @ area[cells].astype(dtype)

    valid = count > 0
    weight = slab.box.take(weights) * valid
    mean_squares = total**2 / np.maximum(count, 1)
    totals = Totals(
        cells=int(valid.sum()),
        weight=weight.sum(),
        area=area @ valid,
        missing=int(times * valid.sum() - count.sum()),
        squares=squares @ weight,
        mean_squares=mean_squares @ weight,
        cleaned_squares=squares @ weight,
        positive=int((total > 0).sum()),
        present=present,
        covered=covered,
        area_sum=area_sum,
    )
    weighted = WeightedSlab(values, slab.box, times, dtype, weight, valid, count == times, None, totals)
    if isinstance(center, np.ndarray):
        return weighted._replace(mean=np.nan_to_num(slab.box.take(center)).astype(dtype))
    is_centred = (mean_squares <= np.finfo(dtype).eps ** 2 * squares).all() and np.isfinite(squares).all()
    if not center or is_centred:
        return weighted
    is_slight = weighted.complete.all() and totals.mean_squares < totals.squares / 4
    return _centred(weighted, count)._replace(mean_is_slight=bool(is_slight))


def _centred(slab: WeightedSlab, count: np.ndarray) -> WeightedSlab:
    total = np.concatenate([part.sum(axis=0, dtype=float) for _, part in slab.pieces()])
    slab = slab._replace(mean=(total / np.maximum(count, 1)).astype(slab.dtype))
    squares = sum(np.einsum("tc,tc->c", part, part) @ slab.weight[cells] for cells, part in slab.pieces())
    return slab._replace(totals=slab.totals._replace(cleaned_squares=squares))


@np.errstate(over="ignore", invalid="ignore")
def gram(slab: WeightedSlab) -> np.ndarray:
    """``X diag(w) X'``, summed in float64."""
    root = np.sqrt(slab.weight).astype(slab.dtype)
    total = np.zeros((slab.times, slab.times))
    for cells, part in slab.pieces(least=4 * slab.times):  # fewer columns would cost less than adding their product
        weighted = part * root[cells]
        total += weighted @ weighted.T
    return total


@np.errstate(over="ignore", invalid="ignore")
def gram_times(slab: WeightedSlab, vectors: np.ndarray) -> np.ndarray:
    """``X diag(w) X' vectors``, without the Gram matrix."""
    if slab.mean_is_slight:  # centring the few vectors comes to the same as centring every cell
        product = gram_times(slab._replace(mean=None, mean_is_slight=False), vectors - vectors.mean(axis=0))
        return product - product.mean(axis=0)
    left = np.ascontiguousarray(vectors.T, slab.dtype)
    weight = slab.weight.astype(slab.dtype)
    total = np.zeros(vectors.shape)
    for cells, part in slab.pieces(least=max(512, 4 * len(left))):
        weighted_loadings = (left @ part) * weight[cells]
        total += part @ weighted_loadings.T
    return total


def loadings(slab: WeightedSlab, vectors: np.ndarray) -> np.ndarray:
    """``vectors' X``."""
    left = np.ascontiguousarray(vectors.T, slab.dtype)
    result = np.empty((len(left), len(slab.weight)), slab.dtype)
    for cells, part in slab.pieces():
        np.matmul(left, part, out=result[:, cells])
    return result


def scores(slab: WeightedSlab, loadings: np.ndarray) -> np.ndarray:
    """``X diag(w) loadings'``, summed in float64."""
    weight = slab.weight.astype(slab.dtype)
    total = np.zeros((slab.times, len(loadings)))
    for cells, part in slab.pieces(least=max(256, 4 * len(loadings))):
        total += part @ (loadings[:, cells] * weight[cells]).T
    return total
