"""The settings of a forecaster as JSON, which is how results record them."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from pangeo_fi.errors import unknown
from pangeo_fi.forecasters.base import Forecaster
from pangeo_fi.forecasters.esn import ESN
from pangeo_fi.forecasters.estimators import CUSTOM, describe
from pangeo_fi.forecasters.linear import Linear
from pangeo_fi.forecasters.regressor import Regressor

KINDS: dict[str, type[Forecaster]] = {own.kind: own for own in (ESN, Linear, Regressor)}


def settings_of(forecaster: Forecaster) -> dict[str, Any]:
    """Its settings, and its kind under "forecaster"."""
    return {"forecaster": forecaster.kind, **dict(forecaster)}


def from_settings(settings: Mapping[str, Any]) -> Forecaster:
    """The inverse of `settings_of`. Settings that this kind lacks are passed over, and the default kind is the ESN."""
    kind = settings.get("forecaster", ESN.kind)
    if kind not in KINDS:
        raise unknown("forecaster", kind, KINDS)
    own_class = KINDS[kind]
    return own_class.model_validate({name: settings[name] for name in own_class.model_fields if name in settings})


def as_text(forecaster: Forecaster, **more: Any) -> str:
    """The settings and `more` as JSON. An estimator is described, and arrays and other objects become "custom"."""
    return json.dumps(settings_of(forecaster) | more, default=_plain)


def from_text(text: str, weights: Any = None, estimator: Any = None) -> Forecaster:
    """The inverse of `as_text`. `weights` and `estimator` stand in for those that text cannot hold."""
    settings = json.loads(text)
    if settings["eof_weights"] == CUSTOM:
        settings["eof_weights"] = weights
    if estimator is not None:
        settings["estimator"] = estimator
    return from_settings(settings)


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return describe(value) if hasattr(value, "get_params") else CUSTOM
