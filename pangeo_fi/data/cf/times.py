"""The time axis as a sequence of periods, whatever the calendar and wherever in a period the stamps sit.

Every function takes datetime64 or cftime stamps, or whole numbers as years.
"""

import re
from collections.abc import Sequence
from typing import Any, Literal

import cftime
import numpy as np

from pangeo_fi.errors import InputError

Frequency = Literal["year", "season", "month"] | np.timedelta64
DAY = 86_400
STANDARD = ("standard", "gregorian", "proleptic_gregorian")


def calendar(time: Any) -> str:
    """The CF name of the calendar."""
    values = np.ravel(time)
    return values[0].calendar if values.dtype.kind == "O" and values.size else "proleptic_gregorian"


def months(time: Any) -> np.ndarray:
    """``12 * year + month - 1`` of each stamp."""
    values = np.ravel(time)
    if values.dtype.kind == "M":
        return values.astype("datetime64[M]").astype(np.int64) + 1970 * 12
    if values.dtype.kind in "iu":
        return 12 * values.astype(np.int64)
    try:
        return np.array([12 * stamp.year + stamp.month - 1 for stamp in values], dtype=np.int64)
    except AttributeError:
        raise InputError(
            f"The time axis holds values such as {values[0]}, not dates. Open the data with `open_fields`, or give it "
            "a time coordinate made with `xarray.date_range`."
        ) from None


def seconds(time: Any) -> np.ndarray:
    """Whole seconds since 1970 in the stamps' own calendar."""
    values = np.ravel(time)
    if values.dtype.kind == "M":
        return (values + np.timedelta64(500, "ms")).astype("datetime64[s]").astype(np.int64)
    epoch = cftime.datetime(1970, 1, 1, calendar=calendar(values)).toordinal()
    whole = [(t.toordinal() - epoch) * DAY + t.hour * 3600 + t.minute * 60 + t.second for t in values]
    return np.array(whole, dtype=np.int64) + [t.microsecond >= 500_000 for t in values]


def frequency(time: Any) -> Frequency:
    """The length of a period: "year", "season", "month" or a step. Gaps do not change it. One stamp is a month."""
    values = np.ravel(time)
    if values.dtype.kind in "iu":
        return "year"
    month_steps = np.diff(np.unique(months(values)))
    steps = np.diff(np.unique(seconds(values)))
    if not steps.size:
        return "month"
    shortest = steps.min()
    in_days = steps.size > 2 and (steps == shortest).all() and shortest % DAY == 0 and calendar(values) != "360_day"
    if shortest < 27 * DAY or (in_days and shortest < 359 * DAY):
        return np.timedelta64(int(shortest), "s")
    if shortest >= 359 * DAY and np.isin(month_steps % 12, (11, 0, 1)).all():
        return "year"
    return "season" if month_steps.size and month_steps.min() == 3 and not (month_steps % 3).any() else "month"


def periods(time: Any, step: Frequency | None = None) -> np.ndarray:
    """The number of each stamp's period: consecutive ones differ by 1. Years and months agree across calendars."""
    step = frequency(time) if step is None else step
    if not np.size(time):
        return np.empty(0, np.int64)
    if not isinstance(step, str):
        elapsed, length = seconds(time), int(step / np.timedelta64(1, "s"))
        return elapsed[0] // length + np.rint((elapsed - elapsed[0]) / length).astype(np.int64)
    count = months(time)
    if step == "year":  # counted from stamp to stamp, because steps of 365 days drift across New Year
        return count[0] // 12 + np.concatenate([[0], np.cumsum(np.rint(np.diff(count) / 12))]).astype(np.int64)
    return (count + 1) // 3 if step == "season" else count


def label(stamp: Any, frequency: Frequency | None = None) -> str:
    """A stamp as people write it: "1991", "1991-06" or "1991-06-15". With no frequency, a first of month is a month."""
    value = np.ravel(stamp)
    if value.dtype.kind in "iu":
        return str(value[0])
    text = np.datetime_as_string(value[0], "m") if value.dtype.kind == "M" else value[0].isoformat()
    day, clock = text.split("T")
    if isinstance(frequency, str):
        return day[:-6] if frequency == "year" else day[:-3]
    if clock[:5] != "00:00" or (frequency is not None and frequency < np.timedelta64(1, "D")):
        return f"{day} {clock[:5]}"
    return day[:-3] if frequency is None and day.endswith("-01") else day


def require_regular(time: Any, what: str) -> None:
    """Raise unless every period follows the one before. `what` names the data in the message."""
    values = np.ravel(time)
    step = frequency(values)
    jumps = np.diff(periods(values, step))
    if (jumps == 1).all():
        return
    at = int(np.flatnonzero(jumps != 1)[0])
    before, after = label(values[at], step), label(values[at + 1], step)
    if jumps[at] < 1:
        raise InputError(
            f"The times of {what} repeat or are out of order: {after} follows {before}. `open_fields` sorts them and "
            "settles repeats."
        )
    unit = step if isinstance(step, str) else "step"
    raise InputError(
        f"There is a gap in the times of {what}: {jumps[at] - 1} {unit}{'s are' if jumps[at] > 2 else ' is'} missing "
        f"between {before} and {after}. Add the missing data, or select a period on one side of the gap."
    )


def month_starts(count: np.ndarray, calendar: str = "proleptic_gregorian") -> np.ndarray:
    """The inverse of `months`: datetime64 where xarray would decode to it, else cftime."""
    count = np.asarray(count, dtype=np.int64)
    if calendar in STANDARD and ((count >= 1678 * 12) & (count < 2262 * 12)).all():
        return (count - 1970 * 12).astype("datetime64[M]").astype("datetime64[ns]")
    first = cftime.num2date(0, "days since 2000-01-01", calendar, has_year_zero=True if count.min() < 12 else None)
    make, year_zero = type(first), first.has_year_zero
    return np.array([make(n // 12, n % 12 + 1, 1, has_year_zero=year_zero) for n in count.tolist()])


def from_seconds(elapsed: np.ndarray, calendar: str) -> np.ndarray:
    """The inverse of `seconds`."""
    if calendar in STANDARD and (np.abs(elapsed) < 290 * 365 * DAY).all():
        return elapsed.astype("datetime64[s]").astype("datetime64[ns]")
    return cftime.num2date(elapsed, "seconds since 1970-01-01", calendar)


def period_starts(time: Any, step: Frequency, calendar: str) -> np.ndarray:
    """The one stamp that stands for each period: the start of its year, month or day. Shorter steps keep theirs."""
    if isinstance(step, str) and step == "year":
        ordered, place = np.unique(time, return_inverse=True)
        return month_starts(12 * periods(ordered, step)[place], calendar)
    if isinstance(step, str):
        return month_starts(months(time), calendar)
    elapsed = seconds(time)
    return from_seconds(elapsed if step % np.timedelta64(1, "D") else elapsed // DAY * DAY, calendar)


def one_calendar(axes: Sequence[np.ndarray], what: str) -> list[np.ndarray]:
    """Time axes whose stamps compare with each other: in their own calendar if they share one, else the standard."""
    calendars = {calendar(axis) for axis in axes}
    if len(calendars) == 1 and len({axis.dtype for axis in axes}) == 1:
        return list(axes)
    if calendars <= set(STANDARD) and any(not _at_month_starts(axis) for axis in axes):
        joined = from_seconds(np.concatenate([seconds(axis) for axis in axes]), "proleptic_gregorian")
    elif all(_at_month_starts(axis) for axis in axes):
        joined = month_starts(np.concatenate([months(axis) for axis in axes]))
    else:
        raise InputError(
            f"The calendars of {what} differ ({', '.join(sorted(calendars))}), and only months and years line up "
            "across calendars. Take monthly means, or use xarray's `convert_calendar`."
        )
    return np.split(joined, np.cumsum([axis.size for axis in axes])[:-1])


def _at_month_starts(stamps: np.ndarray) -> bool:
    return bool((days(stamps) == 1).all()) and np.unique(months(stamps)).size == stamps.size


def days(time: Any) -> np.ndarray:
    """The day of the month of each stamp."""
    values = np.ravel(time)
    if values.dtype.kind == "M":
        return (values.astype("datetime64[D]") - values.astype("datetime64[M]")).astype(np.int64) + 1
    return np.array([getattr(stamp, "day", 1) for stamp in values], dtype=np.int64)


def span(time: Any) -> str:
    """The first and last period, as in "1986-01 to 1995-12"."""
    values = np.ravel(time)
    step = frequency(values) if values.size > 1 else None
    return " to ".join(dict.fromkeys(label(stamp, step) for stamp in (values.min(), values.max())))


def within(time: Any, period: Sequence[Any] | None) -> np.ndarray:
    """Which stamps lie in ``(start, end)``. Each is a year, "1991-06", "1991-06-15" or None, and is included whole."""
    values = np.ravel(time)
    if period is None:
        return np.ones(values.size, bool)
    if isinstance(period, str) or not isinstance(period, Sequence) or len(period) != 2:
        raise InputError(f'A period is a start and an end, such as ("1986-01", "1995-12"), not {period!r}.')
    start, end = _day_number(period[0], 1, 1, -np.inf), _day_number(period[1], 12, 31, np.inf)
    if start > end:
        raise InputError(f"The period starts ({period[0]}) after it ends ({period[1]}).")
    number = 32 * months(values) + days(values)
    return (start <= number) & (number <= end)


def _day_number(date: Any, month: int, day: int, unset: float) -> float:
    if date is None or date == "":
        return unset
    found = re.fullmatch(r"(\d{1,5})(?:-(0?[1-9]|1[0-2])(?:-(0?[1-9]|[12]\d|3[01])(?:[T ].*)?)?)?", str(date).strip())
    if not found:
        raise InputError(f'{date!r} is not a date. Write it as "1991", "1991-06" or "1991-06-15".')
    return 32 * (12 * int(found[1]) + int(found[2] or month) - 1) + int(found[3] or day)


def from_years(years: np.ndarray, source: str) -> np.ndarray:
    """Stamps for whole years, or for months written as decimal years at their start or middle."""
    if not np.isfinite(years).all() or np.abs(years).max() > 99_999:
        raise InputError(f"Some of the years in {source} are missing or are not years.")
    steps = np.diff(np.unique(years))
    if not steps.size or steps.min() > 0.95:
        return month_starts(12 * np.floor(years + 0.005))
    if steps.min() < 0.06:
        raise InputError(f"The decimal years in {source} are less than a month apart. Write dates such as 1991-06-15.")
    return month_starts(np.floor(12 * years + 0.1))


def describe(time: Any) -> str:
    """The frequency in words."""
    step = frequency(time)
    if isinstance(step, str):
        return {"year": "annual", "season": "seasonal", "month": "monthly"}[step]
    hours = float(step / np.timedelta64(1, "h"))
    return {1.0: "hourly", 24.0: "daily"}.get(hours) or (f"{hours:g}-hourly" if hours % 24 else f"{hours / 24:g}-daily")
