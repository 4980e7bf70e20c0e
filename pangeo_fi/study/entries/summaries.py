"""The lines of a summary that say how far a stored result can be trusted: its forecaster's skill, and its data."""

import json

import xarray as xr

_CALLED = {"esn": "network", "linear": "linear model", "regressor": "regressor"}
_BASELINES = ("persistence", "climatology", "replicate")


def forecaster_called(result: xr.Dataset | xr.DataTree) -> str:
    """The word for the forecaster of a result."""
    return _CALLED[json.loads(result.attrs["settings"]).get("forecaster", "esn")]


def errors(result: xr.Dataset) -> dict[str, float]:
    """The mean RMSE of the forecaster, as "network", and of each baseline. Where some times are tested, over those."""
    variables = {"network": "rmse"} | {name: f"rmse_{name}" for name in _BASELINES}
    is_scored = result.get("tested", True)
    return {
        name: float(result[variable].where(is_scored).mean())
        for name, variable in variables.items()
        if variable in result
    }


def skill_lines(result: xr.Dataset, scored_on: str) -> list[str]:
    """The errors of a result and, where the forecaster is no better than a baseline, a warning."""
    called, target = forecaster_called(result), result.attrs["target"]
    shown = result
    if "lead" in result.dims:
        shown = result.isel(lead=0)
        target = f"{target} at lead {shown['lead'].item()}"
    found = errors(shown)
    baselines = ", ".join(f"{name} {found[name]:.3g}" for name in _BASELINES if name in found)
    lines = [f"RMSE for {target} on {scored_on}: {called} {found['network']:.3g}, {baselines}."]

    if "rmse_held_out" in result:  # the statements of its findings tell of persistence
        unbeaten = _unbeaten(result.assign(rmse=result["rmse_held_out"]), ["climatology"])
        return lines + [f"On held-out data the {called} does not beat {baseline}." for baseline in unbeaten]

    if unbeaten := _unbeaten(result, ["persistence", "climatology"]):
        lines.append(f"The {called} does not beat {' or '.join(unbeaten)}, so its importances mean little.")
    elif "caution" in result.attrs:  # it wins on average, but not in every run
        lines.append(result.attrs["caution"])
    return lines


def _unbeaten(result: xr.Dataset, baselines: list[str]) -> list[str]:
    """Those of the baselines that are as good as the forecaster, with the leads where there are several."""
    if "lead" not in result.dims:
        found = errors(result)
        return [name for name in baselines if not found["network"] < found[name]]
    leads: dict[str, list[str]] = {}
    for lead in result["lead"].values:
        for name in _unbeaten(result.sel(lead=lead), baselines):
            leads.setdefault(name, []).append(str(lead))
    return [f"{name} at lead {', '.join(own)}" for name, own in leads.items()]


def coverage_lines(result: xr.Dataset) -> list[str]:
    """The area that each variable covers, and its holes. In an ensemble, those of the worst run that is there."""
    if "area_covered" not in result:  # format 1 began without it
        return []
    names = result["input"].values
    areas = [f"{name} {float(result['area_covered'].sel(input=name).min()):.0%}" for name in names]
    lines = [f"Share of the grid's area with values: {', '.join(areas)}."]
    for name in names:
        own = result.sel(input=name)
        if missing := int(own["missing_values"].max()):
            line = f"{name} has {missing:,} missing values, which count as no anomaly"
            if holes := int(own["times_with_holes"].max()):
                largest = 1 - float(own["least_coverage"].min())
                line += f": {holes} of its times lack up to {largest:.0%} of the usual area"
            lines.append(f"{line}.")
    return lines
