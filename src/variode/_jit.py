"""The decorator for compiled kernels."""

from collections.abc import Callable
from functools import partial
from typing import Any, overload

import numba
from numba.core import event

from variode._notes import tell


class _CompilingNotice(event.Listener):
    """Explains the wait, once in a process, when a kernel is not found in numba's cache."""

    is_given = False

    def on_start(self, started: event.Event) -> None:
        if not self.is_given and started.data["dispatcher"].py_func.__module__.startswith("variode."):
            self.is_given = True
            tell(lambda: "variode is compiling for this machine, which takes a few seconds. Later calls reuse it.")

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompilingNotice())  # type: ignore[no-untyped-call]


@overload
def kernel[R](function: Callable[..., R], /, **options: Any) -> Callable[..., R]: ...
@overload
def kernel[R](**options: Any) -> Callable[[Callable[..., R]], Callable[..., R]]: ...
def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile a function with numba, as ``@kernel`` or ``@kernel(inline="always")``.

    Kernels are serial and release the GIL, so that threads and dask workers supply the parallelism. Division by zero
    follows numpy. The cache does not notice edits to a callee in another file: keep kernels with their callees, or
    build on this decorator as `_counts.compiled` does.
    """
    if function is None:
        return partial(kernel, **options)
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # numba found no writable place for its cache
        return numba.njit(**options)(function)


def subroutine[R](function: Callable[..., R]) -> Callable[..., R]:
    """Compile a kernel that only other kernels call, which saves compiling an entry from Python."""
    return kernel(function, no_cpython_wrapper=True)
