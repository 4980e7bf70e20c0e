"""Opening the stores of a selection, many at once, and joining them into runs."""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd
import xarray as xr

from pangeo_fi.cluster.progress import track
from pangeo_fi.data.catalog import borrowing
from pangeo_fi.data.catalog.names import Name
from pangeo_fi.data.catalog.query import Columns
from pangeo_fi.data.catalog.select import Selection, with_members
from pangeo_fi.data.catalog.stores import CatalogStores, ExcludedError, Row
from pangeo_fi.data.cf import times
from pangeo_fi.data.cf.labels import MEMBER
from pangeo_fi.data.cf.packing import Missing
from pangeo_fi.data.files.combine import join
from pangeo_fi.data.files.splice import Repeated
from pangeo_fi.data.files.tidy import Levels, with_area
from pangeo_fi.data.storage.locations import AT_ONCE, Options, protocol
from pangeo_fi.errors import InputError, unknown

if TYPE_CHECKING:
    from intake_esm import esm_datastore


@dataclasses.dataclass(frozen=True)
class ReadSettings:
    """How stores are read. The fields are as in `load`."""

    wanted: Mapping[str, list[Name]]
    storage_options: Options = dataclasses.field(repr=False)
    level: Levels = None
    period: Sequence[Any] | None = None
    repeated: Repeated = "error"
    missing: Missing = None
    skip_bad: bool = False
    exclude: Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        times.within([2000], self.period)  # a mistake in the period is not a bad store to skip
        if isinstance(self.level, Mapping):
            for name in self.level:
                if name not in self.wanted:
                    raise unknown("variable for `level`", name, self.wanted)


@dataclasses.dataclass(eq=False)
class CatalogRun:
    """One member of one model in one experiment, or the `reason` that it is left out."""

    labels: dict[str, Any]
    ds: xr.Dataset = dataclasses.field(default_factory=xr.Dataset)
    reason: str = ""
    member_notes: Mapping[Any, Any] = dataclasses.field(default_factory=dict)

    def __str__(self) -> str:
        return " ".join(filter(None, map(str, self.labels.values()))) or "the run"


class _Contents(NamedTuple):
    """The tidy fields that one row of the catalog stands for, or the `reason` that there are none."""

    fields: Sequence[xr.DataArray] = ()
    attrs: Mapping[Any, Any] = {}
    area_name: str = ""
    """The variable that holds the areas of their cells."""
    member: Mapping[str, Any] = {}
    """The dimension and the label of their member, if that was found inside the store."""
    member_notes: Mapping[Any, Any] = {}
    """What the store's other coordinates say of that member, such as the value of a perturbed parameter."""
    reason: str = ""


def open_runs(cat: esm_datastore, chosen: Selection, settings: ReadSettings) -> tuple[list[CatalogRun], Selection]:
    """Every run of a selection, tidy, and the selection with the members that were found inside the stores.

    With `skip_bad`, a run that cannot be opened has a reason in place of data.
    """
    columns = chosen.columns
    stores = CatalogStores(cat, columns, settings.storage_options, settings.exclude or {})
    rows = chosen.rows[chosen.rows["reason"] == ""].to_dict("records")
    _fill_contents(rows, functools.partial(_read_fields, stores, settings), columns, settings, "Opening stores")
    _add_cell_areas(rows, stores, settings)

    one_member_each = _split_members(rows, columns)
    if chosen.requirements.member_query or any(row["contents"].member for row in one_member_each):
        chosen = with_members(chosen, pd.DataFrame(one_member_each))
        rows = chosen.rows[chosen.rows["reason"] == ""].to_dict("records")

    by_member: dict[tuple[str, ...], list[Row]] = {}
    for row in rows:
        by_member.setdefault(tuple(row[column] for column in columns.run), []).append(row)
    label_columns = dict.fromkeys([columns.model, columns.experiment, *columns.run])
    in_use = [column for column in label_columns if any(row[column] for row in rows)]
    runs = []
    for member_rows in by_member.values():
        for timeline in chosen.timelines:
            run_rows = [row for row in member_rows if row[columns.experiment] in timeline]
            if {row[columns.experiment] for row in run_rows} == set(timeline):
                labels = _labels(run_rows[0] | {columns.experiment: timeline[-1]}, in_use, columns)
                runs.append(_join_run(labels, run_rows, columns, settings))
    return runs, chosen


def _reason_to_skip(error: Exception, settings: ReadSettings) -> str:
    if isinstance(error, InputError) and not settings.skip_bad:
        raise error
    return str(error)


def _fill_contents(
    rows: list[Row], read: Callable[[Row], _Contents], columns: Columns, settings: ReadSettings, title: str
) -> None:
    """Set each row's `contents`. In a bucket nearly all the time goes on waiting, so many stores are opened at once."""
    by_store: dict[str, list[Row]] = {}
    for row in rows:
        by_store.setdefault(row[columns.asset], []).append(row)

    def read_store(store_rows: list[Row]) -> None:
        for row in store_rows:
            try:
                row["contents"] = read(row)
            except (InputError, ExcludedError) as error:
                row["contents"] = _Contents(reason=_reason_to_skip(error, settings))

    if not by_store:
        return
    are_local = all(protocol(url) == "file" for url in by_store)
    with ThreadPoolExecutor(1 if are_local else AT_ONCE) as pool:
        list(track(pool.map(read_store, by_store.values()), title, len(by_store)))


def _read_fields(stores: CatalogStores, settings: ReadSettings, row: Row) -> _Contents:
    name = row["name"]
    entry = settings.wanted[name][row["choice"]]
    level = settings.level.get(name) if isinstance(settings.level, Mapping) else settings.level
    store = stores.open(row)
    raw, loans = borrowing.complete(stores, row, entry.variable, entry.level or level)
    fields = entry.fields(
        raw, name, store.location, store.fingerprint, level, settings.period, missing=settings.missing
    )
    fields = [borrowing.with_loans(field, loans) for field in fields]

    if named := re.search(r"area:\s*(\w+)", str(raw.variables[entry.variable].attrs.get("cell_measures"))):
        return _Contents(fields, raw.attrs, named[1])
    is_ocean = row[stores.columns.table].startswith(("O", "SI"))
    return _Contents(fields, raw.attrs, "areacello" if is_ocean else "areacella")


def _add_cell_areas(rows: list[Row], stores: CatalogStores, settings: ReadSettings) -> None:
    """Give the rows' fields the newest cell areas of their model and grid. Any experiment's will do."""
    columns = stores.columns
    pairs = []
    area_rows: dict[str, Row] = {}
    for row in rows:
        area_name = row["contents"].area_name
        if area_name and (found := stores.find(area_name, row, [columns.model, columns.grid])):
            pairs.append((row, area_rows.setdefault(found[-1][columns.asset], found[-1])))

    def read_areas(area_row: Row) -> _Contents:
        stores.open(area_row).ds.load()
        return _Contents()

    _fill_contents(list(area_rows.values()), read_areas, columns, settings, "Opening cell areas")
    for row, area_row in pairs:
        if area_row["contents"].reason:
            row["contents"] = area_row["contents"]
        else:
            fields = with_area(row["contents"].fields, stores.open(area_row).ds)
            row["contents"] = row["contents"]._replace(fields=fields)


def _split_members(rows: list[Row], columns: Columns) -> list[Row]:
    """A row for each member inside the stores of rows that name none.

    A store with no members beside others that have them, such as a forcing that all share, serves each of them.
    """
    split = [row for row in rows if row[columns.member]]
    by_ensemble: dict[tuple[str, ...], list[Row]] = {}
    for row in rows:
        if not row[columns.member]:
            labels = tuple(row[column] for column in [*columns.run, columns.experiment])
            by_ensemble.setdefault(labels, []).append(row)
    for ensemble in by_ensemble.values():
        members_of = [_members_in(row["contents"]) for row in ensemble]
        everyone = {label: one.member for members in members_of for label, one in members.items()}
        for row, members in zip(ensemble, members_of, strict=True):
            if not members:
                members = {label: row["contents"]._replace(member=member) for label, member in everyone.items()}
            split += [row | {columns.member: label, "contents": one} for label, one in members.items()] or [row]
    return split


def _members_in(contents: _Contents) -> dict[str, _Contents]:
    """The contents of each member along the fields' dimension of members, if they have one, by its label as text."""
    dims = contents.fields[0].dims if contents.fields else ()
    dim = next((name for name in MEMBER if name in dims), None)
    if dim is None:
        return {}
    coords = contents.fields[0].coords
    along_members = {name: coords[name].values for name in coords if name != dim and coords[name].dims == (dim,)}
    members = {}
    for position, label in enumerate(contents.fields[0][dim].values.tolist()):
        if str(label) in members:
            raise InputError(f"A store of {contents.fields[0].name} has two members with the {dim} {label!r}.")
        fields = [field.isel({dim: position}, drop=True) for field in contents.fields]
        notes = {name: values[position] for name, values in along_members.items()}
        members[str(label)] = contents._replace(fields=fields, member={dim: label}, member_notes=notes)
    return members


def _labels(row: Row, in_use: list[str], columns: Columns) -> dict[str, Any]:
    """A member from inside a store keeps the store's own name for the dimension, and a number stays a number."""
    labels = {}
    for column in in_use:
        if column == columns.member and row["contents"].member:
            labels.update(row["contents"].member)
        else:
            labels[column] = row[column]
    return labels


def _join_run(labels: dict[str, Any], rows: list[Row], columns: Columns, settings: ReadSettings) -> CatalogRun:
    """The run whose variables and periods are in `rows`."""
    order = list(settings.wanted)
    pieces = []
    for row in sorted(rows, key=lambda row: order.index(row["name"])):
        contents = row["contents"]
        if contents.reason:
            return CatalogRun(labels, reason=contents.reason)
        attrs = {**contents.attrs, "experiment_id": row[columns.experiment]}  # by which `join` knows which gives way
        pieces.append((contents.fields, attrs))

    timed = [field for fields, _ in pieces for field in fields if "time" in field.dims]
    in_period = {field.name for field in timed if field.sizes["time"]}
    for field in timed:
        if field.name not in in_period:
            return CatalogRun(labels, reason=f"{field.name} has no times in the period")
    notes = {name: value for row in rows for name, value in row["contents"].member_notes.items()}
    try:
        return CatalogRun(labels, join(pieces, settings.repeated), member_notes=notes)
    except InputError as error:
        return CatalogRun(labels, reason=_reason_to_skip(error, settings))
