"""Deal genes into folds by their names."""

from collections.abc import Iterable
from zlib import crc32

import numpy as np

from variode._arrays import Indices

_N_FOLDS = 5  # each costs one more set-up of the spatial model
# In a small panel a cell type has two or three markers, which should seldom share a fold.
_SMALL_PANEL, _SMALL_PANEL_FOLDS = 150, 10


def shuffled(names: Iterable[str]) -> Indices:
    """Return the genes in an order that depends on their names alone, and keeps no family of names together."""
    encoded = [str(name).encode() for name in names]
    return np.lexsort([np.array(encoded), np.fromiter(map(crc32, encoded), np.uint32)])


def deal(order: Indices) -> Indices:
    """Return each gene's fold, dealing the genes round in `order`."""
    folds = np.empty_like(order)
    folds[order] = np.arange(len(order)) % (_SMALL_PANEL_FOLDS if len(order) <= _SMALL_PANEL else _N_FOLDS)
    return folds
