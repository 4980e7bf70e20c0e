"""When a link acted: the times with evidence of it on both sides, within a stretch that is significant on its own."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

from pangeo_fi.inference.link.copies import DRAWS

_WIDTH_RATIO = 1.5
_STARTS_PER_WIDTH = 6
_OUTLIER = 3.0  # standard deviations that one time can count for, since rain and heat waves have heavy tails
_LEAK = 0.3  # a fit spreads about this share of the mean contribution over the times at which nothing happened
_SEASONS_DIFFER = 2.5  # standard errors


class Contributions(NamedTuple):
    """What each time adds to a link's covariance, and its variance if there is no link."""

    contribution: np.ndarray
    variance: np.ndarray
    eligible: np.ndarray
    """The times that can be named: those that were tested, and for an input of events, those of its events."""
    of_events: bool

    @classmethod
    def of(cls, contribution: np.ndarray, variance: np.ndarray, event: np.ndarray) -> Contributions:
        """From the `link_` variables of those names, over (member, time)."""
        eligible = np.isfinite(contribution).any(0)
        of_events = bool(np.isfinite(event).any(1).mean() >= 0.5)
        if of_events:
            eligible &= (event > 0).mean(0) >= 0.5
        each, variance = np.nan_to_num(contribution.astype(float)), np.nansum(variance, 0, float) + 1e-12
        total = each.sum(0)
        # Members that share part of their weather add up to more noise than independent ones would.
        together, apart = np.median(total**2 / variance), np.median(np.square(each).sum(0) / variance)
        variance *= max(together / max(apart, 1e-12), 1)

        limit = _OUTLIER * np.sqrt(variance)
        if not of_events:
            total -= _LEAK * max(total.mean(), 0)
        total = np.clip(total, -limit, limit)
        return cls(total * eligible, variance * eligible, eligible, of_events)

    def q_values(self, level: float) -> tuple[np.ndarray, float]:
        """The adjusted p-value of each time, and that of the best stretch.

        Stretches of all lengths are tested together, by the largest score of each draw. The narrowest that pass hold
        some of the link, but may overhang its edge. So a time also needs evidence from the stretch's start up to it,
        and from it to the stretch's end.
        """
        if self.of_events:
            return self._q_values_of_events()
        starts, stops, p = self._stretches()
        q = np.ones(len(self.eligible))
        passed = p <= level
        first_stop = np.full(len(q) + 1, len(q) + 1)
        np.minimum.at(first_stop, starts[passed], stops[passed])
        first_later_stop = np.minimum.accumulate(first_stop[::-1])[::-1][1:]
        narrowest = passed & (stops == first_stop[starts]) & (stops < first_later_stop[starts])

        for start, stop, p_stretch in zip(starts[narrowest], stops[narrowest], p[narrowest], strict=True):
            inside = np.arange(start, stop)
            before = self._scores(self.contribution, start, inside + 1)
            after = self._scores(self.contribution, inside, stop)
            p_sides = 2 * special.ndtr(-np.minimum(before, after))
            q[inside] = np.minimum(q[inside], np.maximum(p_sides, p_stretch))
        return np.where(self.eligible, q, 1), float(p.min())

    def seasons_differ(self, season: np.ndarray) -> bool:
        """Whether the link is clearly stronger in one season than in the others. An event says nothing of that."""
        if self.of_events:
            return False
        for inside in season == np.unique(season)[:, None]:
            sums = np.array([self.contribution[inside].sum(), self.contribution[~inside].sum()])
            variances = np.array([self.variance[inside].sum(), self.variance[~inside].sum()]) + 1e-12
            slope, other_slope = sums / variances
            if slope - other_slope > _SEASONS_DIFFER * np.sqrt((1 / variances).sum()):
                return True
        return False

    def strongest_event(self) -> np.ndarray:
        """The times of the event that contributes most."""
        times = np.zeros(len(self.eligible), bool)
        times[max(self._events(), key=lambda event: self.contribution[event].sum(), default=slice(0))] = True
        return times

    def _q_values_of_events(self) -> tuple[np.ndarray, float]:
        """The input itself says when it could have acted, so the events are tested one by one, by Holm's method.

        Each is tried whole and in its first third, after which the target's own past tells much of the same.
        """
        events = self._events()
        parts = [(event, slice(event.start, event.start + max((event.stop - event.start) // 3, 1))) for event in events]
        scores = [[self.contribution[part].sum() / np.sqrt(self.variance[part].sum()) for part in two] for two in parts]
        p = 2 * special.ndtr(-np.reshape(scores, (-1, 2)))
        q, so_far = np.ones(len(self.eligible)), 0.0
        for rank, at in enumerate(np.argsort(p.min(1))):
            adjusted = np.maximum(p[at] * (len(events) - rank), so_far)
            so_far = adjusted.min()
            for part, p_part in zip(parts[at], adjusted, strict=True):
                q[part] = np.minimum(q[part], p_part)
        return q, float(q.min())

    def _events(self) -> list[slice]:
        """The unbroken stretches of eligible times."""
        return [stretch for (stretch,) in ndimage.find_objects(ndimage.label(self.eligible)[0])]

    def _stretches(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The start, stop and adjusted p-value of each."""
        length = len(self.eligible)
        noise = np.random.default_rng(0).standard_normal((DRAWS, length), np.float32)
        draws = np.vstack([self.contribution, noise * np.sqrt(self.variance)])
        widths = _WIDTH_RATIO ** np.arange(np.log(length) / np.log(_WIDTH_RATIO) + 1)
        largest = np.full(DRAWS, -np.inf)
        found = []
        for width in np.unique(np.minimum(widths.round().astype(int), length)):
            starts = np.arange(0, length - width + 1, max(width // _STARTS_PER_WIDTH, 1))
            scores = self._scores(draws, starts, starts + width)
            largest = np.maximum(largest, scores[1:].max(1))
            found.append((starts, starts + width, scores[0]))
        starts, stops, real = (np.concatenate(parts) for parts in zip(*found, strict=True))
        return starts, stops, 1 - np.searchsorted(np.sort(largest), real) / (1 + DRAWS)

    def _scores(self, values: np.ndarray, starts: np.ndarray | int, stops: np.ndarray | int) -> np.ndarray:
        """Sums over stretches, in standard deviations. A quiet stretch counts as no quieter than the average one."""

        def sums(terms: np.ndarray) -> np.ndarray:
            totals = np.cumulative_sum(terms, axis=-1, dtype=float, include_initial=True)
            return totals[..., stops] - totals[..., starts]

        least = sums(self.eligible) * self.variance.mean()
        return sums(values) / np.sqrt(np.maximum(sums(self.variance), least) + 1e-12)
