"""One ``[data]`` table: where fields come from, and opening them."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import pydantic
import xarray as xr

import pangeo_fi as pfi
from pangeo_fi.data import locations, times
from pangeo_fi.data.paths import expand
from pangeo_fi.data.provenance import sources
from pangeo_fi.errors import InputError, StoreError, unknown
from pangeo_fi.settings import Settings
from pangeo_fi.study.origin import leave_out, with_records
from pangeo_fi.study.pieces import key
from pangeo_fi.study.values import Choice, Date, Label, Place, chosen, place

Level = float | str
_ONLY_WITH = {
    "path": ("members", "columns", "p0", "time_units", "stamps"),
    "catalog": ("query", "each", "max_members", "splice", "paired", "names"),
    "simulate": ("options",),
}
_BOTH = ("level", "period", "repeated", "storage_options")
_CHOOSE_STORES = {"path", "catalog", "query", "max_members", "variables", "skip_bad", "storage_options"}
"""The records of what was opened show the effect of these, so they are no part of a piece's key."""


class Source(Settings):
    """Where fields come from. Give one of `path`, `catalog` and `simulate`."""

    path: Place | list[Place] | dict[str, Place | list[Place]] | None = None
    """A NetCDF file, glob, folder, Zarr store or text table; a list of them; or a table from each member's label to
    its own."""
    catalog: str | None = None
    """``"cmip6"``, ``"e3sm"``, ``"merra2"``, or the path or URL of an Intake-ESM catalog."""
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

    @pydantic.field_validator("catalog")
    @classmethod
    def _built_in_or_place(cls, given: str | None, info: pydantic.ValidationInfo) -> str | None:
        return given if given is None or given.isalnum() else place(given, info)

    @pydantic.model_validator(mode="after")
    def _settings_apply(self) -> Self:
        kinds = [kind for kind in _ONLY_WITH if getattr(self, kind) is not None]
        if len(kinds) != 1:
            raise ValueError(f"Give one of `path`, `catalog` and `simulate`. Found {' and '.join(kinds) or 'none'}.")
        needs = {name: f"`{kind}`" for kind, names in _ONLY_WITH.items() if kind not in kinds for name in names}
        needs |= dict.fromkeys(_BOTH if self.simulate else (), "`path` or `catalog`")
        if wrong := [f"`{name}` needs {needs[name]}." for name in needs if name in self.model_fields_set]:
            raise ValueError(" ".join(wrong))
        if self.skip_bad and not (self.catalog or self.members is True or isinstance(self.path, dict)):
            raise ValueError(
                "`skip_bad` leaves out whole runs: it needs a catalog, `members = true` or a table of paths."
            )
        return self

    def open(self, variables: Sequence[str] | None, bad: Mapping[str, str]) -> dict[str, xr.Dataset]:
        """The lazy fields for each value of `each`, or else under "". With `skip_bad`, those in `bad` are left out."""
        old = {new: old for old, new in self.rename.items()}
        wanted = self.variables or (variables and [old.get(name, name) for name in variables])
        bad = dict(bad) if self.skip_bad else {}
        if self.catalog:
            parts = self._load(wanted or [], bad)
        else:
            parts = {"": self._simulated() if self.simulate else self._files(wanted, bad)}
        return {label: self._shaped(ds) for label, ds in parts.items()}

    def _keywords(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in (*names, *_BOTH)}

    def _load(self, variables: Sequence[str], bad: dict[str, str]) -> dict[str, xr.Dataset]:
        from pangeo_fi.data.load import load, load_each

        query = dict(self.query)
        variables = query.pop("variable_id", variables)  # type: ignore[assignment]
        keywords = self._keywords("max_members", "splice", "paired", "names", "grid", "skip_bad") | {"exclude": bad}
        if clashing := set(query) & {*keywords, "variables", "by", "cat"}:
            raise InputError(f"`{min(clashing)}` is a setting of the data, not a column: move it out of the query.")
        if self.each:
            return load_each(self.catalog, variables, by=self.each, **keywords, **query)
        return {"": load(self.catalog, variables, **keywords, **query)}

    def _files(self, variables: Sequence[str] | None, bad: dict[str, str]) -> xr.Dataset:
        keywords = self._keywords(*_ONLY_WITH["path"]) | {"variables": variables}
        if not self.skip_bad:
            return pfi.open_fields(self.path, **keywords)  # type: ignore[arg-type]
        runs = self.path if isinstance(self.path, dict) else {url: url for url in self._locations(self.path)}
        places = {label: set(map(locations.redact, self._locations(own))) for label, own in runs.items()}
        while True:
            left = {label: bad[url] for label in runs for url in places[label] & bad.keys()}
            kept = {label: own for label, own in runs.items() if label not in left}
            if not kept:
                raise InputError(f"No run can be read. {next(iter(left.values()))}")
            try:
                ds = pfi.open_fields(kept if isinstance(self.path, dict) else list(kept), **keywords)
            except StoreError as error:
                if not any(error.location in places[label] for label in kept):
                    raise
                bad[error.location] = str(error)
            else:
                return leave_out(ds, {locations.redact(label): reason for label, reason in left.items()})

    def _locations(self, paths: Any) -> list[str]:
        found = []
        for path in [paths] if isinstance(paths, str) else paths:
            try:
                found += [url for url, _ in expand(path, self.storage_options)]
            except StoreError:
                found.append(path)
        return found

    def _simulated(self) -> xr.Dataset:
        simulate = getattr(pfi, f"simulate_{self.simulate}")
        known = inspect.signature(simulate).parameters
        for name in set(self.options) - set(known):
            raise unknown(f"option of {simulate.__name__}", name, known)
        try:
            ds = simulate(**{name: None if value == "none" else value for name, value in self.options.items()})
        except TypeError as error:
            raise InputError(f"{simulate.__name__} cannot use the options {self.options}: {error}") from None
        for name in set(self.variables or ()) - set(ds.data_vars):
            raise unknown("variable", name, ds.data_vars)
        record = {"location": f"{simulate.__name__} (simulated)", "fingerprint": key(self.options)[:16], "run": {}}
        return ds.assign({name: with_records(ds[name], [{**record, "variable": name}]) for name in ds})[
            self.variables or list(ds)
        ]

    def _shaped(self, ds: xr.Dataset) -> xr.Dataset:
        ds = chosen(ds, self.select)
        if self.annual:
            ds = pfi.annual_means(ds)
        if "year" in ds.dims:
            ds = ds.rename(year="time").assign_coords(time=times.month_starts(12 * ds["year"].values))
        if self.grid and not self.catalog:
            ds = pfi.regrid(ds, self.grid)
        for name in set(self.rename) - {*ds.variables, *ds.dims}:
            if not self.catalog and self.variables:
                raise unknown("variable or dimension to rename", name, [*ds.data_vars, *ds.dims])
        how = self.model_dump(exclude=_CHOOSE_STORES)
        for name, field in ds.items():
            read_as = key(how, name, field.attrs.get("level"), field.attrs.get("units"))[:16]
            ds = ds.assign(
                {name: with_records(field, [{**own, "read_as": read_as} for own in sources(field)]).variable}
            )
        try:
            return ds.rename({old: new for old, new in self.rename.items() if old in ds.variables or old in ds.dims})
        except ValueError as error:
            raise InputError(f"Cannot rename: {error}.") from None
