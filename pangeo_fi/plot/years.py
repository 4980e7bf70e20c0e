"""Figures of the year network: its skill, its searches and its maps."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from pangeo_fi.data.grid.axes import latitude, longitude
from pangeo_fi.errors import unknown
from pangeo_fi.plot import style
from pangeo_fi.plot.compare import require
from pangeo_fi.plot.geography import draw_map, mappable
from pangeo_fi.plot.style import AxesLike, styled

_SETS = {"train": "#AAAAAA", "validation": style.ORANGE, "test": style.BLUE}
_METHODS = {"alopex": "Alopex", "gradient": "gradient descent", "ridge": "ridge regression", "models": "models' mean"}
_DOTS = 20, 40  # the most rows and columns of stippling


@styled
def predicted_years(result: xr.Dataset | xr.DataArray, ax: AxesLike = None) -> Figure:
    """Predicted against true year (Fig. 2b), from `fit_years`, `cross_validate_years` or `predict_years`."""
    result = result.to_dataset(name="predicted_year") if isinstance(result, xr.DataArray) else result
    require(result, "predicted_year", "Pass what pfi.fit_years, cross_validate_years or predict_years returned.")
    figure, axes = style.panels(ax=ax, size=(4.4, 4.4))
    one, years, entries = axes[0, 0], result["year"].values, {}
    runs = result["predicted_year"].transpose(..., "year")
    role = result["role"].transpose(*runs.dims[:-1]).values.ravel() if "role" in result else np.array("test")
    predicted = runs.values.reshape(-1, len(years))
    for name, colour in _SETS.items():
        if len(own := predicted[np.broadcast_to(role == name, len(predicted))]):
            one.plot(
                np.tile(years, len(own)),
                own.ravel(),
                ".",
                ms=2 if predicted.size > 2000 else 4,
                mew=0,
                color=colour,
                rasterized=True,
            )
            label = f"{name if 'role' in result else 'RMSE'}: {np.sqrt(np.nanmean((own - years) ** 2)):.1f} years"
            entries[label] = Line2D([], [], marker="o", ms=4, ls="", color=colour)
    one.plot(years[[0, -1]], years[[0, -1]], color="black", lw=0.8)
    one.set(xlabel="true year", ylabel="predicted year")
    one.locator_params(nbins=6)
    style.title(
        one, "Predicted against true year, with the RMSE" if "role" in result else "Predicted against true year"
    )
    style.legend(one, entries, columns=3)
    return figure


@styled
def convergence(maps: xr.Dataset, ax: AxesLike = None) -> Figure:
    """The distance from the target by step, for each restart of `year_maps` (Fig. 5). Red did not converge."""
    require(maps, "loss", "Pass what pfi.year_maps returned.")
    searches = {str(y): (maps["loss"].sel(year=y), maps["converged"].sel(year=y)) for y in maps["year"].values}
    if "reference" in maps.attrs:
        searches = {
            f"{maps.attrs['reference']} (ref.)": (maps["reference_loss"], maps["reference_converged"])
        } | searches
    columns = min(len(searches), 3 if len(searches) != 4 else 2)
    figure, axes = style.panels(-(-len(searches) // columns), columns, ax, size=(2.3, 1.4), gap=(0.5, 0.55), top=0.35)
    for one, (name, (loss, converged)) in zip(axes.flat, searches.items(), strict=False):
        for own, met in zip(loss.values, converged.values, strict=True):
            one.plot(own, color=style.BLUE if met else style.RED, lw=0.5, alpha=0.6)
        one.set_ylim(0)
        style.title(one, f"{name}: {int(converged.sum())} of {converged.size} met")
    for one in axes.flat[len(searches) :]:
        one.set_visible(False)
    for one in axes.flat[len(searches) - columns : len(searches)]:
        one.set_xlabel("step")
    style.shared_label(axes, "distance from the target (years)")
    return figure


@styled
def year_maps(maps: xr.Dataset, years: Sequence[int] | None = None, ax: AxesLike = None) -> Figure:
    """The maps of `year_maps` (Fig. 3 and 6), or of `unit_maps`, with dots where the restarts agree on the sign.

    Each map has its own scale, since the change by 1900 would not show on that of 2100. `years` chooses the rows.
    """
    require(maps, "converged", "Pass what pfi.year_maps or pfi.unit_maps returned.")
    dim, names = maps["converged"].dims[0], [str(name) for name in maps if f"{name}_agree" in maps]
    rows = [_chosen(maps, dim, label) for label in (maps[dim].values if years is None else years)]
    figure, axes = _map_grid(len(rows), len(names), ax)
    since = f" minus {maps.attrs['reference']}" if "reference" in maps.attrs else ""
    for row, own in zip(axes, rows, strict=True):
        for one, name in zip(row, names, strict=True):
            style.colorbar(draw_map(one, own[name]), one, style.with_units(name, own[name]))
            _stipple(one, own[f"{name}_agree"])
            lost = "" if own[name].notnull().any() else ": no restart converged"
            style.title(one, f"{name}, {'unit ' * (dim == 'unit')}{own[dim].item()}{since}{lost}")
    return figure


@styled
def map_comparison(comparison: xr.Dataset, year: int | None = None, ax: AxesLike = None) -> Figure:
    """One year of `compare_maps`, by default the last, with each map's correlation with the models' mean change."""
    require(comparison, "correlation", "Pass what pfi.compare_maps returned.")
    own = _chosen(comparison, "year", comparison["year"].values.max() if year is None else year)
    names = own["field"].values
    figure, axes = _map_grid(own.sizes["by"], len(names), ax)
    for column, name in zip(axes.T, names, strict=True):
        norm = style.centred(own[name].values)
        for one, method in zip(column, own["by"].values, strict=True):
            image = draw_map(one, own[name].sel(by=method), norm)
            r = float(own["correlation"].sel(field=name, by=method, against="models"))
            style.title(
                one, f"{name}, {own['year'].item()}: {_METHODS[method]}" + f", r = {r:.2f}" * (method != "models")
            )
        style.colorbar(image, column, style.with_units(name, own[name]))
    return figure


def _chosen(maps: xr.Dataset, dim: object, label: int) -> xr.Dataset:
    if label not in maps[dim].values:
        raise unknown(f"map for the {dim}", str(label), maps[dim].values)
    return maps.sel({dim: label})


def _map_grid(rows: int, columns: int, ax: AxesLike) -> tuple[Figure, np.ndarray]:
    return style.panels(
        rows,
        columns,
        ax,
        size=(3.4 if columns > 1 else 5, 1.7 if columns > 1 else 2.5),
        gap=(1.35, 0.6),
        left=0.55,
        right=0.95,
        top=0.35,
        bottom=0.6,
    )


def _stipple(ax: Axes, agree: xr.DataArray) -> None:
    """A dot on evenly spread cells of a map, or under the bars of regions, where `agree` is true."""
    lat, lon = latitude(agree), longitude(agree)
    if lat is None or lon is None or not mappable(agree):
        x = np.flatnonzero(agree.values)
        y, size = np.full(len(x), 0.95 * ax.get_ylim()[0]), 5.0
    else:
        (west, east), (south, north) = ax.get_xlim(), ax.get_ylim()
        y, x, marked = (own.transpose(*agree.dims).values.ravel() for own in xr.broadcast(lat, lon, agree))
        x = (x - west) % 360 + west
        # Of the cells in each box of a coarse grid, the one nearest its centre speaks for it.
        boxes, offsets = np.divmod(
            np.nan_to_num([(y - south) / (north - south) * _DOTS[0], (x - west) / (east - west) * _DOTS[1]]), 1
        )
        order = np.argsort(np.hypot(*(offsets - 0.5)))
        shown = order[np.unique(boxes[:, order], axis=1, return_index=True)[1]]
        x, y, size = x[shown[marked[shown]]], y[shown[marked[shown]]], 1.8
    ax.plot(x, y, ".", ms=size, mew=0, color="black", scalex=False, scaley=False)
