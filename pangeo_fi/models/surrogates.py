"""Series with the spectrum of an input and none of its timing."""

from collections.abc import Sequence

import numpy as np


def surrogates(values: np.ndarray, seeds: Sequence[Sequence[int]]) -> np.ndarray:
    """One series over (time, score) for each seed, with random Fourier phases.

    The scores share one set of phases, which keeps their means, variances and correlations at every lag.
    """
    spectrum, free = np.fft.rfft(values, axis=0), (len(values) - 1) // 2
    turns = np.zeros((len(seeds), len(spectrum)))
    turns[:, 1 : 1 + free] = [np.random.default_rng(seed).random(free) for seed in seeds]
    return np.fft.irfft(spectrum * np.exp(2j * np.pi * turns)[:, :, None], len(values), axis=1)
