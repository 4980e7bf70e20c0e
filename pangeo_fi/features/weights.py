"""The weights of a field's cells, as a plain array over its space dimensions."""

from typing import Literal

import numpy as np
import xarray as xr

from pangeo_fi.data.grid.axes import cell_area, space_dims
from pangeo_fi.data.grid.matching import at_cells_of
from pangeo_fi.errors import InputError

Weights = Literal["area"] | xr.DataArray | None


def cell_weights(field: xr.DataArray, weights: Weights) -> np.ndarray:
    """Weights of at most 1. Axes along which they do not vary have length 1, so that they are cheap to send."""
    space = space_dims(field)
    by_area = isinstance(weights, str) and weights == "area"
    if not (by_area or weights is None or isinstance(weights, xr.DataArray)):
        raise InputError(f"Weights are 'area', None or a DataArray, not {weights!r:.60}.")
    if weights is None or not space:
        return np.ones((1,) * len(space))
    if isinstance(weights, xr.DataArray):
        values = over_space(field, weights, "The array of weights")
    else:
        values = compact(cell_area(field).values)
    values = np.where(np.isnan(values), 0.0, values)
    if (values < 0).any() or not np.isfinite(values).all() or not values.any():
        raise InputError(
            f"The weights of {field.name or 'the field'} run from {values.min():g} to {values.max():g}. They must be "
            "finite, none below zero, and some above."
        )
    return values / values.max()


def over_space(field: xr.DataArray, other: xr.DataArray, what: str) -> np.ndarray:
    """The values of `other` over the field's space dimensions, in compact form. Errors call it `what`."""
    space = space_dims(field)
    if extra := [dim for dim in other.dims if dim not in space]:
        raise InputError(
            f"{what} has the dimension {extra[0]!r}, but the cells of {field.name or 'the field'} span {space}."
        )
    on_grid = at_cells_of(field, other, what).variable
    return compact(on_grid.set_dims(space).values)


def compact(values: np.ndarray) -> np.ndarray:
    """The same array under broadcasting, with every axis along which it is constant cut to length 1."""
    for axis in reversed(range(values.ndim)):
        first = values.take([0], axis)
        is_constant = bool((values == first).all())
        if not is_constant and values.dtype.kind == "f":  # computed areas differ by rounding
            is_constant = np.allclose(values, first, rtol=1e-13, atol=0)
        if is_constant:
            values = first
    return values


def reciprocal(values: np.ndarray) -> np.ndarray:
    """One over the values that are above zero, and zero for the others."""
    return np.divide(1, values, out=np.zeros(values.shape), where=values > 0)
