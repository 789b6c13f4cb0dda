"""The mixed model of Ospina et al. (2024): log-normalised values, REML and a Wald test."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from variode._arrays import Map, ratio
from variode._parallel import stoppable
from variode._spatial.combine.effects import Pool
from variode._spatial.combine.pvalues import stouffer
from variode._spatial.counts import Counter
from variode._spatial.field.covariance import Correlation
from variode._spatial.lmm.cell_basis import CellBasis
from variode._spatial.lmm.optimum import Optimum
from variode._spatial.lmm.tile_basis import TileBasis
from variode._spatial.models.fit import Fit, excess_variance
from variode._spatial.models.fold_changes import TO_LOG2, CountFit, CountModel, UnitCounts, count_fit
from variode._spatial.models.protocol import Pooled, UnitLevels
from variode._spatial.sample import Sample
from variode._spatial.scores import Effects
from variode._spatial.sums import Sums
from variode._spatial.values import ValueSummer, unit_means
from variode._trees import stack

#: The most cells that are resolved one by one; the set-up for that grows with their square.
MOST_RESOLVED_CELLS = 8192
_N_TILES = 512  # as many summaries as the largest sample that is resolved by cells
_CEILING = 300  # field over noise; a field this strong leaves next to no noise to tell from it


@dataclass(frozen=True)
class Lmm(CountModel):
    """The model of `method="lmm"`."""

    correlation: Correlation
    is_counts: bool
    reported: ClassVar[dict[str, float]] = {"log2fc": TO_LOG2, "coef": 1.0}
    tested: ClassVar[str] = "coef"
    needs_counts: ClassVar[bool] = False

    def in_tissue(self, sample: Sample, parallel: Map) -> "LmmInTissue":
        """Prepare one sample."""
        return LmmInTissue(sample, self.correlation, is_counts=self.is_counts, parallel=parallel)

    def pool(self, fits: CountFit, pool: Pool) -> Pooled:
        """Weight the samples' coefficients by their precision."""
        z, precision = fits.test.z[:, :, 0], fits.test.precision[:, :, 0]
        z, precision = stouffer(z, precision, pool), np.sqrt(pool(precision**2))
        coefs = Effects.of_linear(ratio(z, precision), ratio(1, precision**2, np.inf))
        return Pooled(np.where(precision > 0, z, np.nan), {"log2fc": self.fold_changes(fits, pool), "coef": coefs})

    def in_units(self, sample: Sample) -> "UnitLogs":
        """Prepare a comparison of conditions."""
        return UnitLogs(sample, is_counts=self.is_counts)


class UnitLogs:
    """Each unit's mean log-normalised value, beside its log rate."""

    def __init__(self, sample: Sample, *, is_counts: bool) -> None:
        self.sample, self.counts = sample, UnitCounts(sample, is_counts=is_counts)
        self.logs = ValueSummer(sample, sample.labels, self.counts.counter, is_counts=is_counts)
        self.summers = [*self.counts.summers, *self.logs.summers]

    def fit(self, sums: list[Sums]) -> UnitLevels:
        """Fit a panel of genes."""
        description, effects = self.counts.fit(sums[: len(sums) // 2])
        by_unit, squares, _ = self.logs.read(sums[len(sums) // 2 :])
        z, means = unit_means(self.sample, by_unit, squares)
        return UnitLevels(description._replace(z_nonspatial=z), effects | {"coef": means})


class LmmInTissue:
    """The `lmm` test in one sample."""

    def __init__(self, sample: Sample, correlation: Correlation, *, is_counts: bool, parallel: Map) -> None:
        self.sample, self.is_counts = sample, is_counts
        ones, cells = np.ones(len(sample.cells)), np.arange(len(sample.cells))
        self.basis: CellBasis | TileBasis
        if len(cells) <= MOST_RESOLVED_CELLS:
            # Every label, so that a comparison's result does not depend on which others were asked for.
            baseline = sample.hypothesis.baselines[sample.labels]
            indicators = baseline[:, None] == np.unique(baseline)
            columns = np.hstack([indicators[:, ~indicators.all(axis=0)], sample.columns])
            self.basis = CellBasis(sample.xy, columns, correlation, ceiling=_CEILING, parallel=parallel)
        else:
            self.basis = TileBasis(
                sample.xy,
                ones,
                sample.labels,
                correlation,
                n_tiles=_N_TILES,
                n_ranges=10,
                longest=4,
                ceiling=_CEILING,
                parallel=parallel,
            )
        self.predictors = parallel(self.basis.predictor, sample.predictors(self.basis.atom, ones)[sample.tested])
        regressions = [predictor.regression for predictor in self.predictors]
        self.levels = [fit.inflation(*fit.weights(slice(1))) for fit in regressions]
        self.counter = Counter(sample, np.unique(sample.labels, return_inverse=True)[1])
        self.logs = ValueSummer(sample, self.basis.atom, self.counter, is_counts=is_counts)
        self.summers = [*self.counter.summers, *self.logs.summers]

    def fit(self, sums: list[Sums]) -> CountFit:
        """Fit a panel of genes."""
        sample, spectrum, n_cells = self.sample, self.basis.spectrum, len(self.sample.cells)
        counts = self.counter.read(sums[: len(sums) // 2], is_counts=self.is_counts)
        by_atom, squares, inflation = self.logs.read(sums[len(sums) // 2 :])
        mean = by_atom.sum(axis=0) / n_cells
        spread = squares - n_cells * mean**2
        summaries, bands = self.basis.summarise(by_atom, mean, spread)
        genes = spectrum.whiten(summaries, bands)
        spread = np.where(spread > 1e-13 * squares, spread, 0)
        count_variance = counts.variance_within_labels(n_cells)

        fits = []
        for index, predictor, (level, signal) in stoppable(
            zip(sample.tested, self.predictors, self.levels, strict=True)
        ):
            regression, (remainder, change) = predictor.regression, np.zeros((2, len(mean)))
            if regression.remainder is not None:
                remainder = predictor.deviation @ by_atom
                change = -np.minimum(remainder**2 / regression.remainder.noise, bands[-1])
            profile = regression.profile(genes, change, remainder)
            best = Optimum(regression, profile)
            # The non-spatial model, which is grid point 0, and then the points around the optimum.
            points = np.vstack([np.zeros_like(best.gene), best.points])
            # A perfect fit keeps a finite z: rounding is all the noise there is.
            residual = np.maximum(profile.residual[points, best.gene], 1e-13 * spread)
            scale = (spread > 0) / np.sqrt(residual / regression.dof * inflation[index])
            z, precision = (
                profile.score[points, best.gene] * scale,
                np.sqrt(regression.information.ravel()[points]) * scale,
            )
            variance = count_variance * best(level[0, best.points] * residual[1:]) / residual[0]
            ratios = spectrum.ratios.ravel()[best.points]
            fraction = best(ratios / (1 + ratios)).clip(0, 1)
            log_range = best(np.log(spectrum.ranges)[best.points // spectrum.ratios.shape[1]])
            fits.append(
                Fit(
                    z=np.stack([best(z[1:]), z[0]]),
                    precision=np.stack([best(precision[1:]), precision[0]]),
                    excess=excess_variance(counts, variance, signal[0]),
                    log_range=np.where(fraction > 0, log_range, np.nan),
                    spatial_fraction=fraction,
                    aic_spatial=best(regression.aic(best.points, residual[1:], 5)),
                    aic_nonspatial=regression.aic(0, residual[0], 3),
                )
            )
        return count_fit(sample, counts, stack(fits))
