"""Rolling a fitted autoregression forward, to the response and its interval. NumPy only.

The system is linear. So the world with the input less the world without it follows the same equations, with no weather
and with the input's anomaly as the only forcing.
"""

from typing import NamedTuple

import numpy as np

from pangeo_fi.importance.response.autoregression import System
from pangeo_fi.importance.response.terms import by_lag

LEVEL = 0.9

WIDENING = 1.15
"""The posterior knows nothing of the modes that were left out, or of noise in the input. Chosen on simulated worlds."""

_TIMES_AT_ONCE = 128


class Response(NamedTuple):
    """Each is over (time, series)."""

    estimate: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


def respond(system: System, forcing: np.ndarray) -> Response:
    """The response of every series, from rest, to the input's scores `forcing` over (time, mode)."""
    draws, count, _ = system.from_itself.shape
    memory = system.lags[-1]
    forcing_by_lag = by_lag(np.pad(forcing, ((memory, 0), (0, 0))), [0, *system.lags])
    from_input = system.from_input.reshape(draws * count, -1)
    past = np.zeros((memory, draws, count))

    quantiles = []
    for start in range(0, len(forcing), _TIMES_AT_ONCE):
        pushes = forcing_by_lag[start : start + _TIMES_AT_ONCE] @ from_input.T
        rolled = _roll(system, past, pushes.reshape(-1, draws, count))
        past = rolled[-memory:]
        quantiles.append(np.quantile(rolled[memory:], [(1 - LEVEL) / 2, 0.5, (1 + LEVEL) / 2], axis=1))
    lower, median, upper = np.concatenate(quantiles, axis=1)
    return Response(median, median + WIDENING * (lower - median), median + WIDENING * (upper - median))


def stable(system: System) -> System:
    """Damp each draw in which a disturbance would grow without end, as it does not in a climate that lasts."""
    draws, count, _ = system.from_itself.shape
    memory = system.lags[-1]
    steps = 10 * memory
    no_push = np.zeros((steps, draws, count))

    disturbance = np.ones((memory, draws, count))
    for _ in range(2):  # the first round leaves the pattern that lasts longest, and the second measures its growth
        disturbance = _roll(system, disturbance, no_push)[-memory:]
        size = np.linalg.norm(disturbance, axis=(0, 2))
        disturbance /= size.clip(1e-300)[:, None]
    growth_per_step = size ** (1 / steps)

    damping = growth_per_step.clip(1)[:, None, None] ** -system.lags
    return system._replace(from_state=system.from_state * damping[..., None], from_itself=system.from_itself * damping)


def _roll(system: System, past: np.ndarray, pushes: np.ndarray) -> np.ndarray:
    """The `past`, then the series under `pushes`. All are over (time, draw, series)."""
    draws, count, _, states = system.from_state.shape
    from_state = system.from_state.reshape(draws, count, -1)
    from_itself = np.ascontiguousarray(system.from_itself.transpose(2, 0, 1))
    rolled = np.concatenate([past, pushes])
    for time in range(len(past), len(rolled)):
        before = rolled[time - system.lags]
        state = before[:, :, :states].swapaxes(0, 1).reshape(draws, -1)
        rolled[time] += np.matvec(from_state, state) + (from_itself * before).sum(0)
    return rolled
