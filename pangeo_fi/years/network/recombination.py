"""More training runs from the few there are, by recombining what they share with how they differ."""

import numpy as np

from pangeo_fi.years.network.perceptron import Samples

_SHIFT = 25  # years
_INFLATION = 1.1  # a run is nearer to a mean that it is part of than a new run would be
_SENSITIVITY = 0.1
_FEWEST, _MOST_COPIES = 3, 3


def recombined(samples: Samples, runs: int, seed: int) -> Samples:
    """`samples`, which go run by run and year by year, then altered copies of them, to make up to `runs` runs.

    A copy of a sample is the mean of its year, plus or minus a departure from the mean at a year nearby. Its change
    since the first years is scaled by about ±10%. Fewer than three runs have no mean worth the name, and get no copies.
    """
    x, years = samples
    _, year, counts = np.unique(years, return_inverse=True, return_counts=True)
    copies = min(int(runs / counts.mean()) - 1, _MOST_COPIES)
    if copies < 1 or counts.mean() < _FEWEST:
        return samples
    rng = np.random.default_rng([seed, 1])
    means = np.zeros((len(counts), x.shape[1]))
    np.add.at(means, year, x / counts[year, None])
    origin = means[: len(means) // 5 + 1].mean(axis=0)
    rows = np.tile(np.arange(len(x)), copies)
    near = np.clip(rows + rng.integers(-_SHIFT, _SHIFT + 1, len(rows)), 0, len(x) - 1)
    near = np.where(np.abs(years[near] - years[rows]) <= _SHIFT, near, rows)
    departures = (x - means[year])[near] * rng.choice([-_INFLATION, _INFLATION], (len(rows), 1))
    made = origin + (means[year[rows]] - origin + departures) * rng.lognormal(0, _SENSITIVITY, (len(rows), 1))
    return np.concatenate([x, made], dtype=x.dtype), np.concatenate([years, years[rows]])
