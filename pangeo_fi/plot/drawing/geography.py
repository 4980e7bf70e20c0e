"""Maps of a field on any grid, with coastlines that need no download."""

import functools
import math
from collections.abc import Mapping
from importlib import resources
from typing import Any

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from pangeo_fi.data.grid.areas import unit_vectors, unwrapped
from pangeo_fi.data.grid.axes import latitude, longitude
from pangeo_fi.errors import InputError
from pangeo_fi.plot.drawing import labels
from pangeo_fi.plot.drawing.style import DIVERGING, GREY, AxesLike, RoundTicks, centred, colorbar, is_narrow, panels


def mappable(field: xr.DataArray) -> bool:
    """Whether `field` spreads over both latitudes and longitudes."""
    lat, lon = latitude(field), longitude(field)
    return lat is not None and lon is not None and lat.size > 1 and lon.size > 1


def draw_map(ax: Axes, field: xr.DataArray, norm: Normalize | None = None, cmap: Any = DIVERGING) -> ScalarMappable:
    """Draw one field, with only its horizontal dimensions left, and return the image for `style.colorbar`.

    The scale is centred on zero unless `norm` is given, and missing cells are grey. Regions, which have no place on
    a map, are drawn as bars.
    """
    norm = norm or centred(field.values)
    if not mappable(field):
        return _bars(ax, field, ScalarMappable(norm, cmap))
    image = ax.pcolormesh(*_raster(field), shading="nearest", cmap=cmap, norm=norm, rasterized=True)
    ax.set(xlim=ax.dataLim.intervalx, ylim=np.clip(ax.dataLim.intervaly, -90, 90))
    middle_latitude = np.radians(np.mean(ax.get_ylim()))
    ax.set_aspect(1 / max(np.cos(middle_latitude), 0.3))
    ax.apply_aspect()
    coastlines(ax)
    latitude_ticks(ax)
    ax.xaxis.set_major_locator(RoundTicks(5, room=1.1, steps=[1, 2, 3, 6, 9, 10], prune="both"))
    ax.xaxis.set_major_formatter(_longitude_label)
    return image


def map_panels(fields: Mapping[str, xr.DataArray], label: str, ax: AxesLike, columns: int | None = None) -> Figure:
    """A map of each of `fields` under its name, on one scale centred on zero, whose colour bar says `label`."""
    figure, axes = map_grid(len(fields), ax, columns)
    draw_maps(axes, fields, label)
    return figure


def map_grid(count: int, ax: AxesLike, columns: int | None = None) -> tuple[Figure, np.ndarray]:
    """A figure with axes for `count` maps, in rows of `columns`. Only the maps at its edges label their axes."""
    if ax is not None:
        return panels(1, count, ax)
    columns = min(columns or (1 if is_narrow() else 2), count)
    figure, axes = panels(math.ceil(count / columns), columns, size=(2, 1), maps=True)
    for index, panel in enumerate(axes.flat):
        panel.tick_params(labelleft=index % columns == 0, labelbottom=index + columns >= count)
        panel.set_visible(index < count)
    return figure, axes


def draw_maps(axes: np.ndarray, fields: Mapping[str, xr.DataArray], label: str) -> None:
    """Fill the axes of `map_grid`, as `map_panels` does."""
    scale = centred(*fields.values())
    for panel, (name, field) in zip(axes.flat, fields.items(), strict=False):
        image = draw_map(panel, field, scale)
        labels.title(panel, name)
    colorbar(image, axes.flat, label)


def coastlines(ax: Axes) -> None:
    """Add coastlines to axes of longitude and latitude, over whichever longitudes they show."""
    west, east = ax.get_xlim()
    turns = range(math.floor((west + 180) / 360), math.ceil((east + 180) / 360))
    points = np.concatenate([_coasts() + np.array([360 * turn, 0]) for turn in turns])
    ax.plot(*points.T, color="#222222", lw=0.4, scalex=False, scaley=False)


def latitude_ticks(ax: Axes) -> None:
    """Label the vertical axis as 30°S, 0°, 30°N."""
    ax.yaxis.set_major_locator(RoundTicks(4, room=0.6, steps=[1, 2, 3, 6, 10]))
    ax.yaxis.set_major_formatter(_latitude_label)


def degrees(angle: float, sides: str) -> str:
    """An angle such as 30°S, where `sides` is "SN" or "WE"."""
    angle = round(angle, 2)
    if angle % 180 == 0:
        return f"{abs(angle):g}°"
    return f"{abs(angle):g}°{sides[int(angle > 0)]}"


def _latitude_label(lat: float, _: float) -> str:
    """A lone 0° is as wide as 60°N. A narrower margin would enlarge the map, and bring wider labels back."""
    return degrees(lat, "SN").rjust(4, "\N{FIGURE SPACE}")


def _longitude_label(lon: float, _: float) -> str:
    return degrees((lon + 180) % 360 - 180, "WE")


def _bars(ax: Axes, field: xr.DataArray, scale: ScalarMappable) -> ScalarMappable:
    field = field.squeeze()
    if field.ndim > 1:
        raise InputError(f"A map shows one field, but {field.name} still has the dimensions {field.dims}.")
    values = np.atleast_1d(field.values)
    names = labels.tick_names(field[field.dims[0]].values if field.ndim else [""])
    ax.bar(np.arange(values.size), values, color=scale.to_rgba(values), edgecolor=GREY, lw=0.3)
    ax.set_ylim(scale.get_clim())

    points, _ = labels.size_in_points(ax)
    step = math.ceil(values.size * mpl.rcParams["font.size"] / points)
    ax.set_xticks(np.arange(values.size)[::step], names[::step], rotation=90, fontsize="x-small", **labels.PLAIN)
    return scale


def _raster(field: xr.DataArray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rising longitudes and latitudes, and the field's values over (latitude, longitude)."""
    lat, lon = latitude(field), longitude(field)
    assert lat is not None
    assert lon is not None
    x = _in_one_piece(lon.values)
    if lat.ndim > 1 or lat.dims == lon.dims:
        return _nearest_cells(x, lat.transpose(*lon.dims).values, field.transpose(*lon.dims).values)
    rows, columns = np.argsort(lat.values), np.argsort(x)
    values = field.transpose(*lat.dims, *lon.dims).values
    return x[columns], lat.values[rows], values[np.ix_(rows, columns)]


def _in_one_piece(lon: np.ndarray) -> np.ndarray:
    """Longitudes from −180 for a global grid, and without a break for a region that crosses the date line."""
    lon = (lon.astype(float) + 180) % 360 - 180
    placed = np.isfinite(lon)
    unbroken = unwrapped(lon[placed])
    widest_gap, gap_at_date_line = 360 - np.ptp(unbroken), 360 - np.ptp(lon[placed])
    if widest_gap > max(2 * gap_at_date_line, 10):
        lon[placed] = unbroken - 360 * ((unbroken.min() + 180) // 360)
    return lon


def _nearest_cells(lon: np.ndarray, lat: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Curvilinear or unstructured cells on a regular raster, left missing far from any cell."""
    from scipy.spatial import KDTree

    placed = np.isfinite(lon + lat)
    lon, lat, values = lon[placed], lat[placed], values[placed]
    cells = KDTree(unit_vectors(lat, lon))
    sample = cells.data[:: max(lon.size // 2000, 1)]
    to_fourth_neighbour, _ = cells.query(sample, k=[min(5, lon.size)])

    x, y = np.linspace(lon.min(), lon.max(), 360), np.linspace(lat.min(), lat.max(), 180)
    distance, nearest = cells.query(unit_vectors(*np.meshgrid(y, x, indexing="ij")))
    return x, y, np.where(distance <= to_fourth_neighbour.max(), values[nearest], np.nan)


@functools.cache
def _coasts() -> np.ndarray:
    """Natural Earth's coastlines over (point, longitude and latitude), with NaN between pieces."""
    with resources.files("pangeo_fi.plot.drawing").joinpath("coastlines.txt").open(encoding="utf-8") as file:
        return np.loadtxt(file)
