"""A linear toy climate: a volcanic plume, variables that respond to it in a chain, and weather.

A variable's state at one step is a zonal profile (what the plume did) and the amplitudes of a few smooth waves (the
weather), so its whole history is small. Each step of a field is made from that state and a seed of its own, which is
why the numbers do not depend on the chunks.
"""

import zlib
from dataclasses import dataclass

import numpy as np

ZONAL_WAVES, MERIDIONAL_WAVES = 3, 6
WAVES = (MERIDIONAL_WAVES, 2 * ZONAL_WAVES + 1)
GRAIN = 0.4
"""The noise of single cells, as a share of the weather's standard deviation."""


@dataclass(frozen=True)
class Variable:
    """How one variable is made. Sizes are in its `units`, and times in days."""

    long_name: str
    units: str
    cause: str
    """The variable that this one responds to, or "eruption"."""
    gain: float
    """The settled response to one unit of the cause."""
    weather: float
    """The standard deviation of its own weather."""
    memory: float
    """The e-folding time of that weather."""
    delay: float = 0
    """The e-folding time of a response that starts one step after its cause. Zero responds at once."""
    pole: float = 0
    equator: float = 0
    seasons: float = 0
    """The amplitude of the seasonal cycle at the poles."""
    relative: bool = False
    """Its weather is a share of the response, so it is exactly zero with no eruption."""
    sunlit: bool = False
    """It scales with the height of the sun, so it is exactly zero in the polar night."""
    unseen_at_night: bool = False
    """It is missing in the polar night."""


@dataclass(frozen=True)
class World:
    """What the runs of an ensemble share. The eruption is `eruption` steps after the start of the first step."""

    variables: dict[str, Variable]
    lat: np.ndarray
    lon: np.ndarray
    step: float
    season: np.ndarray
    """The fraction of the year at each step."""
    eruption: float
    latitude: float
    seed: int


def generator(*key: object) -> np.random.Generator:
    """Random numbers that depend on `key` alone."""
    return np.random.default_rng([zlib.crc32(str(part).encode()) for part in key])


def plume(world: World, steps: int) -> np.ndarray:
    """Optical depth (step, lat) from an eruption of size 1: it builds for months, spreads, and decays in a year."""
    steps_since = np.maximum(np.arange(steps) + 1 - world.eruption, 0)
    age = steps_since[:, None] * world.step
    growth = -np.expm1(-age / 50)
    decay = np.exp(-age / 365)
    width = 22 - 12 * np.exp(-age / 200)
    across_latitudes = np.exp(-0.5 * ((world.lat - world.latitude) / width) ** 2)
    return 0.4 * growth * decay * across_latitudes


def fields(world: World, name: str, member: int, size: float, steps: range) -> np.ndarray:
    """One variable of one run over `steps`, as (step, lat, lon). `size` is that of the run's eruption."""
    variable = world.variables[name]
    profile, waves = _history(world, name, member, size, steps.stop)
    north_south, east_west = _wave_shapes(world)
    lat = np.radians(world.lat)
    annual_mean = variable.pole + (variable.equator - variable.pole) * np.cos(lat) ** 2
    result = np.empty((len(steps), world.lat.size, world.lon.size), np.float32)
    for field, step in zip(result, steps, strict=True):
        # A member has the weather of its counterfactual until the eruption, and weather of its own after it.
        weather_of = size if step + 1 > world.eruption else 0.0
        generator(world.seed, name, member, weather_of, step).standard_normal(dtype=np.float32, out=field)
        field *= GRAIN * variable.weather
        field += north_south @ waves[step] @ east_west
        if variable.relative:
            field *= profile[step][:, None]

        summer = -np.cos(2 * np.pi * (world.season[step] + 0.03))  # 1 at the June solstice
        seasonal_cycle = variable.seasons * summer * np.sin(lat)
        field += (annual_mean + seasonal_cycle + profile[step])[:, None]
        noon_sun = np.maximum(np.cos(lat - np.radians(23.4) * summer), 0)
        if variable.sunlit:
            field *= noon_sun[:, None]
        if variable.unseen_at_night:
            field[noon_sun == 0] = np.nan
    return result


def _history(world: World, name: str, member: int, size: float, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """A variable's forced profile (step, lat) and wave amplitudes (step, *WAVES), from the start of the run."""
    variable = world.variables[name]
    no_waves = np.zeros((steps, *WAVES))
    if variable.cause == "eruption":
        strength = size * (1 + 0.05 * generator(world.seed, "plume", member, size).standard_normal())
        profile = strength * plume(world, steps)
        waves = no_waves
    else:
        profile, waves = _history(world, variable.cause, member, size, steps)
        if world.variables[variable.cause].relative:  # its waves are shares of its profile, and not amounts
            waves = no_waves
    if variable.delay:
        persistence = np.exp(-world.step / variable.delay)
        profile = _lagged_response(profile, persistence)
        waves = _lagged_response(waves, persistence)
    own_weather = _weather(world, name, member, size, steps)
    return variable.gain * profile, variable.gain * waves + own_weather


def _weather(world: World, name: str, member: int, size: float, steps: int) -> np.ndarray:
    """Red noise in each wave, with more power in the long ones."""
    variable = world.variables[name]
    counterfactual = generator(world.seed, name, member, 0.0).standard_normal((steps, *WAVES))
    own = generator(world.seed, name, member, size).standard_normal((steps, *WAVES))
    has_erupted = np.arange(steps) + 1 > world.eruption
    shocks = np.where(has_erupted[:, None, None], own, counterfactual)
    persistence = np.exp(-world.step / variable.memory)
    shocks[1:] *= np.sqrt(1 - persistence**2)  # so that the variance is 1 from the first step on

    meridional_number = np.arange(WAVES[0])
    zonal_number = (np.arange(WAVES[1]) + 1) // 2
    spectrum = 1 / (2 + np.add.outer(meridional_number, zonal_number))
    return _with_memory(shocks, persistence) * spectrum * variable.weather / np.linalg.norm(spectrum)


def _lagged_response(forcing: np.ndarray, persistence: float) -> np.ndarray:
    """What relaxes towards `forcing`, starting one step after it."""
    a_step_later = np.concatenate([np.zeros_like(forcing[:1]), forcing[:-1]])
    return _with_memory((1 - persistence) * a_step_later, persistence)


def _with_memory(shocks: np.ndarray, persistence: float) -> np.ndarray:
    """The autoregression that `shocks` drive, made in their place."""
    for step in range(1, len(shocks)):
        shocks[step] += persistence * shocks[step - 1]
    return shocks


def _wave_shapes(world: World) -> tuple[np.ndarray, np.ndarray]:
    """Waves of mean square 1, as (lat, wave) and (wave, lon)."""
    from_south_pole = np.radians(world.lat + 90)
    north_south = np.sqrt(2) * np.sin(np.outer(from_south_pole, np.arange(1, MERIDIONAL_WAVES + 1)) + 0.7)
    phases = np.outer(np.arange(1, ZONAL_WAVES + 1), np.radians(world.lon))
    cosines_and_sines = np.sqrt(2) * np.stack([np.cos(phases), np.sin(phases)], axis=1).reshape(-1, world.lon.size)
    zonal_mean = np.ones(world.lon.size)
    return north_south, np.vstack([zonal_mean, cosines_and_sines])
