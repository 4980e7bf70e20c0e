"""Moved to `drawing`."""

from pangeo_fi.plot.drawing.compare import *  # noqa: F403
