"""Reading a figure back: what its artists hold, and whether its text fits."""

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import QuadMesh


def panels(figure):
    """The axes that show data: not colour bars, nor the unused places of a grid."""
    return [ax for ax in figure.axes if ax.get_visible() and ax.get_label() != "<colorbar>"]


def words(text):
    """What a label says, however it was wrapped."""
    return " ".join(text.split())


def titles(figure):
    return [words(ax.get_title("left")) for ax in panels(figure)]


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


def assert_fits(figure):
    """The figure draws, and nothing reaches past its edge."""
    drawn, page = figure.get_tightbbox(FigureCanvasAgg(figure).get_renderer()), figure.bbox_inches.padded(0.01)
    assert page.contains(*drawn.p0), f"{drawn} is outside {page}"
    assert page.contains(*drawn.p1), f"{drawn} is outside {page}"
