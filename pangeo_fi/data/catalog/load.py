"""`load`: from a query on a catalog to one tidy, lazy Dataset."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pangeo_fi.data.catalog.descriptor import open_catalog, options_of
from pangeo_fi.data.catalog.names import resolve
from pangeo_fi.data.catalog.query import FORCING
from pangeo_fi.data.catalog.runs import CatalogRun, ReadSettings, open_runs
from pangeo_fi.data.catalog.select import Selection, selection
from pangeo_fi.data.cf import times
from pangeo_fi.data.cf.labels import MEMBER
from pangeo_fi.data.cf.packing import Missing
from pangeo_fi.data.files.combine import fields_of
from pangeo_fi.data.files.open_fields import require_levels
from pangeo_fi.data.files.runs import stack_runs
from pangeo_fi.data.files.splice import Repeated
from pangeo_fi.data.files.tidy import Levels
from pangeo_fi.data.grid import matching
from pangeo_fi.data.grid.regrid import COMMON_GRID, regrid
from pangeo_fi.data.storage.locations import Location, Options
from pangeo_fi.errors import InputError, unknown

if TYPE_CHECKING:
    from intake_esm import esm_datastore

_READ_SETTINGS = ("level", "period", "repeated", "missing", "skip_bad", "exclude")


def load(
    cat: esm_datastore | Location,
    variables: str | Iterable[str],
    *,
    level: Levels = None,
    period: Sequence[Any] | None = None,
    max_members: int | None = None,
    grid: Any = None,
    splice: bool = True,
    paired: bool = True,
    repeated: Repeated = "error",
    missing: Missing = None,
    skip_bad: bool = False,
    exclude: Mapping[str, str] | None = None,
    names: Mapping[str, Any] | None = None,
    storage_options: Options = None,
    **query: Any,
) -> xr.Dataset:
    """The complete runs that match a query, as one lazy Dataset over (runs, time, space).

    `member_id` is a dimension, and so are `source_id` and `experiment_id` where there are several. Runs that do not
    fill such a rectangle lie along one dimension, `run`, with those three as its coordinates. Nothing is padded with
    NaN. The attribute `left_out` lists, as JSON, the runs that were left out and why.

    Args:
        cat: A catalog from `open_catalog`, or what that takes.
        variables: The archive's own names, or AOD, T050, T2M, LWTUP and SWGDNCLR, or those in `names`.
        level: The level to take from fields that have several, as in `open_fields`.
        period: The first and last time to keep. A run that covers less of it than another does is left out.
        max_members: How many members of each model to keep, from the first.
        grid: A grid for all runs, as `regrid` takes it, such as ``(90, 180)``. By default runs that share a grid keep
            it, and others go to 120 × 240. `load_each` keeps each model on its own.
        splice: Join each scenario to its historical run, under the scenario's label, where both are asked for.
        paired: Keep a member only if it has every experiment named in the query.
        repeated: What to do where a time comes twice with different values, as in `open_fields`.
        missing: The numbers that mean missing, as in `open_fields`.
        skip_bad: Leave out, and record, a run with a store that cannot be opened.
        exclude: The locations of stores whose runs are to be left out, each with the reason to record.
        names: Your own names, as in ``{"OLR": {"variable": "rlnt", "scale": -1}}``.
        storage_options: fsspec options for the stores. By default, those that the catalog was opened with.
        query: Columns of the catalog and the values to match, as in intake-esm's `search`. Where the catalog lists
            no members, `member_id` chooses among those inside the stores.
    """
    everything = load_each(
        cat,
        variables,
        by=None,
        level=level,
        period=period,
        max_members=max_members,
        grid=grid,
        splice=splice,
        paired=paired,
        repeated=repeated,
        missing=missing,
        skip_bad=skip_bad,
        exclude=exclude,
        names=names,
        storage_options=storage_options,
        **query,
    )
    return everything[""]


def load_each(
    cat: esm_datastore | Location,
    variables: str | Iterable[str],
    by: str | None = "source_id",
    *,
    storage_options: Options = None,
    **settings: Any,
) -> dict[str, xr.Dataset]:
    """`load` for each model, or each value of the column `by`, on its own grid and over its own times."""
    cat = open_catalog(cat, storage_options)
    wanted = resolve(variables, settings.get("names"))
    grid = settings.pop("grid", None)
    for_reading = {name: settings.pop(name) for name in _READ_SETTINGS if name in settings}
    reading = ReadSettings(wanted, storage_options or options_of(cat), **for_reading)
    chosen = selection(cat, wanted, **settings)
    columns = chosen.columns
    run_columns = [*columns.run, columns.experiment]
    if by is not None and by not in run_columns:
        raise unknown("column that tells runs apart", by, run_columns)

    runs, chosen = open_runs(cat, chosen, reading)
    groups: dict[str, list[CatalogRun]] = {}
    for run in runs:
        groups.setdefault(str(run.labels.get(by or "", "")), []).append(run)
    for group in groups.values():
        _leave_out_short(group, reading.period)
    if settings.get("paired", True) and columns.experiment in settings:
        _leave_out_partners(runs, columns.experiment)

    left_out = _left_out(chosen, runs)
    complete = [run for run in runs if not run.reason]
    if not complete:
        reasons = [f"{item['what']}: {item['reason']}" for item in left_out[:3]]
        if len(left_out) > 3:
            reasons.append("…")
        raise InputError(f"No run is complete ({'; '.join(reasons)}). `selection` lists them all.")
    require_levels(complete[0].ds, reading.level)
    loaded = {}
    for label, group in groups.items():
        if kept := [run for run in group if not run.reason]:
            loaded[label] = _stack(kept, grid).assign_attrs(left_out=json.dumps(left_out))
    return loaded


def _leave_out_short(runs: list[CatalogRun], period: Sequence[Any] | None) -> None:
    """Runs share one time axis, so one that starts late, ends early or has a gap would take those times from all."""
    if period is None:
        return
    months = {run: times.months(run.ds["time"]) for run in runs if not run.reason and "time" in run.ds.dims}
    if not months:
        return
    starts = [own[0] for own in months.values()]
    ends = [own[-1] for own in months.values()]
    # An end of the period that is left open is where the runs stop overlapping.
    first = min(starts) if period[0] else max(starts)
    last = max(ends) if period[1] else min(ends)
    counts = {run: int(((first <= own) & (own <= last)).sum()) for run, own in months.items()}
    most = max(counts.values())
    for run, count in counts.items():
        if count < most:
            run.reason = f"has {count} of the period's {most} times ({times.span(run.ds['time'])})"


def _leave_out_partners(runs: list[CatalogRun], experiment: str) -> None:
    """A member that is left out of one experiment is left out of all."""

    def member_of(run: CatalogRun) -> tuple[Any, ...]:
        return tuple(label for column, label in run.labels.items() if column != experiment)

    lost = {member_of(run): run for run in runs if run.reason}
    for run in runs:
        if not run.reason and (partner := lost.get(member_of(run))):
            run.reason = f"its partner {partner} was left out"


def _left_out(chosen: Selection, runs: list[CatalogRun]) -> list[dict[str, str]]:
    """The runs that could not be used, and then the members that were never chosen."""
    left_out = [{"what": str(run), "reason": run.reason} for run in runs if run.reason]
    for *labels, is_kept, reason in chosen.runs.to_numpy().tolist():
        if not is_kept:
            left_out.append({"what": " ".join(filter(None, labels)), "reason": reason})
    return left_out


def _stack(runs: list[CatalogRun], grid: Any) -> xr.Dataset:
    """One Dataset of the runs, on one grid, with a dimension of members even if there is only one."""
    if grid is None and not _share_a_grid(runs):
        grid = COMMON_GRID
    datasets = [run.ds if grid is None else regrid(run.ds, grid) for run in runs]
    labels = [run.labels for run in runs]
    member = next((name for name in MEMBER if name in labels[0]), None)
    if member is None:
        return stack_runs(datasets, labels)

    notes = _notes_by_member(runs, member)
    labels = [{column: value for column, value in label.items() if column not in notes} for label in labels]
    ds = stack_runs(datasets, labels)
    if "run" not in ds.dims and member not in ds.dims:
        ds = ds.expand_dims(member)
    for name, by_member in notes.items():
        values = [by_member[label] for label in ds[member].values.ravel().tolist()]
        ds.coords[name] = ds[member].dims, np.reshape(values, ds[member].shape)
    return ds


def _notes_by_member(runs: list[CatalogRun], member: str) -> dict[Any, dict[Any, Any]]:
    """For each thing that follows from the member, its value for each. These become coordinates along the members.

    The forcing is one of them if no two forcings share a member, and they then make one ensemble.
    """
    notes = [dict(run.member_notes) for run in runs]
    if len({run.labels.get(FORCING) for run in runs}) > 1:
        notes = [own | {FORCING: run.labels[FORCING]} for own, run in zip(notes, runs, strict=True)]
    by_name = {}
    for name in notes[0]:
        pairs = {(run.labels.get(member), own.get(name)) for own, run in zip(notes, runs, strict=True)}
        if len(dict(pairs)) == len(pairs):
            by_name[name] = dict(pairs)
    return by_name


def _share_a_grid(runs: list[CatalogRun]) -> bool:
    first = {field.name: field for field in fields_of(runs[0].ds)}
    for run in runs[1:]:
        for field in fields_of(run.ds):
            if field.name in first and matching.on_grid_of(field, first[field.name]) is None:
                return False
    return True
