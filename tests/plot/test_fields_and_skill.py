import numpy as np
import pytest
from numpy.testing import assert_allclose

import pangeo_fi as pfi
from tests.plot.reading import assert_fits, band, curves, legend, mesh, panels, titles


def test_zonal_means_leave_out_a_series(z):
    figure = pfi.plot.zonal_means(z.assign(index=z.AOD.mean(["lat", "lon"])), event="1991-06")
    assert titles(figure) == ["AOD", "LWTUP", "T050"]
    assert_allclose(mesh(figure.axes[2]).get_array(), z.T050.mean(["member", "lon"]).T, atol=1e-5)
    assert figure.axes[-1].get_ylabel() == "Anomaly (K)"
    assert_fits(figure)


def test_global_means_are_weighted_by_area(z):
    figure = pfi.plot.global_means(z, counterfactual=z.isel(member=0), variables=["T050", "LWTUP"])
    assert titles(figure) == ["T050 (K)", "LWTUP (W m-2)"]
    assert legend(figure) == ["forced", "counterfactual"]
    mean = z.T050.weighted(np.cos(np.radians(z.lat))).mean(["lat", "lon"])
    assert_allclose(curves(figure.axes[0]), [mean.mean("member"), mean.isel(member=0)], atol=1e-5)
    assert_fits(figure)


def test_eof_maps_and_the_variance_they_explain(z):
    e = pfi.eofs(z.T050, modes=4)
    maps, first = pfi.plot.eofs(e), e.isel(member=0)
    assert titles(maps) == [f"EOF {n + 1} ({share:.0%})" for n, share in enumerate(first.variance_fraction.values)]
    pattern = first.patterns.sel(mode=2)
    assert_allclose(mesh(maps.axes[1]).get_array(), (pattern / abs(pattern).max()).roll(lon=4), rtol=1e-6)
    variance = pfi.plot.variance_explained({"T050": e})
    assert_allclose(curves(variance.axes[0]), [e.variance_fraction.mean("member").cumsum()])
    assert_fits(maps)
    assert_fits(variance)


def test_cross_validation_has_a_panel_for_each_split_with_its_test_period(z, esn):
    skill = pfi.cross_validate(z, esn, ["1991-12", "1992-12"])
    figure = pfi.plot.skill(skill)
    assert titles(figure) == ["Trained until 1991-12", "Trained until 1992-12"]
    assert legend(figure) == ["forecaster", "persistence", "climatology", "replicate", "test period"]
    last = skill.isel(split=1)
    means = [last[f"rmse{name}"].mean("member") for name in ("", "_persistence", "_climatology", "_replicate")]
    assert_allclose(curves(figure.axes[1]), [*last.rmse.values, *means])
    assert [ax.patches[0].get_x() for ax in figure.axes] == [1992, 1993]
    assert_fits(figure)


def test_hold_out_leaves_out_a_member_tested_on_itself(z, esn):
    skill = pfi.hold_out(z, esn)
    figure = pfi.plot.skill(skill)
    assert_allclose(curves(figure.axes[0])[-4], skill.rmse.mean(["train", "test"]))
    assert_fits(figure)


def test_tuning_marks_the_winner_under_each_setting_that_varies(z, esn):
    grid = {"ridge": [50, 0.5, 5], "inputs": [["AOD"], ["AOD", "T050"]], "lags": [1]}
    scores = pfi.tune(z, esn, grid, "1992-12")
    figure, best = pfi.plot.tuning(scores), pfi.best(scores)
    assert [ax.get_xlabel() for ax in figure.axes] == ["ridge", "inputs"]
    every, _, winner = figure.axes[0].lines
    assert_allclose(every.get_ydata(), scores.rmse.mean("member"))
    assert float(figure.axes[0].get_xticklabels()[winner.get_xdata()[0]].get_text()) == best.ridge
    assert_fits(figure)


def test_a_forecast_is_mapped_at_the_time_asked_for(z, esn):
    one = z.isel(member=0)
    forecast = pfi.forecast(pfi.fit(one, esn), one)
    figure = pfi.plot.forecast(forecast, "1992-01")
    assert titles(figure)[0] == "Forecast of T050 for 1992-01"
    for ax, name in zip(panels(figure), ["forecast", "spread"], strict=True):
        assert_allclose(mesh(ax).get_array(), forecast[name].sel(time="1992-01")[0].roll(lon=4))
    assert_fits(figure)
    with pytest.raises(pfi.InputError, match="no time in 2001"):
        pfi.plot.forecast(forecast, "2001")


def test_the_forecast_of_a_series_is_a_line(z, esn):
    means = z.mean(["member", "lat", "lon"], keep_attrs=True)
    forecast = pfi.forecast(pfi.fit(means, esn), means).compute()
    figure = pfi.plot.forecast(forecast)
    assert_allclose(band(figure.axes[0].collections[0])[1], forecast.forecast + forecast.spread)
    assert_fits(figure)
