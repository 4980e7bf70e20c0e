"""What a study's variables are, in words: their names, periods, grids and holes.

A report is drawn from the store alone, so a running study stores what `describe_variables` gives.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import xarray as xr

from pangeo_fi.data.cf import times
from pangeo_fi.data.grid.areas import unwrapped
from pangeo_fi.data.grid.axes import field_names, latitude, longitude, run_dims, space_dims
from pangeo_fi.study.store.groups import dataset

_MOST_VARIANTS = 3
"""Where models differ in more ways than this, the rest are only counted."""


def describe_variables(datasets: Iterable[xr.Dataset], names: Iterable[str]) -> dict[str, dict[str, str]]:
    """For each of the variables `names`, a few facts by their headings. `datasets` has the fields of each model."""
    wanted = list(dict.fromkeys(names))
    facts: dict[str, dict[str, list[str]]] = {name: defaultdict(list) for name in wanted}
    for fields in datasets:
        for name in set(wanted) & set(field_names(fields)):
            for heading, fact in _facts(fields[name]).items():
                if fact:
                    facts[name][heading].append(fact)
    return {name: {heading: _either(found) for heading, found in own.items()} for name, own in facts.items() if own}


def variables(tree: xr.DataTree) -> dict[str, dict[str, str]]:
    """The stored facts of each variable, and what its analyses found of the area that it covers."""
    described = defaultdict(dict, json.loads(tree.attrs.get("variables", "{}")))
    found: dict[str, list[xr.Dataset]] = defaultdict(list)
    for name, coverage in _coverages(tree):
        found[name].append(coverage)
    for name, coverages in found.items():
        described[name] |= _coverage_facts(coverages)
    return dict(described)


def _facts(field: xr.DataArray) -> dict[str, str]:
    meaning = field.attrs.get("long_name") or field.attrs.get("standard_name") or ""
    units = str(field.attrs.get("units", "")).strip()
    return {
        "Meaning": str(meaning).replace("_", " "),
        "Units": "none" if units == "1" else units,
        "Period": _period(field),
        "Grid": _grid(field),
        "Runs": " × ".join(f"{field.sizes[dim]} along {dim}" for dim in run_dims(field) if dim != "year"),
        "Taken as missing": str(field.attrs.get("masked", "")),
    }


def _either(facts: list[str]) -> str:
    distinct = list(dict.fromkeys(facts))
    text = ", or ".join(distinct[:_MOST_VARIANTS])
    if len(distinct) > _MOST_VARIANTS:
        text += f", or {len(distinct) - _MOST_VARIANTS} more"
    return text


def _period(field: xr.DataArray) -> str:
    if "year" in field.dims:
        return f"{field['year'].values[0]} to {field['year'].values[-1]}, annual"
    if "time" not in field.dims:
        return ""
    stamps = field["time"].values
    if stamps.dtype.kind in "iuf":
        return f"{stamps[0]:g} to {stamps[-1]:g}, {stamps.size:,} times"
    return f"{times.span(stamps)}, {times.describe(stamps)}, {stamps.size:,} times"


def _grid(field: xr.DataArray) -> str:
    sizes = [field.sizes[dim] for dim in space_dims(field)]
    if not sizes:
        return "a single series"
    lat, lon = latitude(field), longitude(field)
    shape = " × ".join(f"{size:,}" for size in sizes)
    if lat is None:
        return f"{shape} along {' and '.join(space_dims(field))}"
    south, north = np.nanmin(lat.values), np.nanmax(lat.values)
    text = f"{shape} cells, with centres from {_degrees(south, 'SN')} to {_degrees(north, 'SN')}"
    return text if lon is None else f"{text}, {_longitudes(lon.values)}"


def _longitudes(lon: np.ndarray) -> str:
    along = np.unique(unwrapped(lon[np.isfinite(lon)]))
    left_open = 360 - np.ptp(along)
    if along.size > 2 and left_open <= 1.5 * np.diff(along).max():
        return "around the globe"
    west, east = (along[[0, -1]] + 180) % 360 - 180
    return f"and from {_degrees(west, 'WE')} east to {_degrees(east, 'WE')}"


def _degrees(angle: float, sides: str) -> str:
    return f"{abs(angle):.4g}°{sides[int(angle >= 0)]}"


def _coverages(tree: xr.DataTree) -> Iterator[tuple[str, xr.Dataset]]:
    """Each variable's name, and what one analysis recorded of its coverage in each run."""
    nodes = dict(tree.subtree_with_keys)
    for path in tree.attrs["entries"]:
        result = dataset(nodes[path])
        if "area_covered" in result:
            recorded = result[["area_covered", "least_coverage", "times_with_holes", "missing_values"]]
            for name in result["input"].values:
                yield str(name), recorded.sel(input=name)


def _coverage_facts(coverages: list[xr.Dataset]) -> dict[str, str]:
    def of_every_run(variable: str) -> np.ndarray:
        return np.concatenate([np.ravel(coverage[variable].values) for coverage in coverages]).astype(float)

    area = of_every_run("area_covered")
    shares = dict.fromkeys(f"{100 * share:.3g}%" for share in (np.nanmin(area), np.nanmax(area)))
    facts = {"Area with values": f"{' to '.join(shares)} of the grid's", "Holes": "none"}
    if missing := int(np.nanmax(of_every_run("missing_values"))):
        holed_times = int(np.nanmax(of_every_run("times_with_holes")))
        least = np.nanmin(of_every_run("least_coverage"))
        facts["Holes"] = (
            f"up to {missing:,} values of a run are missing in cells that have others, and up to {holed_times:,} times "
            f"lack over 1% of their usual area. The worst time has {100 * least:.3g}% of it. A hole counts as no "
            "anomaly in the EOFs, and is left out of the errors."
        )
    return facts
