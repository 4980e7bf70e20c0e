"""Observed records that a network has dated, as one array that the figures and the summary can go through."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from pangeo_fi.years.emergence import predicted_years_of
from pangeo_fi.years.pooling.labels import unlabelled

Observations = xr.DataArray | Mapping[str, xr.DataArray]
"""A result of `predict_years`, or several by name."""


def as_records(observations: Observations) -> xr.DataArray:
    """The predicted years over `(record, year)`. Each run that has any data is a record, with a name of its own."""
    results = {"": observations} if isinstance(observations, xr.DataArray | xr.Dataset) else observations
    records = {}
    attrs: dict[str, Any] = {}
    aligned = []
    for title, result in results.items():
        predicted = predicted_years_of(result)
        axes, values = unlabelled(predicted)
        for run_name, run in zip(axes.names(), values, strict=True):
            name = title if title and len(values) == 1 else f"{title} {run_name}".strip()
            if np.isfinite(run).any():
                records[name or "observations"] = xr.DataArray(run, {"year": axes.years})
        attrs |= predicted.attrs
        if "aligned" in predicted.attrs:
            aligned.append(predicted.attrs["aligned"])
    if aligned:
        attrs["aligned"] = "; ".join(aligned)
    joined = xr.concat(list(records.values()), "record", join="outer")
    return joined.assign_coords(record=np.array(list(records), object)).assign_attrs(attrs).rename("predicted_year")
