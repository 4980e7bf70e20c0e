"""Findings as stretches of time, and as sentences."""

import json
from typing import Any

import numpy as np
import xarray as xr

from pangeo_fi.data.cf import times
from pangeo_fi.errors import InputError
from pangeo_fi.features.fields import each_run
from pangeo_fi.inference.ensembles import labels_of

_MOST_EPISODES = 3  # in one sentence


def episodes(found: xr.Dataset) -> list[dict[str, Any]]:
    """Each unbroken stretch of significant times in the result of `findings`, the most important first.

    A stretch has its `target` and `feature`, the labels of its `run`, its `start`, `end` and `peak` as dates such as
    "1991-08", the number of its `times`, and the `importance` at its peak.
    """
    every = [
        {"target": target, "feature": str(feature), "run": run} | episode
        for target, run, part in _ensembles(found)
        for feature in part["feature"].values
        for episode in _stretches(part.sel(feature=feature))
    ]
    return sorted(every, key=lambda episode: -episode["importance"])


def statements(found: xr.Dataset) -> list[str]:
    """Sentences that claim what survives in the result of `findings`, and no more."""
    parts = _ensembles(found)
    surrogates, needed, level = (found.attrs[name] for name in ("surrogates", "surrogates_needed", "level"))
    if surrogates < needed:
        had = f"there are only {surrogates}" if surrogates else "there are none"
        return [f"Nothing was tested: that takes at least {needed} surrogates, and {had}. Noise has importance too."]
    lines = []
    for target, run, part in parts:
        where = ", ".join(f"{name} {label}" for name, label in run.items())
        lines += [f"{where}: {line}" if where else line for line in _about(target, part)]
    if "p_paired" in found and found["p_paired"].isnull().all(["feature", "time"]).any():
        lines.append("The counterfactual was not tested: that takes the same times, and more than one run of either.")
    return [
        *lines,
        f"Tested against {surrogates} surrogates at the {100 * level:g}% level, over all inputs and times together. "
        "Importance shows association, not cause.",
    ]


def _ensembles(found: xr.Dataset) -> list[tuple[str, dict[str, Any], xr.Dataset]]:
    """The target, the other labels and the findings of each."""
    if not isinstance(found, xr.Dataset) or "significant" not in found or "feature" not in found.dims:
        raise InputError("Pass what `findings` returned. To keep some features, select them with a list.")
    parts = []
    for run in each_run({str(dim): size for dim, size in found["members"].sizes.items()}):
        part, labels = found.isel(run), labels_of(found, run)
        labels.pop("target", None)
        parts.append((str(part["target"].values if "target" in part.coords else found.attrs["target"]), labels, part))
    return parts


def _stretches(one: xr.Dataset) -> list[dict[str, Any]]:
    stamps, importance = one["time"].values, one["importance"].values
    edges = np.flatnonzero(np.diff(one["significant"].values.astype(int), prepend=0, append=0))
    frequency, stretches = times.frequency(stamps), []
    for start, stop in edges.reshape(-1, 2).tolist():
        peak = start + int(importance[start:stop].argmax())
        dates = {"start": start, "end": stop - 1, "peak": peak}
        stretches.append(
            {name: times.label(stamps[at], frequency) for name, at in dates.items()}
            | {"times": stop - start, "importance": float(importance[peak])}
        )
    return stretches


def _about(target: str, found: xr.Dataset) -> list[str]:
    """What one ensemble shows of one target."""
    compared = "p_paired" in found and bool(found["p_paired"].notnull().any())
    beyond = ", more than in the counterfactual," if compared else ""
    groups = json.loads(found.attrs["settings"])["groups"] or {}
    claims, memory = [], []
    for feature in found["feature"].values[found["informative"].values.astype(bool)]:
        one = found.sel(feature=feature)
        stretches = _stretches(one)
        if target in groups.get(feature, [one.coords.get("feature_input", one["feature"]).item()]):
            memory.append(f"its own past, in the group {feature}," if feature in groups else "its own past")
        elif stretches:
            claims.append(f"{feature} informs {target}{beyond} {_when(stretches)}.")
        elif compared:
            claims.append(f"{feature} informs {target}, but at no time clearly more than in the counterfactual.")
        else:
            claims.append(f"{feature} informs {target} over the period as a whole, and no single time stands out.")
    other = "other " * bool(memory)
    lines = claims or [f"No finding: no {other}input helps to forecast {target} more than noise would."]
    return lines + [f"{target} has memory: {past} helps to forecast it." for past in dict.fromkeys(memory)]


def _when(stretches: list[dict[str, Any]]) -> str:
    ranked = sorted(stretches, key=lambda stretch: -stretch["importance"])
    named = [stretch for stretch in stretches if stretch in ranked[:_MOST_EPISODES]]
    spans = [f"in {s['start']}" if s["times"] == 1 else f"from {s['start']} to {s['end']}" for s in named]
    if rest := sum(stretch["times"] for stretch in ranked[_MOST_EPISODES:]):
        spans.append(f"at {rest} other time{'s' * (rest > 1)}")
    listed = " and ".join(filter(None, [", ".join(spans[:-1]), spans[-1]]))
    return f"{listed}, with a peak importance of {ranked[0]['importance']:.2g} in {ranked[0]['peak']}"
