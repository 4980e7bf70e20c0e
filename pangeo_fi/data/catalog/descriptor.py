"""Reading and writing Intake-ESM catalogs, and the built-in ones."""

import json
import os
import uuid
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import locket
import pandas as pd
import pydantic

from pangeo_fi.data.catalog import rows as catalog_rows
from pangeo_fi.data.catalog.names import SHIPPED, own_folder
from pangeo_fi.data.files.facets import FACETS, describe_stores
from pangeo_fi.data.storage.locations import (
    Location,
    Options,
    absolute,
    protocol,
    read_bytes,
    redact,
    retrying,
    write_bytes,
)
from pangeo_fi.errors import InputError, StoreError, unknown

if TYPE_CHECKING:
    from intake_esm import esm_datastore

BUILT_IN = ("cmip6", "e3sm", "merra2")
Descriptor = dict[str, Any]

# intake-esm's `search` forgets a catalog's storage options but keeps its table's attrs. Those may be written to a file,
# so they hold only a ticket.
_options_by_ticket: dict[str, Options] = {}


def open_catalog(catalog: Location | esm_datastore, storage_options: Options = None) -> esm_datastore:
    """An intake-esm datastore.

    Args:
        catalog: "cmip6", "e3sm", "merra2", or the path or URL of a JSON descriptor or of a CSV table.
        storage_options: fsspec options for the catalog and for its stores. `load` finds them again, after a search too.
    """
    from intake_esm import esm_datastore

    if isinstance(catalog, esm_datastore):
        return catalog
    if not isinstance(catalog, str | os.PathLike):
        raise InputError(
            f"A catalog is a name, a path, a URL or an intake-esm datastore, not {type(catalog).__name__}."
        )
    descriptor, rows = _built_in(catalog, storage_options) if catalog in BUILT_IN else _read(catalog, storage_options)
    if storage_options:
        rows.attrs["pangeo_fi"] = ticket = uuid.uuid4().hex
        _options_by_ticket[ticket] = dict(storage_options)
    return esm_datastore({"esmcat": descriptor, "df": rows})


def options_of(cat: esm_datastore) -> Options:
    """The storage options that a catalog was opened with."""
    return _options_by_ticket.get(cat.df.attrs.get("pangeo_fi", "")) or cat.storage_options or None


def write_catalog(
    stores: Location | Iterable[Location | Mapping[str, Any]],
    url: Location,
    *,
    storage_options: Options = None,
    append: bool = False,
) -> esm_datastore:
    """Write a catalog of Zarr stores, as one JSON file that plain intake-esm opens, and return it.

    Args:
        stores: A folder to search, a glob, or a list of stores. Each is labelled from its attributes or its CMIP path.
            An item may also be a row, such as ``{"zstore": url, "source_id": "E3SM", "member_id": "r1"}``.
        url: Where the catalog goes, or "e3sm" or "merra2" for your own part of those.
        storage_options: fsspec options for the catalog and the stores. They are not written.
        append: Keep the rows of an existing catalog, except those of the same stores.
    """
    url = writable(url, storage_options)
    enter(describe_stores(stores, storage_options), url, storage_options, append)
    return open_catalog(url, storage_options)


def writable(url: Location, storage_options: Options = None) -> str:
    """The file behind a catalog's name or path. It must be absent, or a catalog that `enter` wrote."""
    if url == "cmip6":
        raise InputError("The name cmip6 is the public catalog. Give a path for your own, such as my-cmip6.json.")
    url = absolute(own_folder() / f"{url}.json" if url in BUILT_IN else url)
    if not url.endswith(".json"):
        raise InputError(f"A catalog is written to a .json file, or to e3sm or merra2, not to {redact(url)}.")
    existing = read_bytes(url, storage_options)
    if existing is not None and b'"written_by": "pangeo-fi"' not in existing:
        raise InputError(f"{redact(url)} exists and was not written by pangeo-fi. Choose another name.")
    return url


def enter(rows: list[dict[str, Any]], url: str, storage_options: Options = None, append: bool = True) -> None:
    """Put rows in the catalog at `url`, which `writable` has passed. On a disk, several processes may at once."""
    if protocol(url) != "file":
        return _enter(rows, url, storage_options, append)
    path = Path(url)
    retrying(lambda: path.parent.mkdir(parents=True, exist_ok=True), url)
    with locket.lock_file(path.with_name(f".{path.name}.lock")):
        return _enter(rows, url, storage_options, append)


def _enter(rows: list[dict[str, Any]], url: str, storage_options: Options, append: bool) -> None:
    # intake-esm passes storage options to zarr, which accepts them for a URL but not for a bare path.
    rows = [row | {"zstore": "file://" * (protocol(row["zstore"]) == "file") + absolute(row["zstore"])} for row in rows]
    if append and (existing := read_bytes(url, storage_options)):
        replaced = {row["zstore"] for row in rows}
        rows = [row for row in _json(existing, url)["catalog_dict"] if row["zstore"] not in replaced] + rows
    columns = list(dict.fromkeys([*FACETS, *(column for row in rows for column in row)]))
    rows = sorted(({c: str(row.get(c, "")) for c in columns} for row in rows), key=lambda row: [*row.values()])
    descriptor = _template(url.rpartition("/")[2].removesuffix(".json"), columns)
    text = json.dumps({**descriptor, "written_by": "pangeo-fi", "catalog_dict": rows}, indent=1)
    write_bytes(url, text.encode(), storage_options)


def _template(name: str, columns: Iterable[str]) -> Descriptor:
    attributes = [{"column_name": column} for column in columns if column != "zstore"]
    descriptor = json.loads((SHIPPED / "e3sm.json").read_bytes())
    del descriptor["catalog_dict"], descriptor["description"]
    return descriptor | {"id": name, "attributes": attributes}


def _built_in(name: Any, storage_options: Options) -> tuple[Descriptor, pd.DataFrame]:
    own = own_folder() / f"{name}.json"
    descriptor, rows = _read(own if own.exists() else SHIPPED / f"{name}.json", storage_options)
    if name == "merra2" and rows.empty:
        raise InputError(f"There is no catalog at {own} yet. {descriptor.get('description', '')}")
    if name == "e3sm":
        try:
            _, public = _built_in("cmip6", storage_options)
        except StoreError as error:
            if rows.empty:
                raise
            warnings.warn(f"Only your own E3SM runs are listed. {error}", stacklevel=3)
        else:
            public = public[public["source_id"].str.startswith("E3SM")]
            rows = pd.concat([public, rows], ignore_index=True).fillna("")
    return descriptor, rows


def _read(url: Location, storage_options: Options) -> tuple[Descriptor, pd.DataFrame]:
    from intake_esm.cat import ESMCatalogModel

    text, url = os.fspath(url), absolute(url)
    where = redact(url, storage_options)
    if catalog_rows.is_table(url):
        rows = catalog_rows.read(url, "zstore", storage_options)
        descriptor, folder = _template(where.rpartition("/")[2], rows.columns), url.rpartition("/")[0]
    else:
        if (contents := read_bytes(url, storage_options)) is None:
            if protocol(url) == "file" and not {"/", "."} & {*text}:
                raise unknown("built-in catalog", text, BUILT_IN)
            raise StoreError(f"There is no catalog at {where}.", where)
        descriptor, folder = _json(contents, url), url.rpartition("/")[0]
        try:
            model = ESMCatalogModel.model_validate(descriptor)
        except pydantic.ValidationError as error:
            problems = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:3])
            raise InputError(f"{where} is not an Intake-ESM descriptor ({problems}).") from None
        if model.catalog_file:
            table = catalog_rows.locate(model.catalog_file, folder)
            rows, folder = catalog_rows.read(table, model.assets.column_name, storage_options), table.rpartition("/")[0]
        else:
            columns = [*(attribute.column_name for attribute in model.attributes), model.assets.column_name]
            rows = pd.DataFrame(
                model.catalog_dict or None, columns=None if model.catalog_dict else columns, dtype=object
            )
    descriptor = {key: value for key, value in descriptor.items() if key not in ("catalog_file", "catalog_dict")}
    return descriptor, catalog_rows.clean(rows, descriptor, folder, where)


def _json(contents: bytes, url: str) -> Any:
    try:
        return json.loads(contents)
    except ValueError as error:
        raise InputError(f"{redact(url)} is not valid JSON in UTF-8: {error}.") from None
