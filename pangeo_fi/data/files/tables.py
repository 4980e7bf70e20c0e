"""`open_series`: a forcing history or a climate index from a text table."""

import numpy as np
import xarray as xr

from pangeo_fi.data.cf import provenance, times
from pangeo_fi.data.cf.packing import Missing
from pangeo_fi.data.files.combine import combine
from pangeo_fi.data.storage.fingerprints import file_fingerprint
from pangeo_fi.data.storage.locations import Location, Options, read_bytes
from pangeo_fi.data.storage.redaction import redact
from pangeo_fi.data.storage.retries import failure
from pangeo_fi.data.tables.series import Columns, to_series
from pangeo_fi.data.tables.table import split_table
from pangeo_fi.errors import InputError


def open_series(
    path: Location,
    columns: Columns = None,
    *,
    like: xr.Dataset | None = None,
    missing: Missing = None,
    storage_options: Options = None,
) -> xr.Dataset:
    """Open a text or CSV table as one series per column. Each has an attribute `masked` that counts its markers.

    Args:
        path: The table. Its rows have a date, a year, a decimal year, a year and a month or season, or a year and
            its twelve months.
        columns: The columns to take, by their headings. A mapping also renames them, as in ``{"global": "AOD"}``.
            A table with no headings takes a name for each series, and so does a row of months for each year.
        like: Fields to line the series up with. The result has their times, and a monthly series becomes annual
            means if they are annual, so that ``fields.merge(series)`` is exact.
        missing: The numbers that mean missing, besides those that the table declares. By default, markers such as
            −999 that lie far outside the other values.
        storage_options: For a URL, as fsspec takes them.
    """
    where = redact(path, storage_options)
    fingerprint = file_fingerprint(path, storage_options)
    series = read_table(path, columns, missing, storage_options)
    for name in series:
        series.variables[name].attrs |= provenance.record(where, fingerprint, str(name))
    return series if like is None else _at_times_of(like, series)


def read_table(
    path: Location, columns: Columns, missing: Missing, storage_options: Options, keep_repeats: bool = False
) -> xr.Dataset:
    """The series in a table."""
    where = redact(path, storage_options)
    contents = read_bytes(path, storage_options)
    if contents is None:
        raise failure(FileNotFoundError(), path, storage_options)
    if b"\0" in contents:
        raise InputError(f"{where} is not a table in UTF-8 text. In a spreadsheet, save it as CSV UTF-8.")
    table = split_table(contents.decode("utf-8-sig", errors="replace"), where)
    return to_series(table, columns, missing, keep_repeats)


def _at_times_of(fields: xr.Dataset, series: xr.Dataset) -> xr.Dataset:
    where = provenance.location(series)
    if "time" not in fields.dims:
        raise InputError(f"The fields to line {where} up with have no time dimension. Open them with `open_fields`.")
    stamps = fields["time"].values
    starts = times.period_starts(stamps, times.frequency(stamps), times.calendar(stamps))
    too_short = InputError(
        f"{where} ({times.span(series['time'])}) lacks some times of the fields ({times.span(stamps)}). Open the "
        "fields with a `period` that it covers."
    )
    first, last = times.months(series["time"][[0, -1]])
    if times.months(starts).min() < first or times.months(starts).max() > last:
        raise too_short
    stand_in = xr.Dataset({"the fields": (("time", "region"), np.zeros((starts.size, 1)))}, {"time": starts})
    lined_up = combine([stand_in, series])
    if lined_up.sizes["time"] < starts.size:
        raise too_short
    return lined_up[list(series)].assign_coords(time=fields["time"].variable)
