"""A simulated ensemble of climate models with planted patterns of change, to try the year network on."""

import functools
from typing import NamedTuple

import dask.array
import numpy as np
import xarray as xr

from pangeo_fi.data.grid.areas import global_axes
from pangeo_fi.data.simulate.toy_climate import generator
from pangeo_fi.errors import InputError

WAVES = 40
"""The most waves along latitude; twice as many run along longitude."""


class Field(NamedTuple):
    long_name: str
    units: str
    pole: float
    equator: float
    change: float
    """The size of the planted pattern at the end of an average run."""
    weather: float
    """The standard deviation of annual means."""


FIELDS = {
    "tas": Field("near-surface air temperature", "K", 250, 300, 4.5, 0.45),
    "pr": Field("precipitation", "mm day-1", 3, 6, 0.5, 0.2),
}


def simulate_models(
    models: int = 10, years: tuple[int, int] = (1850, 2100), grid: tuple[int, int] = (24, 48), *, seed: int = 0
) -> xr.Dataset:
    """Simulated, lazy annual `tas` and `pr` over `(source_id, year, lat, lon)`. They come from no climate model.

    Each variable changes by the pattern of `planted_patterns`, slowly at first and faster later. Each model has its
    own climatology, sensitivity, error in that pattern, and weather that is correlated in space.

    Args:
        models: How many, named `model-01`, `model-02` and so on.
        years: The first and the last year.
        grid: The number of latitudes and of longitudes.
        seed: Seeds everything but the planted patterns.
    """
    span = np.arange(years[0], years[1] + 1)
    if models < 1 or span.size < 2 or min(grid) < 2:
        raise InputError(f"Simulate at least 1 model, 2 years and 2 × 2 cells, not {models}, {span.size} and {grid}.")
    planted = planted_patterns(grid)
    ds = xr.Dataset(
        coords={"source_id": [f"model-{n + 1:02d}" for n in range(models)], "year": span, **planted.coords},
        attrs={"source": "simulated by pangeo_fi.simulate_models"},
    )
    numbers = dask.array.arange(models, chunks=1)
    for name, field in FIELDS.items():
        make = functools.partial(_run, name, planted[name].values, planted["lat"].values, span.size, seed)
        values = numbers.map_blocks(make, new_axis=(1, 2, 3), chunks=(1, span.size, *grid), dtype=np.float32)
        ds[name] = ("source_id", "year", "lat", "lon"), values, {"long_name": field.long_name, "units": field.units}
    return ds


def planted_patterns(grid: tuple[int, int] = (24, 48)) -> xr.Dataset:
    """The change from the first to the last year of `simulate_models`, in the average of very many models."""
    lat, lon = global_axes(*grid)

    def patch(north: float, east: float, height: float, width: float) -> np.ndarray:
        return np.exp(-np.add.outer(((lat - north) / height) ** 2, (((lon - east + 180) % 360 - 180) / width) ** 2))

    shapes = {  # a warm Arctic and Asia, a cool North Atlantic; a wetter equatorial Pacific, drier subtropics
        "tas": 0.7 + 1.5 * patch(90, 0, 30, 1e9) + 0.7 * patch(45, 90, 20, 50) - patch(55, 325, 12, 25),
        "pr": 3 * patch(0, 200, 12, 60) + patch(65, 0, 20, 1e9) - 1.5 * patch(35, 10, 12, 40) - patch(-25, 250, 12, 60),
    }
    return xr.Dataset(
        {name: (("lat", "lon"), field.change * shapes[name], {"units": field.units}) for name, field in FIELDS.items()},
        {"lat": ("lat", lat, {"units": "degrees_north"}), "lon": ("lon", lon, {"units": "degrees_east"})},
    )


def _run(name: str, pattern: np.ndarray, lat: np.ndarray, years: int, seed: int, number: np.ndarray) -> np.ndarray:
    field, rng = FIELDS[name], generator(seed, name, int(number[0]))
    sensitivity = np.exp(0.12 * generator(seed, "sensitivity", int(number[0])).standard_normal())
    bias, error = _waves(rng, 2, pattern.shape)
    mean = field.pole + (field.equator - field.pole) * np.cos(np.radians(lat))[:, None] ** 2 + 2 * field.weather * bias
    response = sensitivity * (pattern + 0.1 * field.change * error)
    time = np.linspace(0, 1, years)
    run = field.weather * _waves(rng, years, pattern.shape)
    for annual, forcing in zip(run, 0.3 * time + 0.7 * time**4, strict=True):
        annual += mean + forcing * response
    return run[None]


def _waves(rng: np.random.Generator, count: int, grid: tuple[int, ...]) -> np.ndarray:
    """Random fields of variance 1, with more power in the long waves."""
    north, east = np.arange(min(WAVES, grid[0])), np.arange(min(2 * WAVES, grid[1]))
    north_south = np.cos(np.pi * np.outer(np.arange(grid[0]) + 0.5, north) / grid[0])
    east_west = np.cos(
        2 * np.pi * np.outer((east + 1) // 2, np.arange(grid[1])) / grid[1] - np.pi / 2 * (east % 2)[:, None]
    )
    spectrum = (3 + np.hypot(north[:, None], east / 2)) ** -1.5
    spectrum /= np.sqrt(np.mean(north_south**2 @ spectrum**2 @ east_west**2))
    return (north_south @ (spectrum * rng.standard_normal((count, *spectrum.shape))) @ east_west).astype(np.float32)
