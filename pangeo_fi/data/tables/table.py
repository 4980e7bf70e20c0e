"""A table's cells, split by pandas, and their numbers."""

import dataclasses
import io
import re

import numpy as np
import pandas as pd

from pangeo_fi.data.tables.lines import (
    BLANK,
    DATE,
    NUMBER,
    SPACES,
    Layout,
    filled,
    find_headings,
    find_layout,
    is_comment,
    is_empty,
    split,
)
from pangeo_fi.errors import InputError

_GROUPED = r"[-+]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+(?:[^\d{mark}]\d*)?"
_ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([T ][\d:]+)?)?")
_COMMON_BLANKS = ["***", "****", "*****", "-", "--"]
_TOUCHING_MINUS = re.compile(r"-(?:(?<=\.\d-)|(?<=\.\d\d-)|(?<=\.\d\d\d-))(?=[\d.])")


@dataclasses.dataclass(frozen=True)
class Table:
    """The rows of data in a file, and the text around them."""

    source: str
    lines: list[str]
    headings: list[str]
    """One for each column, or none at all."""
    cells: pd.DataFrame
    """Columns are numbered from 0, and rows by their line in the file, from 1."""
    decimal_mark: str
    short_rows: list[int]
    """In a table parted by spaces, the lines that lack cells. Nothing shows which."""

    @property
    def above(self) -> list[str]:
        return self.lines[: self.cells.index[0] - 1]

    @property
    def below(self) -> list[str]:
        return [line for line in self.lines[self.cells.index[-1] :] if not is_empty(line)]

    def first_cell(self, column: int) -> str:
        return str(self.cells[column].iloc[0]).strip()

    def is_text(self, column: int) -> bool:
        """Whether a column holds only words or dates, such as flags or names. One number makes the rest errors."""
        values, is_word = self._numbers_and_words(column)
        if not is_word.any() or np.isfinite(values).any():
            return False
        word = str(self.cells[column].iloc[is_word.argmax()]).strip()
        return bool(DATE.fullmatch(word)) or not re.fullmatch(r"\W*\d[\W\d]*", word)

    def numbers(self, column: int) -> np.ndarray:
        """A column as floats, with NaN for blanks. Anything else is an error."""
        values, is_word = self._numbers_and_words(column)
        if is_word.any():
            line = self.cells.index[is_word.argmax()]
            cell = str(self.cells.at[line, column]).strip()
            heading = f" under {self.headings[column]!r}" if self.headings else ""
            raise InputError(f"Line {line} of {self.source} has {cell[:40]!r}{heading}, where a number belongs.")
        return values

    def _numbers_and_words(self, column: int) -> tuple[np.ndarray, np.ndarray]:
        cells = self.cells[column]
        if cells.dtype.kind in "iuf":
            return cells.to_numpy(float), np.zeros(cells.size, bool)
        text = cells.astype(str).fillna("").str.strip().str.replace("−", "-")
        for mark in ("'’ \u00a0\u202f", "," if self.decimal_mark == "." else "."):
            is_grouped = text.str.fullmatch(_GROUPED.format(mark=mark))
            text = text.mask(is_grouped, text.str.replace(f"[{mark}]", "", regex=True))
        if self.decimal_mark == ",":
            text = text.str.replace(",", ".")
        values = pd.to_numeric(text, errors="coerce").to_numpy(float)
        return values, np.isnan(values) & ~text.str.fullmatch(BLANK.pattern).to_numpy(bool)


def uneven_row(lines: list[str], line: int, width: int, source: str) -> InputError:
    return InputError(
        f"Line {line} of {source} is {lines[line - 1].strip()[:80]!r}, where the table has {width} cells."
    )


def split_table(text: str, source: str) -> Table:
    """Find the rows of data in a file's text. Titles, notes, comments and repeated headings are passed over."""
    lines = text.splitlines()
    layout = find_layout(lines, source)
    extent = layout.first_and_last_row(lines)
    if extent is None:
        raise InputError(f"{source} has no lines with a time and a number, such as `1991-06, 0.15`.")
    first, last = extent
    headings = find_headings(lines[:first], layout)
    width = len(headings) or layout.width
    if layout.separator != SPACES and not headings:
        width = max(len(filled(row)) for row in layout.sample)

    body = _rows_only(lines, first, last, layout, source)
    if layout.separator == SPACES:
        body, joined_cells = _part_by_spaces(body)
        if joined_cells:
            layout = find_layout(body.split("\n", 150)[:150], source)
            headings = find_headings(lines[:first], layout)
            width = layout.width
    decimal_mark = _decimal_mark(layout, source)
    cells = _read_cells(body, first, width, layout, decimal_mark, lines, source)

    short_rows = []
    if layout.separator == SPACES:
        rows = body.split("\n") if cells[width - 1].hasnans else []
        unsure = cells.index[cells[width - 1].isna()]
        short_rows = [line for line in unsure if len(rows[line - first].split()) < width]
    return Table(source, lines, headings, cells, decimal_mark, short_rows)


def _rows_only(lines: list[str], first: int, last: int, layout: Layout, source: str) -> str:
    """The lines from `first` to `last`, each after a line break, with those that are no data made blank."""
    titles = {tuple(line.split()) for line in lines[:first]}

    def blank(match: re.Match[str]) -> str:
        line = match[1]
        if is_empty(line) or is_comment(line) or tuple(line.split()) in titles:
            return "\n"
        number = first + 1 + match.string.count("\n", 0, match.start())
        raise InputError(
            f"Line {number} of {source} is {line.strip()[:80]!r}, amid rows that have a time and numbers. Correct it "
            "or, if another table starts there, give each a file of its own."
        )

    return layout.other_lines().sub(blank, "\n" + "\n".join(lines[first : last + 1]))


def _part_by_spaces(body: str) -> tuple[str, bool]:
    """Part numbers of fixed width that touch (20.6-0.1), and join a date to its time. Also whether any were."""
    body, changes = _TOUCHING_MINUS.subn(" -", body)
    if re.match(r"\n[^\n\"]*\d \d\d?:\d\d", body):
        return re.sub(r"(?<=\d) (?=\d\d?:\d\d)", "T", body), True
    return body, changes > 0


def _decimal_mark(layout: Layout, source: str) -> str:
    """The decimal mark, from the numbers that can be read only one way or, with none, from the separator."""
    unsure = {}
    for row in layout.sample:
        for cell in filter(NUMBER.fullmatch, row):
            marks = re.findall("[.,]", cell)
            if len(marks) > 1 and len(set(marks)) == 1:  # 1,234,567
                return "." if marks[0] == "," else ","
            if re.fullmatch(r"\W?[1-9]\d{0,2}[.,]\d{3}", cell):
                unsure[marks[0]] = cell
            elif marks:
                return marks[-1]
    # Spreadsheets part cells with semicolons where the decimal mark is a comma, and with commas where it is a point.
    if layout.separator == ";" and "." not in unsure:
        return "," if unsure else "."
    if layout.separator == "," or (layout.separator != ";" and "," not in unsure):
        return "."
    cell = unsure["." if layout.separator == ";" else ","]
    raise InputError(
        f"The mark in {cell!r} in {source} may part thousands or decimals. Save the table with commas between its "
        "cells, and numbers as in 1234.5."
    )


def _read_cells(
    body: str, first: int, width: int, layout: Layout, decimal_mark: str, lines: list[str], source: str
) -> pd.DataFrame:
    """The cells of `body`, which starts at line ``first + 1`` of the file. A row with too many is an error."""
    by_spaces = layout.separator == SPACES
    # pandas takes the number of columns from the first row, so it is given one. Spreadsheets add empty columns.
    padded_width = width if by_spaces else max(width, *map(len, layout.sample)) + 1
    leading_cells = ["0"] * padded_width
    date_columns = []
    if _ISO_DATE.fullmatch(layout.sample[0][layout.time_column]):  # pandas parses these fastest while it splits
        leading_cells[layout.time_column] = "1970-01-01"
        date_columns = [layout.time_column]
    leading_row = layout.separator.join(leading_cells)
    try:
        cells = pd.read_csv(
            io.BytesIO((leading_row + body).encode()),
            sep=r"\s+" if by_spaces else layout.separator,
            decimal="," if decimal_mark == "," and layout.separator != "," else ".",
            comment="#" if by_spaces else None,
            header=None,
            na_values=_COMMON_BLANKS,
            parse_dates=date_columns,
            date_format="ISO8601",
            skipinitialspace=not by_spaces and f"{layout.separator} " in body,  # it nearly doubles the time
            skip_blank_lines=False,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        for line, row in enumerate(body.split("\n"), first):
            if len(split(row, layout.separator)) > padded_width:
                raise uneven_row(lines, line, width, source) from None
        raise InputError(f"Cannot split the rows of {source} into cells ({error}). Check its quotes.") from None
    cells = cells.iloc[1:].set_axis(pd.RangeIndex(first + 1, first + len(cells)))
    for surplus in range(width, padded_width):
        if cells[surplus].count():
            raise uneven_row(lines, cells[surplus].first_valid_index(), width, source)
    cells = cells.iloc[:, :width]
    return cells.dropna(how="all") if cells[layout.time_column].hasnans else cells
