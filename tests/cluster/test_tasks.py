import platform
import threading

import numpy as np
import pytest
import threadpoolctl

from pangeo_fi.cluster.process import in_task
from pangeo_fi.cluster.tasks import call, stream, waiting_for


def blas_threads():
    return {library["num_threads"] for library in threadpoolctl.threadpool_info() if "numpy" in library["filepath"]}


def test_blas_has_one_thread_inside_a_task_whichever_threads_enter_and_leave():
    before, seen = blas_threads(), []

    def inside():
        with in_task:
            seen.append(blas_threads())

    inside()
    (other := threading.Thread(target=inside)).start()
    other.join()
    in_task.__enter__()
    (other := threading.Thread(target=in_task.__exit__)).start()
    other.join()
    assert seen == [{1}, {1}]
    assert blas_threads() == before


def test_a_stream_keeps_order_and_a_bounded_number_in_flight():
    started = []
    results = stream(lambda item: started.append(item) or item, iter(range(100)), width=2)
    assert next(results) == 0
    assert len(started) <= 4
    assert list(results) == list(range(1, 100))


def test_waiting_ends_when_the_client_has_lost_its_scheduler(client):
    never = threading.Event()
    threading.Timer(0.2, client.close).start()
    with pytest.raises(ConnectionError, match="scheduler was lost"):
        waiting_for(client, never.wait)
    never.set()


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators are left alone")
def test_a_worker_reuses_freed_memory_inside_a_task_and_not_after_it(client):
    def faults():
        import resource

        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        for _ in range(50):
            np.ones(2**18)
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    def one_after_the_other():
        return call(faults), faults()

    inside, after = client.submit(one_after_the_other).result()
    assert inside < after / 10
