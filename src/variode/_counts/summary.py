"""All that the fits need from the counts, as sums that add over chunks of cells."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from variode._arrays import Floats, Indices
from variode._counts.compiled import vectorised
from variode._counts.layout import Placement, Run
from variode._counts.likelihood import Observed
from variode._counts.nodes import ORDER, node_shares

SMALL = 32  # counts up to here are tallied in a dense table; beyond it the Euler-Maclaurin sum is exact to 1e-10
COUNT_BITS = 40
MAX_COUNT = 2**COUNT_BITS - 1


class CountSums(NamedTuple):
    """Sums over the cells of one layout. Genes are on the last axis."""

    at_nodes: Floats  # (intervals, 2 * ORDER, genes) counts, then cells with a count, shared out among the nodes
    small: NDArray[np.int32]  # (runs, SMALL, genes) cells whose count is 1, 2, ...
    large: sp.csc_array  # (run << COUNT_BITS | count, genes) cells with each larger count
    in_tiles: NDArray[np.int32]  # (tiles, genes) cells with a count


def bytes_per_gene(layout: Placement) -> int:
    """Return the size of the dense part of a summary."""
    return 16 * layout.nodes.size + 4 * SMALL * len(layout.runs) + 4 * layout.n_tiles


def summarise(layout: Placement, block: sp.csr_array, cells: slice) -> CountSums:
    """Sum one block of counts, which holds the rows `cells`."""
    rows, n_genes = np.flatnonzero(layout.run[cells] >= 0), block.shape[1]
    rows = rows[
        np.argsort(layout.interval[cells][rows], kind="stable")
    ]  # one interval's sums at a time fit in the cache
    run, interval, tile = (codes[cells][rows] for codes in (layout.run, layout.interval, layout.tile))
    shares = node_shares(layout.nodes, interval, layout.offset[cells][rows])
    at_nodes = np.zeros((len(layout.nodes), n_genes, 2 * ORDER))
    small = np.zeros((len(layout.runs), SMALL, n_genes), dtype=np.int32)
    in_tiles = np.zeros((layout.n_tiles + 1, n_genes), dtype=np.int32)  # the spare row takes the cells with no tile
    keys = np.empty(len(block.data), dtype=np.int64)
    n_large = _add_cells(
        block.data, block.indices, block.indptr, rows, run, interval, tile, shares, at_nodes, small, in_tiles, keys
    )

    keys, tallies = np.unique(keys[:n_large], return_counts=True)
    height = len(layout.runs) << COUNT_BITS
    large = sp.csc_array(
        (tallies, keys % height, keys.searchsorted(height * np.arange(n_genes + 1))), (height, n_genes)
    )
    return CountSums(at_nodes.transpose(0, 2, 1), small, large, in_tiles[:-1])


@vectorised
def _add_cells(
    data: Floats,
    genes: NDArray[np.int32],
    starts: NDArray[np.int32],
    rows: Indices,
    runs: Indices,
    intervals: Indices,
    tiles: Indices,
    shares: Floats,
    at_nodes: Floats,
    small: NDArray[np.int32],
    in_tiles: NDArray[np.int32],
    keys: Indices,
) -> int:
    """Add each row to the sums. Large counts go to ``keys`` with their gene and run; returns how many there are."""
    n_large = 0
    for i in range(len(rows)):
        row, run, sums, tile = rows[i], runs[i], at_nodes[intervals[i]], in_tiles[tiles[i]]
        tally, s = small[run], shares[i]
        share = (s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7])  # a tuple stays in registers
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            gene, count = np.uint32(genes[entry]), data[entry]
            for k in range(ORDER):
                sums[gene, k] += count * share[k]
                sums[gene, ORDER + k] += share[k]
            tile[gene] += 1
            if 1 <= count <= SMALL:
                tally[np.uint64(count - 1), gene] += 1
            else:
                keys[n_large] = (np.int64(gene) * len(small) + run) << COUNT_BITS | np.int64(count)
                n_large += 1
    return n_large


def observe(summary: CountSums, index: int, run: Run, counts: Floats | None) -> tuple[Observed, dict[str, Floats]]:
    """Return what the likelihood needs for run number `index`, and the genes' sample moments.

    `counts` (genes, points) is given where the run's points are its cells.
    """
    small, large = summary.small[index].T, summary.large
    n_genes = len(small)
    in_run = large.indices >> COUNT_BITS == index
    gene = np.repeat(np.arange(n_genes), np.diff(large.indptr))[in_run]
    values, tallies = (large.indices[in_run] & MAX_COUNT).astype(float), large.data[in_run].astype(float)

    n_large = np.bincount(gene, tallies, n_genes).astype(float)
    exceeding = np.ascontiguousarray(small @ np.tri(SMALL) + n_large[:, None])
    levels = np.arange(1.0, SMALL + 1)
    n_zero = run.n_cells - exceeding[:, 0]
    mean = (small @ levels + np.bincount(gene, tallies * values, n_genes)) / run.n_cells
    squares = n_zero * mean**2 + np.einsum("gk,gk->g", small, (levels - mean[:, None]) ** 2)
    squares += np.bincount(gene, tallies * (values - mean[gene]) ** 2, n_genes)
    moments = {"mean": mean, "variance": squares / (run.n_cells - 1), "zero_fraction": n_zero / run.n_cells}

    # The sum from SMALL to a count is a difference of one function, so SMALL joins the list with a negative weight.
    deep = np.flatnonzero(n_large)
    at = gene.searchsorted(deep)
    bounds = np.insert(gene, at, deep).searchsorted(np.arange(n_genes + 1))
    values, tallies = np.insert(values, at, SMALL), np.insert(tallies, at, -n_large[deep])

    counts, zeros = _at_nodes(summary, run) if counts is None else (counts, (counts == 0).astype(float))
    return Observed(counts, zeros, exceeding, bounds, values, tallies, np.maximum(mean, 1)), moments


def _at_nodes(summary: CountSums, run: Run) -> tuple[Floats, Floats]:
    """Return counts and zeros (genes, nodes)."""
    sums = summary.at_nodes[run.intervals].transpose(2, 0, 1)
    counts, nonzero = (np.ascontiguousarray(part) for part in np.split(sums, 2, axis=2))
    zeros = run.points.weight.reshape(-1, ORDER) - nonzero
    # Rounding must not leave a trace of a zero in an interval that has none: there a zero may be all but impossible.
    zeros.reshape(-1, ORDER)[zeros.reshape(-1, ORDER) @ np.ones(ORDER) < 0.5] = 0
    return counts.reshape(len(sums), -1), zeros.reshape(len(sums), -1)
