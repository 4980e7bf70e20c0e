"""What the test of a link needs to know of the time axis, as plain arrays."""

from typing import Any, NamedTuple

import numpy as np

from pangeo_fi.data.cf import times

SEASONS = ("DJF", "MAM", "JJA", "SON")

_DAYS_PER_YEAR = {"360_day": 360, "noleap": 365, "365_day": 365, "all_leap": 366, "366_day": 366}


class Calendar(NamedTuple):
    """The place of each time in the year."""

    steps_per_year: float
    month: np.ndarray | None
    """From 0 for January, or None for annual data."""

    @classmethod
    def of(cls, time: Any) -> Calendar:
        """From the values of a regular time coordinate."""
        step = times.frequency(time)
        if isinstance(step, np.timedelta64):
            days = _DAYS_PER_YEAR.get(times.calendar(time), 365.2425)
            steps_per_year = days * float(np.timedelta64(1, "D") / step)
        else:
            steps_per_year = {"year": 1, "season": 4, "month": 12}[step]
        return cls(steps_per_year, times.months(time) % 12 if steps_per_year > 1 else None)
