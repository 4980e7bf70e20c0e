"""A time axis for any calendar, events on it, and the mean and spread of runs along it."""

import datetime
import re
from collections.abc import Iterable, Sequence
from typing import Any

import cftime
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import Locator

from pangeo_fi.errors import InputError
from pangeo_fi.plot.drawing.style import GREY, AxesLike, RoundTicks, panels

Event = str | float | datetime.date | cftime.datetime | np.datetime64
Events = Event | Sequence[Event] | None

_DATE = re.compile(r"(\d+)(?:-(0?[1-9]|1[0-2])(?:-(0?[1-9]|[12]\d|3[01]))?)?(?:[T ].*)?")
_YEARS_LABELLED_BY_MONTH = 2.5


class Timeline:
    """Places times on an axis of plain numbers, so that runs on different calendars can share it.

    The numbers are decimal years. They are days where the steps are shorter than a month and the years mean little:
    in an idealised run, or one of under two years. Times that are numbers already stay as they are.
    """

    def __init__(self, time: xr.DataArray) -> None:
        stamps = _stamps(time)
        self.dated = not isinstance(stamps[0], int | float)
        self.calendar = time.dt.calendar if self.dated else ""
        self.origin = None
        self.label = "Year" if self.dated or time.name == "year" else "Time"
        if self.dated and len(stamps) > 1 and (stamps[1] - stamps[0]).days < 27:
            first = stamps[0]
            if first.year < 1000 or (stamps[-1] - first).days < 730:
                self.origin = cftime.datetime(first.year, 1, 1, calendar=self.calendar)
                self.label = f"Days since {first.year:04}-01-01"

    def __call__(self, time: xr.DataArray) -> np.ndarray:
        """The place of each time on the axis."""
        return np.array([self.place(stamp) for stamp in _stamps(time)], float)

    def place(self, when: Any) -> float:
        """The place of a stamp, or of a date such as "1991-06". A number is a place already."""
        if isinstance(when, int | float | np.number):
            return float(when)
        year, month, day = _year_month_day(when)
        days = day - 1 + getattr(when, "hour", 0) / 24 + getattr(when, "minute", 0) / 1440
        if self.origin is not None:
            return (cftime.datetime(year, month, 1, calendar=self.calendar) - self.origin).days + days
        month_length = 30 if self.calendar == "360_day" else 31
        return year + (month - 1 + days / month_length) / 12

    def finish(self, axes: np.ndarray, event: Events = None) -> dict[str, Any]:
        """Give a grid of panels one range, label the lowest, and mark the events. Returns the entry for a legend."""
        drawn = np.array([ax.dataLim.intervalx for ax in axes.flat])
        drawn = drawn[np.isfinite(drawn)]
        start, end = drawn.min(), drawn.max()
        by_month = self.dated and self.origin is None and end - start < _YEARS_LABELLED_BY_MONTH

        # An event just before the first forecast is shown; one far outside the data would squeeze them.
        reach = 0.1 * (end - start)
        places = [place for place in map(self.place, _listed(event)) if start - reach <= place <= end + reach]
        for place in places:
            start, end = min(start, place - reach / 8), max(end, place + reach / 8)

        entries = {}
        for ax in axes.flat:
            for place in places:
                entries["event"] = ax.axvline(place, color="black", lw=0.8, ls=(0, (4, 2)))
            if start < end:
                ax.set_xlim(start, end)
            if by_month:
                ax.xaxis.set_major_locator(_MonthTicks())
                ax.xaxis.set_major_formatter(_year_and_month)
            else:
                ax.xaxis.set_major_locator(RoundTicks(10, room=1.15, integer=True))
        bottom = min(ax.bbox.y0 for ax in axes.flat)
        for ax in axes.flat:
            if ax.bbox.y0 > bottom + 1:
                ax.tick_params(labelbottom=False)
            else:
                ax.set_xlabel("Month" if by_month else self.label)
        return entries


class _MonthTicks(Locator):
    """Ticks on an axis of decimal years, as many months apart as their labels need."""

    def __call__(self) -> Sequence[float]:
        start, end = 12 * np.array(self.axis.get_view_interval())  # type: ignore[union-attr]
        fitting = max(self.axis.get_tick_space() / 1.7, 1.5)  # type: ignore[union-attr]
        step = next((months for months in (1, 2, 3, 6, 12) if (end - start) / months <= fitting), 24)
        return list(np.arange(np.ceil(start / step - 1e-6) * step, end + 1e-6, step) / 12)


def _year_and_month(place: float, _: int) -> str:
    year, month = divmod(round(place * 12), 12)
    return f"{year}-{month + 1:02}"


def _stamps(time: xr.DataArray) -> list[Any]:
    values = time.values
    if values.dtype.kind == "M":
        values = values.astype("datetime64[s]")
    return values.tolist()


def _listed(event: Events) -> Sequence[Any]:
    if event is None:
        return []
    return event if isinstance(event, list | tuple) else [event]


def _year_month_day(when: Any) -> tuple[int, int, int]:
    if hasattr(when, "year"):
        return when.year, when.month, when.day
    date = _DATE.fullmatch(str(when))
    if not date:
        raise InputError(f'The event {when!r} is not a date. Write it as "1991-06" or "1991-06-15".')
    year, month, day = date.groups(default="1")
    return int(year), int(month), int(day)


def time_panels(rows: int, ax: AxesLike, *, zero: bool = True) -> tuple[Figure, np.ndarray]:
    """A column of panels for lines over time, with a rule at zero unless `zero` is False."""
    figure, axes = panels(rows, 1, ax, size=(5.6, 1.2 if rows > 1 else 2.0))
    for panel in axes.flat:
        if zero:
            zero_line(panel)
        else:
            open_frame(panel)
    return figure, axes


def over_runs(values: xr.DataArray, keep: Iterable[str]) -> tuple[xr.DataArray, xr.DataArray | None]:
    """The mean and standard deviation over every dimension not in `keep`. One run has no standard deviation."""
    kept = [dim for dim in keep if dim in values.dims]
    values = values.transpose(..., *kept)
    one_run = values.isel({dim: 0 for dim in values.dims if dim not in kept}, drop=True)
    runs = np.ma.masked_invalid(values.values.reshape(-1, *one_run.shape).astype(float))
    mean = one_run.copy(data=np.ma.filled(runs.mean(0), np.nan))
    if len(runs) == 1:
        return mean, None
    return mean, one_run.copy(data=np.ma.filled(runs.std(0, ddof=1), np.nan))


def series(ax: Axes, timeline: Timeline, values: xr.DataArray, colour: Any, *, spread: bool = True, **line: Any) -> Any:
    """Draw the mean of the runs in `values` over time, within ± 1 standard deviation. Returns its legend handle."""
    mean, sd = over_runs(values, ["time"])
    x = timeline(mean["time"])
    (drawn,) = ax.plot(x, mean.values, color=colour, **line)
    if sd is None or not spread:
        return drawn
    band = ax.fill_between(x, mean.values - sd.values, mean.values + sd.values, color=colour, alpha=0.22, lw=0)
    return band, drawn


def zero_line(ax: Axes) -> None:
    """Mark zero, and drop the frame above and to the right."""
    ax.axhline(0, color=GREY, lw=0.5, zorder=1.5)
    open_frame(ax)


def open_frame(ax: Axes) -> None:
    """Drop the frame above and to the right."""
    ax.spines[["top", "right"]].set_visible(False)
