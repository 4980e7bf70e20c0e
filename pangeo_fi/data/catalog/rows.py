"""The table of a catalog, however it was saved, as text columns with one variable and one absolute location a row."""

import ast
import csv
import io
import re
from collections.abc import Iterable
from typing import Any

import fsspec
import pandas as pd

from pangeo_fi.data.storage.locations import Options, absolute, read_bytes
from pangeo_fi.data.storage.redaction import redact
from pangeo_fi.errors import InputError, StoreError, unknown

_SEPARATORS = ",;\t|"
_TITLE_LINES = 50
"""How far down a table its headings may stand."""


def is_table(url: str) -> bool:
    return bool(re.search(r"\.(csv|tsv|parquet)(\.\w+)?$", url, re.IGNORECASE))


def locate(path: str, folder: str) -> str:
    """A path written in a catalog, perhaps on Windows, as a location. A relative one starts from `folder`."""
    return absolute(path.replace("\\", "/"), folder)


def read_table(url: str, asset: str, expected: Iterable[str], storage_options: Options) -> pd.DataFrame:
    """A CSV or Parquet table that has the column `asset`. Headings get the spelling of those that are `expected`."""
    where = redact(url, storage_options)
    contents = read_bytes(url, storage_options)
    if contents is None:
        raise StoreError(f"The catalog's table {where} does not exist.", where)
    try:
        if url.endswith(".parquet"):
            return pd.read_parquet(io.BytesIO(contents))
        decompress = fsspec.compression.compr[fsspec.utils.infer_compression(url)]
        return _read_csv(decompress(io.BytesIO(contents), mode="rb").read(), asset, expected, where)
    except InputError:
        raise
    except (ValueError, OSError, EOFError, csv.Error) as error:
        raise InputError(f"Cannot read the table {where}: {redact(error)[:300]}. Save it as CSV in UTF-8.") from None


def _read_csv(contents: bytes, asset: str, expected: Iterable[str], where: str) -> pd.DataFrame:
    start, separator, headings = _find_headings(contents, asset, where)
    spellings = {_plain(name): name for name in [*expected, asset]}
    headings = [spellings.get(_plain(heading), heading) for heading in headings]
    named = [heading for heading in headings if heading]
    for heading in named:
        if named.count(heading) > 1:
            raise InputError(f"{where} has more than one column called {heading!r}.")
    table = pd.read_csv(
        io.BytesIO(contents[start:]),
        sep=separator,
        dtype=str,
        keep_default_na=False,  # a member may be called NA
        na_values=[""],
        engine="pyarrow",
        on_bad_lines=lambda line: "error" if line.text.strip(_SEPARATORS + " ") else "skip",
    )
    return table.set_axis(headings, axis="columns")[named]


def _find_headings(contents: bytes, asset: str, where: str) -> tuple[int, str, list[str]]:
    """Where the line of headings starts, its separator and its cells. It is the first that names the column `asset`."""
    start = 0
    seen = []
    for line in contents[: 2**16].splitlines(keepends=True)[:_TITLE_LINES]:
        text = line.decode("utf-8-sig")
        separator = max(_SEPARATORS, key=text.count)  # spreadsheets in much of Europe write semicolons
        cells = [cell.strip() for cell in next(csv.reader([text], delimiter=separator), [])]
        if _plain(asset) in map(_plain, cells) and sum(map(bool, cells)) > 1:
            return start, separator, cells
        start += len(line)
        seen.append(cells)
    fullest = max(seen, key=len, default=[])
    raise InputError(f"Cannot read the table {where}: no line names its columns. {unknown('column', asset, fullest)}")


def _plain(heading: str) -> str:
    """A heading without the differences of case and spacing that typing brings."""
    return re.sub(r"[\s_-]+", "_", heading.casefold())


def one_variable_each(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """Give each variable of a file that lists several its own row."""
    first = rows[column].iloc[0] if len(rows) else ""
    if isinstance(first, str) and first.startswith(("[", "(")):
        rows = rows.assign(**{column: rows[column].map(ast.literal_eval, na_action="ignore")})
    elif not pd.api.types.is_list_like(first):
        return rows
    return rows.explode(column, ignore_index=True)


def clean(rows: pd.DataFrame, descriptor: dict[str, Any], folder: str, where: str) -> pd.DataFrame:
    """The rows as stripped text, without blank ones, and with locations that start from `folder` made absolute."""
    asset = descriptor["assets"]["column_name"]
    variable = (descriptor.get("aggregation_control") or {}).get("variable_column_name")
    for column in filter(None, (asset, variable)):
        if column not in rows:
            raise InputError(f"The descriptor of {where} does not fit its table. {unknown('column', column, rows)}")
    if variable:
        rows = one_variable_each(rows, variable)
    rows = rows.astype("string")
    for column in rows:
        rows[column] = rows[column].str.strip()

    has_no_store = rows[asset].fillna("") == ""
    if has_no_store.any():
        unfinished = has_no_store & (rows.fillna("") != "").any(axis="columns")
        if unfinished.any():
            raise InputError(f"Row {unfinished.argmax() + 1} of {where} has no {asset}. Fill it in, or delete the row.")
        rows = rows[~has_no_store].reset_index(drop=True)

    is_relative = ~rows[asset].str.contains("://", regex=False) & ~rows[asset].str.startswith("/")
    if is_relative.any():
        rows.loc[is_relative, asset] = [locate(path, folder) for path in rows.loc[is_relative, asset]]
    return rows
