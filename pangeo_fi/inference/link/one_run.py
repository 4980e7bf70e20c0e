"""The test of each feature of one run: what to allow for, which copies to draw, and what to keep of them."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pangeo_fi.inference.calendar import Calendar
from pangeo_fi.inference.link import strength
from pangeo_fi.inference.link.conditioning import Candidates, chosen_terms
from pangeo_fi.inference.link.copies import Autoregression, copies
from pangeo_fi.inference.link.covariances import Measure, Target, measured
from pangeo_fi.inference.link.events import are_several, event_times
from pangeo_fi.inference.link.regression import lagged, orthonormal, patterns
from pangeo_fi.inference.link.slow_change import shared_terms, trend_of
from pangeo_fi.inference.link.strength import LEADING, PATTERNS

MODES = 20
"""The EOF modes of each variable that the test looks at, whatever the forecaster does."""

_FEWEST_STEPS = 16  # beyond the slow terms, to test anything
_STEPS_PER_PATTERN = 15
_TWINS = 0.7  # the canonical correlation at which two variables move together
_STEPS_PER_TWIN_PATTERN = 12
_SAME_CURVE = 0.7  # the correlation at which two trends count as one

type Evidence = dict[str, np.ndarray | float]


class TestedFeature(NamedTuple):
    """An input, a group of inputs, or a part of one input."""

    inputs: tuple[str, ...]
    part: np.ndarray | None = None
    """The share of the input's scores that a mode or a region has, over (time, mode)."""


class _Roles(NamedTuple):
    """The patterns of a feature, of the target and of each other variable, without the `slow` basis."""

    x: np.ndarray
    y: np.ndarray
    others: list[np.ndarray]
    slow: np.ndarray


class LinkTest:
    """What the features of one run have in common. `link_evidence` describes the arguments."""

    def __init__(
        self,
        scores: Mapping[str, np.ndarray],
        area_means: Mapping[str, np.ndarray],
        target: str,
        calendar: Calendar,
        offsets: Sequence[int],
        target_means: Mapping[str, np.ndarray],
        target_share: float,
        seed: int,
    ) -> None:
        self.scores = {name: values.astype(float) for name, values in scores.items()}
        self.area_means = {name: np.asarray(area_means[name], float) for name in scores}
        self.target, self.target_means = target, target_means
        self.calendar, self.offsets, self.seed = calendar, offsets, seed
        self.pattern_count = int(np.clip(calendar.length // _STEPS_PER_PATTERN, 2, PATTERNS))

        self.cycles, self.trend = orthonormal(calendar.cycles()), calendar.trend()
        self.slow = orthonormal(np.hstack([self.cycles, self.trend]))
        self.patterns = {name: self._new_patterns(name, self.slow) for name in scores}
        modes = self.scores[target] - self.scores[target].mean(0)
        unspent = max(1 - self.cycles.shape[1] / calendar.length, 0.1)  # what anomalies keep of the true variance
        total = np.square(modes).sum() / (target_share * unspent) if target_share > 0 else 0
        self.target_modes = modes[:, :MODES] / np.sqrt(total or 1)

    def evidence(self, feature: TestedFeature, leads: Sequence[int]) -> list[Evidence]:
        """At each lead. One that leaves too few times has no strength."""
        spare = self.calendar.length - self.offsets[-1] - self.slow.shape[1] - _FEWEST_STEPS
        testable = [lead for lead in leads if lead <= spare]
        own_past = self.target in feature.inputs
        found = {}
        if testable:
            test = self._own_past if own_past else self._link
            found = dict(zip(testable, test(feature, testable), strict=True))
        return [found.get(lead, {}) | {"link_own_past": own_past} for lead in leads]

    def _link(self, feature: TestedFeature, leads: list[int]) -> list[Evidence]:
        own = [self.scores[name] for name in feature.inputs] if feature.part is None else [feature.part]
        events = np.any([event_times(values) for values in own], 0)
        roles, slow_terms = self._roles(feature, self.slow), self.trend
        if roles.x.size and roles.y.size and self.calendar.length >= 2 * (self.slow.shape[1] + _FEWEST_STEPS):
            steps_and_waves = shared_terms(roles.x, roles.y, self.slow, bool(events.any()))
            if steps_and_waves.size:
                slow_terms = np.hstack([self.trend, steps_and_waves])
                roles = self._roles(feature, orthonormal(np.hstack([self.cycles, slow_terms])))
        # An eruption bends any curve that is fitted to it, and that is no trend.
        common: Evidence = {"link_shared_trend": not events.any() and self._share_a_trend(feature, slow_terms)}
        if not (roles.x.size and roles.y.size):  # one of them never changes, or only slowly
            return [common | {"link_strength": 0.0} for _ in leads]

        x = roles.x[:, : self.pattern_count]
        wave, reach = self.calendar.annual_wave(), self.offsets[-1] + 4
        of_target, *of_others = (Candidates.of(values, wave, reach) for values in (roles.y, *roles.others))
        # An input that moves with another variable must do so in its copies too.
        twins = [values for values in (roles.y, *roles.others) if _move_together(x, values)]
        count = max(len(x) // (_STEPS_PER_TWIN_PATTERN * max(len(twins), 1)), 1)
        given = np.hstack([roles.slow, *(lagged(values[:, :count], lag) for values in twins for lag in (0, 1))])
        model = Autoregression.fit(x, given, Candidates.joined([of_target, *of_others]))
        if not twins:
            model = model.unbiased(slow_terms.shape[1])
        elif not model.has_shocks():
            return [common | {"link_strength": 0.0} for _ in leads]
        candidates = Candidates.joined([of_target.one_by_one(), *of_others])
        measures = [self._measure(x, roles, candidates, twins, lead) for lead in leads]

        # Flipping signs cannot tell one event from a coincidence, and several only barely. Moving them can. So several
        # events are moved, while one stays in place, and is moved only to ask whether it coincides with a departure.
        several, year = are_several(events), max(round(self.calendar.steps_per_year), 1)
        keeps_seasons = year if self.calendar.length >= 8 * year else 1
        drawn = copies(x, model, self.seed, shift_unit=keeps_seasons if several else 0)

        found = []
        for measure, covariances in zip(measures, measured(measures, drawn, Measure.every_kind), strict=True):
            evidence = common | strength.summary(covariances, measure.lags, measure.best_lag, bool(events.any()))
            evidence["link_contribution"], evidence["link_variance"] = measure.contributions()
            if events.any():
                evidence["link_event"] = lagged(events, measure.best_lag)
            if feature.part is not None or len(feature.inputs) > 1:  # there is no one area mean to give a sign
                del evidence["link_sign"]
            found.append(evidence)
        if events.any() and not several:
            moved = measured(measures, copies(x, model, self.seed, shift_unit=1), Measure.every_kind)
            for evidence, measure, covariances in zip(found, measures, moved, strict=True):
                summary = strength.summary(covariances, measure.lags, measure.best_lag, of_events=True)
                evidence["link_strength_moved"] = summary["link_strength"]
                evidence.pop("link_by_season", None)  # one event says nothing of seasons
        return found

    def _own_past(self, feature: TestedFeature, leads: list[int]) -> list[Evidence]:
        """The target's memory is no link, so it is only asked whether it helps, and by how much."""
        roles = self._roles(feature, self.slow)
        if not (roles.x.size and roles.y.size):
            return [{"link_strength": 0.0} for _ in leads]
        x, y = roles.x[:, :LEADING], roles.y[:, : self.pattern_count]
        measures = []
        for lead in leads:
            tested = slice(lead + self.offsets[-1], None)
            known = _known(self.slow, [lagged(values[:, :LEADING], lead) for values in roles.others], tested)
            measures.append(Measure(x, Target(y[tested], self.target_modes[tested]), known, [lead]))
        drawn = copies(x, Autoregression.forgetful(x), self.seed)
        return [
            {"link_strength": strength.over_whole_record(found), "link_gain": strength.net_gain(found["gain"])[0]}
            for found in measured(measures, drawn, Measure.whole_record)
        ]

    def _measure(
        self, x: np.ndarray, roles: _Roles, candidates: Candidates, twins: list[np.ndarray], lead: int
    ) -> Measure:
        """Allow for the leading patterns of every variable, and for whatever else foretells the target."""
        tested = slice(lead + self.offsets[-1], None)
        y = roles.y[:, : self.pattern_count]
        own_past = [lagged(y, lead), lagged(y[:, :3], lead + 1)]
        few = min(max(self.pattern_count // 2, 2), LEADING)
        others_past = [lagged(values[:, :few], lead + lag) for lag in range(3) for values in roles.others]

        # The others' past is not yet known here, so that a variable that drives the target is noticed and taken whole.
        chosen = chosen_terms(candidates, _known(roles.slow, own_past, tested), y[tested], lead)
        # An input that moves with another variable stands in for that one's past, at every lag that it is tried at.
        lags = [lead + offset for offset in self.offsets]
        others_past += [lagged(values[:, :LEADING], lag) for lag in lags[1:] for values in twins]
        known = _known(roles.slow, own_past + others_past, tested, chosen)

        season = None if self.calendar.season is None else self.calendar.season[tested]
        target = Target(y[tested], self.target_modes[tested], self.target_means, season)
        partners = [lagged(values[:, :LEADING], lead)[tested] for values in (y, *roles.others)]
        return Measure(x, target, known, lags, partners)

    def _share_a_trend(self, feature: TestedFeature, slow_terms: np.ndarray) -> bool:
        y_curve = trend_of(self._patterns(self.target, self.cycles), self.cycles, slow_terms)
        if y_curve is None:
            return False
        x_curve = trend_of(self._feature_patterns(feature, self.cycles), self.cycles, slow_terms)
        return x_curve is not None and abs(x_curve @ y_curve) > _SAME_CURVE

    def _roles(self, feature: TestedFeature, slow: np.ndarray) -> _Roles:
        others = [self._patterns(name, slow) for name in self.scores if name not in (*feature.inputs, self.target)]
        if feature.part is not None:  # the rest of its input is another variable
            whole = self.scores[feature.inputs[0]]
            rest = whole - feature.part
            if np.square(rest).sum() > 1e-8 * np.square(whole).sum():
                others.append(patterns(rest, None, slow)[:, :MODES])
        x, y = self._feature_patterns(feature, slow), self._patterns(self.target, slow)
        return _Roles(x, y, [values for values in others if values.size], slow)

    def _feature_patterns(self, feature: TestedFeature, slow: np.ndarray) -> np.ndarray:
        """The inputs of a group take turns, so that the leading patterns of each come early."""
        if feature.part is not None:
            return patterns(feature.part.astype(float), None, slow)
        ranks = itertools.zip_longest(*(self._patterns(name, slow).T for name in feature.inputs))
        columns = [column for rank in ranks for column in rank if column is not None]
        return np.reshape(columns, (-1, len(slow))).T

    def _patterns(self, name: str, slow: np.ndarray) -> np.ndarray:
        return self.patterns[name] if slow is self.slow else self._new_patterns(name, slow)

    def _new_patterns(self, name: str, slow: np.ndarray) -> np.ndarray:
        return patterns(self.scores[name][:, :MODES], self.area_means[name], slow)


def _move_together(x: np.ndarray, other: np.ndarray) -> bool:
    """Whether the changes of some pair of their leading patterns are closely correlated."""
    first, second = (orthonormal(np.diff(values[:, :LEADING], axis=0)) for values in (x, other))
    return bool(np.linalg.norm(first.T @ second, 2) > _TWINS)


def _known(slow: np.ndarray, past: list[np.ndarray], tested: slice, chosen: np.ndarray | None = None) -> np.ndarray:
    """A basis over the tested times, of the slow and the `chosen` terms, and as much of the `past` as fits."""
    slow = slow[tested]
    room = (len(slow) - slow.shape[1]) // 3
    terms = np.hstack([slow[:, :0], *(values[tested] for values in past)])[:, :room]
    if chosen is not None:
        terms = np.hstack([terms, chosen])
    return orthonormal(np.hstack([slow, terms / np.sqrt(len(slow))]))
