"""scikit-learn estimators as plain data, such as ``{"class": "Ridge", "alpha": 2}``, for studies and stored results.

Those come from other people, so a name is only ever looked up among scikit-learn's own estimators and kernels. Nothing
that a file names is imported or unpickled.
"""

import functools
import importlib.util
import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from pangeo_fi.errors import InputError, unknown

CUSTOM = "custom"
"""What stands for an object that has no plain form, such as an array of weights or a function."""


def require_scikit_learn() -> None:
    if importlib.util.find_spec("sklearn") is None:
        raise InputError("A `Regressor` needs scikit-learn: pip install 'pangeo-fi[sklearn]'.")


def describe(value: Any) -> Any:
    """An estimator's class and the parameters that are not at their defaults, as data that JSON can hold."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple | range):
        return [describe(item) for item in value]
    if isinstance(value, Mapping):
        return {str(name): describe(item) for name, item in value.items()}
    if isinstance(value, type) or not hasattr(value, "get_params"):
        return {"class": CUSTOM}

    own_class = type(value)
    is_known = _classes().get(own_class.__name__) is own_class
    description = {"class": own_class.__name__ if is_known else f"{own_class.__module__}.{own_class.__name__}"}
    defaults = {name: repr(parameter.default) for name, parameter in inspect.signature(own_class).parameters.items()}
    for name, parameter in value.get_params(deep=False).items():
        if repr(parameter) != defaults.get(name):
            description[name] = describe(parameter)
    return description


def build(description: str | Mapping[str, Any]) -> Any:
    """The inverse of `describe`. A name alone gives that estimator with its defaults."""
    parameters = {"class": description} if isinstance(description, str) else dict(description)
    name = parameters.pop("class", None)
    if not isinstance(name, str):
        raise InputError('An estimator needs a `class`, such as {class = "Ridge", alpha = 2}.')
    if name == CUSTOM or "." in name:
        raise InputError(
            f"{name!r} is not a name of one of scikit-learn's own estimators, such as 'Ridge', and no other is built "
            "from text. In Python, pass the object itself as `estimator=`."
        )
    if name not in _classes():
        raise unknown("scikit-learn estimator", name, _classes())

    own_class = _classes()[name]
    accepted = inspect.signature(own_class).parameters
    for parameter in parameters:
        if parameter not in accepted:
            raise unknown(f"parameter of {name}", parameter, accepted)
    try:
        return own_class(**_built_parameters(parameters))
    except TypeError as error:
        raise InputError(str(error)) from None


def _built_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    for name in parameters:
        if name.rpartition("__")[2] == "memory":
            raise InputError(f"`{name}` is not taken from text, since scikit-learn would load pickles from there.")
    return {name: _built(value) for name, value in parameters.items()}


def _built(value: Any) -> Any:
    if isinstance(value, Mapping):
        return build(value) if "class" in value else _built_parameters(value)
    if not isinstance(value, list):
        return value
    # Text has only lists. scikit-learn wants tuples, except around other sequences, such as a pipeline's steps.
    items = [_built(item) for item in value]
    return items if any(isinstance(item, list | tuple) for item in items) else tuple(items)


@functools.cache
def _classes() -> dict[str, type]:
    from sklearn.gaussian_process import kernels
    from sklearn.utils import all_estimators

    classes = inspect.getmembers(kernels, inspect.isclass)
    return dict(all_estimators()) | {name: own for name, own in classes if issubclass(own, kernels.Kernel)}
