"""Alopex, a search that needs no gradients: Unnikrishnan & Venugopal (1994), Neural Computation 6, 469-490."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pangeo_fi.errors import InputError

_WINDOW = 10  # steps between updates of the temperature
_HALVINGS = 4
_Loss = Callable[[np.ndarray, np.ndarray], np.ndarray]  # outputs and targets of some searches -> their losses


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
    dtype = np.result_type(start, np.float32)
    if start.ndim < 2 or not start.size or not np.isfinite(start).all():
        raise InputError(f"start must hold finite numbers, with the shape (restarts, ...). It has shape {start.shape}.")
    size = np.asarray(step, dtype)
    if not (size > 0).all() or steps < 1 or patience < 1:
        raise InputError(f"step, steps and patience must be positive, but are {size.min()}, {steps} and {patience}.")
    if tolerance is None:
        tolerance = float(size.max()) if value is not None else 0.01 if label is not None else None

    first = np.asarray(start if bounds is None else np.clip(start, *bounds), dtype)
    first_output = np.asarray(function(first))
    if first_output.shape[:1] != (len(first),):
        raise InputError(f"function must return one row for each of {len(first)} inputs, not {first_output.shape}.")
    loss_of, targets = _aim(first_output.reshape(len(first), -1).shape[1], value, label, unit)
    rows = np.tile(np.arange(len(first)), targets.size)
    aims = np.repeat(targets.ravel(), len(first))

    def evaluate(x: np.ndarray, which: np.ndarray) -> np.ndarray:
        return loss_of(np.asarray(function(x), float).reshape(len(x), -1), aims[which])

    best, converged, history = _walk(evaluate, first[rows], size, steps, tolerance, patience, bounds, seed)
    found = best, np.asarray(function(best)), converged, history
    return Search(*(array.reshape(*targets.shape, len(first), *array.shape[1:]) for array in found))


def _walk(
    evaluate: _Loss,
    x: np.ndarray,
    size: np.ndarray,
    steps: int,
    tolerance: float | None,
    patience: int,
    bounds: tuple[ArrayLike, ArrayLike] | None,
    seed: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The best point of each row's walk, whether it converged, and its losses. Finished rows leave the batch."""
    rng = np.random.default_rng(seed)
    count, per_row = len(x), (-1,) + (1,) * (x.ndim - 1)
    active = np.arange(count)
    loss = evaluate(x, active)
    best, lowest, lowest_at = x.copy(), np.where(np.isnan(loss), np.inf, loss), np.zeros(count, int)
    converged, halvings, history = np.zeros(count, bool), np.zeros(count, int), []
    down = rng.random(x.shape) < 0.5
    change, heat, temperature = np.zeros(count), np.zeros(count), np.zeros(count)

    for now in range(steps + 1):
        history.append(np.full(count, np.nan, np.float32))
        history[-1][active] = loss
        better = loss < lowest[active]
        best[active[better]], lowest[active[better]], lowest_at[active[better]] = x[better], loss[better], now
        done = now - lowest_at[active] >= patience if tolerance is None else loss <= tolerance
        converged[active[done]] = True
        if done.all() or now == steps:
            break
        if done.any():
            state: tuple[np.ndarray, ...] = active, x, down, loss, change, heat, temperature
            active, x, down, loss, change, heat, temperature = (array[~done] for array in state)

        # |Δx| is δ throughout, so C/T = ±ΔE / mean|ΔE|, and the rule is: turn back with probability σ(ΔE / mean|ΔE|).
        heat += np.abs(change)
        if now % _WINDOW == 1:
            temperature, heat = heat / min(now, _WINDOW), np.zeros_like(heat)
        turn = 0.5 + 0.5 * np.tanh(0.5 * change / np.maximum(temperature, 1e-100))
        down ^= rng.random(x.shape, np.float32) < turn.astype(np.float32).reshape(per_row)
        halvings[active] = np.maximum(halvings[active], np.minimum((now - lowest_at[active]) // patience, _HALVINGS))
        move = size - 2 * size * down
        x = x + (move * (0.5 ** halvings[active]).astype(x.dtype).reshape(per_row) if halvings.any() else move)
        if bounds is not None:
            np.clip(x, *bounds, out=x)
        previous, loss = loss, evaluate(x, active)
        change = np.subtract(loss, previous, out=np.zeros(len(x)), where=np.isfinite(loss) & np.isfinite(previous))
    return best, converged & np.isfinite(lowest), np.stack(history, axis=-1)


def _aim(
    outputs: int, value: ArrayLike | None, label: ArrayLike | None, unit: ArrayLike | None
) -> tuple[_Loss, np.ndarray]:
    """The loss for what the caller aims at, and the targets."""
    given = {name: aim for name, aim in {"value": value, "label": label, "unit": unit}.items() if aim is not None}
    if len(given) > 1:
        raise InputError(f"Aim at one of value, label and unit, not at {' and '.join(given)} together.")
    kind, targets = next(((name, np.asarray(aim)) for name, aim in given.items()), ("loss", np.zeros(())))
    if not targets.size or not np.isfinite(targets).all():
        raise InputError(f"{kind} must hold at least one target, and only finite ones. It is {targets}.")
    if kind in ("value", "loss"):
        if outputs != 1:
            raise InputError(f"function returns {outputs} outputs for each input. Return one, or give label or unit.")
        return (lambda out, aim: np.abs(out[:, 0] - aim) if kind == "value" else out[:, 0]), targets
    if targets.dtype.kind not in "iu" or targets.min() < 0 or targets.max() >= outputs:
        raise InputError(f"{kind} must be a whole number from 0 to {outputs - 1}, the outputs of function: {targets}.")

    def loss(out: np.ndarray, aim: np.ndarray) -> np.ndarray:
        chosen = out[np.arange(len(out)), aim]
        return np.logaddexp.reduce(out - chosen[:, None], axis=1) if kind == "label" else -chosen

    return loss, targets
