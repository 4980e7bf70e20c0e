"""The settings of a whole study."""

import posixpath
from typing import Any, Literal

import pydantic

from pangeo_fi.cluster.settings import Cluster
from pangeo_fi.settings import Settings
from pangeo_fi.study.config.source import DataSource
from pangeo_fi.study.config.values import Date, Place
from pangeo_fi.study.entries.entry import Entry
from pangeo_fi.study.entries.importance import ImportanceEntry, PathwayEntry
from pangeo_fi.study.entries.response import ResponseEntry
from pangeo_fi.study.entries.skill import CrossValidateEntry, ForecastEntry, HoldOutEntry, TuneEntry
from pangeo_fi.study.entries.years import YearsEntry

KINDS: tuple[type[Entry], ...] = (
    TuneEntry,
    ImportanceEntry,
    CrossValidateEntry,
    HoldOutEntry,
    ForecastEntry,
    PathwayEntry,
    ResponseEntry,
    YearsEntry,
)
"""In the order in which they run."""


class Anomalies(Settings):
    """How fields become anomalies, for every entry but ``[[years]]``."""

    by: Literal["month"] | None = "month"
    """``"month"`` for an annual cycle, smooth in daily data, or ``"none"``. Annual data have none in any case."""
    standardize: bool = True
    """Divide by the standard deviation."""
    period: tuple[Date, Date] | None = None
    """The part of the baseline that gives the climatology. By default all of it."""
    detrend: int | None = pydantic.Field(default=None, ge=0, le=10, strict=True)
    """The degree of a polynomial in time to take out of each cell first: 1 for a straight line. By default none."""
    baseline: Literal["counterfactual", "own"] | None = None
    """Whose climatology is removed. By default the counterfactual's, if there is one."""


class Findings(Settings):
    """What the summary and the report may claim. All importance and pathway entries share the one level."""

    level: float = pydantic.Field(default=0.05, gt=0, lt=1)
    """The chance that the study calls any useless input informative, and the share of an input's significant times
    that may be false."""
    members: str | None = None
    """The dimension of the members, which are averaged, if it has no usual name such as `member` or `member_id`."""


class Noise(Settings):
    """A variable of simulated noise, to use as an input that cannot matter. The table's name is the variable's."""

    like: str
    """The variable whose runs, times and cells it has."""
    memory: float = pydantic.Field(0.0, ge=0, le=0.99)
    """The correlation from one step to the next: 0 for white noise, more for red."""
    seed: pydantic.NonNegativeInt | None = None
    """By default it follows from the name, so that two such variables differ."""


class Study(Settings):
    """The top of the file. Paths start from the folder that the file is in."""

    output: Place
    """The Zarr store to write: a path or a URL."""
    report: Place | Literal[False] | None = None
    """The folder for the figures and the HTML report, or false for none. By default ``<output>_report``, without
    ``.zarr``."""
    title: str = ""
    """The heading of the report."""
    event: Date | None = None
    """A time to mark on the figures, such as ``"1991-06"``."""
    storage_options: dict[str, Any] = pydantic.Field({}, repr=False, exclude=True)
    """For `output` and `report`, as fsspec takes them. They are never stored or shown."""

    cluster: Cluster | None = pydantic.Field(None, exclude=True)
    data: tuple[DataSource, ...] = ()
    counterfactual: tuple[DataSource, ...] = ()
    anomalies: Anomalies = Anomalies()
    findings: Findings = Findings()
    noise: dict[str, Noise] = pydantic.Field(default_factory=dict)
    entries: tuple[Entry, ...] = ()

    def as_written(self) -> dict[str, Any]:
        """The settings that were given, laid out as in the file, without credentials or where it ran."""
        written = self.model_dump(mode="json", exclude_defaults=True, exclude={"entries", "output", "report"})
        for entry in self.entries:
            written.setdefault(entry.kind, []).append(entry.model_dump(mode="json", exclude_unset=True))
        return written

    @property
    def report_folder(self) -> str | None:
        return None if self.report is False else self.report or default_report(self.output)

    @property
    def uses_baseline(self) -> bool:
        return bool(self.counterfactual) and self.anomalies.baseline != "own"


def default_report(output: str) -> str:
    return posixpath.join(posixpath.dirname(output), posixpath.basename(output).removesuffix(".zarr") + "_report")
