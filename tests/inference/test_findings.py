"""What `findings` makes of runs, counterfactuals and other results, and what `statements` then says."""

import numpy as np
import pytest
import xarray as xr

import pangeo_fi as pfi
from tests.samples import driven

ESN = pfi.ESN(inputs=["AOD", "T050"], hidden=30, reservoirs=3)


@pytest.fixture(scope="module")
def pair():
    """An eruption in 1991-06, and its counterfactual."""
    forced, calm = (pfi.simulate_e3sm(4, grid=(6, 12), eruption_size=size)[["AOD", "T050"]].load() for size in (1, 0))
    return [pfi.stzfi(pfi.anomalies(fields, calm), ESN, surrogates=9) for fields in (forced, calm)]


def named(found, feature="AOD"):
    return found.time[found.significant.sel(feature=feature)].dt.strftime("%Y-%m").values.tolist()


def test_the_pinatubo_months_are_named(data):
    z = pfi.anomalies(pfi.open_fields(data / "merra2" / "merra2_1986_1995.nc"))
    found = pfi.findings(pfi.stzfi(z, pfi.ESN()))
    months = named(found, "TOTEXTTAU")
    assert {"1991-08", "1991-09", "1991-10"} <= set(months)
    assert all("1991-07" <= month <= "1993-12" for month in months)
    assert pfi.statements(found)[0].startswith("TOTEXTTAU informs T050 from 1991-0")


def test_an_eruption_stands_out_from_its_counterfactual(pair):
    forced, calm = pair
    found = pfi.findings(forced, calm)
    assert {"1991-09", "1991-12", "1992-06"} <= set(named(found))
    assert all("1991-07" <= month < "1995" for month in named(found))
    xr.testing.assert_allclose(found.difference, (forced.importance - calm.importance).mean("member"))
    assert "AOD informs T050, more than in the counterfactual, from 1991-0" in pfi.statements(found)[0]
    assert not pfi.findings(calm).informative.sel(feature="AOD")


def test_what_matters_as_much_in_the_counterfactual_has_no_significant_time(pair):
    forced, _ = pair
    found = pfi.findings(forced.isel(member=[0, 1]), forced.isel(member=[2, 3]))
    assert not found.significant.any()
    assert pfi.statements(found)[0].startswith(
        "AOD informs T050, but at no time clearly more than in the counterfactual"
    )


def test_members_are_paired_by_label(pair):
    forced, calm = pair
    xr.testing.assert_identical(pfi.findings(forced, calm.isel(member=[2, 0, 3, 1])), pfi.findings(forced, calm))
    strangers = pfi.findings(forced, calm.assign_coords(member=[5, 6, 7, 8]))
    assert not strangers.p_paired.equals(pfi.findings(forced, calm).p_paired)
    assert "1991-12" in named(strangers)


def test_a_counterfactual_may_be_one_run_or_cover_other_times(pair):
    forced, calm = pair
    one = calm.isel(member=0, drop=True)
    assert "1991-12" in named(pfi.findings(forced, one))
    assert min(named(pfi.findings(forced, calm.sel(time=slice("1992", None))))) == "1992-01"
    alone = pfi.findings(forced.isel(member=0), one)
    assert named(alone) == named(pfi.findings(forced.isel(member=0))) != []
    assert "more than in the counterfactual" not in " ".join(pfi.statements(alone))
    assert any(line.startswith("The counterfactual was not tested") for line in pfi.statements(alone))


def test_runs_of_other_sizes_or_models_are_not_members(pair):
    forced, calm = pair
    sizes = pfi.findings(xr.concat([calm, forced], "size").assign_coords(size=[0, 1]))
    assert sizes.informative.sel(feature="AOD").values.tolist() == [False, True]
    assert sizes.members.values.tolist() == [4, 4]
    assert {tuple(e["run"].items()) for e in pfi.episodes(sizes) if e["feature"] == "AOD"} == {(("size", 1),)}

    ragged = xr.concat([forced.isel(member=[0, 1, 2]), calm.isel(member=[0, 1])], "member").drop_vars("member")
    ragged = ragged.rename(member="run").assign_coords(
        member_id=("run", list("abcab")), source_id=("run", list("XXXYY"))
    )
    models = pfi.findings(ragged.isel(run=[0, 3, 1, 4, 2]))
    assert (models.source_id.values.tolist(), models.members.values.tolist()) == (["X", "Y"], [3, 2])
    np.testing.assert_allclose(models.importance[0], forced.importance[:3].mean("member"))
    assert pfi.statements(models)[0].startswith("source_id X: AOD informs T050")
    assert (pfi.findings(ragged, ragged.isel(run=slice(None, None, -1))).difference == 0).all()


def test_members_under_another_name(pair):
    renamed = pair[0].rename(member="start")
    assert pfi.findings(renamed).sizes["start"] == 4
    xr.testing.assert_identical(pfi.findings(renamed, members="start"), pfi.findings(pair[0]))


def test_results_alongside_share_the_level(pair):
    each = [pair[1].isel(member=at) for at in range(4)]
    shared = np.array([pfi.findings(one, alongside=each).p_overall for one in each])
    np.testing.assert_array_equal(shared, pfi.findings(pair[1].rename(member="model")).p_overall)
    assert (shared > np.array([pfi.findings(one).p_overall for one in each])).any()


def test_episodes_are_the_stretches_of_significant_times(pair):
    found = pfi.findings(pair[0]).sel(feature=["AOD"]).isel(time=slice(8))
    found["significant"][:], found["importance"][:] = [1, 0, 0, 1, 1, 1, 0, 1], [1, 9, 9, 2, 5, 3, 9, 4]
    stretches = [(e["start"], e["end"], e["peak"], e["times"], e["importance"]) for e in pfi.episodes(found)]
    assert stretches == [
        ("1991-08", "1991-10", "1991-09", 3, 5),
        ("1991-12", "1991-12", "1991-12", 1, 4),
        ("1991-05", "1991-05", "1991-05", 1, 1),
    ]
    assert pfi.statements(found)[0].startswith(
        "AOD informs T050 in 1991-05, from 1991-08 to 1991-10 and in 1991-12, with a peak importance of 5 in 1991-09."
    )


@pytest.mark.parametrize("how", [{}, {"by": "mode"}, {"groups": {"g": ["y", "b"]}}])
def test_the_targets_own_past_is_no_finding(how):
    z = driven(times=96, members=2)
    slow = pfi.anomalies(z.assign(y=z.a.rolling(time=4, min_periods=1).mean()), by=None)
    lines = pfi.statements(pfi.findings(pfi.stzfi(slow, ESN.replace(target="y", inputs=["b", "y"], modes=2), **how)))
    assert lines[0].startswith("No finding: no other input")
    assert lines[1].startswith("y has memory")


def test_a_result_of_an_earlier_release_must_be_run_again(pair):
    old = pair[0].drop_vars([name for name in pair[0] if name.startswith("link_")])
    with pytest.raises(pfi.InputError, match="Run `stzfi` again"):
        pfi.findings(old)


def test_a_record_that_is_too_short_tests_nothing():
    found = pfi.findings(pfi.stzfi(driven(times=30), ESN.replace(target="y", inputs=["a", "b"], modes=2), surrogates=0))
    assert not found.informative.any()
    assert pfi.statements(found)[0].startswith("Nothing was tested")


def test_an_input_that_never_changes_is_not_found():
    z = driven()
    found = pfi.findings(pfi.stzfi(z.assign(b=0 * z.b), ESN.replace(target="y", inputs=["a", "b"], modes=2)))
    assert found.informative.values.tolist() == [True, False]


def test_findings_say_the_same_from_a_file(pair, tmp_path):
    found = pfi.findings(*pair)
    found.to_netcdf(tmp_path / "found.nc")
    assert pfi.statements(xr.load_dataset(tmp_path / "found.nc")) == pfi.statements(found)


def test_mistakes_are_named(pair):
    forced, calm = pair
    for arguments, keywords, message in [
        ([forced.importance], {}, "whole Dataset"),
        ([forced.sel(feature="AOD")], {}, "no 'feature' dimension"),
        ([forced], {"level": 5}, "between 0.005 and 1"),
        ([forced], {"members": "membr"}, "Did you mean 'member'"),
        ([forced, calm.sel(feature=["T050"])], {}, "no feature of the counterfactual 'AOD'"),
        ([forced, calm.assign_attrs(target="T2M")], {}, "another target"),
        ([forced, calm.rename(member="model")], {}, "No one counterfactual"),
    ]:
        with pytest.raises(pfi.InputError, match=message):
            pfi.findings(*arguments, **keywords)
    with pytest.raises(pfi.InputError, match="what `findings` returned"):
        pfi.statements(forced)
