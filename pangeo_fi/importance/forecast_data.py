"""From anomalies to what the network sees of one run: the inputs' scores, the target's scores and its error."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

import pangeo_fi
from pangeo_fi.cluster.tasks import stream
from pangeo_fi.data.cf import times
from pangeo_fi.errors import InputError
from pangeo_fi.features import regions
from pangeo_fi.features.anomalies import MARK, units_of
from pangeo_fi.features.decomposition import Basis, Statistic, projection
from pangeo_fi.features.error_sums import ErrorSums
from pangeo_fi.features.fields import Run, coords_over, describe_run, run_labels, run_sizes
from pangeo_fi.features.reductions import Reductions
from pangeo_fi.features.region_sums import RegionSums
from pangeo_fi.features.weights import Weights
from pangeo_fi.forecasters.readout import Network
from pangeo_fi.importance.esn import ESN, as_text, draw, require_length

Statistics = Mapping[str, Sequence[Statistic]]
"""What else to compute from each variable."""


class Scores(NamedTuple):
    """One variable of one run."""

    values: np.ndarray
    """Over (time, mode), divided by `root`."""
    root: float
    """The square root of the number of valid cells, so that a finer grid does not weigh more."""
    summary: xr.Dataset
    extras: list[xr.Dataset]

    def error(self, extra: int = 0) -> ErrorSums:
        """From the `RegionSums` at that position among the extras."""
        return ErrorSums._make(
            [*(self.extras[extra].variables[name].values for name in ErrorSums._fields[:-1]), self.root]
        )


Series = dict[str, Scores]


def inputs_of(series: Mapping[str, Any], esn: ESN) -> np.ndarray:
    """The scores of all inputs, side by side."""
    return np.hstack([getattr(series[name], "values", series[name])[:, : esn.modes] for name in esn.inputs])


def network_for(x: np.ndarray, y: np.ndarray, esn: ESN, reservoir: xr.Dataset | None = None) -> Network:
    return Network.scaled_to(x, y, draw(esn, x.shape[1], reservoir), esn.lead, esn.quadratic)


def fitted(esn: ESN, train: Series, reservoir: xr.Dataset | None = None) -> tuple[Network, np.ndarray]:
    """The network and its readout, fitted on all times of a run."""
    x, y = inputs_of(train, esn), train[esn.target].values
    network = network_for(x, y, esn, reservoir)
    return network, network.readouts(network.states(x[: -esn.lead]), y, [esn.ridge])[0]


def bases_of(train: Series) -> dict[str, xr.Dataset]:
    """The EOFs in what `ForecastData.basis` gives."""
    return {name: scores.extras[0] for name, scores in train.items()}


class ForecastData:
    """The variables that a network needs, checked from their metadata before anything is read."""

    def __init__(self, z: xr.Dataset | Reductions, esn: ESN, names: Sequence[str] | None = None) -> None:
        if not isinstance(esn, ESN):
            raise InputError(f"The settings must be a pangeo_fi.ESN, not a {type(esn).__name__}.")
        self.reductions, self.esn = Reductions.of(z), esn
        self.fields = {name: self.reductions.field(name) for name in names or esn.fields}
        for name, field in self.fields.items():
            if field.time != "time":
                raise InputError(f"{name} is along {field.time!r}, and others along 'time'. Give them one time axis.")
        self.z = self.reductions.z
        self.time, self.sizes = self.z["time"].values, run_sizes(field.da for field in self.fields.values())
        times.require_regular(self.time, " and ".join(self.fields))
        self.weights = {name: self.reductions.weights(name, esn.eof_weights) for name in self.fields}

    @property
    def target(self) -> xr.DataArray:
        return self.fields[self.esn.target].da

    def overall(self, weights: Weights, lead: int | None = None) -> Statistics:
        """The extra that gives the target's error over all its cells."""
        values = self.reductions.weights(self.esn.target, weights)
        return {self.esn.target: [RegionSums([regions.everywhere(values)], 1, lead=lead)]}

    def own(self, run: Run, extras: Statistics) -> Series:
        """A run on its own EOFs."""

        def reduce(name: str) -> Scores:
            summary, *rest = self.reductions.reduce(name, run, self.esn.modes, self.weights[name], extras.get(name, ()))
            return self._scores(name, run, summary, rest, math.sqrt(summary["cells"]))

        return self._each(reduce)

    def basis(self, run: Run) -> Series:
        """`own`, with each variable's `Basis` as its extra."""
        return self.own(run, {name: [Basis(field.space)] for name, field in self.fields.items()})

    def split(self, run: Run, count: int, extras: Statistics) -> tuple[Series, Series]:
        """The first `count` times of a run on their own EOFs, and all its times on those."""

        def reduce(name: str) -> tuple[Scores, Scores]:
            train, whole, *rest = self.reductions.split(
                name, run, self.esn.modes, self.weights[name], extras.get(name, ()), count
            )
            root = math.sqrt(train["cells"])
            return self._scores(name, run, train, [], root), self._scores(name, run, whole, rest, root)

        found = self._each(reduce)
        return {name: pair[0] for name, pair in found.items()}, {name: pair[1] for name, pair in found.items()}

    def projected(self, run: Run, bases: Mapping[str, xr.Dataset], extras: Statistics) -> Series:
        """A run on EOFs that were made elsewhere."""

        def reduce(name: str) -> Scores:
            loadings, weights = bases[name]["loadings"].values, bases[name]["weights"].values
            summary, *rest = self.fields[name].reduce(run, projection, loadings, weights, None, extras.get(name, ()))
            return self._scores(name, run, summary, rest, math.sqrt(np.isfinite(loadings[0]).sum()))

        return self._each(reduce)

    def _each[T](self, reduce: Callable[[str], T]) -> dict[str, T]:
        names = sorted(self.fields, key=lambda name: name != self.esn.target)  # which takes longest
        alone = math.prod(self.sizes.values()) == 1  # otherwise the runs keep the cluster busy
        found = dict(zip(names, (stream if alone else map)(reduce, names), strict=True))
        return {name: found[name] for name in self.fields}

    def _scores(self, name: str, run: Run, summary: xr.Dataset, extras: list[xr.Dataset], root: float) -> Scores:
        facts, field = {str(key): value.values for key, value in summary.variables.items()}, self.fields[name]
        if (absent := np.flatnonzero(facts["present"] == 0)).size:
            what = describe_run(name, run_labels(field.da, {dim: run[dim] for dim in field.runs}))
            first, last = (times.label(self.time[at], times.frequency(self.time)) for at in absent[[0, -1]])
            when = f"at {first}" if absent.size == 1 else f"at {absent.size} times from {first} to {last}"
            raise InputError(f"There is a gap in {what}: it has no values {when}. Select a period or runs with no gap.")
        _require_anomalies(name, field.da, bool(field.space), facts)
        return Scores(facts["scores"] / root, root, summary, extras)

    def training(self, until: Any, esn: ESN | None = None) -> int:
        """The number of times up to and including the date `until`. Some must be left to test on."""
        count = int(times.within(self.time, (None, until)).sum())
        if not 0 < count < len(self.time):
            first, last = (times.label(self.time[at], times.frequency(self.time)) for at in (0, -1))
            left = "train" if count == 0 else "test"
            raise InputError(
                f"train_until={until!r} leaves no times to {left} on: the data run from {first} to {last}."
            )
        require_length(count, esn or self.esn, what=f"The training period up to {until}")
        return count

    def labelled(self, result: xr.Dataset, start: int | None, names: Mapping[str, str], **settings: Any) -> xr.Dataset:
        """Add the coordinates of the runs and of the times from `start`, long names, units and the settings."""
        units = units_of(self.target)
        for name in names.keys() & result.variables.keys():
            variable = result.variables[name]
            variable.attrs = {"long_name": names[name], **(variable.attrs or units)}
        coords = coords_over(self.z, self.sizes.keys() & result.sizes.keys())
        result = result.assign_coords(coords)
        if start is not None:
            result = result.assign_coords(time=self.z.variables["time"][start:])
        return result.assign_attrs(
            target=self.esn.target, settings=as_text(self.esn, **settings), pangeo_fi_version=pangeo_fi.__version__
        )


def _require_anomalies(name: str, da: xr.DataArray, has_cells: bool, facts: Mapping[str, np.ndarray]) -> None:
    """Zeroing means "no anomaly" only if zero is the usual state. Anomalies from a baseline may lie far from it."""
    level, spread = float(facts["mean_squares"]), max(float(facts["squares"] - facts["mean_squares"]), 0.0)
    if MARK in da.attrs:
        raw = has_cells and level > 50**2 * spread
    else:
        raw = level > (1 if facts["positive"] == facts["cells"] else 9) * spread
    if raw:
        size = f"{math.sqrt(level / spread):.3g} times its" if spread else "not zero and it has no"
        raise InputError(
            f"{name} looks like a raw field: its mean is {size} spread in time. Zero must mean no anomaly, so pass "
            "`pangeo_fi.anomalies(ds)`."
        )
