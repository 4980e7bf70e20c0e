"""How many models agree on a link, its sign, its times and its places."""

from collections.abc import Hashable, Mapping

import xarray as xr

from pangeo_fi.data.cf import times
from pangeo_fi.data.cf.labels import MODEL
from pangeo_fi.errors import InputError, unknown

_COUNTED = (
    "informative",
    "coincides",
    "shared_trend",
    "significant",
    "significant_by_season",
    "significant_by_lat",
    "significant_by_region",
)


def agreement(found: xr.Dataset | Mapping[str, xr.Dataset], dim: str | None = None) -> xr.Dataset:
    """Count the models that have each finding. `statements` puts the counts into words.

    Args:
        found: The result of `findings` for several models, or one such result for each model, by its name. Those may
            differ in their calendar, period and grid.
        dim: The dimension of the models. It is found by itself if it has a usual name such as "source_id", or if there
            is only one that it could be.

    Returns:
        The number of `models` that were tested. For each feature, in how many it is `informative`, `positive` or
        `negative`, `coincides` or has a `shared_trend`, and the median `gain`. The counts of `significant`, and of
        `significant_by_season`, `_by_lat` and `_by_region`. Other dimensions, such as `lead`, are kept.
    """
    if isinstance(found, xr.Dataset):
        require_findings(found)
    else:
        found, dim = _joined(found), "model"
    dim = dim or models_dim(found)
    if dim not in found["members"].dims:
        if dim is None:
            dims = ", ".join(map(str, found["members"].dims)) or "none"
            raise InputError(f"Name the dimension of the models, with dim=. The run dimensions are: {dims}.")
        raise unknown("dimension of models", dim, found["members"].dims)

    counts = {name: (found[name] > 0).sum(dim) for name in _COUNTED if name in found}
    for name, count in counts.items():
        count.attrs = {"long_name": f"models in which {found[name].attrs.get('long_name', name)}", "units": "1"}
    is_link = ~found["own_past"]
    tested = found["p_overall"].notnull().any("feature")
    others = {
        "models": (tested.sum(dim), "models that were tested"),
        "positive": (((found["sign"] > 0) & is_link).sum(dim), "models in which the area means move together"),
        "negative": (((found["sign"] < 0) & is_link).sum(dim), "models in which the area means move apart"),
        "gain": (found["gain"].quantile(0.5, dim).drop_vars("quantile"), "median gain of the models"),
        "own_past": (found["own_past"].any(dim), "the feature holds the target's own past"),
    }
    if "beats_persistence" in found:
        others["beats_persistence"] = (found["beats_persistence"] & tested).sum(dim), "models that beat persistence"
    for name, (values, long_name) in others.items():
        counts[name] = values.drop_attrs(deep=False).assign_attrs(long_name=long_name, units="1")
    return xr.Dataset(counts, attrs=found.attrs | {"dim": str(dim)})


def models_dim(found: xr.Dataset) -> str | None:
    """The dimension of some findings along which the models lie, if that is clear."""
    dims = [str(dim) for dim in found["members"].dims if dim not in ("target", "lead")]
    for name in MODEL:
        if name in dims:
            return name
    return dims[0] if len(dims) == 1 else None


def require_findings(found: object) -> None:
    if not isinstance(found, xr.Dataset) or "significant" not in found or "feature" not in found.dims:
        raise InputError("Pass what `findings` returned. To keep some features, select them with a list.")
    if "own_past" not in found:
        raise InputError("These findings are from an earlier release, whose test was wrong. Run `stzfi` again.")


def _joined(by_model: Mapping[str, xr.Dataset]) -> xr.Dataset:
    """Along `model`, with the times of all of them. Bands are counted only if every model has the same ones."""
    if not isinstance(by_model, Mapping) or not by_model:
        raise InputError("Pass what `findings` returned, or a dict of such results by model.")
    each = list(by_model.values())
    for one in each:
        require_findings(one)
    if not all("lat" in one.coords and one["lat"].equals(each[0]["lat"]) for one in each):
        each = [one.drop_dims("lat", errors="ignore") for one in each]

    axes = [one["time"].values for one in each]
    if not all(axis.dtype.kind in "iu" for axis in axes):
        axes = [times.period_starts(axis, times.frequency(axis), times.calendar(axis)) for axis in axes]
        axes = times.one_calendar(axes, "the models")
    each = [one.assign_coords(time=axis) for one, axis in zip(each, axes, strict=True)]

    nothing: dict[Hashable, object] = {name: False for name, values in each[0].items() if values.dtype == bool}
    names = xr.Variable("model", list(by_model))
    alike = [one.drop_vars("model", errors="ignore") for one in each]
    return xr.concat(
        alike, names, data_vars="all", coords="minimal", compat="override", join="outer", fill_value=nothing
    )
