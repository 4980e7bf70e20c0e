"""Maps of a field on any grid, with coastlines that need no download."""

import functools
from collections.abc import Mapping
from importlib import resources
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from pangeo_fi.data.grid.areas import unit_vectors, unwrapped
from pangeo_fi.data.grid.axes import latitude, longitude
from pangeo_fi.errors import InputError
from pangeo_fi.plot.style import DIVERGING, GREY, AxesLike, centred, colorbar, panels, shorten, title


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
    lat, lon = latitude(field), longitude(field)
    if lat is None or lon is None or not mappable(field):
        return _bars(ax, field, ScalarMappable(norm, cmap))
    x = _unwrapped(lon.values)
    if lat.ndim == 1 and lat.dims != lon.dims:
        rows, columns = np.argsort(lat.values), np.argsort(x)
        x, y = x[columns], lat.values[rows]
        values = field.transpose(*lat.dims, *lon.dims).values[np.ix_(rows, columns)]
    else:
        x, y, values = _nearest(x, lat.transpose(*lon.dims).values, field.transpose(*lon.dims).values)
    image = ax.pcolormesh(x, y, values, shading="nearest", cmap=cmap, norm=norm, rasterized=True)
    ax.set(xlim=ax.dataLim.intervalx, ylim=np.clip(ax.dataLim.intervaly, -90, 90))
    ax.set_aspect(1 / max(np.cos(np.radians(np.mean(ax.get_ylim()))), 0.3))
    ax.apply_aspect()
    coastlines(ax)
    latitude_ticks(ax)
    room = int(np.clip(2.5 * ax.bbox.width / ax.figure.dpi, 2, 5))
    ax.xaxis.set_major_locator(MaxNLocator(room, steps=[1, 2, 3, 6, 9, 10], prune="both", min_n_ticks=1))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda x, _: _degrees((x + 180) % 360 - 180, "WE")))
    return image


def map_panels(fields: Mapping[str, xr.DataArray], label: str, ax: AxesLike, columns: int = 2) -> Figure:
    """A map of each of `fields` under its name, on one scale centred on zero, whose colour bar says `label`."""
    columns = min(columns, len(fields))
    rows = -(-len(fields) // columns)
    width = min(6.2 / columns, 4.4)
    grid = (rows, columns) if ax is None else (1, len(fields))
    figure, axes = panels(*grid, ax, size=(width, width / 2), gap=(0.15, 0.33), left=0.55, right=0.95, top=0.3)
    norm = centred(*fields.values())
    for index, (panel, (name, field)) in enumerate(zip(axes.flat, fields.items(), strict=False)):
        image = draw_map(panel, field, norm)
        title(panel, name)
        if ax is None:
            panel.tick_params(labelleft=index % columns == 0, labelbottom=index + columns >= len(fields))
    for unused in axes.flat[len(fields) :]:
        unused.set_visible(False)
    colorbar(image, axes[:, -1][: len(fields) // axes.shape[1]], label)
    return figure


def coastlines(ax: Axes) -> None:
    """Add coastlines to axes of longitude and latitude, over whichever longitudes they show."""
    west, east = ax.get_xlim()
    turns = range(int((west + 180) // 360), int((east + 179.999) // 360) + 1)
    points = np.concatenate([_coasts() + np.array([360 * turn, 0]) for turn in turns])
    ax.plot(*points.T, color="#222222", lw=0.4, scalex=False, scaley=False)


def latitude_ticks(ax: Axes) -> None:
    """Label the vertical axis as 30°S, 0°, 30°N."""
    ax.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 3, 6, 10]))
    ax.yaxis.set_major_formatter(FuncFormatter(lambda y, _: _degrees(y, "SN")))


def _bars(ax: Axes, field: xr.DataArray, scale: ScalarMappable) -> ScalarMappable:
    field = field.squeeze()
    if field.ndim > 1:
        raise InputError(f"A map shows one field, but {field.name} still has the dimensions {field.dims}.")
    values = np.atleast_1d(field.values)
    ax.bar(np.arange(values.size), values, color=scale.to_rgba(values), edgecolor=GREY, lw=0.3)
    shown = slice(None, None, 1 + values.size // max(int(ax.bbox.width / ax.figure.dpi * 9), 1))
    names = [shorten(name, 6) for name in field[field.dims[0]].values[shown]] if field.ndim else [""]
    ax.set_xticks(np.arange(values.size)[shown], names, rotation=90, fontsize=6.5)
    ax.set_ylim(scale.get_clim())
    return scale


def _degrees(angle: float, sides: str) -> str:
    return f"{abs(angle):g}°{'' if angle % 180 == 0 else sides[int(angle > 0)]}"


def _unwrapped(lon: np.ndarray) -> np.ndarray:
    """Longitudes from −180 for a global grid, and in one piece for a region that crosses the date line."""
    lon = (lon.astype(float) + 180) % 360 - 180
    placed = np.isfinite(lon)
    whole, at_date_line = unwrapped(lon[placed]), 360 - np.ptp(lon[placed])
    if 360 - np.ptp(whole) > max(2 * at_date_line, 10):
        lon[placed] = whole - 360 * ((whole.min() + 180) // 360)
    return lon


def _nearest(lon: np.ndarray, lat: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Curvilinear or unstructured cells on a regular raster, left missing far from any cell."""
    from scipy.spatial import KDTree

    placed = np.isfinite(lon + lat)
    lon, lat, values = lon[placed], lat[placed], values[placed]
    x, y = np.linspace(lon.min(), lon.max(), 360), np.linspace(lat.min(), lat.max(), 180)
    cells = KDTree(unit_vectors(lat, lon))
    spacing = cells.query(cells.data[:: max(lon.size // 2000, 1)], k=[min(5, lon.size)])[0].max()
    distance, index = cells.query(unit_vectors(*np.meshgrid(y, x, indexing="ij")))
    return x, y, np.where(distance <= spacing, values[index], np.nan)


@functools.cache
def _coasts() -> np.ndarray:
    """Natural Earth's coastlines over (point, longitude and latitude), with NaN between pieces."""
    with resources.files("pangeo_fi.plot").joinpath("coastlines.txt").open(encoding="utf-8") as file:
        return np.loadtxt(file)
