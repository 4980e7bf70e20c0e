"""The time of emergence: when a run's maps cease for good to look like those of its baseline."""

import numpy as np
import xarray as xr

from pangeo_fi.data.cf.labels import EXPERIMENT
from pangeo_fi.errors import InputError
from pangeo_fi.years.pooling.baselines import ENOUGH_YEARS, FEWEST_YEARS, lenders, reference_years
from pangeo_fi.years.pooling.labels import RunsAndYears, unlabelled
from pangeo_fi.years.settings import YearNetwork

_FEWEST_YEARS_ABOVE = 5  # fewer at the end of a record may well be weather


def time_of_emergence(predicted: xr.Dataset | xr.DataArray, baseline: tuple[int, int] | None = None) -> xr.DataArray:
    """The first year from which every predicted year of a run is later than any that it gets in its baseline.

    The run must stay there to its end, and for at least five years. A record that ends today may yet fall back.

    A scenario goes on from its historical run. A record with fewer than 30 years of the baseline is judged against the
    30 that it has nearest to it. That is a later time than others are judged against, so compare it with models that
    are given the same `baseline`.

    Args:
        predicted: The result of `fit_years`, `cross_validate_years` or `predict_years`.
        baseline: The first and the last year to judge against. The default is the network's baseline or, where that is
            not known, the first 30 years.

    Returns:
        The year for each run, and NaN where it has not emerged or is too short to tell. Its coordinates
        `baseline_start` and `baseline_end` are the years that each run was judged against, and `threshold` is the
        latest year predicted in them.
    """
    array = predicted_years_of(predicted)
    axes, values = unlabelled(array.sortby("year"))
    first, last = baseline or _default_baseline(predicted, axes.years)
    if first > last:
        raise InputError(f"baseline starts ({first}) after it ends ({last}).")
    baseline_years = np.arange(first, last + 1)
    values = _with_history(axes, values, baseline_years)
    reference = reference_years(axes.years, np.isfinite(values), baseline_years)

    emergence, threshold, start, end = np.full((4, len(values)), np.nan)
    for run in np.flatnonzero(reference.sum(axis=1) >= min(FEWEST_YEARS, len(baseline_years))):
        start[run], end[run] = axes.years[reference[run]][[0, -1]]
        threshold[run] = values[run, reference[run]].max()
        last_within = axes.years[values[run] <= threshold[run]][-1]
        years_above = axes.years[np.isfinite(values[run]) & (axes.years > last_within)]
        if len(years_above) >= _FEWEST_YEARS_ABOVE:
            emergence[run] = years_above[0]

    result = axes.labelled(emergence, long_name="time of emergence").rename("emergence")
    judged_by = {"baseline_start": start, "baseline_end": end, "threshold": threshold}
    return result.assign_coords({name: axes.labelled(own).variable for name, own in judged_by.items()})


def models_beside(models: xr.Dataset | xr.DataArray, of_record: xr.DataArray, last_year: int) -> xr.DataArray:
    """The emergence of `models` on the terms of a record: against the same years, and with none after its last."""
    baseline = int(of_record["baseline_start"]), int(of_record["baseline_end"])
    predicted = predicted_years_of(models)
    return time_of_emergence(predicted.where(predicted["year"] <= last_year), baseline)


def period_judged_against(emergence: xr.DataArray) -> str:
    """The baseline of a result of `time_of_emergence`, in words."""
    judged = emergence["baseline_start"].notnull().values
    periods = set(
        zip(emergence["baseline_start"].values[judged], emergence["baseline_end"].values[judged], strict=True)
    )
    if len(periods) != 1:
        return "their own first years"
    ((start, end),) = periods
    return f"{start:.0f}-{end:.0f}"


def predicted_years_of(result: xr.Dataset | xr.DataArray) -> xr.DataArray:
    """The predicted years in a result, over its runs and years."""
    array = result.get("predicted_year") if isinstance(result, xr.Dataset) else result
    if not isinstance(array, xr.DataArray) or "year" not in array.dims or "restart" in array.dims:
        raise InputError(
            f"This {type(result).__name__} holds no predicted years of runs. Pass what `fit_years`, "
            "`cross_validate_years` or `predict_years` returned."
        )
    return array


def _default_baseline(predicted: xr.Dataset | xr.DataArray, years: np.ndarray) -> tuple[int, int]:
    """A fitted network has its baseline among its settings, and the result of `predict_years` as an attribute."""
    if "settings" in predicted.attrs:
        baseline = YearNetwork.model_validate_json(predicted.attrs["settings"]).baseline
    else:
        baseline = predicted_years_of(predicted).attrs.get("baseline")
    if baseline is None:
        return int(years[0]), int(years[0]) + ENOUGH_YEARS - 1
    return int(baseline[0]), int(baseline[1])


def _with_history(axes: RunsAndYears, values: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """`values(run, year)`, with the years before a scenario starts filled from the historical run of its member."""
    present = np.isfinite(values)
    members = axes.names(EXPERIMENT)
    joined = values.copy()
    for run, earlier in enumerate(lenders(axes, reference_years(axes.years, present, baseline), baseline)):
        history = earlier[0]
        if present[run].any() and members[history] == members[run]:
            start = present[run].argmax()
            joined[run, :start] = values[history, :start]
    return joined
