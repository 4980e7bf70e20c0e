"""Means and spreads by season, and their removal from a block of times. NumPy in, NumPy out.

Moments are one array: (count, mean, sum of squared deviations) × season × cells. They are merged by the formula of
Chan, Golub and LeVeque, in float64, so a large mean costs no accuracy.
"""

import functools
from collections import defaultdict

import numpy as np

from pangeo_fi.features.fields import precision


def moments(seasons: np.ndarray, season: list[np.ndarray], *blocks: np.ndarray) -> np.ndarray:
    """The moments in each of `seasons` of some blocks, each with the `season` of its times."""
    result = np.zeros((3, len(seasons), *blocks[0].shape[1:]))
    by_season = defaultdict(list)
    for block, own in zip(blocks, season, strict=True):
        for these in _rows(own):
            by_season[own[these.start]].append(block[these])
    for at, which in enumerate(seasons):
        if which not in by_season:
            continue
        values = np.concatenate(by_season[which], dtype=np.float64)
        count, total, missing = np.float64(len(values)), values.sum(0), None
        if not np.isfinite(total).all():
            missing = ~np.isfinite(values)
            values[missing] = 0
            count, total = count - missing.sum(0), values.sum(0)
        mean = total / np.maximum(count, 1)
        values -= mean
        if missing is not None:
            values[missing] = 0
        result[0, at], result[1, at], result[2, at] = count, mean, np.einsum("t...,t...->...", values, values)
    return result


def merge(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The moments of two blocks of times together."""
    result = np.empty_like(first)
    for at in range(first.shape[1]):  # a season at a time stays in the cache
        (count, mean, squares), (more, their_mean, their_squares) = first[:, at], second[:, at]
        shift = their_mean - mean
        step = shift * more / np.maximum(count + more, 1)
        result[0, at], result[1, at] = count + more, mean + step
        result[2, at] = squares + their_squares + shift * step * count
    return result


def size(moments: np.ndarray, runs: int) -> np.ndarray:
    """The number of values and the sum of their squares, for each run. The first `runs` axes of the cells are runs."""
    count, mean, squares = moments
    over = (0, *range(1 + runs, count.ndim))
    return np.stack([part.sum(over, keepdims=True) for part in (count, count * mean**2 + squares)])


def scales(baseline: np.ndarray, own: np.ndarray | None, dtype: np.dtype, *sizes: np.ndarray) -> np.ndarray:
    """(mean, factor, offset) × season × cells, such that the anomaly is ``(value - mean) * factor - offset``.

    The offset holds what rounding the mean to `dtype` lost. Given the fields' `sizes`, the factor is one over
    the spread. Where the baseline has none the run's `own` serves (Ries et al. 2025, Sect. 3.1.1), and then zero.
    """
    count, mean, _ = baseline
    factor = np.ones(())
    if sizes:
        magnitude = functools.reduce(np.maximum, [np.sqrt(squares / np.maximum(n, 1)) for n, squares in sizes])
        spread = _spread(baseline, magnitude, dtype)
        if own is not None:
            spread = np.where(spread > 0, spread, _spread(own, magnitude, dtype))
        factor = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
    rounded = np.where(count > 0, mean, np.nan).astype(precision(dtype))
    return np.stack(np.broadcast_arrays(rounded, factor, (mean - rounded) * factor), dtype=rounded.dtype)


def _spread(moments: np.ndarray, magnitude: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The standard deviation, or zero where it is rounding noise: of the cell's own values, or of the field's."""
    count, mean, squares = moments
    spread, level = np.sqrt(squares / np.maximum(count - 1, 1)), np.abs(mean)
    noise = np.maximum(1.5 * np.finfo(precision(dtype)).eps * level, 1e-12 * magnitude)
    return spread * ((spread > noise) & (spread + level > 1e-7 * magnitude))


def remove(block: np.ndarray, season: np.ndarray, overwrite: bool, *scales: np.ndarray) -> np.ndarray:
    """The anomalies of a block, whose seasons count through `scales`. What is not finite counts as missing."""
    result = block if overwrite else np.empty(block.shape, scales[0].dtype)
    by_season = [one for part in scales for one in part.swapaxes(0, 1)]
    with np.errstate(invalid="ignore"):
        for these in _rows(season):
            mean, factor, offset = by_season[season[these.start]]
            out = np.subtract(block[these], mean, out=result[these])
            out *= factor
            out -= offset
    return result


def _rows(season: np.ndarray) -> list[slice]:
    """Slices that cover the times, each within one season: one for each step of a cycle, or else for each stretch."""
    cycle = len(np.unique(season))
    if (season[cycle:] == season[:-cycle]).all():
        return [slice(at, None, cycle) for at in range(cycle)]
    starts = [0, *np.flatnonzero(np.diff(season)) + 1]
    return [slice(start, stop) for start, stop in zip(starts, [*starts[1:], len(season)], strict=True)]
