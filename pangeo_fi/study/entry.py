"""What every kind of study entry provides, and what it is given to work with."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import pydantic
import xarray as xr

from pangeo_fi.settings import Settings

if TYPE_CHECKING:
    from pangeo_fi.features.reductions import Reductions

NAME = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,79}$"
"""Names become folders, on any file system."""


@dataclass(frozen=True)
class Work:
    """The lazy inputs of one entry."""

    fields: xr.Dataset
    """The tidy fields, as read."""
    anomaly_settings: dict[str, Any] = field(default_factory=dict)
    """The keywords of `anomalies`, for analyses that fit the climatology themselves."""
    anomalies: "Reductions | None" = None
    """The anomalies, which remember their EOFs from one entry to the next."""
    counterfactual: "Reductions | None" = None
    """The same for the counterfactual, if there is one."""


class Entry(Settings):
    """One analysis of a study. Its result is stored in the group ``<kind>/<name>``."""

    kind: ClassVar[str]
    uses_anomalies: ClassVar[bool] = False

    name: str = pydantic.Field(pattern=NAME)
    """The name of the result: letters, digits, `_` and `-`."""

    def variables(self) -> list[str]:
        """The variables that it reads."""
        raise NotImplementedError

    def check(self, fields: xr.Dataset) -> None:
        """Raise `InputError` for what the coordinates alone show to be wrong."""

    def compute(self, work: Work) -> dict[str, xr.Dataset]:
        """The result under the key ``""``, and its child groups under their names."""
        raise NotImplementedError

    @staticmethod
    def describe(node: xr.DataTree) -> list[str]:
        """The lines of the summary, from the stored result alone."""
        raise NotImplementedError
