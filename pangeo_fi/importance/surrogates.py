"""Series with the spectrum of an input and none of its timing."""

from collections.abc import Sequence

import numpy as np


def surrogates(
    values: np.ndarray, seeds: Sequence[Sequence[int]], cycle: int = 1, part: np.ndarray | None = None
) -> np.ndarray:
    """One series over (time, score) for each seed, with random Fourier phases. Given a `part`, that part of each.

    The scores share one set of phases, which keeps their means, variances and correlations at every lag. The mean at
    each step of the annual `cycle` stays too. Anomalies have none, so all their variance lies where the target's does:
    a surrogate that spent some of it on a cycle would fit worse than real noise, and noise would pass.
    """
    times = len(values)
    steps = np.arange(times) % (cycle if times > 1.5 * cycle else 1)
    averaging = np.eye(steps.max() + 1)[:, steps] / np.bincount(steps)[steps]
    both = np.stack([values] if part is None else [values, part])[:, None]
    usual = (averaging @ both)[..., steps, :]
    rest = both - usual

    turns, free = np.zeros((len(seeds), times // 2 + 1, 1)), (times - 1) // 2
    turns[:, 1 : 1 + free, 0] = [np.random.default_rng(seed).random(free) for seed in seeds]
    drawn = np.fft.irfft(np.fft.rfft(rest, axis=-2) * np.exp(2j * np.pi * turns), times, axis=-2)
    drawn -= (averaging @ drawn)[..., steps, :]
    size = np.linalg.norm(drawn[0], axis=(1, 2), keepdims=True)
    return usual[-1] + drawn[-1] * (np.linalg.norm(rest[0]) / np.where(size > 0, size, 1))
