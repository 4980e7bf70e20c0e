"""The commands ``pangeo-fi ingest`` and ``pangeo-fi catalog``."""

from typing import Any

import click

import pangeo_fi as pfi
from pangeo_fi.cli.cluster_options import cluster_options


def _pairs(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    """NAME=VALUE arguments as a dict."""
    if not all("=" in pair for pair in given):
        raise click.BadParameter("write each as NAME=VALUE")  # not quoted, since it may be a secret
    pairs: dict[str, str] = {}
    for name, _, value in (pair.partition("=") for pair in given):
        if name in pairs:
            raise click.BadParameter(f"{name} is given twice")
        pairs[name] = value
    return pairs


def _options(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> dict[str, Any]:
    """The same, with true and false as booleans."""
    pairs = _pairs(context, parameter, given)
    return {name: {"true": True, "false": False}.get(value.lower(), value) for name, value in pairs.items()}


def _split(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> list[str] | None:
    """The values of an option that may be repeated, or hold several with commas."""
    return [value.strip() for values in given for value in values.split(",")] or None


_STORAGE = click.option(
    "--storage-option",
    "storage_options",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_options,
    help="An fsspec option, such as anon=true or endpoint_url=URL. Keep keys in the environment.",
)


def _variables(help: str) -> Any:
    return click.option("--variable", "-v", "variables", metavar="NAME", multiple=True, callback=_split, help=help)


@click.command()
@click.argument("paths", nargs=-1, required=True)
@click.option("--to", metavar="FOLDER|URL", required=True, help="Where the stores go.")
@click.option("--catalog", metavar="NAME|FILE", help="e3sm, merra2 or a .json file. By default, beside the stores.")
@_variables("A variable to copy, such as T050 or tas. By default, every field.")
@click.option("--level", metavar="HPA", multiple=True, callback=_split, help="A pressure level to keep.")
@click.option(
    "--label", "labels", metavar="FACET=VALUE", multiple=True, callback=_pairs, help="Such as experiment_id=pinatubo."
)
@click.option("--pattern", metavar="REGEX", help="Facets from each path, as in 'ens(?P<member_id>[0-9]+)'.")
@click.option(
    "--repeated",
    type=click.Choice(["error", "first", "last"]),
    default="error",
    help="Which file to believe where a time comes twice with different values.",
)
@click.option("--p0", type=float, metavar="PA", help="The reference pressure of hybrid levels, for files without it.")
@click.option("--time-units", metavar="TEXT", help="Units of time in place of those in the files.")
@click.option("--stamps", type=click.Choice(["inside", "end"]), help="Where stamps sit, for files without time bounds.")
@_STORAGE
@cluster_options
def ingest(paths: tuple[str, ...], to: str, cluster: dict[str, Any], **settings: Any) -> None:
    """Copy NetCDF files to Zarr stores and catalog them.

    PATHS are files, globs or folders: monthly MERRA-2 files, E3SM history files, a CMIP tree or any others. Run it
    again to finish an ingest that was stopped, or to add later months.
    """
    from pangeo_fi.data.storage.redaction import redact

    with pfi.connect(None, **cluster):
        cat = pfi.ingest(paths, to, **settings)
    _summarise(cat.df, redact(settings["catalog"] or f"{to.rstrip('/')}/catalog.json"))


@click.group()
def catalog() -> None:
    """Build a catalog of Zarr stores, or search one."""


@catalog.command()
@click.argument("stores", nargs=-1, required=True)
@click.option("--to", metavar="NAME|FILE", required=True, help="A .json file, or e3sm or merra2.")
@click.option("--replace", is_flag=True, help="Drop the rows that the catalog has. By default they are kept.")
@_STORAGE
def build(stores: tuple[str, ...], to: str, replace: bool, storage_options: dict[str, Any]) -> None:
    """Enter existing stores in a catalog.

    STORES are stores, globs or folders to search. Each store is labelled from its attributes or its CMIP path.
    """
    from pangeo_fi.cluster.progress import show_progress
    from pangeo_fi.data.storage.redaction import redact

    with show_progress():
        cat = pfi.write_catalog(stores, to, storage_options=storage_options, append=not replace)
    _summarise(cat.df, redact(to))


@catalog.command()
@click.argument("name", metavar="CATALOG")
@click.argument("query", metavar="[COLUMN=VALUE,VALUE]...", nargs=-1, callback=_pairs)
@_variables("Show the runs that have all these variables, as `load` chooses them.")
@click.option("--max-members", type=click.IntRange(min=1), help="With --variable, a limit for each model.")
@click.option("--stores", is_flag=True, help="Print only the locations of the stores, one a line.")
@_STORAGE
def search(
    name: str,
    query: dict[str, str],
    variables: list[str] | None,
    max_members: int | None,
    stores: bool,
    storage_options: dict[str, Any],
) -> None:
    """Show what a catalog holds.

    CATALOG is cmip6, cesm1-le, cesm2-le, e3sm, merra2, a path or a URL. For example:

    \b
      pangeo-fi catalog search cmip6 experiment_id=historical,ssp585 table_id=Amon -v tas,pr
    """
    from pangeo_fi.data.catalog import query as searching
    from pangeo_fi.data.storage.locations import absolute
    from pangeo_fi.data.storage.redaction import redact

    cat = pfi.open_catalog(name, storage_options)
    asset = cat.esmcat.assets.column_name
    terms: dict[str, Any] = {column: values.split(",") for column, values in query.items()}
    chosen = pfi.selection(cat, variables, max_members=max_members, **terms) if variables else None
    rows = chosen.kept if chosen else searching.search(cat.df, terms)
    if stores:
        for url in rows[asset].unique():
            click.echo(redact(absolute(url)))
    elif chosen:
        click.echo(repr(chosen))
    else:
        _summarise(rows, redact(name), asset)


def _summarise(rows: Any, where: str, asset: str = "zstore") -> None:
    """Print the number of stores, and the first values of each column."""
    count = rows[asset].nunique()
    click.echo(f"{where}: 1 store" if count == 1 else f"{where}: {count} stores")
    for column in rows.columns.drop(asset):
        if values := sorted({*rows[column].dropna().unique()} - {""}):
            more = f" and {len(values) - 12} more" if len(values) > 12 else ""
            click.echo(f"  {column:<15} {', '.join(values[:12])}{more}")
