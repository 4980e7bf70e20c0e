"""From anomalies to what a forecaster sees of each run. It checks metadata and builds tasks, and reads nothing."""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import dask
import numpy as np
import xarray as xr
from dask.delayed import Delayed

import pangeo_fi
from pangeo_fi.cluster.tasks import threads
from pangeo_fi.data.cf import times
from pangeo_fi.errors import InputError
from pangeo_fi.features import regions
from pangeo_fi.features.anomalies import units_of
from pangeo_fi.features.coverage import is_absent
from pangeo_fi.features.decomposition import Basis, Statistic
from pangeo_fi.features.fields import Run, coords_over, describe_run, run_labels, run_sizes
from pangeo_fi.features.reductions import Reductions
from pangeo_fi.features.region_sums import RegionSums
from pangeo_fi.features.weights import Weights
from pangeo_fi.forecasters.base import Forecaster
from pangeo_fi.forecasters.esn import ESN
from pangeo_fi.forecasters.lags import Lags
from pangeo_fi.forecasters.states import Reservoirs
from pangeo_fi.forecasters.stored import as_text
from pangeo_fi.importance.scores import FieldDescription, RunScores
from pangeo_fi.inference.evidence import MODES

type Statistics = Mapping[str, Mapping[str, Statistic]]
"""What else to compute from each variable, by variable and then by a name of the caller's choice."""

type _Reduced = Mapping[str, Sequence[xr.Dataset]]

_LONG_NAMES = {
    "rmse": "RMSE of the forecast",
    "rmse_persistence": "RMSE of persistence",
    "rmse_climatology": "RMSE of climatology",
    "missing_values": "values missing in cells that have others",
    "area_covered": "share of the grid's area that has values",
    "least_coverage": "least share of its usual area that a time has",
    "times_with_holes": "times that lack over 1% of their usual area",
}


def modes_to_find(forecaster: Forecaster, variable: str) -> int:
    """Every analysis finds at least the modes that the test of a link takes, so that all can share their EOFs."""
    return max(forecaster.modes_of(variable), MODES)


def require_forecaster(given: Any) -> Forecaster:
    if not isinstance(given, Forecaster):
        raise InputError(f"The settings must be a pangeo_fi.ESN, Linear or Regressor, not a {type(given).__name__}.")
    return given


def given_reservoirs(given: xr.Dataset | None, forecaster: Forecaster) -> Reservoirs | None:
    """The reservoirs in the keyword `reservoir`, which take the place of a network's draw."""
    if given is None:
        return None
    if not isinstance(forecaster, ESN):
        raise InputError(f"`reservoir` belongs to an ESN, and a {type(forecaster).__name__} has none.")
    try:
        u = given["U"].transpose("reservoir", "unit", "column").values.astype(float)
        w = given["W"].transpose("reservoir", "unit", "from_unit").values.astype(float)
    except KeyError, ValueError, TypeError, IndexError:
        raise InputError(
            "`reservoir` must be a Dataset with U(reservoir, unit, column) and W(reservoir, unit, from_unit)."
        ) from None
    return Reservoirs(u, w, Lags(forecaster.lags, forecaster.lag_step))


class ForecastData:
    """The variables that a forecaster needs.

    `own`, `split` and `projected` give lazy results, which compute to None for a run that is absent.

    Args:
        z: Anomalies.
        forecaster: It names the variables, and says how their EOFs are made.
        names: The variables to use in place of the forecaster's.
    """

    def __init__(self, z: xr.Dataset | Reductions, forecaster: Forecaster, names: Sequence[str] | None = None) -> None:
        self.forecaster = require_forecaster(forecaster)
        self.reductions = Reductions.of(z)
        self.z = self.reductions.z
        self.fields = {name: self.reductions.field(name) for name in names or forecaster.fields}
        for name, field in self.fields.items():
            if field.time != "time":
                raise InputError(f"{name} is along {field.time!r}, and others along 'time'. Give them one time axis.")
        if names is None:
            forecaster.require_known_modes(list(map(str, self.z.data_vars)))
        self.time = self.z["time"].values
        times.require_regular(self.time, " and ".join(self.fields))
        self.sizes = run_sizes(field.da for field in self.fields.values())
        self.weights = {name: self.reductions.weights(name, forecaster.eof_weights) for name in self.fields}

    @property
    def target(self) -> xr.DataArray:
        return self.fields[self.forecaster.target].da

    def threads_for_a_run(self) -> int:
        """Among how many tasks a run's work is worth sharing. With many runs, they alone keep every thread busy."""
        runs = math.prod(self.sizes.values())
        return min(threads(), math.ceil(2 * threads() / runs))

    def overall_error(self, weights: Weights, leads: Sequence[int]) -> Statistics:
        """What `Scores.error` and `Scores.persistence` need, over all cells of the target."""
        target = self.forecaster.target
        whole = regions.everywhere(self.reductions.weights(target, weights))
        return {target: {"error": RegionSums([whole], 1, lead=tuple(leads))}}

    def bases(self) -> Statistics:
        """The EOFs of every variable over its grid, as the statistic "basis"."""
        return {name: {"basis": Basis(field.space)} for name, field in self.fields.items()}

    def own(self, run: Run, statistics: Statistics) -> Delayed:
        """The `RunScores` of a run on its own EOFs."""
        return self._task(_own_scores, run, statistics)(self._decomposed(run, statistics))

    def split(self, run: Run, count: int, statistics: Statistics) -> Delayed:
        """The `RunScores` of all times of a run, on the EOFs of the first `count`."""
        reduced = {
            name: self.reductions.decompose_first(
                name, run, count, modes_to_find(self.forecaster, name), self.weights[name], _asked(statistics, name)
            )
            for name in self.fields
        }
        return self._task(_split_scores, run, statistics)(reduced)

    def projected(self, run: Run, bases: Mapping[str, Any], input_sizes: Any, statistics: Statistics) -> Delayed:
        """The `RunScores` of a run on EOFs that were made elsewhere, with the `Scores.size` found there."""
        reduced = {
            name: self.reductions.project(name, run, bases[name], _asked(statistics, name)) for name in self.fields
        }
        return self._task(_projected_scores, run, statistics)(reduced, bases, input_sizes)

    def training_run(self, run: Run) -> tuple[Delayed, dict[str, Delayed], Delayed]:
        """A run to fit on: its `RunScores`, then the `bases` and `input_sizes` that `projected` takes."""
        bases = self.bases()
        reduced = self._decomposed(run, bases)
        scores = self._task(_own_scores, run, bases)(reduced)
        return (
            scores,
            {name: dask.delayed(operator.getitem)(lazy, 1) for name, lazy in reduced.items()},
            dask.delayed(_input_sizes)(scores),
        )

    def _decomposed(self, run: Run, statistics: Statistics) -> dict[str, Delayed]:
        return {
            name: self.reductions.decompose(
                name, run, modes_to_find(self.forecaster, name), self.weights[name], _asked(statistics, name)
            )
            for name in self.fields
        }

    def _task(self, function: Callable[..., RunScores | None], run: Run, statistics: Statistics) -> Delayed:
        descriptions = {}
        for name, field in self.fields.items():
            labels = run_labels(field.da, {dim: run[dim] for dim in field.runs})
            descriptions[name] = FieldDescription(
                name=name,
                name_and_run=describe_run(name, labels),
                has_cells=bool(field.space),
                attrs=units_of(field.da),
                statistics=list(statistics.get(name, ())),
                time=self.time,
            )
        return dask.delayed(functools.partial(function, descriptions))

    def training(self, until: Any, forecaster: Forecaster | None = None) -> int:
        """The number of times up to and including the date `until`. Some must be left to test on."""
        count = int(times.within(self.time, (None, until)).sum())
        if not 0 < count < len(self.time):
            step = times.frequency(self.time)
            first, last = (times.label(self.time[at], step) for at in (0, -1))
            left = "train" if count == 0 else "test"
            raise InputError(
                f"train_until={until!r} leaves no times to {left} on: the data run from {first} to {last}."
            )
        (forecaster or self.forecaster).require_length(count, what=f"The training period up to {until}")
        return count

    def labelled(self, result: xr.Dataset, start: int | None, names: Mapping[str, str], **settings: Any) -> xr.Dataset:
        """Add coordinates, long `names`, units and the settings. The result's times are those from `start` on."""
        units = units_of(self.target)
        for name, long_name in (_LONG_NAMES | dict(names)).items():
            if name in result.variables:
                variable = result.variables[name]
                variable.attrs = {"long_name": long_name, **(variable.attrs or units)}
        result = result.assign_coords(coords_over(self.z, self.sizes.keys() & result.sizes.keys()))
        if "input" in result.dims:
            result = result.assign_coords(input=list(self.fields))
        if start is not None:
            result = result.assign_coords(time=self.z.variables["time"][start:])
        return result.assign_attrs(
            target=self.forecaster.target,
            settings=as_text(self.forecaster, **settings),
            pangeo_fi_version=pangeo_fi.__version__,
        )


def _asked(statistics: Statistics, variable: str) -> list[Statistic]:
    return list(statistics.get(variable, {}).values())


def _any_is_absent(reduced: _Reduced) -> bool:
    return any(is_absent(summary) for summary, *_ in reduced.values())


def _own_scores(fields: Mapping[str, FieldDescription], reduced: _Reduced) -> RunScores | None:
    if _any_is_absent(reduced):
        return None
    return {name: field.own_scores(reduced[name]) for name, field in fields.items()}


def _split_scores(fields: Mapping[str, FieldDescription], reduced: _Reduced) -> RunScores | None:
    if _any_is_absent(reduced):
        return None
    run = {}
    for name, field in fields.items():
        training_summary, *of_all_times = reduced[name]
        training = field.own_scores([training_summary])
        run[name] = field.scores(of_all_times, training.root, training.size)
    return run


def _projected_scores(
    fields: Mapping[str, FieldDescription],
    reduced: _Reduced,
    bases: Mapping[str, xr.Dataset],
    input_sizes: Mapping[str, float] | None,
) -> RunScores | None:
    if input_sizes is None or _any_is_absent(reduced):
        return None
    run = {}
    for name, field in fields.items():
        cells = np.isfinite(bases[name]["loadings"].values[0]).sum()
        run[name] = field.scores(reduced[name], math.sqrt(cells), input_sizes[name])
    return run


def _input_sizes(run: RunScores | None) -> dict[str, float] | None:
    return None if run is None else {name: scores.size for name, scores in run.items()}
