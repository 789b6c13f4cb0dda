"""The fit of a family of comparisons from its samples' sums."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from variode._arrays import Floats
from variode._parallel import stoppable
from variode._spatial.combine.effects import Pool
from variode._spatial.models.protocol import Model, Pooled, Prepared
from variode._spatial.sample import Family
from variode._spatial.scores import Estimate, FamilyScores, SampleScores, Scores
from variode._spatial.sums import Summer, Sums
from variode._trees import map_arrays, select


class FamilyFitter(Protocol):
    """A family that is ready for the pass over the matrix."""

    summers: Sequence[Summer]

    def fit(self, sums: list[Sums]) -> FamilyScores:
        """Score a panel of genes."""


class WithinSamples[F]:
    """Comparisons made inside each sample and then pooled."""

    def __init__(self, family: Family, model: Model[F], prepared: list[Prepared[F]]) -> None:
        self.family, self.model, self.prepared = family, model, prepared
        self.summers: Sequence[Summer] = [summer for fitter in prepared for summer in fitter.summers]
        self.sizes = np.stack([sample.side_sizes() for sample in family.samples])
        self.dof = np.zeros((self.sizes.shape[1], 1))
        for sample in family.samples:
            self.dof[sample.tested] += sample.dof

    def fit(self, sums: list[Sums]) -> FamilyScores:
        """Score a panel of genes."""
        model, units, remaining = self.model, self.family.units, iter(sums)
        fits = map_arrays(
            self._place, *(fitter.fit([next(remaining) for _ in fitter.summers]) for fitter in stoppable(self.prepared))
        )
        n_samples = len(self.prepared)
        whole = model.pool(fits, Pool.of_all(n_samples))
        total, summaries, details, z_nonspatial = model.describe(fits, self.sizes)
        estimates = select(self._estimates(whole), 0)
        dof = np.broadcast_to(self.dof, total.shape) if whole.dof is None else whole.dof[0]
        scores = Scores(total, whole.z[0], dof, estimates, summaries, details, z_nonspatial)

        apart, by_sample, by_unit = whole, None, None
        common = 0.0 if units is None else whole.effects[next(iter(model.reported))].estimate
        if n_samples > 1:
            apart, has_any = model.pool(fits, Pool(np.arange(n_samples), common)), model.totals(fits) > 0
            leading = SampleScores(*next(iter(self._estimates(apart).values())), apart.z)
            by_sample = map_arrays(lambda values: np.where(has_any, values, np.nan), leading)
        if units is not None:
            by_units = Pool(units, common)
            by_unit = (apart if by_units.are_samples else model.pool(fits, by_units)).effects
            by_unit = {name: by_unit[name] for name in (next(iter(by_unit)), model.tested)}
        return FamilyScores(scores, by_sample, by_unit)

    def _place(self, *arrays: Floats) -> Floats:
        """Stack the samples' arrays, with zeros for the comparisons that one cannot make."""
        if len(arrays) == 1 and len(arrays[0]) == self.sizes.shape[1]:
            return arrays[0][None]
        placed = np.zeros((*self.sizes.shape[:2], *arrays[0].shape[1:]))
        for slot, sample, array in zip(placed, self.family.samples, arrays, strict=True):
            slot[sample.tested] = array
        return placed

    def _estimates(self, pooled: Pooled) -> dict[str, Estimate]:
        factors = {name: factor / self.family.scale for name, factor in self.model.reported.items()}
        return {
            name: Estimate(pooled.effects[name].estimate * factor, np.sqrt(pooled.effects[name].variance) * factor)
            for name, factor in factors.items()
        }


class BetweenSamples:
    """Each unit's level, for a comparison of conditions. The test comes later, since it looks across all genes."""

    def __init__(self, family: Family, model: Model[Any]) -> None:
        self.prepared = model.in_units(family.samples[0])
        self.summers = self.prepared.summers

    def fit(self, sums: list[Sums]) -> FamilyScores:
        """Describe a panel of genes."""
        (total, summaries, details, z_nonspatial), effects = self.prepared.fit(sums)
        pending = np.full(total.shape, np.nan)
        return FamilyScores(Scores(total, pending, pending, {}, summaries, details, z_nonspatial), None, effects)
