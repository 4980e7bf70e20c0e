"""Annual means, weighted by the lengths of the months in the data's own calendar."""

import functools
from itertools import pairwise

import dask.array
import numpy as np
import xarray as xr

from pangeo_fi.data.cf import provenance, times
from pangeo_fi.data.cf.time_axis import read_time
from pangeo_fi.data.grid.axes import field_names
from pangeo_fi.errors import InputError
from pangeo_fi.features.fields import in_memory, precision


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
    numbered = ds[dim].dtype.kind in "iu" and "units" not in ds[dim].attrs and ds[dim].values.min() >= 850
    stamps, real = read_time(ds, dim, provenance.location(ds), "years" if numbered else None)
    order = np.argsort(stamps, kind="stable")
    years, weights = _weights(stamps[order], annual=numbered or dim == "year")
    records = np.flatnonzero(real)[order]
    if weights is not None:
        records, years, weights = records[weights > 0], years[weights > 0], weights[weights > 0]
    fields = [name for name in field_names(ds) if dim in ds[name].dims]
    if not fields:
        raise InputError(f"None of the variables ({', '.join(map(str, ds))}) is a field along {dim!r}.")
    ds = ds[fields].drop_vars([name for name, coord in ds.coords.items() if dim in coord.dims], errors="ignore")
    if not np.array_equal(records, np.arange(ds.sizes[dim])):
        ds = ds.isel({dim: records})
    if weights is None:
        return (ds if dim == "year" else ds.rename_dims(time="year")).assign_coords(year=years)
    means = {name: _means(ds[name], dim, years, weights) for name in fields}
    return xr.Dataset(means, {**ds.coords, "year": np.unique(years)}, ds.attrs)


def _weights(stamps: np.ndarray, annual: bool) -> tuple[np.ndarray, np.ndarray | None]:
    """The year of each stamp and its share of that year, which is 0 in incomplete years. Annual data have no shares."""
    step: times.Frequency = "year" if annual else times.frequency(stamps)
    calendar = times.calendar(stamps)
    periods = times.periods(stamps, step)
    for at in np.flatnonzero(np.diff(periods) == 0):
        raise InputError(
            f"The time {times.label(stamps[at], step)} is in the data twice. `open_fields` settles repeats; scenarios "
            "that share years belong along a dimension of their own, such as `experiment_id`."
        )
    if isinstance(step, str) and step == "year":
        return periods, None
    if isinstance(step, str) and step == "season":
        raise InputError("The data are seasonal means, which straddle calendar years. Pass monthly or annual means.")

    def length(first: np.ndarray, months: int) -> np.ndarray:
        start, end = times.seconds(times.month_starts(np.concatenate([first, first + months]), calendar)).reshape(2, -1)
        return end - start

    years = times.months(stamps) // 12
    found, which, counts = np.unique(years, return_inverse=True, return_counts=True)
    if isinstance(step, str):
        spans, needed = length(times.months(stamps), 1), 12
    else:
        spans, needed = np.ones(len(stamps)), length(12 * found, 12) // (step / np.timedelta64(1, "s"))
    if (counts < needed).all():
        raise InputError(
            f"No calendar year is complete between {times.label(stamps[0], step)} and {times.label(stamps[-1], step)}. "
            "Annual means need every month or step of a year."
        )
    return years, spans / np.bincount(which, spans)[which] * (counts >= needed)[which]


def _means(field: xr.DataArray, dim: str, years: np.ndarray, weights: np.ndarray) -> xr.Variable:
    variable = (field if in_memory(field) or field.chunks else field.chunk("auto")).variable.transpose(dim, ...)
    values = variable.data
    if variable.chunks is None:
        means = _block_means(values, years, weights)
    else:
        # Each chunk gives its last, broken year to the next, so that a task holds whole years.
        ends = np.cumsum(values.chunks[0])[:-1]
        edges = np.unique([0, *np.searchsorted(years, years[ends]), len(years)])
        chunks = tuple(np.diff(edges).tolist())
        along, axes = functools.partial(dask.array.from_array, chunks=(chunks,)), tuple(range(values.ndim))
        means = dask.array.blockwise(
            _block_means, axes, values.rechunk({0: chunks}, method="tasks"), axes,
            along(years), (0,), along(weights), (0,),
            adjust_chunks={0: tuple(len(set(years[a:b])) for a, b in pairwise(edges))},
            token="annual-means", meta=np.empty((0,) * values.ndim, precision(values.dtype)),
        )  # fmt: skip
    dims = ["year" if name == dim else name for name in field.dims]
    return xr.Variable(("year", *variable.dims[1:]), means, field.attrs).transpose(*dims)


def _block_means(values: np.ndarray, years: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Sums run in float64 and in the order of time, so the result does not depend on the chunks."""
    found, which = np.unique(years, return_inverse=True)
    total = np.zeros((len(found), *values.shape[1:]))
    for year, weight, step in zip(which, weights, values, strict=True):
        total[year] += weight * step
    return total.astype(precision(values.dtype), copy=False)
