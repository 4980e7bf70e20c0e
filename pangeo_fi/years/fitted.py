"""How a fitted year network is laid out as a Dataset, and the way from its inputs back to fields."""

import numpy as np
import xarray as xr

from pangeo_fi.errors import InputError
from pangeo_fi.years.network.perceptron import Layers
from pangeo_fi.years.pooling.consistency import Typical
from pangeo_fi.years.settings import YearNetwork

_EOF_VARIABLES = ("patterns", "mean", "weights", "variance_fraction")


def packed_eofs(name: str, eofs: xr.Dataset, field: xr.DataArray, typical: Typical) -> xr.Dataset:
    """The EOFs of one variable, as `<name>_patterns` and so on. The mean carries what is known of the field."""
    own_names = {key: f"{name}_{key}" for key in (*_EOF_VARIABLES, "mode")}
    packed = eofs[list(_EOF_VARIABLES)].rename(own_names).drop_attrs(deep=False)
    description = {key: field.attrs[key] for key in ("units", "long_name", "sources") if key in field.attrs}
    typical_values = {f"typical_{key}": value for key, value in typical._asdict().items()}
    packed[f"{name}_mean"].attrs = description | typical_values
    return packed


def packed_layers(layers: Layers, prefix: str) -> xr.Dataset:
    """`<prefix>_weights_1(input, unit_1)`, `<prefix>_biases_1(unit_1)` and so on, up to the `output`."""
    hidden_dims = [f"unit_{depth}" for depth in range(1, len(layers))]
    dims = ["input", *hidden_dims, "output"]
    variables = {}
    for depth, (weights, biases) in enumerate(layers, 1):
        variables[f"{prefix}_weights_{depth}"] = xr.Variable((dims[depth - 1], dims[depth]), weights)
        variables[f"{prefix}_biases_{depth}"] = xr.Variable(dims[depth], biases)
    return xr.Dataset(variables)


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
    hidden = settings(net).hidden
    count = len(hidden) + 1 if prefix == "network" else 1
    depths = range(1, count + 1)
    return [(net[f"{prefix}_weights_{depth}"].values, net[f"{prefix}_biases_{depth}"].values) for depth in depths]


def variables(net: xr.Dataset) -> list[str]:
    """The fields that the network takes, in the order of its inputs."""
    return list(dict.fromkeys(map(str, net["input_variable"].values)))


def mean_scores(net: xr.Dataset) -> xr.DataArray:
    """The mean scores `(year, input)` of the training runs, in the years that they have."""
    scores = net["mean_scores"].transpose("year", "input")
    return scores[np.isfinite(scores.values).any(axis=1)]


def typical(net: xr.Dataset, name: str) -> Typical:
    """What was usual of a variable in training."""
    attrs = net[f"{name}_mean"].attrs
    return Typical(*(float(attrs[f"typical_{key}"]) for key in Typical._fields))


def eofs(net: xr.Dataset, name: str) -> xr.Dataset:
    """The reverse of `packed_eofs`."""
    plain_names = {f"{name}_{key}": key for key in _EOF_VARIABLES}
    unpacked = net[list(plain_names)].rename(plain_names | {f"{name}_mode": "mode"}).compute()
    scalar_coords = [key for key, coord in unpacked.coords.items() if not coord.ndim]
    return unpacked.drop_vars(scalar_coords).assign(scores=xr.DataArray(0.0)).assign_attrs(variable=name)


class Reconstruction:
    """Turns a network's inputs back into the fields of one of its variables.

    It does what `reconstruct` does, but scales the patterns once for the hundreds of fields that a set of maps takes.
    """

    def __init__(self, net: xr.Dataset, name: str) -> None:
        own = eofs(net, name)
        self.mean = own["mean"]
        """The mean field, with the variable's grid and attributes."""
        self.weights = own["weights"]
        loadings = own["patterns"].variable / np.sqrt(self.weights.variable.where(self.weights.variable > 0))
        self._loadings = loadings.transpose("mode", *self.mean.dims).values
        self._columns = net["input_variable"].values == name

    def fields(self, inputs: np.ndarray, change: bool) -> np.ndarray:
        """A field for each row of `inputs`, which are scores or, with `change`, differences of them."""
        fields = np.tensordot(inputs[:, self._columns], self._loadings, axes=1)
        return fields if change else fields + self.mean.values
