"""A second run does only what is missing or changed, and never reuses what is stale."""

import json
import shutil
import subprocess
import sys

import pytest
import xarray as xr

import pangeo_fi as pfi
from pangeo_fi.features import decomposition
from pangeo_fi.study.store.groups import dataset
from tests.study.studies import (
    ENTRY,
    ESN,
    MEMBERS,
    NETWORK,
    assert_same,
    assert_same_study,
    command,
    run,
    simulated,
    stamps,
    write,
    write_run,
    write_runs,
)

pytestmark = pytest.mark.slow

WITH_CALM = MEMBERS + '[counterfactual]\npath = "calm/*.zarr"\nmembers = true\n'
CROSS_VALIDATION = f'[[cross_validate]]\nname = "c"\ntrain_until = "1992-06"\n{NETWORK}'


@pytest.fixture
def made(monkeypatch):
    """Counts the runs' EOFs that are computed."""
    calls, find = [], decomposition.left_vectors
    monkeypatch.setattr(decomposition, "left_vectors", lambda *args: calls.append(1) or find(*args))

    def count():
        found = len(calls)
        calls.clear()
        return found

    return count


def expected(fields, esn=ESN, **anomalies):
    return pfi.stzfi(pfi.anomalies(fields, **anomalies), esn, surrogates=3)


def test_only_what_changed_is_done_again(tmp_path, made):
    write_runs(tmp_path / "runs")
    run(write(tmp_path, MEMBERS, ENTRY))
    assert made() == 4
    first = stamps(tmp_path / "out.zarr/importance/a/importance")

    run(write(tmp_path, "# A comment", MEMBERS, ENTRY, ENTRY.replace('"a"', '"b"').replace("hidden = 8", "hidden = 9")))
    assert made() == 0
    assert stamps(tmp_path / "out.zarr/importance/a/importance") == first

    write_run(tmp_path / "runs/r3.zarr", 3)
    tree = run(write(tmp_path, MEMBERS, ENTRY))
    assert made() == 2
    assert_same(tree["importance/a"], expected(simulated(3)))


def test_the_runs_of_a_training_period_are_reduced_once(tmp_path, made):
    write_runs(tmp_path / "runs")
    run(write(tmp_path, MEMBERS, CROSS_VALIDATION))
    assert made() == 4

    write_run(tmp_path / "runs/r3.zarr", 3)
    tree = run(write(tmp_path, MEMBERS, CROSS_VALIDATION.replace('"1992-06"', '["1992-06", "1993-01"]')))
    assert made() == 2 + 6
    assert_same(tree["cross_validate/c"], pfi.cross_validate(simulated(3), ESN, ["1992-06", "1993-01"], anomalies={}))

    search = f'[[tune]]\nname = "t"\ntrain_until = "1992-06"\n{NETWORK}grid = {{ ridge = [1, 2] }}'
    run(write(tmp_path, MEMBERS, search))
    made()
    run(write(tmp_path, MEMBERS, search.replace("[1, 2]", "[1, 3]")))
    assert made() == 0


def test_pieces_made_by_one_process_serve_another(tmp_path):
    write_runs(tmp_path / "runs")
    run(write(tmp_path, MEMBERS, ENTRY + "regions = 90"))
    pieces = stamps(tmp_path, "*.npz")
    study = write(tmp_path, MEMBERS, ENTRY + "regions = 90\nridge = 1")
    subprocess.run([sys.executable, "-m", "pangeo_fi", "run", study], check=True, capture_output=True)
    assert stamps(tmp_path, "*.npz") == pieces
    assert json.loads(pfi.open_result(tmp_path / "out.zarr", "importance/a").attrs["settings"])["ridge"] == 1


def _swap(folder):
    for old, new in [("r1", "r0"), ("r2", "r1"), ("r0", "r2")]:
        (folder / f"runs/{old}.zarr").rename(folder / f"runs/{new}.zarr")


CHANGES = {
    "the values of a run": lambda folder: write_run(folder / "runs/r2.zarr", 2, seed=5),
    "the values of a baseline": lambda folder: write_run(folder / "calm/r1.zarr", 1, seed=5),
    "which run has which label": _swap,
    "the period": (MEMBERS, MEMBERS + 'period = ["1990-03", ""]\n'),
    "what a name stands for": ("members = true\n", 'members = true\nrename = { LWTUP = "AOD" }\n'),
    "the grid": ("members = true\n", "members = true\ngrid = [2, 3]\n"),
    "the baseline": ("[data]", '[anomalies]\nbaseline = "own"\n[data]'),
    "the climatology's period": ("[data]", "[anomalies]\nperiod = [1990, 1992]\n[data]"),
    "the scaling": ("[data]", "[anomalies]\nstandardize = false\n[data]"),
    "the weights of the EOFs": ("modes = 3", 'modes = 3\neof_weights = "none"'),
    "the lead": ("modes = 3", "modes = 3\nlead = 2"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_after_a_change_the_result_is_that_of_a_fresh_run(tmp_path, change):
    write_runs(tmp_path / "runs")
    write_runs(tmp_path / "calm", eruption_size=0)
    text = WITH_CALM + ENTRY + CROSS_VALIDATION
    before = run(write(tmp_path, text))
    if callable(CHANGES[change]):
        CHANGES[change](tmp_path)
    else:
        text = text.replace(*CHANGES[change])
    resumed = run(write(tmp_path, text))
    shutil.rmtree(tmp_path / "out.zarr")
    assert_same_study(resumed, run(tmp_path / "study.toml"))
    with pytest.raises(AssertionError):
        assert_same(resumed["importance/a"], dataset(before["importance/a"]))


def test_a_result_that_leaves_the_study_is_kept_until_it_is_pruned(tmp_path):
    write_runs(tmp_path / "runs", 1)
    run(write(tmp_path, MEMBERS, ENTRY))
    study = write(tmp_path, MEMBERS, ENTRY.replace('"a"', '"b"').replace("AOD", "LWTUP"))
    assert "no longer in the study: importance/a" in command("run", study).stdout
    tree = pfi.open_result(tmp_path / "out.zarr")
    assert (set(tree["importance"].children), set(tree["fields"].children)) == ({"a", "b"}, {"LWTUP", "T050"})
    assert set(run(study, prune=True)["importance"].children) == {"b"}
    assert not [*tmp_path.rglob("*.npz"), *tmp_path.glob("out.zarr/importance/a")]


def test_a_failed_run_leaves_the_last_result_as_it_was(tmp_path):
    write_runs(tmp_path / "runs")
    study = write(tmp_path, MEMBERS, ENTRY)
    before = run(study)
    (tmp_path / "runs/r2.zarr/T050/1.0.0").write_bytes(b"truncated")
    with pytest.raises(pfi.StoreError, match=r"r2\.zarr"):
        run(study)
    assert pfi.open_result(tmp_path / "out.zarr").identical(before)


def _cut_a_chunk_short(store):
    (store / "T050/1.0.0").write_bytes(b"")


def _lose_the_metadata(store):
    for name in (".zmetadata", ".zgroup"):
        (store / name).write_text("{")


@pytest.mark.parametrize("damage", [_cut_a_chunk_short, _lose_the_metadata])
@pytest.mark.parametrize("source", ["files", "catalog"])
def test_a_bad_store_is_skipped_and_recorded_if_the_study_says_so(tmp_path, damage, source):
    write_runs(tmp_path / "runs", 3)
    rows = [{"zstore": str(tmp_path / f"runs/r{n}.zarr"), "source_id": "M", "member_id": f"r{n}"} for n in (1, 2, 3)]
    data = MEMBERS if source == "files" else '[data]\ncatalog = "catalog.json"\n'
    if source == "catalog":
        pfi.write_catalog(rows, tmp_path / "catalog.json")
    damage(tmp_path / "runs/r2.zarr")
    with pytest.raises(pfi.InputError, match=r"r2\.zarr"):
        run(write(tmp_path, data, ENTRY))
    assert not (tmp_path / "out.zarr/zarr.json").exists()

    study = write(tmp_path, data + "skip_bad = true", ENTRY)
    tree = run(study)
    assert_same(
        dataset(tree["importance/a"]).rename({"member_id": "member"} if source == "catalog" else {}),
        expected(simulated(3).sel(member=[1, 3])),
    )
    [left_out] = json.loads(tree.attrs["left_out"])
    assert "r2" in left_out["what"]
    assert "r2.zarr" in left_out["reason"]

    write_run(tmp_path / "runs/r2.zarr", 2)
    mended = run(study)
    assert (mended["importance/a/rmse"].shape[0], mended.attrs["left_out"]) == (3, "[]")


def test_a_run_goes_with_its_skipped_counterfactual(tmp_path):
    write_runs(tmp_path / "runs", 3)
    write_runs(tmp_path / "calm", 3, eruption_size=0)
    _cut_a_chunk_short(tmp_path / "calm/r1.zarr")
    tree = run(write(tmp_path, WITH_CALM + "skip_bad = true", ENTRY))
    kept = {"member": [2, 3]}
    assert_same(
        tree["importance/a"], expected(simulated(3).sel(kept), baseline=simulated(3, eruption_size=0).sel(kept))
    )
    assert {"what": "member r1", "reason": "its counterfactual was left out"} in json.loads(tree.attrs["left_out"])


def test_a_variable_that_the_user_added_to_a_result_is_never_lost(tmp_path):
    write_runs(tmp_path / "runs", 1)
    mine = run(write(tmp_path, MEMBERS, ENTRY))["importance/a/rmse"].rename("mine").variable
    xr.Dataset({"mine": mine}).to_zarr(tmp_path / "out.zarr", group="importance/a", mode="a", consolidated=False)
    for entry, options in [(ENTRY + "ridge = 1", {}), (ENTRY.replace('"a"', '"b"'), {"prune": True})]:
        with pytest.raises(pfi.StoreError, match=r"importance/a/mine.*would lose it"):
            run(write(tmp_path, MEMBERS, entry), **options)
    assert (tmp_path / "out.zarr/importance/a/mine/c").exists()
