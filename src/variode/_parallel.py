"""Ordered work on a pool of threads."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import cache
from numbers import Integral
from typing import Any

import numba
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

_SECONDS_BEFORE_PROGRESS = 2.0  # on shorter work, a bar would only flicker
#: Inside a task, the signal that its caller has gone.
_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)
_blas_limit = threading.Lock()


@cache
def _thread_pools() -> ThreadpoolController:
    """Find the loaded libraries once, since that takes milliseconds. Only numpy's BLAS is used, and it is loaded."""
    return ThreadpoolController()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS at one thread.

    The limit is process-wide, and threadpoolctl lets only the thread that set it lift it. So a call that finds it set
    leaves it alone.
    """
    with ExitStack() as stack:
        if _blas_limit.acquire(blocking=False):
            stack.callback(_blas_limit.release)
            stack.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
        yield


def stoppable[T](items: Iterable[T]) -> Iterator[T]:
    """Yield the steps of a long task, which ends before the next one once Ctrl-C or an error has ended its caller."""
    abandoned = _abandoned.get()
    for item in items:
        if abandoned is not None and abandoned.is_set():
            raise CancelledError
        yield item


@dataclass(frozen=True)
class Workers:
    """How one call may use the machine.

    Attributes
    ----------
    n_jobs
        Number of threads. `None` or -1 is every core the process may use, -2 all but one, and so on.
    show_progress_bar
        Whether described work that lasts more than two seconds shows a bar.
    """

    n_jobs: int | None = None
    show_progress_bar: bool = True

    def __post_init__(self) -> None:
        if self.n_jobs is not None and (not isinstance(self.n_jobs, Integral) or self.n_jobs == 0):
            raise ValueError(f"n_jobs must be a positive integer, or None or -1 for every core; got {self.n_jobs!r}.")

    @property
    def n_threads(self) -> int:
        """The number of threads that `n_jobs` stands for."""
        n_jobs = self.n_jobs or -1
        cores = numba.config.NUMBA_DEFAULT_NUM_THREADS  # type: ignore[attr-defined]  # respects CPU affinity
        return int(n_jobs if n_jobs > 0 else max(1, cores + 1 + n_jobs))

    def map[T, R](self, fn: Callable[[T], R], items: Iterable[T], description: str | None = None) -> list[R]:
        """Return ``[fn(item) for item in items]``, computed on threads with BLAS held at one thread.

        A call from inside `fn` runs serially. An error or Ctrl-C drops the items not yet started, and ends the
        others at their next `stoppable` step.
        """
        items = list(items)
        return list(self.stream(fn, items, len(items), description, ahead=len(items)))

    def stream[T, R](
        self, fn: Callable[[T], R], items: Iterable[T], total: int, description: str | None = None, *, ahead: int = 0
    ) -> Generator[R]:
        """Like :meth:`map`, but draw the `total` items as needed, with at most `ahead` (or threads + 1) under way."""
        if _abandoned.get() is not None:
            yield from map(fn, stoppable(items))
            return
        results = _on_threads(fn, items, min(self.n_threads, total), ahead or self.n_threads + 1)
        with serial_blas(), closing(results), self.progress(total, description) as bar:
            for result in results:
                bar.update()
                yield result

    def progress(self, total: int, description: str | None) -> Any:
        """Return a progress bar that appears only once the work has proved long."""
        hidden = description is None or not self.show_progress_bar
        return tqdm(total=total, desc=description, disable=hidden, delay=_SECONDS_BEFORE_PROGRESS, unit="block")


def _as_task[T, R](fn: Callable[[T], R], item: T, abandoned: threading.Event) -> R:
    _abandoned.set(abandoned)
    return fn(item)


def _on_threads[T, R](fn: Callable[[T], R], items: Iterable[T], n_threads: int, ahead: int) -> Generator[R]:
    # Each task gets a copy of the caller's context, which carries numpy's error state.
    abandoned = threading.Event()
    if n_threads <= 1:
        yield from (copy_context().run(_as_task, fn, item, abandoned) for item in items)
        return
    pool = ThreadPoolExecutor(n_threads, thread_name_prefix="variode")
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(copy_context().run, _as_task, fn, item, abandoned))
            if len(pending) >= ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        abandoned.set()
        pool.shutdown(wait=False, cancel_futures=True)
