"""One number for a link, from the covariances of many patterns, lags and stretches of time.

The weights here only decide which links are found most easily. Whatever they are, each copy of the input is measured
as the real one is, so they cannot raise the chance of a false claim.
"""

from collections.abc import Sequence

import numpy as np

PATTERNS = 8
"""Of each variable, that a link is looked for in."""
LEADING = 4
"""The patterns among those that are also tried at longer lags, in parts of the record, and in products."""

# Three guesses at the shape of a link: between area means, mostly between large scales, and between any patterns.
_INPUT_WEIGHTS = np.array([[1, 0, 0, 0, 0, 0, 0, 0], [1, 0.3, 0.3, 0.3, *[0.05] * 4], [1, 1, 1, 1, *[0.5] * 4]])
_TARGET_WEIGHTS = np.array([[1, 0, 0, 0, 0, 0, 0, 0], [1, 0.4, 0.4, 0.4, *[0.12] * 4], [1, 1, 1, 1, *[0.5] * 4]])
_GUESS_SHARES = np.array([0.2, 0.55, 0.25])

# How the level is shared among kinds of link. An event is much like its own square, season and later lags.
_SHARES = {"shortest": 0.27, "longer": 0.41, "windows": 0.08, "seasons": 0.08, "squares": 0.09, "products": 0.07}
_EVENT_SHARES = {"shortest": 0.7, "longer": 0.1, "windows": 0.2}
_NEAR_LAGS = 2  # of the longer ones. Each beyond them gets `_FAR_SHARE` of what they do
_FAR_SHARE = 0.3
_ROUNDING = 1e-3

type Covariances = dict[str, np.ndarray]
"""By kind, each over (draw, input term, case, target pattern). A case is a window, a season or a place."""


def summary(
    covariances: Covariances, lags: Sequence[int], best_lag: int, of_events: bool
) -> dict[str, np.ndarray | float]:
    """The strength of each draw, overall and in each season and place, with the sign and the gain."""
    shares = _EVENT_SHARES if of_events else _SHARES
    scored = [(shares["shortest"], _normal_scores(covariances["shortest"]))]
    lag_shares = np.where(np.arange(len(lags) - 1) < _NEAR_LAGS, 1, _FAR_SHARE)
    for lag, share in zip(lags[1:], lag_shares, strict=True):
        scored.append((shares["longer"] * share / lag_shares.sum(), _normal_scores(covariances[f"lag {lag}"])))
    for kind in ("windows", "seasons"):
        if kind in shares and covariances[kind].size:
            scored.append((shares[kind], _normal_scores(covariances[kind])))

    gain = net_gain(covariances["gain"])[0]
    tested = min(covariances["shortest"].shape[3], LEADING)  # the target's patterns come first, and then its modes
    for share, values, weights in [] if of_events else _quadratic(covariances):
        scored.append((share, _normal_scores(values[..., :tested], weights)))
        in_modes = values[..., tested:]
        gain += max(net_gain(in_modes - in_modes[1:].mean(0), caution=3)[0], 0)

    at_best_lag = covariances["shortest" if best_lag == lags[0] else f"lag {best_lag}"]
    found: dict[str, np.ndarray | float] = {
        "link_strength": _combined(scored),
        "link_sign": _standardized(at_best_lag[:, 0, 0, 0]),
        "link_gain": gain,
        "link_gain_by_season": net_gain(covariances["gain by season"]),
    }
    for dim in ("season", "lat", "region"):
        if f"by {dim}" in covariances and covariances[f"by {dim}"].size:
            found[f"link_by_{dim}"] = _strength(_likelihood_ratios(_normal_scores(covariances[f"by {dim}"])))
    return found


def over_whole_record(covariances: Covariances) -> np.ndarray:
    """The strength of each draw at the shortest lag alone."""
    return _combined([(1, _normal_scores(covariances["shortest"]))])


def net_gain(covariances: np.ndarray, caution: float = 0) -> np.ndarray:
    """For each case, what the real input explains beyond what chance adds, less `caution` times the spread of that."""
    by_chance = np.square(covariances[1:] - covariances[1:].mean(0)).sum((1, 3))
    return np.square(covariances[0]).sum((0, 2)) - by_chance.mean(0) - caution * by_chance.std(0)


def chi_square(covariances: np.ndarray) -> float:
    """Of the first draw and case, under the middle guess at the link's shape."""
    return float(_weighted_squares(covariances, _INPUT_WEIGHTS[:, : covariances.shape[1]])[0, 0, 1])


def usual_weights(count: int) -> np.ndarray:
    """Those of an input's patterns, averaged over the guesses."""
    return _GUESS_SHARES @ _INPUT_WEIGHTS[:, :count]


def _quadratic(covariances: Covariances) -> list[tuple[float, np.ndarray, np.ndarray]]:
    """The share, covariances and weights of the input's squares, and of its products with each other variable."""
    count = min(covariances["shortest"].shape[1], LEADING)
    weights = _INPUT_WEIGHTS[:, :count]
    first, second = np.triu_indices(count)
    square_weights = weights[:, first] * weights[:, second] * np.where(first == second, 1, 2)
    kinds = [(_SHARES["squares"], covariances["squares"], square_weights)]

    products = [values for kind, values in covariances.items() if kind.startswith("products")]
    for values in products:
        partner_weights = _INPUT_WEIGHTS[:, : values.shape[1] // count]
        product_weights = (weights[:, :, None] * partner_weights[:, None]).reshape(len(weights), -1)
        kinds.append((_SHARES["products"] / len(products), values, product_weights))
    return kinds


def _weighted_squares(covariances: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Over (draw, case, guess), given `weights` over (guess, input term)."""
    draws, _, cases, patterns = covariances.shape
    both = weights[:, :, None] * _TARGET_WEIGHTS[:, None, :patterns]
    squares = np.square(covariances).swapaxes(1, 2).reshape(draws * cases, -1)
    return (squares @ both.reshape(len(both), -1).T.astype(np.float32)).reshape(draws, cases, -1)


def _normal_scores(covariances: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """How far each draw lies from the mean one. The cube root of a sum of squares is nearly normal."""
    if weights is None:
        weights = _INPUT_WEIGHTS[:, : covariances.shape[1]]
    squares = _weighted_squares(covariances - covariances.mean(0), weights)
    return _standardized(np.cbrt(np.maximum(squares, _ROUNDING)))


def _combined(scored: Sequence[tuple[float, np.ndarray]]) -> np.ndarray:
    """The strength of each draw, from the share and the normal scores of each kind of link.

    Each score z counts as a likelihood ratio of exp(z²/2), and these are averaged. That is as good as taking the best
    case where one stands out, and better where several agree.
    """
    ratios = np.sum([share * _likelihood_ratios(scores).mean(1) for share, scores in scored], 0)
    return _strength(ratios / sum(share for share, _ in scored))


def _likelihood_ratios(scores: np.ndarray) -> np.ndarray:
    return np.exp(np.square(np.maximum(scores, 0), dtype=float) / 2) @ _GUESS_SHARES


def _strength(ratios: np.ndarray) -> np.ndarray:
    return _standardized(np.sqrt(2 * np.log(np.maximum(ratios, 1))))


def _standardized(values: np.ndarray) -> np.ndarray:
    """With a mean of 0 and a spread of 1 over the draws. Draws that differ by rounding alone stay near 0."""
    return (values - values.mean(0)) / np.maximum(values.std(0), _ROUNDING)
