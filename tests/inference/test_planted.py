"""False claims and power over many seeds. The bounds are the level and two standard errors of so many trials."""

import numpy as np
import pytest

import pangeo_fi as pfi
from tests import planted

SMALL = {"reservoirs": 1}


def claims(world, seeds, **options):
    results = (planted.analysed(world, seed, options, SMALL, surrogates=19) for seed in range(seeds))
    return np.mean([not pfi.statements(pfi.findings(result))[0].startswith("No finding") for result in results])


@pytest.mark.parametrize(
    ("world", "options"),
    [
        (planted.scattered, {"members": 2, "months": 50}),
        (planted.nothing, {"memory": 0.9}),
        (planted.eruption, {"effect": 0}),
    ],
    ids=["a white ensemble", "red noise", "an eruption with no effect"],
)
def test_with_nothing_planted_one_summary_in_twenty_claims_a_finding(world, options):
    assert claims(world, 60, **options) <= 0.05 + 2 * np.sqrt(0.05 * 0.95 / 60)


def test_a_planted_eruption_is_found_nine_times_in_ten():
    assert claims(planted.eruption, 30) >= 0.9


def test_months_before_an_effect_switches_on_are_seldom_named():
    results = [planted.analysed(planted.switch, seed, network=SMALL) for seed in range(30)]
    named = np.array([pfi.findings(result).significant.sel(feature="cause") for result in results])
    false = named[:, : planted.SWITCH - planted.MONTHS].sum(1) / np.maximum(named.sum(1), 1)
    assert named.any(1).mean() > 0.5
    assert false.mean() <= 0.05 + 2 * false.std() / np.sqrt(len(false))


def test_conditional_importance_leaves_a_bystander_next_to_nothing():
    fields = planted.fields(planted.bystander, 0)
    assert np.corrcoef(fields.cause.values.ravel(), fields.bystander.values.ravel())[0, 1] == pytest.approx(
        0.9, abs=0.03
    )

    def share(method):
        network = {"hidden": 50, "reservoirs": 10}
        each = [planted.analysed(planted.bystander, s, network=network, method=method, surrogates=0) for s in range(10)]
        cause, bystander, _ = np.mean([result.importance.mean(["member", "time"]) for result in each], 0)
        return bystander / cause

    assert share("conditional") <= 0.05
    assert share("zero") > 0.2
