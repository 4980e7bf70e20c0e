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
"""The region number of a cell that is in no region of a partition."""

_EDGE_TOLERANCE = 1e-4
"""Degrees. A cell on the edge of a box is inside it, even if its coordinate was rounded to float32."""


class Partition(NamedTuple):
    """Regions that do not overlap: the number of each cell's region and its weight there, in compact form."""

    number: np.ndarray
    weight: np.ndarray


class Regions(NamedTuple):
    """Regions that may overlap, shared out among partitions. A region's number is its position in `labels`."""

    partitions: list[Partition]
    labels: list[Any]
    chosen: bool = False
    """Whether the user named each one, so that an empty one is a mistake."""

    def __add__(self, more: Regions) -> Regions:  # type: ignore[override]
        """These regions and then `more`, whose numbers follow on."""
        partitions = list(self.partitions)
        for number, weight in more.partitions:
            renumbered = np.where(number == OUTSIDE, number, number + len(self.labels))
            partitions.append(Partition(renumbered, weight))
        return Regions(partitions, self.labels + more.labels)


def everywhere(weights: np.ndarray) -> Partition:
    """One region that holds every cell."""
    return Partition(np.zeros((1,) * weights.ndim, int), weights)


def latitudes(field: xr.DataArray, weights: np.ndarray) -> Regions:
    """Regions that hold every cell once: rows of the grid, or bands of latitude, or one region labelled None."""
    lat, lon = latitude(field), longitude(field)
    space = space_dims(field)
    if lat is None or "region" in field.dims or not set(lat.dims) <= set(space):
        return Regions([everywhere(weights)], [None])

    has_rows = lat.ndim == 1 and (lon is None or lon.dims != lat.dims)
    if has_rows:
        row = xr.Variable(lat.dims, np.arange(lat.size)).set_dims(space).values
        return Regions([Partition(row, weights)], list(lat.values))

    width = _band_width(lat)
    bands, number = _bands(field, width)
    centres = (bands + 0.5) * width - 90
    return Regions([Partition(number, weights)], list(centres))


def _band_width(lat: xr.DataArray) -> int:
    """Degrees, for a grid without rows: the narrowest that makes a band two rows of a square grid of as many cells."""
    extent = float(lat.max() - lat.min())
    most_bands = np.sqrt(lat.size) / 2
    for width in (1, 2, 5, 10):
        if extent / width <= most_bands:
            return width
    return 30


def _bands(field: xr.DataArray, width: float) -> tuple[np.ndarray, np.ndarray]:
    """The bands of latitude that hold cells, counted from the South Pole, and which of them holds each cell."""
    lat = np.nan_to_num(_position(field, "lat"))
    band = np.floor((lat + 90) / width + 1e-6)  # a cell on an edge goes to the north, despite rounding
    northernmost = np.ceil(180 / width) - 1
    band = np.clip(band, 0, northernmost).astype(int)
    occupied, number = np.unique(band, return_inverse=True)
    return occupied, compact(number.reshape(band.shape))


def named(field: xr.DataArray, regions: Any, weights: np.ndarray) -> Regions:
    """The regions that a user describes. See `stzfi` for the forms."""
    if isinstance(regions, Real) and not isinstance(regions, bool):
        return _named_bands(field, regions, weights)

    chosen = isinstance(regions, Mapping)
    partitions: list[Partition] = []
    labels: list[Any] = []
    for name, mask in _masks(field, regions):
        if not ((mask >= 0) & (mask <= 1)).all():
            raise InputError(f"The mask of the region {name!r} must be true or false, or a fraction from 0 to 1.")
        region_weights = mask * weights
        if region_weights.any():
            inside = mask > 0
            partition = _pop_disjoint(partitions, inside)
            number = np.where(inside, len(labels), partition.number)
            partitions.append(Partition(number, partition.weight + region_weights))
            labels.append(name)
        elif chosen:
            raise empty(name, field)
    if not labels:
        raise InputError(f"The regions are empty: none of them holds a cell of {field.name}.")
    return Regions(partitions, labels, chosen)


def _named_bands(field: xr.DataArray, degrees: Real, weights: np.ndarray) -> Regions:
    """Bands of latitude that are `degrees` wide, with labels such as "30S to 0"."""
    width = float(degrees)
    if not 0.01 <= width <= 180:
        raise InputError(f"Bands of latitude are 0.01 to 180 degrees wide, not {degrees}.")
    bands, number = _bands(field, width)
    labels = []
    for band in bands:
        south = band * width - 90
        north = min((band + 1) * width - 90, 90)
        labels.append(f"{_latitude_label(south)} to {_latitude_label(north)}")
    return Regions([Partition(number, weights)], labels)


def _pop_disjoint(partitions: list[Partition], inside: np.ndarray) -> Partition:
    """Take out the first partition that uses none of the cells `inside` a new region, or else start an empty one."""
    for position, partition in enumerate(partitions):
        overlap = inside & (partition.number != OUTSIDE)
        if not overlap.any():
            return partitions.pop(position)
    return Partition(np.array(OUTSIDE), np.zeros(()))


def of_target(field: xr.DataArray, regions: Any, weights: np.ndarray) -> Regions:
    """The regions that a user describes, or else those along the field's own `region` dimension, or else none."""
    if regions is not None:
        return named(field, regions, weights)
    if "region" in field.dims:
        return named(field, field["region"], weights)
    return Regions([], [])


def empty(name: Any, field: xr.DataArray) -> InputError:
    """The error for a region that the user named and that holds no values."""
    return InputError(
        f"The region {name!r} is empty: it holds no cell of {field.name} with values. Enlarge it or leave it out."
    )


def _masks(field: xr.DataArray, regions: Any) -> Iterator[tuple[Any, np.ndarray]]:
    """The name of each region and its mask over the field's cells."""
    if isinstance(regions, str):
        regions = _defined_regions(regions)
    if hasattr(regions, "mask_3D"):
        regions = _from_regionmask(field, regions)

    if isinstance(regions, Mapping):
        for name, region in regions.items():
            yield str(name), _mask(field, name, region)
    elif not isinstance(regions, xr.DataArray):
        raise InputError(f"Regions are a width in degrees, a dict of boxes or masks, or a mask, not {regions!r:.60}.")
    elif "region" in regions.dims and "region" not in field.dims:
        names = regions["abbrevs"] if "abbrevs" in regions.coords else regions["region"]
        for position, name in enumerate(names.values.tolist()):
            yield name, _mask(field, name, regions.isel(region=position))
    else:
        yield from _masks_in_map(field, regions)


def _masks_in_map(field: xr.DataArray, region_map: xr.DataArray) -> Iterator[tuple[Any, np.ndarray]]:
    """A map of booleans or fractions is one region. Any other has a region for each code, named by its CF flags."""
    values = over_space(field, region_map, "The mask")
    is_known = values == values  # false for NaN, and unlike `isnan` it takes text
    codes = np.unique(values[is_known])
    has_fractions = values.dtype.kind == "f" and (codes % 1).any()
    if values.dtype.kind == "b" or has_fractions:
        yield str(region_map.name or "mask"), np.nan_to_num(values.astype(float))
        return

    flag_values = np.ravel(region_map.attrs.get("flag_values", [])).tolist()
    flag_meanings = region_map.attrs.get("flag_meanings", "").split()
    meanings = dict(zip(flag_values, flag_meanings, strict=False))
    for code in codes.tolist():
        code_as_text = code if isinstance(code, str) else f"{code:g}"
        yield meanings.get(code, code_as_text), 1.0 * (values == code)


def _defined_regions(name: str) -> Any:
    """One of the sets of regions that come with regionmask, such as "ar6.land"."""
    try:
        import regionmask

        return operator.attrgetter(name)(regionmask.defined_regions)
    except ImportError:
        raise InputError(f"The regions {redact(name)!r} need regionmask: pip install regionmask.") from None
    except AttributeError:
        raise unknown("set of regions", redact(name), ["ar6.all", "ar6.land", "ar6.ocean", "giorgi", "srex"]) from None


def _from_regionmask(field: xr.DataArray, regions: Any) -> xr.DataArray:
    """The masks of a `regionmask.Regions` on the field's grid, with only the coordinates that name the regions."""
    lat = xr.DataArray(_coordinate(field, "lat").variable).rename("lat")
    lon = xr.DataArray(_coordinate(field, "lon").variable).rename("lon")
    masks = regions.mask_3D(lon, lat)
    grid_coords = [name for name in masks.coords if "region" not in masks[name].dims]
    return masks.drop_vars(grid_coords)


def _mask(field: xr.DataArray, name: Any, region: Any) -> np.ndarray:
    """The mask of one region, which is given as a mask, as names along the field's `region` dimension, or as a box."""
    if isinstance(region, xr.DataArray):
        values = over_space(field, region, f"The mask of the region {name!r}")
        return np.nan_to_num(values.astype(float))
    if "region" in field.dims and isinstance(region, Sequence):
        members = [region] if isinstance(region, str) else list(region)
        for member in members:
            if member not in field["region"].values:
                raise unknown("region", member, field["region"].values)
        return over_space(field, 1.0 * field["region"].isin(members), "The mask")
    return _box_mask(field, name, region)


def _box_mask(field: xr.DataArray, name: Any, box: Any) -> np.ndarray:
    """One for the cells whose centres are in the box, and zero for the others."""
    edges = _box_edges(box)
    if edges is None:
        raise InputError(
            f"The region {name!r} must be a mask or a box {{lat: [south, north], lon: [west, east]}}: {box!r:.60}."
        )
    south, north, west, east = edges
    lat = _position(field, "lat")
    inside = (lat >= south - _EDGE_TOLERANCE) & (lat <= north + _EDGE_TOLERANCE)
    if east - west < 360:
        # Measured eastward from the western edge, so that it does not matter at which meridian the data start.
        eastward = (_position(field, "lon") - west + _EDGE_TOLERANCE) % 360
        box_width = (east - west) % 360 + 2 * _EDGE_TOLERANCE
        inside = inside & (eastward <= box_width)
    return 1.0 * inside


def _box_edges(box: Any) -> tuple[float, float, float, float] | None:
    """South, north, west and east, or None if `box` is not a box. An axis that it leaves out is taken whole."""
    try:
        limits = {"lat": (-90, 90), "lon": (0, 360)} | dict(box)
        south, north = _ends(limits.pop("lat"))
        west, east = _ends(limits.pop("lon"))
    except TypeError, ValueError:
        return None
    has_other_axes = bool(limits)
    if has_other_axes or not -90 <= south <= north <= 90:
        return None
    return south, north, west, east


def _ends(limits: Any) -> tuple[float, float]:
    """The two ends of a pair or a slice."""
    if isinstance(limits, slice):
        return float(limits.start), float(limits.stop)
    start, stop = limits
    return float(start), float(stop)


def _coordinate(field: xr.DataArray, axis: str) -> xr.DataArray:
    """The field's latitude for "lat" and its longitude for "lon", whatever the field calls them."""
    if axis == "lat":
        coordinate, long_name = latitude(field), "latitude"
    else:
        coordinate, long_name = longitude(field), "longitude"
    if coordinate is None:
        raise InputError(f"{field.name} has no {long_name}, which these regions need.")
    return coordinate


def _position(field: xr.DataArray, axis: str) -> np.ndarray:
    """The latitude or longitude of the cells, as an array that broadcasts over the field's space dimensions."""
    coordinate = _coordinate(field, axis).variable
    return coordinate.set_dims(space_dims(field)).values.astype(float)


def _latitude_label(lat: float) -> str:
    """Such as "30N", "0" or "7.5S"."""
    if lat > 0:
        return f"{lat:g}N"
    if lat < 0:
        return f"{-lat:g}S"
    return "0"


def latitude_axis(labels: list[Any]) -> xr.Variable:
    """The `lat` coordinate of a result over `latitudes`."""
    return xr.Variable("lat", np.array(labels), {"standard_name": "latitude", "units": "degrees_north"})
