"""Slow change that an input and the target share. It lines them up whether or not one acts on the other.

A polynomial always comes out of both. A step or a slow wave comes out only if both have it, since each term takes
some of a real link with it.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, signal

from pangeo_fi.inference.link.regression import orthonormal, whitened, without

_PATTERNS = 3  # of each variable, in which a change is looked for
_LAGS = 2
_MOST_TERMS = 4
_STEP_EVIDENCE = 9.0  # chi-square that a step must reach in both variables
_WAVE_EVIDENCE = 14.0
_TREND_EVIDENCE = 16.0
_TREND_SHARE = 0.8  # of a pattern's variance
_PULSE_DECAYS = (0.5, 0.85)  # what is left of an eruption after one step
_EDGE = 4  # steps at each end of the record in which no step is fitted


class _Surprises(NamedTuple):
    """What a variable's own past and the known terms leave of its leading patterns."""

    known: np.ndarray
    residuals: np.ndarray

    @classmethod
    def of(cls, patterns: np.ndarray, known: np.ndarray) -> _Surprises:
        leading = patterns[:, :_PATTERNS]
        past = [leading[_LAGS - lag : -lag] for lag in range(1, _LAGS + 1)]
        basis = orthonormal(np.hstack([known[_LAGS:], *past]))
        return cls(basis, whitened(without(basis, leading[_LAGS:])))

    def evidence(self, terms: np.ndarray) -> np.ndarray:
        """For each of the terms, over (time, term)."""
        terms = terms[_LAGS:]
        sizes = np.square(terms).sum(0) - np.square(self.known.T @ terms).sum(0)
        return _chi_square(terms.T @ self.residuals, sizes)

    def evidence_of_onsets(self, decay: float) -> np.ndarray:
        """For a pulse that starts at each time and then decays. With a `decay` of 1 it is a step."""

        def sums_from_each_time(values: np.ndarray, factor: float) -> np.ndarray:
            return signal.lfilter([1], [1, -factor], values[::-1], axis=0)[::-1]

        sizes = sums_from_each_time(np.ones(len(self.known)), decay**2)
        sizes -= np.square(sums_from_each_time(self.known, decay)).sum(1)
        evidence = _chi_square(sums_from_each_time(self.residuals, decay), sizes)
        evidence[:_EDGE] = evidence[-_EDGE:] = 0
        return np.concatenate([np.zeros(_LAGS), evidence])


def shared_terms(x: np.ndarray, y: np.ndarray, known: np.ndarray, x_has_events: bool) -> np.ndarray:
    """The steps and slow waves, over (time, term), that both variables have beyond the `known` terms."""
    time = np.arange(len(x))
    waves = _slow_waves(len(x))
    terms = np.empty((len(x), 0))
    free = np.ones(len(x), bool)
    for _ in range(_MOST_TERMS):
        in_x, in_y = (_Surprises.of(values, np.hstack([known, terms])) for values in (x, y))
        steps_in_x = in_x.evidence_of_onsets(1)
        step_evidence = free * np.minimum(steps_in_x, in_y.evidence_of_onsets(1)) / _STEP_EVIDENCE
        if x_has_events:  # an eruption starts as a step does, but it is the very thing to be tested
            pulses = np.max([in_x.evidence_of_onsets(decay) for decay in _PULSE_DECAYS], 0)
            nearby = ndimage.maximum_filter1d(pulses, 2 * _EDGE - 1)
            step_evidence *= steps_in_x > np.maximum(nearby, pulses.max() / 2)
        wave_evidence = np.minimum(in_x.evidence(waves), in_y.evidence(waves)) / _WAVE_EVIDENCE

        if step_evidence.max() > wave_evidence.max(initial=1):
            onset = step_evidence.argmax()
            free &= abs(time - onset) > _EDGE
            terms = np.column_stack([terms, time >= onset])
        elif wave_evidence.max(initial=0) > 1:
            terms = np.column_stack([terms, waves[:, wave_evidence.argmax()]])
        else:
            break
    return terms


def trend_of(patterns: np.ndarray, cycles: np.ndarray, slow: np.ndarray) -> np.ndarray | None:
    """The curve of `slow` terms that a variable follows, as a unit vector, or None if it has no trend."""
    if not patterns.size:
        return None
    slow = orthonormal(without(cycles, slow))
    curves, sizes, _ = np.linalg.svd(slow.T @ patterns[:, :_PATTERNS], full_matrices=False)
    if not sizes.size:
        return None
    surprises = _Surprises.of(patterns, cycles)
    explained = orthonormal(without(surprises.known, slow[_LAGS:])).T @ surprises.residuals
    beyond_memory = explained.size > 0 and np.linalg.norm(explained, 2) ** 2 > _TREND_EVIDENCE + slow.shape[1]
    dominant = sizes[0] ** 2 / len(patterns) > _TREND_SHARE  # then it passes for a long memory
    return curves[:, 0] if beyond_memory or dominant else None


def _slow_waves(length: int) -> np.ndarray:
    """Waves of one to eight cycles in the record, each at least 40 steps long, at four phases."""
    cycles = np.arange(1, min(length / 40, 8) + 0.01, 0.25)
    angles = (2 * np.pi / length * np.outer(np.arange(length), cycles)).astype(np.float32)
    cosines, sines = np.cos(angles), np.sin(angles)
    return np.hstack([cosines, sines, cosines + sines, cosines - sines])


def _chi_square(products: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """In the first pattern alone, or in all of them less what chance adds."""
    squares = np.square(products) / np.maximum(sizes, 0.05)[:, None]
    return np.maximum(squares[:, 0], squares.sum(1) - _PATTERNS)
