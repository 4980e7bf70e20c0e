"""What the entries that fit a forecaster share."""

import math
from typing import Any, ClassVar, Literal, Self

import pydantic
import xarray as xr

from pangeo_fi.data.grid.axes import space_dims
from pangeo_fi.forecasters.base import Forecaster
from pangeo_fi.forecasters.esn import ESN
from pangeo_fi.forecasters.estimators import describe
from pangeo_fi.forecasters.stored import KINDS, from_settings
from pangeo_fi.importance.forecast_data import ForecastData, modes_to_find
from pangeo_fi.study.entries.entry import Entry

_OF_ANY_KIND = {name for kind in KINDS.values() for name in kind.model_fields}


class ForecasterEntry(ESN, Entry):
    """Every entry but ``[[years]]`` takes these. Those from `hidden` to `quadratic` belong to the network."""

    uses_anomalies: ClassVar[bool] = True

    target: str
    """The variable to forecast."""
    inputs: tuple[str, ...]
    """The variables to forecast it from. The target may be one of them."""
    ridge: pydantic.PositiveFloat | None = None  # type: ignore[assignment]
    """The penalty on the readout. By default 5 for the network, and the best by leave-one-out for "linear"."""
    forecaster: Literal["esn", "linear", "regressor"] = "esn"
    """An echo state network ("esn"), a ridge autoregression ("linear"), or a scikit-learn "regressor"."""
    estimator: str | dict[str, Any] | None = None
    """One of scikit-learn's own, such as ``{class = "SVR", C = 10}``. Giving it implies forecaster = "regressor"."""
    tuned: str | None = None
    """The name of a ``[[tune]]`` entry, whose winner gives every setting that is not given here."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _an_estimator_implies_a_regressor(cls, given: Any) -> Any:
        return {"forecaster": "regressor"} | given if given.get("estimator") else given

    @pydantic.model_validator(mode="after")
    def _settings_suit_the_forecaster(self) -> Self:
        if self.forecaster == "regressor" and not self.estimator:
            raise ValueError('A "regressor" needs an `estimator`, such as {class = "Ridge", alpha = 2}.')
        for name in self._of_other_kinds():
            if not self._is_default(name) and not self.tuned:
                raise ValueError(f'`{name}` is no setting of forecaster = "{self.forecaster}".')
        try:
            self.model  # noqa: B018
        except pydantic.ValidationError as error:
            raise ValueError(f"`estimator`: {error.errors()[0]['ctx']['error']}") from None
        return self

    @pydantic.model_serializer(mode="wrap")
    def _as_used(self, serialize: pydantic.SerializerFunctionWrapHandler) -> dict[str, Any]:
        """A record of the entry leaves out the defaults of other kinds of forecaster, and has the default penalty."""
        settings = serialize(self)
        for name in filter(self._is_default, self._of_other_kinds()):
            settings.pop(name, None)
        if "ridge" in settings and self.ridge is None and self.forecaster == ESN.kind:
            settings["ridge"] = ESN.model_fields["ridge"].default
        return settings

    def _of_other_kinds(self) -> list[str]:
        return sorted(_OF_ANY_KIND - KINDS[self.forecaster].model_fields.keys())

    def _is_default(self, name: str) -> bool:
        return getattr(self, name) == ForecasterEntry.model_fields[name].default

    @property
    def model(self) -> Forecaster:
        """The forecaster that the entry describes."""
        settings = self.forecaster_settings()
        if self.ridge is None:
            del settings["ridge"]
        if self.tuned and isinstance(self.modes, dict):  # the search may have had other variables too
            settings["modes"] = {name: self.modes_of(name) for name in self.fields}
        return from_settings(settings)

    def forecaster_settings(self) -> dict[str, Any]:
        """The settings that describe the forecaster, as an entry takes them."""
        return {name: getattr(self, name) for name in ("forecaster", *_OF_ANY_KIND)}

    def values_of(self, base: type[pydantic.BaseModel]) -> dict[str, Any]:
        """The settings that this entry has from one of its bases."""
        return {name: getattr(self, name) for name in base.model_fields}

    def with_winner(self, winner: Forecaster) -> Self:
        """Take from the winner of a search all that is not given. Another kind takes only what all kinds have."""
        given = self.model_fields_set
        if given & {"forecaster", "estimator"} and self.forecaster != winner.kind:
            inherited = {name: getattr(winner, name) for name in Forecaster.model_fields}
        else:
            inherited = {"forecaster": winner.kind, "estimator": None, **dict(winner)}
            inherited["estimator"] = describe(inherited["estimator"])
        return self.replace(**{name: value for name, value in inherited.items() if name not in given})

    def identity(self) -> Any:
        not_tuned = sorted(self.model_fields_set & self.forecaster_settings().keys()) if self.tuned else None
        return [super().identity(), not_tuned]

    def variables(self) -> list[str]:
        return list(self.fields)

    def check(self, fields: xr.Dataset) -> None:
        self.model.require_length(len(ForecastData(fields, self.model).time))

    def memory(self, fields: xr.Dataset) -> float:
        return memory_of(self.model, fields)


def memory_of(forecaster: Forecaster, fields: xr.Dataset) -> float:
    """The bytes of the EOFs' patterns or of a fit, whichever is larger."""
    times = fields.sizes.get("time", 1)
    cells = max(math.prod(field.sizes[dim] for dim in space_dims(field)) for field in fields.values())
    most_modes = max(modes_to_find(forecaster, name) for name in forecaster.fields)
    patterns = 2 * cells * min(most_modes, times)

    scores = sum(min(forecaster.modes_of(name), times, cells) for name in forecaster.inputs)
    predictors = forecaster.predictor_count(scores)
    of_one_readout = predictors // getattr(forecaster, "reservoirs", 1)
    fit = predictors * (4 * times + 3 * of_one_readout + scores * (forecaster.lags + 1))
    return 8 * max(patterns, fit)
