"""Reading a figure back: what its artists hold, and whether its text fits."""

import itertools

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import QuadMesh
from matplotlib.text import Text


def panels(figure):
    """The axes that show data: not colour bars, nor the unused places of a grid."""
    return [ax for ax in figure.axes if ax.get_visible() and ax.get_label() != "<colorbar>"]


def words(text):
    """What a label says, however it was wrapped."""
    return " ".join(text.split())


def titles(figure):
    return [words(ax.get_title("left")) for ax in panels(figure)]


def inputs(figure):
    """The titles without their verdicts."""
    return [title.partition(":")[0] for title in titles(figure)]


def legend(figure):
    shown = figure.legends[0] if figure.legends else figure.axes[0].get_legend()
    return [words(text.get_text()) for text in shown.get_texts()]


def curves(ax):
    """The lines of data, without the rules that mark zero, events and findings."""
    return [line.get_ydata() for line in ax.lines if line.get_transform() is ax.transData]


def events(ax):
    return [line.get_xdata()[0] for line in ax.lines if line.get_linestyle() == "--"]


def mesh(ax):
    return next(artist for artist in ax.collections if isinstance(artist, QuadMesh))


def band(collection):
    """The lower and upper edge of a filled band."""
    x, y = collection.get_paths()[0].vertices.T
    return np.array([(y[x == at].min(), y[x == at].max()) for at in np.unique(x)]).T


def labels(figure):
    """Every title, axis label and note."""
    shown = [ax for ax in figure.axes if ax.get_visible()]
    texts = [child for ax in shown for child in [*ax.get_children(), ax.xaxis.label, ax.yaxis.label]]
    return [text for text in [*texts, *figure.texts] if isinstance(text, Text) and text.get_text().strip()]


def assert_fits(figure):
    """The figure draws, nothing reaches past its edge, and no label or legend lies on another."""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    drawn, page = figure.get_tightbbox(canvas.get_renderer()), figure.bbox_inches.padded(0.01)
    assert page.contains(*drawn.p0), f"{drawn} is outside {page}"
    assert page.contains(*drawn.p1), f"{drawn} is outside {page}"
    legends = [*figure.legends, *filter(None, (ax.get_legend() for ax in figure.axes))]
    for one, other in itertools.combinations([*labels(figure), *legends], 2):
        assert not one.get_window_extent().padded(-1).overlaps(other.get_window_extent()), (one, other)
