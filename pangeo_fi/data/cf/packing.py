"""From the numbers that a file stores to physical values: unpacked, and with NaN for missing (CF 2.5.1 and 8.1)."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from pangeo_fi.data.cf.missing import HUGE, extremes, looks_like_marker, masked, without, without_undeclared
from pangeo_fi.errors import InputError

Missing = Sequence[float] | float | None
"""The `missing` keyword of `open_fields`."""

MASKED = "masked"
"""The attribute that says, in words, what is missing in an opened variable."""

ATTRIBUTES = (
    "_FillValue",
    "missing_value",
    "valid_range",
    "valid_min",
    "valid_max",
    "scale_factor",
    "add_offset",
    "_Unsigned",
)
"""What describes the stored numbers, and no longer holds once they are unpacked."""

_SEARCHED = "any marker far outside the other values"


@dataclasses.dataclass(frozen=True)
class Packing:
    """How one variable is stored. Markers and the valid range are in stored units, before `scale` and `offset`."""

    name: str
    stored_dtype: np.dtype
    dtype: np.dtype
    scale: float
    offset: float
    markers: tuple[float, ...]
    valid_range: tuple[float, float] | None
    find_markers: bool
    """Whether to look for markers that are not declared."""

    @classmethod
    def of(cls, variable: xr.Variable, name: str = "", missing: Missing = None) -> Packing:
        """Read the attributes. `missing` takes the place of the valid range and of the search for markers."""
        attrs = variable.attrs
        stored_dtype = variable.dtype.newbyteorder("=")
        if stored_dtype.kind == "i" and str(attrs.get("_Unsigned")).lower() == "true":
            stored_dtype = np.dtype(f"u{stored_dtype.itemsize}")
        scale, offset = _scale_and_offset(attrs)
        is_packed = (scale, offset) != (1, 0)
        dtype = np.result_type(stored_dtype, np.float64 if is_packed else np.float32)

        markers = [*_numbers(attrs.get("_FillValue")), *_numbers(attrs.get("missing_value"))]
        if not markers and stored_dtype.kind == "i" and stored_dtype.itemsize > 1:
            markers = [float(np.iinfo(stored_dtype).min + 1)]  # NetCDF's default fill
        markers += given_markers(missing)
        markers = [_as_stored(marker, variable.dtype, stored_dtype) for marker in markers]
        valid_range = _valid_range(variable, stored_dtype) if missing is None else None
        # What was opened before, and kept as data then, is data still.
        settled = _SEARCHED not in str(attrs.get(MASKED, _SEARCHED))
        find_markers = missing is None and valid_range is None and not settled
        return cls(name, stored_dtype, dtype, scale, offset, tuple(dict.fromkeys(markers)), valid_range, find_markers)

    def describe(self) -> str:
        """What is masked, for the attribute `masked`."""
        parts = [f"{marker:g}" for marker in self.markers]
        if self.valid_range is not None:
            parts.append("values outside {:.5g} to {:.5g}".format(*self.valid_range))
        parts.append("magnitudes from 1e30")
        if self.find_markers:
            parts.append(_SEARCHED)
        return "; ".join(parts)

    def unpack(self, stored: np.ndarray) -> np.ndarray:
        """The physical values. Floats with nothing to mask cost a minimum and a maximum, and are not copied."""
        values = np.asarray(stored).astype(self.stored_dtype, copy=False).astype(self.dtype, order="C", copy=False)
        low, high = extremes(values)
        if present := [marker for marker in self._widened_markers() if low <= marker <= high]:
            values = without(values, present)
            low, high = extremes(values)
        if max(-low, high) >= HUGE:
            values = masked(values, lambda part: np.abs(part) >= HUGE)
            low, high = extremes(values)
        if self.valid_range is not None:
            values = self._within_valid_range(values, low, high, *self.valid_range)
        elif self.find_markers:
            values, found = without_undeclared(values, low, high)
            self._tell_of(found)
        if (self.scale, self.offset) == (1, 0):
            return values
        return values * self.scale + self.offset

    def _widened_markers(self) -> set[float]:
        """The markers as the values may hold them: a float32 may have been widened to float64, or the reverse."""
        markers = [marker for marker in self.markers if abs(marker) < HUGE]
        rounded = np.array(markers, np.float32).tolist() if self.stored_dtype.kind == "f" else []
        return set(np.array(markers + rounded, self.dtype).tolist())

    def _within_valid_range(self, values: np.ndarray, low: float, high: float, least: float, most: float) -> np.ndarray:
        slack = 1e-6 * max(abs(limit) for limit in (least, most, 0) if np.isfinite(limit))  # float32's rounding
        outside = [value for value in (low, high) if value < least - slack or value > most + slack]
        if not outside:
            return values
        if not all(map(looks_like_marker, outside)):
            # xarray keeps attributes through arithmetic, so the range may be that of other units, or of raw values.
            advice = f"valid range, {least:g} to {most:g}. If that range is out of date, give missing=[] to ignore it."
            if low < high and (high < least or low > most):
                raise InputError(f"{self.name!r} runs from {low:g} to {high:g}, all outside its {advice}")
            warnings.warn(
                f"Some values of {self.name!r} are masked because they lie outside its {advice}", stacklevel=2
            )
        return masked(values, lambda part: (part < least - slack) | (part > most + slack))

    def _tell_of(self, markers: list[float]) -> None:
        if markers:
            listed = ", ".join(f"{marker:.7g}" for marker in markers)
            warnings.warn(
                f"Masked in {self.name!r}, for lying far outside the other values: {listed}. Give "
                f"missing=[{listed}] to declare that, or missing=[] to keep them as data.",
                stacklevel=2,
            )


def _scale_and_offset(attrs: dict[Any, Any]) -> tuple[float, float]:
    scale = _numbers(attrs.get("scale_factor")) or [1.0]
    offset = _numbers(attrs.get("add_offset")) or [0.0]
    return scale[0], offset[0]


def _numbers(attribute: Any) -> list[float]:
    """The numbers in an attribute, which may be absent, a list or text."""
    numbers = []
    for item in np.ravel(attribute).tolist():
        try:
            numbers.append(float(item))
        except TypeError, ValueError:
            continue
    return [number for number in numbers if not np.isnan(number)]


def given_markers(missing: Missing) -> list[float]:
    """The user's `missing`, checked."""
    if missing is None:
        return []
    if np.asarray(missing).dtype.kind not in "iuf":
        raise InputError(f"`missing` lists the numbers that mean missing, as in [-999], not {missing!r}.")
    return _numbers(missing)


def _as_stored(number: float, written_as: np.dtype, stored_dtype: np.dtype) -> float:
    """Under `_Unsigned`, attributes are written as signed integers too: −1 in a byte is 255."""
    if written_as.kind == "i" and stored_dtype.kind == "u" and -np.inf < number < 0:
        return number + 2.0 ** (8 * stored_dtype.itemsize)
    return number


def _valid_range(variable: xr.Variable, stored_dtype: np.dtype) -> tuple[float, float] | None:
    """The declared range in the units of the variable's present numbers, or None."""
    attrs = variable.attrs
    limits = _numbers(attrs.get("valid_range"))
    if len(limits) != 2:
        least = _numbers(attrs.get("valid_min")) or [-np.inf]
        most = _numbers(attrs.get("valid_max")) or [np.inf]
        limits = [least[0], most[0]]
    if np.isinf(limits).all():
        return None
    limits = [_as_stored(limit, variable.dtype, stored_dtype) for limit in limits]
    # CF puts the range in stored units. Yet NCEP and others give packed integers a range of floats in physical units.
    declared = [attrs[key] for key in ("valid_range", "valid_min", "valid_max") if key in attrs]
    in_integers = np.asarray(declared[0]).dtype.kind in "iu"
    scale, offset = _scale_and_offset(attrs)
    if stored_dtype.kind in "iu" and not in_integers and (scale, offset) != (1, 0):
        limits = [np.rint((limit - offset) / scale) for limit in limits]
    elif stored_dtype.kind == "f" and in_integers:  # xarray may have unpacked the values, and never the range
        scale, offset = _scale_and_offset(variable.encoding)
        limits = [limit * scale + offset for limit in limits]
    return float(min(limits)), float(max(limits))
