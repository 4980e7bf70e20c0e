"""The ``[[years]]`` entry: a year network, its maps and their comparison."""

import math
from typing import ClassVar, Literal

import numpy as np
import pydantic
import xarray as xr

import pangeo_fi as pfi
from pangeo_fi.data.grid.axes import space_dims
from pangeo_fi.study.entries.entry import Entry, Work
from pangeo_fi.study.store.groups import dataset
from pangeo_fi.years import summary as year_summary
from pangeo_fi.years.maps import comparison as year_comparison
from pangeo_fi.years.maps.year_maps import targets
from pangeo_fi.years.pooling.survey import require_baseline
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

    def variables(self) -> list[str]:
        return list(dict.fromkeys(self.inputs))

    def check(self, fields: xr.Dataset) -> None:
        years = pfi.annual_means(fields)["year"].values
        require_baseline(years, self.baseline)
        if "source_id" not in fields.coords or fields["source_id"].size > 1:  # else other models may have more years
            targets(years, self.years, self.reference)

    def memory(self, fields: xr.Dataset) -> float:
        cells = max(math.prod(field.sizes[dim] for dim in space_dims(field)) for field in fields.values())
        cells = math.prod(self.grid) if self.grid else cells
        return 16 * cells * min(max(modes for modes, _ in self.candidates), cells)

    def compute(self, work: Work) -> dict[str, xr.Dataset]:
        models = list(work.models.values()) or [work.fields]
        targets(np.concatenate([pfi.annual_means(own)["year"].values for own in models]), self.years, self.reference)
        network = YearNetwork(**{name: getattr(self, name) for name in YearNetwork.model_fields})
        net = pfi.fit_years(work.models or work.fields, network, self.variables())
        maps = pfi.year_maps(net, self.years, self.reference, self.restarts, **dict(self.search))
        return {"": net, "maps": maps} | ({"comparison": year_comparison.comparison(net, maps)} if self.compare else {})

    @staticmethod
    def describe(node: xr.DataTree) -> list[str]:
        return year_summary.statements(dataset(node), **{name: dataset(own) for name, own in node.children.items()})
