"""Annual means, weighted by the lengths of the months in the data's own calendar."""

from itertools import pairwise

import dask.array
import numpy as np
import xarray as xr

from pangeo_fi.data.cf import provenance, times
from pangeo_fi.data.cf.time_axis import read_time
from pangeo_fi.data.grid.axes import field_names
from pangeo_fi.errors import InputError
from pangeo_fi.features.fields import in_memory, precision

_EARLIEST_YEAR = 850
"""Whole numbers without units are taken for years if none is below this. Smaller ones may only count the steps."""


def annual_means[Fields: (xr.Dataset, xr.DataArray)](ds: Fields) -> Fields:
    """The mean of each calendar year, over a `year` dimension of whole numbers. Lazy fields give a lazy result.

    Months weigh by their length. Part of a year would carry the seasonal cycle into its mean, so a year that lacks a
    step is left out, and a cell that is missing at any step of a year is missing in that year. Annual data only have
    their times turned into years.
    """
    if isinstance(ds, xr.DataArray):
        return annual_means(ds.to_dataset(name="field"))["field"].rename(ds.name)
    dim = "time" if "time" in ds.dims else "year"
    if dim not in ds.dims or dim not in ds.coords or not ds.sizes[dim]:
        raise InputError(
            f"Annual means need a `time` or `year` coordinate, but the dimensions are {dict(ds.sizes)} and the "
            f"coordinates {list(ds.coords)}. Open the data with `open_fields`, or name its time dimension 'time'."
        )
    time = ds[dim]
    numbered_by_year = time.dtype.kind in "iu" and "units" not in time.attrs and time.values.min() >= _EARLIEST_YEAR
    time_units = "years" if numbered_by_year else None
    stamps, is_period = read_time(ds, dim, provenance.location(ds), time_units)
    order = np.argsort(stamps, kind="stable")
    records = np.flatnonzero(is_period)[order]

    years, weights = _years_and_weights(stamps[order], annual=numbered_by_year or dim == "year")
    if weights is not None:
        in_complete_year = weights > 0
        records = records[in_complete_year]
        years = years[in_complete_year]
        weights = weights[in_complete_year]

    fields = [name for name in field_names(ds) if dim in ds[name].dims]
    if not fields:
        raise InputError(f"None of the variables ({', '.join(map(str, ds))}) is a field along {dim!r}.")
    time_coords = [name for name, coord in ds.coords.items() if dim in coord.dims]
    ds = ds[fields].drop_vars(time_coords, errors="ignore")
    if not np.array_equal(records, np.arange(ds.sizes[dim])):
        ds = ds.isel({dim: records})

    if weights is None:
        if dim == "time":
            ds = ds.rename_dims(time="year")
        return ds.assign_coords(year=years)
    means = {name: _means(ds[name], dim, years, weights) for name in fields}
    return xr.Dataset(means, {**ds.coords, "year": np.unique(years)}, ds.attrs)


def _years_and_weights(stamps: np.ndarray, annual: bool) -> tuple[np.ndarray, np.ndarray | None]:
    """The year of each stamp and its share of that year, which is 0 in incomplete years. Annual data have no shares."""
    step: times.Frequency = "year" if annual else times.frequency(stamps)
    calendar = times.calendar(stamps)
    periods = times.periods(stamps, step)
    repeats = np.flatnonzero(np.diff(periods) == 0)
    if repeats.size:
        repeated = times.label(stamps[repeats[0]], step)
        raise InputError(
            f"The time {repeated} is in the data twice. `open_fields` settles repeats; scenarios "
            "that share years belong along a dimension of their own, such as `experiment_id`."
        )
    if isinstance(step, str) and step == "year":
        return periods, None
    if isinstance(step, str) and step == "season":
        raise InputError("The data are seasonal means, which straddle calendar years. Pass monthly or annual means.")

    months = times.months(stamps)
    years = months // 12
    distinct_years, year_index, steps_present = np.unique(years, return_inverse=True, return_counts=True)
    steps_needed: int | np.ndarray
    if isinstance(step, str):  # months, which differ in length
        step_lengths = _seconds_in(months, 1, calendar)
        steps_needed = 12
    else:
        step_lengths = np.ones(len(stamps))
        step_seconds = step / np.timedelta64(1, "s")
        steps_needed = _seconds_in(12 * distinct_years, 12, calendar) // step_seconds
    is_complete = steps_present >= steps_needed
    if not is_complete.any():
        raise InputError(
            f"No calendar year is complete between {times.label(stamps[0], step)} and {times.label(stamps[-1], step)}. "
            "Annual means need every month or step of a year."
        )
    year_lengths = np.bincount(year_index, step_lengths)
    shares = step_lengths / year_lengths[year_index]
    return years, np.where(is_complete[year_index], shares, 0.0)


def _seconds_in(first_months: np.ndarray, months: int, calendar: str) -> np.ndarray:
    """The length of the `months` months that begin with each of `first_months`, which count from January of year 0."""
    bounds = times.month_starts(np.concatenate([first_months, first_months + months]), calendar)
    start, end = times.seconds(bounds).reshape(2, -1)
    return end - start


def _means(field: xr.DataArray, dim: str, years: np.ndarray, weights: np.ndarray) -> xr.Variable:
    """The annual means of one field, with `year` in the place of `dim`."""
    if not in_memory(field) and not field.chunks:  # still in its file, and perhaps too large to read at once
        field = field.chunk("auto")
    time_first = field.variable.transpose(dim, ...)
    means: np.ndarray | dask.array.Array
    if time_first.chunks is None:
        means = _block_means(time_first.data, years, weights)
    else:
        means = _lazy_means(time_first.data, years, weights)
    result = xr.Variable(("year", *time_first.dims[1:]), means, field.attrs)
    original_order = ["year" if name == dim else name for name in field.dims]
    return result.transpose(*original_order)


def _lazy_means(values: dask.array.Array, years: np.ndarray, weights: np.ndarray) -> dask.array.Array:
    """`_block_means` of each chunk, once it has given its last, broken year to the next and so holds whole years."""
    chunk_starts = np.cumsum(values.chunks[0])[:-1]
    year_starts = np.searchsorted(years, years[chunk_starts])
    edges = np.unique([0, *year_starts, len(years)])
    steps_per_chunk = tuple(np.diff(edges).tolist())
    years_per_chunk = tuple(len(set(years[start:stop])) for start, stop in pairwise(edges))

    all_axes, time_axis = tuple(range(values.ndim)), (0,)
    return dask.array.blockwise(
        _block_means, all_axes,
        values.rechunk({0: steps_per_chunk}, method="tasks"), all_axes,
        dask.array.from_array(years, chunks=(steps_per_chunk,)), time_axis,
        dask.array.from_array(weights, chunks=(steps_per_chunk,)), time_axis,
        adjust_chunks={0: years_per_chunk},
        token="annual-means",
        meta=np.empty((0,) * values.ndim, precision(values.dtype)),
    )  # fmt: skip


def _block_means(values: np.ndarray, years: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Sums run in float64 and in the order of time, so the result does not depend on the chunks."""
    distinct_years, year_index = np.unique(years, return_inverse=True)
    total = np.zeros((len(distinct_years), *values.shape[1:]))
    for year, weight, step in zip(year_index, weights, values, strict=True):
        total[year] += weight * step
    return total.astype(precision(values.dtype), copy=False)
