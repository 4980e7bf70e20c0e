"""The table that sets each forecaster's error beside those of forecasts that need no fitting."""

import json
from collections.abc import Iterator
from typing import NamedTuple

import xarray as xr

from pangeo_fi.plot.drawing.compare import at_lead
from pangeo_fi.plot.drawing.style import with_units
from pangeo_fi.study.entries.summaries import errors
from pangeo_fi.study.store.groups import dataset


class SkillRow(NamedTuple):
    path: str
    """The entry."""
    scored: str
    """What was forecast, and on which data it was scored."""
    rmse: dict[str, float]
    """The mean over times and runs, for the forecaster and for each baseline."""

    @property
    def loses(self) -> bool:
        return not self.rmse["Forecaster"] < self.rmse["Persistence"]


def skill_rows(tree: xr.DataTree) -> Iterator[SkillRow]:
    """A row for each entry that forecasts, and within it for each target, lead and training period."""
    nodes = dict(tree.subtree_with_keys)
    for path in tree.attrs["entries"]:
        result = dataset(nodes[path])
        if "rmse_persistence" in result and "time" in result["rmse"].dims:
            for part in _each(result, ["target", "lead", "split"]):
                yield _row(path, part)


def _each(result: xr.Dataset, dims: list[str]) -> Iterator[xr.Dataset]:
    dim = next((dim for dim in dims if dim in result.dims), None)
    if dim is None:
        yield result
        return
    for position in range(result.sizes[dim]):
        yield from _each(result.isel({dim: position}), dims)


def _row(path: str, result: xr.Dataset) -> SkillRow:
    if "split" in result.coords:
        scored_on = f"the times after {result['split'].item()}"
    elif "train" in result.dims:
        scored_on = "members not trained on"
    elif "rmse_held_out" in result:
        scored_on, result = "held-out times", result.assign(rmse=result["rmse_held_out"])
    else:  # stored before importance came with held-out errors
        scored_on = "held-out data" if json.loads(result.attrs["settings"]).get("folds") else "the training data"

    rmse = result["rmse"]
    if "target_units" in result.coords:
        rmse = rmse.assign_attrs(units=result["target_units"].item())
    target = str(result["target"].item() if "target" in result.coords else result.attrs["target"])
    means = errors(result)
    named = {"Forecaster": means.pop("network")} | {baseline.capitalize(): mean for baseline, mean in means.items()}
    return SkillRow(path, f"{with_units(target, rmse)}{at_lead(result)}, on {scored_on}", named)
