"""When, where, at what lead and by how much a link is found to act, and the words for what is no link."""

import numpy as np
import pytest
import xarray as xr

import pangeo_fi as pfi
from pangeo_fi.inference.link import copies
from tests.inference import worlds
from tests.inference.worlds import Weather, found_in, result_of

HEMISPHERES = {"south": {"lat": [-90, 0]}, "north": {"lat": [0, 90]}}


def northern(seed=0, **makings):
    weather = Weather(seed, **makings)
    x, north = weather.red(), np.repeat(worlds.LAT > 0, len(worlds.LON))
    return weather.dataset({"X": x, "Y": weather.red(push=-weather.spread(weather.index(x), north))})


def test_a_link_is_placed_and_a_selected_region_gets_its_own_verdict():
    result = result_of(northern(), regions=HEMISPHERES)
    found = pfi.findings(result).sel(feature="X")
    assert found.significant_by_region.values.tolist() == [False, True]
    assert found.significant_by_lat.values.tolist() == (worlds.LAT > 0).tolist()
    assert found.sign == -1
    for region, truth in [("south", False), (["south"], False), ("north", True)]:
        there = pfi.findings(result.sel(region=region)).sel(feature=["X"])
        assert there.informative.item() == truth
        assert there.significant.any() <= truth
    assert pfi.statements(there)[0].startswith("X informs Y in north")


def test_a_link_is_dated_and_a_selected_period_gets_its_own_verdict():
    weather = Weather(1)
    fields = weather.dataset(worlds.coupled(weather, size=2, when=weather.time >= 160))
    result = result_of(fields)
    named = pfi.findings(result).significant.sel(feature="X")
    assert named[-80:].sum() > 30
    assert not named[:-83].any()
    assert not pfi.findings(result.isel(time=slice(120))).informative.sel(feature="X")
    assert pfi.findings(result.isel(time=slice(120, None))).informative.sel(feature="X")


def test_a_winter_link_names_winter_alone():
    weather = Weather(2, 480)
    winter = np.isin(weather.time % 12, (11, 0, 1))
    found = found_in(weather.dataset(worlds.coupled(weather, size=1.5, when=winter))).sel(feature="X")
    assert found.season[found.significant_by_season].values.tolist() == ["DJF"]
    assert found.gain_by_season.idxmax() == "DJF"
    assert set(found.time.dt.season[found.significant].values) <= {"DJF"}


def test_gain_is_the_variance_that_only_the_input_explains_and_falls_with_lead():
    weather = Weather(3, 2400, series=True)
    x = weather.red(0.6)
    y = 0.8 * np.roll(x, 1, 0) + 0.6 * weather.shocks()
    fields = weather.dataset({"X": x, "N": weather.red(), "Y": y})
    found = found_in(fields, leads=[1, 2, 12])

    def unexplained(*columns):
        return np.linalg.lstsq(np.hstack(columns), y[2:])[1].item() / np.square(y).sum()

    want = unexplained(y[1:-1], y[:-2]) - unexplained(y[1:-1], y[:-2], x[1:-1])
    gain = found.gain.sel(feature="X").values
    assert gain[0] == pytest.approx(want, rel=0.1)
    assert gain[0] > gain[1] > gain[2] == 0
    assert (found.gain.sel(feature="N") == 0).all()
    assert pfi.statements(found)[0].startswith("X informs Y at leads 1 and 2, and most at lead 1,")


def test_a_shared_trend_is_reported_and_is_no_link():
    weather = Weather(4)
    lines = pfi.statements(found_in(weather.dataset(worlds.sharing(weather, 3 * weather.elapsed**2))))
    assert lines[0].startswith("No finding")
    assert lines[1] == "X and Y share a trend. These data cannot attribute it."
    assert not found_in(weather.dataset(worlds.independent(weather, 0.9))).shared_trend.any()


def test_one_event_that_passes_only_when_moved_coincides():
    weather = Weather(5)
    fields = worlds.volcanoes(weather, size=4)
    result = result_of(weather.dataset(fields))
    result["link_strength"][..., 0] = 0
    found = pfi.findings(result).sel(feature=["X"])
    assert (found.coincides.item(), found.informative.item(), found.significant.any()) == (True, False, False)
    assert found.coincident[0, fields["X"].mean(1).argmax() + 1 - weather.count]
    lines = pfi.statements(found)
    assert "coincides with a departure of Y" in lines[1]
    assert "informs" not in " ".join(lines)


def test_the_verdict_needs_neither_the_target_among_the_inputs_nor_any_units():
    fields = northern(count=120)
    usual = found_in(fields).sel(feature=["X"])
    other = found_in(fields.assign(X=1e6 * fields.X), inputs=["X"])
    xr.testing.assert_allclose(other[["p_overall", "gain"]], usual[["p_overall", "gain"]], atol=1e-3)


def test_a_copy_of_the_target_tells_nothing_new():
    weather = Weather(6)
    for y in (weather.red(0.9) for _ in range(3)):
        assert not found_in(weather.dataset({"X": 2 * y, "Y": y})).informative.sel(feature="X")


def test_copies_follow_the_autoregression_across_batches(monkeypatch):
    monkeypatch.setattr(copies, "_BATCH_VALUES", 1)
    rng = np.random.default_rng(0)
    memory = np.pad([[0.5, 0.3]], ((0, 0), (0, 10)))
    model = copies.Autoregression(memory, np.zeros((70, 1)), rng.standard_normal((70, 1)))
    drawn = np.concatenate(list(copies.copies(model.shocks, model, seed=0)))[1:, 0]
    assert len(np.unique(drawn, axis=0)) == copies.DRAWS
    padded = np.pad(drawn, ((0, 0), (2, 0)))
    shocks = drawn - 0.5 * padded[:, 1:-1] - 0.3 * padded[:, :-2]
    np.testing.assert_allclose(np.sort(abs(shocks)) - np.sort(abs(model.shocks[:, 0])), 0, atol=1e-5)
