"""Labels stay whole in a journal's column, follow the user's type, and stay text."""

import matplotlib as mpl
import matplotlib.pyplot as plt
import pytest

import pangeo_fi as pfi
from tests.plot.reading import assert_fits, labels, legend, panels, words

COLUMN = 3.3
LONG = "stratospheric aerosol optical depth at 550 nm"
IMPORTANCE = ["importance", "importance_by_lat", "importance_by_region", "importance_map"]


@pytest.fixture(scope="module")
def named(result):
    return result.isel(feature=[0, 2]).assign_coords(feature=[LONG, "T050"])


def said(figure):
    return [words(text.get_text()) for text in labels(figure)]


@pytest.mark.parametrize("name", [*IMPORTANCE, "skill"])
def test_a_narrow_figure_says_all_that_a_wide_one_does(named, name):
    draw = getattr(pfi.plot, name)
    wide = draw(named)
    everything = said(wide)
    with mpl.rc_context({"figure.figsize": (COLUMN, 2)}):
        narrow = draw(named)
    assert narrow.get_figwidth() == COLUMN
    assert_fits(narrow)
    assert said(narrow) == everything

    wide.set_figwidth(COLUMN)
    assert_fits(wide)
    assert said(wide) == everything


@pytest.mark.parametrize("name", IMPORTANCE)
def test_labels_stay_whole_on_the_users_narrow_axes(named, name):
    figure, ax = plt.subplots(figsize=(COLUMN, 2.6), layout="constrained")
    getattr(pfi.plot, name)(named, features=LONG, ax=ax)
    assert_fits(figure)
    assert words(ax.get_title("left")).startswith(LONG)
    assert "Importance for T050 (K)" in said(figure)


def test_the_legend_is_set_anew_for_a_narrower_figure(result):
    figure = pfi.plot.importance(result, counterfactual=result, event="1991-06")
    before = legend(figure)
    figure.set_figwidth(COLUMN)
    assert_fits(figure)
    assert legend(figure) == before


@pytest.mark.parametrize("size", [6, 14])
def test_all_type_follows_the_users_font_size(result, size):
    with mpl.rc_context({"font.size": size}):
        figure = pfi.plot.importance_by_lat(result, features="AOD")
    assert_fits(figure)
    ticks = [tick for ax in figure.axes for tick in ax.get_yticklabels()]
    assert {round(text.get_fontsize() / size, 1) for text in [*labels(figure), *ticks]} == {0.8, 1}


def test_a_size_that_the_user_has_set_wins_over_ours(result):
    with mpl.rc_context({"xtick.labelsize": 5, "legend.fontsize": 6}):
        figure = pfi.plot.importance(result, features="AOD")
    assert figure.axes[0].get_xticklabels()[0].get_fontsize() == 5
    assert figure.legends[0].get_texts()[0].get_fontsize() == 6


def test_a_title_that_the_user_rewrites_stays_theirs(result):
    figure = pfi.plot.importance(result, features="AOD")
    figure.axes[0].set_title("(a) Aerosol", loc="left")
    figure.canvas.draw()
    assert figure.axes[0].get_title("left") == "(a) Aerosol"


def test_a_dollar_sign_stays_text_on_the_users_axes(result):
    names = [r"$\oops{$", "b", "c"]
    odd = result.assign_coords(feature=names, region=names).assign_attrs(target=r"a$\b$")
    figure, (upper, lower) = plt.subplots(2, layout="constrained")
    pfi.plot.importance({names[0]: odd}, features=names[0], ax=upper)
    pfi.plot.importance_by_region(odd, features=names[0], ax=lower)
    assert_fits(figure)
    assert panels(figure)[1].get_yticklabels()[0].get_text() == names[0]
