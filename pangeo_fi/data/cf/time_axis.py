"""Finding the time axis of a file, and working out which period each record stands for."""

import re
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import xarray as xr

from pangeo_fi.data.cf import dates, times
from pangeo_fi.data.cf.time_units import YEARS, calendar_of, holds_dates, holds_years, to_seconds
from pangeo_fi.data.cf.values import read_coordinate, read_now
from pangeo_fi.data.grid.axes import cf_says
from pangeo_fi.errors import InputError

Stamps = Literal["inside", "end"] | None

_END_STAMPING_MODELS = re.compile(r"\b(CAM|EAM|CLM\d*|ELM|E3SM Atmosphere Model)\b")
_USUAL_BOUNDS = ("time_bnds", "time_bounds", "time_bound")
_AUXILIARY_NAMES = ("valid_time", "time", "times", "xtime", "date")  # `Times` is WRF's, and `xtime` MPAS's
_SECONDS_IN = {"days": times.DAY, "hours": 3600, "minutes": 60, "seconds": 1}


def time_name(variables: Mapping[Any, xr.Variable], dims: tuple[Any, ...]) -> str | None:
    """The variable that holds the times of a field with these dimensions. It may be a scalar."""

    def preference(name: str) -> tuple[bool, ...]:
        # In data from GRIB, `time` is when the forecast began, and `valid_time` is the time that it is for.
        variable = variables[name]
        return (
            name == "valid_time",
            not _is_forecast_start(variable),
            _is_dated(variable),
            name in dims,
            name.lower() in ("time", "times"),
        )

    along = [name for name, v in variables.items() if v.ndim == 1 and v.dims[0] in dims and _is_time(name, v)]
    scalars = [name for name in ("valid_time", "time") if name in variables and not variables[name].ndim]
    return max(along or scalars, key=preference, default=None)


def _is_time(name: str, variable: xr.Variable) -> bool:
    """Whether a variable along one dimension may hold its times."""
    if name != variable.dims[0]:
        if name.lower() in ("year", "date") and _counts_years_or_dates(variable):
            return True
        is_named = name.lower() in _AUXILIARY_NAMES or variable.attrs.get("standard_name") == "time"
        return is_named and _is_dated(variable)
    if name.lower() in ("time", "date", "dates") or YEARS.fullmatch(name) or cf_says(variable, "T"):
        return True
    if _is_dated(variable):
        return True
    units = str(variable.attrs.get("units", ""))
    may_be_time = YEARS.fullmatch(units) or (not units and name.lower() in ("t", "month", "yyyymm", "yyyymmdd"))
    return bool(may_be_time) and _counts_years_or_dates(variable)


def _counts_years_or_dates(variable: xr.Variable) -> bool:
    """Whether the values rise, and are large enough for years. Leads, ages and months of the year are smaller."""
    if variable.dtype.kind not in "iuf" or not variable.size:
        return False
    numbers = read_coordinate(variable)
    return bool(numbers[0] >= 1000 and (np.diff(numbers) > 0).all())


def _is_dated(variable: xr.Variable) -> bool:
    """Whether the values are dates on their own evidence: decoded, counted from a date, or written out."""
    units = str(variable.attrs.get("units", "")).lower()
    if " since " in units or "yyyy" in units or holds_dates(variable):
        return True
    if variable.dtype.kind not in "SUOT" or not variable.size:
        return False
    first = read_now(variable).flat[0]
    text = first.decode(errors="replace") if isinstance(first, bytes) else str(first)
    return bool(re.match(r"\d{4}-(0[1-9]|1[0-2])(-\d\d|$)", text))


def _is_forecast_start(variable: xr.Variable) -> bool:
    return variable.attrs.get("standard_name") == "forecast_reference_time"


def read_time(
    ds: xr.Dataset, name: str, source: str, time_units: str | None = None, stamps: Stamps = None
) -> tuple[np.ndarray, np.ndarray]:
    """The start of each record's period, and which records are periods at all (a model's initial state is not)."""
    time = ds.variables[name]
    is_period = np.ones(time.size, bool)
    units = str(time_units or time.attrs.get("units", ""))
    if not time.size:
        raise InputError(f"{source} holds no times. It may have been left unfinished; leave it out.")
    if holds_years(name, time, units):
        return dates.from_years(read_coordinate(time).ravel(), source), is_period

    elapsed, calendar = to_seconds(time, units, calendar_of(time), source)
    bounds = _bounds(ds, time, elapsed, units, calendar, source)
    step: times.Frequency | None = None
    if bounds is None:
        if _is_forecast_start(time):
            elapsed = elapsed + _forecast_lead(ds, time, source)
        if stamps is None:
            _require_stamps_inside(ds, time, elapsed, calendar, source)
        if stamps == "end":
            elapsed = elapsed - _into_period_before(elapsed)
    elif (typical_days := np.median(np.diff(bounds)) / times.DAY) > 0:
        is_period = bounds[:, 1] > bounds[:, 0]
        elapsed = _inside_bounds(elapsed[is_period], bounds[is_period])
        if 27 <= typical_days <= 31:
            step = "month"
        elif 330 <= typical_days <= 366 and time.size == 1:
            step = "year"

    decoded = times.from_seconds(elapsed, calendar)
    if step is None and np.ptp(elapsed) == 0:
        return decoded, is_period  # a lone stamp has no known period until it is joined to others
    step = times.frequency(decoded) if step is None else step
    return times.period_starts(decoded, step, calendar), is_period


def _bounds(
    ds: xr.Dataset, time: xr.Variable, elapsed: np.ndarray, units: str, calendar: str, source: str
) -> np.ndarray | None:
    """The (record, 2) bounds in seconds, unless they are absent, unfilled or left over from before an edit of time."""
    names = (time.attrs.get("bounds"), time.encoding.get("bounds"), *_USUAL_BOUNDS)
    found = [ds.variables[name] for name in names if name in ds.variables and ds.variables[name].size == 2 * time.size]
    if not found:
        return None
    variable = found[0].transpose(*time.dims, ..., missing_dims="ignore")
    own_units = str(variable.attrs.get("units"))
    if " since " not in own_units:
        own_units = units or time.encoding.get("units", "")
    try:
        edges, _ = to_seconds(variable, own_units, calendar, source)
    except InputError:
        return None
    bounds = np.sort(edges.reshape(-1, 2))
    slack = 16 * times.DAY  # means of means have bounds that run from the middle of one month to that of another
    encloses = (bounds[:, 0] - slack <= elapsed) & (elapsed <= bounds[:, 1] + slack)
    return bounds if encloses.all() else None


def _inside_bounds(elapsed: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """An instant in each record's period: the middle of a month or more, and the start of anything shorter.

    Tools that guess bounds put them halfway between the stamps. Those say nothing new, so the stamps are kept.
    """
    start, end = bounds.T
    middle = (start + end) // 2
    length = int(np.median(end - start))
    is_centred = np.median(np.abs(elapsed - middle)) <= length / 4
    if length >= 27 * times.DAY:
        return elapsed if is_centred else middle
    starts_on_the_clock = not (start % min(length, times.DAY)).any()
    return elapsed if is_centred and not starts_on_the_clock else start


def _into_period_before(elapsed: np.ndarray) -> int:
    """Seconds back from a stamp at the end of a period: to its start or, for a month or more, to its last day."""
    steps = times.steps_between(elapsed)
    if not steps.size:
        return 1
    return int(steps.min()) if steps.min() < 27 * times.DAY else times.DAY


def _lead(ds: xr.Dataset) -> xr.Variable | None:
    """The variable that says how long after its start each forecast is for."""
    for name, variable in ds.variables.items():
        if name in ("step", "forecastMonth") or variable.attrs.get("standard_name") == "forecast_period":
            return variable
    return None


def _lead_seconds(lead: xr.Variable) -> np.ndarray:
    """NaN in units that are not of a fixed length."""
    if lead.dtype.kind == "m":
        return read_now(lead).ravel() / np.timedelta64(1, "s")
    return read_coordinate(lead).ravel() * _SECONDS_IN.get(str(lead.attrs.get("units")), np.nan)


def _forecast_lead(ds: xr.Dataset, start: xr.Variable, source: str) -> np.ndarray | int:
    """Seconds from the start of each forecast to the time that it is for."""
    if (lead := _lead(ds)) is None:
        return 0
    seconds = _lead_seconds(lead)
    if (lead.size > 1 and lead.dims != start.dims) or np.isnan(seconds).any():
        raise InputError(
            f"The times in {source} are the starts of forecasts, with no single time that each is for. Select one "
            "step with xarray, keep a coordinate `valid_time`, and pass the Dataset to `open_fields`."
        )
    return np.rint(seconds).astype(np.int64)


def _require_stamps_inside(ds: xr.Dataset, time: xr.Variable, elapsed: np.ndarray, calendar: str, source: str) -> None:
    """Raise for the kinds of file with no bounds whose monthly means may be stamped with the next month's start."""
    lead = _lead(ds) if "valid_time" in ds.variables else None
    if "bounds" in time.attrs and _END_STAMPING_MODELS.search(str(ds.attrs.get("source"))):
        kind = f"CESM or E3SM output that has lost its time bounds ({time.attrs['bounds']})"
    elif "CCM History" in str(ds.attrs.get("source")):
        kind = "output of CAM's forerunner CCM, with no time bounds"
    elif lead is not None and _lead_seconds(lead).min() >= 28 * times.DAY:
        kind = "a forecast for a month or more ahead, with no time bounds"
    else:
        return
    decoded = times.from_seconds(elapsed, calendar)
    if not (elapsed % times.DAY).any() and (times.days(decoded) == 1).all():
        raise InputError(
            f"{source} is {kind}, so {times.label(decoded[0], np.timedelta64(1, 'D'))} may stand for that month or the "
            'one before. Give stamps="end" if the times are as the model wrote them, or stamps="inside" if they have '
            "been corrected."
        )
