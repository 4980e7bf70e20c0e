"""Killed processes, a full disk and two runs at once, on a disk and in a bucket."""

import contextlib
import errno
import itertools
import json
import multiprocessing
import os
import random
import shutil
import signal
import stat
import subprocess
import sys
import threading

import dask
import pytest
import xarray as xr

import pangeo_fi as pfi
from pangeo_fi.data.storage.folder import Folder
from pangeo_fi.study.store.groups import dataset
from pangeo_fi.study.store.store import Store
from tests.servers import free_ports, listening, wait_until
from tests.study.studies import ENTRY, MEMBERS, assert_same, assert_same_study, command, run, write, write_runs

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "posix", reason="needs signals and a fork server")]

STOPPED = 9  # with a message; a traceback would exit with 1
PROCESSES = multiprocessing.get_context("forkserver" if os.name == "posix" else "spawn")
PROCESSES.set_forkserver_preload(["distributed", "pangeo_fi.study.run", "pangeo_fi.data.files.open_fields", __name__])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    write_runs(folder / "runs")
    return folder


@pytest.fixture(scope="module")
def clean(folder):
    """The result of a run that nothing disturbed, and how many times it wrote."""
    with pytest.MonkeyPatch.context() as patch:
        writes, original = [], Folder.write
        patch.setattr(Folder, "write", lambda self, files: writes.append(1) or original(self, files))
        return run(study_for(folder, folder / "clean.zarr")), len(writes)


def study_for(folder, output, options=None, entry=ENTRY):
    table = ", ".join(f"{name} = {json.dumps(value)}" for name, value in (options or {}).items())
    top = f"output = '{output}'\nreport = false\nstorage_options = {{ {table} }}"
    return write(folder, MEMBERS, entry, top=top, name=f"{random.SystemRandom().getrandbits(48)}.toml")


def run_until(study, writes, delay, scheduler=None):
    """Run the study, and kill this process or the scheduler `delay` seconds after so many writes have begun."""
    count, original = itertools.count(), Folder.write
    victim, address = scheduler or (os.getpid(), "none")

    def write(self, files):
        if next(count) == writes:
            threading.Timer(delay, os.kill, (victim, signal.SIGKILL)).start()
        original(self, files)

    Folder.write = write
    with dask.config.set({"distributed.comm.timeouts.connect": "3s"}):
        os._exit(STOPPED if command("run", study, "--quiet", "--cluster", address).exit_code else 0)


def serve(port):
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", scheduler_port=port, dashboard_address=None
    ):
        threading.Event().wait()


@contextlib.contextmanager
def started(function, *args):
    process = PROCESSES.Process(target=function, args=args)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def assert_recovers(study, output, expected, monkeypatch, options=None):
    """Nothing in the store reads as whole but is wrong, and the next run finishes it without redoing any of it."""
    store = Store(Folder(output, options))
    for path, found in (xr.open_groups(output, engine="zarr", storage_options=options) if store.exists else {}).items():
        assert_same(found, dataset(expected[path]))
    try:
        assert_same_study(pfi.open_result(output, storage_options=options), expected)
        was_complete = True
    except pfi.StoreError:
        was_complete = False
    arrays = tuple(f"{array}/" for record in store.contents.values() if record for array in record["arrays"])
    finished = {name for name in store.folder.sizes() if name.endswith(".npz") or name.startswith(arrays)}
    with monkeypatch.context() as patch:
        written, original = set(), Folder.write
        patch.setattr(Folder, "write", lambda self, files: written.update(files) or original(self, files))
        assert_same_study(run(study), expected)
    assert not written & finished
    assert not [name for name in Folder(output, options).sizes() if name.endswith((".partial", ".claim"))]
    return was_complete, len(finished)


@pytest.mark.parametrize(("victim", "points"), [("client", 20), ("scheduler", 20), ("client on s3", 2)])
def test_a_run_killed_at_a_random_point_is_finished_by_the_next(folder, clean, victim, points, request, monkeypatch):
    bucket = request.getfixturevalue("s3") if "s3" in victim else None
    (expected, writes), draw, outcomes = clean, random.Random(victim), []
    for point in range(points):
        output, options = (bucket.url("s.zarr"), bucket.options) if bucket else (f"{folder}/{victim}{point}.zarr", None)
        study, scheduler = study_for(folder, output, options), None
        with contextlib.ExitStack() as stack:
            if victim == "scheduler":
                [port] = free_ports(1)
                scheduler = stack.enter_context(started(serve, port)).pid, f"tcp://127.0.0.1:{port}"
                wait_until(lambda port=port: listening(port), "the scheduler")
            last = writes // 2 if scheduler else writes - 1  # after that, the scheduler has no work left
            client = stack.enter_context(
                started(run_until, study, draw.randrange(last), draw.uniform(0, 0.03), scheduler)
            )
            client.join(120)
            assert client.exitcode in (0, STOPPED if scheduler else -signal.SIGKILL)
        outcomes.append(assert_recovers(study, output, expected, monkeypatch, options))
    stopped = [finished for was_complete, finished in outcomes if not was_complete]
    assert len(stopped) >= points / 2
    # The client keeps all the pieces of a run as it arrives, so a lost scheduler can stop it only between runs.
    assert len(set(stopped)) >= (2 if victim == "scheduler" else points / 5)


@pytest.mark.parametrize("share", [0, 0.05, 0.4, 0.9])
def test_a_full_disk_is_named_and_the_next_run_goes_on(folder, clean, share, monkeypatch):
    output = folder / f"full{share}.zarr"
    study, fsync = study_for(folder, output), os.fsync
    room = [share * sum(Folder(folder / "clean.zarr").sizes().values())]

    def flush_what_fits(descriptor):
        if stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
            room[0] -= status.st_size
        if room[0] < 0:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", flush_what_fits)
        result = command("run", study)
    assert result.exit_code == 1
    assert "No space left on device" in result.stderr
    assert not assert_recovers(study, output, clean[0], monkeypatch)[0]


@pytest.mark.parametrize("share", [0.01, 0.1, 0.3, 0.6, 0.9])
def test_a_real_file_system_that_fills_is_named_and_the_next_run_goes_on(folder, clean, share, tmp_path, monkeypatch):
    """The disk is a small tmpfs that only this run can see. What it left is copied out before the disk goes."""
    alone = ["unshare", "--mount", "--map-root-user", "sh", "-c"]
    disk, left = tmp_path / "disk", tmp_path / "left"
    disk.mkdir()
    mount = 'mount -t tmpfs -o size="$1" none "$0"'
    if not shutil.which("unshare") or subprocess.run([*alone, mount, disk, "4k"], capture_output=True).returncode:
        pytest.skip("this user cannot mount a file system")
    pages = sum(-(-size // 4096) for size in Folder(folder / "clean.zarr").sizes().values())
    study = study_for(folder, disk / "out.zarr")
    script = f'{mount} && "$2" -m pangeo_fi run "$3"; code=$?; cp -a "$0" "$4"; exit $code'
    words = [disk, f"{4 * int(1 + share * pages)}k", sys.executable, study, left]
    result = subprocess.run([*alone, script, *words], capture_output=True, text=True)
    assert (result.returncode, "Traceback" in result.stderr) == (1, False)
    assert "No space left on device" in result.stderr
    left.replace(disk)
    assert not assert_recovers(study, disk / "out.zarr", clean[0], monkeypatch)[0]


@pytest.mark.parametrize("place", ["disk", "s3"])
def test_two_studies_run_at_once_on_one_output_leave_one_or_the_other(folder, clean, place, request):
    bucket = request.getfixturevalue(place) if place != "disk" else None
    output, options = (bucket.url("s.zarr"), bucket.options) if bucket else (folder / "both.zarr", None)
    other = ENTRY.replace("modes = 3", "modes = 2")
    studies = [study_for(folder, output, options, entry) for entry in (ENTRY, other)]
    with started(run_until, studies[0], -1, 0) as first, started(run_until, studies[1], -1, 0) as second:
        first.join(120)
        second.join(120)
        assert (first.exitcode, second.exitcode) == (0, 0)
    tree = pfi.open_result(output, storage_options=options)
    last = json.loads(tree.attrs["study"])["importance"][0]["modes"]
    assert_same_study(tree, clean[0] if last == 3 else run(study_for(folder, folder / "other.zarr", entry=other)))


@pytest.mark.parametrize("place", ["s3", "gcs"])
def test_a_bucket_takes_the_store_from_workers_and_keeps_no_credentials(folder, place, request, client, monkeypatch):
    monkeypatch.setattr("pangeo_fi.study.store.groups.GATHERED", 1000)
    bucket, maps = request.getfixturevalue(place), ENTRY + "maps = true"
    output = bucket.url("s.zarr")
    assert_same_study(
        run(study_for(folder, output, bucket.options, maps)), run(study_for(folder, folder / "maps.zarr", entry=maps))
    )
    root = Folder(output, bucket.options).read("zarr.json").decode()
    assert "importance_map" in root
    assert not any(value in root for value in bucket.options.values() if value != "anon")
