"""What the test of a link needs to know of the time axis, and the terms that depend on time alone."""

from typing import Any, NamedTuple

import numpy as np

from pangeo_fi.data.cf import times

SEASONS = ("DJF", "MAM", "JJA", "SON")

_DAYS_PER_YEAR = {"360_day": 360, "noleap": 365, "365_day": 365, "all_leap": 366, "366_day": 366}
_HARMONICS = 3
_YEARS_PER_DEGREE = 7
_STEPS_PER_DEGREE = 15  # so that a short annual record is not all spent on its trend


class Calendar(NamedTuple):
    """A regular time axis, as plain numbers."""

    length: int
    steps_per_year: float
    steps_per_day: float
    season: np.ndarray | None
    """The position in `SEASONS` of each time, or None for annual data."""

    @classmethod
    def of(cls, time: Any) -> Calendar:
        """From the values of a time coordinate."""
        step = times.frequency(time)
        days_per_year = _DAYS_PER_YEAR.get(times.calendar(time), 365.2425)
        if isinstance(step, np.timedelta64):
            steps_per_year = days_per_year * float(np.timedelta64(1, "D") / step)
        else:
            steps_per_year = {"year": 1, "season": 4, "month": 12}[step]
        season = (times.months(time) + 1) % 12 // 3 if steps_per_year > 1 else None
        return cls(np.size(time), steps_per_year, steps_per_year / days_per_year, season)

    def trend(self) -> np.ndarray:
        """Legendre polynomials over (time, degree), from the straight line on. Longer records get higher degrees."""
        degree = np.clip(round(self.length / self.steps_per_year / _YEARS_PER_DEGREE), 2, 8)
        degree = min(degree, max(self.length // _STEPS_PER_DEGREE, 1))
        return np.polynomial.legendre.legvander(np.linspace(-1, 1, self.length), degree)[:, 1:]

    def cycles(self) -> np.ndarray:
        """Over (time, term): a constant, the annual and daily cycles, and a steady change of the annual one."""
        annual = self.annual_wave()
        terms = [np.ones((self.length, 1)), annual * np.linspace(-1, 1, self.length)[:, None]]
        if self.steps_per_year in (4, 12):
            steps = int(self.steps_per_year)
            terms.append(np.eye(steps)[np.arange(self.length) % steps])
        elif annual.size:
            terms += [self._wave(self.steps_per_year / harmonic) for harmonic in range(1, _HARMONICS + 1)]
        if self.steps_per_day > 1.5:
            terms += [self._wave(self.steps_per_day / harmonic) for harmonic in range(1, _HARMONICS + 1)]
            terms += [self._wave(self.steps_per_day) * wave[:, None] for wave in annual.T]
        return np.hstack(terms)

    def annual_wave(self) -> np.ndarray:
        """The cosine and sine of the time of year. Annual data and records under a year long have neither."""
        if not 2 < self.steps_per_year <= self.length:
            return np.empty((self.length, 0))
        return self._wave(self.steps_per_year)

    def _wave(self, period: float) -> np.ndarray:
        angle = 2 * np.pi * np.arange(self.length) / period
        return np.column_stack([np.cos(angle), np.sin(angle)])
