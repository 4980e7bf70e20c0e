"""Which runs a figure averages, and which it sets side by side."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import xarray as xr

from pangeo_fi.errors import InputError, unknown

Results = xr.Dataset | Mapping[str, xr.Dataset]

MOST = 8
_REPLICATES = re.compile(r".*(member|run|reali[sz]ation|ens|variant|source|model|number|file).*", re.IGNORECASE)


def compared(results: Results, variable: str, own: Iterable[str], by: str | None, hint: str) -> dict[str, xr.Dataset]:
    """Label → result, for each set of runs that gets a line or column of its own.

    A mapping is that already. A Dataset is split by its coordinate `by`; "auto" splits by whatever does not name
    members or models, such as eruption sizes or experiments. `own` are the dimensions of `variable` that are not runs.
    """
    split = {"": results} if isinstance(results, xr.Dataset) else results
    if not isinstance(split, Mapping) or not split:
        raise InputError(f"This figure needs a result, or a dict of results by label. {hint}")
    for result in split.values():
        require(result, variable, hint)
    if not isinstance(results, xr.Dataset) or by is None:
        return {str(label): result for label, result in split.items()}
    runs = set(results[variable].dims) - set(own)
    labels = {str(name): c for name, c in results.coords.items() if c.ndim == 1 and c.dims[0] in runs}
    if by != "auto" and by not in labels:
        raise unknown("run coordinate", by, labels)
    conditions = [name for name in labels if not _REPLICATES.fullmatch(name) and (name in runs or "experiment" in name)]
    sets = {"": results}
    for name in conditions if by == "auto" else [by]:
        values = list(dict.fromkeys(labels[name].values.tolist()))
        if by != "auto" or 1 < len(values) <= MOST // len(sets):
            sets = {
                f"{label}, {_named(name, value)}".removeprefix(", "): part.isel({part[name].dims[0]: chosen})
                for label, part in sets.items()
                for value in values
                if (chosen := np.flatnonzero(part[name].values == value)).size
            }
    return sets


def _named(name: str, value: object) -> str:
    return f"{name.replace('_', ' ')} {value:g}" if isinstance(value, int | float) else str(value)


def require(result: object, variable: str, hint: str) -> None:
    """Refuse what is not the result that a figure draws."""
    if not isinstance(result, xr.Dataset) or variable not in result:
        found = f"has {list(result.data_vars)}" if isinstance(result, xr.Dataset) else f"is a {type(result).__name__}"
        raise InputError(f"This figure needs a Dataset with {variable!r}, but what it was given {found}. {hint}")


def chosen(kind: str, names: Iterable[object], wanted: str | Sequence[str] | None) -> list[str]:
    """`wanted`, checked against `names`, or else each of `names` once."""
    present = list(dict.fromkeys(map(str, names)))
    wanted = [wanted] if isinstance(wanted, str) else list(wanted or present)
    for name in wanted:
        if name not in present:
            raise unknown(kind, name, present)
    return wanted
