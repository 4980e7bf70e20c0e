"""Anomalies that remember what they were reduced to, so that several analyses share each read."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import dask
import numpy as np
import xarray as xr
from dask.delayed import Delayed
from dask.tokenize import tokenize

from pangeo_fi.cluster.runs import Run, map_runs
from pangeo_fi.errors import InputError, unknown
from pangeo_fi.features import regions
from pangeo_fi.features.anomalies import anomalies_until, units_of
from pangeo_fi.features.decomposition import Basis, Statistic, decompose, decompose_first, projection, revisit
from pangeo_fi.features.eofs import as_eofs, labelled
from pangeo_fi.features.fields import coords_over, run_labels, run_sizes, stack
from pangeo_fi.features.region_sums import RegionSums
from pangeo_fi.features.slabs.field import Field
from pangeo_fi.features.weights import Weights, cell_weights

Keep = Callable[[str, dict[str, Any], str, Callable[[], xr.Dataset]], xr.Dataset]

_REMEMBERED_BYTES = 2**22
"""Of a statistic. Larger ones would add up over the runs of an archive."""


class EofSettings(Protocol):
    @property
    def eof_weights(self) -> Weights: ...

    def modes_of(self, name: str, /) -> int: ...


class _PieceName(NamedTuple):
    """Names one Dataset that one run of one variable is reduced to."""

    variable: str
    position: tuple[int, ...]
    what: str


class Reductions:
    """Anomalies with a memory: every analysis takes this in place of `z`, and each run's EOFs are then made once.

    Args:
        z: Anomalies.
        keep: ``keep(variable, run, what, make)`` returns the Dataset that ``make()`` would, and may store it. `what` is
            text that stands for every setting the piece depends on. A study resumes through this. `make` raises if
            the piece is yet to be computed, and `keep` is then called again once it has been.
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
        self.z, self.keep = z, keep
        self._fields: dict[str, Field] = {}
        self._areas: dict[tuple[str, ...], np.ndarray] = {}
        self._latitudes = functools.cache(self._make_latitudes)
        self._remembered: dict[_PieceName, xr.Dataset] = {}
        self._under_way: dict[tuple[_PieceName, ...], Delayed] = {}

    @classmethod
    def of(cls, z: xr.Dataset | Reductions) -> Reductions:
        return z if isinstance(z, Reductions) else cls(z)

    def field(self, name: str) -> Field:
        if name not in self.z.data_vars:
            raise unknown("variable", name, self.z.data_vars)
        if name not in self._fields:
            self._fields[name] = Field(self.z[name])
        return self._fields[name]

    def weights(self, name: str, weights: Weights) -> np.ndarray:
        """`cell_weights` of a variable. Variables on one grid share its areas."""
        field = self.field(name)
        if not (isinstance(weights, str) and weights == "area"):
            return cell_weights(field.da, weights)
        if field.space not in self._areas:
            self._areas[field.space] = cell_weights(field.da, "area")
        return self._areas[field.space]

    def map_runs(self, build: Callable[[Run], Delayed], sizes: Mapping[str, int], title: str) -> list[Any]:
        """Compute ``build(run)`` for every run, and remember the reductions that each asked for as it finishes."""

        def with_new_pieces(run: Run) -> Delayed:
            earlier = set(self._under_way)
            result = build(run)
            new = [(names, lazy) for names, lazy in list(self._under_way.items()) if names not in earlier]
            # A large piece travels back to this process only if there is somewhere to store it.
            return dask.delayed(_with_pieces)(result, new, None if self.keep else _REMEMBERED_BYTES)

        def remember(finished: tuple[Any, dict[tuple[_PieceName, ...], list[xr.Dataset | None]]]) -> Any:
            result, new = finished
            for names, pieces in new.items():
                for name, piece in zip(names, pieces, strict=True):
                    if piece is not None:
                        self._remember(name, piece)
                self._under_way.pop(names, None)
            return result

        run_bytes = sum(field.bytes_held() for field in self._fields.values())
        try:
            return map_runs(with_new_pieces, sizes, title, run_bytes=run_bytes, finish=remember)
        finally:
            self._under_way.clear()
            for field in self._fields.values():
                field.release()

    def decompose(
        self, name: str, run: Run, modes: int, weights: np.ndarray, statistics: Sequence[Statistic] = ()
    ) -> Delayed:
        """A run on its own uncentred EOFs: its summary, then each statistic. Only what is not known is computed."""
        field = self.field(name)
        what = f"{modes} modes of all times under {tokenize(weights)}"
        summary_name = self._name(name, run, what)
        wanted = {self._name(name, run, f"{what}: {_described(one)}"): one for one in statistics}
        asked_for = [summary_name, *(self._name(name, run, f"{what}: {_described(one)}") for one in statistics)]
        if self.keep:  # a study draws every variable, and this saves it a read
            wanted[self._name(name, run, "overview")] = self._overview_sums(name)

        known = self._recall([summary_name, *wanted])
        lacking = {piece: statistic for piece, statistic in wanted.items() if piece not in known}
        work: tuple[Any, ...]
        if summary_name not in known:
            made = [summary_name, *lacking]
            work = (decompose, field.coverage, weights, modes, list(lacking.values()))
        else:
            made, scores = list(lacking), known[summary_name]["scores"].values
            work = (revisit, field.coverage, weights, scores, list(lacking.values()))
        return self._pieces(asked_for, known, made, lambda: field.reduce(run, *work))

    def decompose_first(
        self, name: str, run: Run, times: int, modes: int, weights: np.ndarray, statistics: Sequence[Statistic] = ()
    ) -> Delayed:
        """The summary of the first `times` on their own EOFs, then that of all times on those, then each statistic."""
        field = self.field(name)
        what = f"{modes} modes of {times} times under {tokenize(weights)}"
        whats = [what, f"{what}: all times", *(f"{what}: all times, {_described(one)}" for one in statistics)]
        names = [self._name(name, run, one) for one in whats]
        known = self._recall(names)
        made = [] if known.keys() == set(names) else names
        work = (decompose_first, field.coverage, weights, times, modes, list(statistics))
        return self._pieces(names, known, made, lambda: field.reduce(run, *work))

    def project(
        self, name: str, run: Run, basis: xr.Dataset | Delayed, statistics: Sequence[Statistic] = ()
    ) -> Delayed:
        """A run on the EOFs of a `Basis` that was made elsewhere: its summary, then each statistic."""
        field = self.field(name)
        return field.reduce(run, projection, field.coverage, basis, list(statistics))

    def trained_until(self, times: int, names: list[str], anomalies: Mapping[str, Any]) -> Reductions:
        """Of raw fields: those of their anomalies, with a climatology that sees only the first `times`."""
        return Reductions(anomalies_until(self.z[names], times, **anomalies))

    def eofs(self, name: str, esn: EofSettings, run: Run | None = None) -> xr.Dataset:
        """The uncentred EOFs that an analysis with `esn` uses: of every run, or of the one at the positions `run`."""
        field = self.field(name)
        weights = self.weights(name, esn.eof_weights)
        sizes = run_sizes([field.da]) if run is None else {}

        def build(each: Run) -> Delayed:
            return self.decompose(name, run or each, esn.modes_of(name), weights, [Basis(field.space)])

        found = [as_eofs(*pieces) for pieces in self.map_runs(build, sizes, f"EOFs of {name}")]
        da = field.da if run is None else field.da.isel({dim: run[dim] for dim in field.runs})
        return labelled(stack(found, sizes), da)

    def overview(self, name: str) -> xr.Dataset:
        """A variable's area-weighted `global_mean(time)` and, if it has latitudes, its `zonal_mean(time, lat)`."""
        field, latitudes = self.field(name), self._latitudes(name).labels
        no_scores = np.zeros((field.da.sizes[field.time], 1))
        work = (revisit, field.coverage, self.weights(name, None), no_scores, [self._overview_sums(name)])

        def build(run: Run) -> Delayed:
            names = [self._name(name, run, "overview")]
            known = self._recall(names)
            return self._pieces(names, known, [] if known else names, lambda: field.reduce(run, *work))

        sizes = run_sizes([field.da])
        result = stack([_means(sums) for (sums,) in self.map_runs(build, sizes, f"Means of {name}")], sizes)
        for mean in result.data_vars.values():
            mean.attrs = {"long_name": field.da.attrs.get("long_name", name), **units_of(field.da)}
            if "masked" in field.da.attrs:
                mean.attrs["masked"] = field.da.attrs["masked"]
        result = result.assign_coords(coords_over(field.da, ["time", *sizes])).assign_attrs(variable=name)
        if latitudes == [None]:
            return result.drop_vars("zonal_mean")
        return result.assign_coords(lat=regions.latitude_axis(latitudes))

    def _name(self, variable: str, run: Run, what: str) -> _PieceName:
        return _PieceName(variable, tuple(run[dim] for dim in self.field(variable).runs), what)

    def _labels(self, name: _PieceName) -> dict[str, Any]:
        field = self.field(name.variable)
        return run_labels(field.da, dict(zip(field.runs, name.position, strict=True)))

    def _recall(self, names: list[_PieceName]) -> dict[_PieceName, xr.Dataset]:
        """Those of the pieces that are remembered or stored."""
        known = {}
        for name in names:
            piece = self._remembered.get(name)
            if piece is None and self.keep:
                with contextlib.suppress(_NotYetMadeError):
                    piece = self.keep(name.variable, self._labels(name), name.what, _not_yet_made).load()
            if piece is not None:
                known[name] = piece
        return known

    def _remember(self, name: _PieceName, piece: xr.Dataset) -> None:
        if _is_worth_remembering(piece, _REMEMBERED_BYTES):
            self._remembered[name] = piece
        if self.keep:
            self.keep(name.variable, self._labels(name), name.what, lambda: piece)

    def _pieces(
        self,
        names: list[_PieceName],
        known: dict[_PieceName, xr.Dataset],
        made: list[_PieceName],
        make: Callable[[], Delayed],
    ) -> Delayed:
        """The lazy list of the pieces `names`: from those that are `known`, and those that ``make()`` gives."""
        if not made:
            return dask.delayed([known[name] for name in names], traverse=False)
        # A variable that lacks a run dimension is asked for by several runs at once.
        lazy = self._under_way.get(tuple(made))
        if lazy is None:
            lazy = self._under_way[tuple(made)] = make()
        if made == names:
            return lazy
        return dask.delayed(functools.partial(_selected, names, known, made))(lazy)

    def _make_latitudes(self, name: str) -> regions.Regions:
        return regions.latitudes(self.field(name).da, self.weights(name, "area"))

    def _overview_sums(self, name: str) -> RegionSums:
        bands = self._latitudes(name)
        return RegionSums(bands.partitions, len(bands.labels), modes=False)


def _means(by_latitude: xr.Dataset) -> xr.Dataset:
    """The global and zonal means, from the sums over each band of latitude."""
    sums = by_latitude.rename(region="lat")
    total, weight = sums["cross"].isel(term=0).astype(float), sums["weight"]
    global_mean = total.sum("lat") / weight.sum("lat").where(weight.any("lat"))
    return xr.Dataset({"global_mean": global_mean, "zonal_mean": total / weight.where(weight > 0)})


class _NotYetMadeError(Exception):
    """A piece is not stored, and will only exist once its run has been computed."""


def _not_yet_made() -> xr.Dataset:
    raise _NotYetMadeError


def _described(statistic: Any) -> str:
    return f"{type(statistic).__name__} {tokenize(*statistic)}"


def _selected(
    names: list[_PieceName], known: dict[_PieceName, xr.Dataset], made: list[_PieceName], pieces: list[xr.Dataset]
) -> list[xr.Dataset]:
    found = known | dict(zip(made, pieces, strict=True))
    return [found[name] for name in names]


def _is_worth_remembering(piece: xr.Dataset, most_bytes: int | None) -> bool:
    return most_bytes is None or "scores" in piece or piece.nbytes <= most_bytes


def _with_pieces(
    result: Any, new: list[tuple[tuple[_PieceName, ...], list[xr.Dataset]]], most_bytes: int | None
) -> tuple[Any, dict[tuple[_PieceName, ...], list[xr.Dataset | None]]]:
    return result, {
        names: [piece if _is_worth_remembering(piece, most_bytes) else None for piece in pieces]
        for names, pieces in new
    }
