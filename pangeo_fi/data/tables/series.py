"""From a table to series: one for each column, or one from twelve columns of months, with NaN for missing."""

import functools
import re
from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr

from pangeo_fi.data.cf import dates, times
from pangeo_fi.data.cf.missing import HUGE, extremes, looks_like_marker, without, without_undeclared
from pangeo_fi.data.cf.packing import MASKED, Missing, given_markers
from pangeo_fi.data.cf.values import as_slice
from pangeo_fi.data.tables.table import Table, uneven_row
from pangeo_fi.data.tables.time_columns import row_times
from pangeo_fi.errors import InputError, unknown

Columns = Sequence[str] | Mapping[str, str] | None

_NUMBER = r"[-+]?\d+\.?\d*(?:e[-+]?\d+)?"
_DECLARATIONS = (
    rf"(?:missing|no.?data|fill)(?:[ _]?(?:values?|data|flag|code))?(?:\W|is|are|as|by|denoted|marked)*?({_NUMBER})",
    rf"({_NUMBER})\W*(?:is|means|denotes|for)?\W*missing",
)


def to_series(table: Table, columns: Columns, missing: Missing, keep_repeats: bool) -> xr.Dataset:
    """The chosen series, in order of time, from the first time with a value to the last.

    With `keep_repeats`, a time that comes twice is left for `splice` to settle.
    """
    columns = [columns] if isinstance(columns, str) else columns
    stamps, not_series = row_times(table)
    others = [column for column in table.cells if column not in not_series]
    month_columns = _month_columns(table, others, stamps, columns)
    _require_whole_rows(table, may_end_early=bool(month_columns))
    lines = table.cells.index.to_numpy()

    if month_columns and (name := _name_of_months(table, others, columns)):
        values = {name: np.stack([table.numbers(column) for column in month_columns], axis=1).ravel()}
        stamps = times.month_starts((times.months(stamps)[:, None] + np.arange(12)).ravel())
        lines = lines.repeat(12)
    else:
        values = {name: table.numbers(column) for name, column in _choose(table, others, columns).items()}

    if (stamps != stamps[0]).any():
        stamps = times.period_starts(stamps, times.frequency(stamps), times.calendar(stamps))
    declared = _declared_markers(table)
    series = {name: _masked(own, declared, missing) for name, own in values.items()}
    order = np.argsort(stamps, kind="stable")
    if not keep_repeats:
        order = _each_time_once(order, stamps, list(series.values()), lines, table.source)
    is_empty = functools.reduce(np.logical_and, (np.isnan(variable.values) for variable in series.values()))
    with_values = np.flatnonzero(~is_empty[order])
    if not with_values.size:
        raise InputError(f"{table.source} holds no values.")
    rows = as_slice(order[with_values[0] : with_values[-1] + 1])
    time = xr.Variable("time", stamps[rows], {"standard_name": "time"})
    return xr.Dataset({name: variable[rows] for name, variable in series.items()}, {"time": time})


def _month_columns(table: Table, others: list[int], stamps: np.ndarray, columns: Columns) -> list[int]:
    """The twelve columns of a table that has a row for each year and a column for each month; otherwise none."""
    if len(others) < 12 or (times.months(stamps) % 12).any() or (times.days(stamps) > 1).any():
        return []
    if table.headings:
        windows = (others[start : start + 12] for start in range(len(others) - 11))
        return next(filter(None, (_in_calendar_order(table, window) for window in windows)), [])
    if columns is not None and len(columns) == len(others):
        return []
    if len(others) == 13:  # the last may be the annual mean, or the sum
        totals = np.stack([table.numbers(column) for column in others[:12]]).sum(axis=0)
        last = table.numbers(others[12])
        tolerance = 0.06 + 0.02 * np.nanmedian(np.abs(last))
        is_annual = any(np.nanmedian(np.abs(totals / count - last)) <= tolerance for count in (1, 12))
        return others[:12] if is_annual else []
    return others if len(others) == 12 else []


def _in_calendar_order(table: Table, twelve: list[int]) -> list[int]:
    """Twelve columns from January to December, if their headings are the months of one year; otherwise none."""
    months = [_month_in_heading(table.headings[column]) for column in twelve]
    none_out_of_place = all(month in (number, None) for number, month in enumerate(months, 1))
    if none_out_of_place and table.headings[twelve[0]].lower().startswith("jan"):  # the rest may be another language
        return twelve
    if set(months) != set(range(1, 13)):
        return []
    ordered = [twelve[months.index(month)] for month in range(1, 13)]
    # A row from October to September holds parts of two years, and nothing says which. Alphabetical order does not.
    spans_two_years = ordered != twelve and np.count_nonzero(np.diff(ordered) != 1) == 1
    return [] if spans_two_years else ordered


def _month_in_heading(heading: str) -> int | None:
    if number := re.fullmatch(r"(?i)(?:m|month.?)?(\d\d?)", heading):
        return int(number[1])
    return dates.MONTH_NUMBERS.get(heading.lower().rstrip("."))


def _require_whole_rows(table: Table, may_end_early: bool) -> None:
    """Only the newest row of months may be short, and only if no blank stands for a month within it."""
    for line in table.short_rows:
        widest_gaps = [max(map(len, re.findall(r"\s+", row.strip()))) for row in _row_and_neighbour(table, line)]
        if not (may_end_early and line == table.cells.index[-1] and widest_gaps[0] <= widest_gaps[1] + 4):
            raise uneven_row(table.lines, line, table.cells.shape[1], table.source)


def _row_and_neighbour(table: Table, line: int) -> tuple[str, str]:
    before = table.cells.index[max(table.cells.index.get_loc(line) - 1, 0)]
    return table.lines[line - 1], table.lines[before - 1]


def _name_of_months(table: Table, others: list[int], columns: Columns) -> str | None:
    """The name for the monthly series, or None if `columns` asks for the table's own columns, such as annual means."""
    headings = [table.headings[column] for column in others] if table.headings else []
    if headings and isinstance(columns, Mapping):
        return None
    if not columns or isinstance(columns, Mapping):
        raise InputError(
            f'{table.source} has a row of months for each year. Name that series, as in columns=["index"].'
        )
    if headings and (len(columns) > 1 or _letters(columns[0]) in map(_letters, headings)):
        return None
    if len(columns) > 1:
        raise InputError(f"{table.source} holds one series, with a row of months for each year. Give it one name.")
    return columns[0]


def _letters(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


def _choose(table: Table, others: list[int], columns: Columns) -> dict[str, int]:
    """The name and position of each column to keep. Columns of text are left out unless they are asked for."""
    if not table.headings:
        numeric = _numeric(table, others)
        if columns is None or isinstance(columns, Mapping) or len(set(columns)) != len(numeric):
            example = [f"series{n + 1}" for n in range(len(numeric))]
            raise InputError(
                f"{table.source} has no headings for its {len(numeric)} series. Give one name for each, as in "
                f"columns={example[:3]}."
            )
        return dict(zip(columns, numeric, strict=True))
    named = _distinct_headings(table, others)
    if not columns:
        numeric = _numeric(table, others)
        return {heading: column for heading, column in named.items() if column in numeric}
    renamed = columns if isinstance(columns, Mapping) else {heading: heading for heading in columns}
    for heading in renamed:
        if heading not in named:
            problem = unknown("column", heading, named)
            raise InputError(f'{table.source}: {problem} To rename one, give {{"old": "new"}}.')
    if len(set(renamed.values())) < len(renamed):
        raise InputError(f"`columns` gives two columns of {table.source} the same name.")
    return {name: named[heading] for heading, name in renamed.items()}


def _numeric(table: Table, others: list[int]) -> list[int]:
    """The columns of numbers. If there are none, the first of text, so that the error can name a cell."""
    with_cells = [column for column in others if table.cells[column].notna().any()]
    if not with_cells:
        raise InputError(f"{table.source} holds no values.")
    return [column for column in with_cells if not table.is_text(column)] or with_cells[:1]


def _distinct_headings(table: Table, others: list[int]) -> dict[str, int]:
    """A name for each column. Those that share a heading are numbered: ANOM_1, ANOM_2."""
    headings = [table.headings[column] or "column" for column in others]
    named = {}
    for place, (heading, column) in enumerate(zip(headings, others, strict=True), 1):
        is_shared = headings.count(heading) > 1
        named[f"{heading}_{headings[:place].count(heading)}" if is_shared else heading] = column
    return named


def _declared_markers(table: Table) -> list[float]:
    """What the text around a table calls missing. NOAA gives the number alone, on the line below the data."""
    text = "\n".join([*table.above, *table.below])
    mentioned = [float(number) for pattern in _DECLARATIONS for number in re.findall(pattern, text, re.IGNORECASE)]
    markers = [number for number in mentioned if looks_like_marker(number) or -10 < number < 0]
    footer = re.fullmatch(rf"\s*({_NUMBER})(?:[\s,;]+(.*))?", table.below[0] if table.below else "", re.IGNORECASE)
    if footer and (not footer[2] or float(footer[1]) < 0 or looks_like_marker(float(footer[1]))):
        markers.append(float(footer[1]))
    return markers


def _masked(values: np.ndarray, declared: list[float], missing: Missing) -> xr.Variable:
    """A series with NaN for its markers, and an attribute that counts them."""
    markers = sorted({*declared, *given_markers(missing), *values[np.abs(values) >= HUGE].tolist()})
    kept = without(values, markers)
    undeclared: list[float] = []
    if missing is None:
        kept, undeclared = without_undeclared(kept, *extremes(kept))
    counted = []
    for marker in markers + undeclared:
        if count := np.count_nonzero(values == marker):
            reason = "far outside the other values" if marker in undeclared else "declared"
            counted.append(f"{marker:.7g} ({reason}): {count} of {values.size}")
    return xr.Variable("time", kept, {MASKED: "; ".join(counted) or "nothing"})


def _each_time_once(
    order: np.ndarray, stamps: np.ndarray, series: list[xr.Variable], lines: np.ndarray, source: str
) -> np.ndarray:
    """`order` without repeated rows. If their values differ, it is most often a table of several places."""
    ordered = stamps[order]
    again = np.flatnonzero(ordered[1:] == ordered[:-1])
    earlier, later = order[again], order[again + 1]
    for variable in series:
        values = variable.values
        differs = (values[earlier] != values[later]) & ~(np.isnan(values[earlier]) & np.isnan(values[later]))
        if differs.any():
            at = differs.argmax()
            raise InputError(
                f"{times.label(stamps[earlier[at]], times.frequency(stamps))} is twice in {source}, on lines "
                f"{lines[earlier[at]]} and {lines[later[at]]}, with different values. A table needs one row for each "
                "time, and a column for each place or scenario."
            )
    return np.delete(order, again + 1)
