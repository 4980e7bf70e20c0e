"""Dates as people write them where CF's "days since" is not used: years, digits such as 199106, and text."""

import re

import numpy as np
import pandas as pd

from pangeo_fi.data.cf import times
from pangeo_fi.errors import InputError

MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
SEASONS = ("djf", "jfm", "fma", "mam", "amj", "mjj", "jja", "jas", "aso", "son", "ond", "ndj")

MONTH_NUMBERS = {
    name: number
    for number, (month, season) in enumerate(zip(MONTHS, SEASONS, strict=True), 1)
    for name in (month, month[:3], month[:4], season)
}
"""The month that each lower-case name stands for. A season of three months stands for its middle one."""

_CLOCK = r"[t_ ]+(\d\d?:\d\d(?::\d\d)?(?:\.\d+)?(?: ?[ap]m)?)"
_TIME_ZONE = r"(?i)(:\d\d(?:\.\d+)?) ?(?:z|utc|[-+]\d\d(?::?\d\d)?)$"
_DAY_FIRST = "%d %m %Y"
_MONTH_FIRST = "%m %d %Y"
_UNAMBIGUOUS = ("%Y %m %d", "%Y %m", "%m %Y", "%b %Y", "%Y %b", "%d %b %Y", "%b %d %Y", "%Y %b %d")


def from_years(years: np.ndarray, source: str) -> np.ndarray:
    """Stamps for whole years, or for months written as decimal years at their start or middle."""
    if not np.isfinite(years).all() or np.abs(years).max() > 99_999:
        raise InputError(f"Some of the years in {source} are missing or are not years.")
    shortest = times.steps_between(years).min(initial=1)
    if shortest > 0.95:
        return times.month_starts(12 * np.floor(years + 0.005))  # the small additions allow for rounded decimals
    if shortest < 0.06:
        raise InputError(f"The decimal years in {source} are less than a month apart. Write dates such as 1991-06-15.")
    return times.month_starts(np.floor(12 * years + 0.1))


def from_parts(
    year: np.ndarray, month: np.ndarray, day: np.ndarray, source: str, calendar: str = "proleptic_gregorian"
) -> np.ndarray:
    """Stamps for years, months and days of the month. A fraction of a day is its time."""
    count = 12 * year + month - 1
    valid = (month >= 1) & (month <= 12) & (day >= 1) & (day < 32) & (count % 1 == 0)
    if valid.all():
        starts = times.seconds(times.month_starts(count, calendar))
        stamps = times.from_seconds(starts + np.rint((day - 1) * times.DAY).astype(np.int64), calendar)
        valid = times.months(stamps) == count
    if not valid.all():
        at = valid.argmin()
        raise InputError(f"Year {year[at]:g}, month {month[at]:g}, day {day[at]:g} in {source} is not a date.")
    return stamps


def digit_layout(numbers: np.ndarray) -> str | None:
    """The layout, such as "yyyymm", in which all the numbers are dates of the years 1000 to 2999, if there is one."""
    for layout in ("yyyymm", "yyyymmdd", "yyyymmddhh"):
        year, month = np.divmod(numbers // 100 ** (len(layout) // 2 - 3), 100)
        if ((year >= 1000) & (year < 3000) & (month >= 1) & (month <= 12)).all():
            return layout
    return None


def from_digits(numbers: np.ndarray, layout: str, source: str, calendar: str = "proleptic_gregorian") -> np.ndarray:
    """Stamps for dates written as one number in a `digit_layout`."""
    numbers = numbers.astype(float)
    if layout == "yyyymm":
        year_and_month, day = np.floor(numbers), np.ones(numbers.size)
    elif layout == "yyyymmdd":
        year_and_month, day = np.divmod(numbers, 100)
    else:
        date, hour = np.divmod(numbers, 100)
        year_and_month, day = np.divmod(date, 100)
        day += hour / 24
    year, month = np.divmod(year_and_month, 100)
    return from_parts(year, month, day, source, calendar)


def from_text(written: pd.Series, source: str) -> np.ndarray:
    """Stamps for dates in words or figures, at the clock time that is written, whatever its zone."""
    text = written
    if re.search(_TIME_ZONE, text.iloc[0].strip()):
        text = text.str.strip().str.replace(_TIME_ZONE, r"\1", regex=True)
    stamps = pd.Series(pd.NaT, text.index)
    if re.match(r"\s*\d{4}[-/]\d", text.iloc[0]):
        stamps = pd.to_datetime(text, format="ISO8601", errors="coerce", cache=False)
    if stamps.hasnans:
        stamps = _from_other_formats(text, source)
    if stamps.hasnans:
        raise InputError(
            f"{written[stamps.isna()].iloc[0]!r} in {source} is not a date with a year of four digits, written like "
            "the others. Write dates such as 1991-06-15."
        )
    return stamps.to_numpy("datetime64[s]")


def _from_other_formats(text: pd.Series, source: str) -> pd.Series:
    """The dates in the one format that fits most of them, with NaT for the rest."""
    text = text.str.lower().str.strip()
    clock = text.str.extract(f"{_CLOCK}$", expand=False).fillna("0:00")
    date = text.str.replace(f"{_CLOCK}$", "", regex=True)
    date = date.str.replace(r"(?<=\d)m(?=\d)", " ", regex=True)  # as in 1991M06
    date = date.str.replace(r"[a-z]+", lambda word: f" {_short_month(word[0])} ", regex=True)
    date = date.str.replace(r"[-/.,\s]+", " ", regex=True).str.strip()

    has_dots = text.str.match(r"\d+\.\d+\.").all()  # nobody puts the month first in 01.06.1991
    formats = [*_UNAMBIGUOUS, _DAY_FIRST] if has_dots else [*_UNAMBIGUOUS, _DAY_FIRST, _MONTH_FIRST]
    readings = {layout: pd.to_datetime(date, format=layout, errors="coerce") for layout in formats}
    best = max(readings.values(), key=pd.Series.count)
    if _MONTH_FIRST in readings and not (readings[_DAY_FIRST].hasnans or readings[_MONTH_FIRST].hasnans):
        best = _evenly_spaced(readings[_DAY_FIRST], readings[_MONTH_FIRST], f"{text.iloc[0]!r} in {source}")
    time_of_day = pd.to_datetime("1970-01-01 " + clock, format="mixed", errors="coerce") - pd.Timestamp(0)
    return best + time_of_day.dt.as_unit("s")


def _short_month(word: str) -> str:
    return MONTHS[MONTH_NUMBERS[word] - 1][:3] if word in MONTH_NUMBERS else word


def _evenly_spaced(day_first: pd.Series, month_first: pd.Series, what: str) -> pd.Series:
    """Of two readings of dates such as 1/2/1991, the only one that makes a series with no gaps."""
    if day_first.equals(month_first):
        return day_first
    even = []
    for reading in (day_first, month_first):
        steps = times.steps_between(times.periods(np.sort(reading.to_numpy("datetime64[s]"))))
        if (steps == 1).all():
            even.append(reading)
    if len(even) != 1 or even[0].nunique() <= 12:
        raise InputError(f"{what} may have the day or the month first. Write dates with the year first: 1991-06-15.")
    return even[0]
