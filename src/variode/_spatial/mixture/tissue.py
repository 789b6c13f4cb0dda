"""The comparisons that one sample of mixed spots can make."""

from typing import NamedTuple

import numpy as np

from variode._arrays import Floats, Indices, Map, ratio, renumber, summing
from variode._normal import score_of_t
from variode._spatial.field.covariance import Blobs, Correlation, Fields, spacing_and_diameter
from variode._spatial.mixture.errors import SCATTER, Bias, fit_bias
from variode._spatial.mixture.field import TypeField
from variode._spatial.mixture.rates import CommonRates, CountArray, few_genes
from variode._spatial.mixture.spots import Sides, Spots
from variode._spatial.sample import Sample
from variode._spatial.sums import Summer, Sums
from variode._status import Status
from variode._tiles import partition
from variode._trees import join_genes, map_arrays, stack

_N_TILES = 96  # 64 and 128 gave the same error rates and power
_SPOTS_PER_TILE = 4  # at the least
_N_RANGES = 5
#: The positions of the three tests.
LEVEL, EDGE, NONSPATIAL = range(3)


class TypeFit(NamedTuple):
    """Arrays whose first axis runs over the types of each comparison; 0 for a type that the sample cannot test.

    Attributes
    ----------
    z, precision
        (C, 3, G): normal scores of the level, the edge and the non-spatial test, and their growth with the effect.
    rates, variances, type_counts, counts
        (C, 2, G): on each side, the type's rate and its variance, the counts that this implies, and all types' counts.
    common, common_variance
        (C, G): the type's rate if it is the same on both sides.
    bias, span
        (C, G): the false change that has been taken from the rates, and the `span` of `Sides`.
    """

    z: Floats
    precision: Floats
    rates: Floats
    variances: Floats
    type_counts: Floats
    counts: Floats
    common: Floats
    common_variance: Floats
    bias: Floats
    span: Floats


class _Differences(NamedTuple):
    """For the three tests, (3, K, G): the difference of rates, its null variance, and 1 / that variance's dof.

    `rates` and `variances` are those of the sides, (2, K, G).
    """

    change: Floats
    variance: Floats
    inverse_dof: Floats
    rates: Floats
    variances: Floats


class _Comparison:
    """Everything about one predictor that all genes share."""

    def __init__(self, sample: Sample, index: int, spots: Spots, tile: Indices, fields: Fields) -> None:
        self.sides = sides = Sides(sample, index)
        self.is_usable = sides.statuses(spots) == Status.OK.code
        self.design = spots.design(1 - sides.membership, sides.membership)
        self.null_shifts = spots.exposure * (0.5 - sides.membership)[:, None]
        keys, self.atom = renumber(2 * tile + sides.is_upper)
        self.atom_sides = np.stack([keys % 2 == 0, keys % 2 == 1]) * 1.0
        self.to_sides = np.stack([~sides.is_upper, sides.is_upper]) * 1.0
        self.exposure = self.to_sides @ spots.exposure

        information = np.empty_like(spots.shares)
        for rows in sides.rows:
            information[rows] = spots[rows].distinct() ** 2 * spots.depth[rows, None]
        information += 1e-3 * information.mean(axis=0) + 1e-30  # so that every atom has a place
        self.mass = summing(self.atom, len(keys)) @ information
        self.fields, n_types = {}, len(self.is_usable)
        influence = self.design.solver[n_types : 2 * n_types] - self.design.solver[:n_types]
        for cell_type in np.flatnonzero(self.is_usable):
            atoms = Blobs.of_cells(sample.xy, information[:, cell_type]).merged(self.atom, len(keys))
            predictor = np.bincount(self.atom, information[:, cell_type] * sides.membership) / atoms.mass
            effects = summing(self.atom, len(keys), spots.exposure[:, cell_type]) @ influence.T
            self.fields[cell_type] = TypeField(atoms, predictor, fields, effects.T, int(cell_type))

    def differences(self, common: CommonRates) -> _Differences:
        """Fit each side's rates, and find what the noise and each type's field cost their difference."""
        n_types = len(self.is_usable)
        lower, upper = slice(n_types), slice(n_types, 2 * n_types)
        inverse = self.design.invert(common.weights)
        coefficients = self.design.solve(inverse, common.weighted)
        change, contrasts = coefficients[upper] - coefficients[lower], inverse[:, upper] - inverse[:, lower]
        noise = common.noise(self.design, coefficients, contrasts, self.atom, self.null_shifts, change)

        # A small side may lack a gene's few extreme spots by chance, so its noise is at least the section's.
        by_atom = np.einsum("ak,akg->kg", self.mass, ratio(noise.observed, noise.modelled))
        usual = common.scale(by_atom, self.mass.sum(axis=0)[:, None])
        scale = np.maximum(common.scale(noise.observed.sum(axis=0), noise.modelled.sum(axis=0)), usual)
        null = noise.null * scale + 1e-300

        shift, inflation, inverse_dof = np.zeros((3, 3, *change.shape))
        inflation += 1
        imposed = np.zeros_like(change)
        signs = (self.atom_sides[1] - self.atom_sides[0])[:, None]
        for cell_type, field in self.fields.items():
            residuals = (
                signs * noise.errors[:, cell_type] / np.sqrt(noise.modelled[:, cell_type] * usual[cell_type] + 1e-300)
            )
            (
                shift[:NONSPATIAL, cell_type],
                inflation[:NONSPATIAL, cell_type],
                inverse_dof[:NONSPATIAL, cell_type],
                on_others,
            ) = field.cost(residuals)
            imposed += on_others * noise.modelled[:, cell_type].sum(axis=0) * usual[cell_type]
        # A type's own residuals show some of what the others' fields do to it, so the two are not added.
        inflation[:NONSPATIAL] = np.maximum(inflation[:NONSPATIAL], 1 + imposed / null)
        rates = np.stack([coefficients[lower], coefficients[upper]])
        variances = np.tensordot(self.atom_sides, noise.modelled, axes=1) * scale * inflation[LEVEL]
        return _Differences(change + shift * np.sqrt(null), null * inflation, inverse_dof, rates, variances)

    def fit(self, common: CommonRates, biases: list[Bias]) -> TypeFit:
        """Take out what errors in the proportions have put in, and score what is left. Types are on the first axis."""
        found, n_types = self.differences(common), len(self.is_usable)
        level, level_variance = common.rates[:n_types], common.variances[:n_types]
        covariance = common.inverse[:, :n_types, :n_types]
        by_test = (*biases, biases[LEVEL])  # the non-spatial test has the level test's bias
        bias, added = stack([(fitted.of(level), fitted.variance(level, covariance)) for fitted in by_test])
        variance = found.variance + added
        inverse_dof = found.inverse_dof * (found.variance / variance) ** 2  # Satterthwaite's rule
        z = score_of_t((found.change - bias) / np.sqrt(variance), 1 / np.maximum(inverse_dof, 1e-9))
        precision = np.maximum(level, np.sqrt(level_variance)) * self.sides.span / np.sqrt(variance)

        rates = found.rates + np.stack([bias[LEVEL], -bias[LEVEL]]) / 2
        counts = np.broadcast_to((self.to_sides @ common.counts)[:, None], rates.shape)
        by_side = z, precision, rates, found.variances + added[LEVEL] / 2, rates * self.exposure[:, :, None], counts
        is_fitted = self.is_usable[:, None] & (common.mean > 0)
        return TypeFit._make(
            [np.where(is_fitted, values, 0).swapaxes(0, 1) for values in by_side]
            + [np.where(is_fitted, values, 0) for values in (level, level_variance, bias[LEVEL], self.sides.span)]
        )


class MixedTissue:
    """The tests of one sample. `reference` (n, any number) has the counts of the genes that measure the errors."""

    def __init__(
        self, sample: Sample, shares: Floats, reference: CountArray, correlation: Correlation, parallel: Map
    ) -> None:
        spots, n_spots, n_types = Spots.of(sample, shares), len(sample.cells), shares.shape[1]
        self.summers = [Summer(sample, np.arange(n_spots), np.ones(n_spots))]
        self.design = spots.design()
        tile = partition(sample.xy, np.ones(n_spots), int(np.clip(n_spots // _SPOTS_PER_TILE, 4, _N_TILES)))
        fields = _candidate_fields(sample.xy, tile, correlation)
        self.comparisons: list[_Comparison] = parallel(
            lambda index: _Comparison(sample, index, spots, tile, fields), sample.tested[::n_types]
        )

        def measure(counts: CountArray) -> tuple[Floats, Floats, tuple[_Differences, ...]]:
            common = CommonRates(self.design, counts)
            differences = tuple(comparison.differences(common) for comparison in self.comparisons)
            return common.rates[:n_types], common.mean, differences

        rates, means, differences = join_genes(parallel(measure, few_genes(reference)))
        floor = SCATTER * (np.maximum(rates, 0) + means)
        self.biases = [
            [fit_bias(found.change[test], found.variance[test] * (means > 0), rates, floor) for test in (LEVEL, EDGE)]
            for found in differences
        ]

    def fit(self, sums: list[Sums]) -> TypeFit:
        """Fit a panel of genes."""
        parts, counts = [], sums[0].values.whole()
        # Genes without counts are skipped, but for the first, so that the arrays always have their shapes.
        is_seen = counts.any(axis=0)
        fitted = np.flatnonzero(is_seen | (np.arange(len(is_seen)) == 0))
        for part in few_genes(counts if len(fitted) == len(is_seen) else counts.take(fitted, axis=1)):
            common = CommonRates(self.design, part)
            pairs = zip(self.comparisons, self.biases, strict=True)
            parts.append(stack([comparison.fit(common, biases) for comparison, biases in pairs]))
        place = np.where(is_seen, fitted.searchsorted(np.arange(len(is_seen))), 0)
        return map_arrays(lambda values: values.reshape(-1, *values.shape[2:])[..., place] * is_seen, join_genes(parts))


def _candidate_fields(xy: Floats, tile: Indices, correlation: Correlation) -> Fields:
    """Run from a range far below a tile's width to the section's."""
    tiles = Blobs.of_cells(xy, np.ones(len(xy))).merged(tile, int(tile.max()) + 1)
    spacing, diameter = spacing_and_diameter(tiles.centre)
    return Fields(correlation, np.geomspace(spacing / 4, diameter, _N_RANGES))
