"""The entries that ask which input mattered, ``importance`` and ``pathway``, and the overview of their fields."""

import json
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
import pydantic
import xarray as xr
from dask.tokenize import tokenize

import pangeo_fi as pfi
from pangeo_fi.data.cf.labels import MEMBER
from pangeo_fi.errors import InputError
from pangeo_fi.forecasters.stored import as_text, from_text
from pangeo_fi.importance.ensemble import EnsembleAnalysis
from pangeo_fi.importance.forecast_data import ForecastData, modes_to_find
from pangeo_fi.importance.pathway import forecasters_of
from pangeo_fi.importance.settings import Importance
from pangeo_fi.inference.statements import statements
from pangeo_fi.study.config.values import place
from pangeo_fi.study.entries.entry import Entry, Work
from pangeo_fi.study.entries.forecaster import ForecasterEntry
from pangeo_fi.study.entries.masks import is_mask_file, read_mask
from pangeo_fi.study.entries.summaries import coverage_lines, errors, forecaster_called, skill_lines
from pangeo_fi.study.store.groups import dataset

_REGIONS = ("regions", "input_regions")


class ImportanceEntry(Importance, ForecasterEntry):
    """Which inputs matter for the forecast, when and where: `stzfi`."""

    kind: ClassVar[str] = "importance"

    @pydantic.field_validator(*_REGIONS)
    @classmethod
    def _mask_file_is_a_place(cls, given: Any, info: pydantic.ValidationInfo) -> Any:
        return place(given, info) if is_mask_file(given) else given

    @property
    def keywords(self) -> dict[str, Any]:
        """The keywords of `stzfi`, with masks read from their files."""
        return self.values_of(Importance) | {name: read_mask(getattr(self, name)) for name in _REGIONS}

    def identity(self) -> Any:
        settings = [getattr(self, name) for name in _REGIONS]
        masks = [tokenize(read_mask(given)) for given in settings if is_mask_file(given)]
        return [super().identity(), masks]

    def check(self, fields: xr.Dataset) -> None:
        EnsembleAnalysis(ForecastData(fields, self.model), Importance(**self.keywords))

    def analyse(self, z: Any) -> xr.Dataset:
        return pfi.stzfi(z, self.model, **self.keywords)

    def on_counterfactual(self, fields: xr.Dataset) -> Self:
        """The same analysis without maps and, for a single run, without members to hold out."""
        alone = self.folds == "member" and all(fields.sizes.get(dim, 1) == 1 for dim in MEMBER)
        return self.replace(maps=False, folds=None if alone else self.folds)

    def compute(self, work: Work) -> dict[str, xr.Dataset]:
        groups = {"": self.analyse(work.reductions)}
        if work.counterfactual is not None:
            groups["counterfactual"] = self.on_counterfactual(work.counterfactual.z).analyse(work.counterfactual)
        return groups

    @staticmethod
    def describe(node: xr.DataTree) -> list[str]:
        result = dataset(node)
        scored_on = "held-out data" if json.loads(result.attrs["settings"])["folds"] else "the training data"
        by_target = [result]
        if "target" in result.dims:
            by_target = [result.sel(target=name).assign_attrs(target=name) for name in result["target"].values]
        skill = [line for one in by_target for line in skill_lines(one, scored_on)]
        try:
            found = statements(dataset(node.children["findings"]))
        except InputError as from_an_earlier_release:  # its figures and errors still hold
            found = [str(from_an_earlier_release)]
        return [*found, *coverage_lines(result), *skill, *_doubts(node)]


def _doubts(node: xr.DataTree) -> Iterator[str]:
    """What the study's tests of the same forecaster say against it."""
    nodes = dict(node.root.subtree_with_keys)
    climate_model = node.path.partition(".")[2]
    for path in node.root.attrs.get("entries", []):
        if not path.startswith(("cross_validate/", "hold_out/")) or path.partition(".")[2] != climate_model:
            continue
        if _forecaster_as_text(nodes[path]) != _forecaster_as_text(node):
            continue
        found = errors(dataset(nodes[path]))
        if not found["network"] < found["persistence"]:
            called = forecaster_called(node)
            yield f"In {path} this {called} does not beat persistence, so these importances mean little."


def _forecaster_as_text(node: xr.DataTree) -> str:
    return as_text(from_text(node.attrs["settings"]))


class PathwayEntry(ImportanceEntry):
    """Each of the `inputs` in turn as the target: who informs whom. It shows association, not cause."""

    kind: ClassVar[str] = "pathway"

    targets: tuple[str, ...] | None = None
    """The variables to forecast. By default all the inputs, so no `target` is needed."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _any_input_is_the_target(cls, given: Any) -> Any:
        inputs = given.get("inputs")
        first = inputs[0] if inputs and isinstance(inputs, list | tuple) else str(inputs)
        return {"target": first} | given

    @pydantic.model_validator(mode="after")
    def _is_a_pathway(self) -> Self:
        forecasters_of(self.model, self.targets)
        if self.regions is not None or self.maps:
            raise ValueError("`regions` and `maps` belong to one target. Use an [[importance]] entry for them.")
        return self

    def analyse(self, z: Any) -> xr.Dataset:
        return pfi.pathway(z, self.model, self.targets, **self.keywords)


class FieldsEntry(ForecasterEntry):
    """The means and the first run's EOFs of one variable, its `target`, for the report. A study adds these itself."""

    kind: ClassVar[str] = "fields"

    @classmethod
    def behind(cls, entry: Entry) -> Iterator[FieldsEntry]:
        """Those that cost little beside `entry`, which reduces the same anomalies."""
        if isinstance(entry, ImportanceEntry):
            shared = entry.model_dump(include={"modes", "eof_weights", "tuned"}, exclude_unset=True)
            for name in entry.variables():
                own = shared | {"modes": entry.modes_of(name)} if "modes" in shared else shared
                yield cls(name="overview", target=name, inputs=(name,), **own)

    def variables(self) -> list[str]:
        return [self.target]

    def compute(self, work: Work) -> dict[str, xr.Dataset]:
        means = work.reductions.overview(self.target)
        is_present = means["global_mean"].notnull().any("time")
        position = np.unravel_index(is_present.values.argmax(), is_present.shape)
        first_present = {str(dim): int(at) for dim, at in zip(is_present.dims, position, strict=True)}

        as_found = self.model.replace(modes=modes_to_find(self.model, self.target))  # by the other entries
        eofs = work.reductions.eofs(self.target, as_found, first_present)
        groups = {"": means, "eofs": eofs.isel(mode=slice(self.modes_of(self.target)))}
        if work.counterfactual:
            groups["counterfactual"] = work.counterfactual.overview(self.target)
        return groups
