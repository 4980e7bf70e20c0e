"""More training runs from the few there are, by recombining what they share with how they differ."""

import numpy as np
import scipy.sparse

from pangeo_fi.years.network.perceptron import Samples

_FEWEST_RUNS = 3  # that give a year a mean worth the name
_MOST_COPIES = 15
_MOST_MADE_UP_SCORES = 12_000_000  # so that training fits beside the fields on a small worker
_MIXED_DEPARTURES = 4
_NEARBY_YEARS = 25
_INFLATION = 1.1  # a run is nearer to a mean that it is part of than a new run would be
_SENSITIVITY_SPREAD = 0.1
_SHARE_PAST_EACH_END = 0.01
_CHANGE_PAST_END = 0.5  # at most, as a share of the whole change
_YEARS_PAST_END = 0.1  # at most, as a share of the whole period


def recombined(samples: Samples, runs: int, seed: int) -> Samples | None:
    """Enough made-up maps to stand, with `samples`, for `runs` runs in all, or None if none are called for.

    With a few dozen models, a network learns their quirks by heart. A made-up map is the mean of the runs in its year,
    with the change since the first years scaled by about ±10%, as a model's sensitivity would. To this is added a
    mix of four departures from the mean, of any runs in years nearby, each with a random sign. The mix has the
    covariance of real departures, but is like none of them.
    """
    years, year_index, run_counts = np.unique(samples.years, return_inverse=True, return_counts=True)
    copies_wanted = int(runs / run_counts.mean()) - 1
    copies = min(copies_wanted, _MOST_COPIES, _MOST_MADE_UP_SCORES // samples.scores.size)
    usable = np.flatnonzero(run_counts[year_index] >= _FEWEST_RUNS)
    if copies < 1 or not usable.size:
        return None

    dtype = samples.scores.dtype
    means = yearly_means(samples).astype(dtype)
    early_mean = means[: len(years) // 5 + 1].mean(axis=0)
    changes = means - early_mean
    departures = samples.scores - means[year_index]

    rng = np.random.default_rng([seed, 1])
    originals = np.tile(usable, copies)
    sensitivities = rng.lognormal(0, _SENSITIVITY_SPREAD, len(originals))
    donors = usable[_draw_nearby(samples.years[usable], samples.years[originals], rng)]
    signs = rng.choice([-1.0, 1.0], donors.shape)
    shares = signs * _INFLATION / np.sqrt(_MIXED_DEPARTURES)

    # Each made-up map is a weighted sum of a few rows of this table, so one sparse product makes them all.
    table = np.concatenate([changes, departures])
    rows = np.column_stack([year_index[originals], len(changes) + donors])
    weights = np.column_stack([sensitivities, shares]).astype(dtype)
    row_starts = np.arange(0, rows.size + 1, rows.shape[1])
    mixing = scipy.sparse.csr_array((weights.ravel(), rows.ravel(), row_starts), shape=(len(rows), len(table)))
    made_up = mixing @ table
    made_up += early_mean
    return Samples(made_up, samples.years[originals])


def past_the_ends(samples: Samples, seed: int) -> Samples:
    """A few made-up maps that lie beyond the first and the last year, and are dated so.

    A network that is trained on many maps learns that no year is later than the last, and its answer levels off short
    of it. No search could then find the map of that year. These maps keep the answer rising through both ends.
    """
    first = samples.years.min()
    last = samples.years.max()
    period = last - first
    at_start = np.flatnonzero(samples.years <= first + period / 100)
    at_end = np.flatnonzero(samples.years >= last - period / 100)
    whole_change = samples.scores[at_end].mean(axis=0) - samples.scores[at_start].mean(axis=0)

    rng = np.random.default_rng([seed, 2])
    count = int(_SHARE_PAST_EACH_END * len(samples.years))
    rows = np.concatenate([rng.choice(at_start, count), rng.choice(at_end, count)])
    how_far = np.concatenate([-rng.random(count), rng.random(count)])
    scores = samples.scores[rows] + np.outer(how_far * _CHANGE_PAST_END, whole_change)
    years = samples.years[rows] + how_far * _YEARS_PAST_END * period
    return Samples(scores.astype(samples.scores.dtype), years)


def yearly_means(samples: Samples) -> np.ndarray:
    """The mean scores `(year, input)` of each year that there is, from the first to the last."""
    return np.array([samples.scores[samples.years == year].mean(axis=0) for year in np.unique(samples.years)])


def _draw_nearby(years: np.ndarray, wanted: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each of the `wanted` years, a few random positions in `years` that hold a year nearby."""
    order = np.argsort(years, kind="stable")
    first = np.searchsorted(years[order], wanted - _NEARBY_YEARS, side="left")
    end = np.searchsorted(years[order], wanted + _NEARBY_YEARS, side="right")
    drawn = rng.integers(first[:, None], end[:, None], (len(wanted), _MIXED_DEPARTURES))
    return order[drawn]
