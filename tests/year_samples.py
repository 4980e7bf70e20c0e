"""Small ensembles and fitted year networks that several test files share."""

import functools

import xarray as xr

import pangeo_fi as pfi

GRID = (8, 12)
SMALL = pfi.YearNetwork(modes=8, steps=60, recombine=0)


@functools.cache
def models() -> xr.Dataset:
    return pfi.simulate_models(6, grid=GRID).compute()


@functools.cache
def fitted() -> xr.Dataset:
    return pfi.fit_years(models(), SMALL.replace(validation=["model-02"], test=["model-05"]))


def rmse(predicted: xr.DataArray) -> float:
    return float(((predicted - predicted["year"]) ** 2).mean() ** 0.5)


def regions(data) -> xr.Dataset:
    """The CMIP6 regional means, as they are in the file."""
    return xr.load_dataset(data / "cmip6-regions/tas_annual_ar6_regions.nc")


def spliced(ds: xr.Dataset) -> xr.Dataset:
    return ds.sel(experiment_id="historical", drop=True).fillna(ds.sel(experiment_id="ssp585", drop=True))
