"""Titles, axis labels and legends that stay whole in a figure of any width, and stay text whatever they say."""

import functools
import textwrap
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.legend import Legend
from matplotlib.text import Text
from matplotlib.textpath import text_to_path
from matplotlib.transforms import ScaledTranslation

PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Names come from users' files, and a $ in one is a dollar sign."""

_LONGEST_WORD = 40
_SMALLEST_TYPE = 0.6
"""How far a label may shrink for its longest word to fit. Past that, the word is broken."""
_SENTENCE_WIDTH = 14
_SHORTEST_SIDE = 6.5
"""In font sizes. A label that is wrapped to less takes so many lines that its panel shrinks further."""
_LEGEND = {"borderaxespad": 0, "borderpad": 0.3, "columnspacing": 1.2, "handlelength": 1.5, "handletextpad": 0.5}
_ABOVE_TITLE = "above the title"


@dataclass
class _Label:
    """A label as it was written, so that it can be fitted anew when the figure is resized."""

    words: str
    size: float
    shown_size: float


_labels = weakref.WeakKeyDictionary[Text, _Label]()


class FittedLayout(ConstrainedLayoutEngine):
    """Constrained layout that wraps the labels and the legend to the room that they have when the figure is drawn."""

    def __init__(self, width: float) -> None:
        super().__init__()
        self._entries: Mapping[str, Any] = {}
        self._legend: Legend | None = None
        self._width = width
        self._font = _legend_font()

    def set_legend(self, figure: Figure, entries: Mapping[str, Any]) -> Legend:
        """Put a legend of label → artist across the top of the figure."""
        if self._legend in figure.legends:
            figure.legends.remove(self._legend)
        self._entries = entries
        self._legend = _make_legend(figure, entries, self._font, 72 * figure.get_figwidth(), loc="outside upper left")
        return self._legend

    def execute(self, fig: Figure) -> None:
        _wrap_labels(fig)
        if fig.get_figwidth() != self._width:
            self._width = fig.get_figwidth()
            if self._legend in fig.legends:
                self.set_legend(fig, self._entries)
            super().execute(fig)  # the panels move far, and their ticks change with their size
        _settle(fig, super().execute)


def fit_to_users_axes(figure: Figure) -> None:
    """A figure of ours wraps its labels whenever it is drawn. In one of the user's that is done once, by this."""
    engine = figure.get_layout_engine()
    if isinstance(engine, FittedLayout):
        return
    _wrap_labels(figure)
    if engine is not None:
        _settle(figure, engine.execute)


def _settle(figure: Figure, place_panels: Callable[[Figure], Any]) -> None:
    """Place the panels and wrap their labels in turn: a label that takes another line leaves less room for others."""
    for _ in range(4):
        place_panels(figure)
        if not _wrap_labels(figure):
            return


def own_layout(ax: Axes) -> FittedLayout | None:
    """The layout of a figure that `panels` made. The user's own figures have none."""
    engine = figure_of(ax).get_layout_engine()
    return engine if isinstance(engine, FittedLayout) else None


def figure_of(ax: Axes) -> Figure:
    """The whole figure, even for axes in a subfigure."""
    figure = ax.get_figure(root=True)
    assert figure is not None
    return figure


def title(ax: Axes, text: object, **font: Any) -> None:
    """Head a panel."""
    _keep_whole(ax.set_title(_tidy(text), **font))


def xlabel(ax: Axes, text: object, **font: Any) -> None:
    """Label the horizontal axis."""
    _keep_whole(ax.set_xlabel(_tidy(text), **font))


def ylabel(ax: Axes, text: object, **font: Any) -> None:
    """Label the vertical axis."""
    _keep_whole(ax.set_ylabel(_tidy(text), **font))


def shared_label(axes: np.ndarray, text: str) -> None:
    """Label the vertical axis of a grid of panels: once if they are the whole figure, and else in each row."""
    figure = figure_of(axes[0, 0])
    if len(axes) > 1 and own_layout(axes[0, 0]) and set(axes.flat) >= set(_panels_of(figure)):
        _keep_whole(figure.supylabel(_tidy(text), fontsize=mpl.rcParams["axes.labelsize"], ma="center"))
    else:
        first_of_each_row = {round(ax.bbox.y0): ax for ax in axes[::-1, 0]}  # the user's may lie side by side
        for ax in first_of_each_row.values():
            ylabel(ax, text)


def note(axes: np.ndarray, text: str) -> None:
    """Write a caution under a grid of panels, so that it goes wherever the figure does.

    Under axes of the user's that are too narrow for a sentence it is left out, since it would crowd them out.
    """
    if not text:
        return
    corner = axes[-1, 0]
    if own_layout(corner):
        figure = figure_of(corner)
        written = figure.supxlabel(_tidy(text), x=0.01, ha="left", fontsize="small", color="#555555")
        _keep_whole(written)
        _wrap(written, 0.97 * 72 * figure.get_figwidth())
        _make_room(figure, written)
    elif size_in_points(corner)[0] > _SENTENCE_WIDTH * mpl.rcParams["font.size"]:
        _keep_whole(corner.set_xlabel(f"{corner.get_xlabel()}\n{_tidy(text)}".strip(), fontsize="small"))


def legend(ax: Axes, entries: Mapping[str, Any]) -> None:
    """Set a legend of label → artist across the top of the figure, or above `ax` in a figure of the user's."""
    if not entries:
        return
    if layout := own_layout(ax):
        figure = figure_of(ax)
        _make_room(figure, layout.set_legend(figure, entries))
    else:
        points = max(0.9 * size_in_points(ax)[0], _SENTENCE_WIDTH * mpl.rcParams["font.size"])
        made = _make_legend(ax, entries, _legend_font(), points, loc="lower left")
        # A layout narrows a panel whose legend sticks out, so that it sticks out further, until the panel is gone. So
        # the legend is kept out of the layout, and a blank above the panel holds its height.
        made.set(label=_ABOVE_TITLE, in_layout=False)
        ax.annotate(" ", (0, 1), (0, 0), "axes fraction", "offset points", va="top", label=_ABOVE_TITLE)


def tick_names(names: Sequence[object] | np.ndarray, characters: int = 22) -> list[str]:
    """Names for the ticks of an axis, each in lines of at most `characters`. Set them with `PLAIN`."""
    return [textwrap.fill(_tidy(name), characters) for name in names]


def _wrap_labels(figure: Figure) -> bool:
    """Wrap each label to the side of its panel, or of the figure. Returns whether any changed."""
    changed = []
    for ax in figure.axes:
        width, height = size_in_points(ax)
        texts = [child for child in ax.get_children() if isinstance(child, Text)]
        # A map keeps its shape, and so may be narrower than its place. Its title can use the rest.
        drawn, place = ax.get_position(), ax.get_position(original=True)
        changed += [_wrap(text, width * (place.x1 - drawn.x0) / drawn.width) for text in texts]
        changed.append(_wrap(ax.xaxis.label, width * place.width / drawn.width))
        changed.append(_wrap(ax.yaxis.label, height))
        _lift_legend(ax, texts)
    width, height = 0.97 * 72 * figure.get_size_inches()
    changed += [_wrap(text, height if text.get_rotation() else width) for text in figure.texts]
    return any(changed)


def _tidy(text: object) -> str:
    """`text` on one line. Only a word far longer than any name is cut."""
    words = str(text).split()
    return " ".join(word if len(word) <= _LONGEST_WORD else f"{word[:_LONGEST_WORD]}…" for word in words)


def _keep_whole(text: Text) -> None:
    text.set(**PLAIN)
    size = text.get_fontproperties().get_size_in_points()
    _labels[text] = _Label(text.get_text(), size, size)


def _wrap(text: Text, points: float) -> bool:
    """Fit one of our labels to a length. Any other text, or one that the user has changed, is left alone."""
    label, shown, font = _labels.get(text), text.get_text(), text.get_fontproperties().copy()
    if label is None or "".join(label.words.split()) != "".join(shown.split()):
        return False
    if font.get_size_in_points() != label.shown_size:
        label.size = font.get_size_in_points()
    font.set_size(label.size)
    if text.get_rotation():
        points = max(points, _SHORTEST_SIDE * label.size)
    if not _fits(label.words, font, points):
        longest_word = max(_width(word, font) for word in label.words.split())
        font.set_size(label.size * np.clip(0.97 * points / longest_word, _SMALLEST_TYPE, 1))
    label.shown_size = font.get_size_in_points()
    text.set_fontsize(label.shown_size)
    text.set_text("\n".join(_wrapped(line, font, points) for line in label.words.split("\n")))
    return text.get_text() != shown


def _wrapped(words: str, font: FontProperties, points: float) -> str:
    if _fits(words, font, points):
        return words
    lines: list[str] = []
    for word in words.split():
        if lines and _fits(f"{lines[-1]} {word}", font, points):
            lines[-1] += f" {word}"
        elif _fits(word, font, points):
            lines.append(word)
        else:
            lines += textwrap.wrap(word, max(int(0.9 * len(word) * points / _width(word, font)), 1))
    return "\n".join(lines)


def _fits(lines: str, font: FontProperties, points: float) -> bool:
    surely = len(lines) * font.get_size_in_points() <= points  # spares measuring a short label
    return surely or _width(lines, font) <= points


def _width(lines: str, font: FontProperties) -> float:
    """The length in points of the longest of `lines`."""
    return max(_line_width(line, font.copy()) for line in lines.split("\n"))


@functools.lru_cache(1024)
def _line_width(line: str, font: FontProperties) -> float:
    width, _, _ = text_to_path.get_text_width_height_descent(line, font, ismath=False)
    return 1.04 * width  # on a screen, letters are rounded up to whole pixels


def size_in_points(ax: Axes) -> np.ndarray:
    """The present width and height of a panel."""
    return 72 * np.array(ax.bbox.size) / figure_of(ax).dpi


def _panels_of(figure: Figure) -> list[Axes]:
    return [ax for ax in figure.axes if ax.get_subplotspec()]


def _make_room(figure: Figure, artist: Text | Legend) -> None:
    """Make the figure taller by the height of `artist`, so that the panels keep theirs."""
    figure.set_figheight(figure.get_figheight() + artist.get_window_extent().height / figure.dpi)


def _legend_font() -> FontProperties:
    return FontProperties(size=mpl.rcParams["legend.fontsize"])


def _make_legend(
    parent: Figure | Axes, entries: Mapping[str, Any], font: FontProperties, points: float, loc: Any
) -> Legend:
    """A legend with as many columns as fit across `points`."""
    handle = (_LEGEND["handlelength"] + _LEGEND["handletextpad"] + _LEGEND["columnspacing"]) * font.get_size_in_points()
    names = [_wrapped(_tidy(name), font, points - handle) for name in entries]
    widths = np.array([handle + _width(name, font) for name in names])
    columns = len(names)
    while columns > 1 and sum(column.max() for column in np.array_split(widths, columns)) > points:
        columns -= 1
    made = parent.legend(list(entries.values()), names, loc=loc, ncols=columns, prop=font, frameon=False, **_LEGEND)
    for text in made.get_texts():
        text.set(**PLAIN)
    return made


def _lift_legend(ax: Axes, texts: list[Text]) -> None:
    """Keep our legend on the user's axes just above the title, however many lines that has."""
    shown = ax.get_legend()
    if shown is None or shown.get_label() != _ABOVE_TITLE:
        return
    titles = [text for text in texts if text.get_text().strip() and text.get_position()[1] >= 1]
    top = max((text.get_window_extent().y1 for text in titles), default=ax.bbox.y1)
    figure = figure_of(ax)
    inches = (top - ax.bbox.y1) / figure.dpi + 0.03
    shown.set_bbox_to_anchor((0, 1), ax.transAxes + ScaledTranslation(0, inches, figure.dpi_scale_trans))
    for blank in ax.texts:
        if blank.get_label() == _ABOVE_TITLE:
            blank.set_position((0, 72 * (inches + shown.get_window_extent().height / figure.dpi)))
