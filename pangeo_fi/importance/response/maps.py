"""The response in every cell, and its interval, as lazy arrays."""

import math
from collections.abc import Sequence

import dask.array
import numpy as np
import xarray as xr

from pangeo_fi.data.grid.axes import space_dims
from pangeo_fi.features.fields import coords_over

MAPS = ("response_map", "lower_map", "upper_map")

_CHUNK_VALUES = 2**22


def response_maps(
    runs: xr.Dataset, loadings: Sequence[np.ndarray | None], target: xr.DataArray, area: np.ndarray
) -> xr.Dataset:
    """The fields that the response's scores stand for, over (*runs, time, *space).

    The area mean has an equation of its own, which is more exact than the sum of the modes. So a map is that mean, plus
    each mode's pattern about its own mean. The interval takes the errors of these terms to be independent.

    Args:
        runs: The `scores` and their `half_width` by mode, and the `response`, `lower` and `upper` by area.
        loadings: For each run, over (mode, cell), or None if it is absent. Members hold the very same array.
        target: It gives the grid.
        area: The weights of its cells.
    """
    space = space_dims(target)
    shape = tuple(target.sizes[dim] for dim in space)
    cells = math.prod(shape)
    weights = np.broadcast_to(area, shape).ravel()
    whole = runs.isel(area=0)

    patterns = {}
    for own in loadings:
        if id(own) not in patterns:
            patterns[id(own)] = _patterns(np.full((1, cells), np.nan) if own is None else own, weights)

    def summed(of_mean: xr.DataArray, of_modes: xr.DataArray, power: int) -> xr.DataArray:
        terms = np.concatenate([of_mean.values[..., None], of_modes.values], axis=-1) ** power
        fields = []
        for own, amplitudes in zip(loadings, terms.reshape(len(loadings), *terms.shape[-2:]), strict=True):
            own_patterns = patterns[id(own)] ** power
            amplitudes = amplitudes[:, : own_patterns.shape[0]].astype(own_patterns.dtype)
            in_chunks = dask.array.from_array(amplitudes, chunks=(max(_CHUNK_VALUES // cells, 1), -1))
            fields.append((in_chunks @ own_patterns).reshape(-1, *shape))
        stacked = dask.array.stack(fields).reshape(*of_mean.shape, *shape)
        return xr.DataArray(stacked, coords_over(target, space), (*of_mean.dims, *space))

    response = summed(whole["response"], whole["scores"], power=1)
    half_width = summed((whole["upper"] - whole["lower"]) / 2, whole["half_width"], power=2) ** 0.5
    return xr.Dataset(dict(zip(MAPS, [response, response - half_width, response + half_width], strict=True)))


def _patterns(loadings: np.ndarray, weights: np.ndarray) -> dask.array.Array:
    """A uniform pattern, then the loadings less their area means."""
    valid = np.isfinite(loadings[0])
    means = loadings[:, valid] @ weights[valid] / (weights[valid].sum() or 1)
    patterns = np.vstack([np.where(valid, 1, np.nan), loadings - means[:, None]])
    return dask.array.from_array(patterns.astype(loadings.dtype), chunks=-1)
