"""Small simulated worlds in which the truth is known: what informs `y` a month later, and what does not."""

import numpy as np
import xarray as xr

import pangeo_fi as pfi
from tests.samples import field

MONTHS = 120
SWITCH = MONTHS // 2


def red(values, memory):
    for time in range(1, values.shape[1]):
        values[:, time] = memory * values[:, time - 1] + np.sqrt(1 - memory**2) * values[:, time]
    return values


def weather(rng, memory=0.5, members=1, months=MONTHS):
    """Red noise over (member, time, 2, 3): one series that all cells share, and a third as much of their own."""
    return red(rng.standard_normal((members, months, 1, 1)) + rng.standard_normal((members, months, 2, 3)) / 3, memory)


def later(values):
    return np.concatenate([0 * values[:, :1], values[:, :-1]], 1)


def patchy(rng, memory=0.5, members=1, months=MONTHS):
    """Red noise in 24 cells that share nothing, so that many modes weigh alike."""
    return red(rng.standard_normal((members, months, 4, 6)), memory)


def bystander(rng, weather=weather):
    cause = weather(rng)
    twin = 0.9 * cause + np.sqrt(1 - 0.9**2) * weather(rng)
    return {"cause": cause, "bystander": twin, "y": later(cause) + 0.5 * weather(rng, 0)}


def chain(rng):
    first = weather(rng)
    middle = 0.9 * later(first) + np.sqrt(1 - 0.9**2) * weather(rng)
    return {"first": first, "middle": middle, "y": later(middle) + 0.5 * weather(rng, 0)}


def nonlinear(rng):
    cause = weather(rng)
    return {"cause": cause, "y": later(cause**2 - 1) + 0.5 * weather(rng, 0)}


def switch(rng):
    cause, on = weather(rng), np.arange(MONTHS)[:, None, None] >= SWITCH
    return {"cause": cause, "y": on * later(cause) + 0.5 * weather(rng, 0)}


def nothing(rng, memory=0.8, months=MONTHS):
    return {name: weather(rng, memory, months=months) for name in "aby"}


def scattered(rng, memory=0.0, members=1, months=MONTHS):
    """Noise with many modes, in which a slight bias of the surrogates adds up."""
    return {name: patchy(rng, memory, members, months) for name in "aby"}


def eruption(rng, effect=1.0, members=1):
    """A plume that builds for months and decays in a year. With no `effect`, `y` does not feel it."""
    age = np.maximum(np.arange(MONTHS) - rng.integers(12, MONTHS - 24), 0)[:, None, None]
    plume = 8 * -np.expm1(-age / 2) * np.exp(-age / 12) + 0.3 * weather(rng, members=members)
    return {"plume": plume, "y": effect * later(plume) + weather(rng, members=members)}


def fields(world, seed, **options):
    """The raw fields of a world."""
    values = world(np.random.default_rng([seed, *world.__name__.encode()]), **options)
    return xr.Dataset({name: field(v, name, runs=["member"]) for name, v in values.items()})


def analysed(world, seed, options=None, network=None, **how):
    """`stzfi` on the anomalies of a world, with every variable as an input and a small network."""
    z = pfi.anomalies(fields(world, seed, **options or {}))
    esn = pfi.ESN(target="y", inputs=list(z), seed=seed, **{"hidden": 30, "reservoirs": 3} | (network or {}))
    return pfi.stzfi(z, esn, **how)
