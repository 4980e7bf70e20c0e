"""Anomalies and 20 EOFs from a Zarr store, against xarray with xeofs and against only reading the store."""

import contextlib
import tempfile
import time
import warnings
from collections.abc import Iterator

import numpy as np
import scipy.linalg
import xarray as xr

import pangeo_fi as pfi
from benchmarks.fields import red
from benchmarks.measure import QUICK, Row, isolated

MONTHLY = (240, 24, 48) if QUICK else (1980, 192, 288)


def ours(path, workers=None):
    with pfi.connect(workers, progress=False):
        return pfi.eofs(pfi.anomalies(pfi.open_fields(path))["v"], 20).singular_values.values


def theirs(path, fastest=True):
    """At its fastest the field is loaded first, and flox and the checks for missing values are off."""
    import xeofs

    warnings.simplefilter("ignore")
    field = xr.open_zarr(path)["v"]
    months = (field.load() if fastest else field).groupby("time.month")
    with xr.set_options(use_flox=not fastest):
        z = ((months - months.mean()).groupby("time.month") / months.std(ddof=1)).load()
    z = z.assign_coords({dim: z[dim] for dim in z.dims})
    weights = np.sqrt(_weights(z)).astype("float32").reset_coords(drop=True)
    model = xeofs.single.EOF(20, check_nans=not fastest, random_state=0)
    return model.fit(z.reset_coords(drop=True), "time", weights).singular_values().values


def _weights(z):
    weights = z["area"].load() if "area" in z.coords else np.cos(np.deg2rad(z["lat"]))
    return weights / weights.mean()


def exact(path):
    z = pfi.anomalies(pfi.open_fields(path).astype("float64"))["v"].compute()
    values = ((z - z.mean("time")) * np.sqrt(_weights(xr.open_zarr(path)).variable)).values.reshape(len(z), -1)
    gram = values @ values.T if len(values) < values.shape[1] else values.T @ values
    return np.sqrt(scipy.linalg.eigvalsh(gram, subset_by_index=(len(gram) - 20, len(gram) - 1))[::-1])


def read(path):
    return xr.open_zarr(path)["v"].data.map_blocks(lambda block: block[:1, :1].copy(), dtype="float32").compute().shape


def profile(path):
    """The processor's seconds in reading, in the anomalies and in the EOFs, each alone, in a warm process."""
    ours(path)
    steps = {"reading": lambda _: pfi.open_fields(path)["v"].compute(), "anomalies": pfi.anomalies, "EOFs": pfi.eofs}
    value, spent = None, []
    for name, step in steps.items():
        start = time.process_time()
        value = step(value)
        spent.append(f"{name} {time.process_time() - start:.2f} s")
    return ", ".join(spent)


@contextlib.contextmanager
def _stored(field):
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        field.to_dataset(name="v").to_zarr(f"{folder}/v.zarr")
        yield f"{folder}/v.zarr"


def _rows(work, field, goals=("", ""), repeats=1):
    with _stored(field) as path:
        mine, peer, want = (
            isolated(ours, path, repeats=repeats + 2),
            isolated(theirs, path, repeats=repeats),
            exact(path),
        )
        off = [np.abs(measure.value / want - 1).max() for measure in (mine, peer)]
        yield Row(
            work,
            mine,
            "xarray and xeofs at their fastest",
            peer,
            goals[0],
            f"singular values off by {off[0]:.0e} and {off[1]:.0e}",
        )
        if goals[0]:
            yield Row("The same", mine, "xarray and xeofs, as they come", isolated(theirs, path, False))
            yield Row(
                "The same",
                mine,
                "only reading",
                isolated(read, path),
                goals[1],
                isolated(profile, path, repeats=1).value,
            )
            yield Row("The same on 2 worker processes, their start included", isolated(ours, path, "local", repeats=1))


def run() -> Iterator[Row]:
    size, goals = " × ".join(map(str, MONTHLY)), ("8×, a quarter of the memory", "0.5×")
    yield from _rows(f"Anomalies and 20 EOFs, {size}, 120 times per chunk", red(MONTHLY, (120, -1, -1)), goals, 3)
    yield from _rows("The same size, all times per chunk", red(MONTHLY, (-1, 16, -1)))
    yield from _rows("The same size, one time per chunk", red(MONTHLY, (120, -1, -1)).chunk(time=1))
    if not QUICK:
        yield from _rows("The same size, a flat spectrum", red(MONTHLY, (120, -1, -1), slope=0.0))
        yield from _rows("30 years of days × 48 × 96", red((10950, 48, 96), (1825, -1, -1), freq="D"))
        yield from _rows("240 × 720 × 1440 (0.25°)", red((240, 720, 1440), (12, -1, -1), signals=40))
        with _stored(red((720, 720, 1440), (12, -1, -1), signals=40)) as path:
            yield Row("720 × 720 × 1440 (3 GB)", isolated(ours, path, repeats=1))
        yield from _rows("600 × 48,602 `ncol`", red((600, 48602), (120, -1)))
        yield from _rows("120 × 24 × 48", red((120, 24, 48)), repeats=3)
