"""What every kind of study entry provides, and what it is given to work with."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import pydantic
import xarray as xr

from pangeo_fi.settings import Settings

NAME = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,79}$"
"""Names become folders, on any file system."""


@dataclass(frozen=True)
class Work:
    """The lazy inputs of one entry."""

    fields: xr.Dataset
    """The tidy fields, as read."""
    anomaly_settings: dict[str, Any] = field(default_factory=dict)
    """The keywords of `anomalies`, for analyses that fit the climatology themselves."""
    reductions: Any = None
    """The anomalies as `Reductions`, which remember their EOFs from one entry to the next."""
    counterfactual: Any = None
    """The same for the counterfactual, if there is one."""
    raw: Any = None
    """`fields` as `Reductions`, for those analyses, which then keep what they make of each run."""
    models: dict[str, xr.Dataset] = field(default_factory=dict)
    """For an entry that pools them, in a study with `each`: the fields of every model, each on its own grid."""


class Entry(Settings):
    """One analysis of a study. Its result is stored in the group ``<kind>/<name>``."""

    kind: ClassVar[str]
    uses_anomalies: ClassVar[bool] = False
    pools: ClassVar[bool] = False
    """Whether it takes all the models of a study with `each` at once, and not one by one."""

    name: str = pydantic.Field(pattern=NAME)
    """The name of the result: letters, digits, `_` and `-`."""

    def variables(self) -> list[str]:
        """The variables that it reads."""
        raise NotImplementedError

    def check(self, fields: xr.Dataset) -> None:
        """Raise `InputError` for what the coordinates alone show to be wrong."""

    def identity(self) -> Any:
        """All that the result depends on, apart from the fields."""
        return self.model_dump(mode="json")

    def memory(self, fields: xr.Dataset) -> float:
        """The most bytes that one task holds, apart from the chunks that it reads."""
        return 0

    def compute(self, work: Work) -> dict[str, xr.Dataset]:
        """The result under the key ``""``, and its child groups under their names."""
        raise NotImplementedError

    @staticmethod
    def describe(node: xr.DataTree) -> list[str]:
        """The lines of the summary, from the stored result alone."""
        raise NotImplementedError
