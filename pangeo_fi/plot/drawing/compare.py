"""Which runs a figure averages, and which it sets side by side. Leads are never averaged."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
import xarray as xr

from pangeo_fi.errors import InputError, unknown

Results = xr.Dataset | Mapping[str, xr.Dataset]

MOST_COMPARED = 8
"""More sets of runs than this are averaged, unless the user asks for them."""
_MEMBERS_OR_MODELS = re.compile(r"member|run|reali[sz]ation|ens|variant|source|model|number|file", re.IGNORECASE)


def compared(results: Results, variable: str, own: Collection[str], by: str | None, hint: str) -> dict[str, xr.Dataset]:
    """Label → result, for each set of runs that gets a line or column of its own.

    Args:
        results: One result, or a dict of results by label, which are such sets already.
        variable: What the figure draws.
        own: The dimensions of `variable` that are not runs.
        by: The coordinate to split one result by. "auto" takes whatever does not name members or models, such as
            eruption sizes or experiments. Leads are split in any case, unless they are among `own`.
        hint: What to tell a user who passed something else.
    """
    given = {"": results} if isinstance(results, xr.Dataset) else results
    if not isinstance(given, Mapping) or not given:
        raise InputError(f"This figure needs a result, or a dict of results by label. {hint}")
    for result in given.values():
        require(result, variable, hint)

    sets = {str(label): result for label, result in given.items()}
    if isinstance(results, xr.Dataset) and by is not None:
        coords = _run_coords(results, variable, own)
        if by == "auto":
            for name, coord in coords.items():
                if _is_condition(coord) and 1 < len(set(coord.values.tolist())) <= MOST_COMPARED // len(sets):
                    sets = _split(sets, name)
        elif by not in coords:
            raise unknown("run coordinate", by, coords)
        elif by != "lead":
            sets = _split(sets, by)
    return sets if "lead" in own else _split(sets, "lead")


def _run_coords(result: xr.Dataset, variable: str, own: Iterable[str]) -> dict[str, xr.DataArray]:
    runs = set(result[variable].dims) - set(own)
    return {str(name): coord for name, coord in result.coords.items() if coord.ndim == 1 and coord.dims[0] in runs}


def _is_condition(coord: xr.DataArray) -> bool:
    """Whether a run coordinate tells experiments apart, as opposed to repeats of one."""
    name = str(coord.name)
    if name == "lead" or _MEMBERS_OR_MODELS.search(name):
        return False
    return name in coord.dims or "experiment" in name


def _split(sets: dict[str, xr.Dataset], name: str) -> dict[str, xr.Dataset]:
    """Each set, in one part for each value of the coordinate `name`."""
    parts = {}
    for label, result in sets.items():
        if name not in result.coords or not result[name].ndim:
            parts[label] = result
            continue
        coord = result[name]
        for value in dict.fromkeys(coord.values.tolist()):
            own = f"{name.replace('_', ' ')} {value:g}" if isinstance(value, int | float) else str(value)
            parts[f"{label}, {own}" if label else own] = result.isel({coord.dims[0]: coord.values == value})
    return parts


def shortest_lead(result: xr.Dataset) -> xr.Dataset:
    """For a figure that has room for one lead. That lead stays as a dimension, so that the figure names it."""
    if not isinstance(result, xr.Dataset) or "lead" not in result.dims:
        return result
    return result.isel(lead=[np.argmin(result["lead"].values)])


def at_lead(result: xr.Dataset) -> str:
    """The end of a label, such as " at lead 3", for a result at one of several leads."""
    if "lead" in result.coords and result["lead"].size == 1:
        return f" at lead {result['lead'].item()}"
    return ""


def require(result: object, variable: str, hint: str) -> None:
    """Refuse what is not the result that a figure draws."""
    if not isinstance(result, xr.Dataset):
        found = f"is a {type(result).__name__}"
    elif variable not in result:
        found = f"has {list(result.data_vars)}"
    else:
        return
    raise InputError(f"This figure needs a Dataset with {variable!r}, but what it was given {found}. {hint}")


def chosen(kind: str, names: Iterable[object], wanted: str | Sequence[str] | None) -> list[str]:
    """`wanted`, checked against `names`, or else each of `names` once."""
    present = list(dict.fromkeys(map(str, names)))
    wanted = [wanted] if isinstance(wanted, str) else list(wanted or present)
    for name in wanted:
        if name not in present:
            raise unknown(kind, name, present)
    return wanted
