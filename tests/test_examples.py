"""The studies of docs/paper.md: whole on the real data, and shrunk where the data are simulated."""

import re
from pathlib import Path

import numpy as np
import pytest

import pangeo_fi as pfi
from pangeo_fi.study.entries.summaries import errors
from pangeo_fi.study.store.groups import dataset

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(name, folder, change=str):
    study = folder / f"{name}.toml"
    study.write_text(change((EXAMPLES / study.name).read_text(encoding="utf-8")), encoding="utf-8")
    return pfi.run_study(study, progress=False)


def test_merra2_shows_pinatubo(data, tmp_path):
    (tmp_path / "merra2_1986_1995.nc").symlink_to(data / "merra2" / "merra2_1986_1995.nc")
    tree = run("merra2", tmp_path)
    for name in ("stratosphere", "tuned"):
        aerosol = dataset(tree[f"importance/{name}"]).sel(feature="TOTEXTTAU")
        peak = aerosol.isel(aerosol.importance.argmax(...))
        assert "1991-06" < peak.time.dt.strftime("%Y-%m") <= "1992-06"
        assert peak.importance > peak.null_upper
        assert 10 < peak.importance_by_lat.idxmax() < 30  # as in Fig. 11 of the paper
        found = dataset(tree[f"importance/{name}/findings"]).sel(feature="TOTEXTTAU")
        assert found.informative
        assert found.significant.sel(time="1991-10").all()
        assert not found.significant.sel(time=slice("1991-06")).any()
    assert tree["tune/stratosphere"].sizes["setting"] == 192
    skill = errors(dataset(tree["cross_validate/stratosphere"]))
    assert skill["network"] < min(skill["persistence"], skill["climatology"])
    assert (tmp_path / "merra2_report" / "report.html").exists()


def test_pcm_shows_agung_el_chichon_and_pinatubo(data, tmp_path):
    (tmp_path / "data").symlink_to(data)
    tree = run("pcm", tmp_path)
    significant = dataset(tree["importance/surface/findings"]).significant.sel(feature="AOD")
    years = significant.time.dt.year[significant].values
    assert {1964, 1983, 1992} <= set(years)
    eruptions = np.array([1902, 1912, 1963, 1968, 1974, 1982, 1991])
    assert all(((year > eruptions) & (year <= eruptions + 4)).any() for year in years)
    for group in ("cross_validate/surface", "hold_out/surface"):
        skill = errors(dataset(tree[group]))
        assert min(skill, key=skill.get) == "network"
    assert (tmp_path / "pcm_report" / "report.html").exists()


def shrunk(study):
    study = study.replace("options = {", "options = { grid = [6, 8],").replace("members = 5", "members = 2")
    study = re.sub(r"^(hidden = \[?)[\d, ]+", r"\g<1>25", study, flags=re.MULTILINE)
    study = re.sub(r"^modes = .*\n", "", study, flags=re.MULTILINE)
    study = re.sub(r"^target = ", "modes = 5\ntarget = ", study, flags=re.MULTILINE)
    return "report = false\n" + study.replace("[[importance]]", "[[importance]]\nsurrogates = 0\nreservoirs = 2")


@pytest.mark.parametrize("name", ["e3sm", "e3sm_sizes", "hswv"])
def test_aerosol_matters_more_than_in_the_counterfactual(name, tmp_path):
    tree = run(name, tmp_path, shrunk)
    forced, calm = (dataset(tree[f"importance/stratosphere{child}"]) for child in ("", "/counterfactual"))
    assert forced.importance.sel(feature="AOD").max() > 2 * calm.importance.sel(feature="AOD").max()
