"""What a task does with one tile. NumPy in, NumPy out.

A tile is a list of matrices of times × cells, one below the other. Products see it *cleaned*: with each cell's mean
removed if it is to be centred, and missing values set to zero. That happens on panels small enough for the cache.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

Tile = list[np.ndarray]

_PANEL = 2**19  # values


class Survey(NamedTuple):
    """What one look at a strip shows."""

    number: np.ndarray
    """Of values, in each cell."""
    total: np.ndarray
    squares: np.ndarray
    present: np.ndarray
    """The number of cells with a value, at each time."""


class Cells(NamedTuple):
    """How to clean and weigh the cells of a strip, and the precision of products."""

    weight: np.ndarray
    valid: np.ndarray
    """Whether a cell has a value at any time. The weight is zero where it has not."""
    complete: np.ndarray
    """Whether it has one at every time."""
    mean: np.ndarray | None
    dtype: Any


def survey(tile: Tile, dtype: Any, sum_dtype: Any) -> Survey:
    rows, width = sum(map(len, tile)), tile[0].shape[1]
    found = Survey(np.full(width, rows), np.empty(width), np.empty(width), np.full(rows, width))
    for cells in spans(width, rows):
        values = _joined(tile, cells, dtype)
        with np.errstate(over="ignore", invalid="ignore"):
            squares = np.einsum("tc,tc->c", values, values)
        if not np.isfinite(squares).all():
            missing = ~np.isfinite(values)
            values = np.where(missing, 0, values)
            squares = np.einsum("tc,tc->c", values, values)
            found.number[cells] -= missing.sum(0)
            found.present[:] -= missing.sum(1)
        found.total[cells], found.squares[cells] = values.sum(0, dtype=sum_dtype), squares
    return found


def then(first: Survey, later: Survey) -> Survey:
    """The survey of two bands, one below the other."""
    present = np.concatenate([first.present, later.present])
    return Survey(first.number + later.number, first.total + later.total, first.squares + later.squares, present)


def spans(width: int, rows: int, least: int = 256) -> list[slice]:
    """The columns of each panel."""
    step = max(_PANEL // rows, least)
    return [slice(start, min(start + step, width)) for start in range(0, width, step)]


def cleaned(tile: Tile, cells: Cells, which: slice | np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Some columns of the tile, not to be written to, and where values are missing in them, if anywhere."""
    values = _joined(tile, which, cells.dtype)
    if cells.mean is not None:
        values = values - cells.mean[which]
    if cells.complete[which].all():
        return values, None
    missing = ~np.isfinite(values)
    return np.where(missing, 0, values), missing


def _joined(tile: Tile, which: slice | np.ndarray, dtype: Any) -> np.ndarray:
    if len(tile) == 1:
        return tile[0][:, which].astype(dtype, copy=False)
    return np.concatenate([piece[:, which] for piece in tile], dtype=dtype)


def _panels(tile: Tile, cells: Cells, least: int = 256) -> Iterator[tuple[slice, np.ndarray]]:
    for which in spans(tile[0].shape[1], sum(map(len, tile)), least):
        yield which, cleaned(tile, cells, which)[0]


def gram(tile: Tile, cells: Cells) -> np.ndarray:
    """``X diag(w) X'``, summed in float64."""
    rows = sum(map(len, tile))
    root, total = np.sqrt(cells.weight).astype(cells.dtype), np.zeros((rows, rows))
    narrow = spans(tile[0].shape[1], rows, least=1)[0].stop
    for wide in spans(tile[0].shape[1], rows, least=4 * rows):  # a narrower panel costs less than adding its product
        panel = np.empty((rows, wide.stop - wide.start), cells.dtype)
        for start in range(0, panel.shape[1], step := max(narrow, 256)):
            which = slice(wide.start + start, min(wide.start + start + step, wide.stop))
            np.multiply(cleaned(tile, cells, which)[0], root[which], out=panel[:, start : start + step])
        with np.errstate(over="ignore", invalid="ignore"):  # the caller tries again in float64
            total += panel @ panel.T
    return total


def loadings(tile: Tile, cells: Cells, vectors: np.ndarray, rows: slice) -> np.ndarray:
    """``vectors' X``, for the rows of `vectors` that the tile has."""
    left = np.ascontiguousarray(vectors[rows].T, cells.dtype)
    result = np.empty((len(left), tile[0].shape[1]), cells.dtype)
    for which, panel in _panels(tile, cells):
        np.matmul(left, panel, out=result[:, which])
    return result


def scores(tile: Tile, cells: Cells, loadings: np.ndarray) -> np.ndarray:
    """``X diag(w) loadings'``, summed in float64."""
    weight, total = cells.weight.astype(cells.dtype), np.zeros((sum(map(len, tile)), len(loadings)))
    for which, panel in _panels(tile, cells, least=max(256, 4 * len(loadings))):
        total += panel @ (loadings[:, which] * weight[which]).T
    return total


def apply(tile: Tile, cells: Cells, vectors: np.ndarray) -> np.ndarray:
    """`scores` of `loadings`, for a tile that has all the times, while each panel is still in the cache."""
    left, weight, total = np.ascontiguousarray(vectors.T), cells.weight.astype(cells.dtype), np.zeros(vectors.shape)
    for which, panel in _panels(tile, cells, least=max(512, 4 * len(left))):
        total += panel @ ((left @ panel) * weight[which]).T
    return total


def energy(tile: Tile, cells: Cells, survey: Survey, share: float) -> float:
    """The weighted sum of squares. Where no mean is removed the survey of the strip has it, and this is its `share`."""
    if cells.mean is None:
        return share * (survey.squares @ cells.weight)
    return sum(np.einsum("tc,tc->c", panel, panel) @ cells.weight[which] for which, panel in _panels(tile, cells))
