"""Whether an input matters more in forced runs than in runs without the forcing."""

import numpy as np
import xarray as xr

from pangeo_fi.errors import InputError, unknown
from pangeo_fi.inference.ensembles import Ensembles
from pangeo_fi.inference.significance import exceeds


def compared(forced: Ensembles, counterfactual: xr.Dataset, members: str | None) -> tuple[np.ndarray, np.ndarray]:
    """The difference in importance and its p-value, over (ensemble and feature, time). NaN is not tested."""
    result = forced.result
    if counterfactual.attrs.get("target") != result.attrs.get("target"):
        raise InputError("The counterfactual is a result for another target. Run the same analysis on both.")
    for name in result.indexes["feature"].difference(counterfactual.indexes["feature"]):
        raise unknown("feature of the counterfactual", name, counterfactual.indexes["feature"])
    alike = counterfactual.reindex(feature=result["feature"].values, time=result["time"].values)
    calm = Ensembles(alike, members, required=False)
    differences, p = zip(
        *(_one(forced, at, calm, _twin(labels, calm)) for at, labels in enumerate(forced.labels)), strict=True
    )
    return np.concatenate(differences), np.concatenate(p)


def _twin(labels: dict[str, object], calm: Ensembles) -> int:
    """The counterfactual of the same model or target. What all of them share, such as an experiment, may differ."""
    varied = {name for other in calm.labels for name in other if other[name] != calm.labels[0][name]}
    varied |= {"target"} & labels.keys()
    twins = [at for at, other in enumerate(calm.labels) if all(other.get(name) == labels.get(name) for name in varied)]
    if len(twins) != 1:
        raise InputError(f"No one counterfactual matches the runs {labels}. Its runs begin {calm.labels[:3]}.")
    return twins[0]


def _one(forced: Ensembles, at: int, calm: Ensembles, twin: int) -> tuple[np.ndarray, np.ndarray]:
    ours, theirs = forced.values(at, "importance"), calm.values(twin, "importance")
    names, others = forced.members(at), calm.members(twin)
    paired = len(set(names)) == len(names) > 1 and set(names) <= set(others)
    chosen = [others.index(name) for name in names] if paired else slice(None)
    difference = ours.mean(0) - theirs[chosen].mean(0)
    if len(names) + len(others) < 3:
        return difference, np.full_like(difference, np.nan)
    if "null_importance" in forced.result and "null_importance" in calm.result:
        # Anomalies from another run's climatology are larger than that run's own, and so is the importance of noise.
        ours = ours - forced.values(at, "null_importance").mean(2)
        theirs = theirs - calm.values(twin, "null_importance").mean(2)
    return difference, exceeds(ours.swapaxes(0, 1), theirs[chosen].swapaxes(0, 1), paired)
