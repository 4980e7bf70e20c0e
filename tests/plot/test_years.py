import numpy as np
import pytest
import xarray as xr

import pangeo_fi as pfi
from pangeo_fi.plot.drawing.style import offscreen
from tests.plot.reading import assert_fits, labels, legend, panels, titles
from tests.year_samples import GRID, fitted


@pytest.fixture(autouse=True)
def no_pyplot():
    with offscreen():
        yield


@pytest.fixture(scope="module")
def maps():
    return pfi.year_maps(fitted(), [1950, 2050], 1900, restarts=3)


@pytest.fixture(scope="module")
def observed():
    record = pfi.simulate_models(1, grid=GRID, seed=3).isel(source_id=0, drop=True)
    return pfi.predict_years(fitted(), record.sel(year=slice(1940, 2060)))


def test_each_set_of_models_is_drawn_with_its_error():
    net = fitted()
    figure = pfi.plot.predicted_years(net)
    (ax,) = panels(figure)
    assert legend(figure) == [f"{name}: {rmse:.1f} years" for name, rmse in net["rmse"].to_series().items()]
    np.testing.assert_array_equal(ax.lines[2].get_ydata(), net["predicted_year"].sel(source_id="model-05"))
    assert len(pfi.plot.predicted_years(net["predicted_year"][0]).axes[0].lines[0].get_xdata()) == 251


def test_observations_are_drawn_over_the_models(observed):
    figure = pfi.plot.predicted_years(fitted(), observations={"late": observed})
    np.testing.assert_array_equal(panels(figure)[0].lines[-1].get_xydata(), np.c_[observed["year"], observed])
    assert legend(figure)[-1] == "late"
    assert any("by construction: late on 1940-1969" in text.get_text() for text in labels(figure))
    figure.set_figwidth(3.3)
    assert_fits(figure)


def test_the_emergence_of_a_record_is_drawn_beside_that_of_models_judged_alike(observed):
    figure = pfi.plot.emergence(fitted(), observations=observed)
    of_models, of_record, alike = panels(figure)[0].lines
    years, shares = of_models.get_data()
    assert sorted(set(fitted()["emergence"].values)) == years[1:][np.diff(shares) > 0].tolist()
    assert shares[-1] == 100
    assert of_record.get_xdata()[0] == pfi.time_of_emergence(observed)
    assert alike.get_xdata()[-1] == 2060
    assert legend(figure)[0] == "models, against 1850-1900"
    assert legend(figure)[1].startswith("observations, against 1940-1969: ")
    figure.set_figwidth(3.3)
    assert_fits(figure)


def test_a_search_that_failed_has_its_own_colour(maps):
    failed = maps.copy(deep=True)
    failed["converged"][1, 0] = False
    figure = pfi.plot.convergence(failed)
    assert titles(figure) == ["1900 (ref.): 3 of 3 met", "1950: 3 of 3 met", "2050: 2 of 3 met"]
    first, *others = (line.get_color() for line in figure.axes[2].lines)
    assert first not in others


def test_maps_have_coastlines_and_dots_only_where_the_restarts_agree(maps):
    north_east = (maps["lat"] > 0) & (maps["lon"] < 180)
    figure = pfi.plot.year_maps(maps.assign(tas_agree=xr.ones_like(maps["tas_agree"]) & north_east))
    assert titles(figure) == [f"{name}, {year} minus 1900" for year in (1950, 2050) for name in ("tas", "pr")]
    coast, dots = figure.axes[0].lines
    assert len(coast.get_xdata()) > 1000
    assert len(dots.get_xdata()) == north_east.sum()
    assert (dots.get_xydata() > 0).all()
    with pytest.raises(pfi.InputError, match="no map for the year '1800'"):
        pfi.plot.year_maps(maps, [1800])


def test_the_comparison_states_each_correlation_with_the_models():
    compared = pfi.compare_maps(fitted(), [2050], 1900, restarts=2)
    r = float(compared["correlation"].sel(field="pr", by="ridge", against="models", year=2050))
    assert titles(pfi.plot.map_comparison(compared))[5] == f"pr, 2050: ridge regression, r = {r:.2f}"


def test_the_wrong_result_is_named():
    with pytest.raises(pfi.InputError, match=r"Pass what pfi\.year_maps returned"):
        pfi.plot.convergence(fitted())
