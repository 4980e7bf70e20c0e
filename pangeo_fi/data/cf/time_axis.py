"""Finding and decoding the time axis of a file, and working out which period each record stands for."""

import re
from collections.abc import Mapping
from typing import Any, Literal

import cftime
import numpy as np
import xarray as xr

from pangeo_fi.data.cf import times
from pangeo_fi.data.cf.values import now, unpacked_now
from pangeo_fi.data.grid.axes import cf_says
from pangeo_fi.errors import InputError

Stamps = Literal["inside", "end"] | None
_END_STAMPING = re.compile(r"\b(CAM|EAM|CLM\d*|ELM|E3SM Atmosphere Model)\b")


def time_name(variables: Mapping[Any, xr.Variable], dims: tuple[Any, ...]) -> str | None:
    """The variable that holds the times of a field with these dimensions. It may be a scalar."""
    along = [name for name, v in variables.items() if v.ndim == 1 and v.dims[0] in dims and _is_time(name, v)]
    scalars = [name for name in ("valid_time", "time") if name in variables and not variables[name].ndim]
    return min(along, key=lambda name: (name not in dims, name != "time"), default=scalars[0] if scalars else None)


def _is_time(name: str, variable: xr.Variable) -> bool:
    dated = variable.dtype.kind == "M" or " since " in str(variable.attrs.get("units"))
    if name != variable.dims[0]:
        return name.lower() == "time" and dated
    return (
        cf_says(variable, "T")
        or name.lower() in ("time", "year")
        or dated
        or (variable.size > 0 and _holds_dates(variable))
    )


def _holds_dates(variable: xr.Variable) -> bool:
    return variable.dtype.kind == "O" and isinstance(now(variable).flat[0], cftime.datetime)


def read_time(
    ds: xr.Dataset, name: str, source: str, time_units: str | None = None, stamps: Stamps = None
) -> tuple[np.ndarray, np.ndarray]:
    """The start of each record's period, and which records are periods at all (a model's initial state is not)."""
    time = ds.variables[name]
    whole = np.ones(time.size, bool)
    units = time_units or time.attrs.get("units", "")
    if not time.size:
        raise InputError(f"{source} holds no times. It may have been left unfinished; leave it out.")
    if time.dtype.kind in "iuf" and " since " not in units and (name.lower() == "year" or units in ("year", "years")):
        return times.from_years(unpacked_now(time), source), whole
    calendar = str(time.attrs.get("calendar", "standard")).lower().removesuffix("s")
    elapsed, calendar = _seconds(time, units, calendar, source)
    step: times.Frequency | None = None
    bounds = _bounds(ds, time, elapsed, units, calendar, source)
    if bounds is not None and np.median(lengths := np.diff(bounds)[:, 0] / times.DAY) > 0:
        whole, typical = lengths > 0, np.median(lengths)
        elapsed = bounds[whole, 0] if typical < 27 else bounds[whole].sum(axis=1) // 2
        step = "month" if 27 <= typical <= 31 else "year" if 330 <= typical <= 366 and time.size == 1 else None
    decoded = times.from_seconds(elapsed, calendar)
    if bounds is None and _stamped_at_end(ds, time, decoded, elapsed, source, stamps):
        elapsed = elapsed - times.DAY
        decoded = times.from_seconds(elapsed, calendar)
    if step is None and np.ptp(elapsed):
        step = times.frequency(decoded)
    # A lone stamp with no bounds has no known period until it is joined to others.
    return decoded if step is None else times.period_starts(decoded, step, calendar), whole


def _seconds(variable: xr.Variable, units: str, calendar: str, source: str) -> tuple[np.ndarray, str]:
    """Seconds since 1970, and their calendar."""
    if variable.dtype.kind == "M" or _holds_dates(variable):
        dates = now(variable).ravel()
        if dates.dtype.kind == "O" or not np.isnat(dates).any():
            return times.seconds(dates), times.calendar(dates)
    elif variable.dtype.kind in "iuf":
        try:
            origin, one = cftime.num2date([0, 1], units.replace("nanosec", "microsec"), calendar)
        except Exception as error:
            raise InputError(
                f"Cannot decode the times in {source}: their units are {units!r} and their calendar is "
                f"{variable.attrs.get('calendar', 'not given')!r} ({error}). If you know the right units, give them as "
                'in time_units="days since 1850-01-01".'
            ) from None
        unit = (one - origin).total_seconds() / (1000 if "nanosec" in units else 1)
        elapsed = times.seconds([origin])[0] + np.rint(now(variable).ravel().astype(float) * unit)
        if (np.abs(elapsed) < 1e13).all():
            return elapsed.astype(np.int64), origin.calendar
    raise InputError(
        f"Some of the times in {source} are missing or are not dates (the first is {now(variable).flat[0]}). The file "
        "may have been left unfinished."
    )


def _bounds(
    ds: xr.Dataset, time: xr.Variable, elapsed: np.ndarray, units: str, calendar: str, source: str
) -> np.ndarray | None:
    """The (record, 2) bounds in seconds, unless they are absent, unfilled or left over from before an edit of time."""
    names = (time.attrs.get("bounds"), time.encoding.get("bounds"), "time_bnds", "time_bounds", "time_bound")
    name = next((name for name in names if name in ds.variables and ds.variables[name].size == 2 * time.size), None)
    if name is None:
        return None
    variable = ds.variables[name].transpose(*time.dims, ..., missing_dims="ignore")
    own = str(variable.attrs.get("units"))
    try:
        found = _seconds(
            variable, own if " since " in own else units or time.encoding.get("units", ""), calendar, source
        )
    except InputError:
        return None
    bounds = np.sort(found[0].reshape(-1, 2))
    slack = 16 * times.DAY  # means of means have bounds that run from the middle of one month to that of another
    return bounds if ((bounds[:, 0] - slack <= elapsed) & (elapsed <= bounds[:, 1] + slack)).all() else None


def _stamped_at_end(
    ds: xr.Dataset, time: xr.Variable, decoded: np.ndarray, elapsed: np.ndarray, source: str, stamps: Stamps
) -> bool:
    """Whether records with no bounds are stamped with the first instant of the next period."""
    if stamps is not None:
        return stamps == "end"
    lost_bounds = "bounds" in time.attrs and _END_STAMPING.search(str(ds.attrs.get("source")))
    if lost_bounds and not (elapsed % times.DAY).any() and (times.days(decoded) == 1).all():
        raise InputError(
            f"{source} is CESM or E3SM output that has lost its time bounds ({time.attrs['bounds']}), so "
            f"{times.label(decoded[0], np.timedelta64(1, 'D'))} may stand for that month or the one before. Give "
            'stamps="end" if the times are as the model wrote them, or stamps="inside" if they have been corrected.'
        )
    return False
