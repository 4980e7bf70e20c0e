"""The peak of a response, for each ensemble."""

import json

import xarray as xr

from pangeo_fi.features.ensembles import ensembles_of

_CURVES = ("response", "lower", "upper")


def ensemble_means(result: xr.Dataset) -> list[tuple[dict[str, object], xr.Dataset]]:
    """The labels of each ensemble of a response, and the mean of its members. Absent models are left out.

    The members share one fit and so one error, which is why the ends of their intervals are averaged too.
    """
    sizes = {str(dim): size for dim, size in result["response"].sizes.items() if dim != "time"}
    member_name = json.loads(result.attrs["settings"])["members"]
    numbers = result[[name for name in result.data_vars if str(name).removesuffix("_by_region") in _CURVES]]
    means = []
    for labels, runs in ensembles_of(result, sizes, member_name if member_name in result.variables else None):
        members = [numbers.isel(run, drop=True) for run in runs]
        mean = xr.concat(members, "_member", data_vars="all").mean("_member", keep_attrs=True)
        if mean["response"].notnull().any():
            means.append((labels, mean))
    return means


def peak_position(result: xr.Dataset) -> int:
    """The position of the time at which the area mean, averaged over all runs, is furthest from zero."""
    runs = [dim for dim in result["response"].dims if dim != "time"]
    return int(abs(result["response"].mean(runs)).values.argmax())
