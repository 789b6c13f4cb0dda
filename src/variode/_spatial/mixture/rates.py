"""Weighted least squares for counts whose mean is a sum over cell types, and the noise of its estimates."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from variode._arrays import Floats, Indices, ratio, spans
from variode._jit import kernel

# Of a gene's mean rate. A spot in which the fit expects nothing would otherwise get all the weight.
LEAST_RATE = 0.05
# Of one spot's information: enough to solve for a type that is absent, too little to move any other.
RIDGE = 1e-4
FIRST_DISPERSION = 0.1  # only weighs the spots for the first estimate of it
# The weights only decide the efficiency, so they need not converge: a third round changed no error rate or power.
N_ROUNDS = 2
_ROWS_AT_ONCE = 4096  # bounds the memory for the products of all pairs of columns
# So many genes' arrays over a section stay in the processor's cache. Larger sections take fewer, to bound the memory.
_GENES_AT_ONCE, _VALUES_AT_ONCE = 128, 2**22

type CountArray = Floats | sp.csc_array


def few_genes(counts: CountArray) -> list[CountArray]:
    """Cut counts (n, G) into parts that are small enough to fit at once."""
    step = int(np.clip(_VALUES_AT_ONCE // counts.shape[0], 8, _GENES_AT_ONCE))
    return [counts[:, genes] for genes in spans(counts.shape[1], step)]


def dense(counts: CountArray) -> Floats:
    """Return counts as an array with each spot's genes side by side."""
    return np.array(counts, order="C") if isinstance(counts, np.ndarray) else counts.toarray(order="C")


class Design:
    """Columns (n, P) whose coefficients are rates, in spots of this `depth`."""

    def __init__(self, columns: Floats, depth: Floats) -> None:
        self.columns, self.depth = np.ascontiguousarray(columns), depth
        self._pairs = np.nonzero(np.triu(np.abs(columns).T @ np.abs(columns)))
        #: The inverse information, and each coefficient's weights (P, n), were the variance proportional to depth.
        self.inverse = self.invert(1 / depth[:, None])[0]
        self.solver = self.inverse @ (columns / depth[:, None]).T
        # A spot that a coefficient rests on alone has a residual near 0; the bound limits its correction for leverage.
        self.residual_scale = 1 / np.sqrt(np.maximum(1 - np.einsum("sp,ps->s", columns, self.solver), 0.1))

    def invert(self, weights: Floats) -> Floats:
        """Return the inverse information (G, P, P) under each gene's `weights` (n, G)."""
        first, second = self._pairs
        sums = np.zeros((weights.shape[1], len(first)))
        for rows in spans(len(weights), _ROWS_AT_ONCE):
            part = np.ascontiguousarray(self.columns[rows].T)
            sums += weights[rows].T @ (part[first] * part[second]).T
        size = self.columns.shape[1]
        information = np.zeros((len(sums), size, size))
        information[:, first, second] = information[:, second, first] = sums
        ridge = RIDGE * np.trace(information, axis1=1, axis2=2) / len(weights)
        inverse: Floats = np.linalg.inv(information + ridge[:, None, None] * np.eye(size))
        return inverse

    def solve(self, inverse: Floats, weighted: Floats) -> Floats:
        """Return the coefficients (P, G) for values (n, G) that have been multiplied by their weights."""
        coefficients: Floats = np.einsum("gpq,qg->pg", inverse, self.columns.T @ weighted)
        return coefficients

    def residuals(self, counts: Floats) -> Floats:
        """Return the residuals (n, G) of the fit with weights 1 / depth, divided by the root of depth."""
        residuals: Floats = (counts - self.columns @ (self.solver @ counts)) / np.sqrt(self.depth)[:, None]
        return residuals


class Noise(NamedTuple):
    """Variances of one estimate for each type.

    Attributes
    ----------
    errors, modelled, observed
        (A, K, G): what each atom's residuals add to the estimate, and the variance of that according to the model and
        to the squared residuals.
    null
        (K, G): the modelled variance, had the type the rate that the hypothesis gives it.
    """

    errors: Floats
    modelled: Floats
    observed: Floats
    null: Floats


class CommonRates:
    """Each gene's fit with one rate per type, and the weights that all comparisons then use.

    A count with mean m has the variance m + dispersion × m². Weights that followed each side's rates would favour
    the side that is low by chance.
    """

    def __init__(self, design: Design, counts: CountArray) -> None:
        self.counts = counts = dense(counts)
        self.depth = design.depth
        self.mean = counts.sum(axis=0) / design.depth.sum()
        self.least_rate = LEAST_RATE * np.maximum(self.mean, 1 / design.depth.sum())
        self.dispersion = np.full(counts.shape[1], FIRST_DISPERSION)
        self.weights, weighted = np.empty((2, *counts.shape))
        self.rates: Floats = design.solver @ counts
        for _ in range(N_ROUNDS):
            fitted = design.columns @ self.rates
            _fit_dispersion(counts, fitted, self.depth, self.least_rate, design.residual_scale, self.dispersion)
            _weigh(counts, fitted, self.depth, self.least_rate, self.dispersion, self.weights, weighted)
            self.inverse = design.invert(self.weights)
            self.rates = design.solve(self.inverse, weighted)
        self.weighted = weighted

    @property
    def variances(self) -> Floats:
        """The variance of each rate (P, G), without any field."""
        return np.diagonal(self.inverse, axis1=1, axis2=2).T

    def noise(
        self,
        design: Design,
        coefficients: Floats,
        contrasts: Floats,
        atom: Indices,
        null_shifts: Floats,
        changes: Floats,
    ) -> Noise:
        """Return the noise of K estimates from a fit with these `coefficients`.

        `contrasts` (G, K, P) are the estimates' rows of the inverse information. The hypothesis about type k moves the
        spots' means by ``null_shifts[:, k]`` times ``changes[k]``.
        """
        n_types, n_genes = changes.shape
        noise = Noise._make([*np.zeros((3, atom.max() + 1, n_types, n_genes)), np.zeros((n_types, n_genes))])
        spots = design.columns, design.residual_scale, self.depth, atom, np.ascontiguousarray(null_shifts)
        genes = self.least_rate, self.dispersion, contrasts.transpose(1, 2, 0).copy(), np.ascontiguousarray(changes)
        _add_noise(self.counts, design.columns @ coefficients, self.weights, *spots, *genes, *noise)
        return noise

    def scale(self, observed: Floats, modelled: Floats) -> Floats:
        """Return how many times the modelled variance (K, G) the residuals show, but never less than Poisson's."""
        poisson_share: Floats = 1 / (1 + self.dispersion * self.mean * self.depth.mean())
        return np.maximum(ratio(observed, modelled), poisson_share)


@kernel
def _fit_dispersion(
    counts: Floats, fitted: Floats, depth: Floats, least_rate: Floats, residual_scale: Floats, dispersion: Floats
) -> None:
    excess, expected = np.zeros(len(dispersion)), np.zeros(len(dispersion))
    for spot in range(len(counts)):
        count, fit, size, factor = counts[spot], fitted[spot], depth[spot], residual_scale[spot]
        for gene in range(len(count)):
            mean = max(fit[gene], 0.0) + size * least_rate[gene]
            weight = 1 / (mean + dispersion[gene] * mean * mean)
            excess[gene] += weight * (((count[gene] - fit[gene]) * factor) ** 2 - mean)
            expected[gene] += weight * mean * mean
    for gene in range(len(dispersion)):
        dispersion[gene] = max(excess[gene] / expected[gene], 0.0)


@kernel
def _weigh(
    counts: Floats,
    fitted: Floats,
    depth: Floats,
    least_rate: Floats,
    dispersion: Floats,
    weights: Floats,
    weighted: Floats,
) -> None:
    for spot in range(len(counts)):
        count, fit, size, weight, product = counts[spot], fitted[spot], depth[spot], weights[spot], weighted[spot]
        for gene in range(len(count)):
            mean = max(fit[gene], 0.0) + size * least_rate[gene]
            weight[gene] = 1 / (mean + dispersion[gene] * mean * mean)
        for gene in range(len(count)):
            product[gene] = weight[gene] * count[gene]


@kernel(fastmath={"contract", "nnan", "nsz"})
def _add_noise(
    counts: Floats,
    fitted: Floats,
    weights: Floats,
    columns: Floats,
    residual_scale: Floats,
    depth: Floats,
    atom: Indices,
    null_shifts: Floats,
    least_rate: Floats,
    dispersion: Floats,
    contrasts: Floats,
    changes: Floats,
    errors: Floats,
    modelled: Floats,
    observed: Floats,
    null: Floats,
) -> None:
    n_genes = counts.shape[1]
    residual, variance, influence = np.empty(n_genes), np.empty(n_genes), np.empty(n_genes)
    for spot in range(len(counts)):
        count, fit, weight, size, factor = counts[spot], fitted[spot], weights[spot], depth[spot], residual_scale[spot]
        for gene in range(n_genes):
            mean = max(fit[gene], 0.0) + size * least_rate[gene]
            residual[gene] = weight[gene] * (count[gene] - fit[gene]) * factor
            variance[gene] = weight[gene] ** 2 * (mean + dispersion[gene] * mean * mean)
        for cell_type in range(len(contrasts)):
            influence[:] = 0
            for column in range(columns.shape[1]):
                value, contrast = columns[spot, column], contrasts[cell_type, column]
                if value != 0:
                    for gene in range(n_genes):
                        influence[gene] += value * contrast[gene]
            error, model, seen = (
                errors[atom[spot], cell_type],
                modelled[atom[spot], cell_type],
                observed[atom[spot], cell_type],
            )
            for gene in range(n_genes):
                term = influence[gene] * residual[gene]
                error[gene] += term
                seen[gene] += term * term
                model[gene] += influence[gene] ** 2 * variance[gene]
            total, change, null_shift = null[cell_type], changes[cell_type], null_shifts[spot, cell_type]
            for gene in range(n_genes):
                mean = max(fit[gene] + null_shift * change[gene], 0.0) + size * least_rate[gene]
                total[gene] += (influence[gene] * weight[gene]) ** 2 * (mean + dispersion[gene] * mean * mean)
