import numpy as np
import pytest

from pangeo_fi.forecasters.states import states_of
from tests import direct


@pytest.mark.parametrize("rows", [128, 129, 700, 5001])
@pytest.mark.parametrize(("radius", "strength"), [(0.1, 1), (1, 1), (1, 1e-9), (3, 0.01)])
def test_long_series_give_the_states_of_one_step_after_another(rows, radius, strength):
    """At a radius of 1 a weak drive is never forgotten, and at 3 neither is the start."""
    _, w = direct.draw(2, 6, reservoirs=2, spectral_radius=radius, seed=1)
    drive = strength * np.random.default_rng(0).standard_normal((2, rows, 3, 6))
    states = states_of(drive, w)
    before = np.concatenate([np.zeros_like(states[:, :1]), states[:, :-1]], axis=1)
    stepped = np.tanh(np.einsum("rij,rstj->rsti", w, before) + drive)
    np.testing.assert_allclose(states, stepped, rtol=0, atol=1e-14)
