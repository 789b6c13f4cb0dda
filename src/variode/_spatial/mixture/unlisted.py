"""Cell types that the table of proportions lacks, found from the counts of one section.

Such a type makes the spots' residuals share a direction, and its markers would be credited to the listed types that lie
near it. Each leading direction starts a fit with one more type, which is kept if it has markers of its own.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import svds

from variode._arrays import Floats, Indices, ratio
from variode._spatial.mixture.molecules import misfit
from variode._spatial.mixture.rates import Design

MAX_UNLISTED = 3  # in a section
_FEWEST_SPOTS = 10  # for each type
_MOST_VALUES = 2**23  # spots times genes; a larger section uses fewer genes
_N_DIRECTIONS = 2  # tried for each new type, with either sign
_ABOVE_CHANCE = 1.5  # of a singular value; below it, a further type would only fit the counting noise of rare genes
_N_GENES = 100  # with the largest loadings; as many of the most counted genes join them in the fit
_N_STARTERS = 10  # genes whose counts give the first guess of the type's shares
_N_RATE_STEPS, _N_STEPS = 5, 20  # of expectation maximisation; the first ones leave the shares as they are
#: A new type needs this many markers, each this many times as high as in any listed type.
_FEWEST_MARKERS, _MARKER_FOLD = 3, 3.0
_STRAY_COUNTS = 3.0  # added to a marker's expected count, so that a few molecules make no marker
#: The listed type that it follows most must keep as many, of the first fold, and the new type lack them by the second.
_RETAINED_FOLD, _LACKING_FOLD = 2.0, 5.0
#: A type's false discoveries grow with its log imbalance, and the power lost by fitting it grows with its share. So one
#: with a tenth of the molecules must differ 1.3-fold between labels, and one with a third 2.3-fold.
_IMBALANCE_PER_SHARE = 2.5


class Unlisted(NamedTuple):
    """A type's `share` of each spot's molecules, and the columns of its `markers`, the clearest first.

    `imbalance` is the largest factor between labels in its amount, relative to the listed type that it follows.
    """

    share: Floats
    markers: Indices
    imbalance: float


def find_unlisted(shares: Floats, depth: Floats, counts: sp.csr_array, labels: list[Indices]) -> list[Unlisted]:
    """Return the types that `shares` (n, K) lacks and that differ in amount between labels.

    `labels` hold the rows of each label that is compared. The listed types have separate rates in each, so a change
    between labels, however large, is not taken for a new type.
    """
    if len(labels) < 2:
        return []
    totals = counts.sum(axis=0)
    genes = np.argsort(-totals, kind="stable")[: _MOST_VALUES // len(depth)]
    genes = genes[totals[genes] > _MARKER_FOLD * _STRAY_COUNTS]
    values = counts[:, genes].toarray()
    found: list[Unlisted] = []
    while len(found) < MAX_UNLISTED and len(depth) >= _FEWEST_SPOTS * shares.shape[1] and len(genes) > _N_STARTERS:
        directions = _residual_directions(shares, depth, values, labels)
        fits = [_try_type(shares, depth, values, labels, loadings) for loadings in (*directions, *-directions)]
        if not (types := [fit for fit in fits if fit is not None]):
            break
        best = min(types, key=lambda fit: misfit(with_type(shares, fit.share), depth, values))
        found.append(best._replace(markers=genes[best.markers]))
        shares = with_type(shares, best.share)
    return [new for new in found if np.log(new.imbalance) > _IMBALANCE_PER_SHARE * new.share.mean()]


def with_type(shares: Floats, share: Floats) -> Floats:
    """Add a column, and shrink the others to make room for it."""
    return np.column_stack([shares * (1 - share[:, None]), share])


def _residual_directions(shares: Floats, depth: Floats, counts: Floats, labels: list[Indices]) -> Floats:
    """Return the genes' loadings (directions, G) on the residuals' principal components that exceed chance."""
    residuals = np.zeros_like(counts)
    for rows in labels:
        residuals[rows] = Design(shares[rows] * depth[rows, None], depth[rows]).residuals(counts[rows])
    # On Poisson's scale, a gene that is on in some spots and off in the others outweighs one that varies a little.
    residuals /= np.sqrt(counts.sum(axis=0))
    _, sizes, loadings = svds(residuals, _N_DIRECTIONS, v0=np.ones(min(residuals.shape)), tol=1e-3)
    # The largest singular value of independent noise, by Marchenko and Pastur.
    chance = np.median(np.linalg.norm(residuals, axis=0)) * (1 + np.sqrt(counts.shape[1] / len(counts)))
    return np.asarray(loadings[sizes > _ABOVE_CHANCE * chance])


def _try_type(
    shares: Floats, depth: Floats, counts: Floats, labels: list[Indices], loadings: Floats
) -> Unlisted | None:
    """Fit a type that starts from the genes with the highest `loadings`, and return it if it is a new one."""
    genes = np.union1d(np.argsort(-np.abs(loadings))[:_N_GENES], np.arange(min(_N_GENES, len(loadings))))
    starters = np.argsort(-loadings)[:_N_STARTERS]
    level = counts[:, starters] @ (np.maximum(loadings[starters], 0) / counts[:, starters].sum(axis=0)) / depth
    start = np.clip(ratio(level, np.quantile(level, 0.99)), 0.02, 0.9)
    share, by_label = _fit_type(shares, depth, [counts[np.ix_(rows, genes)] for rows in labels], labels, start)

    # Each listed type's rate is averaged over the labels in which it lies beside the new type.
    beside = np.stack([(share * depth)[rows] @ with_type(shares[rows], share[rows]) for rows in labels])
    rates = np.einsum("lk,lkg->kg", ratio(beside, beside.sum(axis=0)), by_label)

    def markers(cell_type: int, least_fold: float) -> Indices:
        fold = rates[cell_type] / (np.delete(rates, cell_type, axis=0).max(axis=0) + _STRAY_COUNTS / (share @ depth))
        return np.argsort(-fold)[: np.count_nonzero(fold > least_fold)]

    # A state of a listed type, or a better estimate of its shares, follows that type and has that type's markers.
    inside = np.vstack([shares[rows] - shares[rows].mean(axis=0) for rows in labels])
    nearest = int(ratio(share[np.concatenate(labels)] @ inside, inside.std(axis=0)).argmax())
    retained = markers(nearest, _RETAINED_FOLD)
    n_lacking = int(np.count_nonzero(rates[nearest, retained] > _LACKING_FOLD * rates[-1, retained]))
    found = genes[markers(-1, _MARKER_FOLD)]
    amounts = [(share[rows] @ depth[rows] + 1) / (shares[rows, nearest] @ depth[rows] + 1) for rows in labels]
    imbalance = float(np.max(amounts) / np.min(amounts))
    return Unlisted(share, found, imbalance) if min(len(found), n_lacking) >= _FEWEST_MARKERS else None


def _fit_type(
    shares: Floats, depth: Floats, counts: list[Floats], labels: list[Indices], start: Floats
) -> tuple[Floats, Floats]:
    """Return the new type's shares and all rates (labels, K + 1, G) that fit each label's Poisson `counts`."""
    share, mean = start.copy(), np.sum([part.sum(axis=0) for part in counts], axis=0) / depth.sum()
    rates = np.tile(mean, (len(labels), shares.shape[1] + 1, 1))
    for step in range(_N_STEPS):
        molecules, amounts = np.zeros_like(rates), np.zeros((*rates.shape[:2], 1))
        for label, rows in enumerate(labels):
            exposure = with_type(shares[rows], share[rows]) * depth[rows, None]
            excess = counts[label] / (exposure @ rates[label] + 1e-12)
            molecules[label], amounts[label] = rates[label] * (exposure.T @ excess), exposure.sum(axis=0)[:, None]
            if step >= _N_RATE_STEPS:
                explained, expected = exposure * (excess @ rates[label].T), exposure * rates[label].sum(axis=1)
                new = share[rows] * ratio(explained[:, -1], expected[:, -1])
                listed = (1 - share[rows]) * ratio(explained[:, :-1].sum(axis=1), expected[:, :-1].sum(axis=1))
                share[rows] = np.minimum(ratio(new, new + listed), 1 - 1e-6)
        rates = ratio(molecules, amounts)
        rates[:, -1] = molecules[:, -1].sum(axis=0) / amounts[:, -1].sum()
    return share, rates
