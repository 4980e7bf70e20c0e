"""The settings that every forecaster has, and the fit that they share."""

from collections.abc import Collection
from typing import Annotated, Any, ClassVar, Literal, Protocol, runtime_checkable

import numpy as np
import pydantic
from pydantic import Field, PositiveInt
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import core_schema

from pangeo_fi.errors import InputError, unknown
from pangeo_fi.forecasters.fitted import Encoder, Fitted, Readout, Scale
from pangeo_fi.forecasters.lags import Lags
from pangeo_fi.settings import Settings

DEFAULT_MODES = 20


@runtime_checkable
class _Labelled(Protocol):
    """A DataArray, as far as this folder, which does without xarray, needs to know."""

    def broadcast_like(self, other: Any) -> Any: ...
    def to_dataset(self) -> Any: ...


_DataArray = Annotated[Any, pydantic.GetPydanticSchema(lambda *_: core_schema.is_instance_schema(_Labelled))]
WeightsSetting = Literal["area"] | SkipJsonSchema[_DataArray] | None


class Forecaster(Settings):
    """The settings that `ESN`, `Linear` and `Regressor` share. Frozen: see `replace`."""

    kind: ClassVar[str]

    target: str = "T050"
    """The variable to forecast."""
    inputs: tuple[str, ...] = ("TOTEXTTAU", "T050")
    """The variables to forecast it from. The target may be one of them."""
    modes: PositiveInt | dict[str, PositiveInt] = DEFAULT_MODES
    """EOFs for each variable: one number, or numbers by variable. A variable that is not named gets 20."""
    eof_weights: WeightsSetting = "area"
    """The weights of the cells in the EOFs: "area", none, or a DataArray."""
    lead: int = Field(1, ge=1)
    """How many steps ahead to forecast (τ)."""
    lags: int = Field(3, ge=0)
    """How many earlier values of each score the forecaster sees beside the latest (m)."""
    lag_step: int = Field(1, ge=1)
    """The steps between those values (τ*)."""
    seed: int = Field(0, ge=0)
    """Fixes all that is random: reservoirs, estimators, surrogates and permutations."""

    @pydantic.field_validator("inputs", mode="before")
    @classmethod
    def _one_input_is_a_list(cls, inputs: Any) -> Any:
        return [inputs] if isinstance(inputs, str) else inputs

    @pydantic.field_validator("inputs")
    @classmethod
    def _inputs_are_distinct(cls, inputs: tuple[str, ...]) -> tuple[str, ...]:
        if not inputs or len(set(inputs)) < len(inputs):
            raise ValueError("Name at least one input, and each only once.")
        return inputs

    @property
    def first(self) -> int:
        """The position of the first time that can be forecast."""
        return self.lead + self.lags * self.lag_step

    @property
    def fields(self) -> tuple[str, ...]:
        """The inputs, and the target if it is not among them."""
        return tuple(dict.fromkeys([*self.inputs, self.target]))

    def modes_of(self, variable: str) -> int:
        """The number of EOFs of one variable."""
        if isinstance(self.modes, dict):
            return self.modes.get(variable, DEFAULT_MODES)
        return self.modes

    def require_known_modes(self, variables: Collection[str]) -> None:
        """Raise if `modes` names something other than the `variables`: a misspelt name must not go unnoticed."""
        if isinstance(self.modes, dict):
            for name in self.modes:
                if name not in variables:
                    raise unknown("variable for `modes`", name, variables)

    def require_length(self, times: int, block: int = 1, what: str = "The series") -> None:
        """Raise unless so many times are enough to fit the forecaster and to change a block."""
        needed = max(self.first + 2, self.lead + block)
        if times >= needed:
            return
        settings = f"lead={self.lead}, lags={self.lags}, lag_step={self.lag_step}"
        if block > 1:
            settings += f", block={block}"
        raise InputError(
            f"{what} is too short: it has {times} times, and {settings} need at least {needed}. Add times, or lower "
            "those settings."
        )

    def fit(self, x: np.ndarray, y: np.ndarray, encoder: Encoder | None = None) -> Fitted:
        """Learn to forecast `y[t + lead]` from `x` up to `t`. Both are scores over (time, column).

        An `encoder`, such as reservoirs that were drawn elsewhere, takes the place of the forecaster's own.
        """
        return self.scaled_to(x, y, encoder).refit(x[: -self.lead], y, [self.lead])

    def scaled_to(self, x: np.ndarray, y: np.ndarray, encoder: Encoder | None = None) -> Fitted:
        """All of `fit` but the readout, which `Fitted.refit` then fits."""
        x, y = x[: -self.lead], y[self.first :]
        x_scale, y_scale = Scale.of(x), Scale.of(y)
        readout = self.readout(x_scale.apply(x), y_scale.apply(y))
        return Fitted(encoder or self.encoder(x.shape[1]), readout, x_scale, y_scale)

    def encoder(self, columns: int) -> Encoder:
        """The fixed part, for so many input scores."""
        return Lags(self.lags, self.lag_step)

    def readout(self, x: np.ndarray, y: np.ndarray) -> Readout:
        """The part to fit. The scaled scores, as far as they will be fitted, may help to choose its settings."""
        raise NotImplementedError

    def predictor_count(self, columns: int) -> int:
        """The predictors at one time, for so many input scores. Memory grows with it."""
        return columns * (self.lags + 1)

    def seconds_per_row(self, columns: int) -> float:
        """Roughly what each time adds to a fit and a replay. It decides how work is shared, and never a result."""
        return 2e-11 * self.predictor_count(columns) ** 2
