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
_NO_CONTENT = re.compile(r"[-=_+|,;\"\s]*")


@dataclasses.dataclass(frozen=True)
class Layout:
    """How the rows of data in a file are written."""

    separator: str
    time_column: int
    """The first column that can hold a time. Text may come before it."""
    width: int
    """How many cells most rows fill."""
    sample: list[list[str]]

    def is_row(self, line: str) -> bool:
        """Whether a line near the top or the bottom of the table is data, even with a typing error."""
        cells = split(line, self.separator)
        if is_comment(line) or len(cells) <= self.time_column + 1:
            return False
        time, following, *rest = cells[self.time_column :]
        if not _TIME.fullmatch(time):
            is_mistyped_time = re.match(r"\w?\d{2}\S*$", time)
            return (
                bool(is_mistyped_time) and len(cells) == self.width and all(map(NUMBER.fullmatch, [following, *rest]))
            )
        if len(cells) == 2 < self.width and re.fullmatch(r"\d{4} \d{4}", " ".join(cells)):
            return False  # NOAA's indices start with their first and last year
        if self.separator != SPACES or any(map(str.isdigit, following)) or BLANK.fullmatch(following):
            return True
        return len(cells) == self.width and any(map(NUMBER.fullmatch, rest))

    def other_lines(self) -> re.Pattern[str]:
        """Finds each line, with the break before it, that does not start as a row does."""
        cell = r'(?:"[^"\n]*"|[^\s#%]\S*)[ \t]+'
        if self.separator != SPACES:
            separator = re.escape(self.separator)
            cell = rf'(?![#%])(?:"[^"\n]*"|[^{separator}\n]*){separator}'
        return re.compile(rf'\n(?![ \t]*(?:{cell}){{{self.time_column}}}[ \t"]*(?:\d|(?i:{_MONTH})[-/., ]*\d))(.*)')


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
    layouts = [layout for separator in _SEPARATORS if (layout := _layout_with(separator, sample))]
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
    width = max(statistics.multimode(len(filled(row)) for row in rows))
    return Layout(separator, column, width, rows)


def _time_column(cells: list[str]) -> int | None:
    """The first cell that can be a time, if a value follows it."""
    for column, cell in enumerate(cells):
        if _TIME.fullmatch(cell):
            has_value = any(NUMBER.fullmatch(value) or BLANK.fullmatch(value) for value in cells[column + 1 :])
            return column if has_value else None
        if re.fullmatch(r"\d[-+\d.,;/]*[\s;][-+\d.,;/\s]*", cell):  # several cells, run together
            return None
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
        return filled(cells) if fits and len(filled(cells)) > 1 else []
    if len(cells) == layout.width - 1 and (cells[0].lower() in MONTH_NUMBERS or line.startswith('"')):
        return ["", *cells]  # the years, or R's row names, have no heading
    for headings in (cells, re.split(r"\s{2,}|\t", line.strip())):
        if len(headings) == layout.width:
            return headings
    return []
