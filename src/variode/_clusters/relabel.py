"""Reassign the user's labels to the cells whose profiles and neighbourhoods fit them best."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from variode._arrays import Floats, Indices, Singles, ratio, renumber, split, summing
from variode._jit import kernel

N_NEIGHBOURS = 15  # the reach of spatially smoothed clusterings; for others the classifier ignores the neighbourhood
_TRAINING_CELLS = 1000  # of each label: plenty for a mean and a pooled covariance
_SHRINKAGE = 1e-3  # keeps the covariance invertible where a label's cells are few or alike


class Discriminants(NamedTuple):
    """Log-likelihoods of the labels are ``features @ weights - offsets``, up to a constant for each cell.

    `self_influence` (training cells, labels) is what each training cell adds to its own log-likelihoods.
    """

    weights: Floats
    offsets: Floats
    self_influence: Floats


class Relabeller:
    """What the folds share. `labels`, `blocks` and `neighbours` (cells, any number) have one row per cell.

    Every block, such as a sample's part of a stratum, keeps its number of cells of each label. So each fold makes the
    same comparisons as the user's labels do, and a cluster that cannot be recovered is still tested.
    """

    def __init__(self, labels: Indices, blocks: Indices, neighbours: Indices) -> None:
        self.names, self.labels = renumber(labels)
        self.blocks = split(blocks)
        n_cells, width = neighbours.shape
        pointers = np.arange(n_cells + 1) * width
        ones = np.ones(neighbours.size, dtype=np.float32)
        self.around = sp.csr_array((ones, neighbours.ravel(), pointers), shape=(n_cells, n_cells))
        spread = (cells[:: -(-len(cells) // _TRAINING_CELLS)] for cells in split(self.labels))
        # A lone cell has no covariance; taken twice, it adds none.
        self.training = np.concatenate([np.resize(cells, max(len(cells), 2)) for cells in spread])

    def __call__(self, components: Singles) -> Indices:
        """Return each cell's new label, from linear discriminants of its components and of its neighbourhood's."""
        features = np.hstack([components[self.training], self.around[self.training] @ components], dtype=np.float64)
        fit = fit_discriminants(features, self.labels[self.training])
        of_cell, of_neighbours = np.split(fit.weights.astype(np.float32), 2)
        evidence = components @ of_cell + self.around @ (components @ of_neighbours)
        # The tested gene helped to make a cell's label, so that label must not affect the cell's new one.
        evidence[self.training] -= fit.self_influence

        labels = np.empty_like(self.labels)
        for cells in self.blocks:
            sizes = np.bincount(self.labels[cells], minlength=len(self.names))
            prior = (np.log(np.maximum(sizes, 1)) - fit.offsets).astype(np.float32)
            labels[cells] = fill_places(evidence.take(cells, axis=0) + prior, sizes)
        return self.names[labels]


def fit_discriminants(features: Floats, labels: Indices) -> Discriminants:
    """Fit a mean for each label and one covariance, which is shrunk a little toward equal variances."""
    centre, scale, sizes = features.mean(axis=0), ratio(1, features.std(axis=0)), np.bincount(labels)
    standard = (features - centre) * scale
    means = summing(labels, len(sizes)) @ standard / sizes[:, None]
    residuals = standard - means[labels]
    covariance = residuals.T @ residuals / len(labels)
    covariance += _SHRINKAGE * (np.trace(covariance) / max(len(scale), 1) * np.eye(len(scale)) - covariance)
    precision = np.linalg.pinv(covariance, hermitian=True)
    weights = precision @ means.T
    offsets = np.einsum("lf,fl->l", means, weights) / 2 + (centre * scale) @ weights
    return Discriminants(weights * scale[:, None], offsets, _self_influence(residuals, labels, precision, weights))


def _self_influence(residuals: Floats, labels: Indices, precision: Floats, weights: Floats) -> Floats:
    """Return what each training cell adds to its own log-likelihoods, through its label's mean and the covariance.

    This is Sherman and Morrison's formula, which spares a fit for each cell.
    """
    n_cells, cell, sizes = len(labels), np.arange(len(labels)), np.bincount(labels)[labels]
    stretch = sizes / (sizes - 1)  # of the residual, once the cell has left the mean
    distances, towards = np.einsum("cf,cf->c", residuals @ precision, residuals), residuals @ weights
    along = (distances + towards[cell, labels])[:, None] - towards
    along[cell, labels] *= stretch
    influence: Floats = np.square(along) * (stretch / np.maximum(n_cells - stretch * distances, 1))[:, None]
    influence[cell, labels] += (stretch**2 - 1) * distances
    return influence / 2


def fill_places(evidence: Singles, places: Indices) -> Indices:
    """Give each label as many cells as it has `places`, by the `evidence` (cells, labels) on the log scale.

    Each cell takes its best label. A full label keeps those with the largest margins, and the rest choose again.
    """
    labels, waiting, places = np.empty(len(evidence), dtype=np.intp), np.arange(len(evidence)), places.copy()
    while len(waiting):
        still_open = np.flatnonzero(places)
        best, margin = np.zeros(len(waiting), dtype=np.intp), np.empty(len(waiting), dtype=np.float32)
        _prefer(evidence, waiting, still_open, best, margin)
        labels[waiting] = best
        n_chosen, rejected = np.bincount(best, minlength=len(places)), [waiting[:0]]
        for label in np.flatnonzero(n_chosen > places):
            candidates, excess = np.flatnonzero(best == label), n_chosen[label] - places[label]
            rejected.append(waiting[candidates[np.argpartition(margin[candidates], excess - 1)[:excess]]])
        places -= np.minimum(n_chosen, places)
        waiting = np.concatenate(rejected)
    return labels


@kernel
def _prefer(evidence: Singles, cells: Indices, labels: Indices, best: Indices, margin: Singles) -> None:
    """Write which of the `labels` each of the `cells` prefers, and by how much over its second choice."""
    for index in range(len(cells)):
        first = second = -np.inf
        for label in labels:
            value = evidence[cells[index], label]
            second = max(second, min(first, value))
            if value > first:
                first, best[index] = value, label
        margin[index] = first - second
