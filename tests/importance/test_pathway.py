import pytest
import xarray as xr

import pangeo_fi as pfi
from pangeo_fi.features import reductions
from pangeo_fi.plot.drawing.style import offscreen
from tests import planted
from tests.samples import driven

ESN = pfi.ESN(target="y", inputs=["a", "b"], modes=2, hidden=20, reservoirs=2)


def test_each_target_is_its_own_analysis_on_one_set_of_eofs(monkeypatch):
    z, made, decompose = driven(members=2), [], reductions.decompose
    z = z.assign(a=z.a.assign_attrs(units="K"), b=z.b.mean(["lat", "lon"]))
    monkeypatch.setattr(reductions, "decompose", lambda *args: made.append(1) or decompose(*args))
    result = pfi.pathway(z, ESN, surrogates=2, method="conditional")
    assert len(made) == 3 * 2
    assert result.importance.dims == ("member", "target", "feature", "time")
    assert result.target_units.values.tolist() == ["K", "", ""]
    for target in "aby":
        alone = pfi.stzfi(z, ESN.replace(target=target, inputs=list("aby")), surrogates=2, method="conditional")
        xr.testing.assert_allclose(result.sel(target=target, drop=True), alone[list(result)])


def test_a_chain_is_found_in_its_direction():
    z = pfi.anomalies(planted.fields(planted.chain, 0))
    found = pfi.findings(pfi.pathway(z, ESN.replace(inputs=["first", "middle"])))
    links = {pair for pair, passed in found.informative.squeeze().to_series().items() if passed}
    assert {("middle", "first"), ("y", "middle")} <= links
    assert not links & {("first", "middle"), ("first", "y"), ("middle", "y")}
    lines = pfi.statements(found)
    assert any(line.startswith("first informs middle") for line in lines)
    assert lines[-1].endswith("association, not cause.")


def test_a_pathway_is_compared_with_its_counterfactual_target_by_target():
    result = pfi.pathway(driven(members=2), ESN, ["y", "a"], surrogates=0)
    assert result.target.values.tolist() == ["y", "a"]
    assert (pfi.findings(result, result.sel(target=["a", "y"])).difference == 0).all()
    with pytest.raises(pfi.InputError, match="counterfactual"):
        pfi.findings(result, result.sel(target=["a"]))


def test_the_figure_marks_the_links_that_pass():
    z = pfi.anomalies(
        planted.fields(
            planted.switch,
            0,
        )
    )
    result = pfi.pathway(z, ESN.replace(inputs=["cause"]))
    with offscreen():
        axes = {ax.get_title("left"): ax for ax in pfi.plot.pathway(result).axes}
    assert list(axes) == ["cause, its own past", "cause → y", "y → cause", "y, its own past"]
    assert axes["cause → y"].get_facecolor() == (1, 1, 1, 1) != axes["y → cause"].get_facecolor()
    want = result.importance.sel(target="y", feature="cause").squeeze().values.tolist()
    assert want in [list(line.get_ydata()) for line in axes["cause → y"].lines]


def test_mistakes_are_named():
    for call, message in [
        (lambda: pfi.pathway(driven(), ESN, ["z"]), "no variable of the pathway 'z'"),
        (lambda: pfi.pathway(driven(), ESN.replace(inputs=["y"])), "two or more variables"),
        (lambda: pfi.pathway(driven(), ESN, regions=30), "belong to one target"),
        (lambda: pfi.plot.pathway(pfi.stzfi(driven(), ESN, surrogates=0)), "one target"),
    ]:
        with pytest.raises(pfi.InputError, match=message):
            call()
