"""From the slabs of a run to their anomalies, in two passes.

Nearly everything is local to a cell. The first pass surveys the little that is not: which times are gaps, how large
the field's values are, and how much its median cell varies. The second makes each slab's anomalies.
"""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pangeo_fi.errors import InputError
from pangeo_fi.features.climatology import spread as spreads
from pangeo_fi.features.climatology.cycles import Normals
from pangeo_fi.features.climatology.record import Record
from pangeo_fi.features.climatology.regression import remove_trend
from pangeo_fi.features.coverage import LEAST_COVERAGE, share_of_usual, usual_area
from pangeo_fi.features.fields import precision
from pangeo_fi.features.slabs.passes import Slab, Slabs

_VALUES_AT_ONCE = 2**22
"""In the cells that are worked on together, so that they stay in the processor's cache."""


class TimeSums(NamedTuple):
    """Sums over the cells that have a value, at each time."""

    cells: np.ndarray
    area: np.ndarray
    squares: np.ndarray


class FieldSurvey(NamedTuple):
    """What the first pass adds up over the slabs."""

    run: TimeSums
    baseline: TimeSums
    cell_sizes: list[np.ndarray]


class WholeField(NamedTuple):
    """What each slab must know of the whole field."""

    run_times: np.ndarray
    """Marks those that may be fitted, and are no gap."""
    baseline_times: np.ndarray
    magnitude: float
    """The root mean square of the values."""
    restraint: spreads.Restraint | None


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How the values of any run of a variable become anomalies."""

    name: str
    run: Record
    baseline: Record
    """The run's own record again, if it has no other baseline."""
    reference: np.ndarray
    """Marks the baseline's times that give the climatology."""
    areas: np.ndarray
    standardize: bool

    def apply_to(self, slabs: Slabs, overwrite: bool) -> None:
        slabs.update(self.anomalies, self.conclude(slabs.sum(self.survey)), overwrite)

    def survey(self, slab: Slab) -> FieldSurvey:
        """The first pass."""
        areas = slab.box.take(self.areas)
        run = _time_sums(slab.values, areas)
        baseline = run if slab.baseline is None else _time_sums(slab.baseline, areas)
        cell_sizes = []
        if self._has_other_reference(slab):
            for values, theirs in _some_cells(slab, _as_matrix(slab.values), copy=True):
                normals = self._remove_mean(values, theirs, self.run.known, self.baseline.known)
                spread = spreads.without_noise(normals.spread, normals.level, 0, values.dtype)
                departure = spreads.root_mean_square(self.run.cycle.fit(values, self.run.known))
                cell_sizes.append(spreads.cell_sizes(spread, departure))
        return FieldSurvey(run, baseline, cell_sizes)

    def conclude(self, survey: FieldSurvey) -> WholeField | None:
        """From the sum of the first pass. It is None for a run with no values, such as an absent member."""
        if not survey.run.cells.any():
            return None
        run_times = self.run.known & ~_gaps(survey.run, self.run)
        baseline_times = self._usable_baseline(survey)
        magnitude = max(_magnitude(survey.run, run_times), _magnitude(survey.baseline, baseline_times & self.reference))
        restraint = spreads.Restraint.needed_by(np.hstack(survey.cell_sizes)) if survey.cell_sizes else None
        return WholeField(run_times, baseline_times, magnitude, restraint)

    def anomalies(self, slab: Slab, whole: WholeField | None, overwrite: bool) -> Slab:
        """The second pass. A value that is not finite counts as missing."""
        result = slab.values if overwrite else slab.values.astype(precision(slab.values.dtype), order="C")
        if whole is None:
            return Slab(result, slab.box)
        run_times, baseline_times, magnitude, restraint = whole
        for values, theirs in _some_cells(slab, result.reshape(len(result), -1, copy=False), copy=False):
            normals = self._remove_mean(values, theirs, run_times, baseline_times)
            if not self.standardize:
                continue
            spread = spreads.without_noise(normals.spread, normals.level, magnitude, values.dtype)
            lacks_spread = ((spread == 0) & np.isfinite(normals.level)).any()
            if self._has_other_reference(slab) and (lacks_spread or restraint):
                # Where the baseline has no spread the run's own serves: Sect. 3.1.1 of Ries et al. (2025).
                own = self.run.cycle.fit(values, run_times)
                own_spread = spreads.without_noise(own.spread, normals.level + own.level, magnitude, values.dtype)
                if restraint:
                    spread = restraint.applied(spread, spreads.root_mean_square(own))
                spread = np.where(spread > 0, spread, own_spread)
            with np.errstate(invalid="ignore"):
                self.run.cycle.divide(values, spread)
        return Slab(result, slab.box)

    def _has_other_reference(self, slab: Slab) -> bool:
        """Whether the spread comes from other values than those that it divides."""
        return self.standardize and (slab.baseline is not None or not np.array_equal(self.reference, self.run.known))

    @np.errstate(invalid="ignore", over="ignore")
    def _remove_mean(
        self, values: np.ndarray, baseline: np.ndarray | None, run_times: np.ndarray, baseline_times: np.ndarray
    ) -> Normals:
        """Take the trend and the baseline's mean out of `values`, and give the baseline's normals."""
        if self.run.trend is not None:
            remove_trend(values, self.run.trend, self.run.cycle.design(), self.run.cycle.stretch, run_times)
        if baseline is not None and self.baseline.trend is not None:
            baseline, cycle = baseline.copy(), self.baseline.cycle
            remove_trend(baseline, self.baseline.trend, cycle.design(), cycle.stretch, baseline_times)
        normals = self.baseline.cycle.fit(values if baseline is None else baseline, baseline_times & self.reference)
        self.run.cycle.remove_mean(values, normals)
        return normals

    def _usable_baseline(self, survey: FieldSurvey) -> np.ndarray:
        """The baseline's times that are no gap. Raise if gaps leave too few, as the run would then lose its cells."""
        usual_in_run = usual_area(survey.run.area, self.run.month)[self.baseline.month]
        covers_run = survey.baseline.area >= LEAST_COVERAGE * usual_in_run
        usable = self.baseline.known & covers_run & ~_gaps(survey.baseline, self.baseline)
        # A month in which the run never has values needs no climatology.
        enough = self.reference & (usable | (usual_in_run == 0))
        if shortage := self.baseline.shortage(enough, self.run, self.standardize):
            raise InputError(
                f"There is a gap in the baseline of {self.name}: most of its area has no values "
                f"{self.baseline.when(self.reference & ~enough)}. Without those times {shortage}. Choose another "
                "baseline or period."
            )
        return usable


def _time_sums(values: np.ndarray, areas: np.ndarray) -> TimeSums:
    matrix = _as_matrix(values)
    with np.errstate(over="ignore", invalid="ignore"):
        squares = np.vecdot(matrix, matrix).astype(float)
    cells, area = np.full(len(matrix), matrix.shape[1]), np.full(len(matrix), areas.sum())
    # Only times with missing values, or beyond the range of float32, need a closer look.
    doubtful = np.flatnonzero(~np.isfinite(squares) | (squares < 1e-20))
    for times in np.array_split(doubtful, len(doubtful) * matrix.shape[1] // 2**18 + 1):
        known = np.isfinite(matrix[times])
        filled = np.where(known, matrix[times], 0).astype(float)
        cells[times], area[times], squares[times] = known.sum(axis=1), known @ areas, np.vecdot(filled, filled)
    return TimeSums(cells, area, squares)


def _gaps(sums: TimeSums, record: Record) -> np.ndarray:
    return share_of_usual(sums.area, record.month) < LEAST_COVERAGE


def _magnitude(sums: TimeSums, times: np.ndarray) -> float:
    """The root mean square of the field's values."""
    return np.sqrt(sums.squares[times].sum() / max(sums.cells[times].sum(), 1))


def _as_matrix(values: np.ndarray) -> np.ndarray:
    return values.reshape(len(values), -1).astype(precision(values.dtype), copy=False)


def _some_cells(slab: Slab, matrix: np.ndarray, copy: bool) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    """The columns of `matrix` a few at a time, with the same columns of the slab's baseline."""
    baseline = None if slab.baseline is None else _as_matrix(slab.baseline)
    width = max(_VALUES_AT_ONCE // len(matrix), 64)
    for start in range(0, matrix.shape[1], width):
        cells = slice(start, start + width)
        yield matrix[:, cells].copy() if copy else matrix[:, cells], None if baseline is None else baseline[:, cells]
