"""The forecasters that a search compares: every combination of some values of their settings."""

import itertools
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import xarray as xr

from pangeo_fi.errors import InputError, unknown
from pangeo_fi.forecasters.base import Forecaster
from pangeo_fi.forecasters.stored import KINDS, as_text, from_settings, settings_of

_MOST_SETTINGS = 10_000

type Grid = Mapping[str, Sequence[Any]]


def combinations(base: Forecaster, grid: Grid) -> list[Forecaster]:
    """The distinct forecasters of a grid, each checked. Each kind takes those of the grid's settings that it has."""
    if not isinstance(grid, Mapping) or not grid:
        raise InputError('The grid is empty. Give values for one setting or more, such as {"ridge": [0.5, 5]}.')
    for name, values in grid.items():
        if isinstance(values, str | Mapping) or not hasattr(values, "__len__") or not len(values):
            raise InputError(f"The grid is empty or not a list for {name!r}: {values!r}. Give one value or more.")
    if (total := math.prod(map(len, grid.values()))) > _MOST_SETTINGS:
        raise InputError(f"The grid has {total:,} settings, and the limit is {_MOST_SETTINGS:,}. Search it in stages.")

    kinds = [_starting_settings(base, given) for given in grid.get("forecaster", [base])]
    searched = {name: values for name, values in grid.items() if name != "forecaster"}
    allowed = {"forecaster"}.union(*(KINDS[kind["forecaster"]].model_fields for kind in kinds)) - {"target"}
    for name in searched:
        if name not in allowed:
            raise unknown("setting to tune", name, allowed)

    distinct = {}
    for kind, *values in itertools.product(kinds, *searched.values()):
        candidate = from_settings(kind | dict(zip(searched, values, strict=True)))
        if isinstance(candidate.eof_weights, xr.DataArray) and candidate.eof_weights is not base.eof_weights:
            raise InputError("A grid takes 'area' or None for `eof_weights`. Put an array in the forecaster itself.")
        distinct[identity(candidate)] = candidate
    return list(distinct.values())


def _starting_settings(base: Forecaster, given: Forecaster | str) -> dict[str, Any]:
    """Those of a forecaster, or of a kind by its name with what it shares with `base`."""
    if isinstance(given, Forecaster):
        if given.target != base.target:
            raise InputError(f"Forecasters are compared on one target, not on {base.target} and {given.target}.")
        return settings_of(given)
    if not isinstance(given, str) or given not in KINDS:
        raise unknown("forecaster", given, KINDS)
    if given == base.kind:
        return settings_of(base)
    return {"forecaster": given} | {name: getattr(base, name) for name in Forecaster.model_fields}


def identity(forecaster: Forecaster, **overruled: Any) -> tuple[str, str]:
    """What tells two forecasters apart. An estimator may hold functions, which only its repr shows."""
    return as_text(forecaster, **overruled), repr(getattr(forecaster, "estimator", None))


def differences(
    base: Forecaster, candidates: Sequence[Forecaster], grid: Grid
) -> tuple[dict[str, list[Any]], dict[str, Any]]:
    """How the candidates differ from `base`, as plain data.

    Returns:
        For each setting that was searched or that varies, its value in each candidate, or None where it has no such
        setting. Then the settings that `base` lacks, and on which all candidates that have them agree.
    """
    usual = json.loads(as_text(base))
    each = [json.loads(as_text(candidate)) for candidate in candidates]
    varied, added = {}, {}
    for name in dict.fromkeys([*grid, *itertools.chain.from_iterable(each)]):
        values = [settings[name] for settings in [usual, *each] if name in settings]
        if name in grid or any(value != values[0] for value in values):
            varied[name] = [settings.get(name) for settings in each]
        elif name not in usual:
            added[name] = values[0]
    return varied, added
