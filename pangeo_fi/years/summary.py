"""A year network and its maps, in a few sentences."""

import numpy as np
import xarray as xr


def statements(net: xr.Dataset, maps: xr.Dataset, comparison: xr.Dataset | None = None) -> list[str]:
    """The errors of the network, which searches converged, and how alike the methods' maps are."""
    errors = []
    for name, rmse, ridge in zip(net["set"].values, net["rmse"].values, net["rmse_ridge"].values, strict=True):
        runs = int((net["role"].values == name).sum())
        errors.append(f"{rmse:.1f} on {runs} {name} run{'s' * (runs > 1)} (ridge regression {ridge:.1f})")
    lines = [f"RMSE in years: {', '.join(errors)}."]
    if net.sizes["set"] == 1:
        lines.append("No model was held out, so this says nothing of the error on other runs.")
    if "validation_rmse" in net:
        lines.append(f"Validation chose {net.attrs['modes']} modes and a ridge of {net.attrs['ridge']:g}.")
    return [*lines, _convergence(maps), *([] if comparison is None else _likeness(comparison))]


def _convergence(maps: xr.Dataset) -> str:
    converged = dict(zip(maps["year"].values, maps["converged"].values, strict=True))
    if "reference" in maps.attrs:
        converged[maps.attrs["reference"]] = maps["reference_converged"].values
    failed = [f"{np.sum(~own)} of {len(own)} for {year}" for year, own in converged.items() if not own.all()]
    if failed:
        return f"Searches that did not converge, and are left out of the maps: {', '.join(failed)}."
    return f"All {len(converged) * maps.sizes['restart']} searches reached their year."


def _likeness(comparison: xr.Dataset) -> list[str]:
    last = comparison["correlation"].sel(by="alopex", year=comparison["year"].max())
    return [
        f"Alopex's map of {name} for {int(last['year'])} correlates at {own['gradient']:.2f} with that of gradient "
        f"descent, {own['ridge']:.2f} with that of ridge regression and {own['models']:.2f} with the models' mean."
        for name, own in last.to_pandas().iterrows()
        if own.notna().all()
    ]
