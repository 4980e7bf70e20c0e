"""Tests over many times and inputs at once. Arrays of curves are over (series, draw, time), and NaN is no value."""

import numpy as np


def standardized(values: np.ndarray) -> np.ndarray:
    """How far each draw lies above the surrogates, in their standard deviations. Draw 0 is the real one.

    Each surrogate is set against the other surrogates, so no draw takes part in its own yardstick.
    """
    null = values[:, 1:]
    count = null.shape[1]
    centred = values - null.mean(1, keepdims=True)
    squares = np.repeat((centred[:, 1:] ** 2).sum(1, keepdims=True), count + 1, 1)
    squares[:, 1:] -= centred[:, 1:] ** 2 * count / (count - 1)
    centred[:, 1:] *= count / (count - 1)
    variance = np.concatenate([squares[:, :1] / (count - 1), squares[:, 1:] / (count - 2)], 1)
    return np.divide(centred, np.sqrt(np.abs(variance)), out=0 * centred, where=variance > 0)


def overall(curves: np.ndarray) -> np.ndarray:
    """One number for each draw of each series, on a scale that all series share."""
    return standardized(np.nansum(curves, -1))


def step_down(statistic: np.ndarray) -> np.ndarray:
    """The p-value of each series, adjusted for all of them by the largest of each draw (Westfall and Young)."""
    order = np.argsort(statistic[:, 0])
    largest = np.maximum.accumulate(statistic[order, 1:])
    p = (1 + (largest >= statistic[order, :1]).sum(1)) / statistic.shape[1]
    return np.maximum.accumulate(p[::-1])[::-1][np.argsort(order)]


def pooled(curves: np.ndarray) -> np.ndarray:
    """The p-value of each time of each series, against the surrogates of all its times."""
    p = np.full_like(curves[:, 0], np.nan)
    for row, scores in zip(p, standardized(curves), strict=True):
        there = np.isfinite(scores).all(0)
        null = np.sort(scores[1:, there], None)
        row[there] = 1 - np.searchsorted(null, scores[0, there]) / (1 + null.size)
    return p


def false_discovery(p: np.ndarray) -> np.ndarray:
    """The q-values of Benjamini and Hochberg, along the last axis."""
    order = np.argsort(p, -1)
    ranked = np.take_along_axis(p, order, -1) * np.isfinite(p).sum(-1, keepdims=True) / np.arange(1, p.shape[-1] + 1)
    q = np.minimum(np.fmin.accumulate(ranked[..., ::-1], -1)[..., ::-1], 1)
    return np.take_along_axis(q, np.argsort(order, -1), -1)


def exceeds(forced: np.ndarray, calm: np.ndarray, paired: bool) -> np.ndarray:
    """The one-sided p-value of a t-test that `forced` is the larger, over (series, time). The draws are members."""
    from scipy.special import stdtr

    samples = [forced - calm] if paired else [forced, calm]
    residuals = np.concatenate([sample - sample.mean(1, keepdims=True) for sample in samples], 1)
    freedom = residuals.shape[1] - len(samples)
    error = np.sqrt((residuals**2).sum(1) / freedom * sum(1 / sample.shape[1] for sample in samples))
    difference = forced.mean(1) - calm.mean(1)
    return stdtr(freedom, -np.divide(difference, error, out=0 * difference, where=error > 0))
