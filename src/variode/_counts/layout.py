"""Everything about a set of fits that the genes share: which cells, which nodes, which tiles."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from variode._counts.likelihood import Points
from variode._counts.nodes import ORDER, log_depth, node_shares, place_nodes
from variode._counts.zero_clusters import Tiling, cut_tiles, link_tiles


@dataclass(frozen=True)
class Cells:
    """One entry per row of the count matrix."""

    depth: np.ndarray
    section: np.ndarray
    covariates: np.ndarray  # (rows, covariates)
    xy: np.ndarray | None


@dataclass(frozen=True)
class Run:
    """The cells that are fitted together: the whole tissue, or one group."""

    n_cells: int
    points: Points
    panels: slice  # of the layout's panels
    tilings: list[Tiling]
    rows: np.ndarray | None = None  # the cell at each point, where points are cells and not nodes

    @property
    def n_coefficients(self) -> int:
        """The parameters of the mean: one for each section and each covariate."""
        return len(self.points.bounds) - 1 + len(self.points.design)


@dataclass(frozen=True)
class Layout:
    """Runs that share no cell, and where each row's counts go in a summary."""

    runs: list[Run]
    nodes: np.ndarray  # (panels, ORDER)
    n_tiles: int
    offset: np.ndarray  # (rows,)
    place: np.ndarray  # (rows, 3) run, panel and tile; -1 for none


def lay_out(cells: Cells, run_of_row: np.ndarray) -> Layout:
    """Place nodes and tiles in each section of each run. Rows whose run is -1 take no part."""
    used = np.flatnonzero(run_of_row >= 0)
    offset = np.zeros(len(run_of_row))
    offset[used] = log_depth(cells.depth[used])
    place = np.full((len(run_of_row), 3), -1, dtype=np.int32)
    place[:, 0] = run_of_row
    runs, n_panels, n_tiles = [], 0, 0
    for run_rows in _split(used, run_of_row):
        sections = _split(run_rows, cells.section)
        first_panel, nodes, weights, tilings, bounds = n_panels, [], [], [], [0]
        for rows in sections:
            section_nodes, panel = place_nodes(offset[rows])
            shares = node_shares(section_nodes, panel, offset[rows])
            columns = (ORDER * panel[:, None] + np.arange(ORDER)).ravel()
            nodes.append(section_nodes.ravel())
            weights.append(np.bincount(columns, shares.ravel(), section_nodes.size))
            bounds.append(bounds[-1] + section_nodes.size)
            place[rows, 1] = n_panels + panel
            n_panels += len(section_nodes)
            if cells.xy is not None:
                tile = cut_tiles(cells.xy[rows], len(sections))
                shape = (int(tile.max()) + 1, section_nodes.size)
                members = np.bincount(tile.repeat(ORDER) * shape[1] + columns, shares.ravel(), shape[0] * shape[1])
                tilings.append(link_tiles(n_tiles, tile, cells.xy[rows], offset[rows], members.reshape(shape)))
                place[rows, 2] = n_tiles + tile
                n_tiles += shape[0]
        points = Points(np.concatenate(nodes), np.concatenate(weights), np.empty((0, bounds[-1])), np.array(bounds))
        runs.append(Run(len(run_rows), points, slice(first_panel, n_panels), tilings))
    all_nodes = np.concatenate([run.points.offset for run in runs]).reshape(-1, ORDER)
    return Layout(runs, all_nodes, n_tiles, offset, place)


def with_covariates(layout: Layout, cells: Cells) -> list[Run]:
    """Return the layout's runs with the cells themselves as points, since covariates rule out interpolation."""
    run_of_row, _, tile_of_row = layout.place.T
    runs = []
    for run, run_rows in zip(layout.runs, _split(np.flatnonzero(run_of_row >= 0), run_of_row), strict=True):
        sections = _split(run_rows, cells.section)
        rows, bounds = np.concatenate(sections), np.cumsum([0, *map(len, sections)])
        design = _orthonormal(np.vstack([cells.covariates[s] - cells.covariates[s].mean(axis=0) for s in sections]))
        tilings = []
        for section, tiling in enumerate(run.tilings):
            tile = tile_of_row[sections[section]] - tiling.tiles.start
            members = sp.csr_array((np.ones(len(tile)), (tile, np.arange(len(tile)))))
            means = members @ design[:, bounds[section] : bounds[section + 1]].T / tiling.sizes
            tilings.append(replace(tiling, members=members, trends=np.hstack([tiling.trends, means])))
        points = Points(layout.offset[rows], np.ones(len(rows)), design, bounds)
        runs.append(replace(run, points=points, tilings=tilings, rows=rows))
    return runs


def _split(rows: np.ndarray, label: np.ndarray) -> list[np.ndarray]:
    """`rows`, divided by their label."""
    rows = rows[np.argsort(label[rows], kind="stable")]
    return np.split(rows, np.flatnonzero(np.diff(label[rows])) + 1)


def _orthonormal(centred: np.ndarray) -> np.ndarray:
    """Uncorrelated rows of unit variance that span the columns; what is constant among these cells drops out."""
    basis, sizes, _ = np.linalg.svd(centred, full_matrices=False)
    root_n = np.sqrt(len(centred))
    return np.ascontiguousarray(basis[:, sizes > 1e-8 * root_n].T) * root_n
