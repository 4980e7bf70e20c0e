"""Each entry of a study gives what the same calls give in a script."""

import json

import numpy as np
import pytest
import xarray as xr
from sklearn.linear_model import Ridge

import pangeo_fi as pfi
from pangeo_fi.features import reductions
from pangeo_fi.study.report.summary import summary
from pangeo_fi.study.store.groups import dataset
from tests.study.studies import ENTRY, ESN, MEMBERS, NETWORK, assert_same, run, simulated, write, write_run, write_runs

pytestmark = pytest.mark.slow

OPTIONS = 'months = 48, grid = [4, 6], start = "1990-01"'
ENSEMBLE = f"""
[data]
simulate = "e3sm"
options = {{ members = 2, {OPTIONS} }}
[counterfactual]
simulate = "e3sm"
options = {{ members = 2, eruption_size = 0, {OPTIONS} }}
"""
ONE_RUN = f'[data]\nsimulate = "e3sm"\noptions = {{ members = "none", {OPTIONS} }}\n'
FIELDS, CALM = simulated(), simulated(eruption_size=0)


@pytest.fixture(scope="module")
def paper(tmp_path_factory):
    entries = f"""
[[importance]]
name = "winner"
tuned = "finer"
surrogates = 0
lead = 2
[[tune]]
name = "search"
train_until = 1992
grid = {{ ridge = [1e-6, 5], modes = [1, 2] }}
{NETWORK}
[[tune]]
name = "finer"
tuned = "search"
train_until = 1992
grid = {{ hidden = [4, 6], eof_weights = ["none"] }}
[[cross_validate]]
name = "skill"
train_until = ["1991-12", 1992-12-31]
{NETWORK}
[[hold_out]]
name = "members"
{NETWORK}
[[pathway]]
name = "chain"
inputs = ["AOD", "LWTUP", "T050"]
targets = ["LWTUP", "T050"]
surrogates = 19
hidden = 8
[[forecast]]
name = "other"
train = {{ member = 1 }}
on = {{ member = [2] }}
{NETWORK}
"""
    return run(write(tmp_path_factory.mktemp("paper"), ENSEMBLE, ENTRY, entries))


def test_the_counterfactual_is_the_baseline_and_is_analysed_too(paper):
    forced, calm = (pfi.stzfi(pfi.anomalies(ds, CALM), ESN, surrogates=3) for ds in (FIELDS, CALM))
    assert_same(paper["importance/a"], forced)
    assert_same(paper["importance/a/counterfactual"], calm)


def test_all_analyses_share_one_level_of_significance(tmp_path):
    entries = [
        ENTRY.replace("= 3\ntarget", "= 19\ntarget").replace('"a"', f'"s{seed}"') + f"seed = {seed}" for seed in (0, 1)
    ]
    entries[1] = entries[1].replace('"AOD", ', '"AOD", "LWTUP", "SWGDNCLR", "T2M", ')
    entries[0] = entries[0].replace('"AOD", ', '"SWGDNCLR", ')  # idle, so that only the others can raise its p-value
    alone = run(write(tmp_path, ENSEMBLE, "[findings]\nlevel = 0.2", entries[0]))["importance/s0/findings"]
    tree = run(write(tmp_path, ENSEMBLE, "[findings]\nlevel = 0.2", *entries))
    results, calm = [dataset(tree[f"importance/s{n}"]) for n in (0, 1)], dataset(tree["importance/s0/counterfactual"])
    assert_same(alone, pfi.findings(results[0], calm, 0.2))
    assert_same(tree["importance/s0/findings"], pfi.findings(results[0], calm, 0.2, alongside=results))
    assert (tree["importance/s0/findings/p_overall"] > alone["p_overall"]).any()


def test_a_pathway_takes_each_variable_as_the_target(paper):
    esn = pfi.ESN(target="AOD", inputs=["AOD", "LWTUP", "T050"], hidden=8)
    assert_same(paper["pathway/chain"], pfi.pathway(pfi.anomalies(FIELDS, CALM), esn, ["LWTUP", "T050"], surrogates=19))
    assert sum(line.startswith("RMSE for") for line in summary(paper)["pathway/chain"]) == 2


def test_searches_see_no_test_times_and_hand_on_their_winners(paper):
    baseline = {"baseline": CALM}
    first = pfi.tune(FIELDS, ESN, {"ridge": [1e-6, 5], "modes": [1, 2]}, "1992", anomalies=baseline)
    second = pfi.tune(FIELDS, pfi.best(first), {"hidden": [4, 6], "eof_weights": [None]}, "1992", anomalies=baseline)
    assert_same(paper["tune/search"], first)
    assert_same(paper["tune/finer"], second)
    assert pfi.best(dataset(paper["tune/finer"])) == pfi.best(second)
    winner = pfi.stzfi(pfi.anomalies(FIELDS, CALM), pfi.best(second).replace(lead=2), surrogates=0)
    assert_same(paper["importance/winner"], winner)
    assert paper["importance/winner/findings/p_overall"].notnull().any()  # the test needs no surrogates


def test_skill_on_later_times_and_other_members(paper):
    dates = ["1991-12", "1992-12"]
    assert_same(paper["cross_validate/skill"], pfi.cross_validate(FIELDS, ESN, dates, anomalies={"baseline": CALM}))
    assert_same(paper["hold_out/members"], pfi.hold_out(pfi.anomalies(FIELDS, CALM), ESN))


def test_a_stored_model_forecasts_again(paper):
    z = pfi.anomalies(FIELDS, CALM)
    expected = pfi.forecast(pfi.fit(z.sel(member=1), ESN), z.sel(member=[2])).compute()
    assert_same(paper["forecast/other"], expected)
    assert_same(pfi.forecast(dataset(paper["forecast/other/model"]), z.sel(member=[2])).compute(), expected)


def test_the_store_says_how_it_was_made(paper):
    assert (paper.attrs["format_version"], paper.attrs["pangeo_fi_version"]) == (1, pfi.__version__)
    assert paper.attrs["source"].startswith("simulated")
    assert json.loads(paper.attrs["study"])["importance"][1] == {
        "name": "winner",
        "tuned": "finer",
        "surrogates": 0,
        "lead": 2,
    }
    assert json.loads(paper["importance/a"].attrs["entry"])["hidden"] == 8
    assert {record["variable"] for record in json.loads(paper["importance/a"].attrs["sources"])} == {"AOD", "T050"}


def test_a_forecast_that_stops_training_early_has_seen_nothing_later(tmp_path):
    fields = simulated(None).compute()
    trees = []
    for later in (1, 2):
        fields.where(fields["time"].dt.year < 1993, fields * later).to_netcdf(tmp_path / f"{later}.nc")
        entry = f'[data]\npath = "{later}.nc"\n[[forecast]]\nname = "f"\ntrain_until = "1992"\n{NETWORK}'
        trees.append(run(write(tmp_path, entry)))
    assert_same(trees[0]["forecast/f/model"], dataset(trees[1]["forecast/f/model"]))
    assert not trees[0]["forecast/f/forecast"].equals(trees[1]["forecast/f/forecast"])


def test_two_pathways_make_each_variables_eofs_once(tmp_path, monkeypatch):
    calls, decompose = [], reductions.decompose
    monkeypatch.setattr(reductions, "decompose", lambda *args: calls.append(1) or decompose(*args))
    other = ENTRY.replace('"a"', '"b"').replace('"T050"\n', '"T2M"\n').replace('"T050"]', '"T050", "T2M"]')
    run(write(tmp_path, ENSEMBLE, ENTRY, other))
    assert len(calls) == 3 * 2 * 2  # variables, members, with and without the eruption


@pytest.mark.parametrize(
    ("lines", "keywords"),
    [
        ("regions = 90\nmaps = true\nweights = 'none'", {"regions": 90, "maps": True, "weights": None}),
        ("regions.north = { lat = [0, 90] }\nfolds = 2", {"regions": {"north": {"lat": [0, 90]}}, "folds": 2}),
        ("method = 'shapley'\nby = 'mode'", {"method": "shapley", "by": "mode"}),
        (
            "groups.both = ['AOD', 'T050']\nmethod = 'permute'",
            {"groups": {"both": ["AOD", "T050"]}, "method": "permute"},
        ),
        ("input_regions = 90", {"input_regions": 90}),
    ],
)
def test_the_keywords_of_stzfi_go_by_their_names(tmp_path, lines, keywords):
    tree = run(write(tmp_path, ONE_RUN, ENTRY + lines))
    assert_same(
        tree["importance/a"], pfi.stzfi(pfi.anomalies(simulated(None)), ESN, surrogates=3, **keywords).compute()
    )


@pytest.mark.parametrize(
    ("lines", "kind", "settings"),
    [
        ('forecaster = "linear"', pfi.Linear, {}),
        ('estimator = { class = "Ridge", alpha = 2 }', pfi.Regressor, {"estimator": Ridge(2)}),
    ],
)
def test_other_forecasters_with_leads_and_modes_by_variable(tmp_path, lines, kind, settings):
    shared = f'name = "a"\ntarget = "T050"\ninputs = ["AOD", "T050"]\nmodes = {{ AOD = 2, T050 = 3 }}\n{lines}\n'
    entries = [f"[[importance]]\nleads = [1, 3]\nsurrogates = 3\n{shared}", f"[[forecast]]\n{shared}"]
    tree = run(write(tmp_path, ONE_RUN, *entries))
    z = pfi.anomalies(simulated(None))
    forecaster = kind(target="T050", inputs=["AOD", "T050"], modes={"AOD": 2, "T050": 3}, **settings)
    assert_same(tree["importance/a"], pfi.stzfi(z, forecaster, surrogates=3, leads=[1, 3]))
    assert_same(tree["forecast/a"], pfi.forecast(dataset(tree["forecast/a/model"]), z).compute())
    assert "hidden" not in json.loads(tree["importance/a"].attrs["entry"])
    assert "Share of the grid's area with values: AOD 100%, T050 100%." in summary(tree)["importance/a"]


def test_a_search_hands_on_a_winner_of_another_kind(tmp_path):
    grid = 'grid = { forecaster = ["regressor"], estimator = ["Ridge", "DummyRegressor"] }'
    search = f'[[tune]]\nname = "s"\ntrain_until = 1992\n{grid}\n{NETWORK}'
    tree = run(write(tmp_path, ONE_RUN, search, '[[importance]]\nname = "a"\ntuned = "s"\nsurrogates = 0'))
    winner = pfi.best(dataset(tree["tune/s"]))
    assert isinstance(winner, pfi.Regressor)
    assert_same(tree["importance/a"], pfi.stzfi(pfi.anomalies(simulated(None)), winner, surrogates=0))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('forecaster = "linear"', '`hidden` is no setting of forecaster = "linear"'),
        ('forecaster = "regressor"', "needs an `estimator`"),
    ],
)
def test_settings_must_suit_the_forecaster(tmp_path, line, message):
    with pytest.raises(pfi.InputError, match=message):
        run(write(tmp_path, ONE_RUN, ENTRY + line))


def test_an_ensemble_whose_first_member_is_absent_is_analysed_and_drawn(tmp_path):
    FIELDS.where(FIELDS["member"] == 2).to_netcdf(tmp_path / "absent.nc")
    tree = run(write(tmp_path, '[data]\npath = "absent.nc"', ENTRY))
    assert tree["importance/a/importance"].notnull().all(["feature", "time"]).values.tolist() == [False, True]
    assert tree["fields/T050/eofs/member"] == 2


def test_regions_come_from_a_mask_file_and_follow_its_changes(tmp_path):
    fields, study = simulated(None), write(tmp_path, ONE_RUN, ENTRY + 'regions = "mask.nc"')
    for edge in (0, 50):
        mask = (fields["lat"] > edge).broadcast_like(fields["lon"]).astype("int8").rename("zone").drop_attrs(deep=False)
        mask.to_netcdf(tmp_path / "mask.nc")
        assert_same(run(study)["importance/a"], pfi.stzfi(pfi.anomalies(fields), ESN, surrogates=3, regions=mask))


def test_eruption_sizes_stack_and_share_one_counterfactual_and_a_noise_input(tmp_path):
    tables = ['[counterfactual]\npath = "0.zarr"\n[noise.WN]\nlike = "AOD"\nseed = 3\n[anomalies]\nby = "none"']
    for size in (0, 0.5, 2):
        write_run(tmp_path / f"{size}.zarr", eruption_size=size)
        tables += [f'[[data]]\npath = "{size}.zarr"\nlabels = {{ size = {size} }}'] * bool(size)
    tree = run(write(tmp_path, *tables, ENTRY.replace('"AOD", ', '"AOD", "WN", ')))
    forced = simulated(1, eruption_size=[0.5, 2]).isel(member=0, drop=True).rename(eruption_size="size")
    calm = simulated(1, eruption_size=0).isel(member=0, drop=True)
    forced["WN"], calm["WN"] = (pfi.noise_like(ds["AOD"], seed=3) for ds in (forced, calm))
    esn = ESN.replace(inputs=["AOD", "WN", "T050"])
    assert_same(tree["importance/a"], pfi.stzfi(pfi.anomalies(forced, calm, by=None), esn, surrogates=3))
    assert list(tree["importance/a/size"].values) == [0.5, 2]


def test_runs_are_selected_and_variables_renamed(tmp_path):
    write_runs(tmp_path / "runs", 3)
    data = MEMBERS + 'select = { member = ["r3", "r1"] }\nrename = { LWTUP = "AOD" }'
    tree = run(write(tmp_path, data, ENTRY))
    fields = simulated(3).sel(member=[3, 1]).drop_vars("AOD").rename(LWTUP="AOD")
    assert_same(tree["importance/a"], pfi.stzfi(pfi.anomalies(fields), ESN, surrogates=3))
    assert {record["location"][-7:] for record in json.loads(tree.attrs["sources"])} == {"r1.zarr", "r3.zarr"}


def test_each_model_of_a_catalog_is_analysed_on_its_own_grid(tmp_path):
    models = {"Coarse-1": simulated(None), "Fine 2.0": pfi.simulate_e3sm(None, 36, (6, 8))[["AOD", "T050"]]}
    for at, ds in enumerate(models.values()):
        ds.to_zarr(tmp_path / f"{at}.zarr", zarr_format=2)
    rows = [
        {"zstore": str(tmp_path / f"{at}.zarr"), "source_id": name, "member_id": "r1"} for at, name in enumerate(models)
    ]
    pfi.write_catalog(rows, tmp_path / "catalog.json")
    tree = run(write(tmp_path, '[data]\ncatalog = "catalog.json"\neach = "source_id"', ENTRY))
    assert tree.attrs["entries"] == ["importance/a.Coarse-1", "importance/a.Fine_2_0"]
    for path, ds in zip(tree.attrs["entries"], models.values(), strict=True):
        assert_same(dataset(tree[path]).squeeze("member_id"), pfi.stzfi(pfi.anomalies(ds), ESN, surrogates=3))


def test_the_summary_warns_of_a_network_that_persistence_beats(tmp_path):
    fields = simulated(None).compute()
    drift = xr.DataArray(
        np.cumsum(np.random.default_rng(0).standard_normal(fields["T050"].shape), 0), fields["T050"].coords
    )
    fields.assign(T050=drift).to_netcdf(tmp_path / "walk.nc")
    skill = f'[[cross_validate]]\nname = "later"\ntrain_until = "1992"\n{NETWORK}'
    lines = summary(run(write(tmp_path, '[data]\npath = "walk.nc"\n[anomalies]\nby = "none"', ENTRY, skill)))
    assert "does not beat persistence" in lines["cross_validate/later"][-1]
    assert "In cross_validate/later this network does not beat persistence" in lines["importance/a"][-1]


def test_the_smallest_study_finds_pinatubo_from_the_file_and_through_a_catalog(tmp_path, data):
    file = data / "merra2/merra2_1986_1995.nc"
    entry = '[[importance]]\nname = "stratosphere"\ntarget = "T050"\ninputs = ["TOTEXTTAU", "T050"]'
    tree = run(write(tmp_path / "file", f"[data]\npath = '{file}'", entry))
    aerosol = xr.open_zarr(tmp_path / "file/out.zarr", group="importance/stratosphere").sel(feature="TOTEXTTAU").load()
    peak = aerosol.isel(time=aerosol["importance"].argmax("time"))
    assert np.datetime64("1991-06") < peak["time"] <= np.datetime64("1992-06")
    assert peak["importance"] > peak["null_upper"]
    assert not any("does not beat" in line for line in summary(tree)["importance/stratosphere"])

    with xr.open_dataset(file) as ds:
        for name in ds:
            ds[[name]].chunk(time=7).to_zarr(tmp_path / f"stores/{name}.zarr", zarr_format=2)
    pfi.write_catalog(
        [{"zstore": str(store), "source_id": "MERRA-2"} for store in (tmp_path / "stores").iterdir()],
        tmp_path / "c.json",
    )
    through = run(write(tmp_path, '[data]\ncatalog = "c.json"\nquery.source_id = "MERRA-2"', entry))
    assert_same(
        dataset(through["importance/stratosphere"]).squeeze(), dataset(tree["importance/stratosphere"]), atol=1e-6
    )


def test_a_real_ensemble_takes_a_forcing_series_as_an_input(tmp_path, data):
    runs, series = sorted((data / "pcm-ensemble").glob("TREFHT*.nc"))[:2], data / "forcing/tau.line_2012.12.txt"
    tables = f"""
        [[data]]
        path = {json.dumps(list(map(str, runs)))}
        members = true
        [[data]]
        path = '{series}'
        columns = {{ global = "AOD" }}
        """
    result = dataset(run(write(tmp_path, tables, ENTRY.replace("T050", "TREFHT")))["importance/a"])
    fields = pfi.open_fields([*runs, series], members=True, columns={"global": "AOD"})
    assert_same(
        result, pfi.stzfi(pfi.anomalies(fields), ESN.replace(target="TREFHT", inputs=["AOD", "TREFHT"]), surrogates=3)
    )
    assert dict(result["importance"].sizes) == {"member": 2, "feature": 2, "time": 106}


def test_one_counterfactual_serves_members_that_are_held_out(tmp_path):
    tables = ENSEMBLE.replace("members = 2, eruption_size", 'members = "none", eruption_size')
    tree = run(write(tmp_path, tables, ENTRY + 'folds = "member"', f'[[hold_out]]\nname = "h"\n{NETWORK}'))
    calm = simulated(None, eruption_size=0)
    assert_same(tree["importance/a"], pfi.stzfi(pfi.anomalies(FIELDS, calm), ESN, surrogates=3, folds="member"))
    assert_same(tree["importance/a/counterfactual"], pfi.stzfi(pfi.anomalies(calm), ESN, surrogates=3))
