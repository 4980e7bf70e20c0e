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
    age = np.maximum(np.arange(steps) + 1 - world.eruption, 0)[:, None] * world.step
    width = 22 - 12 * np.exp(-age / 200)
    return 0.4 * -np.expm1(-age / 50) * np.exp(-age / 365) * np.exp(-0.5 * ((world.lat - world.latitude) / width) ** 2)


def fields(world: World, name: str, member: int, size: float, steps: range) -> np.ndarray:
    """One variable of one run over `steps`, as (step, lat, lon)."""
    variable = world.variables[name]
    profile, waves = _history(world, name, member, size, steps.stop)
    lat, (north_south, east_west) = np.radians(world.lat), _wave_shapes(world)
    mean = variable.pole + (variable.equator - variable.pole) * np.cos(lat) ** 2
    out = np.empty((len(steps), world.lat.size, world.lon.size), np.float32)
    for field, t in zip(out, steps, strict=True):
        generator(world.seed, name, member, _branch(world, size, t), t).standard_normal(dtype=np.float32, out=field)
        field *= GRAIN * variable.weather
        field += north_south @ waves[t] @ east_west
        if variable.relative:
            field *= profile[t][:, None]
        summer = -np.cos(2 * np.pi * (world.season[t] + 0.03))  # 1 at the June solstice
        field += (mean + variable.seasons * summer * np.sin(lat) + profile[t])[:, None]
        sun = np.maximum(np.cos(lat - np.radians(23.4) * summer), 0)
        if variable.sunlit:
            field *= sun[:, None]
        if variable.unseen_at_night:
            field[sun == 0] = np.nan
    return out


def _history(world: World, name: str, member: int, size: float, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """A variable's forced profile (step, lat) and wave amplitudes (step, *WAVES), from the start of the run."""
    variable = world.variables[name]
    if variable.cause == "eruption":
        strength = size * (1 + 0.05 * generator(world.seed, "plume", member, size).standard_normal())
        profile, waves = strength * plume(world, steps), np.zeros((steps, *WAVES))
    else:
        profile, waves = _history(world, variable.cause, member, size, steps)
        waves *= not world.variables[variable.cause].relative
    if variable.delay:
        keep = np.exp(-world.step / variable.delay)
        profile, waves = (_decay((1 - keep) * np.concatenate([0 * x[:1], x[:-1]]), keep) for x in (profile, waves))
    return variable.gain * profile, variable.gain * waves + _weather(world, name, member, size, steps)


def _weather(world: World, name: str, member: int, size: float, steps: int) -> np.ndarray:
    """Red noise in each wave, with more power in the long ones."""
    variable = world.variables[name]
    calm, forced = (generator(world.seed, name, member, at).standard_normal((steps, *WAVES)) for at in (0.0, size))
    shocks = np.where((np.arange(steps) + 1 > world.eruption)[:, None, None], forced, calm)
    keep = np.exp(-world.step / variable.memory)
    shocks[1:] *= np.sqrt(1 - keep**2)
    spectrum = 1 / (2 + np.add.outer(np.arange(WAVES[0]), (np.arange(WAVES[1]) + 1) // 2))
    return _decay(shocks, keep) * spectrum * variable.weather / np.linalg.norm(spectrum)


def _branch(world: World, size: float, step: int) -> float:
    """A member has the weather of its counterfactual until the eruption, and weather of its own after it."""
    return size if step + 1 > world.eruption else 0.0


def _decay(x: np.ndarray, keep: float) -> np.ndarray:
    for t in range(1, len(x)):
        x[t] += keep * x[t - 1]
    return x


def _wave_shapes(world: World) -> tuple[np.ndarray, np.ndarray]:
    """Waves of mean square 1, as (lat, wave) and (wave, lon)."""
    north_south = np.sqrt(2) * np.sin(np.outer(np.radians(world.lat + 90), np.arange(1, WAVES[0] + 1)) + 0.7)
    angles = np.outer(np.arange(1, ZONAL_WAVES + 1), np.radians(world.lon))
    pairs = np.sqrt(2) * np.stack([np.cos(angles), np.sin(angles)], axis=1).reshape(-1, world.lon.size)
    return north_south, np.vstack([np.ones(world.lon.size), pairs])
