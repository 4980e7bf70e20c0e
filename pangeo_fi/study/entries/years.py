"""The ``[[years]]`` entry: a year network, its maps and their comparison, and the years that it gives observations."""

import functools
import math
from typing import Any, ClassVar, Literal

import numpy as np
import pydantic
import xarray as xr

import pangeo_fi as pfi
from pangeo_fi.data.cf import provenance
from pangeo_fi.data.grid.axes import space_dims
from pangeo_fi.errors import InputError
from pangeo_fi.study.config.source import DataSource
from pangeo_fi.study.entries.entry import Entry, Work
from pangeo_fi.study.opening import open_source
from pangeo_fi.study.origin import Origin, fingerprinted
from pangeo_fi.study.store.groups import dataset
from pangeo_fi.years import summary
from pangeo_fi.years.emergence import time_of_emergence
from pangeo_fi.years.maps.comparison import comparison
from pangeo_fi.years.maps.year_maps import years_to_map
from pangeo_fi.years.observations import as_records
from pangeo_fi.years.pooling.baselines import FEWEST_YEARS, baseline_years
from pangeo_fi.years.pooling.pool import pool
from pangeo_fi.years.settings import Moves, Restarts, YearNetwork


class YearsEntry(YearNetwork, Entry):
    """Train a network to tell the year from the annual means of all runs, and map what it takes for each year."""

    kind: ClassVar[str] = "years"
    pools: ClassVar[bool] = True

    inputs: tuple[str, ...] = pydantic.Field(min_length=1)
    """The variables to tell the year from."""
    years: tuple[int, ...] | None = None
    """The years to map. By default every 50th and the last."""
    reference: int | Literal["first"] | None = "first"
    """The year whose map is taken from the others."""
    restarts: Restarts = 20
    """The searches for each year."""
    search: Moves = Moves()
    """How the searches move: `step`, `steps`, `tolerance`, `noise` and `seed`, as in `year_maps`."""
    compare: bool = True
    """Also make the maps by gradient descent and from a ridge regression, and correlate them all."""
    observations: dict[str, DataSource] = pydantic.Field(default_factory=dict)
    """Records to date with the network and draw over the models, each a table like ``[data]`` under its name, such as
    ``{ERA5 = {path = "era5.nc", rename = {t2m = "tas"}}}``."""

    def variables(self) -> list[str]:
        return list(dict.fromkeys(self.inputs))

    def check(self, fields: xr.Dataset) -> None:
        years = pfi.annual_means(fields)["year"].values
        if self.baseline:
            baseline_years(years, self.baseline)
        is_one_of_several_models = "source_id" in fields.coords and fields["source_id"].size == 1
        if not is_one_of_several_models:  # else the others may have the years that it lacks
            years_to_map(years, self.years, self.reference)
        for name, record in self._records.items():
            self._check_record(name, record, fields)

    def identity(self) -> Any:
        origins = [Origin(field).key() for record in self._records.values() for field in record.values()]
        return [super().identity(), origins]

    def memory(self, fields: xr.Dataset) -> float:
        """The EOFs of the largest field, in float64 and twice over."""
        cells = max(math.prod(field.sizes[dim] for dim in space_dims(field)) for field in fields.values())
        if self.grid:
            cells = math.prod(self.grid)
        return 16 * cells * min(self.most_modes, cells)

    def compute(self, work: Work) -> dict[str, xr.Dataset]:
        models = list(work.models.values()) or [work.fields]
        years = np.concatenate([pfi.annual_means(model)["year"].values for model in models])
        years_to_map(years, self.years, self.reference)  # before the work of the fit
        network = YearNetwork(**{name: getattr(self, name) for name in YearNetwork.model_fields})
        net = pfi.fit_years(work.models or work.fields, network, self.variables())
        maps = pfi.year_maps(net, self.years, self.reference, self.restarts, **dict(self.search))
        groups = {"": net, "maps": maps}
        if self.compare:
            groups["comparison"] = comparison(net, maps)
        if self.observations:
            groups["observations"] = self._dated_records(net)
        return groups

    @staticmethod
    def describe(node: xr.DataTree) -> list[str]:
        children = {name: dataset(child) for name, child in node.children.items()}
        return summary.statements(dataset(node), **children)

    @functools.cached_property
    def _records(self) -> dict[str, xr.Dataset]:
        """The observations, opened but not read."""
        records = {}
        for name, source in self.observations.items():
            try:
                for part, ds in open_source(source, self.variables(), {}).items():
                    used = [variable for variable in self.variables() if variable in ds]
                    records[f"{name} {part}".strip()] = fingerprinted(ds[used], [source], used)
            except InputError as error:
                raise InputError(f"The observations {name!r}: {error}") from error
        return records

    def _check_record(self, name: str, record: xr.Dataset, fields: xr.Dataset) -> None:
        """Refuse now what `predict_years` would refuse after all the work of the fit, as far as metadata show it."""
        grids = {}
        for variable, field in fields.items():
            grids[str(variable)] = field.isel({dim: 0 for dim in field.dims if dim not in space_dims(field)}, drop=True)
        try:
            years = pool(record, self.variables(), grids).years
        except InputError as error:
            raise InputError(f"The observations {name!r}: {error}") from error
        if self.baseline and len(years) < min(FEWEST_YEARS, self.baseline[1] - self.baseline[0] + 1):
            raise InputError(f"The observations {name!r} have only {len(years)} whole years, too few to align them on.")

    def _dated_records(self, net: xr.Dataset) -> xr.Dataset:
        dated = {name: pfi.predict_years(net, {name: record}) for name, record in self._records.items()}
        predicted = as_records(dated)
        fields = [field for record in self._records.values() for field in record.values()]
        variables = {"predicted_year": predicted, "emergence": time_of_emergence(predicted)}
        return xr.Dataset(variables, attrs=provenance.joined(fields))
