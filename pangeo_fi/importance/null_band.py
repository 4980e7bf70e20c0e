"""The importance that an input with no bearing on the target gets by chance, from surrogates of the real input."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from pangeo_fi.forecasters.fitted import Predictors
from pangeo_fi.importance import methods
from pangeo_fi.importance.methods import Feature
from pangeo_fi.importance.zeroing import FoldedFit, ImportanceInputs

LEVEL = 0.05
"""The p-value that `null_upper` marks."""

_TREND_DEGREE = 10
_TIMES_PER_DEGREE = 20  # a shorter series keeps a simpler trend, or its surrogates would be copies of it
_FLOAT32_ROUNDING = 1e-6  # of an importance, as a share of the RMSE


def surrogates(
    values: np.ndarray, seeds: Sequence[Sequence[int]], cycle: int = 1, part: np.ndarray | None = None
) -> np.ndarray:
    """Series with the trend and the spectrum of `values`, and none of their timing, over (time, seed, score).

    All scores get one set of random Fourier phases, which keeps their correlations at every lag. Two things are kept as
    they are. One is the slow trend, since any series that shares the target's trend helps to fit it. The other is the
    mean at each step of the annual `cycle`: anomalies have none, and a surrogate that spent variance on one would fit
    worse than real noise. Given a `part` of the values, the result is that part of each surrogate.
    """
    times = len(values)
    kept = _kept_basis(times, cycle)
    free = (times - 1) // 2  # the frequencies that have a phase
    turns = np.zeros((len(seeds), times // 2 + 1))
    turns[:, 1 : 1 + free] = [np.random.default_rng(seed).random(free) for seed in seeds]
    rotations = np.exp(2j * np.pi * turns)[:, None]

    def without_kept(series: np.ndarray) -> np.ndarray:
        return series - (series @ kept) @ kept.T

    def rotated(rest: np.ndarray) -> np.ndarray:
        return without_kept(np.fft.irfft(np.fft.rfft(rest) * rotations, times))

    rest = without_kept(values.T)
    drawn = rotated(rest)
    sizes = np.linalg.norm(drawn, axis=(1, 2), keepdims=True)
    to_same_variance = np.linalg.norm(rest) / np.where(sizes > 0, sizes, 1)
    if part is not None:
        values, rest = part, without_kept(part.T)
        drawn = rotated(rest)
    return (values.T - rest + to_same_variance * drawn).transpose(2, 0, 1)


@functools.lru_cache(4)
def _kept_basis(times: int, cycle: int) -> np.ndarray:
    """Orthonormal columns that span the means of the annual cycle and a slow polynomial."""
    if times <= 1.5 * cycle:
        cycle = 1
    steps = np.eye(cycle)[np.arange(times) % cycle]
    degree = min(_TREND_DEGREE, times // _TIMES_PER_DEGREE)
    trend = np.polynomial.legendre.legvander(np.linspace(-1, 1, times), degree)[:, 1:]
    return np.linalg.qr(np.hstack([steps, trend])).Q


def null_importances(inputs: ImportanceInputs, own: Sequence[int], numbers: range, cycle: int) -> np.ndarray:
    """The importance of the features `own`, which are those of one source, when that source is a surrogate.

    The reservoirs stay, and so does the scaling, since a surrogate keeps its mean and variance. The readouts are fitted
    again. Leads with the same penalty share the surrogates' predictors, and one solution for their readouts.

    Returns:
        An array over (lead, feature, surrogate, time).
    """
    by_penalty = defaultdict(list)
    for lead, unfitted in inputs.unfitted.items():
        by_penalty[unfitted.readout.penalty].append(lead)
    found: dict[int, np.ndarray] = {}
    for leads in by_penalty.values():
        found.update(zip(leads, _null_at(inputs, leads, own, numbers, cycle), strict=True))
    return np.stack([found[lead] for lead in inputs.unfitted])


def _null_at(
    inputs: ImportanceInputs, leads: Sequence[int], own: Sequence[int], numbers: range, cycle: int
) -> np.ndarray:
    unfitted, known = inputs.unfitted[leads[0]], slice(-leads[0])
    columns = np.array(inputs.features[own[0]].source)
    seeds = [[inputs.seed, number, 4, columns[0]] for number in numbers]

    def with_surrogates(x: np.ndarray) -> tuple[np.ndarray, Predictors]:
        swapped = np.repeat(x[:, None], len(seeds), axis=1)
        swapped[..., columns] = drawn = surrogates(x[:, columns], seeds, cycle)
        return swapped, unfitted.predictors_plus(unfitted.predictors(x), columns, drawn - x[:, None, columns])

    def for_surrogates(at: int, feature: Feature) -> Feature:
        if feature.part is None:
            return feature
        if at in own:
            return feature._replace(part=surrogates(inputs.x[known, columns], seeds, cycle, feature.part))
        return feature._replace(part=feature.part[:, None])

    x, predictors = with_surrogates(inputs.x[known])
    training = predictors if inputs.train_x is None else with_surrogates(inputs.train_x[known])[1]
    fit = FoldedFit(inputs, leads, predictors, training)

    replays, shares = methods.plan(inputs.settings.method, len(inputs.features), inputs.settings.repeats)
    needed = np.flatnonzero(shares[own].any(axis=0))
    features = [for_surrogates(*pair) for pair in enumerate(inputs.features_until(known.stop))]
    rmse = np.stack([_errors(inputs, leads, fit.replayed(replays[at], x, features)) for at in needed])
    found = methods.importances(shares[np.ix_(own, needed)], rmse)

    # Raised to the rounding, a surrogate ties with an importance that is too small to be told from it.
    rounding = _FLOAT32_ROUNDING * rmse[0]
    return np.where(np.abs(found) < rounding, rounding, found).swapaxes(0, 1)


def _errors(inputs: ImportanceInputs, leads: Sequence[int], forecasts: np.ndarray) -> np.ndarray:
    """The RMSE over (lead, surrogate, time), of forecasts over (row, surrogate, the modes of each lead)."""
    times = len(inputs.x) - inputs.start
    errors = []
    for lead, own in zip(leads, np.split(forecasts, len(leads), axis=-1), strict=True):
        first_row = leads[-1] - lead
        scored = own[first_row : first_row + times].swapaxes(0, 1)
        errors.append(inputs.error.rmse(scored, inputs.start)[..., 0])
    return np.stack(errors)


def null_band(importance: np.ndarray, null: np.ndarray) -> dict[str, Any]:
    """The variables of the band, from the importances of a run and those of its surrogates."""
    count = null.shape[-2]
    at_least_as_large = (null >= importance[..., None, :]).sum(axis=-2)
    p_value = np.where(np.isnan(importance), np.nan, (1 + at_least_as_large) / (1 + count))

    rank = int(LEVEL * (count + 1) + 1e-9)  # to pass, an importance must be above the surrogate of this rank
    upper = np.sort(null, axis=-2)[..., -rank, :] if rank else np.full_like(importance, np.inf)
    dims = ("lead", "feature", "time")
    return {
        "null_importance": (("lead", "feature", "surrogate", "time"), null),
        "null_mean": (dims, null.mean(axis=-2)),
        "null_upper": (dims, upper),
        "p_value": (dims, p_value, {"units": "1"}),
    }
