"""Which columns of a table give the time of each row, and those times."""

import re

import numpy as np
import xarray as xr

from pangeo_fi.data.cf import dates, times
from pangeo_fi.data.cf.time_units import YEARS, to_seconds
from pangeo_fi.data.tables.lines import DATE
from pangeo_fi.data.tables.table import Table
from pangeo_fi.errors import InputError

_HEADINGS = {
    "year": rf"{YEARS.pattern}|yy|year\s*[(\[/].*",
    "month": r"months?|mon|mo|mn|mm|mth|seas(on)?",
    "day": r"day|dd|dy",
    "day of year": r"doy|day(.of.year)?",
    "hour": r"hour|hr|hh",
    "date": r"(decimal.)?date|(valid_|date.?)?time(stamp)?|(date|time)\s*[(\[].*|yyyy.?mm(.?dd)?|year.?mon(th)?",
    "row number": r"|unnamed: ?0|index|row|no\.?|#|\.\.\.1",
}
_FIRST_LIKELY_YEAR = 500  # smaller numbers may count rows or steps, so only a heading makes them years
_SPREADSHEET_EPOCH = np.datetime64("1899-12-30", "s")


def row_times(table: Table) -> tuple[np.ndarray, set[int]]:
    """The stamp of each row, and the columns that tell of time or count rows, and so are no series."""
    month = _month_column(table)
    main = _main_column(table, month)
    not_series = {main, *_row_numbers(table)}
    for kind in ("year", "date"):
        not_series.update(_headed(table, kind))

    if _holds_dates(table, main):
        clocks = [column for column in table.cells if re.fullmatch(r"\d\d?:\d\d(:\d\d)?", table.first_cell(column))]
        not_series.update(clocks, _headed(table, "day"), [] if month is None else [month])
        return _from_dates(table, main, clocks), not_series

    numbers = table.numbers(main)
    if month is None and _counts_within(table, main + 1, numbers, lengths=range(12, 13)):
        month = main + 1
    are_years = main in _headed(table, "year") or numbers.min() >= _FIRST_LIKELY_YEAR
    if are_years and month is not None and (numbers % 1 == 0).all() and numbers.max() < 10_000:
        stamps, used = _from_years_and_months(table, numbers, month)
        return stamps, not_series | used
    if main in _headed(table, "year") and (days := _headed(table, "day of year")):
        starts = times.month_starts(12 * numbers)
        elapsed = times.seconds(starts) + np.rint((table.numbers(days[0]) - 1) * times.DAY).astype(np.int64)
        return times.from_seconds(elapsed, times.calendar(starts)), not_series | {days[0]}
    return _from_numbers(table, main, numbers), not_series


def _headed(table: Table, kind: str) -> list[int]:
    """The columns with a heading of this kind."""
    pattern = re.compile(_HEADINGS[kind], re.IGNORECASE)
    return [column for column, heading in enumerate(table.headings) if pattern.fullmatch(heading)]


def _holds_dates(table: Table, column: int) -> bool:
    return bool(DATE.fullmatch(table.first_cell(column)))


def _row_numbers(table: Table) -> list[int]:
    """The first column, if it only numbers the rows, as pandas and R write it by default."""
    if table.cells.shape[1] < 3 or table.cells[0].dtype.kind not in "iuf":
        return []
    if table.headings and 0 not in _headed(table, "row number"):
        return []
    numbers = table.numbers(0)
    if table.headings:
        others_tell_time = _headed(table, "year") or _headed(table, "date") or _holds_dates(table, 1)
        return [0] if others_tell_time or numbers.min() < _FIRST_LIKELY_YEAR else []
    counts_rows = numbers[0] <= 1 and (np.diff(numbers) == 1).all()
    next_is_year = re.fullmatch(r"[12]\d{3}(\.0)?", table.first_cell(1)) and table.cells[1].is_monotonic_increasing
    return [0] if counts_rows and (_holds_dates(table, 1) or next_is_year) else []


def _month_column(table: Table) -> int | None:
    """The column of months or seasons, by its names or its heading."""
    for column in table.cells:
        if table.first_cell(column).lower().rstrip(".") in dates.MONTH_NUMBERS:
            return column
    for column in _headed(table, "month"):
        # A column so headed may also hold whole dates, or millimetres of rain.
        if table.cells[column].dtype.kind in "iuf" and np.isin(table.numbers(column), np.arange(1, 13)).mean() >= 0.5:
            return column
    return None


def _main_column(table: Table, month: int | None) -> int:
    """The column of dates or years: by its heading or, failing that, the first that can be."""
    years, headed_dates = _headed(table, "year"), _headed(table, "date")
    written_dates = [column for column in table.cells if _holds_dates(table, column)]
    if years:  # then another column of dates may be one of revisions
        written_dates = [column for column in written_dates if column in years + headed_dates]
    by_heading = years + headed_dates if month is not None else headed_dates + years
    skipped = {month, *_row_numbers(table)}
    candidates = [*sorted(written_dates, key=lambda column: column not in headed_dates), *by_heading, *table.cells]
    for column in candidates:
        if column not in skipped and (column in written_dates or re.match(r"\d[^:]*$", table.first_cell(column))):
            return column
    raise InputError(f"{table.source} has no column of times. Give it one headed `date` or `year`.")


def _counts_within(table: Table, column: int, period: np.ndarray, lengths: range) -> bool:
    """Whether a column counts from 1 to one of the `lengths` within each `period`, as months do within years.

    Quarters and members count within years too, so it must reach the end, unless there is only one period.
    """
    if column not in table.cells or table.cells[column].dtype.kind not in "iuf":
        return False
    counts = table.numbers(column)
    periods = times.steps_between(period).size + 1
    reaches_end = counts.max() in lengths or (periods == 1 and not table.headings)
    return reaches_end and periods < period.size and bool(np.isin(counts, range(1, lengths.stop)).all())


def _from_dates(table: Table, column: int, clocks: list[int]) -> np.ndarray:
    """The stamps of a column of dates, whose times of day may be in another."""
    cells = table.cells[column]
    if cells.dtype.kind == "M" and not clocks and not cells.hasnans:
        return cells.to_numpy("datetime64[s]")
    text = cells.astype(str).fillna("").str.strip()
    if clocks:
        text = text + " " + table.cells[clocks[0]].fillna("").str.strip()
    return dates.from_text(text, table.source)


def _from_years_and_months(table: Table, years: np.ndarray, month: int) -> tuple[np.ndarray, set[int]]:
    """The stamps, with days and hours if there are any, and the columns used besides the years."""
    if table.cells[month].dtype.kind in "iuf":
        months = table.numbers(month)
    else:
        names = table.cells[month].str.strip().str.lower().str.rstrip(".")
        months = names.map(dates.MONTH_NUMBERS).to_numpy(float)
    is_month = np.isin(months, np.arange(1, 13))
    if not is_month.all():
        line = table.cells.index[is_month.argmin()]
        raise InputError(f"Line {line} of {table.source} has '{table.cells.at[line, month]}' where a month belongs.")
    used = {month}
    days = np.ones(years.size)
    day_columns = _headed(table, "day")
    if not day_columns and _counts_within(table, month + 1, 12 * years + months, lengths=range(28, 32)):
        day_columns = [month + 1]
    if day_columns:
        days = table.numbers(day_columns[0])
        used.add(day_columns[0])
        for hour in _headed(table, "hour")[:1]:
            days = days + table.numbers(hour) / 24
            used.add(hour)
    return dates.from_parts(years, months, days, table.source), used


def _from_numbers(table: Table, column: int, numbers: np.ndarray) -> np.ndarray:
    """Stamps for a lone column of numbers: years, dates such as 199106, or a spreadsheet's count of days."""
    if layout := dates.digit_layout(numbers):
        return dates.from_digits(numbers, layout, table.source)
    heading = table.headings[column].lower() if table.headings else ""
    if column in _headed(table, "year") and numbers.max() < 10_000:
        return dates.from_years(numbers, table.source)
    if re.fullmatch(r"months since \d{4}-\d\d-\d\d", heading):
        return times.from_seconds(*to_seconds(xr.Variable("time", numbers), heading, "standard", table.source))

    is_count = "since" in heading  # from a date, in a calendar that the table does not give
    are_a_month_apart = 28 <= times.steps_between(numbers).min(initial=np.inf) <= 31
    if not is_count and numbers.min() > 60 and numbers.max() < 150_000:
        stamps = _SPREADSHEET_EPOCH + np.rint(numbers * times.DAY).astype("timedelta64[s]")
        # Days counted from another date would not all fall on the first, or all on the last, of a month.
        fit_months = any((times.days(stamps + np.timedelta64(shift, "D")) == 1).all() for shift in (0, 1))
        if (fit_months and numbers.size > 2) or ("date" in heading and (numbers.max() >= 10_000 or are_a_month_apart)):
            return stamps
    if not (is_count or are_a_month_apart) and numbers.min() >= _FIRST_LIKELY_YEAR and numbers.max() < 3000:
        return dates.from_years(numbers, table.source)
    raise InputError(
        f"The times in {table.source} run from {numbers.min():.10g} to {numbers.max():.10g}, and nothing says what "
        "they count. Write dates such as 1991-06-15 or, if they are years, head their column `year`."
    )
