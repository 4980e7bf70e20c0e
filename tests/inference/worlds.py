"""Seeded, simulated worlds in which it is known whether X informs Y. Each gives its variables over (time, cell)."""

from dataclasses import dataclass, field

import numpy as np
import xarray as xr
from scipy import signal

import pangeo_fi as pfi

LAT, LON = np.linspace(-60, 60, 6), np.arange(8) * 45.0
STEPS_PER_YEAR = {"YS": 1, "MS": 12, "D": 365.2425}

_lat, _lon = (np.radians(axis).ravel() for axis in np.meshgrid(LAT, LON, indexing="ij"))
_POINTS = np.stack([np.cos(_lat) * np.cos(_lon), np.cos(_lat) * np.sin(_lon), np.sin(_lat)], 1)
_SQUARED_DISTANCES = ((_POINTS[:, None] - _POINTS) ** 2).sum(-1)
_MIXING = np.linalg.cholesky(0.85 * np.exp(-_SQUARED_DISTANCES / 0.7) + 0.15 * np.eye(len(_POINTS)))


@dataclass
class Weather:
    """The makings of a world: its length, its time step, and whether its variables are fields or single series."""

    seed: int | list[int]
    count: int = 240
    freq: str = "MS"
    series: bool = False
    rng: np.random.Generator = field(init=False)

    def __post_init__(self):
        self.rng = np.random.default_rng(self.seed)
        self.cells = 1 if self.series else len(_POINTS)
        self.time = np.arange(self.count)
        self.elapsed = self.time / self.count
        self.annual_wave = np.cos(2 * np.pi * self.time / STEPS_PER_YEAR[self.freq])

    def shocks(self):
        white = self.rng.standard_normal((self.count, self.cells))
        return white if self.series else white @ _MIXING.T

    def red(self, memory=0.5, push=0.0, scale=1.0):
        """AR(1) noise of unit variance. `push` is added to its shocks, and `scale` multiplies them."""
        shocks = np.reshape(scale, (-1, 1)) * self.shocks() + push
        shocks[1:] *= np.sqrt(1 - memory**2)
        return signal.lfilter([1], [1, -memory], shocks, axis=0)

    def pattern(self, width=1.2):
        """A bump about a random cell."""
        return np.ones(1) if self.series else np.exp(-_SQUARED_DISTANCES[self.rng.integers(self.cells)] / width)

    def dipole(self):
        """Two opposite poles, which cancel in the area mean."""
        return np.ones(1) if self.series else _POINTS @ _POINTS[self.rng.integers(self.cells)]

    def spread(self, values, pattern=None):
        return np.outer(values, self.pattern() if pattern is None else pattern)

    def index(self, values, lag=1, pattern=None):
        """The standardized strength of a pattern in a field, `lag` steps before."""
        strength = values @ (self.pattern() if pattern is None else pattern)
        return delayed((strength - strength.mean()) / strength.std(), lag)

    def eruptions(self, number, decay=10.0):
        """Quick rises and slow decays at random times, with a largest peak of 1."""
        starts = self.rng.integers(self.count // 10, self.count * 8 // 10, number)
        age = np.maximum(self.time[:, None] - starts, 0) / decay
        load = (-np.expm1(-6 * age) * np.exp(-age)) @ self.rng.lognormal(0, 0.5, number)
        return load / load.max()

    def spell(self, length):
        start = self.rng.integers(self.count - length)
        return (self.time >= start) & (self.time < start + length)

    def dataset(self, variables):
        """Variables over (time, cell), or over (member, time, cell), as a Dataset."""
        coords = {"time": xr.date_range("1901-01-01", periods=self.count, freq=self.freq)}
        space = {} if self.series else {"lat": LAT, "lon": LON}
        arrays = {}
        for name, values in variables.items():
            dims = ("member", "time")[3 - values.ndim :] + tuple(space)
            arrays[name] = dims, values.reshape(*values.shape[:-1], *map(len, space.values()))
        return xr.Dataset(arrays, coords | space)


def delayed(values, lag):
    return np.concatenate([np.zeros(lag), values[: len(values) - lag]])


# Worlds in which X does not inform Y


def independent(w, memory=0.5, x_memory=None):
    return {"X": w.red(memory if x_memory is None else x_memory), "Y": w.red(memory)}


def sharing(w, curve, memory=0.5):
    return {name: w.red(memory) + w.spread(curve, 0.5 + w.pattern()) for name in "XY"}


def late_warming(w):
    return sharing(w, 10 * np.maximum(w.elapsed - w.rng.uniform(0.5, 0.8), 0))


def s_curve(w):
    return sharing(w, 1.5 * np.tanh((w.elapsed - w.rng.uniform(0.3, 0.7)) * 12))


def slow_wave(w):
    return sharing(w, np.sin(2 * np.pi * (w.elapsed * w.rng.uniform(1.5, 3) + w.rng.random())))


def steps(w, number=1, size=1.0):
    return sharing(w, size * (w.elapsed[:, None] > w.rng.uniform(0.15, 0.85, number)).sum(1))


def growing_seasons(w):
    return sharing(w, 2 * w.elapsed * w.annual_wave)


def noisy_spell(w, length=24, size=4):
    scale = np.where(w.spell(length), size, 1)
    return {name: w.red(scale=scale) for name in "XY"}


def shared_storminess(w):
    scale = np.exp(0.6 * Weather(w.rng.integers(2**32), w.count, series=True).red(0.9))
    return {name: w.red(scale=scale) for name in "XY"}


def skewed(w):
    return {name: np.exp(w.red(0.4)) for name in "XY"}


def oscillating(w):
    """Both swing with a period of about 40 steps, as El Niño does in months."""
    return {name: signal.lfilter([1], [1, -1.8, 0.83], w.shocks(), axis=0) / 9 + 0.3 * w.shocks() for name in "XY"}


def long_memory(w):
    return {name: w.red(0.3) + w.red(0.95) for name in "XY"}


def same_weather(w, memory=0.7):
    """X and Y share half of each shock, and neither acts on the other."""
    shared = w.shocks()
    return {name: w.red(memory, push=shared) for name in "XY"}


def near_copy(w):
    """X is Y with a little noise, as skin temperature is to air temperature."""
    y = w.red(0.9)
    return {"X": y + 0.2 * w.red(), "Y": y}


def separate_eruptions(w):
    return {name: w.red() + 8 * w.spread(w.eruptions(1)) for name in "XY"}


def idle_eruptions(w, number=1, memory=0.85):
    return {"X": 0.2 * w.red() + 8 * w.spread(w.eruptions(number)), "Y": w.red(memory)}


def driver(w, size=0.8, width=1.2, lags=(1, 2), when=1.0, shape=lambda index: index):
    """Z, which is among the inputs, drives X and then Y."""
    z = w.red(0.7)
    index = shape(w.index(z, 0, w.pattern(width)))
    x, y = (w.red(push=size * w.spread(when * delayed(index, lag))) for lag in lags)
    return {"X": x, "Z": z, "Y": y}


def winter_driver(w):
    return driver(w, 1.2, when=w.annual_wave > 0.4)


def squared_driver(w):
    return driver(w, 0.6, shape=lambda index: index**2 - 1)


def feedback(w):
    y = w.red(0.9)
    return {"X": w.red(0.8, push=w.spread(w.index(y))), "Y": y}


# Worlds in which it does


def coupled(w, size=0.35, lag=1, memory=0.5, when=1.0, shape=lambda index: index, pattern=Weather.pattern):
    x = w.red(memory)
    push = size * when * shape(w.index(x, lag, pattern(w)))
    return {"X": x, "Y": w.red(push=w.spread(push, pattern(w)))}


def volcanoes(w, number=1, size=2.0, decay=10.0, warming=0.0):
    load = w.eruptions(number, decay)
    y = w.red(push=-size * w.spread(delayed(load, 1), 0.3 + w.pattern()))
    return {"X": 0.3 * w.red() + 8 * w.spread(load), "Y": y + warming * w.elapsed[:, None] ** 4}


# By name: the world, the makings of its weather, and its options.
NULL = {
    "short and red": (independent, {"count": 120}, {"memory": 0.9}),
    "40 years": (independent, {"count": 40, "freq": "YS"}, {}),
    "daily": (independent, {"count": 1500, "freq": "D"}, {"memory": 0.9}),
    "150 years, late warming": (late_warming, {"count": 150, "freq": "YS"}, {}),
    "S curve": (s_curve, {}, {}),
    "slow wave": (slow_wave, {}, {}),
    "two steps": (steps, {}, {"number": 2, "size": 2}),
    "growing seasons": (growing_seasons, {}, {}),
    "short noisy spell": (noisy_spell, {}, {}),
    "shared storminess": (shared_storminess, {}, {}),
    "skewed": (skewed, {}, {}),
    "oscillating": (oscillating, {}, {}),
    "long memory": (long_memory, {}, {}),
    "same weather": (same_weather, {}, {}),
    "near copy": (near_copy, {}, {}),
    "separate eruptions": (separate_eruptions, {}, {}),
    "idle eruptions": (idle_eruptions, {}, {"number": 5}),
    "narrow driver": (driver, {}, {"width": 0.15}),
    "late driver": (driver, {}, {"lags": (2, 5)}),
    "winter driver": (winter_driver, {}, {}),
    "squared driver": (squared_driver, {}, {}),
    "feedback": (feedback, {}, {}),
    "series, step": (steps, {"series": True}, {"size": 1.5}),
    "series, noisy spell": (noisy_spell, {"series": True}, {}),
    "series, driver": (driver, {"series": True}, {}),
}
PLANTED = {
    "dipole": (coupled, {}, {"size": 0.45, "pattern": Weather.dipole}),
    "series": (coupled, {"series": True}, {"size": 0.2}),
    "slow input": (coupled, {}, {"memory": 0.95}),
    "60 years": (coupled, {"count": 60, "freq": "YS"}, {"size": 0.7}),
    "a century of eruptions": (volcanoes, {"count": 160, "freq": "YS"}, {"number": 7, "decay": 1.5, "warming": 3}),
}


def study(name, seed):
    """The raw fields of one of the named worlds."""
    world, makings, options = (NULL | PLANTED)[name]
    weather = Weather([seed, *name.encode()], **makings)
    variables = world(weather, **options)
    return weather.dataset(variables).assign_attrs(inputs=list(variables))


def result_of(fields, inputs=None, **how):
    """`stzfi` with Y as the target. The test of a link needs neither surrogates nor a good forecaster."""
    model = pfi.Linear(target="Y", inputs=inputs or list(fields), modes=2)
    return pfi.stzfi(pfi.anomalies(fields), model, surrogates=0, **how)


def found_in(fields, **how):
    return pfi.findings(result_of(fields, **how))
