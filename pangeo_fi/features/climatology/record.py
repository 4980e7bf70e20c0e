"""The times of a run or a baseline, as the climatology needs them."""

import calendar
import dataclasses

import numpy as np

from pangeo_fi.data.cf import times
from pangeo_fi.features.climatology.cycles import SeasonalCycle, SmoothCycle
from pangeo_fi.features.coverage import calendar_months


@dataclasses.dataclass(frozen=True)
class Record:
    """What is known of a record from its dates alone."""

    cycle: SeasonalCycle
    month: np.ndarray
    """The calendar month of each time, from 0. It is 0 throughout for annual data."""
    year: np.ndarray
    known: np.ndarray
    """Marks the times that may be fitted: all of them, or those of a training period."""
    trend: np.ndarray | None
    """The polynomials to remove, over (time, degree)."""
    seasonal: bool

    @classmethod
    def of(
        cls, stamps: np.ndarray, run_stamps: np.ndarray, known: np.ndarray, step: times.Frequency | None, degree: int
    ) -> Record:
        """The record with these `stamps`, on the annual cycle that suits a run with that `step`, or on none."""
        month = calendar_months(stamps)
        is_dated = stamps.dtype.kind in "MO"
        return cls(
            cycle=SeasonalCycle(np.zeros(len(stamps), int), 1) if step is None else _cycle(stamps, run_stamps, step),
            month=month,
            year=times.months(stamps) // 12 if is_dated else stamps,
            known=known,
            trend=_polynomials(times.periods(stamps) if is_dated else stamps, degree) if degree else None,
            seasonal=step is not None,
        )

    def shortage(self, used: np.ndarray, run: Record, standardize: bool) -> str:
        """In words, what the `used` times lack to be the baseline of `run`. It is empty if they will do."""
        needed = 2 if standardize else 1
        count, where = int(used.sum()), ""
        in_each_season = np.bincount(self.cycle.season[used] + 1, minlength=run.cycle.season.max() + 2)[1:]
        if self.seasonal:
            months = np.unique(run.month)
            counts = np.bincount(self.month[used], minlength=12)[months]
            count, where = int(counts.min()), f" in {calendar.month_name[months[counts.argmin()] + 1]}"
            if in_each_season.min() < min(count, needed):
                count, where = int(in_each_season.min()), " at one of the run's times of day"
        if count >= needed:
            return ""
        return f"it has {count} {'time' if count == 1 else 'times'}{where}, and needs {needed}"

    def when(self, marked: np.ndarray) -> str:
        """The marked times in words."""
        years = self.year[marked]
        span = f"in {years[0]}" if years[0] == years[-1] else f"from {years[0]} to {years[-1]}"
        return f"at {len(years)} of its times, {span}"


def _cycle(stamps: np.ndarray, run_stamps: np.ndarray, step: times.Frequency) -> SeasonalCycle:
    if isinstance(step, str):
        seasons = np.unique(calendar_months(run_stamps))
        return SeasonalCycle(_positions(calendar_months(stamps), seasons), len(seasons))
    step_seconds = int(step // np.timedelta64(1, "s"))
    if step_seconds >= times.DAY or times.DAY % step_seconds:
        return SmoothCycle(np.zeros(len(stamps), int), 1, _phase(stamps))
    time_of_day, run_time_of_day = (times.seconds(own) % times.DAY // step_seconds for own in (stamps, run_stamps))
    seasons = np.unique(run_time_of_day)
    return SmoothCycle(_positions(time_of_day, seasons), len(seasons), _phase(stamps))


def _positions(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    return np.where(np.isin(values, among), np.searchsorted(among, values), -1)


def _phase(stamps: np.ndarray) -> np.ndarray:
    """How far through its year each time lies, in its own calendar."""
    years, which = np.unique(times.months(stamps) // 12, return_inverse=True)
    start, end = (times.seconds(times.month_starts(12 * (years + later), times.calendar(stamps))) for later in (0, 1))
    return (times.seconds(stamps) - start[which]) / (end - start)[which]


def _polynomials(period: np.ndarray, degree: int) -> np.ndarray:
    """Legendre's, of degree 1 and up. They span the same curves as powers of time, and are better conditioned."""
    scaled = np.interp(period, [period.min(), period.max()], [-1, 1])
    return np.polynomial.legendre.legvander(scaled, degree)[:, 1:]
