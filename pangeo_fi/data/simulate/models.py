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


class AnnualVariable(NamedTuple):
    """How one variable of the simulated models is made. `pole` and `equator` are its means there."""

    long_name: str
    units: str
    pole: float
    equator: float
    change: float
    """The size of the planted pattern at the end of an average run."""
    weather: float
    """The standard deviation of annual means."""


VARIABLES = {
    "tas": AnnualVariable("near-surface air temperature", "K", 250, 300, 4.5, 0.45),
    "pr": AnnualVariable("precipitation", "mm day-1", 3, 6, 0.5, 0.2),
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
    for name, variable in VARIABLES.items():
        make = functools.partial(_one_model, name, planted[name].values, planted["lat"].values, span.size, seed)
        values = numbers.map_blocks(make, new_axis=(1, 2, 3), chunks=(1, span.size, *grid), dtype=np.float32)
        attrs = {"long_name": variable.long_name, "units": variable.units}
        ds[name] = (("source_id", "year", "lat", "lon"), values, attrs)
    return ds


def planted_patterns(grid: tuple[int, int] = (24, 48)) -> xr.Dataset:
    """The change from the first to the last year of `simulate_models`, in the average of very many models."""
    lat, lon = global_axes(*grid)

    def patch(north: float, east: float, height: float, width: float = 1e9) -> np.ndarray:
        """A Gaussian bump at a place, with its extent in degrees. By default it goes right round the globe."""
        northwards = (lat - north) / height
        eastwards = ((lon - east + 180) % 360 - 180) / width
        return np.exp(-np.add.outer(northwards**2, eastwards**2))

    arctic = patch(90, 0, 30)
    asia = patch(45, 90, 20, 50)
    north_atlantic = patch(55, 325, 12, 25)
    equatorial_pacific = patch(0, 200, 12, 60)
    subarctic = patch(65, 0, 20)
    mediterranean = patch(35, 10, 12, 40)
    south_pacific = patch(-25, 250, 12, 60)
    shapes = {
        "tas": 0.7 + 1.5 * arctic + 0.7 * asia - north_atlantic,
        "pr": 3 * equatorial_pacific + subarctic - 1.5 * mediterranean - south_pacific,
    }
    coords = {"lat": ("lat", lat, {"units": "degrees_north"}), "lon": ("lon", lon, {"units": "degrees_east"})}
    patterns = xr.Dataset(coords=coords)
    for name, variable in VARIABLES.items():
        patterns[name] = (("lat", "lon"), variable.change * shapes[name], {"units": variable.units})
    return patterns


def _one_model(name: str, pattern: np.ndarray, lat: np.ndarray, years: int, seed: int, block: np.ndarray) -> np.ndarray:
    """The (1, year, lat, lon) chunk of the model whose number is in `block`."""
    variable = VARIABLES[name]
    model = int(block[0])
    rng = generator(seed, name, model)
    sensitivity = np.exp(0.12 * generator(seed, "sensitivity", model).standard_normal())
    bias, pattern_error = _random_fields(rng, 2, pattern.shape)
    zonal_mean = variable.pole + (variable.equator - variable.pole) * np.cos(np.radians(lat))[:, None] ** 2
    climatology = zonal_mean + 2 * variable.weather * bias
    response = sensitivity * (pattern + 0.1 * variable.change * pattern_error)

    time = np.linspace(0, 1, years)
    forcings = 0.3 * time + 0.7 * time**4
    run = variable.weather * _random_fields(rng, years, pattern.shape)
    for annual_mean, forcing in zip(run, forcings, strict=True):
        annual_mean += climatology + forcing * response
    return run[None]


def _random_fields(rng: np.random.Generator, count: int, grid: tuple[int, ...]) -> np.ndarray:
    """Sums of waves with variance 1, and more power in the long ones."""
    rows, columns = grid
    meridional = np.arange(min(WAVES, rows))
    zonal = np.arange(min(2 * WAVES, columns))  # a sine and then a cosine of each wave number
    north_south = np.cos(np.pi * np.outer(np.arange(rows) + 0.5, meridional) / rows)
    phases = 2 * np.pi * np.outer((zonal + 1) // 2, np.arange(columns)) / columns
    east_west = np.cos(phases - np.pi / 2 * (zonal % 2)[:, None])
    spectrum = (3 + np.hypot(meridional[:, None], zonal / 2)) ** -1.5
    spectrum /= np.sqrt(np.mean(north_south**2 @ spectrum**2 @ east_west**2))
    amplitudes = spectrum * rng.standard_normal((count, *spectrum.shape))
    return (north_south @ amplitudes @ east_west).astype(np.float32)
