"""The number that ties a result's arrays to its entry in `uns`.

anndata copies, subsets and merges `uns`, `varm` and `obsm` separately, so parts of different runs can meet under one
key. Each row of our arrays therefore starts with the stamp of the call that wrote it.
"""

import zlib
from typing import Any

import numpy as np

from variode._arrays import Floats
from variode._input.table import in_memory

# A stamp is this 20-bit signature followed by a 32-bit checksum, which a float64 holds exactly.
_SIGNATURE, _CHECKSUMS = 0xBA10D, 2**32


def make_stamp(description: object, *arrays: Floats) -> int:
    """Return a checksum of a result, so that the same call on the same data stores the same bytes."""
    checksum = zlib.crc32(repr(description).encode())
    for array in arrays:
        # Adding up the bit patterns is ten times as quick as a checksum of every byte.
        checksum = zlib.crc32(array.view(np.uint64).sum().tobytes(), checksum)
    return _SIGNATURE * _CHECKSUMS + checksum


def is_stamped(element: Any) -> bool:
    """Whether an entry of `varm` or `obsm` is one of ours, even if a merge has dropped its entry in `uns`."""
    if len(element.shape) != 2 or not element.shape[1] or getattr(element, "dtype", None) != np.float64:
        return False
    stamps = in_memory(element[:, :1])
    return isinstance(stamps, np.ndarray) and bool((stamps[~np.isnan(stamps)] // _CHECKSUMS == _SIGNATURE).all())
