"""Regions as weights over a field's cells. The globe, latitude bands, boxes and masks all take this one form."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from pangeo_fi.data.grid.axes import latitude, longitude, space_dims
from pangeo_fi.data.storage.redaction import redact
from pangeo_fi.errors import InputError, unknown
from pangeo_fi.features.weights import compact, over_space

OUTSIDE = -1


class Partition(NamedTuple):
    """Regions that do not overlap: the number of each cell's region and its weight there, in compact form."""

    number: np.ndarray
    weight: np.ndarray


class Regions(NamedTuple):
    partitions: list[Partition]
    labels: list[Any]
    chosen: bool = False
    """Whether the user named each one, so that an empty one is a mistake."""

    def __add__(self, more: Regions) -> Regions:  # type: ignore[override]
        shifted = [Partition(np.where(n == OUTSIDE, n, n + len(self.labels)), weight) for n, weight in more.partitions]
        return Regions(self.partitions + shifted, self.labels + more.labels)


def everywhere(weights: np.ndarray) -> Partition:
    return Partition(np.zeros((1,) * weights.ndim, int), weights)


def latitudes(field: xr.DataArray, weights: np.ndarray) -> Regions:
    """Regions that hold every cell once: rows of the grid, or bins of latitude, or one region labelled None."""
    lat, lon = latitude(field), longitude(field)
    if lat is None or "region" in field.dims or not set(lat.dims) <= set(space_dims(field)):
        return Regions([everywhere(weights)], [None])
    if lat.ndim == 1 and (lon is None or lon.dims != lat.dims):
        rows = xr.Variable(lat.dims, np.arange(lat.size)).set_dims(space_dims(field)).values
        return Regions([Partition(rows, weights)], list(lat.values))
    span = float(lat.max() - lat.min())
    width = next((width for width in (1, 2, 5, 10) if span / width <= np.sqrt(lat.size) / 2), 30)
    used, number = _bins(field, width)
    return Regions([Partition(number, weights)], list((used + 0.5) * width - 90))


def _bins(field: xr.DataArray, width: float) -> tuple[np.ndarray, np.ndarray]:
    """The bands of latitude that hold cells, counted from the South Pole, and which of them holds each cell."""
    lat = np.nan_to_num(_position(field, "lat"))
    band = np.clip(np.floor((lat + 90) / width + 1e-6), 0, np.ceil(180 / width) - 1).astype(int)
    used, number = np.unique(band, return_inverse=True)
    return used, compact(number.reshape(band.shape))


def named(field: xr.DataArray, regions: Any, weights: np.ndarray) -> Regions:
    """The regions that a user describes. See `stzfi` for the forms."""
    if isinstance(regions, Real) and not isinstance(regions, bool):
        width = float(regions)
        if not 0.01 <= width <= 180:
            raise InputError(f"Bands of latitude are 0.01 to 180 degrees wide, not {regions}.")
        used, number = _bins(field, width)
        labels = [f"{_degrees(band * width - 90)} to {_degrees(min((band + 1) * width - 90, 90))}" for band in used]
        return Regions([Partition(number, weights)], labels)

    result = Regions([], [], chosen=isinstance(regions, Mapping))
    for name, mask in _masks(field, regions):
        if not ((mask >= 0) & (mask <= 1)).all():
            raise InputError(f"The mask of the region {name!r} must be true or false, or a fraction from 0 to 1.")
        if not (mask * weights).any():
            if result.chosen:
                raise empty(name, field)
            continue
        inside = mask > 0
        at = next(
            (at for at, part in enumerate(result.partitions) if not (inside & (part.number != OUTSIDE)).any()), None
        )
        number, weight = Partition(np.array(OUTSIDE), np.zeros(())) if at is None else result.partitions.pop(at)
        result.partitions.append(Partition(np.where(inside, len(result.labels), number), weight + mask * weights))
        result.labels.append(name)
    if not result.labels:
        raise InputError(f"The regions are empty: none of them holds a cell of {field.name}.")
    return result


def of_target(field: xr.DataArray, regions: Any, weights: np.ndarray) -> Regions:
    """The regions that a user describes, or else those along the field's own `region` dimension, or else none."""
    if regions is None and "region" not in field.dims:
        return Regions([], [])
    return named(field, field["region"] if regions is None else regions, weights)


def empty(name: Any, field: xr.DataArray) -> InputError:
    return InputError(
        f"The region {name!r} is empty: it holds no cell of {field.name} with values. Enlarge it or leave it out."
    )


def _masks(field: xr.DataArray, regions: Any) -> Iterator[tuple[Any, np.ndarray]]:
    if isinstance(regions, str):
        regions = _defined(regions)
    if hasattr(regions, "mask_3D"):  # regionmask
        lat, lon = (xr.DataArray(_coordinate(field, axis).variable) for axis in ("lat", "lon"))
        masks = regions.mask_3D(lon.rename("lon"), lat.rename("lat"))
        regions = masks.drop_vars([name for name in masks.coords if "region" not in masks[name].dims])
    if isinstance(regions, Mapping):
        for name, region in regions.items():
            yield str(name), _mask(field, name, region)
    elif not isinstance(regions, xr.DataArray):
        raise InputError(f"Regions are a width in degrees, a dict of boxes or masks, or a mask, not {regions!r:.60}.")
    elif "region" in regions.dims and "region" not in field.dims:
        for at, name in enumerate(regions["abbrevs" if "abbrevs" in regions.coords else "region"].values.tolist()):
            yield name, _mask(field, name, regions.isel(region=at))
    else:
        values = over_space(field, regions, "The mask")
        numbers = np.unique(values[values == values])
        if values.dtype.kind == "b" or (values.dtype.kind == "f" and (numbers % 1).any()):
            yield str(regions.name or "mask"), np.nan_to_num(values.astype(float))
            return
        flags = np.ravel(regions.attrs.get("flag_values", [])).tolist()
        meanings = dict(zip(flags, regions.attrs.get("flag_meanings", "").split(), strict=False))
        for number in numbers.tolist():
            yield meanings.get(number, number if isinstance(number, str) else f"{number:g}"), 1.0 * (values == number)


def _defined(name: str) -> Any:
    try:
        import regionmask

        return operator.attrgetter(name)(regionmask.defined_regions)
    except ImportError:
        raise InputError(f"The regions {redact(name)!r} need regionmask: pip install regionmask.") from None
    except AttributeError:
        raise unknown("set of regions", redact(name), ["ar6.all", "ar6.land", "ar6.ocean", "giorgi", "srex"]) from None


def _mask(field: xr.DataArray, name: Any, region: Any) -> np.ndarray:
    if isinstance(region, xr.DataArray):
        return np.nan_to_num(over_space(field, region, f"The mask of the region {name!r}").astype(float))
    if "region" in field.dims and isinstance(region, Sequence):
        members = [region] if isinstance(region, str) else list(region)
        for member in members:
            if member not in field["region"].values:
                raise unknown("region", member, field["region"].values)
        return over_space(field, 1.0 * field["region"].isin(members), "The mask")
    try:
        box = {axis: (e.start, e.stop) if isinstance(e, slice) else e for axis, e in dict(region).items()}
        (south, north), (west, east) = (map(float, box.pop(axis, whole)) for axis, whole in _WHOLE.items())
    except TypeError, ValueError:
        box = {"?": None}
    if box or not -90 <= south <= north <= 90:
        raise InputError(
            f"The region {name!r} must be a mask or a box {{lat: [south, north], lon: [west, east]}}: {region!r:.60}."
        )
    lat = _position(field, "lat")
    inside = (lat >= south - 1e-4) & (lat <= north + 1e-4)
    if east - west < 360:  # eastward from the western edge, whichever meridian the data start at
        inside = inside & ((_position(field, "lon") - west + 1e-4) % 360 <= (east - west) % 360 + 2e-4)
    return 1.0 * inside


_WHOLE = {"lat": (-90, 90), "lon": (0, 360)}


def _coordinate(field: xr.DataArray, axis: str) -> xr.DataArray:
    if (found := (latitude if axis == "lat" else longitude)(field)) is None:
        raise InputError(
            f"{field.name} has no {'latitude' if axis == 'lat' else 'longitude'}, which these regions need."
        )
    return found


def _position(field: xr.DataArray, axis: str) -> np.ndarray:
    return _coordinate(field, axis).variable.set_dims(space_dims(field)).values.astype(float)


def _degrees(lat: float) -> str:
    return f"{abs(lat):g}{'N' if lat > 0 else 'S' if lat < 0 else ''}"


def latitude_axis(labels: list[Any]) -> xr.Variable:
    """The `lat` coordinate of a result over `latitudes`."""
    return xr.Variable("lat", np.array(labels), {"standard_name": "latitude", "units": "degrees_north"})
