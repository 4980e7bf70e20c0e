from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime

from pangeo_fi.years.maps.descent import descend
from pangeo_fi.years.network import perceptron
from pangeo_fi.years.network.learning import train
from pangeo_fi.years.network.perceptron import Samples
from pangeo_fi.years.network.regression import ridge_regression
from pangeo_fi.years.network.training import rmse

shapes = st.lists(st.integers(1, 5), min_size=1, max_size=4).map(lambda sizes: [*sizes, 1])


def random_network(sizes):
    rng = np.random.default_rng(sizes)
    parameters = rng.standard_normal(sum((a + 1) * b for a, b in pairwise(sizes)))
    return parameters, rng.standard_normal((7, sizes[0])), rng


@given(shapes)
def test_the_gradient_of_the_loss_matches_finite_differences(sizes):
    parameters, x, rng = random_network(sizes)
    rest = sizes, Samples(x, rng.standard_normal(len(x))), rng.random(len(parameters))
    expected = approx_fprime(parameters, lambda p: perceptron.loss_and_gradient(p, *rest)[0])
    np.testing.assert_allclose(perceptron.loss_and_gradient(parameters, *rest)[1], expected, atol=1e-5)


@given(shapes)
def test_the_gradient_of_the_output_matches_finite_differences(sizes):
    parameters, x, _ = random_network(sizes)
    layers = perceptron.unpack(parameters, sizes)
    expected = [approx_fprime(row, lambda at: perceptron.predict(layers, at[None])[0]) for row in x]
    np.testing.assert_allclose(perceptron.input_gradient(layers, x)[1], expected, atol=1e-5)


@given(shapes)
def test_a_rescaled_network_takes_rescaled_inputs(sizes):
    parameters, x, rng = random_network(sizes)
    layers, (shift, scale) = perceptron.unpack(parameters, sizes), rng.standard_normal((2, sizes[0]))
    ours = perceptron.predict(perceptron.rescaled(layers, shift, scale), x)
    np.testing.assert_allclose(ours, perceptron.predict(layers, shift + scale * x), atol=1e-12)


def test_with_no_hidden_layer_training_is_ridge_regression():
    from sklearn.linear_model import Ridge

    rng = np.random.default_rng(0)
    x = rng.standard_normal((60, 4)) * [9, 3, 1, 0.2] + 1
    y = 1900 + x @ [1, 2, 3, 4] + rng.standard_normal(60)
    ours = perceptron.predict(train(Samples(x, y), (), 5.0, 200, 0), x)
    np.testing.assert_allclose(ours, Ridge(5.0).fit(x, y).predict(x), atol=1e-4)


@pytest.mark.parametrize("in_batches", [False, True])
def test_it_learns_what_no_line_can(in_batches):
    x = np.random.default_rng(0).uniform(-2, 2, (600, 2)).astype(np.float32)
    y = 2000 + 10 * x[:, 0] * x[:, 1]
    layers = train(Samples(x[:500], y[:500]), (10, 10), 1e-3, 300, 0, in_batches)
    assert rmse(perceptron.predict(layers, x[500:]), y[500:]) < 0.5


def test_the_ridge_baseline_takes_the_penalty_that_scikit_learn_would():
    from sklearn.linear_model import RidgeCV
    from sklearn.model_selection import PredefinedSplit

    rng = np.random.default_rng(0)
    x, folds = rng.standard_normal((90, 30)), np.arange(90) % 3
    y = x @ rng.standard_normal(30) + 5 * rng.standard_normal(90)
    penalties = 90 * x.var(axis=0).sum() * np.logspace(-7, 0, 22)
    theirs = RidgeCV(penalties, cv=PredefinedSplit(folds), scoring="neg_mean_squared_error").fit(x, y)
    np.testing.assert_allclose(perceptron.predict(ridge_regression(Samples(x, y), folds), x), theirs.predict(x))


def test_descent_on_a_linear_model_takes_the_shortest_way():
    weights = np.array([[3.0], [4.0]])
    found = descend([(weights, np.array([1.0]))], np.zeros((1, 2)), np.array([26.0, -4.0]), 0.1, 100, 1e-9)
    assert found.converged.all()
    assert found.x[:, 0] == pytest.approx(np.array([[3, 4], [-0.6, -0.8]]))
