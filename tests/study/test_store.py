import contextlib
import json
import os
from pathlib import Path

import dask.array
import numpy as np
import pytest
import xarray as xr
import zarr

import pangeo_fi as pfi
from pangeo_fi.data.storage.folder import Folder
from pangeo_fi.study.store import groups, pieces
from pangeo_fi.study.store.groups import dataset
from pangeo_fi.study.store.store import Store, writing


def result(value=1.0, members=("r1", "r2"), calendar="360_day"):
    time = xr.date_range("1990-01", periods=4, freq="MS", calendar=calendar)
    return xr.Dataset(
        {
            "importance": (("member", "feature", "time"), np.full((len(members), 2, 4), value), {"units": "K"}),
            "significant": ("time", [True, False, False, value > 1]),
            "modes": ((), 20),
        },
        {"member": list(members), "feature": ["AOD", "T050"], "time": time},
        {"target": "T050"},
    )


def write(url, options=None, **results):
    with writing(Folder(url, options)) as store:
        for name, ds in results.items():
            store.put(f"importance/{name}", {"": ds, "counterfactual": ds / 2}, key=name)
        store.commit(complete=True)


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("calendar", ["standard", "360_day", "noleap"])
def test_a_saved_result_comes_back_the_same_with_and_without_the_package(tmp_path, calendar):
    pfi.save(result(calendar=calendar), tmp_path / "r.zarr")
    back = pfi.open_result(tmp_path / "r.zarr")
    xr.testing.assert_identical(back.drop_attrs(deep=False), result(calendar=calendar).drop_attrs(deep=False))
    assert back.attrs == {"target": "T050", "format_version": 1, "pangeo_fi_version": pfi.__version__}
    xr.testing.assert_equal(xr.open_zarr(tmp_path / "r.zarr"), back)


@pytest.mark.filterwarnings("error")
def test_plain_xarray_opens_the_groups(tmp_path):
    write(tmp_path / "s.zarr", a=result(1), b=result(2))
    xr.testing.assert_identical(xr.open_zarr(tmp_path / "s.zarr", group="importance/b"), result(2))
    tree = xr.open_datatree(tmp_path / "s.zarr")
    xr.testing.assert_equal(tree["importance/a/counterfactual"].to_dataset(), result(1) / 2)
    direct = xr.open_zarr(tmp_path / "s.zarr/importance/a", consolidated=False)
    xr.testing.assert_identical(direct, result(1))


def test_a_child_may_have_other_members_than_its_parent(tmp_path):
    child, series = result(2, members=["r1", "r2", "r3"]), result()[["significant"]]
    with writing(Folder(tmp_path)) as store:
        store.put("importance/a", {"": result(), "counterfactual": child, "findings": series}, key="k")
        store.commit(complete=True)
    tree = pfi.open_result(tmp_path)
    xr.testing.assert_identical(dataset(tree["importance/a/counterfactual"]), child)
    xr.testing.assert_identical(dataset(tree["importance/a/findings"]), series)
    xr.testing.assert_identical(pfi.open_result(tmp_path, "importance/a/counterfactual"), child)


def test_a_tree_is_saved_whole(tmp_path):
    tree = xr.DataTree.from_dict({"/": result(1), "/inner/deep": result(3)})
    pfi.save(tree, tmp_path / "t.zarr")
    xr.testing.assert_equal(pfi.open_result(tmp_path / "t.zarr"), tree)


def test_save_replaces_only_its_own_and_only_when_told(tmp_path):
    pfi.save(result(1), tmp_path / "r.zarr")
    with pytest.raises(pfi.StoreError, match="overwrite=True"):
        pfi.save(result(2), tmp_path / "r.zarr")
    pfi.save(pfi.open_result(tmp_path / "r.zarr")[["importance"]].chunk() * 5, tmp_path / "r.zarr", overwrite=True)
    xr.testing.assert_equal(pfi.open_result(tmp_path / "r.zarr"), result(5)[["importance"]])
    write(tmp_path / "study.zarr", a=result())
    with pytest.raises(pfi.StoreError, match="holds a study"):
        pfi.save(result(), tmp_path / "study.zarr", overwrite=True)


@pytest.mark.parametrize("theirs", ["file", "folder", "zarr 2", "zarr 3"])
def test_what_somebody_else_wrote_is_not_touched(tmp_path, theirs):
    place = tmp_path / "out.zarr"
    if theirs.startswith("zarr"):
        result()[["modes"]].to_zarr(place, zarr_format=int(theirs[-1]), consolidated=False)
    else:
        file = place if theirs == "file" else place / "notes.txt"
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")
    before = files(tmp_path)
    with pytest.raises(pfi.StoreError, match="left alone"):
        pfi.save(result(), place, overwrite=True)
    assert files(tmp_path) == before


@pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:Object at")
def test_a_group_added_by_hand_is_kept_and_never_replaced(tmp_path):
    write(tmp_path, a=result())
    result(7)[["modes"]].to_zarr(tmp_path, group="importance/mine")
    write(tmp_path, a=result(2))
    assert pfi.open_result(tmp_path)["importance/mine/modes"] == 20
    with writing(Folder(tmp_path)) as store, pytest.raises(pfi.StoreError, match="importance/mine"):
        store.require_free("importance/mine")


def test_a_lost_chunk_is_an_error_and_is_not_reused(tmp_path):
    write(tmp_path, a=result(), b=result())
    (tmp_path / "importance/a/importance/c/0/0/0").unlink()
    with pytest.raises(pfi.StoreError, match="importance/a has lost"):
        pfi.open_result(tmp_path)
    with writing(Folder(tmp_path)) as store:
        assert (store.holds("importance/a", "a"), store.holds("importance/b", "b")) == (False, True)
        assert not store.holds("importance/b", "another key")


def test_a_later_format_is_refused(tmp_path):
    write(tmp_path, a=result())
    root = json.loads((tmp_path / "zarr.json").read_text())
    root["attributes"]["format_version"] = 99
    (tmp_path / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(pfi.StoreError, match=r"format 99.*upgrade"):
        pfi.open_result(tmp_path)


def test_misspelt_groups_and_absent_stores_are_named(tmp_path):
    with pytest.raises(pfi.StoreError, match="no result at"):
        pfi.open_result(tmp_path / "absent.zarr")
    write(tmp_path, first=result())
    with pytest.raises(pfi.InputError, match="Did you mean 'importance/first'"):
        pfi.open_result(tmp_path, "importance/frist")


class Killed(BaseException):
    pass


@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_stopping_before_any_single_file_leaves_the_old_result_the_new_one_or_none(tmp_path, monkeypatch):
    old, new = (result(value)[["importance"]].drop_vars(["member", "feature", "time"]) for value in (1, 2))
    budget = [np.inf]

    def one_at_a_time(method):
        def change(folder, names):
            for name in names:
                budget[0] -= "claims" not in name
                if budget[0] < 0 and "claims" not in name:
                    raise Killed
                method(folder, {name: names[name]} if isinstance(names, dict) else [name])

        return change

    monkeypatch.setattr(Folder, "write", one_at_a_time(Folder.write))
    monkeypatch.setattr(Folder, "remove", one_at_a_time(Folder.remove))
    seen = []
    while not seen or budget[0] < 0:
        url, budget[0] = tmp_path / f"{len(seen)}.zarr", np.inf
        write(url, a=old)
        budget[0] = len(seen)
        with contextlib.suppress(Killed):
            write(url, a=new)
        values = set()
        for options in ({"group": "importance/a"}, {"group": "importance/a", "consolidated": False}):
            with contextlib.suppress(KeyError, FileNotFoundError):
                values |= set(xr.open_zarr(url, **options).importance.values.flat)
        assert values in ({1}, {2}, set())
        if xr.open_zarr(url).attrs["complete"]:
            assert set(pfi.open_result(url)["importance/a/counterfactual/importance"].values.flat) == {min(values) / 2}
        else:
            with pytest.raises(pfi.StoreError, match="not complete"):
                pfi.open_result(url)
        seen.append(values)
    assert (seen[0], seen[-1]) == ({1}, {2})
    assert set() in seen


@pytest.mark.slow
def test_large_lazy_arrays_are_written_by_the_workers(tmp_path, client, monkeypatch):
    monkeypatch.setattr(groups, "GATHERED", 10)
    values = np.arange(120.0).reshape(10, 12)
    values[:4] = np.nan
    lazy = xr.Dataset({"map": (("time", "cell"), dask.array.from_array(values, chunks=((3, 4, 3), (12,))))})
    pfi.save(lazy, tmp_path / "r.zarr")
    np.testing.assert_array_equal(pfi.open_result(tmp_path / "r.zarr")["map"], values)
    assert len(list((tmp_path / "r.zarr/map/c").iterdir())) == 3


def test_a_failure_while_writing_leaves_nothing(tmp_path, monkeypatch):
    def fail(block):
        raise pfi.InputError("unreadable")

    monkeypatch.setattr(groups, "GATHERED", 10)
    lazy = result().assign(map=("cell", dask.array.ones(9, chunks=3).map_blocks(fail, meta=np.empty(0))))
    with pytest.raises(pfi.InputError, match="unreadable"):
        write(tmp_path / "s.zarr", a=lazy)
    assert not (tmp_path / "s.zarr").exists()


def test_a_writer_that_was_taken_for_dead_can_write_no_more(tmp_path, monkeypatch):
    with writing(Folder(tmp_path)) as stalled:
        monkeypatch.setattr("pangeo_fi.data.storage.lease.EXPIRY", 0.2)  # the first writer's next pulse is 5 s away
        write(tmp_path, a=result(2))
        with pytest.raises(pfi.StoreError, match="took over"):
            stalled.put("importance/a", {"": result(1)}, key="old")
    xr.testing.assert_identical(pfi.open_result(tmp_path, "importance/a"), result(2))


NOTES = ["NOTES.txt", ".notes", "big.nc.partial", "1991.06.partial", "importance/README", "figures/c/0.png"]


def add_notes(folder):
    for name in NOTES:
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        (folder / name).write_text("mine")
    return lambda: all((folder / name).read_text() == "mine" for name in NOTES)


def test_files_that_the_user_added_outlast_the_result_around_them(tmp_path):
    pfi.save(result(1), tmp_path / "r.zarr")
    write(tmp_path / "s.zarr", a=result(1))
    kept = [add_notes(tmp_path / "r.zarr"), add_notes(tmp_path / "s.zarr/importance/a")]
    pfi.save(result(2)[["significant"]], tmp_path / "r.zarr", overwrite=True)
    write(tmp_path / "s.zarr", a=result(2))
    assert all(check() for check in kept)
    xr.testing.assert_equal(pfi.open_result(tmp_path / "r.zarr"), result(2)[["significant"]])
    assert not (tmp_path / "r.zarr/importance/c").exists()


def test_what_the_user_adds_after_a_writer_was_killed_is_not_taken_for_its_remains(tmp_path, monkeypatch):
    def killed(*args):
        raise Killed

    pfi.save(result(1), tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr("pangeo_fi.study.store.store.write_arrays", killed)
        with pytest.raises(Killed):
            pfi.save(result(2), tmp_path, overwrite=True)
    pfi.save(result(5), tmp_path / "model.zarr")
    with pytest.raises(pfi.StoreError, match=r"model\.zarr"):
        pfi.save(result(3), tmp_path)
    xr.testing.assert_equal(pfi.open_result(tmp_path / "model.zarr"), result(5))


@pytest.mark.parametrize("added", ["group", "variable", "model", "file in the way"])
def test_overwrite_is_refused_where_it_would_lose_what_the_user_added(tmp_path, added):
    pfi.save(result(1), tmp_path)
    if added == "model":
        pfi.save(result(), tmp_path / "model.zarr")
    elif added == "file in the way":
        (tmp_path / "new").write_text("mine")
    else:
        zarr.create_array(tmp_path, name="mine/x" if added == "group" else "x", data=np.ones(2))
    before = files(tmp_path)
    with pytest.raises(pfi.StoreError, match="left alone"):
        pfi.save(result(2).assign(new=1), tmp_path, overwrite=True)
    assert files(tmp_path) == before


def test_a_result_that_cannot_be_stored_does_not_cost_the_old_one(tmp_path):
    pfi.save(result(1), tmp_path)
    with pytest.raises(TypeError):
        pfi.save(result(2).assign_attrs(bad=object()), tmp_path, overwrite=True)
    xr.testing.assert_equal(pfi.open_result(tmp_path), result(1))


def test_a_damaged_chunk_of_the_right_size_is_an_error_and_is_not_reused(tmp_path):
    write(tmp_path, a=result())
    for chunk in [path for path in files(tmp_path) if path.name != "zarr.json" and "counterfactual" not in path.parts]:
        sound = chunk.read_bytes()
        chunk.write_bytes(sound[:-5] + bytes([sound[-5] ^ 1]) + sound[-4:])
        with pytest.raises(pfi.StoreError, match="is damaged"):
            pfi.open_result(tmp_path)
        assert not Store(Folder(tmp_path)).holds("importance/a", "a")
        chunk.write_bytes(sound)
    assert Store(Folder(tmp_path)).holds("importance/a", "a")


def test_every_file_is_on_the_disk_before_it_gets_its_name(tmp_path, monkeypatch):
    flushed, fsync, replace = set(), os.fsync, Path.replace
    monkeypatch.setattr(os, "fsync", lambda descriptor: flushed.add(os.fstat(descriptor).st_ino) or fsync(descriptor))

    def checked_replace(draft, path):
        assert draft.stat().st_ino in flushed
        return replace(draft, path)

    monkeypatch.setattr(Path, "replace", checked_replace)
    monkeypatch.setattr(groups, "GATHERED", 10)
    pfi.save(result().chunk(member=1), tmp_path / "r.zarr")
    assert {path.stat().st_ino for path in tmp_path.rglob("*")} <= flushed


def test_a_piece_is_made_once_and_again_if_damaged(tmp_path):
    made, piece = [], xr.Dataset({"scores": (("time", "mode"), np.ones((4, 2)))})

    def get():
        return pieces.Pieces(Folder(tmp_path)).get("k", lambda: made.append(1) or piece)

    xr.testing.assert_identical(get(), get())
    assert len(made) == 1
    (file,) = tmp_path.rglob("*.npz")
    file.write_bytes(file.read_bytes().replace(np.float64(1).tobytes(), np.float64(3).tobytes(), 1))
    xr.testing.assert_identical(get(), piece)
    assert len(made) == 2
