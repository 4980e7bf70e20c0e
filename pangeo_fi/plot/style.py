"""What every figure shares: colours, type, panels, labels, legends and colour bars.

Panels have fixed margins. A layout engine would measure every label by drawing it, which doubles the time to draw.
"""

import contextlib
import contextvars
import functools
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pangeo_fi.errors import InputError

AxesLike = Axes | Sequence[Any] | np.ndarray | None

COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#000000")
"""The palette of Okabe and Ito, which readers with any common colour blindness can tell apart."""
BLUE, ORANGE, GREEN, _, RED = COLOURS[:5]
GREY, PALE = "#555555", "#DDDDDD"
LONGEST_LABEL = 40
DIVERGING = mpl.colormaps["RdBu_r"].with_extremes(bad="#BBBBBB")
SEQUENTIAL = mpl.colormaps["viridis"].with_extremes(bad="#BBBBBB")

_RC: dict[Any, Any] = {
    "text.parse_math": False,  # names come from users' files, and a $ in one is a dollar sign
    "text.usetex": False,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,  # a fixed height spares measuring the axes
    "axes.titlepad": 4,
    "axes.labelsize": 9,
    "axes.linewidth": 0.6,
    "axes.formatter.useoffset": False,
    "axes.formatter.use_mathtext": False,
    "axes.prop_cycle": f"cycler(color={COLOURS})",
    "axes.xmargin": 0,
    "lines.linewidth": 1.3,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
}
_offscreen = contextvars.ContextVar("offscreen", default=False)


def styled[**P](draw: Callable[P, Figure]) -> Callable[P, Figure]:
    """Run a figure function in the shared style, leaving the user's own matplotlib settings as they were."""

    @functools.wraps(draw)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> Figure:
        # Not `rc_context`, which puts back every setting. A notebook's first figure loads the inline backend, and
        # with its `interactive` undone no later figure would show.
        before = {name: mpl.rcParams[name] for name in _RC}
        mpl.rcParams.update(_RC)
        try:
            return draw(*args, **kwargs)
        finally:
            mpl.rcParams.update(before)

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
    rows: int = 1,
    columns: int = 1,
    ax: AxesLike = None,
    *,
    size: tuple[float, float] = (6.2, 1.5),
    gap: tuple[float, float] = (0.25, 0.35),
    left: float = 0.8,
    right: float = 0.2,
    top: float = 0.6,
    bottom: float = 0.5,
) -> tuple[Figure, np.ndarray]:
    """A figure and its axes, always as (rows, columns): the user's `ax` if given, else new ones of `size` inches.

    `top` has room for one row of `legend`; a `colorbar` needs ``right=0.95``.
    """
    if ax is not None:
        given = np.asarray(ax, dtype=object)
        if given.size != rows * columns:
            raise InputError(f"This figure has {rows} × {columns} panels, but `ax` holds {given.size}.")
        return given.flat[0].get_figure(root=True), given.reshape(rows, columns)
    width = left + columns * size[0] + (columns - 1) * gap[0] + right
    height = bottom + rows * size[1] + (rows - 1) * gap[1] + top
    if _offscreen.get():
        figure = Figure(figsize=(width, height))
    else:
        from matplotlib import pyplot

        figure = pyplot.figure(figsize=(width, height))
    margins = {"left": left / width, "right": 1 - right / width, "bottom": bottom / height, "top": 1 - top / height}
    spacing = {"wspace": gap[0] / size[0], "hspace": gap[1] / size[1]}
    axes = figure.subplots(rows, columns, squeeze=False, gridspec_kw=margins | spacing)
    for one in axes.flat:
        one.tick_params(labelsize=8, width=0.6, length=2.5)
        one.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        # Labels at fixed places line up from panel to panel, and spare measuring the tick labels.
        one.yaxis.set_label_coords(-(left - 0.22) / size[0], 0.5)
        one.xaxis.set_label_coords(0.5, -0.26 / size[1])
    return figure, axes


def shorten(text: object, room: int) -> str:
    """`text` on one line of at most `room` characters."""
    line = " ".join(str(text).split())
    return line if len(line) <= room else f"{line[: room - 1]}…"


def title(ax: Axes, text: object) -> None:
    """Head a panel with one line of text, cut to the panel's width."""
    ax.set_title(shorten(text, max(int(ax.bbox.width / ax.figure.dpi * 12.5), 12)))


def legend(ax: Axes, entries: dict[str, Any], columns: int | None = None) -> None:
    """Set a legend of label → artist above the title of `ax`. Each row after the first needs 0.2 more of `top`."""
    if entries:
        handles: list[Artist] = list(entries.values())
        labels = [shorten(label, LONGEST_LABEL) for label in entries]
        above = mpl.transforms.ScaledTranslation(0, 0.23, ax.figure.dpi_scale_trans)
        anchor: dict[str, Any] = {"bbox_to_anchor": (0, 1), "bbox_transform": ax.transAxes + above}
        spacing: dict[str, Any] = {"borderaxespad": 0, "columnspacing": 1.2, "handlelength": 1.5, "handletextpad": 0.5}
        columns = columns or legend_columns(labels, (ax.figure.bbox.x1 - ax.bbox.x0) / ax.figure.dpi)
        ax.legend(handles, labels, loc="lower left", ncols=columns, borderpad=0.1, **anchor, **spacing)


def legend_columns(labels: Sequence[str], inches: float) -> int:
    """The most columns of `labels` that fit across `inches`."""
    widths = np.array([0.38 + sum(map(_width, label[:LONGEST_LABEL])) for label in labels])
    fitting = (n for n in range(len(labels), 0, -1) if sum(map(np.max, np.array_split(widths, n))) <= inches)
    return next(fitting, 1)


def _width(character: str) -> float:
    """About how many inches a character of a legend takes."""
    return 0.039 if character in " ,.-fijlrt" else 0.072 if character.islower() else 0.086


def share_y(axes: np.ndarray) -> None:
    """Give panels the vertical range that holds them all."""
    limits = np.array([ax.get_ylim() for ax in axes.flat])
    for ax in axes.flat:
        ax.set_ylim(limits.min(), limits.max())


def shared_label(axes: np.ndarray, text: str) -> None:
    """Label the vertical axis of a column of panels once, at its middle."""
    top, bottom = axes[0, 0], axes[-1, 0]
    aligned = abs(top.bbox.x0 - bottom.bbox.x0) < 1
    height = (top.bbox.y1 - bottom.bbox.y0 if aligned else bottom.bbox.height) / bottom.figure.dpi
    (bottom if aligned else top).set_ylabel(shorten(text, int(height * 14) + 10))
    if aligned and len(axes) > 1:
        bottom.yaxis.set_label_coords(
            -0.55 * bottom.figure.dpi / bottom.bbox.width, height * bottom.figure.dpi / bottom.bbox.height / 2
        )


def colorbar(image: ScalarMappable, axes: Axes | Iterable[Axes], text: str, extend: str = "neither") -> None:
    """Set a colour bar to the right of one panel, or of a column of them."""
    column = [axes] if isinstance(axes, Axes) else list(axes)
    last = column[-1]
    box, dpi = last.bbox, last.figure.dpi
    tall = (column[0].bbox.y1 - box.y0) / box.height
    height = min(tall, 3 * dpi / box.height)
    cax = last.inset_axes((1 + 0.1 * dpi / box.width, (tall - height) / 2, 0.1 * dpi / box.width, height))
    bar = last.figure.colorbar(image, cax=cax, extend=extend, ticks=MaxNLocator(5, steps=[1, 2, 5, 10]))
    room = max(int(height * box.height / dpi * 16), 26)
    bar.set_label(textwrap.fill(text, room, max_lines=2, placeholder="…"), fontsize=8.5)
    cax.tick_params(labelsize=8, width=0.6, length=2.5)


def centred(*values: Any) -> Normalize:
    """A scale that is symmetric about zero and holds all of `values`."""
    sizes = np.abs(np.concatenate([np.ravel(v) for v in values]).astype(float))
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
