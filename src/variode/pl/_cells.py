"""Reads the cells behind a stored result again, with the settings of the call that made it."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData

from variode._arrays import Floats, Indices, Mask, renumber
from variode._input.columns.labels import Labels, read_labels
from variode._input.columns.trend_table import read_trend_table
from variode._input.counts.depth import ROW_SUMS
from variode._input.question import read_trend
from variode._input.request import Inputs, Request, read_inputs
from variode._input.table import Data
from variode._parallel import Workers
from variode._results.store import read_depth, read_params
from variode._wording import listing
from variode.pl._tests import Tests


def read_genes(data: Data, adata: AnnData, key: str, kind: str, genes: Collection[str]) -> Inputs:
    """Open the named genes in the layer that was tested, with the depth that the test used."""
    params, depth = read_params(adata, key, kind), read_depth(adata, key, kind)
    request = replace(Request.from_params(params), covariates=())
    if request.values is None:
        request = replace(request, mask_var=adata.var_names.isin(genes))
    inputs = read_inputs(data, adata, request, Workers(show_progress_bar=False), depth=depth)
    expression = inputs.expression
    if request.values is not None:
        names = tuple(expression.var_names)
        columns = np.unique([_code(names, name, f"values={request.values!r}") for name in genes])
        return replace(inputs, expression=replace(expression, gene_index=columns))
    if (
        depth is None
        and expression.is_counts
        and expression.depth_source == ROW_SUMS
        and adata.n_vars < params["n_vars"] / 2
    ):
        raise ValueError(
            f"Depth was the sum over {params['n_vars']} genes, and only {adata.n_vars} are left. Plot the whole "
            "object, or store the depths as obs['total_counts'] before dropping genes."
        )
    return inputs


def dense_values(inputs: Inputs) -> Floats:
    """Return the values of the few genes that were opened, as (genes, cells)."""
    return np.asarray(inputs.expression.map_panels(lambda block, _: block.toarray(), description="Reading genes").T)


class ShownCells:
    """Some genes in the cells of a spatial test. The `used` cells are those in the strata that are shown."""

    def __init__(self, tests: Tests, genes: pd.Series) -> None:
        tests.need_whole_cells()
        self.tests, self.inputs = tests, read_genes(tests.data, tests.adata, tests.key, tests.kind, genes)
        self.study, self.depth = self.inputs.study, self.inputs.depth
        self.is_signed = self.inputs.request.values is not None
        self._order = self.inputs.expression.genes.get_indexer(pd.Index(genes))
        #: The labels that were compared, or the one number that a trend follows.
        self.labels = read_labels(tests.adata, tests.predictor, argument="groupby") if tests.has_labels else None
        self.predictor = _read_predictor(tests) if tests.is_trend else None
        self.used = self.inputs.used & (self.labels is None or self.labels.codes >= 0)
        self.used &= self.predictor is None or np.isfinite(self.predictor)
        if (strata := self.study.strata) is not None:
            codes = [
                _code(strata.names, name, f"obs[{tests.params['within']!r}]") for name in tests.table["within"].unique()
            ]
            self.used &= np.isin(strata.codes, codes)

    @property
    def relative_depth(self) -> Floats:
        """Each cell's depth over the median depth."""
        return np.asarray(self.depth / np.median(self.depth[self.used]))

    @property
    def unit(self) -> str:
        """The name of the values over :attr:`relative_depth`."""
        return "counts at median depth" if self.inputs.expression.is_counts else "value"

    def values(self) -> Floats:
        """Return every cell's values, as (genes, cells)."""
        return dense_values(self.inputs)[self._order]

    def totals(self, *labels: Indices) -> tuple[Floats, Floats, list[Indices]]:
        """Sum the used cells over each combination of `labels`: (genes, combinations), their depth and their labels."""
        used = self.used & (np.min(labels, axis=0) >= 0)
        sizes, part_of = [int(codes.max()) + 1 for codes in labels], np.full(len(used), -1)
        keys, part_of[used] = renumber(np.ravel_multi_index([codes[used] for codes in labels], sizes))
        depth = np.bincount(part_of[used], self.depth[used]).astype(float)
        return self.inputs.expression.group_sums(part_of).T[self._order], depth, list(np.unravel_index(keys, sizes))

    def bins(self, n: int) -> tuple[Indices, Floats]:
        """Cut a trend's predictor into up to `n` bins of about as many cells: each cell's bin, and the bins' means."""
        if self.predictor is None:
            raise ValueError("A joint test of a table has no one predictor to follow. Test it without joint=True.")
        x, depth, bins = self.predictor[self.used], self.depth[self.used], np.full(len(self.used), -1)
        bins[self.used] = renumber(np.quantile(x, np.arange(1, n) / n).searchsorted(x))[1]
        return bins, np.bincount(bins[self.used], x * depth) / np.bincount(bins[self.used], depth)


def cells_labelled(labels: Labels, name: str, column: object) -> Mask:
    """Return which cells have a label that a result knows by `name`."""
    return np.equal(labels.codes, _code(labels.names, name, f"obs[{column!r}]"))


def _read_predictor(tests: Tests) -> Floats | None:
    if not tests.params.get("along_table"):
        return read_trend(tests.adata, tests.params["along"]).values
    if tests.effect is None:  # a joint test of all the columns
        return None
    table = read_trend_table(tests.adata, tests.params["along"])
    return table.values[:, _code(table.names, tests.predictor, f"obsm[{table.key!r}]")]


def _code(names: tuple[str, ...], name: str, source: str) -> int:
    if name not in names:
        raise ValueError(
            f"{name!r} was tested, but {source} now has only {listing(names)}. "
            "It was dropped or renamed; run the test again."
        )
    return names.index(name)
