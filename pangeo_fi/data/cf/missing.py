"""Which numbers mean "missing": those that a file declares, and markers such as −999 that it does not.

An undeclared marker lies far outside all other values. So −999 is missing among temperatures, and is data among heat
fluxes that reach −900. A number that is written as markers usually are need be less far out than any other.
"""

import re
from collections.abc import Callable

import numpy as np

HUGE = 9.9e29
"""Nothing real is this large. NetCDF's own default fill is 9.97e36."""

FAR = 2.0
"""A usual marker differs from the nearest other value in sign, or by at least this factor."""

VERY_FAR = 10.0
"""Any other marker repeats, and is also this many times the range of the other values away from them."""

_INTEGER_LIMITS = (-32768, -32767, 32767, 65535, -2147483648, -2147483647, 2147483647)
_LEAST_OTHERS = 10  # with fewer, their range says little
_CACHED_VALUES = 2**17  # so many stay in the processor's cache from one operation to the next


def looks_like_marker(value: float) -> bool:
    """Whether a number is written as people write markers: 99.99, −9.9, −777, −1000, 1e20 or an integer's limit."""
    if not np.isfinite(value):
        return False
    if value in _INTEGER_LIMITS:
        return True
    digits = _significant_digits(value)
    if re.fullmatch("99+", digits):
        return value < -9 or value >= 99
    if re.fullmatch(r"(\d)\1\1+", digits):
        return value < -99
    # A positive power of ten may well be real, such as 1000 hPa or 1e10 kg of sulfur.
    return digits == "1" and (value <= -1000 or value > 9e14)


def _significant_digits(value: float) -> str:
    written = f"{abs(value):.6e}"  # the seven digits that float32 holds
    return written.partition("e")[0].replace(".", "").rstrip("0")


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
    markers: list[float] = []
    while True:
        values, found, low, high = _without_usual_markers(values, low, high)
        unusual = [value for value in {low, high} if _is_unusual_marker(value, values)]
        markers += found + unusual
        if not unusual:
            return values, sorted(markers)
        values = without(values, unusual)
        low, high = extremes(values)


def _without_usual_markers(values: np.ndarray, low: float, high: float) -> tuple[np.ndarray, list[float], float, float]:
    """The masked values, the markers, and the extremes of what is left."""
    suspects: list[float] = []
    others = values
    others_low, others_high = low, high
    while found := [value for value in {others_low, others_high} if looks_like_marker(value)]:
        suspects += found
        others = without(others, found)
        others_low, others_high = extremes(others)
    if np.isnan(others_low) and low < high and not _far_apart(low, high):
        return values, [], low, high  # such as 99.9 and 99.99 per cent, and nothing else
    markers = [value for value in suspects if _far_apart(value, others_low) and _far_apart(value, others_high)]
    if markers == suspects:
        return others, markers, others_low, others_high
    values = without(values, markers)
    return values, markers, *extremes(values)


def _is_unusual_marker(extreme: float, values: np.ndarray) -> bool:
    """Whether the least or greatest of `values` is a marker that `looks_like_marker` does not know."""
    if not abs(extreme) > 100:  # zero and a hundred per cent are real, however far from the rest
        return False
    # A steady point source repeats and stands out too, but its strength is no round number.
    digits = _significant_digits(extreme)
    if extreme > 0 and len(digits) > 2 and len(set(digits)) > 1:
        return False

    flat = values.reshape(-1)
    sample = flat[:: flat.size // 997 + 1]  # ordinary data fail on a few of their values, at no cost
    for among in (sample, flat):
        low, high = extremes(without(among, [extreme]))
        gap = min(abs(extreme - low), abs(extreme - high))
        if gap <= VERY_FAR * (high - low) or not (_far_apart(extreme, low) and _far_apart(extreme, high)):
            return False
    others_vary = low < high and np.count_nonzero(~np.isnan(flat) & (flat != extreme)) >= _LEAST_OTHERS
    return bool(others_vary and np.count_nonzero(flat == extreme) > 1)


def _far_apart(marker: float, other: float) -> bool:
    """True also where `other` is NaN: a marker may fill a whole file."""
    return not 1 / FAR < other / marker < FAR
