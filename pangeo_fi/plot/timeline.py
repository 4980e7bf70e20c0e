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
from matplotlib.ticker import FuncFormatter, MaxNLocator, MultipleLocator

from pangeo_fi.errors import InputError
from pangeo_fi.plot.style import GREY, AxesLike, legend_columns, panels

Event = str | float | datetime.date | cftime.datetime | np.datetime64
Events = Event | Sequence[Event] | None


class Timeline:
    """Places times on an axis of plain numbers: decimal years, or days where the steps are shorter than a month and
    the years mean little (an idealised run, or under two years). Times that are numbers already stay as they are.
    """

    def __init__(self, time: xr.DataArray) -> None:
        stamps = self._stamps(time)
        self.dated = not isinstance(stamps[0], int | float)
        self.calendar = time.dt.calendar if self.dated else ""
        self.origin = None
        self.label = "Year" if self.dated or time.name == "year" else "Time"
        if self.dated and len(stamps) > 1 and (stamps[1] - stamps[0]).days < 27:
            first = stamps[0]
            if first.year < 1000 or (stamps[-1] - first).days < 730:
                self.origin = cftime.datetime(first.year, 1, 1, calendar=self.calendar)
                self.label = f"Days since {first.year:04}-01-01"

    @staticmethod
    def _stamps(time: xr.DataArray) -> list[Any]:
        values = time.values
        return (values.astype("datetime64[s]") if values.dtype.kind == "M" else values).tolist()

    def __call__(self, time: xr.DataArray) -> np.ndarray:
        """The place of each time on the axis."""
        return np.array([self.place(stamp) for stamp in self._stamps(time)], float)

    def place(self, when: Any) -> float:
        """The place of a stamp, or of a date such as "1991-06". A number is a place already."""
        if isinstance(when, int | float | np.number):
            return float(when)
        if not hasattr(when, "year"):
            found = re.fullmatch(r"(\d+)(?:-(0?[1-9]|1[0-2])(?:-(0?[1-9]|[12]\d|3[01]))?)?(?:[T ].*)?", str(when))
            if not found:
                raise InputError(f'The event {when!r} is not a date. Write it as "1991-06" or "1991-06-15".')
            year, month, day = (int(part or 1) for part in found.groups())
        else:
            year, month, day = when.year, when.month, when.day
        days = day - 1 + getattr(when, "hour", 0) / 24 + getattr(when, "minute", 0) / 1440
        if self.origin is not None:
            return (cftime.datetime(year, month, 1, calendar=self.calendar) - self.origin).days + days
        return year + (month - 1 + days / (30 if self.calendar == "360_day" else 31)) / 12

    def finish(self, axes: np.ndarray, event: Events = None) -> dict[str, Any]:
        """Give a grid of panels one range, label the lowest, and mark the events. Returns the entry for a legend."""
        drawn = np.array([ax.dataLim.intervalx for ax in axes.flat])
        start, end = drawn[np.isfinite(drawn)].min(), drawn[np.isfinite(drawn)].max()
        events = [] if event is None else event if isinstance(event, list | tuple) else [event]
        # An event just before the first forecast is shown; one far outside the data would squeeze them.
        reach = 0.1 * (end - start)
        places = [x for x in map(self.place, events) if start - reach <= x <= end + reach]
        limits = min([start, *(x - reach / 8 for x in places)]), max([end, *(x + reach / 8 for x in places)])
        marks = [ax.axvline(x, color="black", lw=0.8, ls=(0, (4, 2))) for ax in axes.flat for x in places]
        for ax in axes.flat:
            if limits[0] < limits[1]:
                ax.set_xlim(limits)
            self._ticks(ax, end - start)
        for ax in axes[:-1].flat:
            ax.tick_params(labelbottom=False)
        for ax in axes[-1]:
            ax.set_xlabel("Month" if self._in_months(end - start) else self.label)
        return {"event": marks[0]} if marks else {}

    def _in_months(self, span: float) -> bool:
        return self.dated and self.origin is None and span < 2.5

    def _ticks(self, ax: Axes, span: float) -> None:
        room = max(int(ax.bbox.width / ax.figure.dpi * 1.9), 2)
        if self._in_months(span):
            months = next(step for step in (1, 2, 3, 6, 12, 24) if span * 12 / step <= max(room * 0.75, 2))
            ax.xaxis.set_major_locator(MultipleLocator(months / 12))
            ax.xaxis.set_major_formatter(
                FuncFormatter(lambda x, _: f"{round(x * 12) // 12}-{round(x * 12) % 12 + 1:02}")
            )
        else:
            ax.xaxis.set_major_locator(MaxNLocator(room, steps=[1, 2, 5, 10], integer=True))


def time_panels(rows: int, ax: AxesLike, labels: Sequence[str], zero: bool = True) -> tuple[Figure, np.ndarray]:
    """A column of panels for lines over time, with room above for a legend of `labels` and an event."""
    labels = [*labels, "event"]
    lines = -(-len(labels) // legend_columns(labels, 6.4))
    figure, axes = panels(rows, 1, ax, size=(6.2, 1.3 if rows > 1 else 2.2), top=0.34 + 0.19 * lines)
    for panel in axes.flat:
        (zero_line if zero else open_frame)(panel)
    return figure, axes


def over_runs(values: xr.DataArray, keep: Iterable[str]) -> tuple[xr.DataArray, xr.DataArray | None]:
    """The mean and standard deviation over every dimension not in `keep`. One run has no standard deviation."""
    kept = [dim for dim in keep if dim in values.dims]
    values = values.transpose(..., *kept)
    shape = tuple(values.sizes[dim] for dim in kept)
    runs = np.ma.masked_invalid(values.values.reshape(-1, *shape).astype(float))
    like = values.isel({dim: 0 for dim in values.dims if dim not in kept}, drop=True)
    mean = like.copy(data=np.ma.filled(runs.mean(0), np.nan))
    return mean, like.copy(data=np.ma.filled(runs.std(0, ddof=1), np.nan)) if len(runs) > 1 else None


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
