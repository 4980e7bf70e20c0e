"""Moved to `drawing`."""

from pangeo_fi.plot.drawing import timeline
from pangeo_fi.plot.drawing.timeline import *  # noqa: F403


def time_panels(rows, ax, labels=(), zero=True):
    return timeline.time_panels(rows, ax, zero=zero)
