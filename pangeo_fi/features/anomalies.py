"""Normalized anomalies, against the run itself or a baseline."""

import calendar
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import xarray as xr

from pangeo_fi.data.cf import times
from pangeo_fi.data.grid.axes import field_names, run_dims, space_dims
from pangeo_fi.errors import InputError, unknown
from pangeo_fi.features.anomaly_graph import UNUSED, Recipe
from pangeo_fi.features.baselines import paired
from pangeo_fi.features.blocks import blocks, graph_here
from pangeo_fi.features.fields import in_memory, precision, time_dim
from pangeo_fi.features.lazy_anomalies import Source, lazy_anomalies

MARK = "anomalies"
"""The attribute that says how a variable's anomalies were made."""

_KEPT_ATTRS = ("sources", "level", "simulated", "source", "comment")


def anomalies[Fields: (xr.Dataset, xr.DataArray)](
    ds: Fields,
    baseline: xr.Dataset | xr.DataArray | None = None,
    by: Literal["month"] | None = "month",
    standardize: bool = True,
    period: Sequence[Any] | None = None,
) -> Fields:
    """Departures from a climatology, in its standard deviations: Eq. 18 to 20 of Ries et al. (2025).

    ``z[t] = (x[t] - mean[month(t)]) / sd[month(t)]`` in every cell of every run, with ``ddof=1``. Where the baseline
    has no spread the run's own is used, and where that is nil too the anomaly is zero.

    Args:
        ds: Fields. Lazy ones give a lazy result; those in memory give one in memory. float32 stays float32.
        baseline: The fields that give the mean and the spread, such as a counterfactual. The default is `ds` itself.
            Members are paired by label, and a baseline without members serves all.
        by: "month", or None for no seasonal cycle. Annual data have none.
        standardize: Divide by the standard deviation. Otherwise the anomalies keep their units.
        period: The ``(start, end)`` of the part of the baseline to use, such as ``("1986", "1990")``.
    """
    return anomalies_until(ds, None, baseline, by, standardize, period)


def units_of(da: xr.DataArray) -> dict[str, str]:
    """The attributes that say what a variable's values are measured in, for results that are in the same."""
    return {"units": da.attrs.get("units", "")} | ({MARK: da.attrs[MARK]} if MARK in da.attrs else {})


def anomalies_until[Fields: (xr.Dataset, xr.DataArray)](
    ds: Fields,
    train: int | None,
    baseline: xr.Dataset | xr.DataArray | None = None,
    by: Literal["month"] | None = "month",
    standardize: bool = True,
    period: Sequence[Any] | None = None,
) -> Fields:
    """`anomalies` whose climatology sees nothing, in `ds` or in the baseline, of the times after the first `train`."""
    if by not in ("month", None):
        raise InputError(f"`by` is 'month', or None for no seasonal cycle, not {by!r}.")
    if isinstance(ds, xr.DataArray):
        return _anomaly(ds, train, _partner(baseline, ds.name), by, standardize, period)
    names = [name for name in field_names(ds) if {"time", "year"} & set(ds[name].dims)]
    if not names:
        raise InputError(f"None of the variables ({', '.join(map(str, ds))}) has a time dimension.")
    if isinstance(baseline, xr.DataArray) and len(names) > 1:
        raise InputError(f"The baseline is one field, but there are {len(names)} variables. Pass a Dataset.")
    fields = {name: _anomaly(ds[name], train, _partner(baseline, name), by, standardize, period) for name in names}
    return ds.assign({name: field.variable for name, field in fields.items()})


def _partner(baseline: xr.Dataset | xr.DataArray | None, name: Any) -> xr.DataArray | None:
    if not isinstance(baseline, xr.Dataset):
        return baseline
    if name not in baseline.data_vars:
        raise unknown("baseline variable", name, baseline.data_vars)
    return baseline[name]


def _anomaly(
    field: xr.DataArray,
    train: int | None,
    baseline: xr.DataArray | None,
    by: str | None,
    standardize: bool,
    period: Sequence[Any] | None,
) -> xr.DataArray:
    time, runs = time_dim(field), run_dims(field)
    order, stamps = (*runs, *space_dims(field)), field[time].values
    monthly = by == "month" and times.frequency(stamps) != "year"
    if by == "month" and time not in field.coords:
        raise InputError(f"{field.name or 'The field'} has no dates, so no months. Add them, or pass by=None.")
    seasons = np.unique(_season(stamps, monthly))
    season = np.searchsorted(seasons, _season(stamps, monthly))

    source = field if baseline is None else paired(field, baseline)
    dates = source[time_dim(source)].values
    used = np.ones(len(dates), bool) if period is None else times.within(dates, period)
    own_season = season.copy()
    if train is not None:
        step = times.frequency(stamps)
        used &= ~np.isin(times.periods(dates, step), times.periods(stamps, step)[train:])
        own_season[train:] = UNUSED
    their_season = _season(dates, monthly)
    _require_length(field.name, their_season[used], seasons, standardize, monthly)
    their_season = np.where(used & np.isin(their_season, seasons), np.searchsorted(seasons, their_season), UNUSED)

    recipe, dims = Recipe(season, own_season, their_season, standardize), (time, *order)
    if in_memory(field) and in_memory(source):
        values = field.variable.transpose(*dims).values.astype(precision(field.dtype), order="C")
        theirs = None if baseline is None else source.variable.set_dims((time_dim(source), *order)).values
        recipe.overwrite(graph_here(values.nbytes), values, theirs, len(runs))
        result = xr.Variable(dims, values).transpose(*field.dims)
    else:
        lazy = None if baseline is None else blocks(source, order)
        result = lazy_anomalies(Source(blocks(field, order), recipe), lazy, len(runs), dims, field.dims)
    how = f"{'standardized, ' if standardize else ''}against the {'monthly' if monthly else 'overall'} mean of "
    attrs = {
        **{key: field.attrs[key] for key in _KEPT_ATTRS if key in field.attrs},
        "long_name": f"{field.attrs.get('long_name', field.name or 'field')} anomaly",
        "units": "1" if standardize else field.attrs.get("units", ""),
        MARK: how
        + ("the run" if baseline is None else "a baseline")
        + (f", {period[0]} to {period[1]}" if period else ""),
    }
    return xr.DataArray(result, field.coords, name=field.name, attrs=attrs)


def _season(stamps: np.ndarray, monthly: bool) -> np.ndarray:
    return times.months(stamps) % 12 if monthly else np.zeros(len(stamps), int)


def _require_length(name: Any, found: np.ndarray, seasons: np.ndarray, standardize: bool, monthly: bool) -> None:
    counts = np.bincount(found, minlength=12)[seasons]
    if counts.min() < 1 + standardize:
        needed = "standard deviation" if standardize else "mean"
        month = f" in {calendar.month_name[seasons[counts.argmin()] + 1]}" if monthly else ""
        raise InputError(
            f"The baseline of {name or 'the field'} is too short for a {needed}: "
            f"it has {counts.min()} time{'s' * int(counts.min() != 1)}{month}, and needs {1 + standardize}. Use a "
            f"longer baseline{', or by=None' * monthly}{', or standardize=False' * standardize}."
        )
