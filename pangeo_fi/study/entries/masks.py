"""Regions that a study gives as the path of a file with a mask."""

from typing import Any

import pangeo_fi as pfi
from pangeo_fi.data.storage.redaction import redact
from pangeo_fi.errors import InputError

_SUFFIXES = (".nc", ".nc4", ".zarr")


def is_mask_file(given: Any) -> bool:
    """Whether a setting of regions is a path or a URL, and not the name of a set such as "ar6.land"."""
    return isinstance(given, str) and ("://" in given or given.lower().rstrip("/").endswith(_SUFFIXES))


def read_mask(given: Any) -> Any:
    """The mask in a file. Regions in any other form stay as they are."""
    if not is_mask_file(given):
        return given
    ds = pfi.open_fields(given)
    if len(ds.data_vars) != 1 or "time" in ds.dims:
        variables = ", ".join(map(str, ds))
        raise InputError(f"A file of regions holds one mask and no times, but {redact(given)} has {variables}.")
    return next(iter(ds.values())).compute()
