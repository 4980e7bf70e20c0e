"""Small simulated fields for tests."""

import numpy as np
import xarray as xr

from tests import direct


def field(values, name="v", start="1990-01", freq="MS", calendar="standard", runs=()):
    """Label an array over (*runs, time, lat, lon)."""
    *lead, times, rows, columns = values.shape
    coords = {
        **{dim: np.arange(1, n + 1) for dim, n in zip(runs, lead, strict=True)},
        "time": xr.date_range(start, periods=times, freq=freq, calendar=calendar),
        "lat": (np.arange(rows) + 0.5) * 180 / rows - 90,
        "lon": np.arange(columns) * 360 / columns,
    }
    return xr.DataArray(values, coords, tuple(coords), name)


def flat(da):
    return da.values.reshape(da.sizes["time"], -1)


def area(da):
    return np.repeat(np.cos(np.deg2rad(da.lat.values)), da.sizes["lon"])


def with_spectrum(singular, times, rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    u = np.linalg.qr(rng.standard_normal((times, len(singular)))).Q
    v = np.linalg.qr(rng.standard_normal((rows * columns, len(singular)))).Q
    return field(((u * singular) @ v.T).reshape(times, rows, columns), freq="D")


def driven(times=48, rows=4, columns=5, members=None, seed=0):
    """Anomalies in which `a` drives `y` a month later and `b` is noise."""
    rng = np.random.default_rng(seed)
    shape = (members or 1, times, rows, columns)
    a = rng.standard_normal((*shape[:2], 1, 1)) + 0.3 * rng.standard_normal(shape)
    y = np.roll(a, 1, 1) + 0.3 * rng.standard_normal(shape)
    values = {"a": a, "b": rng.standard_normal(shape), "y": y}
    ds = xr.Dataset({name: field(v, name, runs=["member"]) for name, v in values.items()})
    return ds if members else ds.isel(member=0, drop=True)


def reservoirs(columns, hidden=12, seed=0):
    u, w = direct.draw(columns, hidden, reservoirs=2, spectral_radius=0.8, seed=seed)
    return xr.Dataset({"U": (("reservoir", "unit", "column"), u), "W": (("reservoir", "unit", "from_unit"), w)})
