"""What each method of importance puts in the place of a feature, and how its replays add up.

Scores are over (time, column), or over (time, series, column) for several surrogates of one input.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from pangeo_fi.forecasters.fitted import Change
from pangeo_fi.forecasters.ridge import leave_one_out

Method = Literal["zero", "permute", "shuffle", "conditional", "shapley"]


class Feature(NamedTuple):
    """Some columns of the scores, or the `part` of them that comes from one region of the input."""

    columns: np.ndarray
    source: tuple[int, ...]
    """The columns of the inputs that it belongs to. A surrogate replaces all of them."""
    part: np.ndarray | None = None


class Replay(NamedTuple):
    """One pass of forecasts, with the features at these positions changed."""

    features: tuple[int, ...]
    repeat: int = 0


def plan(method: Method, features: int, repeats: int) -> tuple[list[Replay], np.ndarray]:
    """The replays to make, and the matrix that turns their errors into importances. The first changes nothing."""
    if method == "shapley":
        subsets = [subset for size in range(features + 1) for subset in itertools.combinations(range(features), size)]
        shares = [[_shapley_share(feature, subset, features) for subset in subsets] for feature in range(features)]
        return [Replay(subset) for subset in subsets], np.array(shares)

    draws = repeats if method in ("permute", "shuffle") else 1
    replays = [Replay((feature,), repeat) for feature in range(features) for repeat in range(draws)]
    mean_of_draws = np.repeat(np.eye(features), draws, axis=1) / draws
    return [Replay(()), *replays], np.hstack([-np.ones((features, 1)), mean_of_draws])


def _shapley_share(feature: int, subset: tuple[int, ...], features: int) -> float:
    if feature in subset:
        return 1 / (features * math.comb(features - 1, len(subset) - 1))
    return -1 / (features * math.comb(features - 1, len(subset)))


def importances(shares: np.ndarray, rmse: np.ndarray) -> np.ndarray:
    """From the errors of the replays (Eq. 14 and 15). A difference that is only rounding is zero."""
    unchanged = rmse[0]
    rise = np.tensordot(shares, rmse - unchanged, axes=1)
    return np.where(np.abs(rise) <= 1e-12 * unchanged, 0.0, rise)


def change(method: Method, x: np.ndarray, features: Sequence[Feature], replay: Replay, block: int, seed: int) -> Change:
    """What a replay does to the scores `x`."""
    chosen = [features[at] for at in replay.features]
    columns = np.unique(np.concatenate([feature.columns for feature in chosen]))
    added = np.zeros((*x.shape[:-1], len(columns)))
    for feature in chosen:
        values = x[..., feature.columns] if feature.part is None else feature.part
        own = np.searchsorted(columns, feature.columns)
        added[..., own] -= values
        if method == "shuffle":
            added[..., own] += shuffled(values, seed, replay.repeat)
        elif method == "conditional":
            one_series = x if x.ndim == 2 else x[:, 0]  # surrogates differ only in the source, which is left out
            added[..., own] += predicted(values, np.delete(one_series, feature.source, axis=1))
    if method == "permute":
        return Change(columns, added, donor=-added, shifts=shifts(len(x), block, seed, replay.repeat))
    return Change(columns, added)


def shifts(times: int, block: int, seed: int, repeat: int) -> np.ndarray:
    """For each time, the distance to a block that does not overlap its own.

    One distance for all would move an event whole to other times, where it would look like a second one.
    """
    return np.random.default_rng([seed, repeat, 2]).integers(block, times - block + 1, times)


def shuffled(values: np.ndarray, seed: int, repeat: int) -> np.ndarray:
    """The scores of each time in another order (Goode et al. 2024), which is the same for all series."""
    in_order = np.tile(np.arange(values.shape[-1]), (len(values), 1))
    order = np.random.default_rng([seed, repeat, 3]).permuted(in_order, axis=1)
    return np.take_along_axis(values, order if values.ndim == 2 else order[:, None], axis=-1)


def predicted(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """What a ridge regression on the `others` at the same time predicts, fitted with that time left out.

    Each column takes the penalty that predicts it best, so one that the others say nothing about gets its mean.
    """
    columns = values.reshape(len(values), -1)
    _, residuals = leave_one_out(others, columns, np.logspace(-8, 2, 11))
    best = np.square(residuals).sum(axis=1).argmin(axis=0)
    least = np.take_along_axis(residuals, best[None, None], axis=0)
    return values - least.reshape(values.shape)
