import numpy as np
import pytest

from pangeo_fi.forecasters.reservoir import Reservoirs
from tests import direct


@pytest.mark.parametrize("rows", [256, 257, 700, 5001])
@pytest.mark.parametrize(("radius", "strength"), [(0.1, 1), (1, 1), (1, 1e-9), (3, 0.01)])
def test_long_series_give_the_states_of_one_step_after_another(rows, radius, strength):
    """At a radius of 1 a weak drive is never forgotten, and at 3 neither is the start."""
    u, w = direct.draw(2, 6, reservoirs=2, spectral_radius=radius, seed=1)
    drive = strength * np.random.default_rng(0).standard_normal((2, 3, rows, 6))
    states = Reservoirs(u, w, 0, 1).states(drive)
    before = np.concatenate([np.zeros_like(states[:, :, :1]), states[:, :, :-1]], axis=2)
    stepped = np.tanh(np.einsum("rij,rstj->rsti", w, before) + drive)
    np.testing.assert_allclose(states, stepped, rtol=0, atol=1e-14 * np.abs(states).max())
