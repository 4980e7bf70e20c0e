"""Findings as stretches of time, and as sentences that claim what passed and no more."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import xarray as xr

from pangeo_fi.data.cf import times
from pangeo_fi.data.cf.labels import MODEL
from pangeo_fi.errors import InputError
from pangeo_fi.features.fields import each_run
from pangeo_fi.inference.agreement import agreement, models_dim, require_findings
from pangeo_fi.inference.ensembles import labels_of

_MOST_EPISODES = 3  # in one sentence
_MOST_REGIONS = 5
_MOST_MODELS = 3  # that get sentences of their own. More are counted


def episodes(found: xr.Dataset) -> list[dict[str, Any]]:
    """Each unbroken stretch of significant times in the result of `findings`, the most important first.

    A stretch has its `target` and `feature`, the labels of its `run`, its `start`, `end` and `peak` as dates such as
    "1991-08", the number of its `times`, and the `importance` at its peak.
    """
    if "importance" not in getattr(found, "data_vars", ()) or "significant" not in found or "feature" not in found.dims:
        raise InputError("Pass what `findings` returned. To keep some features, select them with a list.")
    every = []
    for target, run, part in _parts(found, found["members"].dims):
        for feature in part["feature"].values:
            one = part.sel(feature=feature)
            about = {"target": target, "feature": str(feature), "run": run}
            every += [about | stretch for stretch in _stretches(one["significant"], one["importance"])]
    return sorted(every, key=lambda episode: -episode["importance"])


def statements(found: xr.Dataset) -> list[str]:
    """Sentences that claim what passed in the result of `findings` or of `agreement`, and no more.

    More than three models get one sentence that counts them. Select a model to have its own.
    """
    require_findings(found)
    found = found.load()
    notes = []
    if "p_paired" in found:
        compared = found["p_paired"].notnull().any(["feature", "time"])
        if (~compared & (found["members"] > 0)).any():
            notes.append(
                "The counterfactual was not tested: that takes the same times, and more than one run of either."
            )
    if "members" in found and (dim := models_dim(found)) in MODEL and found.sizes[dim] > _MOST_MODELS:
        found = agreement(found, dim)

    counted = "models" in found
    runs = found["models" if counted else "members"]
    lines = []
    for target, run, part in _parts(found, [dim for dim in runs.dims if dim != "lead"]):
        if not counted and not part["members"].any():
            continue
        where = ", ".join(f"{name} {label}" for name, label in run.items())
        lines += [f"{where}: {line}" if where else line for line in _about(target, part)]
    method = (
        f"Tested against {found.attrs['draws']} copies of each input at the {100 * found.attrs['level']:g}% level, "
        "over all inputs together, allowing for the target's own past, the other inputs and slow change. A driver that "
        "is not among the inputs could still be at work, so this shows association, not cause."
    )
    return [*lines, *notes, method]


def _parts(found: xr.Dataset, dims: Sequence[Any]) -> Iterator[tuple[str, dict[str, Any], xr.Dataset]]:
    """The target, the other labels and the findings at each position along `dims`."""
    for run in each_run({str(dim): found.sizes[dim] for dim in dims}):
        part, labels = found.isel(run), labels_of(found, run)
        labels.pop("target", None)
        yield str(part["target"].values if "target" in part.coords else found.attrs["target"]), labels, part


def _about(target: str, found: xr.Dataset) -> list[str]:
    """What one ensemble, or one count of models, shows of one target."""
    counted = "models" in found
    if not (found["models"] if counted else found["p_overall"].notnull()).any():
        return [f"Nothing was tested: the record of {target} is too short. That takes about 40 months, or 25 years."]
    subject = target + _selection(found)
    groups = json.loads(found.attrs["settings"]).get("groups") or {}
    links, remarks, memory = [], [], []
    for feature in map(str, found["feature"].values):
        one = found.sel(feature=feature)
        if one["own_past"].any():
            if one["informative"].any():
                memory.append(f"its own past, in the group {feature}," if feature in groups else "its own past")
            continue
        if one["informative"].any():
            best, leads = _best_lead(one, "informative")
            links.append((_counted_link if counted else _link)(feature, target, subject + leads, best))
        if one["coincides"].any() and (counted or not one["informative"].any()):
            remarks.append(_coincidence(feature, subject, _best_lead(one, "coincides")[0]))
        if one["shared_trend"].any():
            among = _in_models(one["shared_trend"].max(), one["models"].max()) if counted else ""
            remarks.append(f"{feature} and {target} share a trend{among}. These data cannot attribute it.")

    which = "no other input" if memory else "no input"
    lines = links or [f"No finding: {which} helps to forecast {subject} more than chance would."]
    lines += remarks
    lines += [f"{target} has memory: {past} helps to forecast it." for past in dict.fromkeys(memory)]
    return lines + _persistence(target, found)


def _best_lead(one: xr.Dataset, verdict: str) -> tuple[xr.Dataset, str]:
    """The findings at the lead with the most gain among those with the `verdict`, and words for those leads."""
    if "lead" not in one.dims:
        return one, ""
    passed = one[verdict].values
    best = one.isel(lead=np.lexsort((one["gain"].fillna(0).values, passed))[-1])
    leads = one["lead"].values[passed > 0].tolist()
    if len(leads) == 1 or "models" in one:
        return best, f" at lead {best['lead'].item()}"
    in_a_row = len(leads) > 2 and leads == list(range(leads[0], leads[-1] + 1))
    listed = f"{leads[0]} to {leads[-1]}" if in_a_row else _listed([str(lead) for lead in leads])
    return best, f" at leads {listed}, and most at lead {best['lead'].item()},"


def _link(feature: str, target: str, subject: str, one: xr.Dataset) -> str:
    compared = "p_paired" in one and bool(one["p_paired"].notnull().any())
    stretches = _stretches(one["significant"], one["importance"])
    if stretches:
        peak = max(stretches, key=lambda stretch: stretch["importance"])
        who = f"{subject.removesuffix(',')}, more than in the counterfactual," if compared else subject
        claim = f"{who} {_when(stretches)}, with a peak importance of {peak['importance']:.2g} in {peak['peak']}"
    elif compared:
        claim = f"{subject.removesuffix(',')}, but at no time clearly more than in the counterfactual"
    else:
        claim = f"{subject} over the period as a whole, and no single time stands out"

    sentences = [f"{feature} informs {claim}."]
    if one["sign"]:
        sentences.append(f"{target} {'rises' if one['sign'] > 0 else 'falls'} after {feature} rises.")
    if one["gain"] >= 0.005:
        sentences.append(f"{feature} alone explains {100 * float(one['gain']):.0f}% of its variance.")
    if places := _where(one, 1):
        sentences.append(f"The link shows {places}.")
    return " ".join(sentences)


def _counted_link(feature: str, target: str, subject: str, one: xr.Dataset) -> str:
    count = int(one["informative"])
    sentences = [f"{feature} informs {subject}{_in_models(count, one['models'])}."]
    signs = [
        f"{verb} in {int(one[name])}" for name, verb in (("negative", "falls"), ("positive", "rises")) if one[name]
    ]
    if signs:
        sentences.append(f"After {feature} rises, {target} {_listed(signs)}.")

    half, most = (count + 1) // 2, int(one["significant"].max())
    if most:
        needed = min(half, most)
        shared = _stretches(one["significant"] >= needed, one["significant"])
        sentences.append(f"At least {needed} of them {'find' if needed > 1 else 'finds'} it {_when(shared)}.")
    if places := _where(one, half):
        sentences.append(f"In at least {half} it shows {places}.")
    return " ".join(sentences)


def _coincidence(feature: str, subject: str, one: xr.Dataset) -> str:
    if "models" in one:
        event = f"In {int(one['coincides'])} of {int(one['models'])} models, one event in {feature}"
    else:
        stretches = _stretches(one["coincident"], one["importance"])
        event = f"One event in {feature}, {_when(stretches)}," if stretches else f"One event in {feature}"
    return f"{event} coincides with a departure of {subject}. It takes more events or members to call that a link."


def _persistence(target: str, found: xr.Dataset) -> list[str]:
    """The test does not use the forecaster, but the importances beside it do."""
    if "beats_persistence" not in found:
        return []
    losses = found.get("models", 1) - found["beats_persistence"].astype(int)
    if not losses.any():
        return []
    where = _in_models(losses.max(), found["models"].max()) if "models" in found else ""
    if "lead" in losses.dims:
        where += f" at lead {_listed([str(lead) for lead in losses['lead'].values[losses.values > 0]])}"
    return [
        f"The forecaster of {target} does not beat persistence on held-out times{where}: its importances mean little."
    ]


def _selection(found: xr.Dataset) -> str:
    """The regions or bands that the user kept, to which the verdicts then apply."""
    words = ""
    for dim in found.attrs.get("selected", "").split():
        labels = np.atleast_1d(found[dim].values)
        if dim == "region":
            words += f" in {' or '.join(map(str, labels))}"
        elif dim == "lat":
            words += f" {_latitudes(labels, np.ones(len(labels), bool))}"
    return words


def _where(one: xr.Dataset, needed: int) -> str:
    """The seasons, latitudes and regions that at least so many ensembles name."""
    named = {
        dim: one[f"significant_by_{dim}"].values >= needed
        for dim in ("season", "lat", "region")
        if f"significant_by_{dim}" in one and dim in one.dims
    }
    parts = []
    for dim, chosen in named.items():
        labels = one[dim].values
        if not chosen.any():
            continue
        if dim == "lat":
            parts.append(_latitudes(labels, chosen))
        elif chosen.all() and len(labels) > 1:
            parts.append(f"in every {dim}")
        elif chosen.sum() > _MOST_REGIONS:
            parts.append(f"in {chosen.sum()} of {len(labels)} regions")
        else:
            parts.append(f"in {_listed([str(label) for label in labels[chosen]])}")
    return "; ".join(parts)


def _latitudes(lat: np.ndarray, chosen: np.ndarray) -> str:
    def name(degrees: float) -> str:
        return f"{abs(degrees):.3g}°{'S' if degrees < 0 else 'N'}"

    spans = [
        name(lat[start]) if stop - start == 1 else f"{name(lat[start])} to {name(lat[stop - 1])}"
        for start, stop in _runs_of(chosen)
    ]
    return f"at {_listed(spans)}"


def _stretches(chosen: xr.DataArray, importance: xr.DataArray) -> list[dict[str, Any]]:
    """The unbroken stretches of the chosen times. A gap in the times breaks one too."""
    stamps, values = chosen["time"].values, importance.fillna(0).values
    frequency = times.frequency(stamps)
    positions = np.flatnonzero(chosen.values)
    breaks = np.flatnonzero(np.diff(times.periods(stamps[positions], frequency)) > 1) + 1
    stretches = []
    for stretch in np.split(positions, breaks) if positions.size else []:
        peak = stretch[values[stretch].argmax()]
        dates = {"start": stretch[0], "end": stretch[-1], "peak": peak}
        labels = {name: times.label(stamps[at], frequency) for name, at in dates.items()}
        stretches.append(labels | {"times": len(stretch), "importance": float(values[peak])})
    return stretches


def _runs_of(chosen: np.ndarray) -> list[list[int]]:
    """The start and stop of each run of true values."""
    return np.flatnonzero(np.diff(chosen.astype(int), prepend=0, append=0)).reshape(-1, 2).tolist()


def _when(stretches: list[dict[str, Any]]) -> str:
    ranked = sorted(stretches, key=lambda stretch: -stretch["importance"])
    spans = [
        f"in {stretch['start']}" if stretch["times"] == 1 else f"from {stretch['start']} to {stretch['end']}"
        for stretch in stretches
        if stretch in ranked[:_MOST_EPISODES]
    ]
    if rest := sum(stretch["times"] for stretch in ranked[_MOST_EPISODES:]):
        spans.append("at one other time" if rest == 1 else f"at {rest} other times")
    return _listed(spans)


def _in_models(count: Any, models: Any) -> str:
    return f" in {int(count)} of {int(models)} models"


def _listed(words: Sequence[str]) -> str:
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} and {words[-1]}"
