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

_SETTINGS = ("level", "period", "max_members", "grid", "splice", "paired", "repeated", "skip_bad", "names")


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
    """What may not differ within one variable of one run."""

    @classmethod
    def of(cls, cat: esm_datastore) -> Columns:
        def first(*names: str) -> str:
            return next((name for name in names if name in cat.df), names[0])

        control = cat.esmcat.aggregation_control
        variable = control.variable_column_name if control else first("variable_id", "variable")
        if variable not in cat.df:
            raise InputError(f"The catalog does not say which variable a row holds: it has no column {variable!r}.")
        # Only the plainest names: a column called `source` or `number` may mean anything.
        model, experiment, member = first(*MODEL[:2]), first(*EXPERIMENT[:3]), first(*MEMBER[:4])
        table, grid, version = first("table_id", "mip_table", "frequency"), first("grid_label", "grid"), "version"
        stacked = [a.attribute_name for a in control.aggregations if a.type == "join_new"] if control else []
        run = [*dict.fromkeys([model, member, *(name for name in stacked if name in cat.df and name != experiment)])]
        settled = {*run, experiment, variable, table, grid, version, "activity_id", "institution_id", "institute"}
        kind = [table, *(name for name in (control.groupby_attrs if control else []) if name in {*cat.df} - settled)]
        return cls(cat.esmcat.assets.column_name, variable, model, experiment, member, table, grid, version, run, kind)


def _values(term: Any) -> list[Any]:
    return list(term) if pd.api.types.is_list_like(term) else [term]


def _matches(column: pd.Series, value: Any) -> pd.Series:
    if value is None:
        return column.isna()
    text = column if pd.api.types.is_string_dtype(column) else column.astype("string")
    if isinstance(value, re.Pattern) or re.search(r"(?<!\\)[*?$^]", str(value)):
        try:
            pattern = re.compile(value)
        except re.error as error:
            raise InputError(
                f"{column.name}={value!r} is read as a regular expression, and is not one: {error}."
            ) from None
        return text.isin([label for label in text.dropna().unique() if pattern.search(label)])
    return (text == str(value)).fillna(False)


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
            if not (match := _matches(rows[column], value)).any():
                if not _matches(whole[column], value).any():
                    raise unknown(column, value, whole[column].dropna().unique())
                raise InputError(
                    f"Among the rows with {among}: {unknown(column, value, rows[column].dropna().unique())}"
                )
            found |= match
        rows = rows[found]
        among = f"{among} and {column}={term!r}".removeprefix(" and ")
    return rows


def candidates(
    cat: esm_datastore, wanted: Mapping[str, list[Name]], query: Mapping[str, Any]
) -> tuple[pd.DataFrame, Columns]:
    """The rows that match, as text, with the `name` that each answers to and its place (`choice`) in that list."""
    c = Columns.of(cat)
    if c.variable in query:
        raise InputError(f"Name the variables with variables=, not with {c.variable} in the query.")
    for name in {*query} - {*cat.df}:
        raise unknown("catalog column or setting", name, [*cat.df, *_SETTINGS])
    whole = one_variable_each(cat.df, c.variable)
    rows = whole[whole[c.variable].isin([entry.variable for entries in wanted.values() for entry in entries])]
    for name, entries in wanted.items():
        if not rows[c.variable].isin([entry.variable for entry in entries]).any():
            raise _absent(name, entries, whole[c.variable], "the catalog")
    terms = {column: term for column, term in query.items() if column != c.table or column not in whole}
    rows = search(rows, terms, whole, " or ".join(wanted))
    rows = rows.astype("string").reindex(
        columns=[*dict.fromkeys([*rows, *c.run, c.experiment, *c.kind, c.grid, c.version])]
    )
    rows = rows.astype(object).fillna("").drop_duplicates()
    parts = []
    for name, entries in wanted.items():
        found = [
            _in_table(rows[rows[c.variable] == entry.variable], entry, c.table, query).assign(name=name, choice=choice)
            for choice, entry in enumerate(entries)
        ]
        if not any(map(len, found)):
            asked = ", ".join(f"{column}={term!r}" for column, term in query.items())
            raise _absent(name, entries, search(whole, query)[c.variable], f"the rows with {asked}")
        parts += found
    rows = pd.concat(parts, ignore_index=True)
    for value in _values(query.get(c.experiment, [])):
        if not _matches(rows[c.experiment], value).any():
            raise InputError(f"{c.experiment} {value!r} has no {' or '.join(wanted)} that fits the rest of the query.")
    return rows, c


def _in_table(rows: pd.DataFrame, entry: Name, column: str, query: Mapping[str, Any]) -> pd.DataFrame:
    """The query's tables, else the name's own. Asking for Amon does not lose a name that lives in Emon."""
    own = rows[rows[column] == entry.table]
    if column not in query:
        return own if len(own) else rows
    tables = _values(query[column])
    asked = rows[sum((_matches(rows[column], table) for table in tables), pd.Series(0, rows.index)) > 0]
    return own if asked.empty and any(str(table).endswith("mon") for table in tables) else asked


def _absent(name: str, entries: list[Name], present: pd.Series, where: str) -> InputError:
    others = [entry.variable for entry in entries if entry.variable != name]
    also = f" (also sought as {', '.join(others)})" if others else ""
    return InputError(f"Nothing in {where} holds {name}{also}. {unknown('variable', name, present.dropna().unique())}")
