import threading

import numpy  # noqa: F401  (loads BLAS)
import threadpoolctl

from pangeo_fi.cluster.tasks import one_blas_thread, stream


def blas_threads():
    return {library["num_threads"] for library in threadpoolctl.threadpool_info() if "numpy" in library["filepath"]}


def test_blas_has_one_thread_inside_a_task_whichever_threads_enter_and_leave():
    before, seen = blas_threads(), []

    def inside():
        with one_blas_thread:
            seen.append(blas_threads())

    inside()
    (other := threading.Thread(target=inside)).start()
    other.join()
    one_blas_thread.__enter__()
    (other := threading.Thread(target=one_blas_thread.__exit__)).start()
    other.join()
    assert seen == [{1}, {1}]
    assert blas_threads() == before


def test_a_stream_keeps_order_and_a_bounded_number_in_flight():
    started = []
    results = stream(lambda item: started.append(item) or item, iter(range(100)), width=2)
    assert next(results) == 0
    assert len(started) <= 4
    assert list(results) == list(range(1, 100))
