"""The public functions that no other benchmark times by themselves, on a small input and on a large one."""

import io
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.optimize
import xarray as xr

import pangeo_fi as pfi
from benchmarks.measure import QUICK, Row, traced
from pangeo_fi.plot.drawing.style import offscreen

SIZES = {"small": (2, 96, (24, 48)), "large": (4, 480, (96, 192))}  # members or models, months, grid
ESN = pfi.ESN(target="T050", inputs=["AOD", "T050"])


def run() -> Iterator[Row]:
    for size, shape in list(SIZES.items())[: 1 if QUICK else None]:
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            for work, ours, *peer in (
                *_fields(*shape, Path(folder)),
                *_importance(*shape, Path(folder)),
                *_years(*shape),
            ):
                against, theirs = (peer[0], traced(peer[1])) if peer else ("", None)
                yield Row(f"{work}, {size}", traced(ours), against, theirs)


def _fields(members, months, grid, folder):
    lazy = pfi.simulate_e3sm(members, months, grid)["T050"]
    field, coarse = lazy.compute(), (grid[0] // 2, grid[1] // 2)
    yield "`simulate_e3sm`", lazy.compute
    yield "`simulate_hswv`", pfi.simulate_hswv(members, 2 * months, grid)["T050"].compute
    yield "`noise_like`", pfi.noise_like(field, memory=0.8).compute

    def by_xarray():
        months = field.groupby("time.month")
        return (months - months.mean()).groupby("time.month") / months.std(ddof=1)

    days, area = field.time.dt.days_in_month.astype("float32"), np.cos(np.deg2rad(field.lat)).rename("area")
    yield "`anomalies` in memory", lambda: pfi.anomalies(field), "xarray's `groupby`", by_xarray
    yield (
        "`annual_means`",
        lambda: pfi.annual_means(field),
        "xarray's `groupby`",
        lambda: (field * days).groupby("time.year").sum() / days.groupby("time.year").sum(),
    )
    yield (
        "`regrid` to half the rows and columns",
        lambda: pfi.regrid(field, coarse),
        "xarray's `coarsen`",
        lambda: (field * area.astype("float32")).coarsen(lat=2, lon=2).mean() / area.coarsen(lat=2).mean(),
    )
    table, dates = folder / "series.csv", pd.date_range("1850", periods=months * grid[0], name="time")
    pd.DataFrame({"index": np.arange(len(dates)) / 7}, dates).to_csv(table)
    yield (
        "`open_series`",
        lambda: pfi.open_series(table).compute(),
        "pandas",
        lambda: pd.read_csv(table, index_col=0, parse_dates=True).to_xarray(),
    )


def _importance(members, months, grid, folder):
    z = pfi.Reductions(pfi.anomalies(pfi.simulate_e3sm(members, months, grid)[list(ESN.inputs)].compute()))
    result, links = pfi.stzfi(z, ESN, regions=30, maps=True), pfi.pathway(z, ESN)
    found, stored, plain = pfi.findings(result), result.drop_vars("importance_map"), folder / "plain.zarr"
    yield "`findings`", lambda: pfi.findings(result)
    yield "`statements` and `episodes`", lambda: (pfi.statements(found), pfi.episodes(found))
    yield (
        "`save`",
        lambda: pfi.save(stored, folder / "r.zarr", overwrite=True),
        "`to_zarr`",
        lambda: stored.to_zarr(plain, mode="w"),
    )
    yield (
        "`open_result`",
        lambda: pfi.open_result(folder / "r.zarr").load(),
        "`load_dataset`",
        lambda: xr.load_dataset(plain),
    )
    until, eofs = z.z.time.values[months // 2], z.eofs("T050", ESN)
    yield from _figures(
        importance=result,
        importance_by_lat=result,
        importance_by_region=result,
        importance_map=result,
        pathway=links,
        skill=pfi.cross_validate(z, ESN, [until]),
        tuning=pfi.tune(z, ESN, {"ridge": [0.5, 5], "hidden": [25, 50]}, until),
        forecast=pfi.forecast(pfi.fit(z, ESN), z),
        global_means=z,
        zonal_means=z,
        eofs=eofs,
        variance_explained=eofs,
    )


def _years(members, months, grid):
    lazy = pfi.simulate_models(3 * members, grid=grid)
    models = lazy.compute()
    net = pfi.fit_years(models, pfi.YearNetwork(modes=grid[0]))
    maps, comparison = pfi.year_maps(net, [2000, 2080], 1900), pfi.compare_maps(net, [2000, 2080], 1900)
    yield "`simulate_models`", lazy.compute
    yield "`predict_years`", lambda: pfi.predict_years(net, models)
    yield "`year_maps`", lambda: pfi.year_maps(net, [2000, 2080], 1900)
    yield "`compare_maps`", lambda: pfi.compare_maps(net, [2000, 2080], 1900)
    yield "`unit_maps`, 2 restarts", lambda: pfi.unit_maps(net, restarts=2)
    yield from _figures(predicted_years=net, convergence=maps, year_maps=maps, map_comparison=comparison)

    scale = np.linspace(1, 100, months * grid[0])
    yield "`alopex`", lambda: pfi.alopex(lambda x: x.sum(1), np.zeros((20, months)), value=10)

    def bowl(x):
        return (scale * x**2).sum() / 2, scale * x

    yield (
        "`scg`",
        lambda: pfi.scg(bowl, np.ones_like(scale)),
        "SciPy's CG",
        lambda: scipy.optimize.minimize(bowl, np.ones_like(scale), jac=True, method="CG", tol=1e-8),
    )


def _figures(**results):
    def draw(name):
        with offscreen():
            getattr(pfi.plot, name)(results[name]).savefig(io.BytesIO(), dpi=150)

    return [(f"`plot.{name}` to a PNG", lambda name=name: draw(name)) for name in results]
