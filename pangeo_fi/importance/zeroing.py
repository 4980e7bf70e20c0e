"""The forecasts of one run with each feature changed in turn, scored on the training times or on held-out ones."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pangeo_fi.errors import InputError
from pangeo_fi.features.error_sums import ErrorSums
from pangeo_fi.forecasters.base import Forecaster
from pangeo_fi.forecasters.fitted import Fitted, Predictors
from pangeo_fi.importance import methods
from pangeo_fi.importance.methods import Feature, Replay
from pangeo_fi.importance.settings import Importance

_SKILL_FOLDS = 5


class Fold(NamedTuple):
    """Some rows to score, and the rows that their readout is fitted on. None stands for all."""

    scored: range
    fitted: np.ndarray | None


class ImportanceInputs(NamedTuple):
    """All that the replays of one run need. Scores are over (time, column), at all times."""

    settings: Importance
    seed: int
    start: int
    """The first time that is scored."""
    unfitted: Mapping[int, Fitted]
    """For each lead, the forecaster with all but its readout."""
    folds: Mapping[int, list[Fold]]
    """For each lead."""
    x: np.ndarray
    train_x: np.ndarray | None
    """The inputs of another run to fit on, or None to fit on `x`."""
    train_y: np.ndarray
    features: list[Feature]
    error: ErrorSums
    """Of the target over its whole area."""

    def rows(self, leads: Sequence[int]) -> range:
        """The rows from which any of the ascending `leads` forecasts a time that is scored."""
        span = self.unfitted[leads[0]].encoder.span
        return range(self.start - leads[-1] - span, len(self.x) - leads[0] - span)

    def features_until(self, stop: int) -> list[Feature]:
        """The features of ``x[:stop]``."""
        return [one if one.part is None else one._replace(part=one.part[:stop]) for one in self.features]


def folds_of(times: int, forecaster: Forecaster, settings: Importance) -> list[Fold]:
    """The folds that the settings ask for. It raises if the series is too short for them."""
    blocks = 2 if settings.method == "permute" else 1
    forecaster.require_length(times, blocks * settings.block)
    rows = times - forecaster.first
    if not isinstance(settings.folds, int):
        return [Fold(range(rows), None)]

    gap = settings.gap
    if gap is None:
        gap = max(forecaster.first, forecaster.lead + settings.block - 1)
    folds = _consecutive_folds(rows, settings.folds, gap) if settings.folds <= rows else []
    if not folds or any(fold.fitted is not None and len(fold.fitted) < 2 for fold in folds):
        raise InputError(
            f"The series is too short: {times} times cannot make {settings.folds} folds with a gap of {gap}."
        )
    return folds


def _consecutive_folds(rows: int, count: int, gap: int) -> list[Fold]:
    """Stretches of rows, each fitted on the rows more than `gap` away."""
    every = np.arange(rows)
    folds = []
    for stretch in np.array_split(every, count):
        is_far = (every < stretch[0] - gap) | (every > stretch[-1] + gap)
        folds.append(Fold(range(stretch[0], stretch[-1] + 1), every[is_far]))
    return folds


class FoldedFit:
    """A readout for each fold, which together forecast the rows that are scored.

    Args:
        inputs: The run.
        leads: The leads to fit, ascending. They take the scaling and the penalty of the first.
        predictors: Of the series to forecast from.
        training: Of the series to fit on.
        folds: If not those that the settings ask for.
    """

    def __init__(
        self,
        inputs: ImportanceInputs,
        leads: Sequence[int],
        predictors: Predictors,
        training: Predictors,
        folds: Sequence[Fold] | None = None,
    ) -> None:
        self._inputs, self._predictors = inputs, predictors
        self._fits: list[tuple[Fitted, range]] = []
        wanted = inputs.rows(leads)
        for fold in folds or inputs.folds[leads[0]]:
            if rows := range(max(fold.scored.start, wanted.start), min(fold.scored.stop, wanted.stop)):
                fitted = inputs.unfitted[leads[0]].refit(training, inputs.train_y, leads, fold.fitted)
                self._fits.append((fitted, rows))

    def unchanged(self) -> np.ndarray:
        """The forecast over (row, [series], mode)."""
        return np.concatenate([fitted.predict(self._predictors, rows) for fitted, rows in self._fits])

    def replayed(self, replay: Replay, x: np.ndarray, features: Sequence[Feature]) -> np.ndarray:
        """The same with some features of the scores `x` changed."""
        if not replay.features:
            return self.unchanged()
        method, block = self._inputs.settings.method, self._inputs.settings.block
        change = methods.change(method, x, features, replay, block, self._inputs.seed)
        forecasts = [fitted.predict_changed(self._predictors, change, block, rows) for fitted, rows in self._fits]
        return np.concatenate(forecasts)


def forecasts_at(
    inputs: ImportanceInputs, lead: int, replays: Sequence[Replay]
) -> tuple[np.ndarray, np.ndarray | None]:
    """The forecasts over (replay, time, mode) and, if one replay changes nothing, a forecast of held-out times."""
    unfitted = inputs.unfitted[lead]
    x = inputs.x[:-lead]
    predictors = unfitted.predictors(x)
    training = predictors if inputs.train_x is None else unfitted.predictors(inputs.train_x[:-lead])
    fit = functools.partial(FoldedFit, inputs, [lead], predictors, training)

    as_asked, features = fit(), inputs.features_until(-lead)
    forecasts = np.stack([as_asked.replayed(replay, x, features) for replay in replays])
    if replays[0].features:
        return forecasts, None
    if inputs.settings.folds:
        return forecasts, forecasts[0]

    rows = predictors.values.shape[1]
    gap = min(lead + unfitted.encoder.span, rows // _SKILL_FOLDS)
    return forecasts, fit(_consecutive_folds(rows, min(_SKILL_FOLDS, rows), gap)).unchanged()
