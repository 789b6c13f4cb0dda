"""Each type's level in each replicate, for a comparison of conditions."""

import numpy as np

from variode._arrays import Floats, ratio, split
from variode._spatial.mixture.errors import SCATTER, fit_bias
from variode._spatial.mixture.expressed import describe_types, is_expressed
from variode._spatial.mixture.rates import CommonRates, CountArray, few_genes
from variode._spatial.mixture.spots import Spots
from variode._spatial.models.protocol import UnitLevels
from variode._spatial.sample import Sample
from variode._spatial.scores import Effects
from variode._spatial.sums import Summer, Sums
from variode._status import Status
from variode._trees import join_genes, stack

_FIRST_SCATTER = 0.3  # of its rate, by which a gene differs between two people
_NORMAL_MEDIAN = 0.6745  # of a standard normal's size


class MixedUnits:
    """The sample's labels are the units. `reference` (n, any number) is as for `MixedTissue`."""

    def __init__(self, sample: Sample, shares: Floats, reference: CountArray) -> None:
        spots, n_spots = Spots.of(sample, shares), len(sample.cells)
        self.summers = [Summer(sample, np.arange(n_spots), np.ones(n_spots))]
        self.rows = split(sample.labels)
        units = [spots[rows] for rows in self.rows]
        self.designs = [unit.design() for unit in units]
        self.is_usable = np.stack([unit.statuses() == Status.OK.code for unit in units])
        #: (U, K, 1): each type's molecules, where it can be given a rate.
        self.exposure = (np.stack([unit.exposure.sum(axis=0) for unit in units]) * self.is_usable)[:, :, None]
        self.n_spots = np.array([float(n_spots)])
        self.to_sides = sample.hypothesis.to_levels[0]

        rates, variances, counts = self._fit_units(reference)
        common, means = self._mean(rates), counts.sum(axis=0) / spots.depth.sum()
        changes, scale, scatter = rates - common, np.maximum(common, 0) + means, _FIRST_SCATTER
        # Changed genes stand out only against the scatter that the others really have, which the first round shows.
        for _ in range(2):
            by_unit = zip(changes, variances * (means > 0), strict=True)
            self.biases = [fit_bias(change, variance, common, scatter * scale) for change, variance in by_unit]
            left = ratio(changes - np.stack([bias.of(common) for bias in self.biases]), scale)
            scatter = max(float(np.median(np.abs(left[self.is_usable][:, means > 0]))) / _NORMAL_MEDIAN, SCATTER)

    def fit(self, sums: list[Sums]) -> UnitLevels:
        """Fit a panel of genes. The comparisons of the result are the types."""
        rates, variances, counts = self._fit_units(sums[0].values.whole())
        common = self._mean(rates)
        biases = np.stack([bias.of(common) for bias in self.biases])
        rates = rates - biases
        common, common_variance = self._mean(rates), self._mean(variances, power=2)

        sides = [side[:, None, None] for side in self.to_sides]
        side_rates = np.stack([self._mean(rates, side) for side in sides], axis=1)
        side_variances = np.stack([self._mean(variances, side, power=2) for side in sides], axis=1)
        type_counts = np.einsum("su,ukg->ksg", self.to_sides, rates * self.exposure)
        all_counts = np.einsum("su,uk,ug->ksg", self.to_sides, self.is_usable, counts)
        expressed = is_expressed(common, common_variance, side_rates, side_variances, type_counts, all_counts)
        bias = self._mean(biases, sides[1]) - self._mean(biases, sides[0])
        z_nonspatial = ratio(side_rates[:, 1] - side_rates[:, 0], np.sqrt(side_variances.sum(axis=1)))
        description = describe_types(expressed, side_rates, bias, type_counts, all_counts, self.n_spots, z_nonspatial)

        level = np.maximum(common, np.sqrt(common_variance)) * expressed * self.is_usable[:, :, None]
        floored = np.maximum(rates, np.sqrt(variances) / 2)
        # A unit that is low by chance also looks precise, so its weight comes from its variance at the common rate.
        null_variances = variances + np.maximum(level - floored, 0) * ratio(1, self.exposure)
        effects = Effects(
            estimate=np.log(ratio(floored, level, 1.0)),
            variance=ratio(variances, floored**2, 1.0),
            linear=ratio(rates, level, 1.0) - 1,
            null_variance=ratio(null_variances, level**2, np.inf),
        )
        return UnitLevels(description, {"log2fc": effects})

    def _mean(self, values: Floats, counted: Floats | float = 1.0, *, power: int = 1) -> Floats:
        """Average (U, K, G) over the `counted` units by each type's molecules; `power` 2 does so for variances."""
        weights = self.exposure * counted
        mean: Floats = (ratio(weights, weights.sum(axis=0)) ** power * values).sum(axis=0)
        return mean

    def _fit_units(self, counts: CountArray) -> tuple[Floats, Floats, Floats]:
        """Return the rates and their variances (U, K, G), and the counts (U, G)."""
        return stack(
            [
                join_genes([self._fit_unit(unit, part) for part in few_genes(counts[rows])])
                for unit, rows in enumerate(self.rows)
            ]
        )

    def _fit_unit(self, unit: int, counts: CountArray) -> tuple[Floats, Floats, Floats]:
        """Weight the spots alike for all genes.

        That costs a little precision, which matters less than the differences between units. In return, errors in the
        proportions act on all genes through exactly the same slopes.
        """
        design, n_types = self.designs[unit], self.is_usable.shape[1]
        common, squares = CommonRates(design, counts), design.solver[:n_types] ** 2
        rates = design.solver @ common.counts
        modelled = squares @ (1 / common.weights)
        observed = squares @ np.square((common.counts - design.columns @ rates) * design.residual_scale[:, None])
        return rates[:n_types], modelled * common.scale(observed, modelled), common.counts.sum(axis=0)
