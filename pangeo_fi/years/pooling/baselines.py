"""The years from which each run's change is counted, and the alignment of runs that lack the baseline.

A network takes departures from a run's own mean over the baseline. A record that starts later has its mean taken over
its first 30 years instead, and is given the mean change that the training runs show in those same years.
"""

import dataclasses
import warnings

import numpy as np

from pangeo_fi.data.cf.labels import EXPERIMENT
from pangeo_fi.errors import InputError
from pangeo_fi.years.pooling.labels import RunsAndYears

ENOUGH_YEARS = 30
"""So many years average the weather away, as in a climate normal."""
FEWEST_YEARS = 10
"""A mean of fewer years is refused, unless the baseline itself is that short."""


def baseline_years(years: np.ndarray, baseline: tuple[int, int]) -> np.ndarray:
    """Those of the training `years` that are in the baseline. Raise if they are too few for a mean."""
    first, last = baseline
    inside = years[(first <= years) & (years <= last)]
    if len(inside) < min(FEWEST_YEARS, last - first + 1):
        found = f"only {len(inside)} of the years" if len(inside) else "no year"
        raise InputError(
            f"The data cover {years[0]}-{years[-1]} and have {found} in the baseline {first}-{last}. Add the "
            "historical runs, or fit with a `baseline` that they cover."
        )
    return inside


def reference_years(years: np.ndarray, present: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """Over `(run, year)`: each run's years in the `baseline` and, if they are too few, the nearest others it has."""
    distance = _distance(years, baseline)
    by_distance = np.argsort(distance, kind="stable")
    rank = np.empty(present.shape, int)
    rank[:, by_distance] = np.cumsum(present[:, by_distance], axis=1)
    return present & ((distance == 0) | (rank <= min(ENOUGH_YEARS, len(baseline))))


def lenders(axes: RunsAndYears, reference: np.ndarray, baseline: np.ndarray) -> list[np.ndarray]:
    """For each run, the runs whose reference years serve as its own.

    That is the run itself if it has enough of the baseline. Else it is the other experiments of its member, as the
    historical run is for a scenario, and else the rest of its model. If none has enough, it is whichever of its
    member's experiments comes nearest to the baseline.
    """
    needed = min(ENOUGH_YEARS, len(baseline))
    distance = _distance(axes.years, baseline)
    has_baseline = reference[:, distance == 0].sum(axis=1) >= needed
    lacking_years = np.maximum(needed - reference.sum(axis=1), 0)
    total_distance = reference @ distance
    members = axes.names(EXPERIMENT)
    families = [np.arange(len(reference)), members, axes.models]

    found = []
    for run in range(len(reference)):
        for family in families:
            runs = np.flatnonzero(has_baseline & (family == family[run]))
            if runs.size:
                break
        else:
            experiments = np.flatnonzero(members == members[run])
            nearest = min(experiments, key=lambda other: (lacking_years[other], total_distance[other], other != run))
            runs = np.array([nearest])
        found.append(runs)
    return found


@dataclasses.dataclass(frozen=True)
class Baselines:
    """Where the change of each run is counted from, for one variable."""

    axes: RunsAndYears
    variable: str
    years: np.ndarray
    """The years of the baseline that the training runs have."""
    reference: np.ndarray
    """The `reference_years` of each run."""
    lenders: list[np.ndarray]
    """Those of `lenders`."""

    @classmethod
    def choose(cls, axes: RunsAndYears, variable: str, present: np.ndarray, baseline: np.ndarray) -> Baselines:
        """Those of runs that have the years `present(run, year)` in common with the training runs."""
        reference = reference_years(axes.years, present, baseline)
        return cls(axes, variable, baseline, reference, lenders(axes, reference, baseline))

    def borrowed(self, own: np.ndarray) -> np.ndarray:
        """Each run's mean of its lenders' values, which are `own(run, ...)`."""
        return np.array([own[runs].mean(axis=0) for runs in self.lenders])

    def coverage(self) -> np.ndarray:
        """How many of the baseline's years each run's lenders have, on average."""
        in_baseline = np.isin(self.axes.years, self.years)
        return self.borrowed(self.reference[:, in_baseline].sum(axis=1))

    def align(self, scores: np.ndarray, runs: np.ndarray, models_mean: np.ndarray) -> np.ndarray:
        """`scores(run, year, mode)`, with some `runs` shifted to `models_mean(year, mode)` in their reference years.

        Years in which `models_mean` is NaN do not count. Raise or warn if a run is left with too few.
        """
        shared = self.reference & np.isfinite(models_mean).all(axis=1)
        aligned = scores.copy()
        for run in runs:
            offsets = []
            for lender in self.lenders[run]:
                self._require_enough(run, self.axes.years[shared[lender]])
                offsets.append((models_mean - scores[lender])[shared[lender]].mean(axis=0))
            aligned[run] += np.mean(offsets, axis=0)
        return aligned

    def describe(self, runs: np.ndarray) -> list[str]:
        """The years that each of the `runs` was aligned on, in words."""
        descriptions = []
        for run in runs:
            years = self.axes.years[self.reference[self.lenders[run]].any(axis=0)]
            descriptions.append(f"{self.axes.describe(self.variable, [run])} on {years[0]}-{years[-1]}")
        return descriptions

    def _require_enough(self, run: int, shared: np.ndarray) -> None:
        if len(shared) >= min(ENOUGH_YEARS, len(self.years)):
            return
        problem = (
            f"{self.axes.describe(self.variable, [run])} lacks the baseline {self.years[0]}-{self.years[-1]}, and "
            f"shares only {len(shared)} of its years with the training runs"
        )
        if len(shared) < min(FEWEST_YEARS, len(self.years)):
            raise InputError(f"{problem}, too few to align it on. Give at least {ENOUGH_YEARS} years, or leave it out.")
        warnings.warn(
            f"{problem}, where {ENOUGH_YEARS} are needed to average the weather away. It is aligned on them all, so "
            "its mean predicted year is the models' by construction, and only the changes within it are its own.",
            stacklevel=2,
        )


def _distance(years: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """How many years lie between each year and the baseline."""
    return np.abs(years - years.clip(baseline[0], baseline[-1]))
