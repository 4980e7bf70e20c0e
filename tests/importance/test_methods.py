"""Each method against its own direct transcription: a full replay for every block."""

import itertools

import numpy as np
import pytest
from sklearn.linear_model import Ridge

import pangeo_fi as pfi
from pangeo_fi.forecasters.states import States
from pangeo_fi.importance import methods
from pangeo_fi.importance.null_band import surrogates
from tests import direct
from tests.samples import area, driven, flat, reservoirs

ESN = pfi.ESN(target="y", inputs=["a", "b", "y"], modes=3, lags=2, eof_weights=None)
GIVEN = reservoirs(1 + 9 * 3)
Z = driven(times=40)
WEIGHTS = area(Z.y)
X, COLUMNS, Y, LOADINGS = direct.scores_of({name: flat(Z[name]) for name in ESN.inputs}, {"y": flat(Z.y)}, 3)


def network(x=X, **keywords):
    return direct.Network(x, Y, GIVEN.U.values, GIVEN.W.values, lags=2, **keywords)


def effect(replacement, net=None, x=X, target=None):
    rest = (flat(Z.y) if target is None else target, LOADINGS, WEIGHTS, 4)
    return direct.replaced_rmse(net or network(), x, replacement, *rest) - direct.plain_rmse(net or network(), x, *rest)


def swapped(columns, values):
    result = X.copy()
    result[: len(values), columns] = values
    return result


def stzfi(z=Z, surrogates=0, **keywords):
    return pfi.stzfi(z, ESN, surrogates=surrogates, reservoir=GIVEN, **keywords)


def test_permute_takes_each_block_from_another_time():
    a, net, want = COLUMNS["a"], network(), np.zeros(36)
    for repeat in range(2):
        shifts = methods.shifts(39, 4, 0, repeat)
        assert 4 <= shifts.min() < shifts.max() <= 35
        want += [effect(swapped(a, np.roll(X[:-1, a], shifts[end], 0)), net)[end - 3] for end in range(3, 39)]
    np.testing.assert_allclose(stzfi(method="permute", repeats=2).importance[0], want / 2, atol=1e-10)


def test_shuffle_reorders_the_scores_of_each_time():
    b = COLUMNS["b"]
    draws = [methods.shuffled(X[:-1, b], 0, repeat) for repeat in range(2)]
    np.testing.assert_array_equal(np.sort(draws[0]), np.sort(X[:-1, b]))
    want = np.mean([effect(swapped(b, draw)) for draw in draws], 0)
    np.testing.assert_allclose(stzfi(method="shuffle", repeats=2).importance[1], want, atol=1e-10)


def test_conditional_puts_in_what_the_others_predict():
    a = COLUMNS["a"]
    others, values = np.delete(X[:-1], a, 1), X[:-1, a]
    tries = np.array(
        [
            [
                Ridge(alpha).fit(np.delete(others, t, 0), np.delete(values, t, 0)).predict(others[[t]])[0]
                for t in range(39)
            ]
            for alpha in np.linalg.norm(others - others.mean(0), 2) ** 2 * np.logspace(-8, 2, 11)
        ]
    )
    best = ((tries - values) ** 2).sum(1).argmin(0)
    want = effect(swapped(a, tries[best, :, range(3)].T))
    np.testing.assert_allclose(stzfi(method="conditional").importance[0], want, atol=1e-9)


def test_shapley_values_average_over_orders_and_sum_to_the_joint_effect():
    value = {
        frozenset(group): effect(direct.zeroed(X, [c for name in group for c in COLUMNS[name]]))
        for size in range(4)
        for group in itertools.combinations(ESN.inputs, size)
    }
    before = [
        {name: frozenset(order[: order.index(name)]) for name in order} for order in itertools.permutations(ESN.inputs)
    ]
    want = [np.mean([value[b[name] | {name}] - value[b[name]] for b in before], 0) for name in ESN.inputs]
    found = stzfi(method="shapley").importance
    np.testing.assert_allclose(found, want, atol=1e-10)
    np.testing.assert_allclose(found.sum("feature"), stzfi(groups={"all": ESN.inputs}).importance[0], atol=1e-10)


def test_groups_modes_and_regions_of_an_input():
    grouped = stzfi(groups={"ay": ["y", "a"]}).importance
    assert grouped.feature.values.tolist() == ["ay", "b"]
    np.testing.assert_allclose(grouped[0], effect(direct.zeroed(X, [*COLUMNS["a"], *COLUMNS["y"]])), atol=1e-10)
    by_mode = stzfi(by="mode").importance.sel(feature="b mode 2")
    np.testing.assert_allclose(by_mode, effect(direct.zeroed(X, COLUMNS["b"][1])), atol=1e-10)
    south_only = flat(Z.a.where(Z.lat < 0, 0)) @ direct.eofs(flat(Z.a), 3)[1].T / np.sqrt(20)
    by_region = stzfi(by="region", input_regions={"north": {"lat": [0, 90]}}).importance
    np.testing.assert_allclose(
        by_region.sel(feature="a in north"), effect(swapped(COLUMNS["a"], south_only)), atol=1e-10
    )


def test_folds_score_times_that_the_readout_never_saw():
    rows, want = np.arange(37), []
    for part in np.array_split(rows, 3):
        net = network(rows=(rows < part[0] - 2) | (rows > part[-1] + 2))
        want.append(effect(direct.zeroed(X, COLUMNS["a"]), net)[part[part > 0] - 1])
    np.testing.assert_allclose(stzfi(folds=3, gap=2).importance[0], np.concatenate(want), atol=1e-10)


def test_a_member_is_scored_with_the_next_members_eofs_and_network():
    z = driven(times=40, members=2)  # whose first member is not Z
    for name in z:
        z[name][1] = Z[name]
    x = np.hstack([flat(z[name][0]) @ direct.eofs(flat(Z[name]), 3)[1].T / np.sqrt(20) for name in ESN.inputs])
    want = effect(direct.zeroed(x, COLUMNS["a"]), x=x, target=flat(z.y[0]))
    np.testing.assert_allclose(stzfi(z, folds="member").importance[0, 0], want, atol=1e-10)


def test_the_null_is_the_whole_analysis_again_on_a_surrogate():
    b, x = COLUMNS["b"], X.copy()
    x[:-1, b] = surrogates(X[:-1, b], [[0, 2, 4, b[0]]], cycle=12)[:, 0]
    r = stzfi(surrogates=3).sel(feature="b")
    np.testing.assert_allclose(r.null_importance[2], effect(direct.zeroed(x, b), network(x), x), atol=2e-6)
    np.testing.assert_array_equal(r.p_value, (1 + (r.null_importance >= r.importance).sum("surrogate")) / 4)


@pytest.mark.parametrize(
    ("keywords", "replays"),
    [
        ({}, 3),
        ({"method": "conditional"}, 3),
        ({"method": "permute", "repeats": 5}, 15),
        ({"method": "shapley"}, 7),
        ({"by": "mode"}, 9),
        ({"input_regions": 90}, 6),
        ({"folds": 3}, 3),
        ({"folds": "member"}, 3),
    ],
)
def test_each_method_has_a_null_band_and_makes_no_more_replays_than_it_needs(monkeypatch, keywords, replays):
    made, replay = [], States.changed

    def counted(*args):
        states = replay(*args)
        made.append(states[0, ..., 0].size)
        return states

    monkeypatch.setattr(States, "changed", counted)
    r = stzfi(driven(times=40, members=2), surrogates=19, regions=90, **keywords)
    assert np.isfinite(r.null_upper).all()
    assert sum(made) / r.sizes["time"] == 2 * replays * (1 + 19 * (3 if keywords.get("method") == "shapley" else 1))


def test_mistakes_are_named():
    for keywords, message in [
        ({"method": "shapley", "by": "mode"}, "at most 8 features, and there are 9"),
        ({"method": "shapley", "groups": {"p": ["a", "b"], "q": ["b"]}}, "do not overlap"),
        ({"groups": {"g": ["a", "bb"]}}, "no input 'bb'"),
        ({"groups": {"a": ["b"]}}, "a name that no input"),
        ({"by": "region"}, "go together"),
        ({"folds": 2, "gap": 30}, "cannot make 2 folds"),
        ({"folds": "member"}, "two or more members"),
    ]:
        with pytest.raises(ValueError, match=message):
            stzfi(**keywords)


def test_held_out_times_are_forecast_by_readouts_that_never_saw_them():
    np.testing.assert_allclose(stzfi().rmse_held_out, stzfi(folds=5, gap=3).rmse, atol=1e-12)


@pytest.mark.parametrize("method", ["zero", "permute", "shuffle", "conditional", "shapley"])
def test_linear_and_the_same_regression_from_scikit_learn_agree(method):
    shared = {"target": "y", "inputs": ["a", "b", "y"], "modes": 3}
    ours, theirs = (
        pfi.stzfi(Z, forecaster, surrogates=2, method=method, repeats=2, input_regions={"a": 90})
        for forecaster in (pfi.Linear(ridge=4, **shared), pfi.Regressor(estimator=Ridge(4), **shared))
    )
    np.testing.assert_allclose(ours.importance, theirs.importance, atol=1e-10)
    np.testing.assert_allclose(ours.null_importance, theirs.null_importance, atol=1e-5)
