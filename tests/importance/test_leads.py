"""Several leads in one analysis, against an analysis for each."""

import numpy as np
import pytest
import xarray as xr

import pangeo_fi as pfi
from tests.samples import driven

SHARED = {"target": "y", "inputs": ["a", "b", "y"], "modes": 3}
ESN = pfi.ESN(hidden=12, reservoirs=2, **SHARED)


@pytest.mark.parametrize(
    ("forecaster", "keywords"),
    [
        (ESN, {"regions": 90, "maps": True}),
        (ESN, {"folds": 3, "method": "permute", "repeats": 2, "block": 6}),
        (ESN, {"folds": "member", "input_regions": 90}),
        (pfi.Linear(**SHARED), {"method": "conditional"}),
    ],
)
def test_each_lead_is_as_if_alone(forecaster, keywords):
    z = driven(times=70, members=2)
    together = pfi.stzfi(z, forecaster, surrogates=2, leads=[5, 1, 2], **keywords)
    assert together.lead.values.tolist() == [1, 2, 5]
    assert together.importance.dims == ("member", "lead", "feature", "time")
    assert np.isfinite(together.null_importance).all()
    names = [name for name in together if name.startswith(("importance", "rmse"))]
    for lead in (1, 2, 5):
        alone = pfi.stzfi(z, forecaster.replace(lead=lead), surrogates=2, **keywords).sel(time=together.time)
        xr.testing.assert_allclose(together[names].sel(lead=lead, drop=True), alone[names], atol=1e-12)
        if lead == 1:  # the longer leads share its surrogates, where alone they would draw their own
            np.testing.assert_allclose(together.null_importance.sel(lead=1), alone.null_importance, atol=1e-5)


def test_the_band_holds_at_every_lead_and_only_the_planted_lead_passes():
    z = driven(times=200, members=3)
    z["a"] = z.a.roll(time=-3)
    r = pfi.stzfi(z, ESN.replace(lags=0), block=1, surrogates=19, leads=range(1, 7))
    passed = (r.p_value <= 0.05).mean(["member", "time"])
    assert passed.sel(feature="a", lead=4) > 0.5
    assert (passed.sel(feature="a").drop_sel(lead=4) < 0.09).all()
    assert 0.03 < passed.sel(feature="b").mean() < 0.07


def test_a_pathway_has_leads_too():
    r = pfi.pathway(driven(), ESN, ["y", "a"], surrogates=0, leads=np.arange(1, 3))
    assert r.importance.dims == ("target", "lead", "feature", "time")
    assert r.beats_persistence.dims == ("target", "lead")


@pytest.mark.parametrize(
    ("leads", "message"),
    [([], "at least 1 item"), ([0], "greater than 0"), ([47], "too short"), (range(10**9), "limit")],
)
def test_mistakes_are_named(leads, message):
    with pytest.raises(ValueError, match=message):
        pfi.stzfi(driven(), ESN, leads=leads)
