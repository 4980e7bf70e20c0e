"""The kinds of value that a study file holds, as people type them."""

import datetime
from typing import Annotated, Any

import numpy as np
import pydantic
import xarray as xr

from pangeo_fi.data.cf import times
from pangeo_fi.data.storage import locations
from pangeo_fi.errors import InputError, unknown

Label = str | int | float
Choice = dict[str, Label | list[Label]]
"""Labels along run dimensions, as `xarray.Dataset.sel` takes them."""


def _date(given: Any) -> Any:
    if isinstance(given, float):
        raise ValueError(f'Write the date in quotes, as "1991-06". Found the number {given}.')
    text = str(given).strip() if isinstance(given, str | int | datetime.date) else given
    if isinstance(text, str):
        times.within(np.array([2000]), (text, None))  # raises if it is no date
    return text


def listed(given: Any) -> list[Any]:
    """Where a list is expected, one value may stand alone."""
    return given if isinstance(given, list) else [given]


def place(given: str, info: pydantic.ValidationInfo) -> str:
    """The absolute location of a path or URL as it was typed."""
    if not given.strip():
        raise ValueError("The path is empty.")
    if not given.isprintable():
        raise ValueError("In double quotes a backslash starts an escape. Write the path with / or in single quotes.")
    if locations.protocol(given) == "file":
        given = given.replace("\\", "/")
    return locations.absolute(given.strip(), (info.context or {}).get("folder"))


Date = Annotated[str, pydantic.BeforeValidator(_date)]
Place = Annotated[str, pydantic.AfterValidator(place)]
"""A path, which starts from the folder of the study file, or a URL."""


def chosen(ds: xr.Dataset, choice: Choice) -> xr.Dataset:
    """The runs of `ds` that have the given labels. One label drops its dimension, and a list keeps it."""
    for name, wanted in choice.items():
        along = [str(key) for key in (*ds.coords, *ds.dims) if ds[key].ndim == 1 and key != "time"]
        if name not in along:
            raise unknown("dimension", name, along)
        present = ds[name].values.tolist()
        positions = []
        for label in listed(wanted):
            found = [position for position, own in enumerate(present) if label == own or str(label) == str(own)]
            if not found:
                raise unknown(name, label, present)
            positions += found
        if not positions:
            raise InputError(f"The list of labels for {name!r} is empty.")
        keeps_dim = isinstance(wanted, list) or len(positions) > 1
        ds = ds.isel({ds[name].dims[0]: positions if keeps_dim else positions[0]})
    return ds
