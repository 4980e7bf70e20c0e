"""The settings of the ensemble echo state network, and the reservoirs they stand for."""

import functools
import json
from typing import Annotated, Any, Literal

import numpy as np
import pydantic
import xarray as xr
from dask.system import CPU_COUNT
from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from pangeo_fi.cluster.process import in_task
from pangeo_fi.cluster.tasks import stream
from pangeo_fi.errors import InputError
from pangeo_fi.forecasters.reservoir import Reservoirs, input_weights, recurrent_weights
from pangeo_fi.settings import Settings

CUSTOM = "custom"
"""What stands for a DataArray in settings stored as text."""
WeightsSetting = Literal["area"] | SkipJsonSchema[pydantic.InstanceOf[xr.DataArray]] | None

_MOST_STATES = 2**28  # reservoirs × units × times: 2 GB, of which a task holds a few copies


class ESN(Settings):
    """The settings of an ensemble echo state network (Sect. 2.1 of Ries et al. 2025). Frozen: see `replace`."""

    target: str = "T050"
    """The variable to forecast."""
    inputs: tuple[str, ...] = ("TOTEXTTAU", "T050")
    """The variables to forecast it from. The target may be one of them."""
    modes: int = Field(20, ge=1)
    """EOFs for each variable."""
    eof_weights: WeightsSetting = "area"
    """The weights of the cells in the EOFs: "area", none, or a DataArray."""
    lead: int = Field(1, ge=1)
    """How many steps ahead to forecast (τ)."""
    lags: int = Field(3, ge=0)
    """How many earlier values of each score the network sees beside the latest (m)."""
    lag_step: int = Field(1, ge=1)
    """The steps between those values (τ*)."""
    hidden: int = Field(50, ge=1, le=5000)
    """Units in each reservoir."""
    reservoirs: int = Field(10, ge=1, le=1000)
    """Random reservoirs, whose forecasts are averaged (R)."""
    spectral_radius: float = Field(0.1, ge=0, le=1)
    """That of the recurrent weights (ν). A larger one gives a longer memory."""
    input_scale: float = Field(0.1, gt=0)
    """Input weights are uniform between minus and plus this."""
    input_density: float = Field(0.5, gt=0, le=1)
    """The share of input weights that are not zero."""
    reservoir_density: float = Field(0.5, gt=0, le=1)
    """The share of recurrent weights that are not zero."""
    ridge: float = Field(5.0, gt=0)
    """The penalty on the readout."""
    quadratic: bool = False
    """Give the readout the squares of the states too."""
    seed: Annotated[int, Field(ge=0)] = 0
    """Fixes the reservoirs, the surrogates and the permutations."""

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


def require_length(times: int, esn: ESN, block: int = 1, what: str = "The series") -> None:
    """Raise unless so many times are enough to fit the network and zero a block, and few enough to hold its states."""
    needed = max(esn.first + 2, esn.lead + block)
    if times < needed:
        raise InputError(
            f"{what} is too short: it has {times} times, and lead={esn.lead}, lags={esn.lags}, lag_step={esn.lag_step}"
            f"{f', block={block}' * (block > 1)} need at least {needed}. Add times, or lower those settings."
        )
    if times * esn.hidden * esn.reservoirs > _MOST_STATES:
        raise InputError(
            f"{esn.reservoirs} reservoirs of {esn.hidden} units over {times} times are more than the limit of "
            f"{_MOST_STATES:,} states. Use fewer, or a shorter period."
        )


@in_task
def draw(esn: ESN, scores: int, given: xr.Dataset | None = None) -> Reservoirs:
    """The reservoirs for so many input scores: drawn from the seed, or the `U` and `W` that are `given`."""
    columns = 1 + scores * (esn.lags + 1)
    if given is None:
        each = range(esn.reservoirs)
        u = np.stack(
            [input_weights(esn.seed, r, esn.hidden, columns, esn.input_scale, esn.input_density) for r in each]
        )
        step = 500 // esn.hidden + 1  # NumPy lets other threads run only while it works on over 500 eigenvalues
        batches = [each[start : start + step] for start in range(0, len(each), step)]
        w = np.concatenate(list(stream(functools.partial(_recurrent, esn), batches, CPU_COUNT)))
        return Reservoirs(u, w, esn.lags, esn.lag_step)
    try:
        u = given["U"].transpose("reservoir", "unit", "column").values.astype(float)
        w = given["W"].transpose("reservoir", "unit", "from_unit").values.astype(float)
    except KeyError, ValueError, TypeError, IndexError:
        raise InputError(
            "`reservoir` must be a Dataset with U(reservoir, unit, column) and W(reservoir, unit, from_unit)."
        ) from None
    if u.shape[2] != columns or w.shape[1] != w.shape[2]:
        raise InputError(
            f"The given reservoirs have U of shape {u.shape} and W of shape {w.shape}. W must be square, and {scores} "
            f"scores with {esn.lags} lags need {columns} columns in U."
        )
    return Reservoirs(u, w, esn.lags, esn.lag_step)


def _recurrent(esn: ESN, reservoirs: range) -> np.ndarray:
    return recurrent_weights(esn.seed, reservoirs, esn.hidden, esn.reservoir_density, esn.spectral_radius)


def as_text(esn: ESN, **more: Any) -> str:
    """The settings as JSON. Arrays and other objects are stored as "custom"."""
    return json.dumps({name: getattr(esn, name) for name in ESN.model_fields} | more, default=_plain)


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else CUSTOM


def from_text(text: str, weights: xr.DataArray | None = None) -> ESN:
    """The inverse of `as_text`. `weights` takes the place of custom `eof_weights`."""
    settings = {name: value for name, value in json.loads(text).items() if name in ESN.model_fields}
    return ESN.model_validate(settings | ({"eof_weights": weights} if settings["eof_weights"] == CUSTOM else {}))
