import hashlib
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import pangeo_fi as pfi
from pangeo_fi.data.storage import lease
from pangeo_fi.data.storage.folder import Folder


@pytest.fixture(params=["disk", pytest.param("seaweed", marks=pytest.mark.slow)])
def folder(request, tmp_path):
    if request.param == "disk":
        return Folder(tmp_path / "new")
    bucket = request.getfixturevalue(request.param)
    return Folder(bucket.url(), bucket.options)


def count_at_once(folder, writers=6, rounds=3):
    def add_one(_):
        lease.update_file(f"{folder.url}/count", lambda old: b"%d" % (int(old or 0) + 1), folder.storage_options)

    with ThreadPoolExecutor(writers) as threads:
        list(threads.map(add_one, range(writers * rounds)))
    return int(folder.read("count")) / (writers * rounds)


def test_a_file_is_created_once(folder):
    folder.create("a", b"first")
    folder.create("a", b"second")
    assert folder.read("a") == b"first"


def test_no_change_is_lost_and_no_claim_stays(folder):
    assert count_at_once(folder) == 1
    assert list(folder.sizes()) == ["count"]


def test_of_many_who_find_a_writer_dead_one_at_a_time_takes_over(folder):
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as gone:
        pass
    with lease.lease(folder, "count"):
        [first] = folder.sizes()
        claim = json.loads(folder.read(first))
    folder.write({first: json.dumps(claim | {"pid": gone.pid}).encode()})
    assert count_at_once(folder) == 1
    assert list(folder.sizes()) == ["count"]


def test_a_claim_left_empty_expires(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "EXPIRY", 0.05)
    Folder(tmp_path).write({".pangeo-fi/claims/first.claim": b""})
    with lease.lease(Folder(tmp_path)) as require_held:
        require_held()
    assert list(tmp_path.iterdir()) == []


def test_a_writer_with_a_pulse_is_waited_for_and_one_without_is_not(tmp_path, monkeypatch):
    """The waiter's clock jumps a minute with each pause, and the holder on another machine beats during ten."""
    folder, pauses = Folder(tmp_path), []
    with lease.lease(folder) as require_held:
        pulse = hashlib.sha256(folder.read(".pangeo-fi/claims/first.claim")).hexdigest()[:32]

        class Clock:
            @staticmethod
            def monotonic():
                return 60.0 * len(pauses)

            @staticmethod
            def sleep(_):
                require_held()
                pauses.append(1)
                if len(pauses) <= 10:
                    folder.write({f".pangeo-fi/claims/{pulse}.pulse": bytes(len(pauses))})

        monkeypatch.setattr(lease, "time", Clock)
        with lease.lease(folder):
            assert len(pauses) == 11
            with pytest.raises(pfi.StoreError, match="took over"):
                require_held()
