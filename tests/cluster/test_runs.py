import threading

import dask
import pytest
import threadpoolctl

from pangeo_fi.cluster.runs import compute, map_runs


@pytest.fixture(params=["threads", pytest.param("client", marks=pytest.mark.slow)])
def _anywhere(request):
    if request.param == "client":
        request.getfixturevalue("client")


@pytest.mark.usefixtures("_anywhere")
def test_results_keep_their_order_and_few_runs_are_under_way():
    built, finished, under_way = [], [], []

    def build(run):
        built.append(run)
        under_way.append(len(built) - len(finished))
        return dask.delayed(divmod)(10 * run["model"] + run["member"], 10)

    def finish(result):
        finished.append(result)
        return list(result)

    results = map_runs(build, {"model": 3, "member": 4}, "", at_once=3, finish=finish)
    assert results == [[model, member] for model in range(3) for member in range(4)]
    assert max(under_way) == 3


@pytest.mark.usefixtures("_anywhere")
def test_an_error_stops_the_later_runs_and_keeps_the_earlier():
    finished = []
    with pytest.raises(ZeroDivisionError):
        map_runs(lambda run: 6 / dask.delayed(2 - run["member"]), {"member": 9}, "", at_once=1, finish=finished.append)
    assert finished == [3, 6]


def test_blas_has_one_thread_in_a_task_and_its_own_again_afterwards():
    def blas_threads():
        return {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if "numpy" in pool["filepath"]}

    with threadpoolctl.threadpool_limits(2):
        assert compute(dask.delayed(blas_threads)()) == ({1},)
        assert blas_threads() == {2}


@pytest.mark.slow
def test_waiting_ends_when_the_client_has_lost_its_scheduler(client):
    with dask.annotate(resources={"absent": 1}):
        never = dask.delayed(print)()
    threading.Timer(0.5, client.close).start()
    with pytest.raises(ConnectionError, match="scheduler was lost"):
        compute(never)
