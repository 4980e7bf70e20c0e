"""Searching a catalog's rows as intake-esm does, except that a term which matches nothing is an error that helps."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from pangeo_fi.data.catalog.names import Name
from pangeo_fi.data.catalog.rows import one_variable_each
from pangeo_fi.data.cf.labels import EXPERIMENT, MEMBER, MODEL
from pangeo_fi.errors import InputError, unknown

if TYPE_CHECKING:
    from intake_esm import esm_datastore

FORCING = "forcing_variant"
"""The column that divides the members of CESM2's large ensemble into two halves."""

_SETTINGS = ("level", "period", "max_members", "grid", "splice", "paired", "repeated", "missing", "skip_bad", "names")
_FOLLOW_FROM_OTHERS = ("activity_id", "institution_id", "institute")


@dataclass(frozen=True)
class Columns:
    """Which column of a catalog plays each part. One that the catalog lacks has its CMIP6 name, and is left empty."""

    asset: str
    variable: str
    model: str
    experiment: str
    member: str
    table: str
    grid: str
    version: str
    run: list[str]
    """What tells runs apart, besides the experiment."""
    kind: list[str]
    """What may not differ within one variable of one run, such as its frequency. The table comes first."""

    @classmethod
    def of(cls, cat: esm_datastore) -> Columns:
        def first(*names: str) -> str:
            return next((name for name in names if name in cat.df), names[0])

        control = cat.esmcat.aggregation_control
        variable = control.variable_column_name if control else first("variable_id", "variable")
        if variable not in cat.df:
            raise InputError(f"The catalog does not say which variable a row holds: it has no column {variable!r}.")
        # Only the plainest names: a column called `source` or `number` may mean anything.
        model = first(*MODEL[:2])
        experiment = first(*EXPERIMENT[:3])
        member = first(*MEMBER[:4])
        table = first("table_id", "mip_table", "frequency")
        grid = first("grid_label", "grid")

        aggregations = control.aggregations if control else []
        stacked = [how.attribute_name for how in aggregations if how.type == "join_new"]
        others = [name for name in [*stacked, FORCING] if name in cat.df and name != experiment]
        run = list(dict.fromkeys([model, member, *others]))

        settled = {*run, experiment, variable, table, grid, "version", *_FOLLOW_FROM_OTHERS}
        grouped_by = control.groupby_attrs if control else []
        kind = [table, *(name for name in grouped_by if name in cat.df and name not in settled)]
        asset = cat.esmcat.assets.column_name
        return cls(asset, variable, model, experiment, member, table, grid, "version", run, kind)

    def as_text(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The rows with every one of these columns, and "" where a value is missing."""
        wanted = dict.fromkeys([*rows, *self.run, self.experiment, *self.kind, self.grid, self.version])
        return rows.astype("string").reindex(columns=list(wanted)).astype(object).fillna("")


def _values(term: Any) -> list[Any]:
    return list(term) if pd.api.types.is_list_like(term) else [term]


def _matches(column: pd.Series, value: Any) -> pd.Series:
    """Which rows have this value or, if it is a regular expression, hold a match of it."""
    if value is None:
        return column.isna()
    text = column if pd.api.types.is_string_dtype(column) else column.astype("string")
    is_pattern = isinstance(value, re.Pattern) or re.search(r"(?<!\\)[*?$^]", str(value))
    if not is_pattern:
        return (text == str(value)).fillna(False)
    try:
        pattern = re.compile(value)
    except re.error as error:
        raise InputError(f"{column.name}={value!r} is read as a regular expression, and is not one: {error}.") from None
    return text.isin([label for label in text.dropna().unique() if pattern.search(label)])


def search(
    rows: pd.DataFrame, query: Mapping[str, Any], whole: pd.DataFrame | None = None, among: str = ""
) -> pd.DataFrame:
    """The rows that match every term. Each value must match some: `rows` are those of `whole` described by `among`."""
    whole = rows if whole is None else whole
    for column, term in query.items():
        if column not in rows:
            raise unknown("catalog column", column, rows.columns)
        found = pd.Series(False, rows.index)
        for value in _values(term) or [""]:
            match = _matches(rows[column], value)
            if match.any():
                found |= match
            elif _matches(whole[column], value).any():
                nearest = unknown(column, value, rows[column].dropna().unique())
                raise InputError(f"Among the rows with {among}: {nearest}")
            else:
                raise unknown(column, value, whole[column].dropna().unique())
        rows = rows[found]
        among = f"{among} and {column}={term!r}".removeprefix(" and ")
    return rows


def candidates(
    cat: esm_datastore, columns: Columns, wanted: Mapping[str, list[Name]], query: Mapping[str, Any]
) -> pd.DataFrame:
    """The rows that match, as text, with the `name` that each answers to and its place (`choice`) in that list."""
    _require_columns(cat, columns, query)
    whole = one_variable_each(cat.df, columns.variable)
    stored_as = {name: [entry.variable for entry in entries] for name, entries in wanted.items()}
    rows = whole[whole[columns.variable].isin(set().union(*stored_as.values()))]
    for name, entries in wanted.items():
        if not rows[columns.variable].isin(stored_as[name]).any():
            raise _absent(name, entries, whole[columns.variable], "the catalog")

    all_but_table = {column: term for column, term in query.items() if column != columns.table}
    rows = search(rows, all_but_table, whole, " or ".join(wanted))
    rows = columns.as_text(rows).drop_duplicates()

    parts = []
    for name, entries in wanted.items():
        found = []
        for choice, entry in enumerate(entries):
            of_variable = rows[rows[columns.variable] == entry.variable]
            found.append(_in_table(of_variable, entry, columns.table, query).assign(name=name, choice=choice))
        if all(part.empty for part in found):
            asked = ", ".join(f"{column}={term!r}" for column, term in query.items())
            raise _absent(name, entries, search(whole, query)[columns.variable], f"the rows with {asked}")
        parts += found
    rows = pd.concat(parts, ignore_index=True)

    for experiment in _values(query.get(columns.experiment, [])):
        if not _matches(rows[columns.experiment], experiment).any():
            lacking = " or ".join(wanted)
            raise InputError(f"{columns.experiment} {experiment!r} has no {lacking} that fits the rest of the query.")
    return rows


def _require_columns(cat: esm_datastore, columns: Columns, query: Mapping[str, Any]) -> None:
    if columns.variable in query:
        raise InputError(f"Name the variables with variables=, not with {columns.variable} in the query.")
    for name in query:
        if name not in cat.df:
            raise unknown("catalog column or setting", name, [*cat.df, columns.member, *_SETTINGS])


def _in_table(rows: pd.DataFrame, entry: Name, column: str, query: Mapping[str, Any]) -> pd.DataFrame:
    """The rows in the query's tables, else in the name's own. Asking for Amon does not lose a name that is in Emon."""
    in_own_table = rows[rows[column] == entry.table]
    if column not in query:
        return rows if in_own_table.empty else in_own_table
    tables = _values(query[column])
    is_asked = pd.Series(False, rows.index)
    for table in tables:
        is_asked |= _matches(rows[column], table)
    asks_for_monthly = any(str(table).endswith("mon") for table in tables)
    return in_own_table if asks_for_monthly and not is_asked.any() else rows[is_asked]


def _absent(name: str, entries: list[Name], present: pd.Series, where: str) -> InputError:
    others = [entry.variable for entry in entries if entry.variable != name]
    also = f" (also sought as {', '.join(others)})" if others else ""
    return InputError(f"Nothing in {where} holds {name}{also}. {unknown('variable', name, present.dropna().unique())}")
