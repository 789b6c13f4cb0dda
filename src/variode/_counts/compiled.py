"""Decorators for the count models' kernels."""

import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from variode._jit import kernel

# numba's cache misses edits to a callee in another file, but goes by a function's name: put their checksum in it.
_CALLEES = zlib.crc32(
    b"".join(Path(__file__).with_name(f"{name}.py").read_bytes() for name in ("elementary", "likelihood"))
)


def vectorised(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a kernel whose sums may be reordered; NaN and infinity keep their meaning.

    It has no reference counts, so it cannot allocate, and in return slices and passes arrays for nothing.
    """
    function.__qualname__ += f"_{_CALLEES:x}"
    return kernel(function, fastmath={"reassoc", "contract"}, _nrt=False, **options)


# Kernels that only other kernels call need no entry from Python, which saves compiling one.
inner = partial(vectorised, no_cpython_wrapper=True, no_cfunc_wrapper=True)
inlined = partial(inner, forceinline=True)
