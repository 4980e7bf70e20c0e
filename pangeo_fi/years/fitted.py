"""How a fitted year network is laid out as a Dataset, and the way between its inputs and fields."""

import numpy as np
import xarray as xr

from pangeo_fi.errors import InputError
from pangeo_fi.features.eofs import reconstruct
from pangeo_fi.years.network.perceptron import Layers
from pangeo_fi.years.pooling.consistency import Typical
from pangeo_fi.years.settings import YearNetwork

_OF_EOFS = ("patterns", "mean", "weights", "variance_fraction")


def packed_eofs(name: str, e: xr.Dataset, field: xr.DataArray, typical: Typical) -> xr.Dataset:
    """The EOFs of one variable, under names of its own."""
    e = e[list(_OF_EOFS)].rename({key: f"{name}_{key}" for key in (*_OF_EOFS, "mode")}).drop_attrs(deep=False)
    kept = {key: field.attrs[key] for key in ("units", "long_name", "sources") if key in field.attrs}
    e[f"{name}_mean"].attrs = kept | {f"typical_{key}": value for key, value in typical._asdict().items()}
    return e


def packed_layers(layers: Layers, prefix: str) -> xr.Dataset:
    """`<prefix>_weights_1(input, unit_1)`, `<prefix>_biases_1(unit_1)` and so on, up to the `output`."""
    dims = ["input", *(f"unit_{depth}" for depth in range(1, len(layers))), "output"]
    packed = xr.Dataset()
    for depth, (weights, biases) in enumerate(layers, 1):
        packed[f"{prefix}_weights_{depth}"] = dims[depth - 1 : depth + 1], weights
        packed[f"{prefix}_biases_{depth}"] = dims[depth], biases
    return packed


def settings(net: xr.Dataset) -> YearNetwork:
    """The settings that `net` was fitted with."""
    if not isinstance(net, xr.Dataset) or "network_weights_1" not in net:
        raise InputError(
            f"This {type(net).__name__} is not a fitted year network. Pass the result of `fit_years`, or that of "
            "`open_result(url, group)`, where the group of a study is 'years/<name>'."
        )
    return YearNetwork.model_validate_json(net.attrs["settings"])


def layers(net: xr.Dataset, prefix: str = "network") -> Layers:
    """The "network" or the "ridge" regression. Both take scores and give years."""
    depth = len(settings(net).hidden) + 1 if prefix == "network" else 1
    return [(net[f"{prefix}_weights_{n}"].values, net[f"{prefix}_biases_{n}"].values) for n in range(1, depth + 1)]


def variables(net: xr.Dataset) -> list[str]:
    return list(dict.fromkeys(map(str, net["input_variable"].values)))


def training_years(net: xr.Dataset) -> np.ndarray:
    return net["year"].values[net["mean_scores"].notnull().any("input").values]


def typical(net: xr.Dataset, name: str) -> Typical:
    return Typical(*(float(net[f"{name}_mean"].attrs[f"typical_{key}"]) for key in Typical._fields))


def eofs(net: xr.Dataset, name: str) -> xr.Dataset:
    """The reverse of `packed_eofs`."""
    names = {f"{name}_{key}": key for key in _OF_EOFS}
    e = net[list(names)].rename(names | {f"{name}_mode": "mode"}).compute()
    e = e.drop_vars([key for key, coord in e.coords.items() if not coord.ndim])
    return e.assign(scores=xr.DataArray(0.0)).assign_attrs(variable=name)


def fields(net: xr.Dataset, e: xr.Dataset, inputs: np.ndarray, change: bool) -> np.ndarray:
    """What the EOFs `e` give for each row of `inputs`, which are scores or, with `change`, differences of them."""
    scores = xr.DataArray(inputs[:, net["input_variable"].values == e.attrs["variable"]], dims=("row", "mode"))
    return reconstruct(e.assign(mean=0 * e["mean"]) if change else e, scores).transpose("row", *e["mean"].dims).values
