"""What each method of importance puts in the place of a feature, and how its replays add up."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from pangeo_fi.forecasters.replay import Change

Method = Literal["zero", "permute", "shuffle", "conditional", "shapley"]


class Feature(NamedTuple):
    """Some columns of the scores, or the `part` of them that comes from one region of the input."""

    columns: np.ndarray
    source: tuple[int, ...]
    """The columns of the inputs that it belongs to. A surrogate replaces all of them."""
    part: np.ndarray | None = None


class Replay(NamedTuple):
    features: tuple[int, ...]
    repeat: int = 0


def plan(method: Method, features: int, repeats: int) -> tuple[list[Replay], np.ndarray]:
    """The replays to make, and the matrix that turns their errors into importances. The first changes nothing."""
    if method != "shapley":
        count = repeats if method in ("permute", "shuffle") else 1
        replays = [Replay(()), *(Replay((k,), repeat) for k in range(features) for repeat in range(count))]
        return replays, np.hstack([-np.ones((features, 1)), np.repeat(np.eye(features), count, 1) / count])
    groups = [group for size in range(features + 1) for group in itertools.combinations(range(features), size)]

    def share(k: int, group: tuple[int, ...]) -> float:
        inside = k in group
        return (1 if inside else -1) / (features * math.comb(features - 1, len(group) - inside))

    return [Replay(group) for group in groups], np.array([[share(k, g) for g in groups] for k in range(features)])


def change(method: Method, x: np.ndarray, features: Sequence[Feature], replay: Replay, block: int, seed: int) -> Change:
    """What a replay does to the raw scores `x`."""
    chosen = [features[k] for k in replay.features]
    columns = np.unique(np.concatenate([feature.columns for feature in chosen]))
    total = np.zeros((len(x), len(columns)))
    for feature in chosen:
        values = x[:, feature.columns] if feature.part is None else feature.part
        at = np.searchsorted(columns, feature.columns)
        total[:, at] -= values
        if method == "shuffle":
            total[:, at] += shuffled(values, seed, replay.repeat)
        elif method == "conditional":
            total[:, at] += predicted(values, np.delete(x, feature.source, 1))
    if method == "permute":
        return Change(columns, total, -total, shifts(len(x), block, seed, replay.repeat))
    return Change(columns, total)


def shifts(times: int, block: int, seed: int, repeat: int) -> np.ndarray:
    """For each time, the distance to a block that does not overlap its own.

    One distance for all would move an event whole to other times, where it would look like a second one.
    """
    return np.random.default_rng([seed, repeat, 2]).integers(block, times - block + 1, times)


def shuffled(values: np.ndarray, seed: int, repeat: int) -> np.ndarray:
    """The scores of each time in another order (Goode et al. 2024)."""
    return np.random.default_rng([seed, repeat, 3]).permuted(values, axis=1)


def predicted(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """What a ridge regression on the `others` at the same time predicts, fitted with that time left out.

    Each column takes the penalty that predicts it best, so one that the others say nothing about gets its mean.
    """
    u, singular, _ = np.linalg.svd(others - others.mean(0), full_matrices=False)
    centred = values - values.mean(0)
    penalties = (singular.max(initial=0) ** 2 or 1) * np.logspace(-8, 2, 11)
    kept = singular**2 / (singular**2 + penalties[:, None])
    leverage = kept @ (u**2).T + 1 / len(values)
    residuals = (centred - u @ (kept[:, :, None] * (u.T @ centred))) / np.maximum(1 - leverage, 1e-12)[:, :, None]
    best = (residuals**2).sum(1).argmin(0)
    return values - residuals[best, :, np.arange(values.shape[1])].T
