"""False claims and power over many seeded, simulated worlds, through the public functions."""

import numpy as np
import pytest
from scipy import stats

import pangeo_fi as pfi
from tests.inference import worlds
from tests.inference.worlds import found_in

pytestmark = pytest.mark.slow


def claims(name, seed):
    return bool(found_in(worlds.study(name, seed)).informative.sel(feature="X"))


def assert_within_level(claimed):
    assert stats.binomtest(sum(claimed), len(claimed), 0.05, "greater").pvalue > 0.01


def test_idle_inputs_pass_no_more_than_once_in_twenty():
    assert_within_level([claims(name, seed) for name in worlds.NULL for seed in range(4)])


def test_planted_links_are_found():
    assert np.mean([claims(name, seed) for name in ("dipole", "a century of eruptions") for seed in range(8)]) >= 0.75


def test_members_that_share_their_input_and_a_forced_response_are_no_more_evidence_than_one():
    def claimed(seed):
        weather = worlds.Weather(seed, 120, series=True)
        forced = weather.red(0.8)
        fields = {"X": weather.red(0.8), "Y": np.stack([forced + 0.3 * weather.red() for _ in range(6)])}
        return bool(found_in(weather.dataset(fields)).informative.sel(feature="X"))

    assert_within_level([claimed(seed) for seed in range(15)])


def test_idle_inputs_and_leads_share_one_level():
    def claimed(seed):
        weather = worlds.Weather(seed, 120, series=True)
        found = found_in(weather.dataset({name: weather.red() for name in "ABCY"}), leads=[1, 3, 6])
        return bool(found.informative.drop_sel(feature="Y").any())

    assert_within_level([claimed(seed) for seed in range(15)])


def test_volcanoes_are_found_in_most_cmip6_models_which_stay_apart(data):
    tas = pfi.open_fields(data / "cmip6-regions" / "tas_annual_ar6_regions.nc").load()
    tas = tas.sel(experiment_id="historical", time=slice("1850", "2011")).dropna("source_id")
    monthly = np.loadtxt(data / "forcing" / "tau.line_2012.12.txt", skiprows=4)[: 12 * tas.sizes["time"], 1]
    z = pfi.anomalies(tas.assign(AOD=("time", monthly.reshape(-1, 12).mean(1))))
    found = pfi.findings(pfi.stzfi(z, pfi.Linear(target="tas", inputs=["AOD", "tas"]), surrogates=0))
    counts = pfi.agreement(found).sel(feature="AOD")
    assert (counts.models, counts.positive) == (20, 0)
    assert counts.informative >= 15
    assert pfi.statements(found)[0].startswith(f"AOD informs tas in {counts.informative.item()} of 20 models.")
