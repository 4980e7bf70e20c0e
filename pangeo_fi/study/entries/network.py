"""What the entries that fit an echo state network share."""

import math
from typing import Any, ClassVar, Self

import xarray as xr

from pangeo_fi.data.grid.axes import space_dims
from pangeo_fi.importance.esn import ESN, require_length
from pangeo_fi.importance.forecast_data import ForecastData
from pangeo_fi.study.entries.entry import Entry


class NetworkEntry(ESN, Entry):
    """Every entry but ``[[years]]`` takes these."""

    uses_anomalies: ClassVar[bool] = True

    target: str
    """The variable to forecast."""
    inputs: tuple[str, ...]
    """The variables to forecast it from. The target may be one of them."""
    tuned: str | None = None
    """The name of a ``[[tune]]`` entry, whose winner gives every setting that is not given here."""

    @property
    def esn(self) -> ESN:
        return ESN(**self.values_of(ESN))

    def values_of(self, model: Any) -> dict[str, Any]:
        """The settings that this entry has from one of its bases."""
        return {name: getattr(self, name) for name in model.model_fields}

    def with_winner(self, winner: ESN) -> Self:
        return self.replace(**{name: value for name, value in winner if name not in self.model_fields_set})

    def identity(self) -> Any:
        return [super().identity(), sorted(self.model_fields_set & ESN.model_fields.keys()) if self.tuned else None]

    def variables(self) -> list[str]:
        return list(self.fields)

    def check(self, fields: xr.Dataset) -> None:
        require_length(len(ForecastData(fields, self.esn).time), self.esn)

    def memory(self, fields: xr.Dataset) -> float:
        times = fields.sizes.get("time", 1)
        cells = max(math.prod(field.sizes[dim] for dim in space_dims(field)) for field in fields.values())
        patterns = 2 * cells * min(self.modes, times)
        columns = len(self.inputs) * min(self.modes, times, cells) * (self.lags + 1)
        units = self.hidden * (1 + self.quadratic)
        return 8 * max(patterns, self.reservoirs * units * (4 * times + 3 * units + columns))


def errors(result: xr.Dataset) -> dict[str, float]:
    """The mean RMSE of the network and of each baseline, over the same times, all of them tested where some are not."""
    names = {"network": "rmse"} | {name: f"rmse_{name}" for name in ("persistence", "climatology", "replicate")}
    scored = result.get("tested", True)
    return {
        name: float(result[variable].where(scored).mean()) for name, variable in names.items() if variable in result
    }


def skill_lines(result: xr.Dataset, scored_on: str) -> list[str]:
    """The errors of a stored result and, where the network is no better than a baseline, a warning."""
    found = errors(result)
    network = found.pop("network")
    against = ", ".join(f"{name} {value:.3g}" for name, value in found.items())
    lines = [f"RMSE for {result.attrs['target']} on {scored_on}: network {network:.3g}, {against}."]
    if unbeaten := [name for name in ("persistence", "climatology") if not network < found[name]]:
        lines.append(f"The network does not beat {' or '.join(unbeaten)}, so its importances mean little.")
    return lines
