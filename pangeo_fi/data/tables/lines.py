"""Telling the lines of a table's file apart: titles, headings, rows of data and notes. Only a sample is split here."""

import collections
import csv
import dataclasses
import itertools
import re
import statistics
from collections.abc import Sequence

from pangeo_fi.data.cf.dates import MONTH_NUMBERS
from pangeo_fi.errors import InputError

SPACES = " "
"""The separator of a table whose cells are parted by any run of spaces and tabs."""

_SEPARATORS = (";", "\t", ",", "|", SPACES)  # a table with the earlier ones may hold the later inside its cells
_MONTH = f"(?:{'|'.join(MONTH_NUMBERS)})"
_CLOCK = r"(?:[t_ ]+\d\d?:.*)?"

NUMBER = re.compile(r"[-+−]?(?:\d+|\d{1,3}(?:[,.'’\s]\d{3})+|(?=[.,]\d))(?:[.,]\d*)?(?:e[-+]?\d+)?", re.IGNORECASE)
BLANK = re.compile(r"(?i)|n/?a|nan|null|none|\.|\*+|[-–—]+|#.*")
DATE = re.compile(
    rf"\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}{_CLOCK}|\d{{4}}[-/m]\d\d?|\d\d?[-/]\d{{4}}"
    rf"|(?:\d{{1,4}}[-/. ]*)?{_MONTH}[-/., ]*\d[\d, ]*{_CLOCK}|\d{{4}}[-/ ]*{_MONTH}",
    re.IGNORECASE,
)
TIME_HEADING = re.compile(r"(?i)\W*(year|yr|date|time|month)")
_TIME = re.compile(rf"\d+(?:[.,]\d*)?|{DATE.pattern}", re.IGNORECASE)
_YEAR_FIRST = re.compile(r"[12]\d{3}(?:(?:\d\d){0,3}|[.,]\d+)")
_RUN_TOGETHER = re.compile(r"\d[-+\d.,;/]*[\s;][-+\d.,;/\s]*")  # several cells, under the wrong separator
_LONE_MARKER = re.compile(r"\s*(?:-\d+|9+)\.?\d*\s*")
_NO_CONTENT = re.compile(r"[-=_+|,;\"\s]*")


@dataclasses.dataclass(frozen=True)
class Layout:
    """How the rows of data in a file are written."""

    separator: str
    time_column: int
    """A column with a time, or part of one, in every row."""
    width: int
    """How many cells most rows fill."""
    sample: list[list[str]]

    def is_row(self, line: str) -> bool:
        """Whether a line near the top or the bottom of the table is data, even with a typing error."""
        cells = split(line, self.separator)
        if is_comment(line) or len(cells) <= max(self.time_column, 1):
            return False
        time = cells[self.time_column]
        others = cells[self.time_column + 1 :] + cells[: self.time_column]
        if not _TIME.fullmatch(time):
            is_mistyped_time = re.fullmatch(r"\w?\d\d.*", time) is not None
            return is_mistyped_time and len(cells) == self.width and all(map(NUMBER.fullmatch, others))
        if len(cells) == 2 < self.width and re.fullmatch(r"\d{4} \d{4}", " ".join(cells)):
            return False  # NOAA's indices start with their first and last year
        if self.separator != SPACES or re.search(r"\d", others[0]) or BLANK.fullmatch(others[0]):
            return True
        return len(cells) == self.width and any(map(NUMBER.fullmatch, others))

    def first_and_last_row(self, lines: Sequence[str]) -> tuple[int, int] | None:
        """The positions of the lines that start and end the data."""
        first = next((index for index, line in enumerate(lines) if self.is_row(line)), None)
        if first is None:
            return None
        last = None
        for index in reversed(range(first, len(lines))):
            if self.separator == SPACES and _LONE_MARKER.fullmatch(lines[index]):  # only notes come after NOAA's
                last = None
            elif self.is_row(lines[index]):
                last = last or index
                if len(split(lines[index], self.separator)) >= self.width:
                    break
        return first, last or first

    def other_lines(self) -> re.Pattern[str]:
        """Finds each line, with the break before it, that does not start as a row does."""
        cell = r'(?:"[^"\n]*"|[^\s#%]\S*)[ \t]+'
        if self.separator != SPACES:
            separator = re.escape(self.separator)
            cell = rf'(?![#%])(?:"[^"\n]*"|[^{separator}\n]*){separator}'
        row_start = rf'[ \t]*(?:{cell}){{{self.time_column}}}[ \t"]*(?:\d|(?i:{_MONTH})[-/., ]*\d)'
        quick_test = "(?![0-9])" if self.time_column == 0 else ""
        return re.compile(rf"\n{quick_test}(?!{row_start})(.*)")


def split(line: str, separator: str) -> list[str]:
    """The cells of one line."""
    if separator == SPACES:
        line = " ".join(line.split())
    cells = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def is_comment(line: str) -> bool:
    return line.lstrip(' \t"').startswith(("#", "%"))


def is_empty(line: str) -> bool:
    """Whether a line is blank, a rule, or a spreadsheet's empty row."""
    return bool(_NO_CONTENT.fullmatch(line))


def find_layout(lines: Sequence[str], source: str) -> Layout:
    """The separator under which the first lines look most like rows with a time and a number."""
    sample = list(itertools.islice((line for line in lines if not is_comment(line)), 150))
    layouts = []
    for separator in _SEPARATORS:
        if layout := _layout_with(separator, sample):
            layouts.append(layout)
            if 2 * len(layout.sample) > len(sample):
                break  # no later one can be preferred
    if not layouts:
        raise InputError(
            f"{source} has no lines with a time and a number, such as `1991-06, 0.15`. Save it as UTF-8 text, with a "
            "row for each time or each year."
        )
    most_rows = max(len(layout.sample) for layout in layouts)
    return next(layout for layout in layouts if 2 * len(layout.sample) > most_rows)


def _layout_with(separator: str, sample: list[str]) -> Layout | None:
    rows_by_time_column = collections.defaultdict(list)
    for line in sample:
        cells = split(line, separator) if separator in line or separator == SPACES else []
        if (column := _time_column(cells)) is not None:
            rows_by_time_column[column].append(cells)
    if not rows_by_time_column:
        return None
    column, rows = max(rows_by_time_column.items(), key=lambda item: (len(item[1]), -item[0]))
    if not DATE.fullmatch(rows[0][column]) and all(row[0].isdigit() for row in rows):
        column = 0  # what looked like a year further along may be a value, such as a pressure
        rows = [row for own in rows_by_time_column.values() for row in own if row[0].isdigit()]
    width = max(statistics.multimode(len(filled(row)) for row in rows))
    return Layout(separator, column, width, rows)


def _time_column(cells: list[str]) -> int | None:
    """The cell that is most like a time, if another holds a value."""
    if cells and _RUN_TOGETHER.fullmatch(cells[0]) and not DATE.fullmatch(cells[0]):
        return None
    for pattern in (DATE, _YEAR_FIRST, _TIME):
        for column, cell in enumerate(cells):
            if pattern.fullmatch(cell):
                others = cells[:column] + cells[column + 1 :]
                return column if any(NUMBER.fullmatch(other) or BLANK.fullmatch(other) for other in others) else None
    return None


def filled(cells: list[str]) -> list[str]:
    """The cells without the empty ones at the end."""
    last = max((column for column, cell in enumerate(cells) if cell), default=-1)
    return cells[: last + 1]


def find_headings(above: Sequence[str], layout: Layout) -> list[str]:
    """The headings among the lines above the data, or none. A row of units may come between."""
    nearest_first = [line for line in reversed(above) if not is_empty(line)][:3]
    candidates = [_as_headings(line.lstrip("#% "), layout) for line in nearest_first]
    for headings in candidates:
        if any(map(TIME_HEADING.match, headings)):
            return headings
    return candidates[0] if candidates else []


def _as_headings(line: str, layout: Layout) -> list[str]:
    """The cells of a line, if they can head the table's columns."""
    cells = split(line, layout.separator)
    if all(NUMBER.fullmatch(cell) or not cell for cell in cells[:2]):
        return []
    if layout.separator != SPACES:
        # Too few headings are kept if they are clearly headings, so that the surplus cells of the rows are refused.
        fits = len(cells) >= layout.width or TIME_HEADING.match(cells[0])
        return cells[: max(layout.width, len(filled(cells)))] if fits and len(filled(cells)) > 1 else []
    if len(cells) == layout.width - 1 and (cells[0].lower() in MONTH_NUMBERS or line.startswith('"')):
        return ["", *cells]  # the years, or R's row names, have no heading
    for headings in (cells, re.split(r"\s{2,}|\t", line.strip())):
        if len(headings) == layout.width:
            return [heading.rstrip(",") for heading in headings]
    return []
