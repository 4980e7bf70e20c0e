"""The MNIST example, at a small size."""

import numpy as np
import pytest
from click.testing import CliRunner

from examples import mnist

pytestmark = pytest.mark.slow


def test_the_gradient_of_the_convolutional_network_matches_finite_differences():
    rng = np.random.default_rng(0)
    parameters = 0.1 * rng.standard_normal(sum(np.prod(shape) for shape in mnist.SHAPES))
    batch = rng.random((3, 28, 28)), np.array([1, 7, 7])
    gradient = mnist.cross_entropy(parameters, *batch)[1]
    for part, shape in enumerate(mnist.SHAPES):
        move = np.zeros_like(parameters)
        mnist.unpack(move)[part][:] = 1e-6 * rng.standard_normal(shape)
        ahead, behind = (mnist.cross_entropy(parameters + sign * move, *batch)[0] for sign in (1, -1))
        assert gradient @ move == pytest.approx((ahead - behind) / 2, rel=1e-5)


def test_every_image_is_classified_as_its_target(tmp_path):
    options = ["--images", "60", "--steps", "10", "--restarts", "1", "--tolerance", "0.1"]
    result = CliRunner().invoke(
        mnist.main, [*options, "--figure", str(tmp_path / "digits.png")], catch_exceptions=False
    )
    assert float(result.output.split("digits: ")[1].split("%")[0]) > 40
    assert "Classified as their target: 10 of 10" in result.output
    assert (tmp_path / "digits.png").read_bytes().startswith(b"\x89PNG")
