"""Which terms of the other variables' past to allow for.

Too few let a common driver pass for a link, and too many use up a short record. So there are many candidates, and they
are taken only where the data call for them. A driver that is missed must be missed twice, for the input and for the
target, before it can do harm (the double selection of Belloni, Chernozhukov and Hansen 2014).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pangeo_fi.inference.link.regression import lagged, orthonormal, whitened, without

_LEADING = 4  # patterns that also enter squared, multiplied together and by season
_NEAR_LAGS = 3  # at which every pattern is a candidate
_FAR_PATTERNS = 8
_RUNNING_MEANS = (12, 48, 192)
_EVIDENCE = 15.0  # chi-square that a candidate must reach
_STEPS_PER_TERM = 4
_OUTLIER = 3.0  # standard deviations


class Candidates(NamedTuple):
    """Terms over (time, term) that are known at each time. Those with the same `family` are taken together."""

    terms: np.ndarray
    family: np.ndarray

    @classmethod
    def of(cls, patterns: np.ndarray, annual_wave: np.ndarray, reach: int) -> Candidates:
        """From one variable: its patterns up to `reach` steps back, their running means, and the products of a few.

        A driver's pattern is spread over many modes, most of them too slight to be noticed alone. So one mode brings
        the others of its lag with it.
        """
        patterns = patterns.astype(np.float32)
        length, leading, far = len(patterns), patterns[:, :_LEADING], patterns[:, :_FAR_PATTERNS]
        first, second = np.triu_indices(leading.shape[1])
        products = leading[:, first] * leading[:, second]
        by_season = (leading[:, :, None] * annual_wave[:, None].astype(np.float32)).reshape(length, -1)
        blocks = [lagged(block, lag) for block in (patterns, products, by_season) for lag in range(_NEAR_LAGS)]
        blocks += [lagged(far, lag) for lag in range(_NEAR_LAGS, reach + 1)]
        totals = np.cumsum(far, axis=0)
        blocks += [(totals - lagged(totals, width)) / width for width in _RUNNING_MEANS if width < length / 8]

        terms = np.hstack(blocks)
        families = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
        return cls(terms, families)

    def one_by_one(self) -> Candidates:
        """With each term in a family of its own."""
        return Candidates(self.terms, np.arange(len(self.family)))

    @classmethod
    def joined(cls, each: Sequence[Candidates]) -> Candidates:
        """Those of several variables."""
        families = [one.family * len(each) + position for position, one in enumerate(each)]
        return cls(np.hstack([one.terms for one in each]), np.concatenate(families))


def chosen_terms(candidates: Candidates, known: np.ndarray, values: np.ndarray, lead: int) -> np.ndarray:
    """The candidates that foretell `values` `lead` steps ahead, beyond the `known` basis, by forward selection.

    `known` and `values` may lack the first times, and the terms that are returned then lack them too.
    """
    length = len(values)
    terms = lagged(candidates.terms, lead)[-length:]
    # One eruption would choose whatever happens to be large at the time.
    residuals = np.clip(whitened(without(known, values)), -_OUTLIER, _OUTLIER)
    residuals = without(known, residuals).astype(np.float32)
    rest = without(known.astype(np.float32), terms)
    # A term that is large only in noisy times would seem to foretell them, so each is judged by the noise of its times.
    noisiness = np.square(residuals).mean(1)
    noisiness = (noisiness @ np.square(rest)) / (noisiness.mean() * np.square(rest).sum(0) + 1e-9)
    least = 1e-3 * np.square(terms).sum(0) + 1e-6
    room = length // _STEPS_PER_TERM

    chosen: list[int] = []
    while len(chosen) < room:
        freedom = length - known.shape[1] - len(chosen)
        sizes = np.maximum(np.einsum("tc,tc->c", rest, rest), least)
        noise = np.maximum(np.square(residuals).sum(0), 1e-3 * length) / freedom
        squares = np.square(rest.T @ residuals) / np.outer(sizes * np.maximum(noisiness, 1), noise)
        # In the first pattern, the leading ones or all of them, less what makes each as rare by chance as the first.
        evidence = np.max([squares[:, 0], squares[:, :_LEADING].sum(1) - 8, squares.sum(1) - 16], 0)
        if not evidence.max(initial=0) > _EVIDENCE:
            break
        best = int(evidence.argmax())
        family = np.flatnonzero(candidates.family == candidates.family[best])[: room // 2]
        added = list(dict.fromkeys([best, *family.tolist()]))[: room - len(chosen)]
        chosen += added
        added = [term for term in added if sizes[term] > least[term] or term == best]
        basis = orthonormal(rest[:, added].astype(float)).astype(np.float32)
        rest, residuals = without(basis, rest), without(basis, residuals)
    return terms[:, chosen]
