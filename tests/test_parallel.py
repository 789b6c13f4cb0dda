import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from variode import _parallel
from variode._parallel import Workers


def blas_threads(_=None):
    return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]


@pytest.mark.parametrize("n_jobs", [1, 3, None, -1, -1000])
def test_results_keep_their_order(n_jobs):
    workers = Workers(n_jobs)
    assert workers.map(lambda n: sum(workers.map(abs, range(n))), range(20)) == [n * (n - 1) // 2 for n in range(20)]


@pytest.mark.parametrize("n_jobs", [0, 1.5, "2"])
def test_bad_n_jobs(n_jobs):
    with pytest.raises(ValueError, match="n_jobs"):
        Workers(n_jobs)


@pytest.mark.parametrize("outlasts", [False, True])
def test_blas_is_serial_inside_and_restored_after_overlapping_calls(outlasts):
    before, entered, may_leave = blas_threads(), threading.Event(), threading.Event()

    def other_call():
        Workers(1).map(lambda _: (entered.set(), may_leave.wait(30)), [0])

    with ThreadPoolExecutor(1) as pool:
        for inside in Workers(2).stream(blas_threads, [0], 1):
            assert inside == [1] * len(before)
            other = pool.submit(other_call)
            entered.wait(30)
            if not outlasts:
                may_leave.set()
                other.result()
        may_leave.set()
    assert blas_threads() == before


def test_an_interrupt_drops_the_remaining_work():
    started, release = [], threading.Event()

    def work(item):
        started.append(item)
        if item == 0:
            raise KeyboardInterrupt
        release.wait(30)

    with pytest.raises(KeyboardInterrupt):
        Workers(2).map(work, range(100))
    release.set()
    assert len(started) <= 3


def test_numpy_error_state_reaches_the_threads():
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        Workers(2).map(np.log, [1.0, 0.0])


def test_progress_shows_only_on_long_work(capsys, monkeypatch):
    Workers(2).map(abs, range(3), "Quick")
    monkeypatch.setattr(_parallel, "_SECONDS_BEFORE_PROGRESS", 0)
    Workers(2, show_progress_bar=False).map(abs, range(3), "Hidden")
    assert capsys.readouterr().err == ""
    Workers(2).map(abs, range(3), "Long")
    assert "Long" in capsys.readouterr().err
