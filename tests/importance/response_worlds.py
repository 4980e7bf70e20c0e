"""Simulated fields in which the response of Y to X is known. Each world gives the fields, and that response by cell."""

import numpy as np
import scipy.signal
import xarray as xr

LAT, LON = np.linspace(-72, 72, 9), np.arange(0, 360, 30.0)
_lat, _lon = np.radians(np.meshgrid(LAT, LON, indexing="ij")).reshape(2, -1)
_POINTS = np.column_stack([np.cos(_lat) * np.cos(_lon), np.cos(_lat) * np.sin(_lon), np.sin(_lat)])
_ANGLES = np.arccos(np.clip(_POINTS @ _POINTS.T, -1, 1))
_MIXING = np.linalg.cholesky(np.exp(-_ANGLES / 0.9))
AREA = np.cos(_lat) / np.cos(_lat).sum()


def remembered(pushes, memory):
    return scipy.signal.lfilter([1], [1, -memory], pushes, axis=0)


def weather(rng, times, memory=0.5):
    """Red noise of unit variance, over (time, cell)."""
    shocks = rng.standard_normal((times + 50, len(AREA))) @ _MIXING.T
    return remembered(np.sqrt(1 - memory**2) * shocks, memory)[50:]


def pattern(rng):
    return np.exp(-((_ANGLES[rng.integers(len(AREA))] / 1.4) ** 2))


def plumes(rng, times, count):
    """Eruptions that build for three months and decay in a year. The largest peaks at 1."""
    age = np.maximum(np.arange(times)[:, None] - rng.integers(15, times - 36, count), 0)
    load = (-np.expm1(-age / 2) * np.exp(-age / 11)) @ rng.uniform(0.4, 1, count)
    return load / load.max()


def later(series, steps=1):
    return np.concatenate([np.zeros(steps), series[:-steps]])


def index_of(rng, field):
    """The anomaly of a field under a broad pattern, with unit variance."""
    series = field @ (pattern(rng) * AREA)
    series = (series.reshape(-1, 12) - series.reshape(-1, 12).mean(0)).ravel()
    return series / series.std()


def world(rng, inputs, push, memory=0.5):
    times = len(push)
    response = remembered(np.outer(push, pattern(rng)), memory)
    seasons = 280 + 8 * np.outer(np.cos(2 * np.pi * np.arange(times) / 12), np.sin(_lat))
    fields = inputs | {"Y": seasons + weather(rng, times, memory) + response}
    coords = {"time": xr.date_range("1970-01-01", periods=times, freq="MS"), "lat": LAT, "lon": LON}

    def labelled(field):
        return xr.DataArray(field.reshape(times, len(LAT), len(LON)), coords, attrs={"units": "K"})

    return xr.Dataset({name: labelled(field) for name, field in fields.items()}), labelled(response)


def eruption(rng, times=240, count=1, size=-3.0, memory=0.5):
    """The plume acts, and the background haze of X does not."""
    load = plumes(rng, times, count)
    return world(rng, {"X": weather(rng, times) + 18 * np.outer(load, pattern(rng))}, size * later(load), memory)


def eruptions(rng):
    return eruption(rng, times=480, count=4, size=2.0)


def slow_ocean(rng):
    return eruption(rng, times=360, count=2, size=-1.0, memory=0.85)


def teleconnection(rng, times=360, lag=1, size=0.7):
    x = weather(rng, times, 0.7)
    return world(rng, {"X": x}, size * later(index_of(rng, x), lag))


def delayed(rng):
    return teleconnection(rng, times=240, lag=3, size=-1.0)


def under_warming(rng):
    """A teleconnection to a target that also warms, for reasons of its own."""
    fields, response = teleconnection(rng)
    curve = xr.DataArray(np.linspace(0, 1, fields.sizes["time"]) ** 2, dims="time")
    return fields.assign(Y=fields["Y"] + 3 * curve), response


def through_radiation(rng):
    """X changes Z within the month, and Z changes Y a month later."""
    times = 240
    load, shape = plumes(rng, times, 2), pattern(rng)
    x = 0.3 * weather(rng, times) + 18 * np.outer(load, shape)
    own = weather(rng, times)
    z = own - 0.5 * x
    reading = shape * AREA / (shape**2 @ AREA)
    state = rng.bit_generator.state
    fields, _ = world(rng, {"X": x, "Z": z}, 0.3 * later(z @ reading))
    rng.bit_generator.state = state
    return fields, world(rng, {}, 0.3 * later((z - own) @ reading))[1]


def common_driver(rng):
    """Z drives X within the month and Y a month later. X does nothing."""
    times = 360
    z = weather(rng, times, 0.7)
    index = index_of(rng, z)
    fields, response = world(
        rng, {"X": weather(rng, times, 0.2) + 2 * np.outer(index, pattern(rng)), "Z": z}, later(index)
    )
    return fields, 0 * response


PLANTED = [eruption, eruptions, slow_ocean, teleconnection, delayed, under_warming, through_radiation]


def area_mean(field):
    return field.values.reshape(len(field), -1) @ AREA


def at_peak(result, truth):
    """At the true peak of the area mean: the relative error, and whether the interval covers it."""
    true = area_mean(truth)
    peak = np.abs(true).argmax()
    found = result.isel(time=peak)
    return float(found["response"]) / true[peak] - 1, bool(found["lower"] <= true[peak] <= found["upper"])
