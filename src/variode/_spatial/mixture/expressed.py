"""Which genes a cell type expresses, and what the table says of its rates."""

import numpy as np

from variode._arrays import Floats, Mask, ratio
from variode._spatial.mixture.errors import MISFIT
from variode._spatial.models.protocol import Description

# Of a gene's counts. Below this, the slightest error in the other types' rates outweighs this type's rate.
_LEAST_SHARE = 0.05
# Standard errors by which a rate must exceed 0. The common rate says nothing of the difference, so it selects without
# bias. One side's rate does, so it must be beyond what chance gives in 100,000 tests.
_COMMON_ERRORS, _SIDE_ERRORS = 2.0, 4.5


def is_expressed_overall(rates: Floats, variances: Floats, type_counts: Floats, counts: Floats) -> Mask:
    """Mark the rates that are clearly above 0, and whose counts are a fair share of all types' `counts`."""
    return (rates > _COMMON_ERRORS * np.sqrt(variances)) & (type_counts > _LEAST_SHARE * counts)


def is_expressed(
    common: Floats, common_variance: Floats, rates: Floats, variances: Floats, type_counts: Floats, counts: Floats
) -> Mask:
    """Mark the genes (C, G) that the type clearly adds to, overall or on one side. Arguments are as in `TypeFit`."""
    overall = is_expressed_overall(common, common_variance, type_counts.sum(axis=1), counts.sum(axis=1))
    on_a_side = (rates > _SIDE_ERRORS * np.sqrt(variances)) & (type_counts > _LEAST_SHARE * counts)
    expressed: Mask = (overall | on_a_side.any(axis=1)) & (counts.sum(axis=1) > 0)
    return expressed


def describe_types(
    expressed: Mask,
    rates: Floats,
    bias: Floats,
    type_counts: Floats,
    counts: Floats,
    n_spots: Floats,
    z_nonspatial: Floats,
) -> Description:
    """Give each side's rate and the type's share of the gene. There is nothing to test where it is not `expressed`.

    `bias` has been taken from the rates' difference. The detail `misfit` is how wrong that may leave their log ratio.
    """
    of_type, of_all = np.maximum(type_counts, 0).sum(axis=1), counts.sum(axis=1)
    rates = np.maximum(rates, 0)
    summaries = {"rate_group": rates[:, 1], "rate_reference": rates[:, 0]}
    summaries["type_share"] = np.minimum(ratio(of_type, of_all), 1)
    summaries["mean_expression"] = ratio(np.minimum(of_type, of_all), n_spots)
    misfit = MISFIT * ratio(np.abs(bias), rates.mean(axis=1))
    total = np.clip(of_type, 1, np.maximum(of_all, 1)) * expressed
    return Description(total, summaries, {"misfit": misfit}, z_nonspatial)
