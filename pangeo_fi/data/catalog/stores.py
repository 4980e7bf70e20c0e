"""Opening the stores that a catalog's rows name, each once, in the format that the catalog gives."""

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd
import xarray as xr

from pangeo_fi.data.catalog.query import Columns
from pangeo_fi.data.storage.formats import open_raw
from pangeo_fi.data.storage.locations import Options, absolute
from pangeo_fi.data.storage.redaction import redact

if TYPE_CHECKING:
    from intake_esm import esm_datastore

Row = dict[Any, Any]


class RawStore(NamedTuple):
    """A store or file as it is: lazy and undecoded."""

    ds: xr.Dataset
    location: str
    """Without credentials."""
    fingerprint: str


class ExcludedError(Exception):
    """The user asked that the runs of this store be left out. The message is the reason to record."""


class CatalogStores:
    """Finds and opens the stores of one catalog."""

    def __init__(
        self, cat: esm_datastore, columns: Columns, storage_options: Options, exclude: Mapping[str, str]
    ) -> None:
        self.columns = columns
        self._cat = cat
        self._storage_options = storage_options
        self._exclude = exclude
        self._opened: dict[str, RawStore] = {}
        self._rows_of = functools.cache(self._find_rows)

    def open(self, row: Row) -> RawStore:
        url = row[self.columns.asset]
        location = redact(absolute(url), self._storage_options)
        if location in self._exclude:
            raise ExcludedError(self._exclude[location])
        if url not in self._opened:
            ds, fingerprint = open_raw(url, self._storage_options, self._format(row))
            self._opened[url] = RawStore(ds, location, fingerprint)
        return self._opened[url]

    def find(self, variable: str, row: Row, alike: list[str]) -> list[Row]:
        """The rows of `variable` that agree with `row` in the columns `alike`, the newest last."""
        rows = self._rows_of(variable, tuple(alike))
        return rows.get(tuple(row[column] for column in alike), [])

    def _find_rows(self, variable: str, alike: tuple[str, ...]) -> dict[tuple[str, ...], list[Row]]:
        table: pd.DataFrame = self._cat.df
        rows = self.columns.as_text(table[table[self.columns.variable].fillna("").isin([variable])])
        groups: dict[tuple[str, ...], list[Row]] = {}
        for row in rows.sort_values([self.columns.version, self.columns.asset]).to_dict("records"):
            groups.setdefault(tuple(row[column] for column in alike), []).append(row)
        return groups

    def _format(self, row: Row) -> str | None:
        """None where the store's name is to tell. Catalogs that say "zarr" often list some NetCDF files too."""
        assets = self._cat.esmcat.assets
        declared = assets.format.value if assets.format else row.get(assets.format_column_name, "").lower()
        return None if declared in ("", "zarr") else declared
