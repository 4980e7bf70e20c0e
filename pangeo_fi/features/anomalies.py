"""Normalized anomalies, against the run itself or a baseline."""

from collections.abc import Hashable, Sequence
from numbers import Integral
from typing import Any, Literal

import dask.array as dsa
import numpy as np
import xarray as xr
from dask.system import CPU_COUNT

from pangeo_fi.cluster.memory import memory_budget
from pangeo_fi.cluster.runs import one_blas_thread
from pangeo_fi.data.cf import times
from pangeo_fi.data.grid.axes import field_names, run_dims, space_dims
from pangeo_fi.errors import InputError, unknown
from pangeo_fi.features.climatology.baselines import paired
from pangeo_fi.features.climatology.cycles import SmoothCycle
from pangeo_fi.features.climatology.lazy import lazy_anomalies
from pangeo_fi.features.climatology.recipe import Recipe
from pangeo_fi.features.climatology.record import Record
from pangeo_fi.features.coverage import Coverage
from pangeo_fi.features.fields import precision, time_dim
from pangeo_fi.features.slabs.field import ORIGIN, AnomalyOrigin, as_array
from pangeo_fi.features.slabs.reading import slabs_in_memory

MARK = "anomalies"
"""The attribute that says how a variable's anomalies were made."""
HIGHEST_DEGREE = 10
"""Of a trend. A higher one would swing at the ends of the record."""

_KEPT_ATTRS = ("sources", "masked", "level", "simulated", "source", "comment")


def anomalies[Fields: (xr.Dataset, xr.DataArray)](
    ds: Fields,
    baseline: xr.Dataset | xr.DataArray | None = None,
    by: Literal["month"] | None = "month",
    standardize: bool = True,
    period: Sequence[Any] | None = None,
    detrend: int | None = None,
) -> Fields:
    """Departures from a climatology, in its standard deviations: Eq. 18 to 20 of Ries et al. (2025).

    ``z[t] = (x[t] - mean[month(t)]) / sd[month(t)]`` in every cell of every run, with ``ddof=1``. Daily and finer data
    get a smooth annual cycle of the mean and the spread. Where the baseline has no spread the run's own is used, and
    where that is nil too the anomaly is zero. A time that lacks most of its usual area is left out of the climatology.

    Args:
        ds: Fields. Lazy ones give a lazy result; those in memory give one in memory. float32 stays float32.
        baseline: The fields that give the mean and the spread, such as a counterfactual. The default is `ds` itself.
            Members are paired by label, and a baseline without members serves all.
        by: "month" for an annual cycle, or None for none. Annual data have none.
        standardize: Divide by the standard deviation. Otherwise the anomalies keep their units.
        period: The ``(start, end)`` of the part of the baseline to use, such as ``("1986", "1990")``.
        detrend: The degree of a polynomial in time to take out of each cell first: 1 for a straight line. Each run and
            each baseline loses its own, fitted to its whole record.
    """
    return anomalies_until(ds, None, baseline, by, standardize, period, detrend)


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
    detrend: int | None = None,
) -> Fields:
    """`anomalies` whose climatology and trend see nothing, of `ds` or the baseline, after the first `train` times."""
    if by not in ("month", None):
        raise InputError(f"`by` is 'month', or None for no seasonal cycle, not {by!r}.")
    is_degree = isinstance(detrend, Integral) and not isinstance(detrend, bool) and 0 <= detrend <= HIGHEST_DEGREE
    if detrend is not None and not is_degree:
        raise InputError(
            f"`detrend` is the degree of a polynomial, from 1 for a straight line to {HIGHEST_DEGREE}, or None for no "
            f"detrending, not {detrend!r}."
        )

    def of_field(field: xr.DataArray) -> xr.DataArray:
        run_dims(field)  # refuses levels, which no other setting would mend
        theirs = _partner(baseline, field.name)
        theirs = None if theirs is None else paired(field, theirs)
        recipe = _recipe(field, theirs, train, by, bool(standardize), period, int(detrend or 0))
        result = _applied(recipe, field, theirs)
        result.attrs = _attributes(field, recipe, theirs is not None, period)
        return result

    if isinstance(ds, xr.DataArray):
        return of_field(ds)
    names = [name for name in field_names(ds) if {"time", "year"} & set(ds[name].dims)]
    if not names:
        raise InputError(f"None of the variables ({', '.join(map(str, ds))}) has a time dimension.")
    if isinstance(baseline, xr.DataArray) and len(names) > 1:
        raise InputError(f"The baseline is one field, but there are {len(names)} variables. Pass a Dataset.")
    return ds.assign({name: of_field(ds[name]).variable for name in names})


def _partner(baseline: xr.Dataset | xr.DataArray | None, name: Hashable) -> xr.DataArray | None:
    if not isinstance(baseline, xr.Dataset):
        return baseline
    if name not in baseline.data_vars:
        raise unknown("baseline variable", name, baseline.data_vars)
    return baseline[name]


def _recipe(
    field: xr.DataArray,
    baseline: xr.DataArray | None,
    train: int | None,
    by: str | None,
    standardize: bool,
    period: Sequence[Any] | None,
    degree: int,
) -> Recipe:
    """All that the dates decide. Raise if they show that the baseline is too short."""
    name, time = str(field.name or "the field"), time_dim(field)
    if by == "month" and time not in field.coords:
        raise InputError(f"{field.name or 'The field'} has no dates, so no months. Add them, or pass by=None.")
    stamps = field[time].values
    cycle_step = times.frequency(stamps) if by == "month" else None
    if isinstance(cycle_step, str) and cycle_step == "year":
        cycle_step = None
    in_training = np.arange(len(stamps)) < (len(stamps) if train is None else train)
    run = theirs = Record.of(stamps, stamps, in_training, cycle_step, degree)

    their_stamps = stamps
    if baseline is not None:
        their_stamps = baseline[time_dim(baseline)].values
        known = np.ones(len(their_stamps), bool)
        if train is not None:
            step = times.frequency(stamps)
            known = ~np.isin(times.periods(their_stamps, step), times.periods(stamps, step)[train:])
        theirs = Record.of(their_stamps, stamps, known, cycle_step, degree)
    reference = theirs.known if period is None else theirs.known & times.within(their_stamps, period)

    if shortage := theirs.shortage(reference, run, standardize):
        remedies = ["a longer baseline"]
        if run.seasonal:
            remedies.append("by=None")
        if standardize:
            remedies.append("standardize=False")
        needed = "standard deviation" if standardize else "mean"
        raise InputError(
            f"The baseline of {name} is too short for a {needed}: {shortage}. Use {', or '.join(remedies)}."
        )
    for record in (run, theirs) if degree else ():
        terms = degree + record.cycle.design().shape[1]
        if record.known.sum() <= terms:
            raise InputError(
                f"{name} is too short for a trend of degree {degree}: it has {record.known.sum()} times to fit, and "
                f"needs {terms + 1}. Use a longer record or a lower degree."
            )
    return Recipe(name, run, theirs, reference, Coverage.of(field).areas, standardize)


def _applied(recipe: Recipe, field: xr.DataArray, baseline: xr.DataArray | None) -> xr.DataArray:
    runs, space = run_dims(field), space_dims(field)
    dims = (*runs, time_dim(field), *space)
    values = as_array(field, dims)
    theirs = None if baseline is None else as_array(baseline, (*runs, time_dim(baseline), *space))

    order: Any = field.dims
    origin = None
    if isinstance(values, dsa.Array) or isinstance(theirs, dsa.Array):
        values, theirs = _as_lazy(values, len(runs)), None if theirs is None else _as_lazy(theirs, len(runs))
        result = xr.Variable(dims, lazy_anomalies(recipe, values, theirs, len(runs))).transpose(*order)
        origin = AnomalyOrigin(values, theirs, recipe, made=(result.data.name, field.dims))
    else:
        result = xr.Variable(dims, _in_memory(recipe, values, theirs, len(runs))).transpose(*order)
    anomaly = xr.DataArray(result, field.coords, name=field.name)
    anomaly.encoding = {ORIGIN: origin} if origin else {}
    return anomaly


def _as_lazy(values: Any, run_axes: int) -> dsa.Array:
    if isinstance(values, dsa.Array):
        return values
    return dsa.from_array(values, chunks=(1,) * run_axes + (-1,) + ("auto",) * (values.ndim - run_axes - 1), name=False)


def _in_memory(recipe: Recipe, values: np.ndarray, baseline: np.ndarray | None, run_axes: int) -> np.ndarray:
    result = values.astype(precision(values.dtype), order="C")
    runs = values.shape[:run_axes]
    if baseline is not None:
        baseline = np.broadcast_to(baseline, runs + baseline.shape[run_axes:])
    with one_blas_thread():
        for run in np.ndindex(runs):
            slabs_in_memory(
                result[run], None if baseline is None else baseline[run], recipe, memory_budget(), CPU_COUNT
            )
    return result


def _attributes(
    field: xr.DataArray, recipe: Recipe, has_baseline: bool, period: Sequence[Any] | None
) -> dict[str, Any]:
    steps = ["standardized"] if recipe.standardize else []
    mean = "monthly mean" if recipe.run.seasonal else "overall mean"
    if isinstance(recipe.run.cycle, SmoothCycle):
        mean = "smooth annual cycle"
    steps.append(f"against the {mean} of {'a baseline' if has_baseline else 'the run'}")
    if period:
        steps.append(f"{period[0]} to {period[1]}")
    if recipe.run.trend is not None:
        steps.append(f"after a polynomial trend of degree {recipe.run.trend.shape[1]} was removed from each cell")

    units = field.attrs.get("units", "")
    return {
        **{key: field.attrs[key] for key in _KEPT_ATTRS if key in field.attrs},
        "long_name": f"{field.attrs.get('long_name', field.name or 'field')} anomaly",
        "units": "1" if recipe.standardize else units,
        MARK: ", ".join(steps),
    }
