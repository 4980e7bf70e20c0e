"""Alopex, a search that needs no gradients: Unnikrishnan & Venugopal (1994), Neural Computation 6, 469-490."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pangeo_fi.errors import InputError
from pangeo_fi.years.maps.walk import walk


class Search(NamedTuple):
    """What a batch of searches found. The leading axes are those of the targets, then the restarts."""

    x: np.ndarray
    """The best input that each search met."""
    output: np.ndarray
    """The function's output there."""
    converged: np.ndarray
    """Whether the loss came within the tolerance or, where there is none, ceased to fall."""
    loss: np.ndarray
    """The loss by step, on the last axis. It is NaN once a search has stopped."""

    def by_target(self, targets: tuple[int, ...]) -> Search:
        """The same, with one axis of searches split into the shape of the `targets`, and the restarts."""
        restarts = len(self.x) // math.prod(targets)
        return Search(*(array.reshape(*targets, restarts, *array.shape[1:]) for array in self))

    def at(self, positions: np.ndarray | int) -> Search:
        """The searches for the targets at these positions."""
        return Search(*(array[positions] for array in self))


def alopex(
    function: Callable[[np.ndarray], np.ndarray],
    start: ArrayLike,
    *,
    value: ArrayLike | None = None,
    label: ArrayLike | None = None,
    unit: ArrayLike | None = None,
    step: ArrayLike = 0.01,
    steps: int = 10_000,
    tolerance: float | None = None,
    patience: int = 500,
    bounds: tuple[ArrayLike, ArrayLike] | None = None,
    seed: int = 0,
) -> Search:
    """Search for inputs at which `function` gives a value, picks a class or excites a unit.

    Every input moves by ±δ at each step. With C = Δx·ΔE from the step before, it moves by −δ with probability
    1 / (1 + exp(−C/T)), where each search's temperature T is its recent mean of |C|. A search stops as soon as it meets
    its target, since walking on only adds noise. All targets and restarts share each call of `function`.

    Give one of `value`, `label` and `unit`, as one target or an array of them. With none, the output is the loss.

    Args:
        function: Maps a batch of inputs `(batch, ...)` to outputs `(batch,)` or `(batch, outputs)`.
        start: The first guesses, `(restarts, ...)`. Every target starts from the same ones.
        value: The output to reach. The loss is the distance from it.
        label: The class to reach, where the outputs are logits. The loss is the cross-entropy.
        unit: The output to make largest. For a hidden unit, let `function` return the activations of its layer.
        step: δ, one number or one for each element of an input.
        steps: The most steps to take.
        tolerance: The loss at which a search stops: by default `step` for a value, and 0.01 for a class.
        patience: After this many steps that did not lower its loss, a search with no tolerance stops. One with a
            tolerance, which may be stepping over its target, halves its δ, up to four times.
        bounds: The lowest and the highest that an input may go.
        seed: Seeds the random moves.
    """
    start = np.asarray(start)
    if start.ndim < 2 or not start.size or not np.isfinite(start).all():
        raise InputError(f"start must hold finite numbers, with the shape (restarts, ...). It has shape {start.shape}.")
    dtype = np.result_type(start, np.float32)
    step = np.asarray(step, dtype)
    if not (step > 0).all() or steps < 1 or patience < 1:
        raise InputError(f"step, steps and patience must be positive, but are {step.min()}, {steps} and {patience}.")
    if bounds is not None:
        start = np.clip(start, *bounds)
    start = np.asarray(start, dtype)

    aim, targets = _chosen_aim({"value": value, "label": label, "unit": unit})
    _require_outputs_for(aim, targets, np.asarray(function(start)), restarts=len(start))
    if tolerance is None:
        tolerance = {"value": float(step.max()), "label": 0.01}.get(aim)

    # There is one search for each target and restart.
    starts = np.concatenate([start] * targets.size)
    target_of_search = np.repeat(targets.ravel(), len(start))

    def loss_of(x: np.ndarray, searches: np.ndarray) -> np.ndarray:
        outputs = np.asarray(function(x), float).reshape(len(x), -1)
        return _loss(aim, outputs, target_of_search[searches])

    rng = np.random.default_rng(seed)
    walked = walk(loss_of, starts, step, steps=steps, tolerance=tolerance, patience=patience, bounds=bounds, rng=rng)
    outputs = np.asarray(function(walked.best))
    return Search(walked.best, outputs, walked.converged, walked.losses).by_target(targets.shape)


def _chosen_aim(aims: dict[str, ArrayLike | None]) -> tuple[str, np.ndarray]:
    """Which of the aims was given, or "loss" if none, and its targets."""
    given = [name for name, targets in aims.items() if targets is not None]
    if not given:
        return "loss", np.zeros(())
    if len(given) > 1:
        raise InputError(f"Aim at one of value, label and unit, not at {' and '.join(given)} together.")
    aim = given[0]
    targets = np.asarray(aims[aim])
    if not targets.size or not np.isfinite(targets).all():
        raise InputError(f"{aim} must hold at least one target, and only finite ones. It is {targets}.")
    return aim, targets


def _require_outputs_for(aim: str, targets: np.ndarray, outputs: np.ndarray, restarts: int) -> None:
    """Raise unless the function's `outputs` for the first guesses suit the aim."""
    if outputs.shape[:1] != (restarts,):
        raise InputError(f"function must return one row for each of {restarts} inputs, not {outputs.shape}.")
    count = outputs.size // restarts
    if aim in ("value", "loss"):
        if count != 1:
            raise InputError(f"function returns {count} outputs for each input. Return one, or give label or unit.")
    elif targets.dtype.kind not in "iu" or targets.min() < 0 or targets.max() >= count:
        raise InputError(f"{aim} must be a whole number from 0 to {count - 1}, the outputs of function: {targets}.")


def _loss(aim: str, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The loss of each search, from its row of `outputs` and its target."""
    if aim == "loss":
        return outputs[:, 0]
    if aim == "value":
        return np.abs(outputs[:, 0] - targets)
    chosen = outputs[np.arange(len(outputs)), targets]
    if aim == "unit":
        return -chosen
    return np.logaddexp.reduce(outputs - chosen[:, None], axis=1)  # the cross-entropy
