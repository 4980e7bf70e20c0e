"""Ridge regression (Eq. 5 of Ries et al. 2025), for many reservoirs, series and leads at once."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

_WORST_CONDITION_IN_FLOAT32 = 1e5


@dataclasses.dataclass(frozen=True)
class RidgeReadout:
    """A `Readout` that is linear in the predictors, or in them and their squares."""

    penalty: float
    intercept: bool = False
    quadratic: bool = False
    weights: np.ndarray | None = None
    """Over (reservoir, [series], predictor, mode). An intercept is the last predictor."""

    def fit(self, predictors: np.ndarray, targets: Sequence[np.ndarray]) -> Self:
        design = self._design(predictors)
        if len(targets) == 1:
            return dataclasses.replace(self, weights=self._solve(design, targets[0]))
        return dataclasses.replace(self, weights=self._solve_several(design, targets))

    def forecasts(self, predictors: np.ndarray) -> Iterator[np.ndarray]:
        assert self.weights is not None
        for design, weights in zip(self._design(predictors), self.weights, strict=True):
            yield self._apply(design, weights).swapaxes(0, -2)

    def precision(self, predictors: np.ndarray) -> type[np.floating]:
        """The sum of squares over the penalty bounds the condition number of the normal equations."""
        sum_of_squares = np.vdot(predictors, predictors) / len(predictors)
        return np.float32 if sum_of_squares < _WORST_CONDITION_IN_FLOAT32 * self.penalty else np.float64

    def _design(self, predictors: np.ndarray) -> np.ndarray:
        """Over (reservoir, [series], row, predictor)."""
        if self.quadratic:
            predictors = np.concatenate([predictors, predictors**2], axis=-1)
        return np.moveaxis(predictors, 1, -2)

    def _apply(self, design: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if self.intercept:
            return design @ weights[..., :-1, :] + weights[..., -1:, :]
        return design @ weights

    def _solve(self, design: np.ndarray, target: np.ndarray) -> np.ndarray:
        if not self.intercept:
            return _ridge(design, target, self.penalty)
        design_mean = design.mean(axis=-2, keepdims=True)
        target_mean = target.mean(axis=0)
        slopes = _ridge(design - design_mean, target - target_mean, self.penalty)
        return np.concatenate([slopes, target_mean - design_mean @ slopes], axis=-2)

    def _solve_several(self, design: np.ndarray, targets: Sequence[np.ndarray]) -> np.ndarray:
        """The weights for targets that lack some of the last rows, from one solution on all rows.

        Leaving rows out is the same as giving them the values that the fit then predicts for them. With S the part of
        the hat matrix among those rows, and p their fit when they are zero, these values are ``(I - S)⁻¹ p``.
        """
        rows, modes = targets[0].shape
        most_lacking = rows - len(targets[-1])
        padded = [np.pad(target, [(0, rows - len(target)), (0, 0)]) for target in targets]
        last_rows = np.eye(rows, most_lacking, most_lacking - rows, dtype=design.dtype)
        weights = self._solve(design, np.hstack([*padded, last_rows]))
        fits = self._apply(design[..., rows - most_lacking :, :], weights)

        for at, target in enumerate(targets):
            if lacking := rows - len(target):
                own = slice(at * modes, (at + 1) * modes)
                hat = fits[..., -lacking:, -lacking:]
                filled = np.linalg.inv(np.eye(lacking, dtype=design.dtype) - hat) @ fits[..., -lacking:, own]
                weights[..., own] += weights[..., -lacking:] @ filled
        return weights[..., : len(targets) * modes]


def _ridge(design: np.ndarray, target: np.ndarray, penalty: float) -> np.ndarray:
    rows, columns = design.shape[-2:]
    if rows < columns:  # then the dual form is the smaller system
        return design.mT @ _solve_penalized(design @ design.mT, target, penalty)
    return _solve_penalized(design.mT @ design, design.mT @ target, penalty)


def _solve_penalized(gram: np.ndarray, right: np.ndarray, penalty: float) -> np.ndarray:
    diagonal = np.arange(gram.shape[-1])
    gram[..., diagonal, diagonal] += penalty
    if right.shape[-1] > 2 * len(diagonal):  # a product is several times as fast as a substitution
        return _solve_symmetric(gram, np.eye(len(diagonal), dtype=gram.dtype)) @ right
    return _solve_symmetric(gram, right)


def _solve_symmetric(matrices: np.ndarray, right: np.ndarray) -> np.ndarray:
    """NumPy solves in float64 whatever it is given. In float32, LAPACK's Cholesky takes under half that time."""
    if matrices.dtype != np.float32:
        return np.linalg.solve(matrices, right)
    from scipy.linalg.lapack import sposv  # slow to import

    batch = matrices.shape[:-2]
    right = np.broadcast_to(right, (*batch, *right.shape[-2:]))
    solution = np.empty(right.shape, np.float32)
    for at in np.ndindex(batch):
        _, solution[at], failed = sposv(matrices[at].T, right[at], lower=True, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError("A ridge regression is singular in float32.")
    return solution


def leave_one_out(design: np.ndarray, target: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The errors of ridge regressions with an intercept, at each row when it is left out of the fit.

    Args:
        design: Over (row, predictor).
        target: Over (row, column).
        shares: The penalties to try, as shares of the design's largest squared singular value.

    Returns:
        The penalties, and the residuals over (penalty, row, column).
    """
    vectors, singular_values, _ = np.linalg.svd(design - design.mean(axis=0), full_matrices=False)
    variances = singular_values**2
    penalties = (variances.max(initial=0) or 1) * shares
    kept = variances / (variances + penalties[:, None])

    centred = target - target.mean(axis=0)
    fits = vectors @ (kept[:, :, None] * (vectors.T @ centred))
    leverage = kept @ (vectors**2).T + 1 / len(target)
    return penalties, (centred - fits) / np.maximum(1 - leverage, 1e-12)[:, :, None]
