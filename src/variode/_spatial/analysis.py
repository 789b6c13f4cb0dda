"""Run families of comparisons over a matrix, a batch of them in each pass."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import scipy.sparse as sp

from variode._arrays import Indices
from variode._parallel import Workers, serial_blas
from variode._spatial.combine.effects import Effects
from variode._spatial.combine.replicates import Stratum, compare_units, working_values
from variode._spatial.family import BetweenSamples, Columns, Family, WithinSamples
from variode._spatial.field.covariance import CORRELATIONS
from variode._spatial.models.lmm import MixedModel
from variode._spatial.models.rate import RateModel
from variode._spatial.sample import Sample
from variode._spatial.sums import Sums

METHODS = ("rate", "lmm")
_SAMPLES_PER_PASS = 64  # each holds 4 to 20 MB of factorisations
_NARROWEST_PANEL, _WIDEST_PANEL = 128, 1280  # genes; wide panels spare Python's overhead, and several keep threads busy
_PANEL_BYTES = 2**25
# Sums this large are as long as the cells, so the matrix is better regrouped by gene than reduced by cell.
_REGROUP_BYTES = 2**19


class Source(Protocol):
    """The two ways to work through a matrix; see `Expression`."""

    @property
    def is_counts(self) -> bool:
        """Whether the values are counts."""

    @property
    def gene_index(self) -> Indices:
        """The genes to test."""

    def reduce(self, summarise: Any, finish: Any, *, bytes_per_gene: int, panel: int, description: str) -> Columns:
        """Add summaries over chunks of cells, then finish each panel of genes."""

    def map_genes(self, fit: Any, *, panel: int, description: str) -> Columns:
        """Fit each panel of genes from all its cells."""


@dataclass(frozen=True)
class _Batch:
    models: list[WithinSamples | BetweenSamples]

    def summarise(self, block: sp.csr_array, rows: slice) -> tuple[Any, ...]:
        return tuple(array for model in self.models for summer in model.summers for array in summer(block, rows))

    def finish(self, arrays: tuple[Any, ...], genes: slice) -> Columns:
        size = len(Sums._fields)
        sums = (Sums(*arrays[start : start + size]) for start in range(0, len(arrays), size))
        fits = (model.fit([next(sums) for _ in model.summers]) for model in self.models)
        return {f"{i} {name}": np.moveaxis(values, -1, 0) for i, fit in enumerate(fits) for name, values in fit.items()}

    def fit(self, block: sp.csr_array, genes: slice) -> Columns:
        return self.finish(self.summarise(block, slice(0, block.shape[0])), genes)

    def run(self, source: Source, description: str) -> list[Columns]:
        size = sum(summer.bytes_per_gene for model in self.models for summer in model.summers)
        panel = np.clip(len(source.gene_index) // 8, _NARROWEST_PANEL, _WIDEST_PANEL)
        panel = int(np.clip(_PANEL_BYTES // size, 16, panel))
        if max(summer.bytes_per_gene for model in self.models for summer in model.summers) > _REGROUP_BYTES:
            merged = source.map_genes(self.fit, panel=panel, description=description)
        else:
            merged = source.reduce(
                self.summarise, self.finish, bytes_per_gene=size, panel=panel, description=description
            )
        fits: list[Columns] = [{} for _ in self.models]
        for key, values in merged.items():
            index, name = key.split()
            fits[int(index)][name] = np.moveaxis(values, 0, -1)
        return fits


def fit_families(
    families: list[Family], source: Source, *, method: str, covariance: str, workers: Workers
) -> list[Columns]:
    """Return each family's arrays, with comparisons and then genes on their last two axes."""

    def prepare(sample: Sample) -> Any:
        if method == "rate":
            return RateModel(sample, CORRELATIONS[covariance], each=workers.map)
        return MixedModel(sample, CORRELATIONS[covariance], is_counts=source.is_counts, each=workers.map)

    fits, batches = [], list(_batches(families))
    for number, batch in enumerate(batches, 1):
        samples = [sample for family in batch if not family.between_samples for sample in family.samples]
        # A lone sample shares out its own steps; among several, each takes one thread.
        with serial_blas():
            is_lone = len(samples) == 1
            prepared = iter([prepare(*samples)] if is_lone else workers.map(prepare, samples, "Factorising"))
        models = [
            BetweenSamples(family, method=method, is_counts=source.is_counts)
            if family.between_samples
            else WithinSamples(family, [next(prepared) for _ in family.samples])
            for family in batch
        ]
        fits += _Batch(models).run(source, "Testing genes" + f" ({number} of {len(batches)})" * (len(batches) > 1))
    return fits


def across_replicates(columns: Columns, strata: list[Stratum], scale: float) -> Columns:
    """Replace one comparison's effects and scores by those of a test whose observations are replicates."""
    is_used = np.any([stratum.mix.any(axis=0) for stratum in strata], axis=0)
    strata = [Stratum(stratum.mix[:, is_used], stratum.design) for stratum in strata]
    effects = Effects(*columns["unit_effects"][:, is_used])
    verdict = compare_units(working_values(effects), effects.null_variance, strata)
    to_log2 = 1 / (np.log(2) * scale)
    columns = columns | {"log2fc": verdict.estimate * to_log2, "log2fc_se": verdict.error * to_log2}
    if "unit_coefs" in columns:
        coefs, variances = columns["unit_coefs"][:, is_used]
        verdict = compare_units(coefs, variances, strata)
        columns |= {"coef": verdict.estimate / scale, "coef_se": verdict.error / scale}
    return columns | {"z": verdict.z, "dof": verdict.dof}


def _batches(families: list[Family]) -> Iterator[list[Family]]:
    batch: list[Family] = []
    for family in families:
        if batch and sum(len(member.samples) for member in [*batch, family]) > _SAMPLES_PER_PASS:
            yield batch
            batch = []
        batch.append(family)
    yield batch
