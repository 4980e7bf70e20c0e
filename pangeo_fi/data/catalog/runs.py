"""Opening the stores of a selection, many at once, and joining them into runs."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import xarray as xr

from pangeo_fi.cluster.progress import track
from pangeo_fi.cluster.tasks import stream
from pangeo_fi.data.catalog.names import Name
from pangeo_fi.data.catalog.query import Columns
from pangeo_fi.data.catalog.select import Selection
from pangeo_fi.data.cf import times
from pangeo_fi.data.files.combine import join
from pangeo_fi.data.files.splice import Repeated
from pangeo_fi.data.files.tidy import Levels, with_area
from pangeo_fi.data.storage.locations import AT_ONCE, Options, absolute, fingerprint, protocol, redact
from pangeo_fi.data.storage.netcdf import RAW, open_file
from pangeo_fi.data.storage.stores import open_store
from pangeo_fi.errors import InputError, unknown

if TYPE_CHECKING:
    from intake_esm import esm_datastore

Row = dict[Any, Any]


@dataclasses.dataclass(frozen=True)
class Reading:
    """How stores are read. The fields are as in `load`."""

    SETTINGS: ClassVar = ("level", "period", "repeated", "skip_bad", "exclude")

    wanted: Mapping[str, list[Name]]
    storage_options: Options = dataclasses.field(repr=False)
    level: Levels = None
    period: Sequence[Any] | None = None
    repeated: Repeated = "error"
    skip_bad: bool = False
    exclude: Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        times.within([2000], self.period)  # a mistake in the period is not a bad store to skip
        for name in self.level if isinstance(self.level, Mapping) else []:
            if name not in self.wanted:
                raise unknown("variable for `level`", name, self.wanted)


@dataclasses.dataclass(eq=False)
class Run:
    """One member of one model in one experiment, or the `reason` that it is left out."""

    labels: dict[str, str]
    ds: xr.Dataset = dataclasses.field(default_factory=xr.Dataset)
    reason: str = ""

    def __str__(self) -> str:
        return " ".join(filter(None, self.labels.values())) or "the run"


class _Opened(NamedTuple):
    """The fields that one row of the catalog stands for."""

    fields: list[xr.DataArray]
    attrs: Mapping[Any, Any]
    area: str


def open_runs(cat: esm_datastore, chosen: Selection, reading: Reading) -> list[Run]:
    """Every run of a selection, tidy. With `skip_bad`, one that cannot be opened has a reason in place of data."""
    c, rows = chosen.columns, chosen.rows[chosen.rows["reason"] == ""].to_dict("records")
    by_store: dict[str, list[Row]] = {}
    for row in rows:
        by_store.setdefault(row[c.asset], []).append(row)
    stores = _each(lambda url: _read(url, by_store[url], c, reading), by_store, reading, "Opening stores")
    areas = _area_locations(cat, c)
    for row in rows:
        store = stores[row[c.asset]]
        row["area"] = (
            None if isinstance(store, str) else areas.get((row[c.model], row[c.grid], store[row["name"]].area))
        )
    needed = {row["area"] for row in rows} - {None}
    measures = _each(lambda url: _open(url, reading).load(), needed, reading, "Opening cell areas")

    def run_of(labels: dict[str, str], own: list[Row]) -> Run:
        pieces = []
        for row in own:
            store, area = stores[row[c.asset]], measures.get(row["area"])
            if isinstance(store, str) or isinstance(area, str):
                return Run(labels, reason=store if isinstance(store, str) else str(area))
            fields, attrs, _ = store[row["name"]]
            attrs = {**attrs, "experiment_id": row[c.experiment]}  # by which `join` knows the piece that gives way
            pieces.append((fields if area is None else with_area(fields, area), attrs))
        timed = [field for fields, _ in pieces for field in fields if "time" in field.dims]
        if empty := {field.name for field in timed} - {field.name for field in timed if field.sizes["time"]}:
            return Run(labels, reason=f"{empty.pop()} has no times in the period")
        joined = _attempt(lambda: join(pieces, reading.repeated), reading)
        return Run(labels, reason=joined) if isinstance(joined, str) else Run(labels, joined)

    members: dict[tuple[str, ...], list[Row]] = {}
    for row in rows:
        members.setdefault(tuple(row[column] for column in c.run), []).append(row)
    labelled = [column for column in [c.model, c.experiment, *c.run[1:]] if any(row[column] for row in rows)]
    runs = []
    for member in members.values():
        for timeline in chosen.timelines:
            own = [row for row in member if row[c.experiment] in timeline]
            if {row[c.experiment] for row in own} == {*timeline}:
                labels = {**own[0], c.experiment: timeline[-1]}
                own.sort(key=lambda row: [*reading.wanted].index(row["name"]))
                runs.append(run_of({column: labels[column] for column in labelled}, own))
    return runs


def _attempt[T](action: Callable[[], T], reading: Reading) -> T | str:
    """The result or, where bad stores are skipped, what went wrong."""
    try:
        return action()
    except InputError as error:
        if not reading.skip_bad:
            raise
        return str(error)


def _each[T](read: Callable[[str], T], urls: Iterable[str], reading: Reading, label: str) -> dict[str, T | str]:
    def one(url: str) -> T | str:
        excluded = (reading.exclude or {}).get(redact(absolute(url), reading.storage_options))
        return excluded or _attempt(lambda: read(url), reading)

    urls = list(urls)
    remote = any(protocol(url) != "file" for url in urls)
    results = stream(one, urls, AT_ONCE) if remote else map(one, urls)
    return dict(zip(urls, track(results, label, len(urls)), strict=True)) if urls else {}


def _open(url: str, reading: Reading) -> xr.Dataset:
    if re.search(r"\.(nc\d?|cdf)$", url):
        return open_file(url, reading.storage_options)
    return open_store(url, reading.storage_options, create_default_indexes=False, **RAW)


def _read(url: str, rows: list[Row], c: Columns, reading: Reading) -> dict[str, _Opened]:
    raw = _open(url, reading)
    where, mark = redact(absolute(url), reading.storage_options), fingerprint(url, reading.storage_options)
    opened = {}
    for row in rows:
        name = row["name"]
        entry = reading.wanted[name][row["choice"]]
        level = reading.level.get(name) if isinstance(reading.level, Mapping) else reading.level
        fields = entry.fields(raw, name, where, mark, level, reading.period)
        measure = re.search(r"area:\s*(\w+)", str(raw[entry.variable].attrs.get("cell_measures")))
        usual = "areacello" if row[c.table].startswith(("O", "SI")) else "areacella"
        opened[name] = _Opened(fields, raw.attrs, measure[1] if measure else usual)
    return opened


def _area_locations(cat: esm_datastore, c: Columns) -> dict[tuple[str, ...], str]:
    """Where the newest cell areas of each model and grid are. Any experiment's will do."""
    rows = cat.df[cat.df[c.variable].isin(["areacella", "areacello", "areacellr"])].astype("string")
    rows = rows.reindex(columns=[c.model, c.grid, c.variable, c.asset, c.version]).astype(object).fillna("")
    return {tuple(key): url for *key, url, _ in rows.sort_values([c.version, c.asset]).to_numpy().tolist()}
