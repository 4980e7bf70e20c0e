"""A year network, its maps and its dating of observations, in a few sentences."""

import numpy as np
import xarray as xr

from pangeo_fi.years.emergence import models_beside, period_judged_against, time_of_emergence
from pangeo_fi.years.pooling.labels import unlabelled


def statements(
    net: xr.Dataset, maps: xr.Dataset, comparison: xr.Dataset | None = None, observations: xr.Dataset | None = None
) -> list[str]:
    """The errors of the network, which searches converged, how alike the methods' maps are, and when runs emerge."""
    lines = [*_errors(net), _convergence(maps)]
    if comparison is not None:
        lines += _likeness(comparison)
    lines += _missing_data(net)
    if aligned := net["predicted_year"].attrs.get("aligned"):
        lines.append(f"Runs that lack some of the baseline were aligned with the others: {aligned}.")
    lines.append(f"Time of emergence: {_emergence_of_runs(time_of_emergence(net))}.")
    if observations is not None:
        lines += _observations(net, observations["predicted_year"])
    return lines


def _errors(net: xr.Dataset) -> list[str]:
    errors = []
    for name, rmse, ridge in zip(net["set"].values, net["rmse"].values, net["rmse_ridge"].values, strict=True):
        runs = _counted(int((net["role"].values == name).sum()), f"{name} run")
        errors.append(f"{rmse:.1f} on {runs} (ridge regression {ridge:.1f})")
    lines = [f"RMSE in years: {', '.join(errors)}."]
    if net.sizes["set"] == 1:
        lines.append("No model was held out, so this says nothing of the error on other runs.")
    if "validation_rmse" in net:
        lines.append(f"Validation chose {net.attrs['modes']} modes and a ridge of {net.attrs['ridge']:g}.")
    return lines


def _convergence(maps: xr.Dataset) -> str:
    converged = dict(zip(maps["year"].values, maps["converged"].values, strict=True))
    if "reference" in maps.attrs:
        converged[maps.attrs["reference"]] = maps["reference_converged"].values
    failed = [f"{np.sum(~own)} of {len(own)} for {year}" for year, own in converged.items() if not own.all()]
    if failed:
        return f"Searches that did not converge, and are left out of the maps: {', '.join(failed)}."
    return f"All {len(converged) * maps.sizes['restart']} searches reached their year."


def _likeness(comparison: xr.Dataset) -> list[str]:
    year = comparison["year"].values.max()
    correlations = comparison["correlation"].sel(by="alopex", year=year).dropna("field").to_pandas()
    return [
        f"Alopex's map of {name} for {year} correlates at {own['gradient']:.2f} with that of gradient descent, "
        f"{own['ridge']:.2f} with that of ridge regression and {own['models']:.2f} with the models' mean."
        for name, own in correlations.iterrows()
    ]


def _missing_data(net: xr.Dataset) -> list[str]:
    """The gaps between each run's first year and its last, and the lesser holes."""
    axes, predicted = unlabelled(net["predicted_year"])
    gaps = 0
    for present in np.isfinite(predicted):
        if present.any():
            gaps += int(np.ptp(axes.years[present]) + 1 - present.sum())
    lines = []
    if gaps:
        lines.append(f"Passed over as missing, or lacking most of the usual area: {_counted(gaps, 'annual map')}.")
    if "coverage" in net and (holed := int((net["coverage"].values < 1).sum())):
        lines.append(
            f"Up to {1 - np.nanmin(net['coverage'].values):.1%} of the cells are missing in "
            f"{_counted(holed, 'annual map')}. They count as the mean."
        )
    return lines


def _observations(net: xr.Dataset, observed: xr.DataArray) -> list[str]:
    """For each record, how its last years are dated, and its emergence beside that of the models."""
    lines = []
    for name in observed["record"].values:
        record = observed.sel(record=name).dropna("year")
        recent = record.tail(year=10)
        first, last = recent["year"].values[[0, -1]]
        models = net["predicted_year"].reindex(year=recent["year"]).mean("year", skipna=False).values.ravel()
        line = f"{name}: {first}-{last} is taken for {float(recent.mean()):.0f} on average"
        if np.isfinite(models).any():
            line += f" (the runs: {np.nanmin(models):.0f} to {np.nanmax(models):.0f})"
        lines.append(f"{line}. {_emergence_of_record(net, record)}".strip())
    if aligned := observed.attrs.get("aligned"):
        lines.append(f"Aligned with the models, and so dated as they are in those years by construction: {aligned}.")
    return lines


def _emergence_of_record(net: xr.Dataset, record: xr.DataArray) -> str:
    emergence = time_of_emergence(record)
    if emergence["baseline_start"].isnull():
        return "It is too short for a time of emergence."
    period = period_judged_against(emergence)
    last = int(record["year"][-1])
    if emergence.isnull():
        verdict = f"It has not emerged from {period} by {last}"
    else:
        verdict = f"It emerges from {period} in {int(emergence)}"
    models = models_beside(net, emergence, last)
    return f"{verdict}. In the models up to {last}: {_emergence_of_runs(models)}."


def _emergence_of_runs(emergence: xr.DataArray) -> str:
    judged = emergence["baseline_start"].notnull().values
    if not judged.any():
        return "the runs are too short to tell"
    years = emergence.values[emergence.notnull().values]
    text = f"{len(years)} of {_counted(int(judged.sum()), 'run')} emerge from {period_judged_against(emergence)}"
    if len(years) == 1:
        return f"{text}, in {years[0]:.0f}"
    if len(years) > 1:
        return f"{text}, in {np.median(years):.0f} at the median ({years.min():.0f} to {years.max():.0f})"
    return text


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
