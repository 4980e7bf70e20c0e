"""Fitting a vector autoregression on EOF scores, with one input as its forcing. NumPy only.

Each series is regressed on its own past, on the input's scores, and on the past of the *state*: the scores of the other
inputs and the leading ones of the target. The series are the other inputs' scores, the target's, then its means.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pangeo_fi.importance.response.regression import Equations, Prior, posterior_draws
from pangeo_fi.importance.response.terms import by_lag, slow_terms
from pangeo_fi.inference.link.regression import without

MEMORY_MODES = 6
"""The modes of the target that pass a change on to other series. Later ones respond, and remember it themselves."""

# The likely sizes of the coefficients of standardized series. They were chosen on simulated worlds.
_FROM_INPUT = 1.0
_FROM_OTHER_MODE = 0.002
_FROM_ITSELF = 1.5
_FROM_CURVE = 0.01
_INTO_A_MODE = 0.05  # a factor on the first, since most modes of the target are weather that nothing explains


class Member(NamedTuple):
    """One run, as anomalies over (time, column). The members of an ensemble share their EOFs."""

    input: np.ndarray
    """The input's scores."""
    in_event: np.ndarray
    """Whether the input is in an event, such as an eruption, at each time."""
    others: list[np.ndarray]
    """The scores of each other input."""
    target: np.ndarray
    """The target's scores."""
    means: np.ndarray
    """The target's mean over its whole area, then over each region."""

    @property
    def forcing(self) -> np.ndarray:
        """The input's scores, and then its leading one during events alone.

        An eruption need not act as the haze of other years does. With one coefficient for both, the many ordinary
        times would water its effect down.
        """
        return np.column_stack([self.input, self.input[:, 0] * self.in_event])

    @property
    def series(self) -> np.ndarray:
        """All that the autoregression forecasts, side by side."""
        return np.hstack([*self.others, self.target, self.means])


class System(NamedTuple):
    """Posterior draws of the coefficients, in the units of the series."""

    lags: np.ndarray
    from_input: np.ndarray
    """Over (draw, series, lag, mode). The same time step comes before `lags`."""
    from_state: np.ndarray
    """Over (draw, series, lag, state)."""
    from_itself: np.ndarray
    """Over (draw, series, lag)."""


def fit(
    members: Sequence[Member],
    cycle: np.ndarray,
    trend: np.ndarray,
    lags: np.ndarray,
    at_once: Sequence[bool],
    seed: int,
) -> System:
    """One autoregression for all the members of an ensemble.

    Args:
        members: Runs of one model under one forcing.
        cycle: The terms of the mean and the annual cycle, over (time, term).
        trend: Polynomials over (time, degree), from the straight line on.
        lags: The numbers of steps after which a series is felt, in rising order.
        at_once: For each other input and then for the target, whether it responds within the time step.
        seed: Of the draws.
    """
    members = _with_likenesses(members)
    first, start = members[0], lags[-1]
    inputs = np.stack([member.forcing for member in members])
    series = np.stack([member.series for member in members])
    has_event = any(member.in_event.any() for member in members)
    removed, curves = slow_terms(cycle[start:], trend[start:], inputs[:, start:], has_event)
    input_unit = _spread(without(removed, inputs[:, start:]), floor=1e-3 * _spread(inputs))
    series_unit = _spread(without(removed, series[:, start:]))

    products = 0
    for own_input, own_series in zip(_divided(inputs, input_unit), _divided(series, series_unit), strict=True):
        columns = np.hstack([by_lag(own_input, [0, *lags]), by_lag(own_series, [0, *lags]), curves])
        columns = without(removed, columns)
        products += columns.T @ columns

    input_scale = _FROM_INPUT * _relative_sizes(np.vstack(list(inputs)))
    other_scales = [_FROM_INPUT * _relative_sizes(scores) for scores in first.others]
    state_scale = np.concatenate([*other_scales, _FROM_OTHER_MODE * _relative_sizes(first.target)[:MEMORY_MODES]])
    modes, states, count = len(input_scale), len(state_scale), len(series_unit)
    widths = [len(scale) for scale in other_scales]
    delayed = ~np.repeat(at_once, [*widths, count - sum(widths)])

    degrees_of_freedom = len(members) * (removed.shape[0] - removed.shape[1])
    equations = _equations(np.asarray(products), modes, states, delayed, len(lags), degrees_of_freedom)
    prior = _prior(input_scale, state_scale, curves.shape[1], lags, count)
    target_modes = slice(sum(widths), sum(widths) + first.target.shape[1])
    prior.scale[target_modes, : (1 + len(lags)) * modes] *= _INTO_A_MODE
    draws = posterior_draws(equations, prior, seed)

    sizes = [(1 + len(lags)) * modes, len(lags) * states, curves.shape[1]]
    from_input, from_state, _, from_itself = np.split(draws, np.cumsum(sizes), axis=2)
    from_input = from_input.reshape(len(draws), count, -1, modes)
    from_input[:, delayed, 0] = 0
    from_state = from_state.reshape(len(draws), count, -1, states)
    to_series = series_unit[:, None, None]
    return System(
        lags=lags,
        from_input=_divided(from_input * to_series, input_unit),
        from_state=_divided(from_state * to_series, series_unit[:states]),
        from_itself=from_itself,
    )


def _with_likenesses(members: Sequence[Member]) -> list[Member]:
    """Give each other input one more series: the blend of its modes that is most like the input's leading mode.

    The prior favours one large coefficient over many small ones. So a driver whose pattern is spread over many modes
    would lose to an input that only echoes it in one.
    """
    leading = np.concatenate([member.input[:, 0] for member in members])
    blends = []
    for of_each_member in zip(*(member.others for member in members), strict=True):
        scores = np.vstack(of_each_member)
        blend = np.linalg.lstsq(scores, leading)[0]
        blends.append(_divided(blend * scores[:, 0].std(), (scores @ blend).std()))
    extended = []
    for member in members:
        others = [np.column_stack([own, own @ blend]) for own, blend in zip(member.others, blends, strict=True)]
        extended.append(member._replace(others=others))
    return extended


def _equations(
    products: np.ndarray, modes: int, states: int, delayed: np.ndarray, lag_count: int, degrees_of_freedom: int
) -> Equations:
    """Each series' sums, from the `products` of all columns: the input by lag, the series by lag, then the curves."""
    count = len(delayed)
    input_at = np.arange((1 + lag_count) * modes)
    series_at = input_at.size + np.arange((1 + lag_count) * count).reshape(-1, count)
    curves_at = np.arange(input_at.size + series_at.size, len(products))
    now, past = series_at[0], series_at[1:]

    shared = np.concatenate([input_at, past[:, :states].ravel(), curves_at])
    predictors = np.hstack([np.tile(shared, (count, 1)), past.T])
    predictor_products = products[predictors[:, :, None], predictors[:, None, :]]
    cross_products = products[predictors, now[:, None]]

    # A delayed series sees nothing of the input at its own time step.
    predictor_products[delayed, :modes] = 0
    predictor_products[delayed, :, :modes] = 0
    cross_products[delayed, :modes] = 0
    return Equations(predictor_products, cross_products, products[now, now], degrees_of_freedom)


def _prior(input_scale: np.ndarray, state_scale: np.ndarray, curves: int, lags: np.ndarray, count: int) -> Prior:
    """A series matters at all its lags or at none, and a lag of the input for all its modes or for none."""
    modes, states, lag_count = len(input_scale), len(state_scale), len(lags)
    scale = [
        np.tile(input_scale, 1 + lag_count),
        np.tile(state_scale, lag_count),
        np.full(curves, _FROM_CURVE),
        _FROM_ITSELF / np.arange(1, 1 + lag_count) ** 2,
    ]
    by_series = [
        np.tile(np.arange(modes), 1 + lag_count),
        np.tile(np.arange(modes, modes + states), lag_count),
        np.full(curves, modes + states),
        np.full(lag_count, -1),
    ]
    by_lag = [
        np.repeat(np.arange(1 + lag_count), modes),
        np.full(lag_count * states + curves + lag_count, -1),
    ]
    return Prior(np.tile(np.concatenate(scale), (count, 1)), [np.concatenate(by_series), np.concatenate(by_lag)])


def _spread(values: np.ndarray, floor: np.ndarray | float = 0) -> np.ndarray:
    """The root mean square of each column, over members and times."""
    return np.maximum(np.sqrt((values**2).mean((0, 1))), floor)


def _divided(values: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """`values / unit`, and zero for a column that never changes."""
    return values / np.where(unit > 0, unit, np.inf)


def _relative_sizes(scores: np.ndarray) -> np.ndarray:
    """The spread of each mode as a share of the largest: leading modes are likelier to matter than later ones."""
    spread = scores.std(0)
    return np.maximum(_divided(spread, spread.max()), 1e-6)
