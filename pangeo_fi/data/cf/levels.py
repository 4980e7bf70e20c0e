"""Taking one level of a field: the one that matches, or an interpolation from hybrid levels."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from pangeo_fi.data.cf.values import read_coordinate
from pangeo_fi.data.grid.axes import PASCALS, list_levels
from pangeo_fi.errors import InputError

Level = float | str

SURFACE_PRESSURES = (2.5e4, 1.15e5)
"""The least and the greatest on Earth, with a margin, in Pa."""

# For each term: the attribute in which CAM names its variable, and that variable's usual name.
_CAM_TERMS = {"a": ("A_var", "hyam"), "b": ("B_var", "hybm"), "p0": ("P0_var", "P0"), "ps": ("PS_var", "PS")}


def _number_and_unit(level: Level) -> tuple[float, str]:
    found = re.fullmatch(r"\s*(-?\d+\.?\d*(?:e\+?\d+)?)\s*([a-z]*)\s*", str(level).lower())
    if not found:
        raise InputError(f'{level!r} is not a level. Write it as 50, "50 hPa" or "5000 Pa".')
    return float(found[1]), found[2]


def _pascals_per_unit(unit: str, largest: float) -> float:
    """With no unit, pressures are in hPa, unless they go above 1100 and so can only be in Pa."""
    return PASCALS.get(unit, 100 if largest <= 1100 else 1)


def _units(variable: xr.Variable) -> str:
    return str(variable.attrs.get("units", "")).lower()


def pascals(level: Level) -> float:
    """A pressure level in Pa."""
    value, unit = _number_and_unit(level)
    if value <= 0 or (unit and unit not in PASCALS):
        raise InputError(f'{level!r} is not a pressure. Write it as 50, "50 hPa" or "5000 Pa".')
    return value * _pascals_per_unit(unit, value)


def is_pressure(name: str, coord: xr.Variable) -> bool:
    """Whether a vertical coordinate is pressure, by its units or, with none, by its name."""
    if units := _units(coord):
        return units in PASCALS
    return name.startswith(("plev", "pres", "isobaric"))


def pressure_label(pressure: float) -> str:
    """A pressure in Pa as text. It is always in hPa, so that equal levels read the same."""
    return f"{pressure / 100:.5g} hPa"


def level_label(name: str, coord: xr.Variable) -> str:
    """A coordinate with one level, as text."""
    if coord.dtype.kind not in "iuf":
        return str(coord.values.item())
    if is_pressure(name, coord):
        return pressure_label(_pressures(coord)[0])
    return f"{read_coordinate(coord).item():g} {coord.attrs.get('units', '')}".strip()


def _pressures(coord: xr.Variable) -> np.ndarray:
    values = read_coordinate(coord).ravel()
    return values * _pascals_per_unit(_units(coord), values.max())


def find_level(name: str, coord: xr.Variable | None, level: Level, what: str) -> int:
    """The position of `level` in a vertical coordinate, allowing for rounding. `what` names the field in errors."""
    if coord is None or coord.dtype.kind not in "iuf":
        raise InputError(f"{what} has no numbers for its levels ({name!r}), so {level!r} cannot be found among them.")
    if is_pressure(name, coord):
        present = _pressures(coord)
        wanted = pascals(level)
        asked = pressure_label(wanted)
        same_unit = True
    else:
        present = read_coordinate(coord).ravel()
        wanted, unit = _number_and_unit(level)
        asked = str(level)
        same_unit = unit in ("", _units(coord))
    nearest = int(np.abs(present - wanted).argmin())
    if not (same_unit and np.isclose(present[nearest], wanted, rtol=1e-3, atol=1e-9)):
        listed = list_levels(xr.DataArray(read_coordinate(coord), attrs=coord.attrs))
        raise InputError(f"{what} has no level at {asked}. Its levels are {listed}.")
    return nearest


def hybrid_terms(variables: Mapping[Any, xr.Variable], dim: str) -> dict[str, str] | None:
    """The variables in ``p = a p0 + b ps`` or ``p = ap + b ps``, by term; None where the levels are not hybrid."""
    if dim not in variables:
        return None
    attrs = {**variables[dim].encoding, **variables[dim].attrs}
    terms = dict(re.findall(r"(\w+):\s*(\w+)", str(attrs.get("formula_terms", ""))))
    if "ps" in terms and "b" in terms:
        return terms
    described = " ".join(str(attrs.get(key, "")) for key in ("standard_name", "long_name", "units")).lower()
    if "A_var" not in attrs and ("hybrid" not in described or "height" in described):
        return None
    terms = {term: attrs.get(attribute, usual) for term, (attribute, usual) in _CAM_TERMS.items()}
    if dim == "ilev":
        terms |= {"a": "hyai", "b": "hybi"}
    return terms


def from_hybrid(
    variables: Mapping[Any, xr.Variable],
    lazy: Callable[[str, Mapping[str, Any]], xr.Variable],
    name: str,
    dim: str,
    level: Level,
    p0: float | None,
    what: str,
) -> xr.Variable:
    """The field at a pressure, linear in log pressure, and NaN below the lowest level or above the highest.

    ``lazy(name, selection)`` gives part of a variable as a lazy field.
    """
    terms = hybrid_terms(variables, dim) or {}
    target = pascals(level)
    a, b = _coefficients(variables, terms, dim, p0, what)
    least, greatest = (a + b * surface for surface in SURFACE_PRESSURES)
    if not least.min() <= target <= greatest.max():
        raise InputError(
            f"{what} has no level at {pressure_label(target)}. Its hybrid levels run from about "
            f"{least.min() / 100:.3g} hPa to the surface."
        )

    # Only the levels that can lie next to the target are used.
    downwards = np.argsort(greatest)
    top = max(int((greatest < target).sum()) - 1, 0)
    bottom = int((least <= target).sum()) + 1
    near = downwards[top : max(bottom, top + 2)]
    field = lazy(name, {dim: slice(near.min(), near.max() + 1)}).isel({dim: near - near.min()})

    surface_pressure: Any = 0.0  # the upper levels are pure pressure levels, which need none
    if b[near].any():
        _require_terms(variables, terms, ["ps"], what)
        surface_pressure = lazy(terms["ps"], {}).astype(float) * _to_pascals(variables[terms["ps"]])
    result = xr.apply_ufunc(
        _interpolate,
        field.chunk({dim: -1}),
        surface_pressure,
        kwargs={"a": a[near], "b": b[near], "target": target},
        input_core_dims=[[dim], []],
        dask="parallelized",
        output_dtypes=[field.dtype],
    )
    result.attrs = field.attrs | {"level": pressure_label(target)}
    return result


def _coefficients(
    variables: Mapping[Any, xr.Variable], terms: Mapping[str, str], dim: str, p0: float | None, what: str
) -> tuple[np.ndarray, np.ndarray]:
    """`a`, in Pa, and `b` of ``p = a + b ps`` for each level."""

    def profile(term: str) -> np.ndarray:
        repeated_in_time = read_coordinate(variables[terms[term]])
        return repeated_in_time.reshape(-1, variables[dim].size)[0]

    if "ap" in terms:
        _require_terms(variables, terms, ["ap", "b"], what)
        return profile("ap") * _to_pascals(variables[terms["ap"]]), profile("b")
    _require_terms(variables, terms, ["a", "b", "p0"] if p0 is None else ["a", "b"], what)
    if p0 is None:
        reference = variables[terms["p0"]]
        p0 = read_coordinate(reference).flat[0] * _to_pascals(reference)
    return profile("a") * p0, profile("b")


def _to_pascals(variable: xr.Variable) -> float:
    return PASCALS.get(_units(variable), 1.0)


def _require_terms(
    variables: Mapping[Any, xr.Variable], terms: Mapping[str, str], needed: list[str], what: str
) -> None:
    absent = [term for term in needed if terms.get(term) not in variables]
    if not absent:
        return
    names = " and ".join(terms.get(term, term) for term in absent)
    if absent == ["p0"]:
        advice = "If it is CAM or EAM output, give p0=100000 (Pa)."
    else:
        advice = "Add the missing terms to the file."
    raise InputError(f"{what} is on hybrid levels, and their pressure needs {names}, which the file lacks. {advice}")


def _interpolate(values: np.ndarray, surface: np.ndarray, a: np.ndarray, b: np.ndarray, target: float) -> np.ndarray:
    """`values` at the pressure `target`. Its last axis holds the levels, from the top down."""
    result = np.full(values.shape[:-1], np.nan, values.dtype)
    for k in range(a.size - 1):
        above = a[k] + b[k] * surface
        below = a[k + 1] + b[k + 1] * surface
        between = (above <= target) & (target <= below)
        if np.any(between):
            share = np.log(target / above) / np.log(below / above)
            interpolated = values[..., k] * (1 - share) + values[..., k + 1] * share
            result = np.where(between, interpolated, result)
    return result.astype(values.dtype, copy=False)
