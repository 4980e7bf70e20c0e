"""Opening files and tables, and what masking their fill values adds to reading them."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import pangeo_fi as pfi
from benchmarks.measure import QUICK, Row, timed


def simulated(months: int, rows: int, start: int = 0) -> xr.DataArray:
    values = np.random.default_rng(start).standard_normal((months, rows, 2 * rows), np.float32) + 280
    time = xr.date_range("1850-01", periods=start + months, freq="MS")[start:]
    coords = {"time": time, "lat": np.linspace(-90, 90, rows), "lon": np.arange(2 * rows) * 180 / rows}
    return xr.DataArray(values, coords, name="tas")


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        yield from _opening(Path(name), 12 if QUICK else 300)
        yield from _reading(Path(name) / "large.nc", simulated(24 if QUICK else 600, 192))
        yield from _tables(Path(name) / "table.csv", 2_000 if QUICK else 100_000)


def _opening(folder: Path, count: int) -> Iterator[Row]:
    paths = [folder / f"{month}.nc" for month in range(count)]
    for month, path in enumerate(paths):
        simulated(1, 24, month).to_netcdf(path)
    for work, some in [("Open one small file", paths[:1]), (f"Open {count} monthly files", paths)]:
        ours = timed(lambda some=some: pfi.open_fields(some), repeats=5)
        yield Row(work, ours, "`xarray.open_mfdataset`", timed(lambda some=some: xr.open_mfdataset(some), repeats=5))


def _reading(path: Path, field: xr.DataArray) -> Iterator[Row]:
    kinds = {
        "no missing values": field,
        "a third of the cells missing": field.where(field.lon > 120),
        "a third marked −999 without saying so": field.where(field.lon > 120, -999),
    }
    for work, values in kinds.items():
        values.to_netcdf(path, encoding={"tas": {"_FillValue": 1e20}})
        ours = pfi.open_fields(path)["tas"].data
        with xr.open_dataset(path, mask_and_scale=False, chunks={"time": ours.chunksize[0]}) as raw:
            read = [timed(lambda data=data: data.max().compute()) for data in (ours, raw["tas"].data)]
        del ours  # closes the file
        yield Row(f"Read and mask {field.nbytes / 1e6:.0f} MB, {work}", read[0], "the read with no masking", read[1])


def _tables(path: Path, days: int) -> Iterator[Row]:
    values = np.random.default_rng(0).standard_normal((days, 5)).round(4)
    frame = pd.DataFrame(values, pd.date_range("1700", periods=days, name="date"), list("abcde"))
    for work, separator in [("commas", ","), ("spaces", r"\s+")]:
        frame.to_csv(path, sep="," if work == "commas" else " ")
        ours = timed(lambda: pfi.open_series(path).load(), repeats=5)
        bare = timed(lambda separator=separator: pd.read_csv(path, sep=separator, parse_dates=["date"]), repeats=5)
        yield Row(f"Read a table of {days:,} days and 5 series, with {work}", ours, "`pandas.read_csv`", bare)
