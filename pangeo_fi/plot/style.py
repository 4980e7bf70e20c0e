"""Moved to `drawing`."""

from pangeo_fi.plot.drawing import labels, style
from pangeo_fi.plot.drawing.labels import note, shared_label, title, xlabel, ylabel  # noqa: F401
from pangeo_fi.plot.drawing.style import *  # noqa: F403


def panels(rows=1, columns=1, ax=None, *, size=(5.6, 1.5), maps=False, **_):
    return style.panels(rows, columns, ax, size=size, maps=maps)


def legend(ax, entries, columns=None):
    labels.legend(ax, entries)
