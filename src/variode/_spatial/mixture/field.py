"""One cell type's field: what it adds to the variance of a comparison, and what the residuals say of its part in it."""

from typing import NamedTuple

import numpy as np

from variode._arrays import Floats, grid_posterior, ratio
from variode._spatial.field.covariance import Blobs, Fields

N_RATIOS = 12  # from a field that is lost in the noise to one that is 30 times as strong
BROAD_SHARE = 1 / 3  # of the variance of the field that has two ranges
NO_FIELD = 1 / 3  # prior probability
# The atoms' noise is known from their spots, but only as well as the model of the spots' variance holds.
NOISE_DOF = 30
# Where a field is very patchy, its variance under one contrast is known no better than from this many values.
PATCHY_DOF = 30


class FieldCost(NamedTuple):
    """For the level test and then the edge test, (2, G), in units of the comparison's standard error without a field.

    `shift` is added to the difference, `inflation` is its variance, and `inverse_dof` one over that variance's
    degrees of freedom. `imposed` (K, G) is the variance that the field gives each type's difference.
    """

    shift: Floats
    inflation: Floats
    inverse_dof: Floats
    imposed: Floats


class TypeField:
    """A grid of ranges and variance ratios for one type and one predictor, which all genes share.

    The `atoms` are weighted by how much they tell of the type's rate, and `predictor` is the mean in each.
    `effects` (K, A) is how far this type's rate in an atom moves each type's difference; its row is `cell_type`.
    """

    def __init__(self, atoms: Blobs, predictor: Floats, fields: Fields, effects: Floats, cell_type: int) -> None:
        root = np.sqrt(atoms.mass / atoms.mass.mean())
        axes = np.linalg.qr(np.column_stack([root, root * predictor]), mode="complete").Q
        axes[:, 1] *= np.copysign(1, axes[:, 1] @ (root * predictor))
        correlations = atoms.mutual_correlations(fields)
        # Tissue varies at two scales. A field with one range fits the finer, and underestimates the broad variance.
        both = correlations[0] + BROAD_SHARE * (correlations[-2] - correlations[0])
        correlations = np.concatenate([correlations, both[None]])
        covariances = axes.T @ (correlations * np.outer(root, root)) @ axes
        values, vectors = np.linalg.eigh(covariances[:, 2:, 2:])
        values = np.maximum(values, 1e-9)
        self.vectors = np.ascontiguousarray((axes[:, 2:] @ vectors).mT)
        along, cross = covariances[:, 1, 1, None], covariances[:, 1:2, 2:] @ vectors

        lowest, highest = 0.25 / values.max(axis=1, initial=1e-9), 30 / np.maximum(np.median(values, axis=1), 1e-4)
        self.ratios = ratios = np.pad(np.geomspace(lowest, highest, N_RATIOS, axis=1), ((0, 0), (1, 0)))
        self.shrink = 1 / (1 + ratios[:, :, None] * values[:, None])
        #: Predicts, from the residuals, what the field has put into the difference.
        self.kriging = ratios[:, :, None] * self.shrink * cross
        level = 1 + ratios * along
        edge = level - ratios * (self.kriging * cross).sum(axis=2)
        self.inflation = np.maximum(np.stack([level.ravel(), edge.ravel()]), 1)
        # Where the composition drifts, the field passes in part for the rates of the types that drift with it.
        moved = (effects @ correlations * effects).sum(axis=2).T
        self.imposed = (ratio(moved, moved[cell_type])[:, :, None] * (ratios * along)).reshape(len(moved), -1)
        self.imposed[cell_type] = 0

        # Given a field, the prior is flat in the logarithms of its range and ratio.
        self.prior = prior = np.repeat(np.abs(np.log(highest / lowest))[:, None], N_RATIOS + 1, axis=1)
        prior *= (1 - NO_FIELD) / prior[:, 1:].sum()
        prior[:, 0] = NO_FIELD / len(prior)
        self.log_prior = (np.log(prior) + np.log(self.shrink).sum(axis=2) / 2).reshape(-1, 1)

    def cost(self, residuals: Floats) -> FieldCost:
        """Average over the grid's posterior, given the atoms' `residuals` (A, G), whose noise has variance 1."""
        n_genes, dof = residuals.shape[1], self.vectors.shape[1] + NOISE_DOF
        rotated = self.vectors @ residuals
        shifts = -(self.kriging @ rotated).reshape(-1, n_genes)
        scale = ((self.shrink @ np.square(rotated, out=rotated)).reshape(-1, n_genes) + NOISE_DOF) / dof
        log_scale = np.log(scale)
        posterior = grid_posterior(self.log_prior - dof / 2 * log_scale)

        shift = np.einsum("pg,pg->g", posterior, shifts)
        level, edge = self.inflation[:, :, None]
        logs = np.maximum([np.log(level) + log_scale, np.log(edge * scale + np.square(shifts - shift))], 0)
        mean = np.einsum("pg,tpg->tg", posterior, logs)
        spread = np.maximum(np.einsum("pg,tpg,tpg->tg", posterior, logs, logs) - mean**2, 0)
        squares = np.square(residuals)
        patchiness = np.maximum(1 - ratio(3 * squares.mean(axis=0) ** 2, np.square(squares).mean(axis=0), 1.0), 0)
        # The grid point, the scale at that point and the field's shape are each uncertain.
        inverse_dof, imposed = spread / 2 + 1 / dof + patchiness / PATCHY_DOF, self.imposed @ (posterior * scale)
        return FieldCost(np.stack([np.zeros(n_genes), shift]), np.exp(mean), inverse_dof, imposed)
