"""Taking one level of a field: the one that matches, or an interpolation from hybrid levels."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from pangeo_fi.data.cf.values import unpacked_now
from pangeo_fi.data.grid.axes import PASCALS, list_levels
from pangeo_fi.errors import InputError

Level = float | str
_CAM_TERMS = {"a": ("A_var", "hyam"), "b": ("B_var", "hybm"), "p0": ("P0_var", "P0"), "ps": ("PS_var", "PS")}


def _parse(level: Level) -> tuple[float, str]:
    found = re.fullmatch(r"\s*(-?\d+\.?\d*(?:e\+?\d+)?)\s*([a-z]*)\s*", str(level).lower())
    if not found:
        raise InputError(f'{level!r} is not a level. Write it as 50, "50 hPa" or "5000 Pa".')
    return float(found[1]), found[2]


def pascals(level: Level) -> float:
    """A pressure level in Pa. A bare number is in hPa, unless it is above 1100 and so can only be in Pa."""
    value, unit = _parse(level)
    if value <= 0 or (unit and unit not in PASCALS):
        raise InputError(f'{level!r} is not a pressure. Write it as 50, "50 hPa" or "5000 Pa".')
    return value * (PASCALS[unit] if unit else 100 if value <= 1100 else 1)


def is_pressure(name: str, coord: xr.Variable) -> bool:
    units = str(coord.attrs.get("units", "")).lower()
    return units in PASCALS or (not units and bool(re.match("plev|pres|isobaric", name)))


def level_label(name: str, coord: xr.Variable) -> str:
    """One level as text. Pressures are in hPa, so that equal levels read the same."""
    if coord.dtype.kind not in "iuf":
        return str(coord.values.item())
    if is_pressure(name, coord):
        return f"{_pressures(coord)[0] / 100:.5g} hPa"
    return f"{unpacked_now(coord).item():g} {coord.attrs.get('units', '')}".strip()


def _pressures(coord: xr.Variable) -> np.ndarray:
    values = unpacked_now(coord).ravel()
    return values * PASCALS.get(str(coord.attrs.get("units")).lower(), 100 if values.max() <= 1100 else 1)


def find_level(name: str, coord: xr.Variable | None, level: Level, what: str) -> int:
    """The position of `level` in a vertical coordinate, allowing for rounding."""
    if coord is None or coord.dtype.kind not in "iuf":
        raise InputError(f"{what} has no numbers for its levels ({name!r}), so {level!r} cannot be found among them.")
    if is_pressure(name, coord):
        present, wanted = _pressures(coord), pascals(level)
        asked = f"{wanted / 100:g} hPa"
    else:
        present, (wanted, unit) = unpacked_now(coord).ravel(), _parse(level)
        asked = str(level)
        if unit and unit != str(coord.attrs.get("units")).lower():
            wanted = np.nan
    nearest = int(np.abs(present - wanted).argmin())
    if not np.isclose(present[nearest], wanted, rtol=1e-3, atol=1e-9):
        listed = list_levels(xr.DataArray(unpacked_now(coord), attrs=coord.attrs))
        raise InputError(f"{what} has no level at {asked}. Its levels are {listed}.")
    return nearest


def hybrid_terms(variables: Mapping[Any, xr.Variable], dim: str) -> dict[str, str] | None:
    """The variables in ``p = a p0 + b ps`` or ``p = ap + b ps``, by term; None where the levels are not hybrid."""
    attrs = {**variables[dim].encoding, **variables[dim].attrs} if dim in variables else {}
    terms = dict(re.findall(r"(\w+):\s*(\w+)", str(attrs.get("formula_terms", ""))))
    if "ps" in terms and "b" in terms:
        return terms
    described = " ".join(str(attrs.get(key, "")) for key in ("standard_name", "long_name", "units")).lower()
    if "A_var" in attrs or ("hybrid" in described and "height" not in described):
        terms = {term: attrs.get(attr, usual) for term, (attr, usual) in _CAM_TERMS.items()}
        return terms | ({"a": "hyai", "b": "hybi"} if dim == "ilev" else {})
    return None


def from_hybrid(
    variables: Mapping[Any, xr.Variable],
    lazy: Callable[[str], xr.Variable],
    name: str,
    dim: str,
    level: Level,
    p0: float | None,
    what: str,
) -> xr.Variable:
    """The field at a pressure, linear in log pressure, and NaN below the lowest level or above the highest."""
    terms = hybrid_terms(variables, dim) or {}
    first = "ap" if "ap" in terms else "a"
    needed = [first, "b", "ps"] + (["p0"] if first == "a" and p0 is None else [])
    if absent := [terms.get(term, term) for term in needed if terms.get(term) not in variables]:
        only_p0 = absent == [terms.get("p0", "p0")]
        raise InputError(
            f"{what} is on hybrid levels, and their pressure needs {' and '.join(absent)}, which the file lacks. "
            + ("Give p0=100000 (Pa), the value in CAM and EAM." if only_p0 else "Add the missing terms to the file.")
        )

    def in_pa(term: str) -> float:
        return PASCALS.get(str(variables[terms[term]].attrs.get("units")).lower(), 1.0)

    a, b = (unpacked_now(variables[terms[term]]).reshape(-1, variables[dim].size)[0] for term in (first, "b"))
    if first == "a" and p0 is None:
        p0 = unpacked_now(variables[terms["p0"]]).flat[0] * in_pa("p0")
    a = a * (in_pa("ap") if first == "ap" else p0)
    target = pascals(level)
    low, high = a + b * 2.5e4, a + b * 1.15e5  # under the least and the greatest surface pressure on Earth
    if not low.min() <= target <= high.max():
        raise InputError(
            f"{what} has no level at {target / 100:g} hPa. Its hybrid levels run from about {low.min() / 100:.3g} hPa "
            "to the surface."
        )
    order = np.argsort(high)
    top, bottom = max(int((high < target).sum()) - 1, 0), int((low <= target).sum()) + 1
    near = order[top : max(bottom, top + 2)]  # only the levels that can lie next to the target are read
    field = lazy(name)
    result = xr.apply_ufunc(
        _interpolate,
        field.isel({dim: near}).chunk({dim: -1}),
        lazy(terms["ps"]).astype(float) * in_pa("ps"),
        kwargs={"a": a[near], "b": b[near], "target": target},
        input_core_dims=[[dim], []],
        dask="parallelized",
        output_dtypes=[field.dtype],
    )
    result.attrs = field.attrs
    return result


def _interpolate(values: np.ndarray, surface: np.ndarray, a: np.ndarray, b: np.ndarray, target: float) -> np.ndarray:
    result = np.full(values.shape[:-1], np.nan, values.dtype)
    for k in range(a.size - 1):
        above, below = a[k] + b[k] * surface, a[k + 1] + b[k + 1] * surface
        between = (above <= target) & (target <= below)
        if between.any():
            share = np.log(target / above) / np.log(below / above)
            result = np.where(between, values[..., k] * (1 - share) + values[..., k + 1] * share, result)
    return result.astype(values.dtype, copy=False)
