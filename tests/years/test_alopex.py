import numpy as np
import pytest

from pangeo_fi import InputError, alopex

RNG = np.random.default_rng(0)
PATTERNS = np.linalg.qr(RNG.standard_normal((30, 3)))[0]
START = RNG.uniform(-0.05, 0.05, (20, 30))


def linear(x):
    return x @ PATTERNS[:, 0]


def cosine(a, b):
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def test_every_restart_meets_every_value_along_the_planted_pattern():
    found = alopex(linear, START, value=[-2, 3])
    assert found.x.shape == (2, 20, 30)
    assert found.converged.all()
    assert np.abs(linear(found.x) - [[-2], [3]]).max() <= 0.01
    np.testing.assert_allclose(found.output, linear(found.x))
    assert cosine(found.x[1].mean(axis=0), PATTERNS[:, 0]) > 0.97


def test_targets_and_restarts_share_each_call_and_leave_it_when_they_finish():
    batches = []
    found = alopex(lambda x: batches.append(len(x)) or linear(x), START, value=[0.5, 2])
    assert batches[1] == 40
    assert len(batches) == found.loss.shape[-1] + 2
    assert batches[1:-1] == np.isfinite(found.loss).sum(axis=(0, 1)).tolist()


def test_inputs_move_by_exactly_one_step():
    seen = []
    steps = np.linspace(0.01, 0.1, 30)
    alopex(lambda x: seen.append(x.copy()) or linear(x), START, value=99, step=steps, steps=30)
    np.testing.assert_allclose(np.abs(np.diff(seen[1:-1], axis=0)) / steps, 1)


def test_it_aims_at_classes_for_inputs_of_any_shape():
    found = alopex(lambda x: 5 * x.reshape(len(x), -1) @ PATTERNS, START.reshape(20, 5, 6), label=[0, 1, 2])
    chances = np.exp(found.output) / np.exp(found.output).sum(axis=-1, keepdims=True)
    assert found.x.shape == (3, 20, 5, 6)
    assert all((chances[label, :, label] > 0.99).all() for label in range(3))


def test_it_finds_what_excites_a_hidden_unit_within_bounds():
    found = alopex(lambda x: np.tanh(x @ PATTERNS), START, unit=2, bounds=(-0.2, 0.2))
    assert found.converged.all()
    assert np.abs(found.x).max() <= 0.2
    assert cosine(found.x.mean(axis=0), PATTERNS[:, 2]) > 0.9


def test_it_minimises_a_function_that_has_no_gradient():
    found = alopex(lambda x: np.abs(np.round(50 * (x - 1))).sum(axis=1), np.zeros((5, 3)))
    assert np.abs(found.x - 1).max() < 0.05


def test_a_search_that_steps_over_its_target_takes_shorter_steps():
    found = alopex(lambda x: x[:, 0], np.zeros((3, 1)), value=0.55, step=0.1, tolerance=0.01, patience=20)
    assert found.converged.all()


def test_a_target_out_of_reach_is_reported_with_the_nearest_point():
    found = alopex(lambda x: np.tanh(linear(x)), START, value=[0.5, 2], steps=500)
    assert found.converged.tolist() == [[True] * 20, [False] * 20]
    np.testing.assert_allclose(2 - found.output[1], np.nanmin(found.loss[1], axis=-1), rtol=1e-6)


@pytest.mark.parametrize("output", [0.0, np.nan])
def test_a_flat_or_undefined_function_does_not_converge(output):
    found = alopex(lambda x: np.full(len(x), output), START, value=1, steps=50)
    assert not found.converged.any()
    np.testing.assert_array_equal(found.x, START)


def test_the_seed_decides():
    first, again, other = (alopex(linear, START, value=1, seed=seed).x for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)


@pytest.mark.parametrize(
    ("function", "start", "keywords", "message"),
    [
        (linear, START[0], {"value": 1}, r"\(restarts, ...\)"),
        (linear, START, {"value": 1, "label": 0}, "value and label"),
        (linear, START, {"value": np.nan}, "finite"),
        (linear, START, {"value": 1, "step": 0}, "positive"),
        (np.sum, START, {"value": 1}, "one row for each"),
        (np.tanh, START, {"value": 1}, "30 outputs"),
        (np.tanh, START, {"unit": 30}, "from 0 to 29"),
    ],
)
def test_mistakes_are_named(function, start, keywords, message):
    with pytest.raises(InputError, match=message):
        alopex(function, start, **keywords)
