"""Whether an input matters more in forced runs than in runs without the forcing. NaN is not tested."""

import numpy as np
import xarray as xr
from scipy import special

from pangeo_fi.errors import InputError, unknown
from pangeo_fi.inference.ensembles import Ensembles

_NEIGHBOURHOOD = 16  # the neighbours of a time lie within one part in so many of the series


class Counterfactual:
    """The same analysis as `forced`, of the runs without the forcing."""

    def __init__(self, forced: Ensembles, result: xr.Dataset, members: str | None) -> None:
        if result.attrs.get("target") != forced.result.attrs.get("target"):
            raise InputError("The counterfactual is a result for another target. Run the same analysis on both.")
        lacking = forced.result.indexes["feature"].difference(result.indexes["feature"])
        if len(lacking):
            raise unknown("feature of the counterfactual", lacking[0], result.indexes["feature"])
        alike = result[[name for name in ("importance", "null_mean") if name in result]]
        alike = alike.reindex(feature=forced.result["feature"].values, time=forced.result["time"].values)
        self.forced = forced
        self.calm = Ensembles(alike.load(), members if members in (*alike.coords, *alike.dims) else None)

    def compared(self, at: int) -> tuple[np.ndarray, np.ndarray]:
        """For one forced ensemble, the difference in importance and its p-value, over (feature, time)."""
        forced, calm, twin = self.forced, self.calm, self._twin(self.forced.labels[at])
        ours = forced.values(at, "importance")
        untested = np.full(ours.shape[1:], np.nan)
        if not calm.count(twin):
            return untested, untested
        theirs = calm.values(twin, "importance")
        names, others = forced.members(at), calm.members(twin)
        paired = len(set(names)) == len(names) > 1 and set(names) <= set(others)
        chosen = [others.index(name) for name in names] if paired else slice(None)
        difference = ours.mean(0) - theirs[chosen].mean(0)
        if len(names) + len(others) < 3:
            return difference, untested
        if "null_mean" in forced.result and "null_mean" in calm.result:
            # Anomalies from another run's climatology are larger than its own, and so is the importance of noise.
            ours = ours - forced.values(at, "null_mean")
            theirs = theirs - calm.values(twin, "null_mean")
        return difference, exceeds(ours.swapaxes(0, 1), theirs[chosen].swapaxes(0, 1), paired)

    def _twin(self, labels: dict[str, object]) -> int:
        """That of the same model, target and lead. What all of them share, such as an experiment, may differ."""
        every = self.calm.labels
        varied = {name for other in every for name in other if other[name] != every[0][name]}
        varied |= {"target", "lead"} & labels.keys()
        twins = [at for at, other in enumerate(every) if all(other.get(name) == labels.get(name) for name in varied)]
        if len(twins) != 1:
            raise InputError(f"No one counterfactual matches the runs {labels}. Its runs begin {every[:3]}.")
        return twins[0]


def exceeds(forced: np.ndarray, calm: np.ndarray, paired: bool) -> np.ndarray:
    """The one-sided p-value of a t-test that `forced` is the larger, over (series, time). The draws are members.

    A few members say little of their own spread, so each time takes that of its neighbours where it is larger. The
    degrees of freedom grow by as many of the neighbours as are independent (Satterthwaite).
    """
    samples = [forced - calm] if paired else [forced, calm]
    residuals = np.concatenate([sample - sample.mean(1, keepdims=True) for sample in samples], 1)
    freedom = residuals.shape[1] - len(samples)
    there, residuals = np.isfinite(residuals).all(1), np.nan_to_num(residuals)
    variance, count = (residuals**2).sum(1) / freedom, np.maximum(_near(there), 1)
    around = _near(variance) / count
    unit = _divided(residuals, np.sqrt(around)[:, None])
    lags = range(int(count.max()))
    products = np.array([(unit[..., lag:] * unit[..., : -lag or None]).sum((1, 2)) for lag in lags])
    overlap = np.maximum(2 * (_divided(products, products[0]) ** 2).sum(0) - 1, 1)[:, None]
    error = np.sqrt(np.maximum(variance, around) * sum(1 / sample.shape[1] for sample in samples))
    return special.stdtr(freedom * np.maximum(count / overlap, 1), -_divided(forced.mean(1) - calm.mean(1), error))


def _near(values: np.ndarray) -> np.ndarray:
    """The sum over each time and its neighbours."""
    window = np.ones(2 * (values.shape[1] // _NEIGHBOURHOOD) + 1)
    return np.array([np.convolve(row, window, "same") for row in values])


def _divided(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """Zero where there is nothing to divide by."""
    return above / np.where(below > 0, below, np.inf)
