"""The importance analysis of one run, in NumPy alone: as one task, or as several where there is work to share."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import dask
import numpy as np
import xarray as xr
from dask.delayed import Delayed

from pangeo_fi.errors import InputError
from pangeo_fi.forecasters.base import Forecaster
from pangeo_fi.forecasters.fitted import Encoder
from pangeo_fi.forecasters.states import Reservoirs
from pangeo_fi.importance import methods
from pangeo_fi.importance.input_features import FeatureChoice
from pangeo_fi.importance.null_band import null_band, null_importances
from pangeo_fi.importance.scores import RunScores, coverage_of, inputs_of, target_of
from pangeo_fi.importance.settings import Importance
from pangeo_fi.importance.zeroing import Fold, ImportanceInputs, forecasts_at
from pangeo_fi.inference.evidence import Calendar, link_evidence

_SECONDS_WORTH_A_TASK = 0.08
_SECONDS_IN_A_JOB = 0.25
_PREDICTORS_IN_A_BATCH = 2**22  # of the surrogates that are refitted side by side


class TargetRegions(NamedTuple):
    """The regions in the target's error sums: first the bands of latitude, which hold every cell, then the user's."""

    bands: int
    has_latitudes: bool
    labels: Sequence[Any]
    errors_if_empty: Sequence[InputError]
    """One for each region, where the user chose them one by one."""

    def split(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """An array over all these regions, by the dimension that each part has in the result."""
        parts = {}
        if self.has_latitudes:
            parts["lat"] = values[..., : self.bands]
        if self.labels:
            parts["region"] = values[..., self.bands :]
        return parts


class PreparedRun(NamedTuple):
    """What all jobs of a run start from."""

    scores: RunScores
    training: RunScores
    """The same run, or the member that the forecaster is fitted on."""
    inputs: ImportanceInputs


class ZeroingPart(NamedTuple):
    """A piece of a run's work, with a guess at its cost."""

    key: tuple[Any, ...]
    compute: Callable[[PreparedRun], Any]
    seconds: float


@dataclasses.dataclass(frozen=True)
class RunAnalysis:
    """What is done to each run. It holds settings and no field, so it is cheap to send to a worker."""

    forecaster: Forecaster
    settings: Importance
    folds: Mapping[int, list[Fold]]
    """For each lead, ascending."""
    times: int
    start: int
    """The first time that is scored."""
    features: Sequence[FeatureChoice]
    regions: TargetRegions
    calendar: Calendar
    reservoirs: Reservoirs | None

    def lazy(self, scores: Delayed, training: Delayed | None, threads: int) -> Delayed:
        """The result of a run, in as many tasks as there are `threads` to use and work for."""
        jobs = self.jobs()
        seconds = sum(job.seconds for job in jobs)
        tasks = min(threads, len(jobs), int(seconds / _SECONDS_WORTH_A_TASK))
        if tasks < 2:
            return dask.delayed(functools.partial(importance, self))(scores, training)
        run = dask.delayed(self.prepare)(scores, training)
        parts = [dask.delayed(functools.partial(zeroing, self))(run, task, tasks) for task in range(tasks)]
        return dask.delayed(self.assemble)(run, parts)

    def prepare(self, scores: RunScores | None, training: RunScores | None) -> PreparedRun | None:
        """Lay out the scores and draw the forecaster's fixed part. A run that is absent stays None."""
        if self.settings.folds != "member":
            training = scores
        if scores is None or training is None:
            return None
        error = scores[self.forecaster.target].error()
        has_values = error.weight[:, self.regions.bands :].any(axis=0)
        for refusal, is_filled in zip(self.regions.errors_if_empty, has_values, strict=False):
            if not is_filled:
                raise refusal

        train_x, train_y = inputs_of(training, self.forecaster), target_of(training, self.forecaster)
        encoder = self._encoder(train_x.shape[1])
        unfitted = {
            lead: self.forecaster.replace(lead=lead).scaled_to(train_x, train_y, encoder) for lead in self.folds
        }
        inputs = ImportanceInputs(
            settings=self.settings,
            seed=self.forecaster.seed,
            start=self.start,
            unfitted=unfitted,
            folds=self.folds,
            x=inputs_of(scores, self.forecaster),
            train_x=None if training is scores else train_x,
            train_y=train_y,
            features=[feature.to_change(scores, self.forecaster) for feature in self.features],
            error=error.union(self.regions.bands),
        )
        return PreparedRun(scores, training, inputs)

    def _encoder(self, columns: int) -> Encoder:
        return self.forecaster.encoder(columns) if self.reservoirs is None else self.reservoirs.checked(columns)

    def jobs(self) -> list[ZeroingPart]:
        """The pieces of work. They are the same however many tasks share them, and so are the last digits."""
        replays, _ = methods.plan(self.settings.method, len(self.features), self.settings.repeats)
        columns = sum(map(self.forecaster.modes_of, self.forecaster.inputs))
        seconds_per_replay = self.times * self.forecaster.seconds_per_row(columns) * (1 + self.settings.block) / 5
        jobs = [ZeroingPart(("evidence",), self._evidence, 1e-4 * self.times * len(self.features))]

        replays_in_a_job = max(math.ceil(_SECONDS_IN_A_JOB / seconds_per_replay), 2)
        for lead, first in itertools.product(self.folds, range(0, len(replays), replays_in_a_job)):
            own = replays[first : first + replays_in_a_job]
            compute = functools.partial(self._replays, lead, own)
            jobs.append(ZeroingPart(("replays", lead, first), compute, len(own) * seconds_per_replay))

        sources = list(dict.fromkeys(feature.inputs for feature in self.features))
        seconds_per_surrogate = seconds_per_replay * len(replays) / len(sources) * (1 + len(self.folds) / 6)
        fitting_in_memory = _PREDICTORS_IN_A_BATCH // (self.times * self.forecaster.predictor_count(columns))
        batch = max(min(fitting_in_memory, int(4 * _SECONDS_IN_A_JOB / seconds_per_surrogate)), 1)
        for source, first in itertools.product(sources, range(0, self.settings.surrogates, batch)):
            features = tuple(at for at, feature in enumerate(self.features) if feature.inputs == source)
            numbers = range(self.settings.surrogates)[first : first + batch]
            refit = functools.partial(self._surrogates, features, numbers)
            jobs.append(ZeroingPart(("surrogates", features, numbers), refit, len(numbers) * seconds_per_surrogate))
        return jobs

    def _evidence(self, run: PreparedRun) -> xr.Dataset:
        """What `findings` needs to test each link."""
        error = run.scores[self.forecaster.target].error()
        shares_of_variance = run.training[self.forecaster.target].summary["variance_fraction"]
        region_means = error.cross[..., -1] / np.where(error.weight > 0, error.weight, np.nan)
        variables = link_evidence(
            {name: scores.values for name, scores in run.scores.items()},
            {name: scores.summary["mean"].values for name, scores in run.scores.items()},
            self.forecaster.target,
            [feature.to_test(run.scores) for feature in self.features],
            self.calendar,
            leads=tuple(self.folds),
            lags=self.forecaster.lags,
            lag_step=self.forecaster.lag_step,
            target_means=self.regions.split(region_means),
            target_share=float(shares_of_variance.sum()),
            start=self.start,
            seed=self.forecaster.seed,
        )
        return xr.Dataset(variables)

    def _replays(self, lead: int, replays: Sequence[methods.Replay], run: PreparedRun) -> dict[str, np.ndarray]:
        """The errors of some replays at one lead."""
        forecasts, held_out = forecasts_at(run.inputs, lead, replays)
        target = run.scores[self.forecaster.target]
        found = {
            "overall": run.inputs.error.rmse(forecasts, self.start)[..., 0],
            "regional": target.error().rmse(forecasts, self.start),
        }
        if held_out is not None:
            found["held_out"] = run.inputs.error.rmse(held_out, self.start)[:, 0]
        if self.settings.maps:
            found["forecasts"] = forecasts * target.root
        return found

    def _surrogates(self, features: Sequence[int], numbers: range, run: PreparedRun) -> np.ndarray:
        steps = self.calendar.steps_per_year
        return null_importances(run.inputs, list(features), numbers, cycle=int(steps) if steps in (4, 12) else 1)

    def assemble(self, run: PreparedRun | None, parts: Sequence[Mapping[tuple[Any, ...], Any]]) -> xr.Dataset | None:
        """The variables of one run, from what `zeroing` gave in each task."""
        if run is None:
            return None
        done = {key: value for part in parts for key, value in part.items()}
        target = run.scores[self.forecaster.target]
        _, shares = methods.plan(self.settings.method, len(self.features), self.settings.repeats)
        replay_keys = sorted(key for key in done if key[0] == "replays")

        def gathered(name: str) -> np.ndarray:
            """Over (lead, ...), with the jobs of one lead end to end."""
            by_lead = [[done[key].get(name) for key in replay_keys if key[1] == lead] for lead in self.folds]
            return np.stack([np.concatenate([one for one in jobs if one is not None]) for jobs in by_lead])

        overall = gathered("overall")
        rise = np.stack([methods.importances(shares, rmse) for rmse in overall])
        regional_rise = np.stack([methods.importances(shares, rmse) for rmse in gathered("regional")])
        result: dict[str, Any] = {
            "importance": (("lead", "feature", "time"), rise),
            "rmse": (("lead", "time"), overall[:, 0]),
            "rmse_held_out": (("lead", "time"), gathered("held_out")),
            "rmse_persistence": (("lead", "time"), target.persistence()[:, self.start :]),
            "rmse_climatology": ("time", run.inputs.error.rmse_of_zero()[self.start :, 0]),
            "modes": ("input", self._existing_modes(run.training), {"units": "1"}),
            **coverage_of(run.scores),
        }
        for dim, values in self.regions.split(regional_rise).items():
            result[f"importance_by_{dim}"] = (("lead", "feature", "time", dim), values)

        if self.settings.surrogates:
            null = np.empty((*rise.shape[:2], self.settings.surrogates, rise.shape[2]))
            for key, values in done.items():
                if key[0] == "surrogates":
                    _, features, numbers = key
                    null[:, features, numbers.start : numbers.stop] = values
            result |= null_band(rise, null)
        if self.settings.maps:
            result["forecasts"] = (("lead", "replay", "time", "mode"), gathered("forecasts"))
            loadings = target.statistics["basis"]["loadings"][: run.inputs.train_y.shape[1]]
            result["loadings"] = (("mode", *(f"cells_{dim}" for dim in loadings.dims[1:])), loadings.values)
        return xr.Dataset(result | dict(done["evidence",].variables))

    def _existing_modes(self, run: RunScores) -> list[np.intp]:
        return [
            np.count_nonzero(scores.summary["singular_values"].values[: self.forecaster.modes_of(name)])
            for name, scores in run.items()
        ]


def importance(analysis: RunAnalysis, scores: RunScores | None, training: RunScores | None) -> xr.Dataset | None:
    """The whole analysis of one run, or None if it is absent."""
    run = analysis.prepare(scores, training)
    return analysis.assemble(run, [zeroing(analysis, run, 0, 1)])


def zeroing(analysis: RunAnalysis, run: PreparedRun | None, task: int, tasks: int) -> dict[tuple[Any, ...], Any]:
    """The results of the jobs that fall to one of several tasks."""
    if run is None:
        return {}
    longest_first = sorted(analysis.jobs(), key=lambda job: -job.seconds)
    return {job.key: job.compute(run) for job in longest_first[task::tasks]}
