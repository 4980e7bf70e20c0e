"""Which numbers mean "missing": those that a file declares, and markers such as −999 that it does not.

An undeclared marker must pass two tests. It is written as markers are, and it lies far outside all other values. So
−999 is missing among temperatures, and is data among heat fluxes that reach −900.
"""

import re
from collections.abc import Callable

import numpy as np

HUGE = 9.9e29
"""Nothing real is this large. NetCDF's own default fill is 9.97e36."""

FAR = 2.0
"""An undeclared marker differs from the nearest other value in sign, or by at least this factor."""

_INTEGER_LIMITS = (-32768, -32767, 32767, 65535, -2147483648, -2147483647, 2147483647)
_CACHED_VALUES = 2**17  # so many stay in the processor's cache from one operation to the next


def looks_like_marker(value: float) -> bool:
    """Whether a number is written as people write markers: 99.99, −9.9, −777, −1000, 1e20 or an integer's limit."""
    if not np.isfinite(value):
        return False
    if value in _INTEGER_LIMITS:
        return True
    written = f"{abs(value):.6e}"  # the seven digits that float32 holds
    digits = written.partition("e")[0].replace(".", "").rstrip("0")
    if re.fullmatch("99+", digits):
        return value < -9 or value >= 99
    if re.fullmatch(r"(\d)\1\1+", digits):
        return value < -99
    # A positive power of ten may well be real, such as 1000 hPa or 1e10 kg of sulfur.
    return digits == "1" and (value <= -1000 or value > 9e14)


def extremes(values: np.ndarray) -> tuple[float, float]:
    """The least and the greatest value other than NaN, in one pass through memory. Both are NaN if there is none."""
    flat = values.reshape(-1)
    low = high = np.nan
    for start in range(0, flat.size, _CACHED_VALUES):
        part = flat[start : start + _CACHED_VALUES]
        low = float(np.fmin.reduce(part, initial=low))
        high = float(np.fmax.reduce(part, initial=high))
    return low, high


def masked(values: np.ndarray, is_missing: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """A copy of `values` with NaN wherever `is_missing` says."""
    flat = values.reshape(-1)
    result = np.empty_like(flat)
    for start in range(0, flat.size, _CACHED_VALUES):
        part = result[start : start + _CACHED_VALUES]
        part[:] = flat[start : start + _CACHED_VALUES]
        np.copyto(part, np.nan, where=is_missing(part))
    return result.reshape(values.shape)


def without(values: np.ndarray, markers: list[float]) -> np.ndarray:
    """`values` with NaN in place of the `markers`. With no markers, it is not copied."""

    def is_marker(part: np.ndarray) -> np.ndarray:
        found = part == markers[0]
        for marker in markers[1:]:
            found |= part == marker
        return found

    return masked(values, is_marker) if markers else values


def without_undeclared(values: np.ndarray, low: float, high: float) -> tuple[np.ndarray, list[float]]:
    """`values` with NaN for its undeclared markers, and those markers. `low` and `high` are its `extremes`.

    Only an extreme can lie outside all other values, so ordinary data cost nothing more.
    """
    suspects: list[float] = []
    others = values
    while found := [value for value in {low, high} if looks_like_marker(value)]:
        suspects += found
        others = without(others, found)
        low, high = extremes(others)
    if np.isnan(low) and len(suspects) > 1 and not _far_apart(min(suspects), max(suspects)):
        return values, []  # such as 99.9 and 99.99 per cent, and nothing else
    markers = sorted(value for value in suspects if _far_apart(value, low) and _far_apart(value, high))
    return (others if len(markers) == len(suspects) else without(values, markers)), markers


def _far_apart(marker: float, other: float) -> bool:
    """True also where `other` is NaN: a marker may fill a whole file."""
    return not 1 / FAR < other / marker < FAR
