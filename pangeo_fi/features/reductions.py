"""Anomalies that remember what they were reduced to, so that several analyses share each pass."""

import functools
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import dask
import numpy as np
import xarray as xr
from dask.delayed import Delayed
from dask.tokenize import tokenize

from pangeo_fi.cluster.runs import map_runs
from pangeo_fi.errors import InputError, unknown
from pangeo_fi.features import regions
from pangeo_fi.features.anomalies import anomalies_until, units_of
from pangeo_fi.features.decomposition import Basis, Statistic, decompose, projection, revisit, split
from pangeo_fi.features.eofs import TOLERANCE, as_eofs, labelled, over_runs
from pangeo_fi.features.fields import Run, coords_over, run_labels, run_sizes, stack
from pangeo_fi.features.reading import Field
from pangeo_fi.features.region_sums import RegionSums
from pangeo_fi.features.weights import Weights, cell_weights

Keep = Callable[[str, dict[str, Any], str, Callable[[], xr.Dataset]], xr.Dataset]

_REMEMBERED_BYTES = 2**22  # of an extra. Larger ones would add up over the runs of an archive.


class EofSettings(Protocol):
    @property
    def modes(self) -> int: ...
    @property
    def eof_weights(self) -> Weights: ...


class Reductions:
    """Anomalies with a memory: every analysis takes this in place of `z`, and each run's EOFs are then made once.

    Args:
        z: Anomalies.
        keep: ``keep(variable, run, what, make)`` returns the Dataset that ``make()`` would, and may store it. `what` is
            text that stands for every setting the piece depends on. A study resumes through this.
    """

    def __init__(self, z: xr.Dataset, keep: Keep | None = None) -> None:
        if not isinstance(z, xr.Dataset):
            raise InputError(
                f"The anomalies must be a Dataset with a variable for each input, not a {type(z).__name__}."
            )
        if "year" in z.dims and "time" not in z.variables and "time" not in z.dims:
            z = z.rename(year="time")
        if "time" in z.dims and "time" not in z.coords:
            z = z.assign_coords(time=np.arange(z.sizes["time"]))
        self.z, self._keep = z, keep
        self._pieces: dict[tuple[Any, ...], xr.Dataset] = {}
        self._locks: dict[tuple[Any, ...], threading.Lock] = defaultdict(threading.Lock)
        self.field = functools.cache(self._field)
        self._areas: dict[tuple[str, ...], np.ndarray] = {}
        self._latitudes = functools.cache(self._make_latitudes)

    @classmethod
    def of(cls, z: xr.Dataset | Reductions) -> Reductions:
        return z if isinstance(z, cls) else cls(z)  # type: ignore[arg-type]

    def _field(self, name: str) -> Field:
        if name not in self.z.data_vars:
            raise unknown("variable", name, self.z.data_vars)
        return Field(self.z[name])

    def weights(self, name: str, weights: Weights) -> np.ndarray:
        """`cell_weights` of a variable. Variables on one grid share its areas."""
        field = self.field(name)
        if not (isinstance(weights, str) and weights == "area"):
            return cell_weights(field.da, weights)
        if field.space not in self._areas:
            self._areas[field.space] = cell_weights(field.da, "area")
        return self._areas[field.space]

    def reduce(
        self, name: str, run: Run, modes: int, weights: np.ndarray, extras: Sequence[Statistic] = ()
    ) -> list[xr.Dataset]:
        """What `decompose` gives for a run, uncentred. Only what is not yet known is computed."""
        field, what = self.field(name), f"{modes} modes of all times under {tokenize(weights)}"
        wanted = {what: None} | {f"{what}: {_described(extra)}": extra for extra in extras}
        if self._keep:  # a study draws every variable, and this saves it a read
            wanted["overview"] = self._overview(name)
        made: dict[str, xr.Dataset] = {}
        results: list[xr.Dataset] = []

        def make(key: str) -> xr.Dataset:
            if key not in made:  # then everything after it is likely to be missing too, and shares the read
                keys = list(wanted)[max(len(results), 1) :]
                rest = [wanted[key] for key in keys]
                if results:
                    found = field.reduce(run, revisit, weights, results[0]["scores"].values, rest)
                else:
                    keys, found = [what, *keys], field.reduce(run, decompose, weights, False, modes, TOLERANCE, rest)
                made.update(zip(keys, found, strict=True))
            return made[key]

        for key, extra in wanted.items():
            results.append(self._piece(name, run, key, functools.partial(make, key), always=extra is None))
        return results[: 1 + len(extras)]

    def split(
        self, name: str, run: Run, modes: int, weights: np.ndarray, extras: Sequence[Statistic], times: int
    ) -> list[xr.Dataset]:
        """What `decomposition.split` gives for a run that is trained on its first `times`."""
        what = f"{modes} modes of {times} times under {tokenize(weights)}"
        keys = [what, f"{what}: all times", *(f"{what}: all times, {_described(extra)}" for extra in extras)]
        make = functools.cache(lambda: self.field(name).reduce(run, split, weights, times, modes, TOLERANCE, extras))
        return [self._piece(name, run, key, lambda at=at: make()[at]) for at, key in enumerate(keys)]  # type: ignore[misc]

    def map_runs(self, build: Callable[[Run], Delayed], sizes: Mapping[str, int], title: str) -> list[Any]:
        """`cluster.runs.map_runs`, which also remembers what the runs were reduced to."""
        return map_runs(build, sizes, title)

    def decompose(
        self, name: str, run: Run, modes: int, weights: np.ndarray, statistics: Sequence[Statistic] = ()
    ) -> Delayed:
        """A run on its own uncentred EOFs: its summary, then each statistic."""
        return dask.delayed(self.reduce(name, run, modes, weights, statistics), traverse=False)

    def decompose_first(
        self, name: str, run: Run, times: int, modes: int, weights: np.ndarray, statistics: Sequence[Statistic] = ()
    ) -> Delayed:
        """The summary of the first `times` on their own EOFs, then that of all times on those, then each statistic."""
        return dask.delayed(self.split(name, run, modes, weights, statistics, times), traverse=False)

    def project(
        self, name: str, run: Run, basis: xr.Dataset | Delayed, statistics: Sequence[Statistic] = ()
    ) -> Delayed:
        """A run on the EOFs of a `Basis` that was made elsewhere: its summary, then each statistic."""
        (known,) = dask.compute(basis)
        loadings, weights = known["loadings"].values, known["weights"].values
        found = self.field(name).reduce(run, projection, loadings, weights, None, statistics)
        return dask.delayed(found, traverse=False)

    def trained_until(self, times: int, names: list[str], anomalies: Mapping[str, Any]) -> Reductions:
        """Of raw fields: those of their anomalies, with a climatology that sees only the first `times`."""
        return Reductions(anomalies_until(self.z[names], times, **anomalies))

    def _piece(
        self, name: str, run: Run, what: str, make: Callable[[], xr.Dataset], always: bool = False
    ) -> xr.Dataset:
        field = self.field(name)
        own = {dim: run[dim] for dim in field.runs}
        key = (name, *own.values(), what)
        with self._locks[key]:
            if (piece := self._pieces.get(key)) is None:
                piece = self._keep(name, run_labels(field.da, own), what, make).load() if self._keep else make()
                if always or piece.nbytes <= _REMEMBERED_BYTES:
                    self._pieces[key] = piece
        return piece

    def eofs(self, name: str, esn: EofSettings, run: Run | None = None) -> xr.Dataset:
        """The uncentred EOFs that an analysis with `esn` uses: of every run, or of the one at the positions `run`."""
        field = self.field(name)
        weights = self.weights(name, esn.eof_weights)

        def one(run: Run) -> xr.Dataset:
            return as_eofs(*self.reduce(name, run, esn.modes, weights, [Basis(field.space)]))

        if run is not None:
            return labelled(one(run), Field(field.da.isel({dim: run[dim] for dim in field.runs})))
        sizes = run_sizes([field.da])
        return labelled(stack(over_runs(one, sizes, f"EOFs of {name}"), sizes), field)

    def overview(self, name: str) -> xr.Dataset:
        """A variable's area-weighted `global_mean(time)` and, if it has latitudes, its `zonal_mean(time, lat)`."""
        field, labels = self.field(name), self._latitudes(name).labels

        def one(run: Run) -> xr.Dataset:
            def make() -> xr.Dataset:
                nothing = np.zeros((field.da.sizes[field.time], 1))
                (sums,) = field.reduce(run, revisit, self.weights(name, None), nothing, [self._overview(name)])
                return sums

            sums = self._piece(name, run, "overview", make)
            total, weight = sums["cross"].isel(term=0), sums["weight"]
            means = {"global_mean": total.sum("region") / weight.sum("region").where(weight.any("region"))}
            if labels != [None]:
                means["zonal_mean"] = (total / weight.where(weight > 0)).rename(region="lat")
            return xr.Dataset(means)

        sizes = run_sizes([field.da])
        result = stack(over_runs(one, sizes, f"Means of {name}"), sizes)
        for mean in result.data_vars.values():
            mean.attrs = {"long_name": field.da.attrs.get("long_name", name), **units_of(field.da)}
        result = result.assign_coords(coords_over(field.da, ["time", *sizes])).assign_attrs(variable=name)
        return result if labels == [None] else result.assign_coords(lat=regions.latitude_axis(labels))

    def _make_latitudes(self, name: str) -> regions.Regions:
        return regions.latitudes(self.field(name).da, self.weights(name, "area"))

    def _overview(self, name: str) -> RegionSums:
        bands = self._latitudes(name)
        return RegionSums(bands.partitions, len(bands.labels), modes=False)


def _described(extra: Any) -> str:
    return f"{type(extra).__name__} {tokenize(*extra)}"
