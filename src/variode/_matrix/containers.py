"""Chooses how to work through a matrix from the container that holds it."""

from typing import Any

from variode._matrix.blocks import as_piece
from variode._matrix.in_memory import MemoryMatrix
from variode._matrix.jobs import Matrix
from variode._parallel import Workers


def open_matrix(values: Any, workers: Workers) -> Matrix:
    """Wrap `X` or a layer."""
    return MemoryMatrix(as_piece(values), workers)
