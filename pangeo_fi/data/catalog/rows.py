"""The table of a catalog, however it was saved, as text columns with one variable and one absolute location a row."""

import ast
import csv
import io
import re
from typing import Any

import fsspec
import pandas as pd

from pangeo_fi.data.storage.locations import Options, absolute, read_bytes, redact
from pangeo_fi.errors import InputError, StoreError, unknown


def is_table(url: str) -> bool:
    return bool(re.search(r"\.(csv|tsv|parquet)(\.\w+)?$", url, re.IGNORECASE))


def locate(path: str, folder: str) -> str:
    """A path written in a catalog, perhaps on Windows, as a location. A relative one starts from `folder`."""
    return absolute(path.replace("\\", "/"), folder)


def read(url: str, asset: str, storage_options: Options) -> pd.DataFrame:
    """A CSV or Parquet table that has the column `asset`."""
    import pyarrow.csv

    where = redact(url, storage_options)
    if (contents := read_bytes(url, storage_options)) is None:
        raise StoreError(f"The catalog's table {where} does not exist.", where)
    try:
        if url.endswith(".parquet"):
            return pd.read_parquet(io.BytesIO(contents))
        contents = fsspec.compression.compr[fsspec.utils.infer_compression(url)](io.BytesIO(contents), mode="rb").read()
        header = contents[:65536].splitlines()[0].decode("utf-8-sig")
        separator = max(",;\t", key=header.count)  # spreadsheets in much of Europe write semicolons
        columns = [column.strip() for column in next(csv.reader([header], delimiter=separator))]
        if asset not in columns:
            raise InputError(f"The first line of {where} must name the columns. {unknown('column', asset, columns)}")
        if twice := {column for column in columns if column and columns.count(column) > 1}:
            raise InputError(f"{where} has more than one column called {twice.pop()!r}.")
        named = list(filter(None, columns))
        return pyarrow.csv.read_csv(
            pyarrow.BufferReader(contents),
            pyarrow.csv.ReadOptions(column_names=columns, skip_rows=1),
            pyarrow.csv.ParseOptions(
                delimiter=separator, invalid_row_handler=lambda r: "error" if r.text.strip() else "skip"
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(named, pyarrow.string()),
                include_columns=named,
                null_values=[""],
                strings_can_be_null=True,
            ),
        ).to_pandas()
    except InputError:
        raise
    except (ValueError, OSError, EOFError, IndexError, csv.Error) as error:
        raise InputError(f"Cannot read the table {where}: {redact(error)[:300]}. Save it as CSV in UTF-8.") from None


def one_variable_each(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """Give each variable of a file that lists several its own row."""
    first = rows[column].iloc[0] if len(rows) else ""
    if isinstance(first, str) and first.startswith(("[", "(")):
        return rows.assign(**{column: rows[column].map(ast.literal_eval)}).explode(column, ignore_index=True)
    return rows.explode(column, ignore_index=True) if pd.api.types.is_list_like(first) else rows


def clean(rows: pd.DataFrame, descriptor: dict[str, Any], folder: str, where: str) -> pd.DataFrame:
    asset = descriptor["assets"]["column_name"]
    variable = (descriptor.get("aggregation_control") or {}).get("variable_column_name")
    if absent := [column for column in (asset, variable) if column and column not in rows]:
        raise InputError(f"The descriptor of {where} does not fit its table. {unknown('column', absent[0], rows)}")
    rows = one_variable_each(rows, variable) if variable else rows
    rows = rows.astype("string").apply(lambda column: column.str.strip()) if len(rows) else rows.astype("string")
    if (blank := rows[asset].fillna("") == "").any():
        if (partial := blank & (rows.fillna("") != "").any(axis=1)).any():
            raise InputError(f"Row {partial.argmax() + 1} of {where} has no {asset}. Fill it in, or delete the row.")
        rows = rows[~blank].reset_index(drop=True)
    if (relative := ~rows[asset].str.contains("://", regex=False) & ~rows[asset].str.startswith("/")).any():
        rows.loc[relative, asset] = [locate(path, folder) for path in rows.loc[relative, asset]]
    return rows
