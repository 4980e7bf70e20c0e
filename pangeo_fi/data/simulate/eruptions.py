"""Simulated stand-ins for the ensembles of Ries et al. (2025), with known causes, and noise to add as an input.

They have the variables and layout of the paper's E3SM and HSW-V runs. They come from a toy model, not from those.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import dask.array
import numpy as np
import xarray as xr

from pangeo_fi.data.grid.areas import global_axes
from pangeo_fi.data.grid.axes import run_dims, space_dims
from pangeo_fi.data.grid.horizontal import ATTRS
from pangeo_fi.data.simulate.toy_climate import Variable, World, fields, generator
from pangeo_fi.errors import InputError

CHUNK_VALUES = 8_000_000

E3SM = {
    "AOD": Variable(
        "aerosol optical depth",
        "1",
        cause="eruption",
        gain=1,
        weather=0.012,
        memory=30,
        pole=0.08,
        equator=0.14,
        seasons=0.02,
    ),
    "LWTUP": Variable(
        "upward long-wave flux",
        "W m-2",
        cause="AOD",
        gain=-30,
        weather=1.5,
        memory=20,
        pole=180,
        equator=260,
        seasons=20,
    ),
    "T050": Variable(
        "temperature at 50 hPa",
        "K",
        cause="LWTUP",
        gain=-0.5,
        weather=0.7,
        memory=90,
        delay=30,
        pole=215,
        equator=206,
        seasons=14,
    ),
    "SWGDNCLR": Variable(
        "clear-sky short-wave flux at the surface",
        "W m-2",
        cause="AOD",
        gain=-50,
        weather=2,
        memory=20,
        pole=310,
        equator=310,
        sunlit=True,
    ),
    "T2M": Variable(
        "temperature at 2 m",
        "K",
        cause="SWGDNCLR",
        gain=0.14,
        weather=0.6,
        memory=60,
        delay=90,
        pole=250,
        equator=300,
        seasons=15,
    ),
}
SULFATE = {
    "AODSO4": Variable(
        "sulfate optical depth", "1", cause="eruption", gain=0.9, weather=0.004, memory=30, pole=0.03, equator=0.04
    ),
    "BURDENSO4": Variable(
        "sulfate burden", "mg m-2", cause="eruption", gain=200, weather=0.5, memory=30, pole=4, equator=6
    ),
}
HSWV = {
    "AOD": Variable("aerosol optical depth", "1", cause="eruption", gain=1, weather=0.1, memory=20, relative=True),
    "T050": Variable(
        "temperature at 50 hPa", "K", cause="AOD", gain=16, weather=0.7, memory=20, delay=15, pole=212, equator=204
    ),
    "T1000": Variable(
        "temperature at 1000 hPa", "K", cause="AOD", gain=-8, weather=1.2, memory=6, delay=10, pole=255, equator=305
    ),
}


def simulate_e3sm(
    members: int | None = 5,
    months: int = 96,
    grid: tuple[int, int] = (24, 48),
    *,
    eruption_size: float | Sequence[float] = 1.0,
    start: str = "1991-01",
    eruption: str = "1991-06",
    latitude: float = 15.0,
    sulfate: bool = False,
    polar_night: bool = False,
    seed: int = 0,
    chunk: int | None = None,
) -> xr.Dataset:
    """A simulated, lazy stand-in for the monthly E3SM ensemble of Sect. 3.2, on a `noleap` calendar.

    The causes are AOD → LWTUP → T050 and AOD → SWGDNCLR → T2M. Radiation follows aerosol within the month, and
    temperature follows radiation from the next month on.

    Args:
        members: How many runs, labelled from 1 along `member`. None gives one run and no such dimension.
        months: The length of each run.
        grid: The number of latitudes and of longitudes.
        eruption_size: Relative to Pinatubo. 0 is the counterfactual, which shares each member's weather until the
            eruption. Several sizes make an `eruption_size` dimension.
        start: The first month.
        eruption: The month of the eruption.
        latitude: Where the plume is centred.
        sulfate: Add AODSO4 and BURDENSO4, which show the eruption more cleanly than AOD and cause nothing.
        polar_night: Leave AOD missing where the sun does not rise, as E3SM does.
        seed: Another seed gives other weather.
        chunk: Months in a chunk. It does not change the numbers.
    """
    _require_positive(months=months)
    year, month = _year_and_month(start)
    eruption_year, eruption_month = _year_and_month(eruption)
    time = xr.date_range(f"{year:04}-{month:02}-01", periods=months, freq="MS", calendar="noleap", use_cftime=True)
    variables = {**E3SM, "AOD": dataclasses.replace(E3SM["AOD"], unseen_at_night=polar_night)}
    if sulfate:
        variables |= SULFATE
    world = World(
        variables,
        *_axes(grid),
        step=365 / 12,
        season=(month - 0.5 + np.arange(months)) % 12 / 12,
        eruption=12 * (eruption_year - year) + eruption_month - month + 0.5,
        latitude=latitude,
        seed=seed,
    )
    return _ensemble("E3SM", world, time, members, eruption_size, chunk)


def simulate_hswv(
    members: int | None = 5,
    days: int = 1200,
    grid: tuple[int, int] = (24, 48),
    *,
    eruption_size: float | Sequence[float] = 1.0,
    injection: int = 179,
    latitude: float = 15.0,
    seed: int = 0,
    chunk: int | None = None,
) -> xr.Dataset:
    """A simulated, lazy stand-in for the HSW-V ensemble of Sect. 3.1: 48-hour steps from 0001-01-01, and no seasons.

    The causes are AOD → T050 and, more weakly, AOD → T1000. AOD is exactly zero until day `injection`.
    ``simulate_hswv(None, eruption_size=0)`` is the single counterfactual. The other arguments are those of
    `simulate_e3sm`.
    """
    _require_positive(days=days)
    time = xr.date_range("0001-01-01", periods=(days + 1) // 2, freq="2D", calendar="noleap", use_cftime=True)
    no_seasons = np.zeros(time.size)
    world = World(
        HSWV, *_axes(grid), step=2, season=no_seasons, eruption=injection / 2 + 1, latitude=latitude, seed=seed
    )
    return _ensemble("HSW-V", world, time, members, eruption_size, chunk)


def noise_like(field: xr.DataArray, *, memory: float = 0.0, seed: int = 0) -> xr.DataArray:
    """Lazy standard Gaussian noise with the runs, times and cells of `field`, to add to anomalies as an input.

    `memory` is the correlation between one step and the next: 0 is the white noise of Appendix C2, and up to 0.99
    is red. Each run has noise of its own, which depends on its labels and not on the chunks.
    """
    if not 0 <= memory <= 0.99:
        raise InputError(f"The memory of noise must be from 0 to 0.99, not {memory}.")
    if "time" not in field.dims:
        raise InputError(f"noise_like needs a field with a time dimension; this one has {field.dims}.")
    runs = run_dims(field)
    space = space_dims(field)
    cells = tuple(field.sizes[dim] for dim in space)
    labels = [field[dim].values.tolist() for dim in runs]
    data = _lazy_array(functools.partial(_noise, cells, memory, seed), labels, field.sizes["time"], cells, None)
    attrs = {"long_name": f"simulated {'red' if memory else 'white'} noise", "units": "1"}
    return xr.DataArray(data, field.coords, (*runs, "time", *space), "noise", attrs).transpose(*field.dims)


def _noise(cells: tuple[int, ...], memory: float, seed: int, run: list[Any], steps: range) -> np.ndarray:
    """Red noise as a moving average, cut where its weights reach 0.01, so that no chunk needs the one before it."""
    lags = int(np.log(0.01) / np.log(memory)) + 1 if memory else 1
    weights = memory ** np.arange(lags)
    weights = (weights / np.linalg.norm(weights)).astype(np.float32)
    noise = np.zeros((len(steps), *cells), np.float32)
    for step in range(steps.start - lags + 1, steps.stop):
        shock = generator("noise", seed, *run, step).standard_normal(cells, np.float32)
        first = max(step, steps.start)
        stop = min(step + lags, steps.stop)
        noise[first - steps.start : stop - steps.start] += np.multiply.outer(weights[first - step : stop - step], shock)
    return noise


def _ensemble(
    model: str, world: World, time: Any, members: int | None, sizes: float | Sequence[float], chunk: int | None
) -> xr.Dataset:
    """The lazy runs of a `world`, for each size of eruption and each member."""
    _require_positive(members=members, chunk=chunk)
    size_labels = np.atleast_1d(np.asarray(sizes, float))
    if not size_labels.size or not (size_labels >= 0).all() or np.unique(size_labels).size < size_labels.size:
        raise InputError(f"Eruption sizes must be 0 or more and differ from each other; found {sizes}.")
    member_labels = [0] if members is None else list(range(1, members + 1))
    labels = {"eruption_size": size_labels.tolist(), "member": member_labels}
    ds = xr.Dataset(
        coords={
            **labels,
            "time": time,
            "lat": ("lat", world.lat, ATTRS["lat"]),
            "lon": ("lon", world.lon, ATTRS["lon"]),
        },
        attrs={"source": f"simulated by pangeo-fi: a toy stand-in for {model}, not output of that model"},
    )
    for name, variable in world.variables.items():
        make = functools.partial(_fields_of_run, world, name)
        data = _lazy_array(make, list(labels.values()), time.size, (world.lat.size, world.lon.size), chunk)
        attrs = {"long_name": f"simulated {variable.long_name}", "units": variable.units, "cause": variable.cause}
        ds[name] = ((*labels, "time", "lat", "lon"), data, attrs)
    if not np.ndim(sizes):
        ds = ds.squeeze("eruption_size", drop=True)
    if members is None:
        ds = ds.squeeze("member", drop=True)
    return ds


def _fields_of_run(world: World, name: str, run: list[Any], steps: range) -> np.ndarray:
    size, member = run
    return fields(world, name, member, size, steps)


def _lazy_array(
    make: Callable[[list[Any], range], np.ndarray],
    labels: Sequence[Sequence[Any]],
    steps: int,
    cells: tuple[int, ...],
    chunk: int | None,
) -> dask.array.Array:
    """An array (*runs, step, *cells) in which ``make(labels of a run, steps)`` gives each chunk."""
    shape = (*map(len, labels), steps, *cells)
    steps_in_chunk = chunk or max(CHUNK_VALUES // int(np.prod(cells)), 1)
    one_run = [1] * len(labels)
    chunks = dask.array.core.normalize_chunks((*one_run, steps_in_chunk, *cells), shape)
    meta = np.empty((0,) * len(shape), np.float32)
    make_chunk = functools.partial(_make_chunk, make, labels)
    name = f"simulate-{dask.base.tokenize(make_chunk, chunks)}"
    return dask.array.map_blocks(make_chunk, name=name, chunks=chunks, dtype=np.float32, meta=meta)


def _make_chunk(make: Callable[..., np.ndarray], labels: Sequence[Sequence[Any]], block_info: Any = None) -> np.ndarray:
    """The chunk that dask's `block_info` describes."""
    limits = block_info[None]["array-location"]
    run = [names[start] for names, (start, _) in zip(labels, limits, strict=False)]
    steps = range(*limits[len(labels)])
    return make(run, steps).reshape(block_info[None]["chunk-shape"])


def _axes(grid: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = grid
    _require_positive(latitudes=rows, longitudes=columns)
    return global_axes(rows, columns)


def _year_and_month(text: str) -> tuple[int, int]:
    year, month, *_ = [*str(text).split("-"), ""]
    if not (year.isdigit() and month.isdigit() and 1 <= int(month) <= 12):
        raise InputError(f'{text!r} is not a month. Write it as "1991-06".')
    return int(year), int(month)


def _require_positive(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and (not isinstance(count, int | np.integer) or count < 1):
            raise InputError(f"A simulation needs a whole number of 1 or more for {name}, not {count!r}.")
