"""`load`: from a query on a catalog to one tidy, lazy Dataset."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import xarray as xr

from pangeo_fi.data.catalog.descriptor import open_catalog, options_of
from pangeo_fi.data.catalog.names import resolve
from pangeo_fi.data.catalog.runs import Reading, Run, open_runs
from pangeo_fi.data.catalog.select import Selection, selection
from pangeo_fi.data.cf import times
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
        skip_bad: Leave out, and record, a run with a store that cannot be opened.
        exclude: The locations of stores whose runs are to be left out, each with the reason to record.
        names: Your own names, as in ``{"OLR": {"variable": "rlnt", "scale": -1}}``.
        storage_options: fsspec options for the stores. By default, those that the catalog was opened with.
        query: Columns of the catalog and the values to match, as in intake-esm's `search`.
    """
    reading = dict(level=level, period=period, repeated=repeated, skip_bad=skip_bad, exclude=exclude, grid=grid)  # noqa: C408
    choosing = dict(max_members=max_members, splice=splice, paired=paired, names=names)  # noqa: C408
    return load_each(cat, variables, None, storage_options=storage_options, **reading, **choosing, **query)[""]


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
    reading = Reading(
        wanted,
        storage_options or options_of(cat),
        **{name: settings.pop(name) for name in Reading.SETTINGS if name in settings},
    )
    chosen = selection(cat, wanted, **settings)
    c = chosen.columns
    if by is not None and by not in [*c.run, c.experiment]:
        raise unknown("column that tells runs apart", by, [*c.run, c.experiment])
    runs = open_runs(cat, chosen, reading)
    groups: dict[str, list[Run]] = {}
    for run in runs:
        groups.setdefault(run.labels.get(by, "") if by else "", []).append(run)
    for group in groups.values():
        _leave_out_short(group, reading.period)
    if settings.get("paired", True) and c.experiment in settings:
        _leave_out_partners(runs, c.run)
    left_out = _left_out(chosen, runs)
    kept = {label: good for label, group in groups.items() if (good := [run for run in group if not run.reason])}
    if not kept:
        reasons = "; ".join(f"{item['what']}: {item['reason']}" for item in left_out[:3])
        raise InputError(f"No run is complete ({reasons}{'; …' * (len(left_out) > 3)}). `selection` lists them all.")
    require_levels(next(iter(kept.values()))[0].ds, reading.level)
    return {
        label: _stack(group, grid, c.member).assign_attrs(left_out=json.dumps(left_out))
        for label, group in kept.items()
    }


def _leave_out_short(runs: list[Run], period: Sequence[Any] | None) -> None:
    """Runs share one time axis, so one that starts late, ends early or has a gap would take those times from all."""
    months = {run: times.months(run.ds["time"]) for run in runs if period and not run.reason and "time" in run.ds.dims}
    if period is None or not months:
        return
    starts, ends = [own[0] for own in months.values()], [own[-1] for own in months.values()]
    first, last = min(starts) if period[0] else max(starts), max(ends) if period[1] else min(ends)
    counts = {run: int(((first <= own) & (own <= last)).sum()) for run, own in months.items()}
    for run, count in counts.items():
        if count < (most := max(counts.values())):
            run.reason = f"has {count} of the period's {most} times ({times.span(run.ds['time'])})"


def _leave_out_partners(runs: list[Run], key: list[str]) -> None:
    lost = {tuple(map(run.labels.get, key)): run for run in runs if run.reason}
    for run in runs:
        if not run.reason and (partner := lost.get(tuple(map(run.labels.get, key)))):
            run.reason = f"its partner {partner} was left out"


def _left_out(chosen: Selection, runs: list[Run]) -> list[dict[str, str]]:
    members = chosen.runs.to_numpy().tolist()
    return [
        *({"what": str(run), "reason": run.reason} for run in runs if run.reason),
        *({"what": " ".join(filter(None, labels)), "reason": reason} for *labels, _, reason in members if reason),
    ]


def _stack(runs: list[Run], grid: Any, member: str) -> xr.Dataset:
    if grid is None and not _share_a_grid(runs):
        grid = COMMON_GRID
    ds = stack_runs([run.ds if grid is None else regrid(run.ds, grid) for run in runs], [run.labels for run in runs])
    return ds.expand_dims(member) if member in ds.coords and not ds[member].ndim and "run" not in ds.dims else ds


def _share_a_grid(runs: list[Run]) -> bool:
    first = {field.name: field for field in fields_of(runs[0].ds)}
    others = (field for run in runs[1:] for field in fields_of(run.ds) if field.name in first)
    return all(matching.on_grid_of(field, first[field.name]) is not None for field in others)
