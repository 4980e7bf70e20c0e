"""Records that lack some or all of the baseline, and years that lack most of their area."""

import numpy as np
import pytest
import xarray as xr

import pangeo_fi as pfi
from tests.year_samples import GRID, SMALL, fitted, models, regions, rmse, spliced


def unseen():
    return pfi.simulate_models(8, grid=GRID, seed=7).compute()


@pytest.mark.parametrize(
    ("start", "period"), [(1860, "1860-1900"), (1880, "1880-1909"), (1900, "1900-1929"), (1940, "1940-1969")]
)
def test_a_record_that_starts_late_is_dated_as_well_as_the_whole_run_is(start, period):
    whole = pfi.predict_years(fitted(), unseen())
    late = pfi.predict_years(fitted(), unseen().sel(year=slice(start, None)))
    assert rmse(late) < 1.1 * rmse(whole.sel(year=late["year"]))
    assert f"tas (source_id=model-01) on {period}" in late.attrs["aligned"]
    assert "aligned" not in whole.attrs


def test_alignment_is_the_same_as_adding_the_models_mean_change_to_the_fields():
    trained = models().drop_sel(source_id="model-05").astype(float)
    baseline, shared = {"year": slice(1850, 1900)}, {"year": slice(1979, 2008)}
    change = (trained.sel(shared).mean("year") - trained.sel(baseline).mean("year")).mean("source_id")
    record = unseen().isel(source_id=0, drop=True).sel(year=slice(1979, 2024))
    made_up_past = (record.sel(shared).mean("year") - change).expand_dims(year=np.arange(1850, 1901))
    by_hand = pfi.predict_years(fitted(), xr.concat([made_up_past, record], "year"))
    np.testing.assert_allclose(pfi.predict_years(fitted(), record), by_hand.sel(year=record["year"]), atol=0.02)


def test_a_record_that_shares_few_years_is_never_accepted_silently():
    record = unseen().isel(source_id=0)
    with pytest.warns(UserWarning, match=r"shares only 20 of its years.*by construction"):
        pfi.predict_years(fitted(), record.sel(year=slice(2005, 2024)))
    with pytest.raises(pfi.InputError, match=r"shares only 6 of its years.*too few"):
        pfi.predict_years(fitted(), record.sel(year=slice(1895, 1900)))
    with pytest.raises(pfi.InputError, match="shares only 0 of its years"):
        pfi.predict_years(fitted(), record.assign_coords(year=record["year"] + 300))


def test_a_scenario_is_aligned_by_a_historical_run_that_starts_late():
    record = unseen().isel(source_id=0, drop=True).sel(year=slice(1940, None))
    parts = [record.where(record["year"] < 2015), record.where(record["year"] >= 2015)]
    apart = xr.concat(parts, "experiment_id").assign_coords(experiment_id=["historical", "ssp585"])
    np.testing.assert_allclose(
        spliced(pfi.predict_years(fitted(), apart)), pfi.predict_years(fitted(), record), atol=0.01
    )


def test_a_training_run_that_starts_late_is_aligned_with_the_others():
    ds = models().copy(deep=True)
    for name in ds:
        ds[name].loc[{"source_id": "model-03", "year": slice(None, 1978)}] = np.nan
    net = pfi.fit_years(ds, SMALL.replace(validation=["model-02"], test=["model-05"]))
    assert "tas (source_id=model-03) on 1979-2008" in net["predicted_year"].attrs["aligned"]
    late = net["predicted_year"].sel(source_id="model-03")
    aligned_years = net["predicted_year"].sel(year=slice(1979, 2008)).mean("year")
    others = aligned_years.drop_sel(source_id="model-03")
    assert others.min() < aligned_years.sel(source_id="model-03") < others.max()
    assert late.count() == 2100 - 1978


@pytest.mark.parametrize(("start", "found"), [(1979, "no year"), (1900, "only 1 of the years")])
def test_training_data_that_lack_the_baseline_are_refused(start, found):
    with pytest.raises(pfi.InputError, match=f"cover {start}-2100 and have {found} in the baseline 1850-1900"):
        pfi.fit_years(models().sel(year=slice(start, None)), SMALL)


@pytest.mark.parametrize("years", [slice(1860, 1864), slice(1991, 1993)])
def test_a_year_that_lacks_most_of_its_area_is_a_gap(years):
    def without(kept):
        ds = models().copy(deep=True)
        at = {"source_id": "model-03", "year": years}
        ds["tas"].loc[at] = ds["tas"].loc[at].where(kept)
        return ds

    holed, absent = without(models()["lat"] > 70), without(False)
    net = pfi.fit_years(holed, SMALL)
    assert net["predicted_year"].sel(source_id="model-03", year=years).isnull().all()
    xr.testing.assert_equal(net["predicted_year"], pfi.fit_years(absent, SMALL)["predicted_year"])
    xr.testing.assert_allclose(pfi.predict_years(net, holed), pfi.predict_years(net, absent))


def test_observed_global_temperature_from_1880_is_dated_by_cmip6_models(data):
    world = spliced(regions(data)).dropna("source_id").sel(region="world", drop=True).reset_coords(drop=True)
    net = pfi.fit_years(world, pfi.YearNetwork(steps=60, validation=0))
    table = np.genfromtxt(data / "indices/GLB.Ts+dSST.csv", delimiter=",", skip_header=2, usecols=(0, 13))[:140]
    observed = xr.DataArray(table[:, 1], {"year": table[:, 0].astype(int)}, "year", "tas", {"units": "degC"})
    dated = pfi.predict_years(net, observed)
    assert dated.attrs["aligned"] == "tas on 1880-1909"
    assert dated.sel(year=slice(2010, 2019)).mean() == pytest.approx(2014.5, abs=10)
    assert 1970 < pfi.time_of_emergence(dated) < 2000
