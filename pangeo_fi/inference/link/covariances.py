"""The covariance of an input's past with the target, once all else that was known has been taken out of both."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from pangeo_fi.inference.calendar import SEASONS
from pangeo_fi.inference.link import strength
from pangeo_fi.inference.link.regression import lagged, orthonormal, whitened, without
from pangeo_fi.inference.link.strength import LEADING, Covariances

_WINDOWS = (2, 4, 8)  # a window is one part in so many of the record
_SHORTEST_WINDOW = 12
_VOLATILITY_VALUES = 24  # squares, over times and patterns, from which the noise at a time is judged
_QUIET = 0.35  # the share of times that are left as they are
_SPELL = 17  # steps
_SPELL_VARIANCE = 1.4  # times the usual one, from which they count as a noisy spell
_BETTER_LAG = 4.0  # chi-square by which a longer lag must beat the shortest


class Target(NamedTuple):
    """The target over the times that are tested, which are the last of the record."""

    patterns: np.ndarray
    modes: np.ndarray
    """Its scores, scaled so that their squares sum to the share of its variance that they hold."""
    means: Mapping[str, np.ndarray] = {}
    """Its means over (time, band or region), for the whole record, by the name of that dimension."""
    season: np.ndarray | None = None


class Measure:
    """Measures batches of an input's copies against the target, at one lead.

    Args:
        x: The real input, over (time, pattern).
        known: An orthonormal basis of all else that was known, over the times that are tested.
        lags: How many steps back the input is tried, beginning with the lead.
        partners: The leading patterns of the target and of each other variable, as last known.
    """

    def __init__(
        self,
        x: np.ndarray,
        target: Target,
        known: np.ndarray,
        lags: Sequence[int],
        partners: Sequence[np.ndarray] = (),
    ) -> None:
        self.lags, self.length = lags, len(known)
        self._known = known.astype(np.float32)
        self._surprises = _weighted_residuals(known, target.patterns).astype(np.float32)
        unspent = (self.length - known.shape[1]) / len(x)  # each known term takes a time's worth of the link with it
        self._modes = (without(known, target.modes) / np.sqrt(max(unspent, 0.1))).astype(np.float32)
        self._partners = [partner.astype(np.float32) for partner in partners]
        self._always = np.ones((self.length, 1), np.float32)
        self._windows = _windows(self.length)
        self._seasons = np.empty((self.length, 0), np.float32)
        if target.season is not None:
            self._seasons = np.eye(len(SEASONS), dtype=np.float32)[target.season]
        variance_by_season = np.square(target.modes).sum(1) @ self._seasons + 1e-12
        self._season_shares = (variance_by_season / variance_by_season.sum()).astype(np.float32)

        leading = self._surprises[:, :LEADING]
        self._in_windows = leading[:, None] * self._windows[:, :, None]
        self._in_seasons = np.zeros((self.length, self._seasons.shape[1], leading.shape[1]), np.float32)
        for season, inside in enumerate(self._seasons.T.astype(bool)):  # the target's memory differs by season
            self._in_seasons[inside, season] = without(orthonormal(partners[0][inside]), leading[inside])
        self._in_windows /= _root_mean_square(self._in_windows, self._windows)
        self._in_seasons /= _root_mean_square(self._in_seasons, self._seasons)
        self._places = {dim: _own_surprises(known, means, lags[0]) for dim, means in target.means.items()}

        self._real = x.T[None].astype(np.float32)
        self.best_lag = self._strongest_lag() if len(lags) > 1 else lags[0]

    def whole_record(self, batch: np.ndarray) -> Covariances:
        """Only those over the whole record, at the shortest lag."""
        news = self._news(batch, self.lags[0])
        return {"shortest": _product(news, self._surprises[:, None]), "gain": _product(news, self._modes[:, None])}

    def every_kind(self, batch: np.ndarray) -> Covariances:
        """At each lag, in parts of the record and of quadratic terms; and at the best lag, by season and place."""
        news = self._news(batch, self.lags[0])
        leading = np.ascontiguousarray(news[:, :LEADING])
        found = {"shortest": _product(news, self._surprises[:, None])}

        at_best_lag = leading
        for lag in self.lags[1:]:
            earlier = self._news(batch[:, :LEADING], lag)
            found[f"lag {lag}"] = _product(earlier, self._surprises[:, None])
            if lag == self.best_lag:
                at_best_lag = earlier

        found["windows"] = _product(leading, self._in_windows) / _norms(leading, self._windows)
        found["seasons"] = _product(leading, self._in_seasons) / _norms(leading, self._seasons)

        # A quadratic term is set against the target's patterns for the test, and against its modes for the gain.
        responses = np.hstack([self._surprises[:, :LEADING], self._modes[:, :LEADING]])
        first, second = np.triu_indices(leading.shape[1])
        squares = leading[:, first] * leading[:, second]
        found["squares"] = _product(squares, responses[:, None]) / _norms(squares, self._always)
        for position, partner in enumerate(self._partners):
            products = _product(leading, partner[:, :, None] * responses[:, None])
            products /= _norms(leading, np.square(partner))
            found[f"products {position}"] = products.reshape(len(batch), -1, 1, responses.shape[1])

        season_norms = _norms(at_best_lag, self._seasons)
        found["by season"] = _product(at_best_lag, self._in_seasons) / season_norms
        for dim, surprises in self._places.items():
            found[f"by {dim}"] = _product(at_best_lag, surprises[:, :, None])
        found["gain"] = _product(news if self.best_lag == self.lags[0] else at_best_lag, self._modes[:, None])
        modes_by_season = self._modes[:, None] * (self._seasons / np.sqrt(self._season_shares))[:, :, None]
        found["gain by season"] = _product(at_best_lag, modes_by_season) / season_norms
        return found

    def contributions(self) -> tuple[np.ndarray, np.ndarray]:
        """What each time adds to the covariance of the linked patterns, and its variance if there is no link.

        The patterns that a time is measured by are fitted without it, so its noise cannot count as a link.
        """
        news = self._news(self._real, self.best_lag)[0].T * np.sqrt(self.length)
        x = news * np.sqrt(strength.usual_weights(news.shape[1]))
        y = self._surprises
        covariance = x.T @ y
        left, _, right = np.linalg.svd(covariance, full_matrices=False)
        x_patterns = covariance @ right[0] - x * (y @ right[0])[:, None]
        y_patterns = left[:, 0] @ covariance - y * (x @ left[:, 0])[:, None]
        index = np.vecdot(x, x_patterns) / np.maximum(np.linalg.norm(x_patterns, axis=1), 1e-9)
        response = np.vecdot(y, y_patterns) / np.maximum(np.linalg.norm(y_patterns, axis=1), 1e-9)
        index /= max(index.std(), 1e-9)

        # Forecasts more than a step ahead overlap, so their errors go together.
        overlap = 0.0
        for lag in range(1, self.lags[0]):
            overlap += np.mean(index * lagged(index, lag)) * np.mean(response * lagged(response, lag))
        variance = np.square(index) * max(1 + 2 * overlap, 1)
        untested = np.full(self._real.shape[-1] - self.length, np.nan)
        return np.concatenate([untested, index * response]), np.concatenate([untested, variance])

    def _news(self, batch: np.ndarray, lag: int) -> np.ndarray:
        """What was not known of each draw `lag` steps before the tested times, as orthonormal rows."""
        past = np.ascontiguousarray(batch[..., -self.length - lag : -lag])
        rows = past.reshape(-1, self.length)
        rows = rows - (rows @ self._known) @ self._known.T
        news = rows.reshape(past.shape)
        gram = (news @ news.mT).astype(float)
        gram += 1e-5 * (np.trace(gram, axis1=1, axis2=2)[:, None, None] + self.length) * np.eye(gram.shape[1])
        return np.linalg.inv(np.linalg.cholesky(gram)).astype(np.float32) @ news

    def _strongest_lag(self) -> int:
        """The lag at which the link is dated, placed and sized. The test itself tries them all."""
        evidence = []
        for lag in self.lags:
            covariances = _product(self._news(self._real[:, :LEADING], lag), self._surprises[:, None])
            evidence.append(strength.chi_square(covariances))
        evidence[0] += _BETTER_LAG
        return self.lags[int(np.argmax(evidence))]


def measured(
    measures: Sequence[Measure], batches: Iterable[np.ndarray], kind: Callable[[Measure, np.ndarray], Covariances]
) -> list[Covariances]:
    """For each measure, the covariances of all draws. Each batch serves every lead before the next is drawn."""
    by_batch = [[kind(measure, batch) for measure in measures] for batch in batches]
    return [
        {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        for parts in zip(*by_batch, strict=True)
    ]


def _weighted_residuals(known: np.ndarray, patterns: np.ndarray) -> np.ndarray:
    """The target's residuals, with less weight where they are noisy.

    Dividing by their local spread makes all times alike. A long noisy spell is divided by its spread once more, as
    weighted least squares would: its few times set the EOFs, so copies of an input imitate it least well there.
    """
    residuals = whitened(without(known, patterns))
    squares = np.square(residuals).mean(1)
    weights = np.ones(len(squares))
    for width, tolerance in ((_VOLATILITY_VALUES // residuals.shape[1] | 1, 1), (_SPELL, _SPELL_VARIANCE)):
        variance = ndimage.uniform_filter1d(squares, width)
        usual = max(tolerance * float(np.quantile(variance, _QUIET)), 1e-3)
        weights *= np.sqrt(usual / np.maximum(variance, usual))
    return whitened(without(known, residuals * weights[:, None]))


def _own_surprises(known: np.ndarray, means: np.ndarray, lead: int) -> np.ndarray:
    """The residuals of each band's or region's mean given its own past too, with unit variance."""
    length = len(known)
    present = np.isfinite(means)
    means = np.where(present, means, 0).astype(float)
    least = 1e-10 * np.square(means).sum(0) + 1e-300
    residuals, latest, before = (without(known, lagged(means, lag)[-length:]) for lag in (0, lead, lead + 1))

    def beyond(values: np.ndarray, other: np.ndarray) -> np.ndarray:
        return values - other * (other * values).sum(0) / (np.square(other).sum(0) + least)

    residuals = beyond(beyond(residuals, latest), beyond(before, latest))
    return (residuals / np.sqrt(np.square(residuals).mean(0) + least)).astype(np.float32)


def _windows(length: int) -> np.ndarray:
    """Over (time, window), 1 inside each. Windows of one width overlap by half."""
    position = (np.arange(length) + 0.5) / length
    inside = [
        (start <= position * parts) & (position * parts < start + 1)
        for parts in _WINDOWS
        if length // parts >= _SHORTEST_WINDOW
        for start in np.arange(2 * parts - 1) / 2
    ]
    return np.array(inside, np.float32).reshape(-1, length).T


def _product(terms: np.ndarray, responses: np.ndarray) -> np.ndarray:
    """From (draw, term, time) and (time, case, pattern) to (draw, term, case, pattern), as one matrix product."""
    draws, count, length = terms.shape
    flat = terms.reshape(draws * count, length) @ responses.reshape(length, -1)
    return flat.reshape(draws, count, *responses.shape[1:])


def _norms(terms: np.ndarray, periods: np.ndarray) -> np.ndarray:
    """The size of each term within each period, to divide a `_product` by."""
    return np.sqrt(_product(np.square(terms), periods[:, :, None]) + 1e-9)


def _root_mean_square(values: np.ndarray, periods: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(values).sum(0) / np.maximum(periods.sum(0), 1)[:, None] + 1e-6)
