"""Moved to `drawing`."""

from pangeo_fi.plot.drawing.geography import *  # noqa: F403
