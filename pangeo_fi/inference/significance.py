"""Tests over many times and inputs at once. Arrays of curves are over (series, draw, time), and NaN is no value."""

import numpy as np

_NEIGHBOURHOOD = 16  # the neighbours of a time lie within one part in so many of the series


def departures(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far each draw lies above the mean of the surrogates, and their variance. Draw 0 is the real one.

    Each surrogate is set against the other surrogates, so no draw takes part in its own yardstick.
    """
    count = values.shape[1] - 1
    above = values - values[:, 1:].mean(1, keepdims=True)
    squares = (above[:, 1:] ** 2).sum(1, keepdims=True)
    others = squares - above[:, 1:] ** 2 * count / (count - 1)
    above[:, 1:] *= count / (count - 1)
    variance = np.hstack([squares / (count - 1), others / (count - 2)])
    return above, np.where(variance > (1e-9 * values) ** 2, variance, 0)  # less is rounding


def overall(totals: np.ndarray) -> np.ndarray:
    """The members' mean of `totals(member, series, draw)`, on a scale that all series share.

    Averaging shrinks the spread of the surrogates but not their bias, which for slow fields is up to the spread of one
    member. So the real draw must also make up what averaging took off that spread.
    """
    above, variance = departures(totals.mean(0))
    single = np.sqrt(totals[..., 1:].var(-1, ddof=1).mean(0))
    above[:, 0] -= single - np.sqrt(variance[:, 0])
    return _divided(above, np.sqrt(variance))


def step_down(statistic: np.ndarray) -> np.ndarray:
    """The p-value of each series, adjusted for all of them by the largest of each draw (Westfall and Young)."""
    order = np.argsort(statistic[:, 0])
    largest = np.maximum.accumulate(statistic[order, 1:])
    p = (1 + (largest >= statistic[order, :1]).sum(1)) / statistic.shape[1]
    return np.maximum.accumulate(p[::-1])[::-1][np.argsort(order)]


def pooled(curves: np.ndarray) -> np.ndarray:
    """The p-value of each time of each series, against the surrogates of all its times.

    A time's scale lies halfway between its own and the usual one, since a few surrogates give its own only roughly.
    """
    above, variance = departures(curves)
    there = np.isfinite(above).all(1)
    usual = _divided(variance.sum(-1, keepdims=True), there.sum(-1)[:, None, None])
    p = np.full(there.shape, np.nan)
    for row, scores, known in zip(p, _divided(above, np.sqrt(variance + usual)), there, strict=True):
        null = np.sort(scores[1:, known], None)
        row[known] = 1 - np.searchsorted(null, scores[0, known]) / (1 + null.size)
    return p


def mirrored(importance: np.ndarray) -> np.ndarray:
    """The share of times around which an input did as much harm as it did good around each, over (series, time).

    A network that leans on an input at some times leans on it at all. Where the input has no effect it then helps by
    luck, by more than any surrogate does, but it harms at least as often. So the harm tells how much of the help is
    luck.
    """
    sums = _near(np.nan_to_num(importance))
    return np.array([np.searchsorted(np.sort(row), -row, "right") for row in sums]) / sums.shape[1]


def false_discovery(p: np.ndarray) -> np.ndarray:
    """The q-values of Benjamini and Hochberg, along the last axis."""
    order = np.argsort(p, -1)
    ranked = np.take_along_axis(p, order, -1) * np.isfinite(p).sum(-1, keepdims=True) / np.arange(1, p.shape[-1] + 1)
    q = np.minimum(np.fmin.accumulate(ranked[..., ::-1], -1)[..., ::-1], 1)
    return np.take_along_axis(q, np.argsort(order, -1), -1)


def exceeds(forced: np.ndarray, calm: np.ndarray, paired: bool) -> np.ndarray:
    """The one-sided p-value of a t-test that `forced` is the larger, over (series, time). The draws are members.

    A few members say little of their own spread, so each time takes that of its neighbours where it is larger. The
    degrees of freedom grow by as many of the neighbours as are independent (Satterthwaite).
    """
    from scipy.special import stdtr

    samples = [forced - calm] if paired else [forced, calm]
    residuals = np.concatenate([sample - sample.mean(1, keepdims=True) for sample in samples], 1)
    freedom = residuals.shape[1] - len(samples)
    there, residuals = np.isfinite(residuals).all(1), np.nan_to_num(residuals)
    variance, count = (residuals**2).sum(1) / freedom, np.maximum(_near(there), 1)
    around = _near(variance) / count
    unit = _divided(residuals, np.sqrt(around)[:, None])
    lags = range(int(count.max()))
    products = np.array([(unit[..., lag:] * unit[..., : -lag or None]).sum((1, 2)) for lag in lags])
    overlap = np.maximum(2 * (_divided(products, products[0]) ** 2).sum(0) - 1, 1)[:, None]
    error = np.sqrt(np.maximum(variance, around) * sum(1 / sample.shape[1] for sample in samples))
    return stdtr(freedom * np.maximum(count / overlap, 1), -_divided(forced.mean(1) - calm.mean(1), error))


def _near(values: np.ndarray) -> np.ndarray:
    """The sum over each time and its neighbours."""
    window = np.ones(2 * (values.shape[1] // _NEIGHBOURHOOD) + 1)
    return np.array([np.convolve(row, window, "same") for row in values])


def _divided(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """Zero where there is nothing to divide by."""
    return above / np.where(below > 0, below, np.inf)
