"""From the numbers or text of a time variable to seconds since 1970, in CF's units and in those that are not CF's."""

import re

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from pangeo_fi.data.cf import dates, times
from pangeo_fi.data.cf.values import read_coordinate, read_now
from pangeo_fi.errors import InputError

YEARS = re.compile(
    r"((calendar|decimal|fractional|model|common)[ _])?(years?|yrs?|yyyy)([ _]\(?(a\.?d|c\.?e)\.?\)?)?"
    r"|year as %y\.%f",
    re.IGNORECASE,
)
"""A name or a unit that stands for the number of the year."""

_CDO_UNITS = {"month as %y%m.%f": "yyyymm", "day as %y%m%d.%f": "yyyymmdd"}
_CALENDARS = {
    "360": "360_day",
    "365": "noleap",
    "360_days": "360_day",
    "365_days": "noleap",
    "366_days": "all_leap",
    "no_leap": "noleap",
    "gregorian_noleap": "noleap",
}
_MONTHS_IN = {"month": 1, "months": 1, "calendar_months": 1, "year": 12, "years": 12, "calendar_years": 12, "yr": 12}
_STAND_INS = dict.fromkeys([*_MONTHS_IN, "nanoseconds"], "days")  # units that cftime lacks, though it reads the origin
_MOST_YEARS = 300_000
_NO_UNITS = ("", "1", "none", "-", "date")


def calendar_of(time: xr.Variable) -> str:
    """The calendar that a time variable declares, as cftime spells it."""
    declared = str(time.attrs.get("calendar") or "standard").lower()
    return _CALENDARS.get(declared, declared)


def holds_dates(variable: xr.Variable) -> bool:
    """Whether a variable is decoded already, to datetime64 or to cftime."""
    if variable.dtype.kind == "O" and variable.size:
        return isinstance(read_now(variable).flat[0], cftime.datetime)
    return variable.dtype.kind == "M"


def holds_years(name: str, time: xr.Variable, units: str) -> bool:
    """Whether the numbers are years, whole or decimal: by their units or, with none, by their name or their values."""
    if time.dtype.kind not in "iuf":
        return False
    if units.strip().lower() not in _NO_UNITS:
        return units == "a" or bool(YEARS.fullmatch(units.strip()))
    numbers = read_coordinate(time).ravel()
    if YEARS.fullmatch(name) or YEARS.fullmatch(str(time.attrs.get("long_name"))):
        return dates.digit_layout(numbers) is None
    steps = times.steps_between(numbers)
    return bool(steps.size and steps.min() < 1.01 and numbers.min() >= 1500 and numbers.max() <= 2500)


def to_seconds(variable: xr.Variable, units: str, calendar: str, source: str) -> tuple[np.ndarray, str]:
    """Seconds since 1970 of each value, and their calendar."""
    values = read_now(variable).ravel()
    if values.dtype.kind == "S":
        values = np.char.decode(values, errors="replace")
    if values.dtype.kind in "UOT" and all(str(value).isdigit() for value in values):
        values = values.astype(float)
    if holds_dates(variable):
        if pd.isna(values).any():
            raise _not_dates(source)
        stamps = values
    elif values.dtype.kind not in "iuf":
        stamps = dates.from_text(pd.Series(values.tolist(), dtype=str), source)
    else:
        numbers = values.astype(float)
        is_fill = numbers == variable.attrs.get("_FillValue", np.nan)
        if is_fill.any() or not np.isfinite(numbers).all():
            raise _not_dates(source)
        if (layout := _digit_layout(numbers, units)) is None:
            return _counted(numbers, units, calendar, source)
        stamps = dates.from_digits(numbers, layout, source, calendar)
    return times.seconds(stamps), times.calendar(stamps)


def _digit_layout(numbers: np.ndarray, units: str) -> str | None:
    if units.strip().lower() in _NO_UNITS:
        return dates.digit_layout(numbers)
    spelt = re.search(r"yyyymm(dd(hh)?)?(?![a-z])", units.lower())
    return spelt[0] if spelt else _CDO_UNITS.get(units.lower())


def _counted(numbers: np.ndarray, units: str, calendar: str, source: str) -> tuple[np.ndarray, str]:
    """`to_seconds` for units such as "days since 1850-01-01". cftime decodes the origin, and NumPy does the rest."""
    unit, _, since = units.replace(" Since ", " since ").partition(" since ")
    unit = unit.strip().lower()
    # The proleptic calendar has the same months as the standard one, and a year 0 to count them from.
    own_calendar = "proleptic_gregorian" if unit in _MONTHS_IN and calendar in times.STANDARD else calendar
    try:
        origin, one_later = cftime.num2date(
            [0, 1], f"{_STAND_INS.get(unit, unit)} since {_whole_date(since)}", own_calendar
        )
    except (ValueError, TypeError, KeyError) as error:
        raise _undecodable(numbers, units, calendar, source, error) from None
    if unit in _MONTHS_IN:
        months = numbers * _MONTHS_IN[unit]
        if np.abs(months).max() > 12 * _MOST_YEARS:
            raise _not_dates(source)
        return _months_after(origin, months), origin.calendar
    seconds_in_unit = 1e-9 if unit == "nanoseconds" else (one_later - origin).total_seconds()
    elapsed = numbers * seconds_in_unit
    if np.abs(elapsed).max() > 366 * times.DAY * _MOST_YEARS:
        raise _not_dates(source)
    return times.seconds([origin])[0] + np.rint(elapsed).astype(np.int64), origin.calendar


def _whole_date(since: str) -> str:
    """An origin such as "1960" or "1960-01" with its month and day, which cftime needs."""
    if re.fullmatch(r"\d{1,4}(-\d\d?)?", since.strip()):
        return "-".join([*since.strip().split("-"), "1", "1"][:3])
    return since


def _months_after(origin: cftime.datetime, months: np.ndarray) -> np.ndarray:
    """Seconds since 1970 at so many calendar months after `origin`. That is what files mean by "months since"."""

    def start_and_length(count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        edges = times.month_starts(np.concatenate([count, count + 1]), origin.calendar)
        start, end = np.split(times.seconds(edges), 2)
        return start, end - start

    first = times.months([origin])
    start, length = start_and_length(first)
    into_month = (times.seconds([origin]) - start) / length
    position = first + into_month + months
    whole = np.floor(position + 0.005)  # years in float32 may fall just short of a month's start
    start, length = start_and_length(whole)
    return start + np.rint((position - whole).clip(0) * length).astype(np.int64)


def _not_dates(source: str) -> InputError:
    return InputError(f"Some of the times in {source} are missing or are not dates. It may have been left unfinished.")


def _undecodable(numbers: np.ndarray, units: str, calendar: str, source: str, error: Exception) -> InputError:
    """The advice shows forms only, with the file's own unit: any example that could be copied might be wrong."""
    unit, since, _ = units.partition(" since ")
    if since:
        forms = f'"{unit.strip()} since YYYY-MM-DD"'
    else:
        forms = '"UNIT since YYYY-MM-DD" with their unit and origin. Calendar years are "years", and 199106 is "YYYYMM"'
    return InputError(
        f"Cannot decode the times in {source}, which start at {numbers[0]:.10g}: their units are {units!r} and their "
        f"calendar is {calendar!r} ({error}). If you know what they count, give time_units={forms}."
    )
