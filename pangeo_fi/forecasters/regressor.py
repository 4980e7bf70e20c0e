"""Any scikit-learn regressor as a forecaster. scikit-learn is optional, so it is imported only when one is used."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pydantic

from pangeo_fi.errors import InputError
from pangeo_fi.forecasters.base import Forecaster
from pangeo_fi.forecasters.estimators import build, require_scikit_learn


class Regressor(Forecaster):
    """A scikit-learn regressor of the target's scores on the inputs' lagged scores. It goes wherever an `ESN` does."""

    kind: ClassVar[str] = "regressor"

    estimator: Any
    """The regressor, or scikit-learn's name for it with any parameters: ``{"class": "SVR", "C": 10}``."""

    @pydantic.field_validator("estimator")
    @classmethod
    def _is_a_regressor(cls, estimator: Any) -> Any:
        require_scikit_learn()
        from sklearn.base import BaseEstimator, is_regressor

        if isinstance(estimator, str | Mapping):
            estimator = build(estimator)
        if not isinstance(estimator, BaseEstimator) or not is_regressor(estimator):
            raise ValueError(f"It must be a scikit-learn regressor, such as Ridge(), not {estimator!r:.60}.")
        return estimator

    def readout(self, x: np.ndarray, y: np.ndarray) -> EstimatorReadout:
        from sklearn.base import clone

        estimator = clone(self.estimator)
        unseeded = [
            name for name, value in estimator.get_params().items() if name.endswith("random_state") and value is None
        ]
        return EstimatorReadout(estimator.set_params(**dict.fromkeys(unseeded, self.seed % 2**32)))

    def seconds_per_row(self, columns: int) -> float:
        return 1e-3  # unknown, so that of a forest


@dataclasses.dataclass(frozen=True)
class EstimatorReadout:
    """A `Readout` that fits a copy of the estimator for each series and target."""

    estimator: Any
    copies: Sequence[Sequence[Any]] = ()
    """The fitted copies, by series and then by target."""
    penalty: None = None

    def fit(self, predictors: np.ndarray, targets: Sequence[np.ndarray]) -> Self:
        copies = [
            [self._fitted_copy(design[: len(target)], target) for target in targets] for design in _designs(predictors)
        ]
        return dataclasses.replace(self, copies=copies)

    def forecasts(self, predictors: np.ndarray) -> Iterator[np.ndarray]:
        by_series = [
            np.column_stack([copy.predict(design) for copy in copies])
            for design, copies in zip(_designs(predictors), self.copies, strict=True)
        ]
        yield np.stack(by_series, axis=1).reshape(*predictors.shape[1:-1], -1)

    def precision(self, predictors: np.ndarray) -> type[np.floating]:
        return np.float64

    def _fitted_copy(self, design: np.ndarray, target: np.ndarray) -> Any:
        from sklearn.base import clone
        from sklearn.multioutput import MultiOutputRegressor
        from sklearn.utils import get_tags

        copy = clone(self.estimator)
        accepts = get_tags(copy).target_tags
        if target.shape[1] == 1 and accepts.single_output:
            target = target[:, 0]
        elif not accepts.multi_output:
            copy = MultiOutputRegressor(copy)
        try:
            return copy.fit(design, target)
        except ValueError as error:
            raise InputError(f"The estimator {self.estimator!r:.80} cannot be fitted: {error}") from error


def _designs(predictors: np.ndarray) -> np.ndarray:
    """The design matrix of each series, over (series, row, column)."""
    rows, columns = predictors.shape[1], predictors.shape[-1]
    return predictors.reshape(rows, -1, columns).swapaxes(0, 1)
