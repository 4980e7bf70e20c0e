"""What every figure shares: its colours, its size and type, its grid of panels and its colour bars.

A figure is as wide as matplotlib's ``figure.figsize``, and all its type is relative to ``font.size``.
"""

import contextlib
import contextvars
import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.ticker import MaxNLocator

from pangeo_fi.errors import InputError
from pangeo_fi.plot.drawing.labels import FittedLayout, figure_of, fit_to_users_axes, own_layout, xlabel, ylabel

AxesLike = Axes | Sequence[Any] | np.ndarray | None

COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#000000")
"""The palette of Okabe and Ito, which readers with any common colour blindness can tell apart."""
BLUE, ORANGE, GREEN, PINK, RED = COLOURS[:5]
GREY, PALE = "#555555", "#DDDDDD"
DIVERGING = mpl.colormaps["RdBu_r"].with_extremes(bad="#BBBBBB")
SEQUENTIAL = mpl.colormaps["viridis"].with_extremes(bad="#BBBBBB")

_DEFAULTS: dict[Any, Any] = {
    "axes.titlesize": "medium",
    "axes.titlelocation": "left",
    "axes.titley": 1.0,  # a fixed height spares measuring the axes
    "axes.titlepad": 4,
    "axes.linewidth": 0.6,
    "axes.formatter.useoffset": False,
    "axes.prop_cycle": f"cycler(color={COLOURS})",
    "axes.xmargin": 0,
    "xtick.labelsize": "small",
    "ytick.labelsize": "small",
    "lines.linewidth": 1.3,
    "legend.fontsize": "small",
}
"""Each gives way to a setting of the user's."""
_MOST_COLUMNS = 4
"""A figure with more columns is wider than ``figure.figsize``."""
_offscreen = contextvars.ContextVar("offscreen", default=False)


def styled[**P](draw: Callable[P, Figure]) -> Callable[P, Figure]:
    """Run a figure function in the shared style, leaving the user's own matplotlib settings as they were."""

    @functools.wraps(draw)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> Figure:
        # Not `rc_context`, which puts back every setting. A notebook's first figure loads the inline backend, and
        # with its `interactive` undone no later figure would show.
        unset = {name: mpl.rcParams[name] for name in _DEFAULTS if mpl.rcParams[name] == mpl.rcParamsDefault[name]}
        mpl.rcParams.update({name: _DEFAULTS[name] for name in unset})
        try:
            figure = draw(*args, **kwargs)
        finally:
            mpl.rcParams.update(unset)
        fit_to_users_axes(figure)
        return figure

    return wrapper


@contextlib.contextmanager
def offscreen() -> Iterator[None]:
    """Figures made inside are unknown to pyplot: they need no display, no closing, and never show in a notebook."""
    token = _offscreen.set(True)
    try:
        yield
    finally:
        _offscreen.reset(token)


def panels(
    rows: int = 1, columns: int = 1, ax: AxesLike = None, *, size: tuple[float, float] = (5.6, 1.5), maps: bool = False
) -> tuple[Figure, np.ndarray]:
    """A figure and its axes, always as (rows, columns): the user's `ax` if given, and else new ones.

    Args:
        rows, columns: The grid of panels.
        ax: The user's axes, one for each panel.
        size: The width and height in inches that suit one panel, in a figure 6.4 inches wide with 10-point type.
        maps: The panels keep the shape of `size`, and have a colour bar beside them.
    """
    if ax is not None:
        given = np.asarray(ax, dtype=object)
        if given.size != rows * columns:
            raise InputError(f"This figure has {rows} × {columns} panels, but `ax` holds {given.size}.")
        return figure_of(given.flat[0]), given.reshape(rows, columns)

    width, height = _figure_size(rows, columns, size, maps)
    figure = _new_figure(figsize=(width, height), layout=FittedLayout(width))
    axes = figure.subplots(rows, columns, squeeze=False)
    for panel in axes.flat:
        _style_ticks(panel)
        panel.yaxis.set_major_locator(RoundTicks(5))
    return figure, axes


def is_narrow() -> bool:
    """Whether new figures have no room for two maps side by side, in their size of type."""
    return 72 * mpl.rcParams["figure.figsize"][0] < 38 * mpl.rcParams["font.size"]


def _figure_size(rows: int, columns: int, size: tuple[float, float], maps: bool) -> tuple[float, float]:
    letter = mpl.rcParams["font.size"] / 72
    width = mpl.rcParams["figure.figsize"][0] * max(1, columns / _MOST_COLUMNS)
    if maps:
        map_width = max((width - 9.5 * letter) / columns, 3 * letter)
        height = map_width * size[1] / size[0]
    else:
        height = size[1] * letter * 7.2
    title_lines = 1 if width / columns > 24 * letter else 2
    return width, rows * (height + (1 + 1.2 * title_lines) * letter) + 3.2 * letter


def _new_figure(**options: Any) -> Figure:
    if _offscreen.get():
        return Figure(**options)
    from matplotlib import pyplot

    return pyplot.figure(**options)


def _style_ticks(ax: Axes) -> None:
    """Ticks are made when the figure is drawn, outside our style, so their size is fixed now."""
    for axis, size in ((ax.xaxis, mpl.rcParams["xtick.labelsize"]), (ax.yaxis, mpl.rcParams["ytick.labelsize"])):
        axis.set_tick_params(labelsize=FontProperties(size=size).get_size_in_points(), width=0.6, length=2.5)


class RoundTicks(MaxNLocator):
    """Ticks at round values, with up to `most` intervals, and fewer where the axis is short when it is drawn.

    `room` is what a label needs, as a multiple of what matplotlib allows for one of three digits.
    """

    def __init__(self, most: int, room: float = 0.8, steps: Sequence[float] = (1, 2, 5, 10), **options: Any) -> None:
        super().__init__(most, steps=steps, **options)
        self._most, self._room = most, room
        self._known: dict[tuple[float, ...], Sequence[float]] = {}

    def __call__(self) -> Sequence[float]:
        fitting = int(self.axis.get_tick_space() / self._room)  # type: ignore[union-attr]
        start, end = sorted(self.axis.get_view_interval())  # type: ignore[union-attr]
        key = (fitting, start, end)
        if key not in self._known:  # a layout asks a dozen times for the same ticks
            intervals = min(max(fitting, 1), self._most)
            self.set_params(nbins=intervals, min_n_ticks=min(intervals, 2))
            ticks = list(super().__call__())
            if not fitting:  # two labels would touch
                ticks = [tick for tick in ticks if start <= tick <= end][:1]
            self._known = {key: ticks}
        return self._known[key]


def share_y(axes: np.ndarray) -> None:
    """Give panels the vertical range that holds them all."""
    limits = np.array([ax.get_ylim() for ax in axes.flat])
    for ax in axes.flat:
        ax.set_ylim(limits.min(), limits.max())


def colorbar(
    image: ScalarMappable, axes: Axes | Iterable[Axes], text: str, extend: str = "neither", *, below: bool = False
) -> None:
    """Set a colour bar beside one panel or several, or `below` them. It is at most 3 inches long."""
    beside = [axes] if isinstance(axes, Axes) else list(axes)
    figure = figure_of(beside[0])
    extent = mpl.transforms.Bbox.union([ax.bbox for ax in beside])
    width, height = extent.width / figure.dpi, extent.height / figure.dpi
    across, along = (height, width) if below else (width, height)
    length = min(along, 3)
    # A map keeps its shape, so it may be smaller than the place that the bar is measured against.
    place = mpl.transforms.Bbox.union([ax.get_position(original=True) for ax in beside])
    room = place.width * figure.get_figwidth() if below else place.height * figure.get_figheight()
    shape: dict[str, Any] = {
        "shrink": min(length / room, 1),
        "aspect": length / 0.1,
        "location": "bottom" if below else "right",
    }
    if not below:
        shape["pad"] = 0.08 / across
    elif own_layout(beside[0]):
        shape["pad"] = 0.02
    bar = figure.colorbar(image, ax=beside, extend=extend, ticks=RoundTicks(5, room=1 if below else 0.7), **shape)
    _style_ticks(bar.ax)
    if below:
        xlabel(bar.ax, text, fontsize="small")
    else:
        ylabel(bar.ax, text, fontsize="small")


def centred(*values: Any) -> Normalize:
    """A scale that is symmetric about zero and holds all of `values`."""
    sizes = np.abs(np.concatenate([np.ravel(part) for part in values]).astype(float))
    limit = float(np.max(sizes, where=np.isfinite(sizes), initial=0)) or 1.0
    return Normalize(-limit, limit)


def with_units(text: str, values: xr.DataArray) -> str:
    """An axis label: `text`, then the units of `values` where it has any. Standardized anomalies are in s.d."""
    units = str(values.attrs.get("units", "")).strip()
    if str(values.attrs.get("anomalies")).startswith("standardized"):
        units = "s.d."
    return text if units in ("", "1") else f"{text} ({units})"


def colours(count: int, ordered: bool = False) -> list[Any]:
    """A colour for each of `count` lines: from light to dark if they have an order, or outnumber the palette."""
    if (ordered and count > 1) or count > len(COLOURS):
        return list(mpl.colormaps["viridis"](np.linspace(0.85, 0, count)))
    return list(COLOURS[:count])


def numbered(labels: Iterable[str]) -> bool:
    """Whether every label ends in a number of its own, so that the lines have an order."""
    return all(re.search(r" -?[\d.]+$", label) for label in labels)
