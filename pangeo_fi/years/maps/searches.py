"""The searches of a year network's inputs: for a year, and for what excites a hidden unit.

They move standardised scores, so that each mode goes as far as it varies in the data. The result is then the pattern
that goes with the year, and not the contrast by which the network filters out weather.
"""

import functools

import numpy as np

from pangeo_fi.years.maps.alopex import Search, alopex
from pangeo_fi.years.maps.descent import climb, descend
from pangeo_fi.years.network import perceptron
from pangeo_fi.years.network.perceptron import Layers
from pangeo_fi.years.settings import MapSearch

_UNIT_BOUND = 2.0  # how far a score may go to excite a unit, in standard deviations


def search_years(layers: Layers, years: np.ndarray, search: MapSearch) -> Search:
    """Inputs for which `layers` gives each of `years`, over `(year, restart)`."""
    starts = _starts(layers, search)
    limits = search.model_dump(include={"step", "steps", "tolerance"})
    if search.method == "alopex":
        return alopex(functools.partial(perceptron.predict, layers), starts, value=years, seed=search.seed, **limits)
    return descend(layers, starts, years, **limits)


def search_units(layers: Layers, search: MapSearch) -> Search:
    """Inputs that excite each unit of the last of `layers`, over `(unit, restart)`. The output is its activation."""
    starts = _starts(layers, search)
    if search.method == "gradient":
        found = climb(layers, starts, _UNIT_BOUND, search.step, search.steps)
        return found._replace(output=np.tanh(found.output))

    _, biases = layers[-1]
    found = alopex(
        lambda x: np.tanh(perceptron.activations(layers, x)[-1]),
        starts,
        unit=range(len(biases)),
        bounds=(-_UNIT_BOUND, _UNIT_BOUND),
        **search.model_dump(include={"step", "steps", "seed"}),
    )
    of_own_unit = np.diagonal(found.output, axis1=0, axis2=2).T
    return found._replace(output=of_own_unit)


def _starts(layers: Layers, search: MapSearch) -> np.ndarray:
    """The median scores, which are zero when standardised, plus noise for each restart."""
    first_weights, _ = layers[0]
    rng = np.random.default_rng([search.seed, 1])
    return rng.uniform(-search.noise, search.noise, (search.restarts, len(first_weights))).astype(np.float32)
