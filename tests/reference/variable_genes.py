"""The score test for a field, one gene at a time, with a matrix over all pairs of cells."""

import numpy as np
import statsmodels.api as sm


def cell_kernels(modes):
    """Each kernel between every two different cells."""
    by_tile = np.einsum("sm,km,tm->kst", modes.vectors, modes.weights, modes.vectors)
    return by_tile[:, modes.tile][:, :, modes.tile] * (1 - np.eye(len(modes.tile)))


def residuals(counts, depth, covariates, tile):
    """Residuals of a Poisson regression, over the root of their tile's expected count and a tenth of the mean one."""
    design = np.column_stack([np.ones(len(counts)), covariates])
    fitted = sm.GLM(counts, design, sm.families.Poisson(), exposure=depth).fit().mu
    expected = np.bincount(tile, fitted)
    return (counts - fitted) / np.sqrt(expected + 0.1 * expected.mean())[tile]


def permuted_statistics(kernels, values, n_draws, rng):
    """The statistic of each kernel (rows) when the values are dealt to the cells at random."""
    drawn = rng.permuted(np.tile(values, (n_draws, 1)), axis=1)
    return np.stack([((drawn @ kernel) * drawn).sum(axis=1) for kernel in kernels])
