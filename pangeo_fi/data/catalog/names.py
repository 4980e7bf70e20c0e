"""Names that mean the same quantity in every archive, and the folders that hold them and the built-in catalogs."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pydantic
import xarray as xr

from pangeo_fi.data.files.tidy import tidy_fields
from pangeo_fi.errors import InputError
from pangeo_fi.settings import Settings

_PACKAGE = Path(__file__).parents[2]
SHIPPED = _PACKAGE / "catalogs" if (_PACKAGE / "catalogs").is_dir() else _PACKAGE.parent / "catalogs"
_OF_THE_UNSCALED = ("standard_name", "positive", "valid_range", "valid_min", "valid_max")


def own_folder() -> Path:
    """Where a user's own catalogs and names are kept."""
    return Path(os.environ.get("PANGEO_FI_CATALOGS") or "~/.config/pangeo-fi").expanduser()


class Name(Settings):
    """Where one archive keeps a quantity."""

    variable: str
    """The archive's name for it."""
    table: str | None = None
    """The table to take it from, unless the query names one."""
    level: float | str | None = None
    """A pressure level, in hPa or as text with its units."""
    scale: float = 1.0
    """A factor: -1 turns a flux that is positive the other way."""
    units: str | None = None
    """The units after scaling."""
    meaning: str | None = None
    """Its long name."""

    def fields(
        self, raw: xr.Dataset, name: str, source: str, fingerprint: str, level: Any, *others: Any, **keywords: Any
    ) -> list[xr.DataArray]:
        """The quantity, tidy and called `name`, from a file or store that holds it. The rest goes to `tidy_fields`."""
        if (self.variable, self.scale) != (name, 1):  # a study computes again when a name changes its meaning
            fingerprint = f"{fingerprint} {self.scale:g} {self.variable}"
        fields = tidy_fields(raw, source, fingerprint, [self.variable], self.level or level, *others, **keywords)
        if self.level and "level" not in fields[0].attrs:
            raise InputError(f"{name} is {self.variable!r} at level {self.level}, but in {source} that has no levels.")
        return [self._converted(field, name) for field in fields]

    def _converted(self, field: xr.DataArray, name: str) -> xr.DataArray:
        attrs = dict(field.attrs)
        if self.meaning:
            attrs["long_name"] = self.meaning
        if self.units:
            attrs["units"] = self.units
        converted = field.rename(str(field.name).replace(self.variable, name, 1))  # T050 keeps its level
        if self.scale != 1:
            converted = converted * self.scale
            attrs = {key: value for key, value in attrs.items() if key not in _OF_THE_UNSCALED}
        converted.attrs = attrs
        return converted


def resolve(variables: str | Iterable[str], names: Mapping[str, Any] | None = None) -> dict[str, list[Name]]:
    """For each variable, where to look for it, best first: in `names`, the user's file, as it is, then built in."""
    variables = [variables] if isinstance(variables, str) else list(variables)
    if not variables:
        raise InputError("Name at least one variable.")
    given = _parse(names or {}, "names")
    own, shipped = _read(own_folder() / "names.toml"), _read(SHIPPED / "names.toml")
    return {
        name: [*given.get(name, []), *own.get(name, []), Name(variable=name), *shipped.get(name, [])]
        for name in variables
    }


def known_names() -> dict[str, list[Name]]:
    """The built-in names and those in the user's file."""
    return resolve([*_read(SHIPPED / "names.toml"), *_read(own_folder() / "names.toml")])


def _read(path: Path) -> dict[str, list[Name]]:
    if not path.exists():
        return {}
    try:
        return _parse(tomllib.loads(path.read_text(encoding="utf-8-sig")), str(path))
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}") from None


def _parse(names: Mapping[str, Any], where: str) -> dict[str, list[Name]]:
    parsed = {}
    for name, entries in names.items():
        entries = entries if isinstance(entries, list | tuple) else [entries]
        try:
            as_tables = [{"variable": entry} if isinstance(entry, str) else entry for entry in entries]
            parsed[name] = [Name.model_validate(table) for table in as_tables]
        except pydantic.ValidationError as error:
            problem = error.errors()[0]
            raise InputError(f"{name} in {where}: {' '.join([*map(str, problem['loc']), problem['msg']])}") from None
    return parsed
