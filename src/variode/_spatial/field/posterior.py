"""The compiled loops of the tile tests. Genes run innermost, in single precision, so that they vectorise.

Shapes: C comparisons, T tiles, P points of the grid, G genes.
"""

import numpy as np

from variode._arrays import Singles
from variode._jit import kernel

N_SUMS = 7  # that `add_posterior` makes besides its tables'
_NEGLIGIBLE = 25.0  # log-likelihood below the best; the floor spares slow denormal numbers


@kernel(fastmath=True)
def add_posterior(
    scores: Singles,
    energy: Singles,
    priors: Singles,
    residuals: Singles,
    points: Singles,
    tables: Singles,
    dof: int,
    sums: Singles,
) -> None:
    """Average over the grid for one predictor, given x'V⁻¹y and y'V⁻¹y (P, G).

    `points` has one over the root of x'V⁻¹x, the determinant's `dof`-th root, and one over the standard deviations at
    unit noise of x'V⁻¹y and of the plain contrast. The rows of `sums` become: the means of z and z²; those of one over
    the plain contrast's standard deviation and its square; the likelihood, as a variance, at the best point and at the
    first; the total weight; and the means of the columns of `tables`, the first two over the root of the noise.
    """
    n_genes, one = scores.shape[1], np.float32(1)
    best, total, per_dof = sums[4], sums[6], np.float32(1 / dof)
    best[:] = np.float32(1e30)
    for point in range(len(scores)):
        score, whole, residual = scores[point], energy[point], residuals[point]
        to_unit, spread = points[point, 0], points[point, 1]
        for gene in range(n_genes):
            # A perfect fit keeps a finite z: rounding is all the noise there is.
            left = max(whole[gene] - (score[gene] * to_unit) ** 2, np.float32(1e-5) * whole[gene]) * per_dof
            residual[gene] = left
            best[gene] = min(best[gene], left * spread)
    sums[5] = residuals[0] * points[0, 1]

    root_best, floor = np.sqrt(best), np.float32(np.exp(-_NEGLIGIBLE / dof))
    weight, base, inverse, scaled = np.empty((4, n_genes), dtype=np.float32)
    for point in range(len(scores)):
        score, residual, to_unit, discount = scores[point], residuals[point], points[point, 2], points[point, 3]
        narrow = one / np.sqrt(points[point, 1])
        for gene in range(n_genes):
            inverse[gene] = one / np.sqrt(residual[gene])
            base[gene] = max(root_best[gene] * inverse[gene] * narrow, floor)
        # The likelihood is base ** dof, and squaring is far quicker than a logarithm and an exponential.
        weight[:] = priors[point]
        for bit in range(int(np.log2(dof)) + 1):
            if dof >> bit & 1:
                for gene in range(n_genes):
                    weight[gene] *= base[gene]
            for gene in range(n_genes):
                base[gene] *= base[gene]
        mean, mean_square = sums[0], sums[1]
        for gene in range(n_genes):
            z = score[gene] * to_unit * inverse[gene]
            mean[gene] += weight[gene] * z
            mean_square[gene] += weight[gene] * z * z
        mean, mean_square = sums[2], sums[3]
        for gene in range(n_genes):
            scaled[gene] = weight[gene] * inverse[gene]
            mean[gene] += scaled[gene] * discount
            mean_square[gene] += scaled[gene] * inverse[gene] * (discount * discount)
        for gene in range(n_genes):
            total[gene] += weight[gene]
        for column in range(tables.shape[1]):
            mean, terms, factor = sums[N_SUMS + column], scaled if column < 2 else weight, tables[point, column]
            for gene in range(n_genes):
                mean[gene] += terms[gene] * factor
    for row in range(len(sums)):
        if not 4 <= row <= 6:
            sums[row] /= total


@kernel(fastmath=True)
def add_residual_moments(
    values: Singles, root_mass: Singles, directions: Singles, slopes: Singles, moments: Singles
) -> None:
    """Add up the squares and cubes (2, C, G) of the residuals about each comparison's plain fit."""
    level, centred = np.zeros((2, values.shape[1]), dtype=np.float32)
    unit = root_mass / np.sqrt(np.square(root_mass).sum())
    for tile in range(len(values)):
        for gene in range(len(level)):
            level[gene] += unit[tile] * values[tile, gene]
    for tile in range(len(values)):
        for gene in range(len(level)):
            centred[gene] = values[tile, gene] - unit[tile] * level[gene]
        for index in range(len(directions)):
            second, third, slope, predictor = (
                moments[0, index],
                moments[1, index],
                slopes[index],
                directions[index, tile],
            )
            for gene in range(len(level)):
                residual = centred[gene] - predictor * slope[gene]
                second[gene] += residual * residual
                third[gene] += residual * residual * residual
