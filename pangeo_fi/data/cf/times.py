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

_ONE_DAY = np.timedelta64(1, "D")
_MONTHS_BEFORE_1970 = 12 * 1970
_TICKS_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}
_DATE = re.compile(r"(?P<year>\d{1,5})(-(?P<month>0?[1-9]|1[0-2])(-(?P<day>0?[1-9]|[12]\d|3[01])([T ].*)?)?)?")


def calendar(time: Any) -> str:
    """The CF name of the calendar."""
    values = np.ravel(time)
    return values[0].calendar if values.dtype.kind == "O" and values.size else "proleptic_gregorian"


def months(time: Any) -> np.ndarray:
    """``12 * year + month - 1`` of each stamp."""
    values = np.ravel(time)
    if values.dtype.kind == "M":
        return values.astype("datetime64[M]").astype(np.int64) + _MONTHS_BEFORE_1970
    if values.dtype.kind in "iu":
        return 12 * values.astype(np.int64)
    try:
        return np.array([12 * stamp.year + stamp.month - 1 for stamp in values], dtype=np.int64)
    except AttributeError:
        raise InputError(
            f"The time axis holds values such as {values[0]}, not dates. Open the data with `open_fields`, or give it "
            "a time coordinate made with `xarray.date_range`."
        ) from None


def days(time: Any) -> np.ndarray:
    """The day of the month of each stamp."""
    values = np.ravel(time)
    if values.dtype.kind == "M":
        into_month = values.astype("datetime64[D]") - values.astype("datetime64[M]")
        return into_month.astype(np.int64) + 1
    return np.array([getattr(stamp, "day", 1) for stamp in values], dtype=np.int64)


def seconds(time: Any) -> np.ndarray:
    """Seconds since 1970 in the stamps' own calendar, rounded to whole ones."""
    values = np.ravel(time)
    if values.dtype.kind == "M":
        if ticks := _TICKS_PER_SECOND.get(np.datetime_data(values.dtype)[0]):
            return (values.view(np.int64) + ticks // 2) // ticks
        return values.astype("datetime64[s]").astype(np.int64)
    epoch = cftime.datetime(1970, 1, 1, calendar=calendar(values)).toordinal()

    def elapsed(stamp: cftime.datetime) -> int:
        clock = 3600 * stamp.hour + 60 * stamp.minute + stamp.second + round(stamp.microsecond / 1e6)
        return DAY * (stamp.toordinal() - epoch) + clock

    return np.array([elapsed(stamp) for stamp in values], dtype=np.int64)


def month_starts(count: np.ndarray, calendar: str = "proleptic_gregorian") -> np.ndarray:
    """The inverse of `months`: datetime64 where xarray would decode to it, else cftime."""
    count = np.asarray(count, dtype=np.int64)
    years = count // 12
    if calendar in STANDARD and ((years >= 1678) & (years < 2262)).all():
        return (count - _MONTHS_BEFORE_1970).astype("datetime64[M]").astype("datetime64[ns]")
    has_year_zero = True if years.min() < 1 else None
    example = cftime.num2date(0, "days since 2000-01-01", calendar, has_year_zero=has_year_zero)
    date = type(example)  # xarray wants the calendar's own subclass of cftime.datetime
    return np.array([date(n // 12, n % 12 + 1, 1, has_year_zero=example.has_year_zero) for n in count.tolist()])


def from_seconds(elapsed: np.ndarray, calendar: str) -> np.ndarray:
    """The inverse of `seconds`."""
    fits_datetime64 = (np.abs(elapsed) < 290 * 365 * DAY).all()
    if calendar in STANDARD and fits_datetime64:
        return (elapsed.astype(np.int64) * _TICKS_PER_SECOND["ns"]).view("datetime64[ns]")
    return cftime.num2date(elapsed, "seconds since 1970-01-01", calendar)


def steps_between(numbers: np.ndarray) -> np.ndarray:
    """The differences between the distinct values, in ascending order of the values."""
    steps = np.diff(numbers)
    if not (steps >= 0).all():
        steps = np.diff(np.sort(numbers))
    return steps[steps > 0]


def frequency(time: Any) -> Frequency:
    """The length of a period: "year", "season", "month" or a step. Gaps do not change it. One stamp is a month."""
    values = np.ravel(time)
    if values.dtype.kind in "iu":
        return "year"
    if values.dtype.kind != "M":
        months(values[:1])  # raises unless they are dates
    steps = steps_between(seconds(values))
    if not steps.size:
        return "month"
    shortest = int(steps.min())
    # Months differ in length, so equal steps of 28 or 30 days are no months, unless the calendar has 360 days.
    equal_days = steps.size > 2 and (steps == shortest).all() and shortest % DAY == 0 and calendar(values) != "360_day"
    if shortest < 27 * DAY or (equal_days and shortest < 359 * DAY):
        return np.timedelta64(shortest, "s")
    month_steps = steps_between(months(values))
    if shortest >= 359 * DAY and np.isin(month_steps % 12, (11, 0, 1)).all():
        return "year"
    if month_steps.size and month_steps.min() == 3 and not (month_steps % 3).any():
        return "season"
    return "month"


def describe(time: Any) -> str:
    """The frequency in words."""
    step = frequency(time)
    if isinstance(step, str):
        return {"year": "annual", "season": "seasonal", "month": "monthly"}[step]
    hours = float(step / np.timedelta64(1, "h"))
    if hours % 24:
        return "hourly" if hours == 1 else f"{hours:g}-hourly"
    return "daily" if hours == 24 else f"{hours / 24:g}-daily"


def periods(time: Any, step: Frequency | None = None) -> np.ndarray:
    """The number of each stamp's period: consecutive ones differ by 1. Years and months agree across calendars."""
    step = frequency(time) if step is None else step
    if not np.size(time):
        return np.empty(0, np.int64)
    if not isinstance(step, str):
        elapsed = seconds(time)
        length = int(step / np.timedelta64(1, "s"))
        since_first = np.rint((elapsed - elapsed[0]) / length).astype(np.int64)
        return elapsed[0] // length + since_first
    count = months(time)
    if step == "year":  # counted from stamp to stamp, because steps of 365 days drift across New Year
        years_apart = np.rint(np.diff(count, prepend=count[0]) / 12).astype(np.int64)
        return count[0] // 12 + np.cumsum(years_apart)
    return (count + 1) // 3 if step == "season" else count


def period_starts(time: Any, step: Frequency, calendar: str) -> np.ndarray:
    """The one stamp that stands for each period: the start of its year, month or day. Shorter steps keep theirs."""
    if not isinstance(step, str):
        elapsed = seconds(time)
        in_whole_days = not step % _ONE_DAY
        return from_seconds(elapsed // DAY * DAY if in_whole_days else elapsed, calendar)
    if step == "year":
        ordered, place = np.unique(time, return_inverse=True)
        return month_starts(12 * periods(ordered, step)[place], calendar)
    return month_starts(months(time), calendar)


def one_calendar(axes: Sequence[np.ndarray], what: str) -> list[np.ndarray]:
    """Time axes whose stamps compare with each other: in their own calendar if they share one, else the standard."""
    calendars = {calendar(axis) for axis in axes}
    if len(calendars) == 1 and len({axis.dtype for axis in axes}) == 1:
        return list(axes)
    if all(_at_month_starts(axis) for axis in axes):
        joined = month_starts(np.concatenate([months(axis) for axis in axes]))
    elif calendars <= set(STANDARD):
        joined = from_seconds(np.concatenate([seconds(axis) for axis in axes]), "proleptic_gregorian")
    else:
        raise InputError(
            f"The calendars of {what} differ ({', '.join(sorted(calendars))}), and only months and years line up "
            "across calendars. Take monthly means, or use xarray's `convert_calendar`."
        )
    return split_like(joined, axes)


def split_like(joined: np.ndarray, axes: Sequence[np.ndarray]) -> list[np.ndarray]:
    """`joined` cut into parts as long as the `axes`."""
    ends = np.cumsum([axis.size for axis in axes])
    return np.split(joined, ends[:-1])


def _at_month_starts(stamps: np.ndarray) -> bool:
    return bool((days(stamps) == 1).all()) and np.unique(months(stamps)).size == stamps.size


def label(stamp: Any, frequency: Frequency | None = None) -> str:
    """A stamp as people write it: "1991", "1991-06" or "1991-06-15". With no frequency, a first of month is a month."""
    value = np.ravel(stamp)[0]
    if isinstance(value, np.integer):
        return str(value)
    text = np.datetime_as_string(value, "m") if isinstance(value, np.datetime64) else value.isoformat()
    day, clock = text.split("T")
    month = day.rpartition("-")[0]
    year = month.rpartition("-")[0]
    if isinstance(frequency, str):
        return year if frequency == "year" else month
    if not clock.startswith("00:00") or (frequency is not None and frequency < _ONE_DAY):
        return f"{day} {clock[:5]}"
    return month if frequency is None and day.endswith("-01") else day


def span(time: Any) -> str:
    """The first and last period, as in "1986-01 to 1995-12"."""
    values = np.ravel(time)
    step = frequency(values) if values.size > 1 else None
    first = label(values.min(), step)
    last = label(values.max(), step)
    return first if first == last else f"{first} to {last}"


def require_regular(time: Any, what: str) -> None:
    """Raise unless every period follows the one before. `what` names the data in the message."""
    values = np.ravel(time)
    step = frequency(values)
    jumps = np.diff(periods(values, step))
    if (jumps == 1).all():
        return
    at = int(np.flatnonzero(jumps != 1)[0])
    before = label(values[at], step)
    after = label(values[at + 1], step)
    if jumps[at] < 1:
        raise InputError(
            f"The times of {what} repeat or are out of order: {after} follows {before}. `open_fields` sorts them and "
            "settles repeats."
        )
    unit = step if isinstance(step, str) else "step"
    lacking = f"1 {unit} is" if jumps[at] == 2 else f"{jumps[at] - 1} {unit}s are"
    raise InputError(
        f"There is a gap in the times of {what}: {lacking} missing between {before} and {after}. Add the missing "
        "data, or select a period on one side of the gap."
    )


def within(time: Any, period: Sequence[Any] | None) -> np.ndarray:
    """Which stamps lie in ``(start, end)``. Each is a year, "1991-06", "1991-06-15" or None, and is included whole."""
    values = np.ravel(time)
    if period is None:
        return np.ones(values.size, bool)
    if isinstance(period, str) or not isinstance(period, Sequence) or len(period) != 2:
        raise InputError(f'A period is a start and an end, such as ("1986-01", "1995-12"), not {period!r}.')
    start = _day_number(period[0], month=1, day=1, if_open=-np.inf)
    end = _day_number(period[1], month=12, day=31, if_open=np.inf)
    if start > end:
        raise InputError(f"The period starts ({period[0]}) after it ends ({period[1]}).")
    number = 32 * months(values) + days(values)
    return (start <= number) & (number <= end)


def _day_number(date: Any, month: int, day: int, if_open: float) -> float:
    """A number that orders the days of any calendar. `month` and `day` stand in where `date` has none."""
    if date is None or date == "":
        return if_open
    found = _DATE.fullmatch(str(date).strip())
    if not found:
        raise InputError(f'{date!r} is not a date. Write it as "1991", "1991-06" or "1991-06-15".')
    count = 12 * int(found["year"]) + int(found["month"] or month) - 1
    return 32 * count + int(found["day"] or day)
