"""Figures mark what passed, and nothing else. The findings here are set by hand, so that each mark is known."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import pangeo_fi as pfi
from tests.plot.reading import assert_fits, curves, legend, mesh, panels, titles, words


@pytest.fixture(scope="module")
def found(result):
    """AOD informs the north in two months, LWTUP only coincides in one, and T050 is the target's own past."""
    aerosol, radiation, own = (result.feature == name for name in ("AOD", "LWTUP", "T050"))
    month = result.time.dt.strftime("%Y-%m")
    verdicts = {
        "p_overall": xr.where(radiation, 0.4, 0.01),
        "informative": ~radiation,
        "coincides": radiation,
        "own_past": own,
        "significant": aerosol & month.isin(["1991-07", "1991-10"]),
        "coincident": radiation & (month == "1992-01"),
        "significant_by_lat": aerosol & (result.lat > 0),
        "significant_by_region": aerosol & (result.region == result.region[1]),
    }
    return xr.Dataset(verdicts)


def marked(ax, shape):
    return [x for line in ax.lines if line.get_marker() == shape for x in line.get_xdata()]


def veiled(ax):
    return [(patch.get_y(), patch.get_y() + patch.get_height()) for patch in ax.patches if patch.get_hatch()]


@pytest.mark.parametrize("name", ["importance", "importance_by_lat", "importance_by_region"])
def test_coinciding_is_told_from_informing(result, found, name):
    figure = getattr(pfi.plot, name)(result, findings=found)
    assert titles(figure) == ["AOD: informs", "LWTUP: only coincides", "T050: its own past"]
    aerosol, radiation, _ = panels(figure)
    assert (marked(aerosol, "s"), marked(aerosol, "o")) == ([1991.5, 1991.75], [])
    assert (marked(radiation, "s"), marked(radiation, "o")) == ([], [1992])
    assert {"informs", "coincides"} <= set(legend(figure))
    assert_fits(figure)


@pytest.mark.parametrize("name", ["importance_by_lat", "importance_map"])
def test_latitudes_that_did_not_pass_are_veiled_whatever_their_order(result, found, name):
    figure = getattr(pfi.plot, name)(result.isel(lat=slice(None, None, -1)), findings=found)
    aerosol, radiation, own_past = panels(figure)
    assert not veiled(own_past)
    assert veiled(aerosol) == [(-90, 0)]
    assert veiled(radiation) == [(-90, 90)]


def test_regions_that_did_not_pass_are_veiled(result, found):
    aerosol, *_ = panels(pfi.plot.importance_by_region(result, findings=found))
    assert veiled(aerosol) == [(-0.5, 0.5), (1.5, 2.5)]


def test_a_map_that_cannot_be_tested_says_so(result):
    figure = pfi.plot.importance_map(result[["importance", "importance_map"]])
    assert titles(figure) == ["AOD", "LWTUP", "T050"]
    assert "Not tested" in words(figure.get_supxlabel())


def test_a_title_counts_models_and_each_model_keeps_its_own_marks(result, found):
    is_first = xr.DataArray([True, False], {"source_id": ["a", "b"]})
    models = found.assign({name: found[name] & is_first for name in ("informative", "significant")})
    models["p_overall"] = xr.where(models.informative, 0.01, 0.5)
    runs = result[["importance"]].expand_dims(source_id=["a", "b"])
    assert titles(pfi.plot.importance(runs, findings=models, features="AOD")) == ["AOD: informs in 1 of 2"]
    second = pfi.plot.importance(runs.sel(source_id="b"), findings=models, features="AOD")
    assert titles(second) == ["AOD: no link found"]
    assert not marked(second.axes[0], "s")


@pytest.mark.parametrize("by", ["auto", None])
def test_leads_are_never_averaged(by_lead, by):
    figure = pfi.plot.importance(by_lead, features="AOD", by=by)
    assert_allclose(curves(figure.axes[0]), by_lead.importance.sel(feature="AOD").mean("member"), rtol=1e-5)
    assert legend(figure)[:10] == [f"lead {lead}" for lead in range(1, 11)]
    assert_fits(figure)


def test_a_figure_with_room_for_one_lead_names_the_shortest(by_lead):
    shortest = by_lead.sel(lead=1, feature="AOD").mean("member")
    bands = pfi.plot.importance_by_lat(by_lead, features="AOD")
    assert titles(bands)[0].startswith("lead 1, AOD")
    assert_allclose(mesh(bands.axes[0]).get_array(), shortest.importance_by_lat.T, rtol=1e-5)
    assert "at lead 1." in words(pfi.plot.importance_map(by_lead).get_supxlabel())
    assert words(pfi.plot.skill(by_lead).axes[0].get_ylabel()).endswith("at lead 1")


def test_a_footnote_tells_where_the_forecaster_loses_to_persistence(by_lead):
    beats = xr.ones_like(by_lead.beats_persistence)
    assert not pfi.plot.importance(by_lead.assign(beats_persistence=beats)).get_supxlabel()
    losing = by_lead.assign(beats_persistence=beats & np.not_equal(by_lead.lead, 7))
    note = words(pfi.plot.importance(losing).get_supxlabel())
    assert note == "The forecaster does not beat persistence on held-out data at lead 7, in 3 of 30 fits."


def test_an_input_that_has_no_regions_keeps_one_row(z, esn):
    parts = pfi.stzfi(z, esn, surrogates=0, input_regions={"AOD": 60})
    figure = pfi.plot.importance(parts)
    assert [len(mesh(ax).get_array()) for ax in panels(figure)] == [3, 1, 1]
    assert_fits(figure)
