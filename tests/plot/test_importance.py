import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import pangeo_fi as pfi
from tests.plot.reading import assert_fits, band, curves, events, inputs, legend, mesh, panels, titles


def test_importance_shows_the_mean_its_spread_the_null_band_and_the_counterfactual(result):
    calm = result.isel(member=0).assign(importance=result.importance.isel(member=0) / 10)
    significant = result.importance.mean("member") > result.importance.mean("member").quantile(0.9, "time")
    found = xr.Dataset({"significant": significant})
    figure = pfi.plot.importance(result, counterfactual=calm, findings=found, event="1991-06")
    assert titles(figure) == ["AOD", "LWTUP", "T050"]
    assert legend(figure) == ["mean of 3 runs ± 1 sd", "counterfactual", "noise, to p = 0.05", "informs", "event"]
    assert figure.get_supylabel() == "Importance for T050 (K)"
    assert len({ax.get_ylim() for ax in figure.axes}) == 1

    ax, aerosol = figure.axes[0], result.sel(feature="AOD")
    mean, sd = aerosol.importance.mean("member"), aerosol.importance.std("member", ddof=1)
    assert_allclose(curves(ax), [mean, calm.importance.sel(feature="AOD")])
    spread, null = map(band, ax.collections)
    assert_allclose(null[1], aerosol.null_upper.mean("member"))
    assert_allclose(spread, [mean - sd, mean + sd])
    assert events(ax) == [pytest.approx(1991 + 5 / 12)]
    (marks,) = (line for line in ax.lines if line.get_marker() == "s")
    when = result.time[significant.sel(feature="AOD")].dt
    assert_allclose(marks.get_xdata(), when.year + (when.month - 1) / 12)
    assert_fits(figure)


def test_sizes_and_experiments_get_lines_of_their_own_and_members_are_averaged(result):
    sizes = result[["importance"]] * xr.DataArray([0.5, 2], {"eruption_size": [0.5, 2]})
    mean = result.importance.sel(feature="AOD").mean("member")
    figure = pfi.plot.importance(sizes)
    assert legend(figure) == ["eruption size 0.5", "eruption size 2"]
    assert_allclose(curves(figure.axes[0]), [mean / 2, mean * 2])
    assert_allclose(curves(pfi.plot.importance(sizes, by=None).axes[0]), [mean * 1.25])
    assert legend(pfi.plot.importance(result, by="member"))[:3] == ["member 1", "member 2", "member 3"]
    ragged = result.rename(member="run").assign_coords(experiment_id=("run", ["ssp126", "ssp585", "ssp126"]))
    assert legend(pfi.plot.importance(ragged))[:2] == ["ssp126", "ssp585"]


def test_each_size_has_its_own_findings_and_the_legend_has_room(result):
    size = xr.DataArray([0.5, 1, 1.5], {"eruption_size": [0.5, 1, 1.5]})
    sizes = result[["importance"]] * size
    found = xr.Dataset({"significant": (result.time.dt.month <= 2 * size).expand_dims(feature=["AOD"])})
    figure = pfi.plot.importance(sizes, counterfactual=result, findings=found, event="1991-06")
    marks = [line for line in figure.axes[0].lines if line.get_marker() == "s"]
    assert [line.get_xdata().size for line in marks] == [3, 6, 9]
    assert_fits(figure)


def test_methods_and_groups_are_compared_in_one_figure(z, esn, result):
    grouped = pfi.stzfi(z, esn, surrogates=0, method="shapley", groups={"volcano": ["AOD", "LWTUP"]})
    figure = pfi.plot.importance({"zero": result, "shapley": grouped})
    lines = {title: len(curves(ax)) for title, ax in zip(titles(figure), figure.axes, strict=True)}
    assert lines == {"AOD": 1, "LWTUP": 1, "T050": 2, "volcano": 1}
    assert legend(figure)[:2] == ["zero", "shapley"]


def test_the_legend_of_many_models_fits(result):
    models = [f"{name}-{n}" for name in ("CNRM-ESM2", "MPI-ESM1-2-HR", "HadGEM3-GC31-MM") for n in range(6)]
    assert_fits(pfi.plot.importance(dict.fromkeys(models, result), event="1991-06"))


def test_too_few_surrogates_draw_no_band(z, esn):
    figure = pfi.plot.importance(pfi.stzfi(z.isel(member=0), esn, surrogates=3))
    assert legend(figure) == ["importance"]
    assert np.isfinite(figure.axes[0].get_ylim()).all()


def test_two_sources_stand_side_by_side_with_north_up_and_zero_in_the_middle(result):
    other = result.isel(member=0, feature=[0], time=slice(10), lat=slice(None, None, -1))
    figure = pfi.plot.importance_by_lat({"model": result, "observed": other}, event="1991-06")
    assert inputs(figure)[:2] == ["model, AOD", "observed, AOD"]
    left, right = (mesh(ax) for ax in figure.axes[:2])
    assert_allclose(left.get_array(), result.importance_by_lat.sel(feature="AOD").mean("member").T)
    assert_allclose(right.get_array(), result.importance_by_lat.isel(member=0, feature=0, time=slice(10)).T)
    assert figure.axes[1].get_ylim() == (-90, 90)
    assert -left.norm.vmin == left.norm.vmax == pytest.approx(abs(result.importance_by_lat.mean("member")).max())
    assert right.norm.vmax < left.norm.vmax
    assert_fits(figure)
    shared = pfi.plot.importance_by_lat({"model": result, "observed": other}, same_scale=True)
    assert mesh(shared.axes[0]).get_clim() == mesh(shared.axes[1]).get_clim()


def test_regions_are_labelled_rows(result):
    figure = pfi.plot.importance_by_region(result, features="AOD")
    (ax,) = panels(figure)
    assert [label.get_text() for label in ax.get_yticklabels()] == list(result.region.values)
    assert_allclose(mesh(ax).get_array(), result.importance_by_region.sel(feature="AOD").mean("member").T)
    assert_fits(figure)


@pytest.mark.parametrize("how", [{"by": "mode"}, {"by": "region", "input_regions": 60}])
def test_parts_of_an_input_are_rows_of_its_panel(z, esn, how):
    parts = pfi.stzfi(z, esn, surrogates=0, **how)
    figure = pfi.plot.importance(parts)
    assert titles(figure) == ["AOD", "LWTUP", "T050"]
    assert_allclose(mesh(figure.axes[1]).get_array(), parts.importance.isel(feature=slice(3, 6)).mean("member"))
    assert_fits(figure)
    assert mesh(pfi.plot.importance(parts, features="AOD").axes[0]).get_array().shape == (3, parts.time.size)
    one = str(parts.feature.values[0])
    assert inputs(pfi.plot.importance(parts, features=one)) == [one]


def test_the_map_is_the_mean_over_runs_and_the_period(result):
    figure = pfi.plot.importance_map(result, ("1991-08", "1992"), features=["AOD"])
    assert inputs(figure) == ["AOD"]
    assert figure.get_supxlabel().startswith("1991-08 to 1992-12.")
    mean = result.importance_map.sel(feature="AOD", time=slice("1991-08", "1992")).mean(["member", "time"])
    assert_allclose(mesh(figure.axes[0]).get_array(), mean.roll(lon=4))  # maps start at the date line
    assert_fits(figure)


def test_the_map_of_a_target_of_regions_keeps_them_apart(z, esn):
    regional = z.isel(member=0, lon=0, lat=[0, 3], drop=True).rename(lat="region").assign_coords(region=["a", "b"])
    result = pfi.stzfi(regional, esn, surrogates=0, maps=True)
    (ax,) = panels(pfi.plot.importance_map(result, features="AOD"))
    assert_allclose(
        [bar.get_height() for bar in ax.containers[0]], result.importance_map.sel(feature="AOD").mean("time")
    )


@pytest.mark.filterwarnings("error")
def test_it_draws_on_the_users_axes_and_leaves_their_settings_alone(result):
    before = dict(mpl.rcParams)
    figure, axes = plt.subplots(2, 3, layout="constrained")
    assert pfi.plot.importance(result, ax=axes[0]) is pfi.plot.importance_by_lat(result, ax=axes[1]) is figure
    assert all(curves(ax) for ax in axes[0])
    assert plt.get_fignums() == [figure.number]
    assert dict(mpl.rcParams) == before
    figure.canvas.draw()


def test_names_stay_text(result):
    names = [r"$\oops{$", "_hidden", "x" * 300]
    odd = result.assign_coords(feature=names, region=names).assign_attrs(target=r"a$\b$")
    lines = pfi.plot.importance(dict.fromkeys(names, odd))
    assert titles(lines)[:2] == legend(lines)[:2] == names[:2]
    for figure in (lines, pfi.plot.importance_by_region(odd)):
        assert_fits(figure)


@pytest.mark.parametrize(
    ("draw", "options", "message"),
    [
        ("importance", {"features": ["aod"]}, "Did you mean 'AOD'"),
        ("importance", {"by": "members"}, "Did you mean 'member'"),
        ("importance", {"event": "June 1991"}, "not a date"),
        ("importance", {"counterfactual": xr.Dataset()}, "pfi.stzfi"),
        ("importance_map", {"period": ("1980", "1981")}, "1990-05 to 1993-12, and has no time"),
        ("tuning", {}, "pfi.tune"),
        ("eofs", {}, "pfi.eofs"),
    ],
)
def test_a_wrong_argument_is_named(result, draw, options, message):
    with pytest.raises(pfi.InputError, match=message):
        getattr(pfi.plot, draw)(result, **options)


def test_the_wrong_number_of_axes_is_named(result):
    with pytest.raises(pfi.InputError, match="3 × 1 panels, but `ax` holds 1"):
        pfi.plot.importance(result, ax=plt.gca())
