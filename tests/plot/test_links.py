"""Gain by lead and season, and the count of models."""

import numpy as np
import pytest
import xarray as xr
from matplotlib.colors import to_hex
from numpy.testing import assert_allclose

import pangeo_fi as pfi
from tests.plot.reading import assert_fits, curves, inputs, legend, titles

SEASONS = ["DJF", "MAM", "JJA", "SON"]


@pytest.fixture(scope="module")
def found(by_lead):
    return pfi.findings(by_lead)


@pytest.fixture(scope="module")
def counts():
    time = xr.date_range("1990", periods=4, freq="YS")
    by_feature = {"informative": [17, 20], "positive": [1, 20], "negative": [14, 0], "coincides": [2, 0]}
    variables = {name: ("feature", values) for name, values in by_feature.items()} | {
        "models": 20,
        "own_past": ("feature", [False, True]),
        "significant": (("feature", "time"), [[0, 3, 12, 1], [0, 0, 0, 0]]),
        "significant_by_region": (("feature", "region"), [[5, 9], [0, 0]]),
        "significant_by_lat": (("feature", "lat"), [[5, 9], [0, 0]]),
        "significant_by_season": (("feature", "season"), [[1, 2, 3, 4], [0, 0, 0, 0]]),
    }
    coords = {"feature": ["AOD", "tas"], "time": time, "region": ["NEU", "SAH"], "lat": [45, -45], "season": SEASONS}
    return xr.Dataset(variables, coords, {"target": "tas"})


def is_filled(colours):
    return [to_hex(colour) != "#ffffff" for colour in colours]


def test_gain_has_a_line_over_the_leads_for_each_season_filled_where_it_passed(found):
    passed = found.assign(informative=xr.ones_like(found.informative) & (found.lead <= 3))
    figure = pfi.plot.gain(passed)
    assert inputs(figure) == ["AOD"]
    assert legend(figure) == ["all year", *SEASONS, "passed", "did not pass"]
    aerosol = found.sel(feature="AOD")
    assert_allclose(curves(figure.axes[0]), [aerosol.gain, *aerosol.gain_by_season.transpose("season", "lead")])
    assert is_filled(figure.axes[0].collections[0].get_facecolors()) == [True] * 3 + [False] * 7
    figure.set_figwidth(3.3)
    assert_fits(figure)


def test_the_gain_at_one_lead_is_a_bar_for_each_season(found):
    one = found.sel(lead=2, feature=["AOD"])
    one["significant_by_season"] = xr.ones_like(one.significant_by_season) & (one.season == "JJA")
    (ax,) = pfi.plot.gain(one).axes
    assert_allclose([bar.get_height() for bar in ax.patches], [*one.gain.values, *one.gain_by_season.values.ravel()])
    assert is_filled(bar.get_facecolor() for bar in ax.patches[1:]) == [False, False, True, False]


def test_gain_tests_a_result_itself(by_lead, found):
    assert_allclose(curves(pfi.plot.gain(by_lead).axes[0])[0], found.gain.sel(feature="AOD"))


def test_agreement_divides_the_models_by_verdict_and_counts_each_time(counts):
    figure = pfi.plot.agreement(counts, event="1991-06")
    verdicts, times = figure.axes
    assert titles(figure) == ["What informs tas", "AOD: informs in 17 of 20 models"]
    widths = {name: bars[0].get_width() for name, bars in zip(legend(figure), verdicts.containers, strict=False)}
    assert widths == {
        "informs, positive": 1,
        "informs, negative": 14,
        "informs, sign unclear": 2,
        "only coincides": 2,
        "no link found": 1,
    }
    np.testing.assert_array_equal(times.patches[0].get_data().values, [0, 3, 12, 1])
    assert times.get_ylim() == (0, 20)


@pytest.mark.parametrize("across", ["time", "season", "region", "lat"])
def test_agreement_fits_a_column(counts, across):
    figure = pfi.plot.agreement(counts, across=across)
    figure.set_figwidth(3.3)
    assert_fits(figure)


def test_counts_of_several_experiments_are_not_mixed(counts):
    with pytest.raises(pfi.InputError, match=r"\.sel\(experiment_id="):
        pfi.plot.agreement(counts.expand_dims(experiment_id=["a", "b"]))
