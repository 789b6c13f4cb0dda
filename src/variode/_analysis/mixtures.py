"""What the tests of mixed spots learn from the whole object before any gene is tested."""

import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from variode._arrays import Floats, ratio, split
from variode._design.cell_types import WithinTypes
from variode._design.plan import check_size
from variode._design.question import Question
from variode._input.proportions import Proportions
from variode._input.request import Inputs
from variode._parallel import serial_blas
from variode._spatial.field.covariance import Correlation
from variode._spatial.mixture.errors import measure_leaks
from variode._spatial.mixture.model import MixtureModel
from variode._spatial.mixture.molecules import as_shares, molecules_per_cell
from variode._spatial.mixture.rates import Design

logger = logging.getLogger("variode")

# The most counted genes measure the errors of the proportions. A thousand include markers of the rarer types.
_MOST_GENES, _FEWEST_GENES = 1000, 100
_MOST_VALUES = 30_000_000  # 360 MB


class Mixture(NamedTuple):
    """The types' `shares` of each spot's molecules, the `sizes` of their cells, and their `leaks` into each other.

    `reference` has every spot's counts of the most counted genes, whether or not they are to be tested.
    """

    names: tuple[str, ...]
    shares: Floats
    sizes: Floats
    leaks: Floats
    reference: sp.csr_array


def within_types(
    question: Question, inputs: Inputs, proportions: Proportions, correlation: Correlation
) -> tuple[Question, MixtureModel]:
    """Return the settled `question` as it is asked of each type, and the model that answers it."""
    check_size(question.n_comparisons * len(proportions.names), inputs.study, inputs.adata.n_vars)
    names, shares, sizes, leaks, reference = measure_mixture(inputs, proportions)
    return WithinTypes(question, names, shares, sizes, leaks), MixtureModel(correlation, shares, reference)


def measure_mixture(inputs: Inputs, proportions: Proportions) -> Mixture:
    """Turn the proportions into shares of molecules, and measure how well they keep the types apart."""
    reference, used = _reference_counts(inputs), np.flatnonzero(inputs.used)
    sections = [used[part] for part in split(inputs.study.samples.codes[used])]
    with serial_blas():
        sizes = molecules_per_cell(proportions.table, inputs.depth, reference, sections)
        shares, depth = as_shares(proportions.table * sizes), inputs.depth
        leaks = np.stack(
            [
                measure_leaks(Design(shares[rows] * depth[rows, None], depth[rows]), reference[rows].tocsc())
                for rows in sections
            ]
        )
    if np.ptp(sizes) > 0:
        listed = ", ".join(f"{name} {size:.2g}" for name, size in zip(proportions.names, sizes, strict=True))
        logger.info("Took obsm[%r] to count cells. Their relative numbers of molecules: %s.", proportions.key, listed)
    # A section counts by how much it has of both types.
    amounts = np.stack([np.square(shares[rows]).sum(axis=0) for rows in sections])
    weights = np.isfinite(leaks) * np.minimum(amounts[:, :, None], amounts[:, None])
    mean_leaks = ratio((weights * np.nan_to_num(leaks)).sum(axis=0), weights.sum(axis=0))
    return Mixture(proportions.names, shares, sizes, mean_leaks, reference)


def _reference_counts(inputs: Inputs) -> sp.csr_array:
    totals = inputs.expression.gene_totals
    by_total = np.argsort(-totals, kind="stable")[:_MOST_GENES]
    n_held = np.searchsorted(np.minimum(totals[by_total], len(inputs.used)).cumsum(), _MOST_VALUES)
    chosen = replace(inputs.expression, gene_index=np.sort(by_total[: max(int(n_held), _FEWEST_GENES)]))
    blocks = chosen.map_panels(lambda block, _: block, description="Reading the most counted genes")
    return sp.csr_array(sp.hstack(blocks, format="csr"))
