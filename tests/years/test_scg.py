import numpy as np
import pytest
from scipy import optimize

from pangeo_fi.errors import InputError
from pangeo_fi.years.network.scg import scg


def rosenbrock(x):
    return optimize.rosen(x), optimize.rosen_der(x)


def by_complex_step(function):
    return lambda x: (function(x), np.array([function(x + 1e-30j * unit).imag / 1e-30 for unit in np.eye(len(x))]))


def beale(x):
    return sum((c - x[0] + x[0] * x[1] ** n) ** 2 for n, c in enumerate([1.5, 2.25, 2.625], 1))


def powell(x):
    return (x[0] + 10 * x[1]) ** 2 + 5 * (x[2] - x[3]) ** 2 + (x[1] - 2 * x[2]) ** 4 + 10 * (x[0] - x[3]) ** 4


def himmelblau(x):
    return (x[0] ** 2 + x[1] - 11) ** 2 + (x[0] + x[1] ** 2 - 7) ** 2


def logistic(x):
    samples = np.random.default_rng(0).standard_normal((200, len(x))) + 0.2
    return np.log(1 + np.exp(-samples @ x)).mean()


@pytest.mark.parametrize(
    ("objective", "start"),
    [
        (rosenbrock, [-1.2, 1]),
        (rosenbrock, np.zeros(20)),
        (by_complex_step(beale), [1, 1]),
        (by_complex_step(powell), [3, -1, 0, 1]),
        (by_complex_step(himmelblau), [0, 0]),  # the curvature is negative here
        (by_complex_step(logistic), np.ones(8)),
    ],
)
def test_it_reaches_the_minima_of_scipy(objective, start):
    theirs = optimize.minimize(objective, start, jac=True, method="BFGS", options={"gtol": 1e-10})
    ours = scg(objective, np.array(start, float), steps=3000, tolerance=1e-10)
    assert ours.converged
    assert ours.losses[-1] == pytest.approx(theirs.fun, abs=1e-10)
    np.testing.assert_allclose(ours.x, theirs.x, atol=1e-3)
    assert (np.diff(ours.losses) <= 0).all()


def test_directions_are_conjugate_so_a_quadratic_takes_as_many_steps_as_it_has_dimensions():
    curvature = np.geomspace(1e6, 1e8, 6)  # so steep that the first damping, 1e-6, does not shorten the steps
    found = scg(lambda x: (x @ (curvature * x) / 2, curvature * x), np.ones(6), steps=7)
    assert np.abs(found.x).max() < 1e-5


def test_float32_stays_float32():
    found = scg(rosenbrock, np.array([-1.2, 1], np.float32))
    assert found.x.dtype == np.float32
    np.testing.assert_allclose(found.x, 1, atol=1e-2)


def test_it_backs_away_from_where_the_loss_is_undefined():
    found = scg(lambda x: (x[0] - np.log(x[0]) if x[0] > 0 else np.nan, 1 - 1 / x), np.array([10.0]))
    assert found.x == pytest.approx(1)


def test_running_out_of_steps_is_not_convergence():
    assert not scg(rosenbrock, np.zeros(20), steps=5).converged


def test_an_undefined_start_is_refused():
    with pytest.raises(InputError, match="not finite at the first guess"):
        scg(lambda x: (np.nan, x), np.ones(2))
