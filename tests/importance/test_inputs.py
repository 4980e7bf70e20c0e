"""What the inputs may be like: any units, modes and regions of their own, shared trends, holes and absent members."""

import numpy as np
import pytest
import xarray as xr
from sklearn.linear_model import Ridge

import pangeo_fi as pfi
from tests.samples import driven, field

SHARED = {"target": "y", "inputs": ["a", "b", "y"], "modes": 3}
ESN = pfi.ESN(hidden=12, reservoirs=2, **SHARED)
LINEAR = pfi.Linear(ridge=2, **SHARED)


@pytest.mark.parametrize("forecaster", [ESN, LINEAR], ids=["esn", "linear"])
@pytest.mark.parametrize("made", ["here", "elsewhere"])
def test_an_inputs_units_change_nothing(forecaster, made):
    def results(factor):
        z = driven(members=2).assign(a=lambda ds: factor * ds.a)
        for variable in z.values():
            variable.attrs["units"] = "K"
        z = pfi.anomalies(z, standardize=False) if made == "here" else z
        yield pfi.stzfi(z, forecaster, surrogates=2, input_regions=90)[["importance", "null_importance"]]
        yield pfi.cross_validate(z, forecaster, ["1992"]).rmse
        yield pfi.hold_out(z, forecaster).rmse
        yield pfi.forecast(pfi.fit(z.sel(member=1), forecaster), z).forecast

    for usual, scaled in zip(results(1), results(1e-4), strict=True):
        xr.testing.assert_allclose(scaled, usual, atol=1e-6)


def test_an_input_that_is_large_against_its_baseline_keeps_its_size():
    z = driven()
    usual, large = (pfi.anomalies(z.assign(a=size * z.a), baseline=z) for size in (1, 10))
    first, second = (pfi.stzfi(one, ESN, surrogates=0).importance for one in (usual, large))
    assert not np.allclose(first, second, atol=0.01)


@pytest.mark.parametrize("power", [1, 4], ids=["trend", "warming"])
def test_an_idle_input_that_shares_a_trend_seldom_passes_the_band(power):
    rng = np.random.default_rng(power)
    curve = 4 * np.linspace(0, 1, 180)[:, None, None] ** power
    raw = {
        name: field(rng.standard_normal((6, 180, 4, 5)) + curve * rng.uniform(0.5, 1.5, (4, 5)), runs=["member"])
        for name in "by"
    }
    r = pfi.stzfi(pfi.anomalies(xr.Dataset(raw)), ESN.replace(inputs=["b", "y"]), surrogates=19)
    assert 0.02 < (r.p_value.sel(feature="b") <= 0.05).mean() <= 0.08


def test_each_variable_has_its_own_modes():
    z = driven()
    r = pfi.stzfi(z, ESN.replace(modes={"a": 1, "y": 2}), surrogates=0, by="mode")
    assert r.modes.values.tolist() == [1, 20, 2]
    assert r.sizes["feature"] == 23
    eofs = pfi.eofs(z.a, 1, center=False)
    only_first = z.assign(a=(eofs.scores * eofs.patterns / np.sqrt(eofs.weights)).sum("mode").drop_attrs(deep=False))
    few = LINEAR.replace(modes={"a": 1})
    xr.testing.assert_allclose(
        pfi.stzfi(z, few, surrogates=0).importance, pfi.stzfi(only_first, few, surrogates=0).importance
    )
    with pytest.raises(pfi.InputError, match=r"`modes` 'yy'\. Did you mean 'y'"):
        pfi.stzfi(z, ESN.replace(modes={"yy": 1}))


def test_input_regions_split_only_the_inputs_that_they_reach():
    z = driven()
    boxes = {"north": {"lat": [0, 90]}, "south": {"lat": [-90, 0]}}
    northern = z.b.sel(lat=slice(0, 90)).rename(lat="lat_b")
    northern.lat_b.attrs["units"] = "degrees_north"
    z = z.assign(b=northern)

    def importance(regions):
        return pfi.stzfi(z, ESN, surrogates=0, input_regions=regions).importance

    both = importance(boxes)
    assert both.feature.values.tolist() == ["a in north", "a in south", "b in north", "y in north", "y in south"]
    assert importance({"south": boxes["south"]}).feature.values.tolist() == ["a in south", "b", "y in south"]
    by_input = importance({"a": boxes})
    assert by_input.feature.values.tolist() == ["a in north", "a in south", "b", "y"]
    np.testing.assert_allclose(by_input[:3], both[:3], atol=1e-12)
    with pytest.raises(pfi.InputError, match="'pole' is empty"):
        importance(boxes | {"pole": {"lat": [89, 90]}})


@pytest.mark.parametrize("forecaster", [ESN, pfi.Regressor(estimator=Ridge(), **SHARED)], ids=["esn", "regressor"])
@pytest.mark.slow
def test_an_absent_member_is_nan_and_leaves_the_others_as_they_are(forecaster):
    full = xr.concat([driven(members=3), driven(members=3, seed=1)], "source_id").assign_coords(source_id=["A", "B"])
    z = full.where((full.source_id == "A") | (full.member != 1)).transpose(*full.a.dims)
    for analyse in (
        lambda z: pfi.stzfi(z, forecaster, surrogates=2, maps=True)[["importance", "p_value", "importance_map"]],
        lambda z: pfi.stzfi(z, forecaster, surrogates=0, folds="member")[["importance"]],
        lambda z: pfi.cross_validate(z, forecaster, ["1992"])[["rmse", "rmse_replicate"]],
        lambda z: pfi.hold_out(z, forecaster)[["rmse_persistence"]].rename(test="member"),
        lambda z: pfi.tune(z, forecaster, {"lags": [0, 1]}, "1992")[["rmse"]],
        lambda z: pfi.forecast(pfi.fit(z, forecaster), z)[["forecast"]],
    ):
        found = analyse(z).sel(source_id="B", drop=True).compute()
        assert found.sel(member=1).isnull().to_dataarray().all()
        xr.testing.assert_allclose(found.sel(member=[2, 3]), analyse(z.sel(source_id="B", member=[2, 3], drop=True)))


def test_holes_are_told_and_a_time_that_lacks_most_of_its_area_is_a_gap():
    z = driven(times=60)
    z.b[7, :, 0] = np.nan
    r = pfi.stzfi(z, ESN, surrogates=0)
    assert r.times_with_holes.values.tolist() == [0, 1, 0]
    np.testing.assert_allclose(r.least_coverage, [1, 0.8, 1])
    z.b[7, :, :4] = np.nan
    with pytest.raises(pfi.InputError, match="gap in b: most of its usual area is missing at 1990-08"):
        pfi.stzfi(z, ESN)


def test_a_forecaster_that_loses_to_persistence_says_so():
    z = driven(times=60, members=2)
    walk = pfi.anomalies(z.assign(y=z.b.cumsum("time")), by=None)
    for analyse in (
        lambda z: pfi.stzfi(z, ESN, surrogates=0),
        lambda z: pfi.pathway(z, ESN, ["y"], surrogates=0),
        lambda z: pfi.cross_validate(z, ESN, ["1992"]),
        lambda z: pfi.hold_out(z, ESN),
        lambda z: pfi.tune(z, ESN, {"ridge": [1, 5]}, "1992"),
    ):
        good, bad = analyse(z), analyse(walk)
        assert good.beats_persistence.all()
        assert "caution" not in good.attrs
        assert not bad.beats_persistence.any()
        assert "does not beat persistence in 2 of 2 cases" in bad.caution
