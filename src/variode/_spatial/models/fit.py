"""What a model says about one comparison in one sample, in the form that pools over samples."""

from typing import NamedTuple

import numpy as np

from variode._arrays import Floats, ratio
from variode._spatial.counts import Counts
from variode._spatial.field.contrasts import EDGE
from variode._spatial.field.tile_tests import TileFit
from variode._spatial.scores import Estimate
from variode._trees import map_arrays


class Fit(NamedTuple):
    """Arrays over genes. In a pooled fit they have leading axes for samples and comparisons.

    Attributes
    ----------
    z, precision
        (tests, G): normal scores, and how fast each grows with the effect. The last test is the non-spatial one.
    excess
        The variance of the log fold change beyond that of Poisson counts.
    log_range, spatial_fraction
        The field's range, and its share of the variance.
    dof
        The degrees of freedom of the first test, if they are not those of the sample.
    border
        The effect between neighbouring cells of the two sides, if the model has one.
    """

    z: Floats
    precision: Floats
    excess: Floats
    log_range: Floats
    spatial_fraction: Floats
    aic_spatial: Floats
    aic_nonspatial: Floats
    dof: Floats | None = None
    border: Estimate | None = None


def tile_fit(
    tiles: TileFit, unit: Floats, plain_z: Floats, plain_precision: Floats, excess: Floats, border: Estimate
) -> Fit:
    """Join the three tile tests and the non-spatial one. `unit` (G) is the tile values' rise per unit of effect."""
    field = map_arrays(lambda described: np.broadcast_to(described, plain_z.shape), tiles.field)
    return Fit(
        np.stack([*tiles.z, plain_z], axis=1),
        np.stack([*tiles.precision * unit, plain_precision], axis=1),
        excess,
        *field,
        tiles.dof[EDGE],
        border,
    )


def excess_variance(counts: Counts, variance: Floats, signal: float) -> Floats:
    """Move the part of a rate difference's `variance` that is not Poisson to the log scale.

    `signal` is the difference's signal-to-noise ratio at unit variance. Fields and overdispersion grow with the square
    of the rate, so that is what they are divided by.
    """
    return ratio(np.maximum(variance - counts.mean, 0), counts.mean_square_rate() * signal**2)
