"""Simulated fields with a chosen spectrum, for benchmarks that must not depend on a climate."""

import dask.array as dsa
import numpy as np
import xarray as xr


def red(shape, chunks=-1, seed=0, slope=0.5, freq="MS", signals=200):
    """Lazy float32 values near 280 with seasons, white noise, and modes whose singular values fall as rank**-slope.

    `shape` is (time, lat, lon), or (time, ncol) for an unstructured grid.
    """
    rng, (times, *space) = np.random.default_rng(seed), shape
    series = rng.standard_normal((times, signals)) * np.arange(1, signals + 1) ** -slope
    series[1:] += 0.7 * series[:-1]
    series[:, -1] = 5 * np.sin(np.arange(times) * np.pi / 6)
    noise = dsa.random.default_rng(seed).standard_normal(shape, chunks=chunks, dtype="float32")
    patterns = dsa.random.default_rng(seed + 1).standard_normal(
        (signals, *space), chunks=(-1, *noise.chunks[1:]), dtype="float32"
    )
    values = 280 + noise + dsa.tensordot(dsa.from_array(series.astype("float32"), (noise.chunks[0], -1)), patterns, 1)
    time = xr.date_range("1850", periods=times, freq=freq, calendar="noleap")
    if len(space) == 1:
        rng = np.random.default_rng(0)  # one grid for all variables
        lat, lon = np.degrees(np.arcsin(rng.uniform(-1, 1, space[0]))), rng.uniform(0, 360, space[0])
        cells = {"lat": ("ncol", lat), "lon": ("ncol", lon), "area": ("ncol", rng.uniform(1, 1.4, space[0]))}
        return xr.DataArray(values, {"time": time, **cells}, ("time", "ncol"))
    lat, lon = (np.arange(space[0]) + 0.5) * 180 / space[0] - 90, np.arange(space[1]) * 360 / space[1]
    return xr.DataArray(values, {"time": time, "lat": lat, "lon": lon})


def variables(names, shape, **keywords):
    return xr.Dataset({name: red(shape, seed=2 * k, **keywords) for k, name in enumerate(names)})
