"""What a model says about one comparison in one sample, in the form that pools over samples."""

from typing import NamedTuple

import numpy as np

from variode._arrays import Floats, ratio
from variode._spatial.counts import Counts
from variode._spatial.field.contrasts import EDGE
from variode._spatial.field.tile_tests import TileFit
from variode._spatial.sample import Sample
from variode._trees import map_arrays


class Fit(NamedTuple):
    """Arrays over genes. In a pooled fit they have leading axes for samples and comparisons.

    Attributes
    ----------
    z, precision
        (tests, G): normal scores, and how fast each grows with the effect. The last test is the non-spatial one.
    excess
        The variance of the log fold change beyond that of Poisson counts.
    border
        (2, G): the log ratio between neighbouring cells of the two sides, and its error; empty if the model has none.
    log_range, spatial_fraction
        The field's range, and its share of the variance.
    dof
        The degrees of freedom of the first test, if they are not those of the sample.
    """

    z: Floats
    precision: Floats
    excess: Floats
    border: Floats
    log_range: Floats
    spatial_fraction: Floats
    aic_spatial: Floats
    aic_nonspatial: Floats
    dof: Floats | None = None


def tile_fit(
    tiles: TileFit, unit: Floats, plain_z: Floats, plain_precision: Floats, excess: Floats, border: Floats
) -> Fit:
    """Join the three tile tests and the non-spatial one. `unit` (G) is the tile values' rise per unit of effect."""
    field = map_arrays(lambda described: np.broadcast_to(described, plain_z.shape), tiles.field)
    return Fit(
        np.stack([*tiles.z, plain_z], axis=1),
        np.stack([*tiles.precision * unit, plain_precision], axis=1),
        excess,
        border,
        *field,
        tiles.dof[EDGE],
    )


def excess_variance(counts: Counts, sample: Sample, comparison: int, variance: Floats, signal: float) -> Floats:
    """Move the part of a rate difference's `variance` that is not Poisson to the log scale.

    `signal` is the difference's signal-to-noise ratio at unit variance. Fields and overdispersion grow with the square
    of the rate, so that is what they are divided by.
    """
    level_counts, exposure = (sample.by_level(sums, comparison) for sums in (counts.by_label, counts.label_exposure))
    between = ratio(level_counts * np.maximum(level_counts - 1, 0), exposure).sum(axis=0) / len(sample.cells)
    return ratio(np.maximum(variance - counts.mean, 0), np.maximum(between, counts.mean**2) * signal**2)
