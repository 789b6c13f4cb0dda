"""Families of comparisons, and the fit of each from its samples' sums."""

from dataclasses import dataclass

import numpy as np

from variode._arrays import Floats, Indices, ratio
from variode._spatial.combine.effects import Effects, Pool, Tables, estimate_effects
from variode._spatial.combine.sections import combine_tests, pool_descriptions, pool_scores
from variode._spatial.counts import Counter, Counts
from variode._spatial.fit import Fit
from variode._spatial.models.ladder import Sides
from variode._spatial.models.lmm import LogSummer, MixedModel
from variode._spatial.models.rate import TEST_SHARES, RateModel
from variode._spatial.sample import Sample
from variode._spatial.sums import Sums

type Columns = dict[str, Floats]


@dataclass(frozen=True, eq=False)
class Family:
    """Comparisons that use the same cells, and so share their factorisations.

    Attributes
    ----------
    samples
        Every one can make at least one comparison.
    units
        Where replicates are the observations, the unit that each sample belongs to.
    between_samples
        Whether conditions are compared. There is then one `Sample`, without coordinates: its labels are the units, and
        its `groups` are the units of the tested condition.
    scale
        A trend's predictor was divided by this.
    """

    samples: list[Sample]
    units: Indices | None = None
    between_samples: bool = False
    scale: float = 1.0


class WithinSamples:
    """Comparisons made inside each sample and then pooled."""

    def __init__(self, family: Family, models: list[RateModel | MixedModel]) -> None:
        self.family, self.models = family, models
        self.summers = [summer for model in models for summer in model.summers]
        self.scores = np.stack([sample.level_scores for sample in family.samples])
        self.sizes = np.stack([sample.side_sizes() for sample in family.samples])

    def fit(self, sums: list[Sums]) -> Columns:
        """Return arrays with comparisons, then genes, on their last two axes."""
        tables, fit, detected = self._fit_samples(sums)
        n_samples, totals = len(self.models), tables.counts.sum(axis=2)
        everything = Pool(np.zeros(n_samples, dtype=np.intp))
        columns = {name: values[0] for name, values in self._verdict(tables, fit, everything).items()}
        columns |= pool_descriptions(fit, self.sizes.sum(axis=2)[:, :, None] * (totals > 0))
        columns["total"] = totals.sum(axis=0)
        shares = ratio(detected, self.sizes.sum(axis=0)[:, :, None])
        columns |= {"pct_reference": shares[:, 0], "pct_group": shares[:, 1]}
        if n_samples > 1:
            apart = self._verdict(tables, fit, Pool(np.arange(n_samples)))
            columns["by_sample"] = np.where(totals > 0, [apart[name] for name in ("log2fc", "log2fc_se", "z")], np.nan)
        if self.family.units is not None:
            units = Pool(self.family.units)
            columns["unit_effects"] = np.stack(estimate_effects(tables, units))
            if isinstance(self.models[0], MixedModel):
                z, precision = (values[:, :, 0] for values in pool_scores(fit, units))
                columns["unit_coefs"] = np.stack([ratio(z, precision), ratio(np.ones(1), precision**2, np.inf)])
        return columns

    def _fit_samples(self, sums: list[Sums]) -> tuple[Tables, Fit, Floats]:
        shape = (*self.sizes.shape[:2], self.scores.shape[1], sums[0].detected.shape[1])
        counts, exposure = np.zeros((2, *shape))
        detected = np.zeros((shape[1], 2, shape[3]))
        inflation = np.ones((*shape[:2], shape[3]))
        scores = np.zeros((2, *shape[:2], self.models[0].n_tests, shape[3]))
        pooled = Fit(scores[0], scores[1], *np.zeros((len(Fit._fields) - 2, *inflation.shape)))
        remaining = iter(sums)
        for index, model in enumerate(self.models):
            sample = model.sample
            counted, fits = model.fit([next(remaining) for _ in model.summers])
            counts[index, sample.tested] = sample.by_level(counted.by_label)[sample.tested]
            exposure[index, sample.tested] = sample.by_level(counted.label_exposure)[sample.tested]
            detected += sample.by_side(counted.detected)
            inflation[index] = counted.inflation
            for field, values in zip(pooled, zip(*fits, strict=True), strict=True):
                field[index, sample.tested] = values
        return Tables(counts, exposure, self.scores, inflation, pooled.excess), pooled, detected

    def _verdict(self, tables: Tables, fit: Fit, pool: Pool) -> Columns:
        effects, (z, precision) = estimate_effects(tables, pool), pool_scores(fit, pool)
        to_log2 = 1 / (np.log(2) * self.family.scale)
        columns = {"log2fc": effects.estimate * to_log2, "log2fc_se": np.sqrt(effects.variance) * to_log2}
        columns["z_nonspatial"] = z[:, :, -1]
        if isinstance(self.models[0], RateModel):
            return columns | {"z": combine_tests(z[:, :, :-1], TEST_SHARES, effects.estimate, z[:, :, -1])}
        error = ratio(np.ones(1), precision[:, :, 0] * self.family.scale, np.nan)
        return columns | {"z": np.where(error > 0, z[:, :, 0], np.nan), "coef": z[:, :, 0] * error, "coef_se": error}


class BetweenSamples:
    """Sums over each unit, for a comparison of conditions. No field is fitted: it is part of how units differ."""

    def __init__(self, family: Family, *, method: str, is_counts: bool) -> None:
        self.sample = sample = family.samples[0]
        self.is_counts, self.counter = is_counts, Counter(sample, sample.labels)
        self.logs = LogSummer(sample, sample.labels, self.counter, is_counts=is_counts) if method == "lmm" else None
        self.summers = [*self.counter.summers, *(self.logs.summers if self.logs else [])]
        self.sizes = np.bincount(sample.labels)[:, None] * 1.0
        is_group = np.isin(np.arange(sample.n_labels), sample.groups)
        self.sides = np.stack([is_group, ~is_group]) * 1.0

    def fit(self, sums: list[Sums]) -> Columns:
        """Return arrays with the one comparison, then genes, on their last two axes."""
        n_own = len(self.counter.summers)
        counts = self.counter.read(sums[:n_own], is_counts=self.is_counts)
        observed, expected = counts.by_label, counts.label_exposure * counts.mean
        effects = Effects(
            estimate=np.log((observed + 0.5) / (expected + 0.5)),
            variance=1 / (observed + 0.5),
            linear=ratio(observed, expected, 1.0) - 1,
            null_variance=ratio(np.ones(1), expected, np.inf),
        )
        detected = self.sides @ counts.detected / (self.sides @ self.sizes)
        columns = {"total": observed.sum(axis=0), "pct_group": detected[0], "pct_reference": detected[1]}
        columns["unit_effects"] = np.stack(effects)
        if self.logs is None:
            columns["z_nonspatial"] = self._compare_counts(counts)
        else:
            columns |= self._compare_logs(*self.logs.read(sums[n_own:])[:2])
        return {name: values[..., None, :] for name, values in columns.items()}

    def _compare_counts(self, counts: Counts) -> Floats:
        """Make the quasi-Poisson test that takes cells for replicates."""
        events, exposure = self.sides @ counts.by_label, self.sides @ counts.label_exposure
        between = ratio(np.square(events - counts.mean * exposure), exposure).sum(axis=0)
        dispersion = ratio(counts.squares - between, counts.mean * max(self.sizes.sum() - 2, 1))
        return Sides(events, exposure).signed_root() / np.sqrt(np.maximum(dispersion, 1))

    def _compare_logs(self, sums: Floats, squares: Floats) -> Columns:
        sizes, totals = self.sides @ self.sizes, self.sides @ sums
        variance = np.maximum(squares - (totals**2 / sizes).sum(axis=0), 0) / max(sizes.sum() - 2, 1)
        z = ratio(totals[0] / sizes[0] - totals[1] / sizes[1], np.sqrt(variance * (1 / sizes).sum()))
        noise = np.where(variance > 0, variance / self.sizes, np.inf)
        return {"z_nonspatial": z, "unit_coefs": np.stack([sums / self.sizes, noise])}
