"""The entries that ask how well the network forecasts: ``tune``, ``cross_validate``, ``hold_out`` and ``forecast``."""

import json
from typing import Annotated, Any, ClassVar, Self

import pydantic
import xarray as xr

import pangeo_fi as pfi
from pangeo_fi.data.cf import times
from pangeo_fi.errors import InputError
from pangeo_fi.features.anomalies import anomalies_until
from pangeo_fi.features.members import member_dim
from pangeo_fi.importance.esn import ESN, WeightsSetting, as_text
from pangeo_fi.importance.forecast_data import ForecastData
from pangeo_fi.skill.tuning import combinations
from pangeo_fi.study.config.values import Choice, Date, chosen
from pangeo_fi.study.entries.entry import Work
from pangeo_fi.study.entries.network import NetworkEntry, skill_lines
from pangeo_fi.study.store.groups import dataset

Dates = Annotated[
    list[Date],
    pydantic.BeforeValidator(lambda given: given if isinstance(given, list) else [given]),
    pydantic.Field(min_length=1),
]


class _Scored(NetworkEntry):
    weights: WeightsSetting = "area"
    """The weights of the cells in the error: "area" or none."""


class TuneEntry(_Scored):
    """Score every combination of settings on the times after `train_until`, which not even the climatology has seen."""

    kind: ClassVar[str] = "tune"

    train_until: Date
    """The last date of the training period."""
    grid: dict[str, Any]
    """The values to try for any settings of the network, such as ``{hidden = [25, 50], ridge = [0.5, 5]}``."""

    @pydantic.field_validator("grid")
    @classmethod
    def _none_is_no_weights(cls, grid: dict[str, Any]) -> dict[str, Any]:
        weights = grid.get("eof_weights")
        return (
            grid | {"eof_weights": [None if w == "none" else w for w in weights]} if isinstance(weights, list) else grid
        )

    @pydantic.model_validator(mode="after")
    def _every_setting_is_valid(self) -> Self:
        combinations(self.esn, self.grid)
        return self

    @property
    def candidates(self) -> list[ESN]:
        return combinations(self.esn, self.grid)

    def variables(self) -> list[str]:
        inputs = [name for names in self.grid.get("inputs", []) for name in self.esn.replace(inputs=names).inputs]
        return list(dict.fromkeys([*self.fields, *inputs]))

    def check(self, fields: xr.Dataset) -> None:
        source = ForecastData(fields, self.esn, self.variables())
        for candidate in self.candidates:
            source.training(self.train_until, candidate)

    def memory(self, fields: xr.Dataset) -> float:
        largest: dict[str, Any] = {
            name: max(self.grid[name])
            for name in ("hidden", "reservoirs", "modes", "lags", "quadratic")
            if name in self.grid
        }
        return NetworkEntry.memory(self.model_copy(update=largest), fields)

    def compute(self, work: Work) -> dict[str, xr.Dataset]:
        scores = pfi.tune(
            work.raw, self.esn, self.grid, self.train_until, self.weights, anomalies=work.anomaly_settings
        )
        return {"": scores.assign_attrs(best=as_text(pfi.best(scores)))}

    @staticmethod
    def describe(node: xr.DataTree) -> list[str]:
        scores = dataset(node)
        best, rmse = json.loads(scores.attrs["best"]), scores["rmse"].mean(set(scores["rmse"].dims) - {"setting"})
        winner = ", ".join(f"{name} = {json.dumps(best[name])}" for name in json.loads(scores.attrs["candidates"]))
        return [
            f"Best of {rmse.size} settings: {winner}. Its test RMSE is {rmse.min():.3g}; the worst is {rmse.max():.3g}."
        ]


class CrossValidateEntry(_Scored):
    """Fit on the times up to each date, climatology included, and score the forecasts of the later ones."""

    kind: ClassVar[str] = "cross_validate"

    train_until: Dates
    """The last date of each training period."""

    def check(self, fields: xr.Dataset) -> None:
        source = ForecastData(fields, self.esn)
        for date in self.train_until:
            source.training(date)

    def compute(self, work: Work) -> dict[str, xr.Dataset]:
        return {
            "": pfi.cross_validate(work.raw, self.esn, self.train_until, self.weights, anomalies=work.anomaly_settings)
        }

    @staticmethod
    def describe(node: xr.DataTree) -> list[str]:
        return skill_lines(dataset(node), "the times after training")


class HoldOutEntry(_Scored):
    """Fit on each member, and score the forecasts of every other."""

    kind: ClassVar[str] = "hold_out"

    def check(self, fields: xr.Dataset) -> None:
        super().check(fields)
        member_dim(ForecastData(fields, self.esn).sizes, "`hold_out`")

    def compute(self, work: Work) -> dict[str, xr.Dataset]:
        return {"": pfi.hold_out(work.reductions, self.esn, self.weights)}

    @staticmethod
    def describe(node: xr.DataTree) -> list[str]:
        return skill_lines(dataset(node), "members not trained on")


class ForecastEntry(NetworkEntry):
    """Fit once, and forecast the anomalies as fields with their spread. The model is stored in the child `model`."""

    kind: ClassVar[str] = "forecast"

    train_until: Date | None = None
    """The last date to fit on, climatology included. By default all times."""
    train: Choice = pydantic.Field(default_factory=dict)
    """The run to fit on, such as ``{member = 1}``. By default each run has a fit of its own."""
    on: Choice = pydantic.Field(default_factory=dict)
    """The runs to forecast, such as ``{member = [2, 3]}``. By default all."""

    def check(self, fields: xr.Dataset) -> None:
        super().check(fields)
        if self.train_until:
            ForecastData(fields, self.esn).training(self.train_until)
        train, on = chosen(fields, self.train), chosen(fields, self.on)
        for dim in ForecastData(train, self.esn).sizes:
            if dim not in on.dims or not on[dim].isin(train[dim]).all():
                raise InputError(f"`on` has runs along {dim!r} with no fit of their own. Choose one label in `train`.")

    def compute(self, work: Work) -> dict[str, xr.Dataset]:
        count = ForecastData(work.fields, self.esn).training(self.train_until) if self.train_until else None
        z = anomalies_until(work.fields[self.variables()], count, **work.anomaly_settings)
        whole = count is None and not self.train  # then the EOFs are those of the other entries
        model = pfi.fit(work.reductions if whole else chosen(z, self.train).isel(time=slice(count)), self.esn)
        return {"": pfi.forecast(model, chosen(z, self.on)), "model": model}

    @staticmethod
    def describe(node: xr.DataTree) -> list[str]:
        return [f"Forecasts of {node.attrs['target']} for {times.span(dataset(node)['time'])}, with their spread."]
