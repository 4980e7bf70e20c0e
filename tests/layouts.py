"""Small archives, laid out as the real ones are."""

import numpy as np
import xarray as xr


def field(seed=0, start="2000-01", months=24, shape=(4, 6), name="tas"):
    """Random monthly temperatures on a global grid."""
    lat, lon = (np.arange(shape[0]) + 0.5) * 180 / shape[0] - 90, np.arange(shape[1]) * 360 / shape[1]
    values = np.random.default_rng(seed).normal(280, 5, (months, *shape)).astype("float32")
    coords = {"time": xr.date_range(start, periods=months, freq="MS"), "lat": lat, "lon": lon}
    return xr.Dataset({name: (("time", "lat", "lon"), values, {"units": "K"})}, coords)


def merra2_files(ds, folder):
    """`TOTEXTTAU` and `T050` as NASA hands them out: a file for each product and month, with `T` on pressure levels."""
    folder.mkdir(parents=True, exist_ok=True)
    for index, month in enumerate(ds.indexes["time"]):
        one = ds.isel(time=[index]).drop_encoding()
        levels = xr.DataArray([70.0, 50.0, 40.0], dims="lev", attrs={"units": "hPa", "positive": "down"})
        temperature = (one["T050"] + (levels - 50).astype("float32")).assign_coords(lev=levels).assign_attrs(units="K")
        products = {
            "tavgM_2d_aer_Nx": (one[["TOTEXTTAU"]], "00:30:00"),
            "instM_3d_asm_Np": (temperature.transpose("time", "lev", ...).to_dataset(name="T"), "00:00:00"),
        }
        for product, (granule, clock) in products.items():
            time = ("time", np.zeros(1, "int32"), {"units": f"minutes since {month:%Y-%m}-01 {clock}"})
            name = f"MERRA2_{100 if month.year < 1992 else 200}.{product}.{month:%Y%m}.nc4"
            fills = {variable: {"_FillValue": 1e15} for variable in granule}
            granule.assign_coords(time=time).assign_attrs(Filename=name).to_netcdf(folder / name, encoding=fills)
    return folder


def e3sm_files(folder, case="v2.pinatubo.ens1", months=range(36), seed=0, native=True):
    """Simulated monthly history files from January 1990, stamped at the month's end, with `T` on hybrid levels.

    `T` is `TREFHT` plus 10 K for each unit of log pressure above 50 hPa, so T050 must come out equal to `TREFHT`.
    """
    folder.mkdir(parents=True, exist_ok=True)
    lat, lon = np.array([-60.0, -20, 20, 60]), np.arange(6) * 60.0
    edges = np.cumsum([0, *[31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31] * 10]).astype(float)
    a, b = np.array([0.02, 0.04, 0.03, 0.0]), np.array([0.0, 0.0, 0.04, 0.9])
    if native:
        space, places = ("ncol",), dict(zip(("lat", "lon"), np.meshgrid(lat, lon, indexing="ij"), strict=True))
        grid = {name: ("ncol", values.ravel()) for name, values in places.items()}
        grid["area"] = ("ncol", np.cos(np.deg2rad(grid["lat"][1])) * np.tile([1, 1.2], 12), {"units": "steradian"})
    else:
        space, grid = ("lat", "lon"), {"lat": ("lat", lat), "lon": ("lon", lon)}
    for month in months:
        noise = np.random.default_rng([seed, month]).normal(size=(6, 1, *((24,) if native else (4, 6))))
        surface, air = 1e5 + 2e3 * noise[0], 250 + noise[1]
        pressure = np.stack([a_k * 1e5 + b_k * surface for a_k, b_k in zip(a, b, strict=True)], axis=1)
        maps = {"PS": surface, "TREFHT": air, "AODVIS": 0.1 + 0.01 * noise[2], "FLNT": 240 + noise[3]}
        maps |= {"FSDSC": 250 + noise[4], "FSNSC": 210 + noise[5]}
        clock = {"units": "days since 1990-01-01 00:00:00", "calendar": "noleap", "bounds": "time_bnds"}
        hybrid = {"units": "hPa", "positive": "down", "formula_terms": "a: hyam b: hybm p0: P0 ps: PS"}
        variables = {
            **{name: (("time", *space), values.astype("float32")) for name, values in maps.items()},
            "T": (("time", "lev", *space), (air[:, None] + 10 * np.log(pressure / 5000)).astype("float32")),
            "lev": ("lev", 1000 * (a + b), hybrid),
            "hyam": ("lev", a),
            "hybm": ("lev", b),
            "P0": ((), 1e5, {"units": "Pa"}),
            "time": ("time", edges[month + 1 : month + 2], clock),
            "time_bnds": (("time", "nbnd"), edges[None, month : month + 2]),
        }
        ds = xr.Dataset(variables | grid, attrs={"source": "E3SM Atmosphere Model", "case": case, "source_id": "3795f"})
        ds.to_netcdf(folder / f"{case}.eam.h0.{1990 + month // 12}-{month % 12 + 1:02}.nc", format="NETCDF3_64BIT")
    return folder
