"""One ``[data]`` table: where fields come from."""

import re
from typing import Any, Literal, Self

import pydantic

from pangeo_fi.data.storage.redaction import redact
from pangeo_fi.settings import Settings
from pangeo_fi.study.config.values import Choice, Date, Label, Place, listed, place

Level = float | str
ONLY_WITH = {
    "path": ("members", "columns", "p0", "time_units", "stamps"),
    "catalog": ("query", "each", "max_members", "splice", "paired", "names"),
    "simulate": ("options",),
}
READING = ("level", "period", "repeated", "missing", "storage_options")


class DataSource(Settings):
    """Where fields come from. Give one of `path`, `catalog` and `simulate`."""

    path: Place | list[Place] | dict[str, Place | list[Place]] | None = None
    """A NetCDF file, glob, folder, Zarr or Icechunk store, set of kerchunk references or text table; a list of them;
    or a table from each member's label to its own."""
    catalog: str | None = None
    """``"cmip6"``, ``"e3sm"``, ``"merra2"``, ``"cesm1-le"``, ``"cesm2-le"``, or the path or URL of an Intake-ESM
    catalog."""
    simulate: Literal["e3sm", "hswv", "models"] | None = None
    """Simulated fields with known causes, from `simulate_e3sm`, `simulate_hswv` or `simulate_models`."""
    variables: list[str] | None = None
    """The variables to read. By default, those that the entries use."""
    level: Level | list[Level] | dict[str, Level | list[Level]] | None = None
    """The level to take, such as ``"50 hPa"``, or a table from variable to level. A list gives a variable per level,
    named as in T050."""
    period: tuple[Date, Date] | None = None
    """The first and the last time to read, such as ``["1986-01", "1995"]``. ``""`` leaves an end open."""
    select: Choice = pydantic.Field(default_factory=dict)
    """The runs to keep, such as ``{member = [1, 2]}``."""
    rename: dict[str, str] = pydantic.Field(default_factory=dict)
    """New names for variables and run dimensions, as ``{old = "new"}``."""
    labels: dict[str, Label] = pydantic.Field(default_factory=dict)
    """Where these fields lie along new run dimensions, such as ``{eruption_size = 0.5}``. Tables with labels are
    stacked."""
    annual: bool = False
    """Take annual means."""
    grid: tuple[pydantic.PositiveInt, pydantic.PositiveInt] | None = None
    """Regrid conservatively to this many latitudes and longitudes."""
    repeated: Literal["error", "first", "last"] = "error"
    """What to do where a time comes twice with different values."""
    skip_bad: bool = False
    """Leave out a run whose store is missing or damaged, and record that. It needs a catalog, ``members = true`` or a
    table of paths."""
    storage_options: dict[str, Any] = pydantic.Field({}, repr=False, exclude=True)
    """For URLs, as fsspec takes them. They are never stored or shown."""
    members: bool | str | None = None
    """With `path`: true if each file is a run, or a regular expression that finds the run's label in each path. By
    default the files' attributes decide."""
    columns: list[str] | dict[str, str] | None = None
    """With `path`: the columns to take from a text table, or a table of ``column = "variable"``."""
    missing: list[float] | None = None
    """The numbers that mean missing, in place of a valid range and the search for undeclared markers. ``[]``
    keeps all but the files' own fill values."""
    p0: float | None = None
    """With `path`: the reference pressure of hybrid levels in Pa, for files that lack it."""
    time_units: str | None = None
    """With `path`: units such as ``"days since 1850-01-01"``, in place of those in the files."""
    stamps: Literal["inside", "end"] | None = None
    """With `path`, for files with no time bounds: ``"end"`` if each mean is stamped at the end of its period."""
    query: dict[str, Label | list[Label]] = pydantic.Field(default_factory=dict)
    """With `catalog`: values of its columns, such as ``experiment_id = "historical"``."""
    each: str | None = None
    """With `catalog`: a column, such as ``"source_id"``. Each of its values is analysed on its own grid, to the group
    ``<kind>/<name>.<value>``."""
    max_members: pydantic.PositiveInt | None = None
    """With `catalog`: the most members to take from one model."""
    splice: bool = True
    """With `catalog`: join the historical run to each scenario."""
    paired: bool = True
    """With `catalog`: keep only members that are in every experiment asked for."""
    names: dict[str, Any] | None = None
    """With `catalog`: your own names for variables, as `load` takes them."""
    options: dict[str, Any] = pydantic.Field(default_factory=dict)
    """With `simulate`: the simulator's keywords, such as ``members = 5``."""

    def with_credentials(self, location: str) -> str:
        """The path in this table that `location` is the redacted form of, or else `location`."""
        runs = self.path.values() if isinstance(self.path, dict) else [self.path or []]
        typed = {redact(path, self.storage_options): path for paths in runs for path in listed(paths)}
        return typed.get(location, location)

    @pydantic.field_validator("catalog")
    @classmethod
    def _built_in_or_place(cls, given: str | None, info: pydantic.ValidationInfo) -> str | None:
        return given if given is None or re.fullmatch(r"[\w-]+", given) else place(given, info)

    @pydantic.model_validator(mode="after")
    def _settings_apply(self) -> Self:
        kinds = [kind for kind in ONLY_WITH if getattr(self, kind) is not None]
        if len(kinds) != 1:
            raise ValueError(f"Give one of `path`, `catalog` and `simulate`. Found {' and '.join(kinds) or 'none'}.")
        needs: dict[str, str] = {}
        for kind, names in ONLY_WITH.items():
            if kind not in kinds:
                needs |= dict.fromkeys(names, f"`{kind}`")
        if self.simulate:
            needs |= dict.fromkeys(READING, "`path` or `catalog`")
        if wrong := [f"`{name}` needs {needs[name]}." for name in needs if name in self.model_fields_set]:
            raise ValueError(" ".join(wrong))
        if self.skip_bad and not (self.catalog or self.members is True or isinstance(self.path, dict)):
            raise ValueError(
                "`skip_bad` leaves out whole runs: it needs a catalog, `members = true` or a table of paths."
            )
        return self
