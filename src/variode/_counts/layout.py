"""Everything about a set of fits that the genes share: which cells, which nodes, which tiles."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from variode._arrays import Floats, Indices, centred, independent_columns, renumber, split
from variode._counts.likelihood import Points
from variode._counts.nodes import ORDER, log_depth, node_shares, place_nodes
from variode._counts.tiling import LinkedTiles, cut_tiles, level_trends, link_tiles


@dataclass(frozen=True)
class Predictors:
    """What is known of each row of the count matrix. Rows whose `section` is -1 take no part.

    Each `level` has a rate, at a cost that is linear in their number. Levels are the sections, unless a
    categorical covariate has more; the sections are then among the `covariates`.
    """

    depth: Floats
    section: Indices
    level: Indices
    covariates: Floats  # (rows, covariates)
    xy: Floats | None

    @property
    def levels_are_covariate(self) -> bool:
        """Whether the levels are those of a covariate, and not the sections."""
        return self.level is not self.section

    def unadjusted(self) -> "Predictors":
        """Leave only the depth and the sections."""
        return replace(self, level=self.section, covariates=self.covariates[:, :0])


@dataclass(frozen=True)
class Run:
    """The cells that are fitted together: the whole tissue, or one group."""

    n_cells: int
    points: Points
    intervals: slice  # of the placement's intervals
    tilings: list[LinkedTiles]
    rows: Indices | None = None  # the cell at each point, where points are cells and not nodes

    @property
    def n_coefficients(self) -> int:
        """The parameters of the mean: one for each level and each covariate."""
        return len(self.points.bounds) - 1 + len(self.points.design)


@dataclass(frozen=True)
class Placement:
    """Runs that share no cell, and where each row's counts go in a summary."""

    runs: list[Run]
    nodes: Floats  # (intervals, ORDER)
    n_tiles: int
    offset: Floats  # (rows,)
    run: Indices  # (rows,) -1 for none, as in the next two
    interval: Indices
    tile: Indices


def lay_out(cells: Predictors, run_of_row: Indices) -> Placement:
    """Place nodes in each level and tiles in each section of each run. Rows whose run is -1 take no part."""
    used = np.flatnonzero(run_of_row >= 0)
    offset, shares = np.zeros(len(run_of_row)), np.zeros((len(run_of_row), ORDER))
    offset[used] = log_depth(cells.depth[used])
    interval_of_row, tile_of_row = np.full((2, len(run_of_row)), -1)
    runs, n_intervals, n_tiles = [], 0, 0
    for run_rows in _divide(used, run_of_row):
        first_interval, nodes = n_intervals, []
        for rows in _divide(run_rows, cells.level):
            level_nodes, interval = place_nodes(offset[rows])
            shares[rows], interval_of_row[rows] = (
                node_shares(level_nodes, interval, offset[rows]),
                n_intervals + interval,
            )
            nodes.append(level_nodes.ravel())
            n_intervals += len(level_nodes)
        bounds = np.cumsum([0, *map(len, nodes)])
        weight = np.bincount(
            _nodes_of(interval_of_row[run_rows] - first_interval), shares[run_rows].ravel(), bounds[-1]
        )

        tilings, sections = [], _divide(run_rows, cells.section)
        for rows in sections if cells.xy is not None else ():
            xy = np.asarray(cells.xy)[rows]
            tile = cut_tiles(xy, len(sections))
            members = (shares[rows].ravel(), (tile.repeat(ORDER), _nodes_of(interval_of_row[rows] - first_interval)))
            tiling = link_tiles(n_tiles, tile, xy, offset[rows]).with_members(sp.coo_array(members))
            tilings.append(tiling.with_trends(level_trends(tile, cells.level[rows])))
            tile_of_row[rows] = n_tiles + tile
            n_tiles = tiling.tiles.stop
        points = Points(np.concatenate(nodes), weight, np.empty((0, bounds[-1])), bounds)
        runs.append(Run(len(run_rows), points, slice(first_interval, n_intervals), tilings))
    all_nodes = np.concatenate([run.points.offset for run in runs]).reshape(-1, ORDER)
    return Placement(runs, all_nodes, n_tiles, offset, run_of_row, interval_of_row, tile_of_row)


def with_covariates(layout: Placement, cells: Predictors) -> list[Run]:
    """Return the runs of an unadjusted layout with the cells as points, since covariates rule out interpolation."""
    runs = []
    for run, run_rows in zip(layout.runs, _divide(np.flatnonzero(layout.run >= 0), layout.run), strict=True):
        levels = _divide(run_rows, cells.level)
        rows, bounds = np.concatenate(levels), np.cumsum([0, *map(len, levels)])
        design = _orthonormal(cells.covariates[rows], renumber(cells.level[rows])[1])
        tilings = []
        for tiling, section in zip(run.tilings, split(cells.section[rows]), strict=False):
            tile = layout.tile[rows[section]] - tiling.tiles.start
            members = sp.coo_array((np.ones(len(tile)), (tile, section)), shape=(len(tiling.sizes), len(rows)))
            means = members @ design.T / tiling.sizes[:, None]
            of_levels = level_trends(tile, cells.level[rows[section]])
            tilings.append(tiling.with_members(members).with_trends(means, of_levels))
        points = Points(layout.offset[rows], np.ones(len(rows)), design, bounds)
        runs.append(replace(run, points=points, tilings=tilings, rows=rows))
    return runs


def _divide(rows: Indices, label: Indices) -> list[Indices]:
    """`rows`, divided by their label."""
    return [rows[part] for part in split(label[rows])]


def _nodes_of(interval: Indices) -> Indices:
    return (ORDER * interval[:, None] + np.arange(ORDER)).ravel()


def _orthonormal(covariates: Floats, level: Indices) -> Floats:
    """Return uncorrelated rows of unit variance that span what the columns add to the levels."""
    columns = centred(covariates, level)
    independent = columns[:, independent_columns(columns.T @ columns / len(columns))]
    return np.ascontiguousarray(np.linalg.qr(independent).Q.T * np.sqrt(len(columns)))
