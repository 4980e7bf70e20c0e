"""The few sums per region from which the error of any forecast follows, made in one pass over the target.

With A the weights of a region's cells that have a value at a time, and Φ the loadings, a forecast ŷ has
``err² = (z'Az - 2ŷ'(Φ'Az) + ŷ'(Φ'AΦ)ŷ) / 1'A1``. A last row of ones in Φ gives the regions' means as well.
"""

import bisect
import itertools
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from dask.task_spec import TaskRef

from pangeo_fi.features import panels
from pangeo_fi.features.matrix import Matrix
from pangeo_fi.features.regions import OUTSIDE, Partition
from pangeo_fi.features.tiles import Strip

Sums = dict[tuple[Any, ...], np.ndarray]
"""Only the regions that a tile touches, by (kind, region) or ("hole", region, time)."""


class RegionSums(NamedTuple):
    """The extra that gives `weight`, `square` and `cross` by time and region, and `gram` by region.

    Where a region lacks values at a time, a `hole_gram` is what `gram` must lose. With a `lead`, `persistence` is the
    mean squared change over that many steps, under the weights of the first partition.
    """

    partitions: list[Partition]
    regions: int
    modes: bool = True
    lead: int | None = None

    def tasks(self, matrix: Matrix, loadings: list[TaskRef]) -> list[TaskRef]:
        tiles, graph, shared = matrix.tiles, matrix.graph, matrix.graph.constant(self.partitions)
        rows = loadings if self.modes else itertools.repeat(None)
        by_strip = list(zip(tiles.strips, matrix.cells, rows, strict=False))
        refs = [
            graph.total((tiles.task(_region_sums, band, s, cells, phi, s, shared) for s, cells, phi in by_strip), _add)
            for band in tiles.bands
        ]
        if not self.lead:
            return refs
        for band in tiles.bands:
            rows_here = tiles.rows(band)
            earlier = range(max(bisect.bisect_right(tiles.starts, rows_here.start - self.lead) - 1, 0), band.stop)
            count = rows_here.stop - max(rows_here.start, self.lead)
            parts = (tiles.task(_changes, earlier, s, cells, s, shared, self.lead, count) for s, cells, _ in by_strip)
            refs.append(graph.total(parts))
        return refs

    def finish(self, matrix: Matrix, values: list[Any], factor: np.ndarray) -> xr.Dataset:
        tiles = matrix.tiles
        factor = np.append(factor if self.modes else [], 1)
        table = np.zeros((tiles.shape[0], self.regions, len(factor) + 2))
        gram, holes = np.zeros((self.regions, len(factor), len(factor))), {}
        for band, sums in zip(tiles.bands, values, strict=False):
            for (kind, region, *time), value in sums.items():
                if kind == "table":
                    table[tiles.rows(band), region] = value
                elif kind == "gram":
                    gram[region] = value
                else:
                    holes[tiles.rows(band).start + time[0], region] = value
        table[..., :-2] *= factor
        where, both = np.array(list(holes), int).reshape(-1, 2), np.outer(factor, factor)
        result = {
            "weight": (("time", "region"), table[..., -2]),
            "square": (("time", "region"), table[..., -1]),
            "cross": (("time", "region", "term"), table[..., :-2]),
            "gram": (("region", "term", "other_term"), gram * both),
            "hole_time": ("hole", where[:, 0]),
            "hole_region": ("hole", where[:, 1]),
            "hole_gram": (("hole", "term", "other_term"), np.reshape(list(holes.values()), (-1, *both.shape)) * both),
        }
        if self.lead:
            square, weight = np.concatenate([np.zeros((2, self.lead)), *values[len(tiles.bands) :]], axis=1)
            result["persistence"] = ("time", square / np.where(weight > 0, weight, np.nan))
        return xr.Dataset(result)


def _region_sums(
    tile: panels.Tile, cells: panels.Cells, loadings: np.ndarray | None, strip: Strip, partitions: list[Partition]
) -> Sums:
    sums: Sums = {}
    times, ones = sum(map(len, tile)), np.ones((1, len(cells.valid)), cells.dtype)
    terms = ones if loadings is None else np.vstack([loadings, ones])
    for partition in partitions:
        number, weight = strip.take(partition.number), strip.take(partition.weight).astype(cells.dtype)
        order = np.flatnonzero((number != OUTSIDE) & cells.valid)
        order = order[np.argsort(number[order], kind="stable")]
        for span in panels.spans(len(order), times):
            which: Any = order[span]
            which = slice(which[0], which[-1] + 1) if (np.diff(which) == 1).all() else which
            values, missing = panels.cleaned(tile, cells, which)
            phi, w, region = terms[:, which], weight[which], number[which]
            weighted, squares = phi * w, np.square(values)
            for start, stop in itertools.pairwise([0, *np.flatnonzero(np.diff(region)) + 1, len(region)]):
                part, name = slice(start, stop), int(region[start])
                table = np.empty((times, len(terms) + 2))
                table[:, :-2], table[:, -1] = values[:, part] @ weighted[:, part].T, squares[:, part] @ w[part]
                table[:, -2] = w[part].sum() if missing is None else ~missing[:, part] @ w[part]
                found: Sums = {
                    ("table", name): table,
                    ("gram", name): (weighted[:, part] @ phi[:, part].T).astype(float),
                }
                if missing is not None:
                    for time in np.flatnonzero(missing[:, part].any(1)).tolist():
                        lost = start + np.flatnonzero(missing[time, part])
                        found["hole", name, time] = weighted[:, lost].astype(float) @ phi[:, lost].T
                sums.update({key: sums[key] + value if key in sums else value for key, value in found.items()})
    return sums


def _add(first: Sums, second: Sums) -> Sums:
    return first | {key: first[key] + value if key in first else value for key, value in second.items()}


def _changes(
    tile: panels.Tile, cells: panels.Cells, strip: Strip, partitions: list[Partition], lead: int, count: int
) -> np.ndarray:
    """For the last `count` times, the weighted sum of squared changes over `lead` steps, and the sum of the weights."""
    weight, times = strip.take(partitions[0].weight).astype(cells.dtype), sum(map(len, tile))
    total = np.zeros((2, max(count, 0)))
    now, before = slice(times - count, times), slice(times - count - lead, times - lead)
    for which in panels.spans(len(weight), times) if count > 0 else ():
        values, missing = panels.cleaned(tile, cells, which)
        change = np.subtract(values[now], values[before])
        change *= change
        if missing is None:
            total[1] += weight[which].sum()
        else:
            change *= (both := ~(missing[now] | missing[before]))
            total[1] += both @ weight[which]
        total[0] += change @ weight[which]
    return total
