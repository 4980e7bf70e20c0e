"""The entries that ask how well a forecaster does: ``tune``, ``cross_validate``, ``hold_out`` and ``forecast``."""

import json
from typing import Annotated, Any, ClassVar, Self

import pydantic
import xarray as xr

import pangeo_fi as pfi
from pangeo_fi.data.cf import times
from pangeo_fi.errors import InputError
from pangeo_fi.features.anomalies import anomalies_until
from pangeo_fi.features.members import member_dim
from pangeo_fi.forecasters.base import Forecaster, WeightsSetting
from pangeo_fi.forecasters.stored import as_text
from pangeo_fi.importance.forecast_data import ForecastData
from pangeo_fi.skill.grid import combinations
from pangeo_fi.skill.tuning import search_data
from pangeo_fi.study.config.values import Choice, Date, chosen
from pangeo_fi.study.entries.entry import Work
from pangeo_fi.study.entries.forecaster import ForecasterEntry, memory_of
from pangeo_fi.study.entries.summaries import coverage_lines, skill_lines
from pangeo_fi.study.store.groups import dataset

Dates = Annotated[
    list[Date],
    pydantic.BeforeValidator(lambda given: given if isinstance(given, list) else [given]),
    pydantic.Field(min_length=1),
]


class _Scored(ForecasterEntry):
    weights: WeightsSetting = "area"
    """The weights of the cells in the error: "area" or none."""


class TuneEntry(_Scored):
    """Score every combination of settings on the times after `train_until`, which not even the climatology has seen."""

    kind: ClassVar[str] = "tune"

    train_until: Date
    """The last date of the training period."""
    grid: dict[str, Any]
    """The values to try for any of its settings, such as ``{forecaster = ["esn", "linear"], lags = [1, 3]}``."""

    @pydantic.field_validator("grid")
    @classmethod
    def _none_is_no_weights(cls, grid: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(grid.get("eof_weights"), list):
            return grid
        return grid | {"eof_weights": [None if weights == "none" else weights for weights in grid["eof_weights"]]}

    @pydantic.model_validator(mode="after")
    def _every_setting_is_valid(self) -> Self:
        combinations(self.model, self.grid)
        return self

    @property
    def candidates(self) -> list[Forecaster]:
        return combinations(self.model, self.grid)

    def variables(self) -> list[str]:
        searched = [name for names in self.grid.get("inputs", []) for name in self.model.replace(inputs=names).inputs]
        return list(dict.fromkeys([*self.fields, *searched]))

    def check(self, fields: xr.Dataset) -> None:
        candidates = self.candidates
        data = search_data(fields, self.model, candidates)
        for candidate in candidates:
            data.training(self.train_until, candidate)

    def memory(self, fields: xr.Dataset) -> float:
        largest = max(self.candidates, key=lambda one: one.predictor_count(sum(map(one.modes_of, one.inputs))))
        return memory_of(largest, fields)

    def compute(self, work: Work) -> dict[str, xr.Dataset]:
        scores = pfi.tune(
            work.raw, self.model, self.grid, self.train_until, self.weights, anomalies=work.anomaly_settings
        )
        return {"": scores.assign_attrs(best=as_text(pfi.best(scores)))}

    @staticmethod
    def describe(node: xr.DataTree) -> list[str]:
        scores = dataset(node)
        best = json.loads(scores.attrs["best"])
        varied = [name for name in json.loads(scores.attrs["candidates"]) if name in best]
        winner = ", ".join(f"{name} = {json.dumps(best[name])}" for name in varied)
        rmse = scores["rmse"].mean(set(scores["rmse"].dims) - {"setting"})
        lines = [
            f"Best of {rmse.size} settings: {winner}. Its test RMSE is {rmse.min():.3g}; the worst is {rmse.max():.3g}."
        ]
        if "caution" in scores.attrs:
            lines.append(scores.attrs["caution"])
        return lines


class CrossValidateEntry(_Scored):
    """Fit on the times up to each date, climatology included, and score the forecasts of the later ones."""

    kind: ClassVar[str] = "cross_validate"

    train_until: Dates
    """The last date of each training period."""

    def check(self, fields: xr.Dataset) -> None:
        data = ForecastData(fields, self.model)
        for date in self.train_until:
            data.training(date)

    def compute(self, work: Work) -> dict[str, xr.Dataset]:
        return {
            "": pfi.cross_validate(
                work.raw, self.model, self.train_until, self.weights, anomalies=work.anomaly_settings
            )
        }

    @staticmethod
    def describe(node: xr.DataTree) -> list[str]:
        result = dataset(node)
        return [*coverage_lines(result), *skill_lines(result, "the times after training")]


class HoldOutEntry(_Scored):
    """Fit on each member, and score the forecasts of every other."""

    kind: ClassVar[str] = "hold_out"

    def check(self, fields: xr.Dataset) -> None:
        super().check(fields)
        member_dim(ForecastData(fields, self.model).sizes, "`hold_out`")

    def compute(self, work: Work) -> dict[str, xr.Dataset]:
        return {"": pfi.hold_out(work.reductions, self.model, self.weights)}

    @staticmethod
    def describe(node: xr.DataTree) -> list[str]:
        result = dataset(node)
        return [*coverage_lines(result), *skill_lines(result, "members not trained on")]


class ForecastEntry(ForecasterEntry):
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
            ForecastData(fields, self.model).training(self.train_until)
        train, on = chosen(fields, self.train), chosen(fields, self.on)
        for dim in ForecastData(train, self.model).sizes:
            if dim not in on.dims or not on[dim].isin(train[dim]).all():
                raise InputError(f"`on` has runs along {dim!r} with no fit of their own. Choose one label in `train`.")

    def compute(self, work: Work) -> dict[str, xr.Dataset]:
        count = ForecastData(work.fields, self.model).training(self.train_until) if self.train_until else None
        z = anomalies_until(work.fields[self.variables()], count, **work.anomaly_settings)
        if count is None and not self.train:  # then the EOFs are those of the other entries
            model = pfi.fit(work.reductions, self.model)
        else:
            model = pfi.fit(chosen(z, self.train).isel(time=slice(count)), self.model)
        return {"": pfi.forecast(model, chosen(z, self.on)), "model": model}

    @staticmethod
    def describe(node: xr.DataTree) -> list[str]:
        return [f"Forecasts of {node.attrs['target']} for {times.span(dataset(node)['time'])}, with their spread."]
