"""Reading and writing Intake-ESM catalogs, and the built-in ones."""

import json
import os
import re
import uuid
import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd
import pydantic

from pangeo_fi.data.catalog.names import SHIPPED, own_folder
from pangeo_fi.data.catalog.rows import clean, is_table, locate, read_table
from pangeo_fi.data.cf.labels import EXPERIMENT, MEMBER, MODEL
from pangeo_fi.data.files.facets import FACETS, describe_stores
from pangeo_fi.data.storage.lease import update_file
from pangeo_fi.data.storage.locations import Location, Options, absolute, protocol, read_bytes
from pangeo_fi.data.storage.redaction import redact
from pangeo_fi.errors import InputError, StoreError, unknown

if TYPE_CHECKING:
    from intake_esm import esm_datastore
    from intake_esm.cat import ESMCatalogModel

PUBLIC = ("cmip6", "cesm1-le", "cesm2-le")
BUILT_IN = (*PUBLIC, "e3sm", "merra2")
_USUAL_COLUMNS = (*FACETS, *MODEL, *EXPERIMENT, *MEMBER, "institution_id", "frequency", "variable", "grid")
Descriptor = dict[str, Any]

# intake-esm's `search` forgets a catalog's storage options but keeps its table's attrs. Those may be written to a file,
# so they hold only a ticket.
_options_by_ticket: dict[str, Options] = {}


def open_catalog(catalog: Location | esm_datastore, storage_options: Options = None) -> esm_datastore:
    """An intake-esm datastore.

    Args:
        catalog: "cmip6", "cesm1-le", "cesm2-le", "e3sm", "merra2", or the path or URL of a JSON descriptor or of a CSV
            table.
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
    if url in PUBLIC:
        raise InputError(f"The name {url} is the public catalog. Give a path for your own, such as my-{url}.json.")
    url = absolute(own_folder() / f"{url}.json" if url in BUILT_IN else url)
    if not url.endswith(".json"):
        raise InputError(f"A catalog is written to a .json file, or to e3sm or merra2, not to {redact(url)}.")
    _require_ours(read_bytes(url, storage_options), url)
    return url


def _require_ours(contents: bytes | None, url: str) -> None:
    if contents is not None and b'"written_by": "pangeo-fi"' not in contents:
        raise InputError(f"{redact(url)} exists and was not written by pangeo-fi. Choose another name.")


def enter(rows: list[dict[str, Any]], url: str, storage_options: Options = None, append: bool = True) -> None:
    """Put rows in the catalog at `url`, which `writable` has passed. Several processes may do so at once."""
    new_rows = [row | {"zstore": _as_url(row["zstore"])} for row in rows]
    replaced = {row["zstore"] for row in new_rows}

    def with_new_rows(existing: bytes | None) -> bytes:
        _require_ours(existing, url)
        old_rows = _parse_json(existing, url)["catalog_dict"] if existing and append else []
        kept = [row for row in old_rows if row["zstore"] not in replaced]
        return _as_json(kept + new_rows, name=url.rpartition("/")[2].removesuffix(".json"))

    update_file(url, with_new_rows, storage_options)


def _as_url(store: Location) -> str:
    """intake-esm passes storage options to zarr, which accepts them for a URL but not for a bare path."""
    return f"file://{absolute(store)}" if protocol(store) == "file" else absolute(store)


def _as_json(rows: list[dict[str, Any]], name: str) -> bytes:
    """A whole catalog, with the same columns in every row, and the rows in order."""
    columns = dict.fromkeys(FACETS)
    for row in rows:
        columns |= dict.fromkeys(row)
    as_text = [{column: str(row.get(column, "")) for column in columns} for row in rows]
    as_text.sort(key=lambda row: list(row.values()))
    catalog = _template(name, columns) | {"written_by": "pangeo-fi", "catalog_dict": as_text}
    return json.dumps(catalog, indent=1).encode()


def _template(name: str, columns: Iterable[str]) -> Descriptor:
    """The descriptor of a table with CMIP6's names for its columns."""
    attributes = [{"column_name": column} for column in columns if column != "zstore"]
    descriptor = json.loads((SHIPPED / "e3sm.json").read_bytes())
    del descriptor["catalog_dict"], descriptor["description"]
    return descriptor | {"id": name, "attributes": attributes}


def _built_in(name: Any, storage_options: Options) -> tuple[Descriptor, pd.DataFrame]:
    """The user's own catalog of this name, else the one that is shipped. "e3sm" gains E3SM's rows in CMIP6."""
    own = own_folder() / f"{name}.json"
    descriptor, rows = _read(own if own.exists() else SHIPPED / f"{name}.json", storage_options)
    if name == "merra2" and rows.empty:
        raise InputError(f"There is no catalog at {own} yet. {descriptor.get('description', '')}")
    if name != "e3sm":
        return descriptor, rows
    try:
        _, cmip6 = _built_in("cmip6", storage_options)
    except StoreError as error:
        if rows.empty:
            raise
        warnings.warn(f"Only your own E3SM runs are listed. {error}", stacklevel=3)
        return descriptor, rows
    public = cmip6[cmip6["source_id"].str.startswith("E3SM")]
    return descriptor, pd.concat([public, rows], ignore_index=True).fillna("")


def _read(given: Location, storage_options: Options) -> tuple[Descriptor, pd.DataFrame]:
    """The descriptor, without its table, and the clean table."""
    url = absolute(given)
    where = redact(url, storage_options)
    folder = url.rpartition("/")[0]
    if is_table(url):
        rows = read_table(url, "zstore", _USUAL_COLUMNS, storage_options)
        descriptor = _template(where.rpartition("/")[2], rows.columns)
        return descriptor, clean(rows, descriptor, folder, where)

    contents = read_bytes(url, storage_options)
    if contents is None:
        if re.fullmatch(r"[\w-]+", os.fspath(given)):
            raise unknown("built-in catalog", os.fspath(given), BUILT_IN)
        raise StoreError(f"There is no catalog at {where}.", where)
    descriptor = _parse_json(contents, url)
    is_icechunk = _move_icechunk_to_a_column(descriptor)
    model = _validated(descriptor, where)
    asset = model.assets.column_name
    if model.catalog_file:
        table = locate(model.catalog_file, folder)
        folder = table.rpartition("/")[0]
        rows = read_table(table, asset, [*_USUAL_COLUMNS, *_columns_named_in(model)], storage_options)
    elif model.catalog_dict:
        rows = pd.DataFrame(model.catalog_dict, dtype=object)
    else:
        rows = pd.DataFrame(columns=[*(attribute.column_name for attribute in model.attributes), asset], dtype=object)
    if is_icechunk:
        rows[model.assets.format_column_name] = "icechunk"
    descriptor = {key: value for key, value in descriptor.items() if key not in ("catalog_file", "catalog_dict")}
    return descriptor, clean(rows, descriptor, folder, where)


def _move_icechunk_to_a_column(descriptor: Any) -> bool:
    """Whether `assets.format` was "icechunk". intake-esm refuses that there, but not in a column of formats."""
    match descriptor:
        case {"assets": {"format": "icechunk"} as assets}:
            del assets["format"]
            assets["format_column_name"] = "format"
            return True
    return False


def _validated(descriptor: Any, where: str) -> ESMCatalogModel:
    from intake_esm.cat import ESMCatalogModel

    try:
        return ESMCatalogModel.model_validate(descriptor)
    except pydantic.ValidationError as error:
        problems = [f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors()[:3]]
        raise InputError(f"{where} is not an Intake-ESM descriptor ({'; '.join(problems)}).") from None


def _columns_named_in(model: ESMCatalogModel) -> list[str]:
    named = [attribute.column_name for attribute in model.attributes]
    if model.assets.format_column_name:
        named.append(model.assets.format_column_name)
    if control := model.aggregation_control:
        named += [*control.groupby_attrs, *(how.attribute_name for how in control.aggregations)]
        named.append(control.variable_column_name)
    return named


def _parse_json(contents: bytes, url: str) -> Any:
    try:
        return json.loads(contents)
    except ValueError as error:
        raise InputError(f"{redact(url)} is not valid JSON in UTF-8: {error}.") from None
