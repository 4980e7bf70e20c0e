"""Series from text tables: a forcing history, a climate index."""

import csv
import re
import statistics
from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr

from pangeo_fi.data.cf import provenance, times
from pangeo_fi.data.cf.values import UNDECLARED
from pangeo_fi.data.files.combine import combine, join
from pangeo_fi.data.files.tidy import tidy_fields
from pangeo_fi.data.storage.locations import Location, Options, failure, fingerprint, read_bytes, redact
from pangeo_fi.errors import InputError, unknown

Columns = Sequence[str] | Mapping[str, str] | None
SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".data")
_MISSING = (-99.9, -99.99, -999.9, -999.99, *UNDECLARED)
_BLANK = re.compile(r"|n/?a|nan|null|\*+|-+", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_DATE = re.compile(r"(\d{4})[-/](\d\d?)(?:[-/](\d\d?)(?:[T ](\d\d):(\d\d).*)?)?")
_TIME = re.compile(r"\d[-/.:\dTZ+ ]*")


def open_series(
    path: Location, columns: Columns = None, *, like: xr.Dataset | None = None, storage_options: Options = None
) -> xr.Dataset:
    """Open a text or CSV table as one series per column.

    Args:
        path: The table. Its first column is the time: a date, a year, a decimal year, or a year followed by a month.
        columns: The columns to take, by their headings. A mapping also renames them, as in ``{"global": "AOD"}``.
            A table with no headings takes a name for each column after the time.
        like: Fields to line the series up with. The result has their times, and a monthly series becomes annual
            means if they are annual, so that ``fields.merge(series)`` is exact.
        storage_options: For a URL, as fsspec takes them.
    """
    where = redact(path, storage_options)
    table = read_table(path, columns, storage_options)
    series = join([(tidy_fields(table, where, fingerprint(path, storage_options)), {})], "error")
    if like is None:
        return series
    if "time" not in like.dims:
        raise InputError(f"The fields to line {where} up with have no time dimension. Open them with `open_fields`.")
    stamps = like["time"].values
    own = times.period_starts(stamps, times.frequency(stamps), times.calendar(stamps))
    probe = xr.Dataset({"the fields": (("time", "region"), np.zeros((own.size, 1)))}, {"time": own})
    first, last = times.months(series["time"][[0, -1]])
    covered = first <= times.months(own)[0] and times.months(own)[-1] <= last
    if not covered or (lined := combine([probe, series])).sizes["time"] < own.size:
        raise InputError(
            f"{provenance.location(series)} ({times.span(series['time'])}) lacks some times of the fields "
            f"({times.span(stamps)}). Open the fields with a `period` that it covers."
        )
    return lined[list(series)].assign_coords(time=like["time"].variable)


def read_table(path: Location, columns: Columns = None, storage_options: Options = None) -> xr.Dataset:
    """The table as it is, ready for `tidy_fields`."""
    where = redact(path, storage_options)
    if (contents := read_bytes(path, storage_options)) is None:
        raise failure(FileNotFoundError(), path, storage_options)
    if b"\0" in contents:
        raise InputError(f"{where} is not a table in UTF-8 text. In a spreadsheet, save it as CSV UTF-8.")
    headings, rows = _rows(contents.decode("utf-8-sig", errors="replace").splitlines(), where)
    values = np.array([[_number(cell, line, where) for cell in cells[1:]] for line, cells in rows.items()])
    values[np.isin(values, _MISSING)] = np.nan
    first = [cells[0] for cells in rows.values()]
    years = all(re.fullmatch(r"\d{1,4}", cell) for cell in first)
    lowered = [heading.lower() for heading in headings]
    if years and _holds_months(first, values[:, 0], lowered):
        stamps = times.month_starts(12 * np.array(first, int) + values[:, 0] - 1)
        if lowered[2:3] == ["day"]:
            stamps = _stamps(
                [f"{y:0>4}-{m:.0f}-{d:.0f}" for y, (m, d) in zip(first, values[:, :2], strict=True)], where
            )
            values, headings = values[:, 1:], headings[1:]
        values, headings = values[:, 1:], headings[1:]
    elif years and values.shape[1] >= 12 and (lowered[1][:3] == "jan" if headings else values.shape[1] == 12):
        stamps = times.month_starts((12 * np.array(first, int)[:, None] + np.arange(12)).ravel())
        values, headings = values[:, :12].reshape(-1, 1), []
    else:
        stamps = _stamps(first, where)
    chosen = _choose(headings[1:], values.shape[1], columns, where)
    filled = np.flatnonzero(np.isfinite(values[:, list(chosen.values())]).any(axis=1))
    if not filled.size:
        raise InputError(f"{where} holds no values.")
    keep = slice(filled[0], filled[-1] + 1)
    return xr.Dataset({name: ("time", values[keep, column]) for name, column in chosen.items()}, {"time": stamps[keep]})


def _rows(lines: list[str], where: str) -> tuple[list[str], dict[int, list[str]]]:
    """The headings, if any, and the cells of each line of data by its number. Titles and notes are passed over."""
    cells = {number: _cells(line.lstrip("#% ")) for number, line in enumerate(lines, 1) if line.strip(" ,;\t-=")}
    rows = {
        number: row
        for number, row in cells.items()
        if len(row) > 1 and _TIME.fullmatch(row[0]) and lines[number - 1].lstrip()[0] not in "#%"
    }
    numeric = [n for n, row in rows.items() if all(_NUMBER.fullmatch(c) or _BLANK.fullmatch(c) for c in row[1:])]
    if not numeric:
        raise InputError(
            f"{where} has no lines that start with a time and go on with numbers, such as `1991-06, 0.15`. Save it as "
            "UTF-8 text with the time in the first column."
        )
    width = max(statistics.multimode(len(rows[number]) for number in numeric))
    if len(rows[numeric[0]]) == 2 and width == 13:  # NOAA's indices start with their first and last year
        del numeric[0]
    if width >= 13 and re.fullmatch(r"\d{4}", rows[numeric[-1]][0]):  # a row per year, and this year is not over
        rows[numeric[-1]] += [""] * (width - len(rows[numeric[-1]]))
    full = [number for number, row in rows.items() if len(row) == width]
    start, end = min(full[0], numeric[0]), max(full[-1], numeric[-1])
    for number in sorted(cells.keys() - {*full}):
        if start <= number <= end and lines[number - 1].lstrip()[0] not in "#%":
            raise InputError(
                f"Line {number} of {where} is {lines[number - 1].strip()[:80]!r}, where the others have a time and "
                f"{width - 1} value{'s' * (width > 2)}."
            )
    above = [row for number, row in cells.items() if number < start]
    headed = above and len(above[-1]) == width and not all(_NUMBER.fullmatch(cell) for cell in above[-1])
    return above[-1] if headed else [], {number: rows[number] for number in full}


def _cells(line: str) -> list[str]:
    if ";" in line or ("\t" in line and "," in line):  # spreadsheets where the comma is the decimal mark
        return [
            cell.strip().replace(",", ".") for cell in next(csv.reader([line], delimiter=";" if ";" in line else "\t"))
        ]
    if "," in line or "\t" in line:
        return [cell.strip() for cell in next(csv.reader([line], delimiter="," if "," in line else "\t"))]
    return line.split()


def _number(cell: str, line: int, where: str) -> float:
    if _NUMBER.fullmatch(cell):
        return float(cell)
    if _BLANK.fullmatch(cell):
        return np.nan
    raise InputError(f"Line {line} of {where} has {cell[:40]!r} where a number belongs.")


def _holds_months(years: list[str], second: np.ndarray, headings: list[str]) -> bool:
    named = bool(headings) and headings[1] in ("month", "mon", "mo", "mm")
    return bool(np.isin(second, np.arange(1, 13)).all()) and (named or len(set(years)) < len(years))


def _stamps(cells: list[str], where: str) -> np.ndarray:
    cells = [re.sub(r"^(\d{4})(\d\d)(\d\d)?$", lambda m: "-".join(filter(None, m.groups())), cell) for cell in cells]
    if all(_NUMBER.fullmatch(cell) for cell in cells):
        return times.from_years(np.array(cells, float), where)
    stamps = []
    for cell in cells:
        try:
            year, month, day, hour, minute = _DATE.fullmatch(cell).groups()  # type: ignore[union-attr]
            stamps.append(np.datetime64(f"{year}-{month:0>2}-{day or 1:0>2}T{hour or 0:0>2}:{minute or 0:0>2}", "s"))
        except AttributeError, ValueError:
            raise InputError(f"{cell!r} in {where} is not a date with the year first, such as 1991-06-15.") from None
    return np.array(stamps)


def _choose(headings: list[str], count: int, columns: Columns, where: str) -> dict[str, int]:
    """The name and position of each column to keep."""
    columns = [columns] if isinstance(columns, str) else columns
    if not headings:
        if columns is None or isinstance(columns, Mapping) or len(columns) != count:
            raise InputError(
                f"{where} has no headings for its {count} series. Give one name for each, as in "
                f"columns={[f'series{n + 1}' for n in range(min(count, 3))]}."
            )
        return {name: index for index, name in enumerate(columns)}
    renamed = columns if isinstance(columns, Mapping) else {name: name for name in columns or headings}
    for heading in renamed:
        if heading not in headings:
            raise InputError(f'{where}: {unknown("column", heading, headings)} To rename one, give {{"old": "new"}}.')
        if headings.count(heading) > 1:
            raise InputError(f"{where} has two columns headed {heading!r}. Rename one.")
    return {name: headings.index(heading) for heading, name in renamed.items()}
