"""Fitting, choosing and storing a year network."""

import dask
import numpy as np
import pydantic
import pytest
import xarray as xr

import pangeo_fi as pfi
from tests.year_samples import GRID, SMALL, fitted, models, regions, rmse, spliced


@pytest.mark.slow
def test_the_defaults_tell_the_year_of_unseen_cmip6_models_within_20_years(data):
    complete = spliced(regions(data)).dropna("source_id")
    skill = pfi.cross_validate_years(complete)
    assert np.bincount(skill["fold"]).tolist() == [4] * 5
    assert rmse(skill["predicted_year"]) == pytest.approx(float(skill["rmse"]))
    assert skill["rmse"] <= 20 < skill["rmse_ridge"]


@pytest.mark.slow
def test_the_recipe_of_the_paper_is_a_matter_of_settings_and_does_worse_on_unseen_models(data):
    complete = spliced(regions(data)).dropna("source_id")
    ours = pfi.YearNetwork(validation=0, test=0.2, recombine=0, steps=100)
    paper = ours.replace(baseline=None, scale="each", eof_weights=None, ridge=0)
    errors = [pfi.fit_years(complete, network)["rmse"] for network in (ours, paper)]
    assert errors[1].sel(set="train") < errors[0].sel(set="train")
    assert errors[1].sel(set="test") > 1.5 * errors[0].sel(set="test")


def test_a_fold_is_predicted_as_fit_years_would_without_it():
    skill = pfi.cross_validate_years(models(), SMALL, folds=3)
    net = pfi.fit_years(models().drop_isel(source_id=[1, 4]), SMALL)
    alone = pfi.predict_years(net, models().isel(source_id=[1, 4]))
    xr.testing.assert_allclose(skill["predicted_year"].isel(source_id=[1, 4]), alone, rtol=0, atol=0.1)


def test_the_stored_errors_are_those_of_the_predictions():
    net, again = fitted(), pfi.predict_years(fitted(), models())
    assert net["role"].values.tolist() == ["train", "validation", "train", "train", "test", "train"]
    for name in net["set"].values:
        assert rmse(net["predicted_year"][net["role"] == name]) == pytest.approx(float(net["rmse"].sel(set=name)))
    apart = abs(again - net["predicted_year"]).max("year")
    assert (apart.drop_sel(source_id="model-02") < 0.01).all()
    assert apart.sel(source_id="model-02") > 1, "the validation error comes from before the refit"
    assert net["rmse"].sel(set="test") < 25


def test_test_models_have_no_part_in_the_network():
    changed = models().copy(deep=True)
    changed["tas"][4] = changed["tas"].values[4, ::-1]
    net = pfi.fit_years(changed, SMALL.replace(validation=["model-02"], test=["model-05"]))
    for name in ("tas_patterns", "network_weights_1", "ridge_weights_1", "score_spread", "mean_scores"):
        xr.testing.assert_equal(net[name], fitted()[name])
    assert net["rmse"].sel(set="test") > 50


def test_the_components_are_those_of_one_pca_over_all_models():
    from sklearn.decomposition import PCA

    tas = models()["tas"].astype(float)
    rows = (tas - tas.sel(year=slice(1850, 1900)).mean("year")) * np.sqrt(np.cos(np.radians(tas["lat"])))
    theirs = PCA(3).fit(rows.values.reshape(6 * 251, -1))
    net = pfi.fit_years(tas, SMALL.replace(modes=3, steps=1))
    np.testing.assert_allclose(net["tas_variance_fraction"], theirs.explained_variance_ratio_, rtol=0.01)
    assert abs(net["tas_patterns"].values[0].ravel() @ theirs.components_[0]) > 0.9999


def test_components_from_some_of_the_years_serve_as_well():
    ds, network = pfi.simulate_models(6, grid=(16, 32)).compute(), SMALL.replace(test=0.3)
    some, every = (pfi.fit_years(ds, network.replace(eof_samples=count)) for count in (200, None))
    assert 0.99 < abs(float((some["tas_patterns"][0] * every["tas_patterns"][0]).sum())) < 0.999999
    assert some["rmse"].sel(set="test") < 1.1 * every["rmse"].sel(set="test")


@pytest.mark.slow
def test_validation_chooses_among_candidates_as_futures(client):
    def fits_done(dask_scheduler):
        return sum("fit-" in str(key) and end == "memory" for key, _, end, *_ in dask_scheduler.transition_log)

    before = client.run_on_scheduler(fits_done)
    net = pfi.fit_years(models(), SMALL.replace(modes=[1, 8], ridge=[6, 1e5], refit=False))
    assert client.run_on_scheduler(fits_done) - before == 4 + 1  # and the ridge regression
    best = net.isel(candidate=int(net["validation_rmse"].argmin("candidate")))
    assert (net.attrs["modes"], net.attrs["ridge"]) == (best["modes"], 6)
    assert net.sizes["input"] == 2 * net.sizes["tas_mode"] == 2 * net.attrs["modes"]
    assert net["rmse"].sel(set="validation") == pytest.approx(float(best["validation_rmse"]), rel=1e-4)


@pytest.mark.parametrize("chunks", [{"source_id": 1}, {"year": 1}, {"source_id": 4, "year": 100, "lat": 3}])
def test_chunks_and_memory_do_not_matter(chunks):
    with dask.config.set({"pangeo-fi.memory-budget": "200kB"}):
        net = pfi.fit_years(models().chunk(chunks), SMALL.replace(validation=["model-02"], test=["model-05"]))
    xr.testing.assert_equal(net["predicted_year"], fitted()["predicted_year"])


@pytest.mark.parametrize("function", [pfi.fit_years, pfi.cross_validate_years])
def test_every_chunk_is_read_once(function):
    reads = []

    def read(block, block_id=None):
        reads.append(block_id)
        return block

    tas = models()["tas"].chunk(source_id=1, year=100)
    function(tas.copy(data=tas.data.map_blocks(read, meta=np.empty((0,) * 4, tas.dtype))), SMALL.replace(steps=1))
    assert len(reads) == len(set(reads)) == 6 * 3


def test_float64_fields_give_the_same_network_in_any_chunks():
    ds = models().astype(float) * np.pi
    whole, split = (pfi.fit_years(own, SMALL) for own in (ds, ds.chunk(source_id=2, year=90, lon=5)))
    xr.testing.assert_equal(whole["network_weights_1"], split["network_weights_1"])


@pytest.mark.slow
def test_a_cluster_gives_the_same_network_and_maps(two_workers):
    with two_workers.get_client():
        net = pfi.fit_years(
            pfi.simulate_models(6, grid=GRID), SMALL.replace(validation=["model-02"], test=["model-05"])
        )
        maps = pfi.year_maps(net, [2050], restarts=3)
    xr.testing.assert_equal(net["predicted_year"], fitted()["predicted_year"])
    xr.testing.assert_identical(maps, pfi.year_maps(net, [2050], restarts=3))


@pytest.mark.parametrize("hidden", [(), (5,), (4, 3, 2)])
def test_the_network_takes_any_shape(hidden):
    net = pfi.fit_years(models(), SMALL.replace(hidden=hidden))
    assert tuple(size for dim, size in net.sizes.items() if dim.startswith("unit_")) == hidden
    assert rmse(pfi.predict_years(net, models())) < 35


@pytest.mark.parametrize("name", ["net.zarr", "net.nc"])
def test_a_stored_network_gives_the_same_answers(tmp_path, name):
    if name.endswith(".nc"):
        fitted().to_netcdf(tmp_path / name)
        net = xr.load_dataset(tmp_path / name)
    else:
        pfi.save(fitted(), str(tmp_path / name))
        net = pfi.open_result(str(tmp_path / name))
    xr.testing.assert_equal(pfi.predict_years(net, models()), pfi.predict_years(fitted(), models()))
    xr.testing.assert_equal(*(pfi.compare_maps(own, [2000], restarts=2) for own in (net, fitted())))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds: pfi.fit_years(ds, SMALL, ["tass"]), "Did you mean 'tas'"),
        (lambda ds: pfi.fit_years(ds, {"modes": 5}), "must be a YearNetwork"),
        (lambda ds: pfi.fit_years("tas.nc"), "Give a Dataset"),
        (lambda ds: pfi.fit_years(ds.isel(year=0, drop=True)), "No variable has a `year`"),
        (lambda ds: pfi.fit_years(ds.isel(year=[0, 1]), SMALL.replace(baseline=None)), "at least 3 years"),
        (lambda ds: pfi.fit_years(ds.assign(pr=0 * ds["pr"]), SMALL), "pr never changes"),
        (lambda ds: pfi.fit_years(ds.assign(pr=np.nan * ds["pr"])), "pr is missing everywhere"),
        (lambda ds: pfi.fit_years(ds.expand_dims(plev=[500, 850])), "vertical dimension 'plev'"),
        (lambda ds: pfi.fit_years(ds, SMALL.replace(test=["model-2"])), "Did you mean 'model-02'"),
        (lambda ds: pfi.fit_years(ds, SMALL.replace(test=["model-02"], validation=["model-02"])), "both the test and"),
        (lambda ds: pfi.fit_years(ds.isel(source_id=0), SMALL.replace(test=0.2)), "no model is left to train on"),
        (lambda ds: pfi.fit_years(ds.isel(source_id=0), SMALL.replace(modes=[2, 4])), "needs validation models"),
        (lambda ds: pfi.cross_validate_years(ds, SMALL, folds=7), "number of models, which is 6"),
        (lambda ds: pfi.predict_years(fitted(), ds[["tas"]]), "no variable 'pr'"),
        (lambda ds: pfi.predict_years(ds, fitted()), "not a fitted year network"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(pfi.InputError, match=message):
        call(models())


@pytest.mark.parametrize(
    "settings",
    [
        {"modes": 0},
        {"modes": []},
        {"baseline": (1900, 1850)},
        {"validation": 1},
        {"hidden": (10**6, 10**6)},
        {"hidden": (10**12,)},
    ],
)
def test_impossible_settings_are_refused(settings):
    with pytest.raises(pydantic.ValidationError, match=next(iter(settings))):
        pfi.YearNetwork(**settings)
