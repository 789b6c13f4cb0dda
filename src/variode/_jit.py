"""The decorator for compiled kernels."""

from collections.abc import Callable
from functools import partial
from typing import Any, overload

import numba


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
    options = {"nogil": True, "error_model": "numpy", **options}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # numba found no writable place for its cache
        return numba.njit(**options)(function)
