"""The response in a study, in its summary and in its figures."""

import numpy as np
import pytest
import xarray as xr

import pangeo_fi as pfi
from pangeo_fi.features.ensembles import ensembles_of
from pangeo_fi.plot.drawing.style import offscreen
from pangeo_fi.study.entries.response import ResponseEntry
from tests.importance import response_worlds as worlds
from tests.plot import reading

STUDY = """
output = "out.zarr"
[data]
path = "fields.nc"
[cluster]
address = "none"
[[response]]
name = "one"
target = "Y"
inputs = ["X", "Y"]
to = "X"
modes = 5
regions = {north = {lat = [0, 90]}}
"""


def study_of(fields, folder):
    fields.to_netcdf(folder / "fields.nc")
    (folder / "study.toml").write_text(STUDY)
    pfi.run_study(folder / "study.toml")
    return ResponseEntry.describe(pfi.open_result(folder / "out.zarr")["response/one"])


@pytest.mark.slow
def test_a_study_states_the_size_of_a_link_and_draws_it(tmp_path):
    fields, _ = worlds.teleconnection(np.random.default_rng(8), size=1.5)
    [sentence] = study_of(fields, tmp_path)
    stored = pfi.open_result(tmp_path / "out.zarr", "response/one")
    direct = pfi.response(fields, pfi.Linear(target="Y", inputs=["X", "Y"], modes=5), to="X")
    peak = direct.isel(time=abs(direct["response"]).argmax("time"))
    np.testing.assert_allclose(stored["response"], direct["response"], atol=1e-3)
    np.testing.assert_allclose(stored["response_map"], peak["response_map"], atol=1e-3)
    assert f"X changed the area mean of Y by {peak['response'].item():+.2g} K" in sentence
    assert str(peak["time"].values)[:7] in sentence
    assert "90% interval" in (tmp_path / "out_report/report.html").read_text()
    with pytest.raises(pfi.InputError, match="maps = true"):
        pfi.plot.response_map(stored, ("1980", "1981"))


@pytest.mark.slow
def test_a_study_states_no_size_without_a_link(tmp_path):
    fields, _ = worlds.teleconnection(np.random.default_rng(9), size=0)
    assert study_of(fields, tmp_path)[0].startswith("No size is given")


def test_the_figures_show_the_mean_of_the_members():
    ensemble = pfi.simulate_e3sm(2, months=48, grid=(6, 8))
    result = pfi.response(ensemble, pfi.Linear(target="T050", inputs=["AOD"], modes=3), to="AOD", regions=90)
    with offscreen():
        lines, maps = pfi.plot.response(result), pfi.plot.response_map(result, ("1992-01", "1992-03"))
    whole, *regions = reading.panels(lines)
    assert len(regions) == 2
    np.testing.assert_allclose(whole.lines[-1].get_ydata(), result["response"].mean("member"))
    assert reading.titles(maps)[0] == "T050 due to AOD, 1992-01 to 1992-03"
    reading.assert_fits(lines)


@pytest.mark.parametrize(
    ("coords", "expected"),
    [
        ({"source_id": ["a", "b", "c"], "member_id": ("source_id", ["r1", "r1", "r2"])}, [[0], [1], [2]]),
        (
            {"run": ["a.1", "b.1", "a.2"], "source_id": ("run", list("aba")), "member": ("run", [1, 1, 2])},
            [[0, 2], [1]],
        ),
        ({"member": [4, 5, 6], "seed": ("member", [7, 8, 9])}, [[0, 1, 2]]),
        ({"size": [1.0, 2.0, 3.0]}, [[0], [1], [2]]),
    ],
)
def test_only_members_of_one_model_are_pooled(coords, expected):
    dim = next(iter(coords))
    found = ensembles_of(xr.Dataset(coords=coords), {dim: 3})
    assert [[run[dim] for run in ensemble.runs] for ensemble in found] == expected
