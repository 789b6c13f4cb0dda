"""Decorators for the count models' kernels."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

from variode._jit import kernel

# numba's cache misses edits to a callee in another file, but goes by a function's name: put their checksum in it.
_CALLEES = zlib.crc32(
    b"".join(Path(__file__).with_name(f"{name}.py").read_bytes() for name in ("elementary", "likelihood"))
)


def vectorised[F: Callable[..., Any]](function: F, **options: Any) -> F:
    """Compile a kernel whose sums may be reordered; NaN and infinity keep their meaning.

    It has no reference counts, so it cannot allocate, and in return slices and passes arrays for nothing. That flag
    is private to numba, and saves a fifth of the time without covariates.
    """
    function.__qualname__ += f"_{_CALLEES:x}"
    return cast("F", kernel(function, fastmath={"reassoc", "contract"}, _nrt=False, **options))


def inner[F: Callable[..., Any]](function: F) -> F:
    """Compile a kernel that only other kernels call, which saves compiling an entry from Python."""
    return vectorised(function, no_cpython_wrapper=True, no_cfunc_wrapper=True)


def inlined[F: Callable[..., Any]](function: F) -> F:
    """Compile a kernel that becomes part of its callers' loops."""
    return vectorised(function, no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True)
