"""Chooses how to work through a matrix from the container that holds it."""

import sys
from typing import Any

import numpy as np
import scipy.sparse as sp
from anndata.abc import CSCDataset, CSRDataset
from anndata.experimental import read_elem_lazy

from variode._arrays import between, runs, spans
from variode._matrix.blocks import as_piece
from variode._matrix.grid import ChunkGrid, slab_size
from variode._matrix.in_memory import MemoryMatrix
from variode._matrix.jobs import Matrix
from variode._matrix.streamed import StreamedMatrix
from variode._parallel import Workers


def open_matrix(values: Any, workers: Workers) -> Matrix:
    """Wrap `X` or a layer. Stored data goes to the workers of an open dask client; data in memory stays here."""
    if isinstance(values, np.ndarray) or sp.issparse(values):
        return MemoryMatrix(as_piece(values), workers)
    client = _open_client()
    if hasattr(values, "__dask_graph__"):
        return _dask_matrix(values, client, workers)
    grid = _backed_grid(values)
    if client is not None:
        return _dask_matrix(_for_workers(values, grid), client, workers)

    def read(row: int, column: int) -> Any:
        # anndata reads a sparse slice directly only if the other axis is left open.
        return values[
            grid.rows[row] if len(grid.rows) > 1 else slice(None),
            grid.columns[column] if len(grid.columns) > 1 else slice(None),
        ]

    return StreamedMatrix(grid, read, workers)


def _open_client() -> Any:
    distributed = sys.modules.get("distributed")
    try:
        return distributed and distributed.default_client()
    except ValueError:  # there is none
        return None


def _is_sparse_dataset(values: object) -> bool:
    return isinstance(values, CSRDataset | CSCDataset)


def _backed_grid(values: Any) -> ChunkGrid:
    """Split a dataset on disk along the axis in which it is contiguous."""
    n_rows, n_columns = values.shape
    if not _is_sparse_dataset(values):
        return ChunkGrid(spans(n_rows, slab_size(n_rows * n_columns) // n_columns), [slice(0, n_columns)])
    indptr = values.group["indptr"][...]
    major = runs(np.diff(indptr), slab_size(indptr[-1]))
    return ChunkGrid(major, [slice(0, n_columns)]) if values.format == "csr" else ChunkGrid([slice(0, n_rows)], major)


def _for_workers(values: Any, grid: ChunkGrid) -> Any:
    """Return a dataset on disk as a dask array whose tasks open the file themselves."""
    element = values.group if _is_sparse_dataset(values) else values
    if hasattr(element, "file") and element.file.mode != "r":
        raise ValueError("Dask workers cannot read a file that is open for writing. Open it with backed='r'.")
    return read_elem_lazy(element, chunks=tuple(-(-axis[-1].stop // len(axis)) for axis in (grid.rows, grid.columns)))


def _dask_matrix(array: Any, client: Any, workers: Workers) -> Matrix:
    from dask.local import get_sync
    from dask.optimization import cull

    from variode._matrix.cluster import ClusterMatrix

    grid = ChunkGrid(*(between(np.cumsum([0, *sizes])) for sizes in array.chunks))
    chunks = array.to_delayed()[np.ix_(*(np.flatnonzero(sizes) for sizes in array.chunks))]
    if client is not None:
        return ClusterMatrix(grid, chunks, client, workers)
    graph = dict(chunks[0, 0].__dask_graph__())  # one graph, shared by all chunks

    def read(row: int, column: int) -> Any:
        key = chunks[row, column].key
        return get_sync(cull(graph, [key])[0], key)  # type: ignore[no-untyped-call]

    return StreamedMatrix(grid, read, workers)
