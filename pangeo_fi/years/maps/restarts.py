"""From the scores that the restarts of a search found to maps of their mean, spread and agreement."""

import numpy as np
import xarray as xr

from pangeo_fi.years import fitted

_AGREEMENT = 0.9  # the share of the restarts that must have the sign of their mean for a cell to be marked


def maps_over_restarts(net: xr.Dataset, scores: np.ndarray, counted: np.ndarray, dim: str, change: bool) -> xr.Dataset:
    """`<variable>`, `<variable>_spread` and `<variable>_agree`, over `(dim, *space)`.

    Args:
        net: The fitted network.
        scores: Over `(dim, restart, input)`.
        counted: Which restarts to take, over `(dim, restart)`. Where there are none, the map is NaN.
        dim: What was searched for, "year" or "unit".
        change: Whether the scores are differences, to which no mean field is to be added.
    """
    variables = {}
    coords = {}
    for name in fitted.variables(net):
        reconstruction = fitted.Reconstruction(net, name)
        grid = reconstruction.mean
        mean = np.full((len(scores), *grid.shape), np.nan, grid.dtype)
        spread = mean.copy()
        agree = np.zeros(mean.shape, bool)
        for target in np.flatnonzero(counted.any(axis=1)):
            fields = reconstruction.fields(scores[target, counted[target]], change)
            mean[target] = fields.mean(axis=0)
            if len(fields) > 1:
                spread[target] = fields.std(axis=0, ddof=1)
                has_sign_of_mean = fields * np.sign(mean[target]) > 0
                agree[target] = has_sign_of_mean.mean(axis=0) >= _AGREEMENT

        label = grid.attrs.get("long_name", name)
        units = grid.attrs.get("units", "")
        dims = (dim, *grid.dims)
        variables[name] = dims, mean, {"long_name": f"change in {label}" if change else label, "units": units}
        variables[f"{name}_spread"] = dims, spread, {"long_name": "standard deviation over restarts", "units": units}
        variables[f"{name}_agree"] = dims, agree, {"long_name": "whether the restarts agree on the sign"}
        coords.update(grid.coords.variables)
    return xr.Dataset(variables, coords)
