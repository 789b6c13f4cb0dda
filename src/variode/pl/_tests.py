"""A stored spatial test as the plots see it: its table, its settings and its best genes."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

from variode import get
from variode._input.counts.values import check_gene_names
from variode._input.table import Data, open_table, var_column
from variode._results.selection import Label, Where, label_columns, rows_where
from variode._results.spatial_de import KIND
from variode._results.store import holds, read_params
from variode._results.variable_genes import KIND as VARIABLE_GENES
from variode._results.verdicts import ALPHA, effect_column
from variode._status import Status
from variode._wording import listing
from variode.pl._comparisons import candidates, comparisons, one_comparison
from variode.pl._genes import Genes, find_genes, headed
from variode.pl._style import plain

type Direction = Literal["up", "down", "both"] | None

_GENES_IN_ALL, _MOST_GENES = 40, 200  # of a plot of many comparisons: what fits a page, and what can be read at all


class Tests:
    """The comparisons of `groups` that match `where`. Their `table` has a column `name`, by which genes are shown.

    With `or_variable_genes`, `key` may also hold spatially variable genes, which are read as a test without a sign.
    """

    def __init__(
        self,
        data: Data,
        groups: Label | Sequence[Label] | None,
        *,
        where: Where,
        gene_symbols: str | None,
        key: str,
        table_key: str | None,
        or_variable_genes: bool = False,
    ) -> None:
        self.data, self.adata, self.key = data, open_table(data, table_key), key
        check_gene_names(self.adata)
        self.kind = VARIABLE_GENES if or_variable_genes and holds(self.adata, key, VARIABLE_GENES) else KIND
        self._groups, self._where, self._symbols = groups, where, gene_symbols
        self.table = self._read(None)
        if self.table.empty:
            raise ValueError("None of the tested genes is left in this object. Plot before dropping them.")
        self.params = read_params(self.adata, key, self.kind)
        self.effect = effect_column(self.table.columns)

    @property
    def has_labels(self) -> bool:
        """Whether the test compares labels."""
        return self.params.get("groupby") is not None

    @property
    def is_trend(self) -> bool:
        """Whether the test follows numbers."""
        return self.kind == KIND and not self.has_labels

    @property
    def predictor(self) -> str:
        """The name of the column of labels, or of the trend's one predictor."""
        if self.is_trend and len(names := self.table["group"].unique()) > 1:
            raise ValueError(f"This plot follows one predictor. Choose one group of {listing(names)}.")
        return str(self.params["groupby"] or self.table["group"].iloc[0])

    @property
    def between_samples(self) -> bool:
        """Whether the labels are conditions, which whole samples have."""
        if not self.has_labels or self.params["condition_key"] is not None:
            return False
        return bool(self.table["design"].str.contains("paired").any() or self.params.get("design"))

    def need_effect(self, instead: str) -> str:
        """Return the column of the effect, or refuse a test that has none."""
        if self.effect is None:
            raise ValueError(
                f"The test under key={self.key!r} asks whether genes differ at all, so it has no effect with a sign "
                f"for this plot to show. Use {instead}."
            )
        return self.effect

    def need_whole_cells(self) -> None:
        """Refuse effects within the cell types of mixed spots, which the counts of whole spots do not show."""
        if "cell_type" in self.table:
            raise ValueError(
                f"key={self.key!r} holds effects within cell types, and this plot shows the counts of whole spots, "
                "which mix them. Use vd.pl.dotplot or vd.pl.volcano."
            )

    def effect_label(self, *, of_sections: bool = False) -> str:
        """Name the axis of the effect."""
        name = "log₂ fold change" if self.effect == "log2fc" else "difference"
        if "condition" in self.table and not of_sections:
            name = f"change in {name}"
        if not self.is_trend:
            return name
        predictors = self.table["group"].unique()
        return f"{name}\nper unit" + f" of {plain(predictors[0])}" * (len(predictors) == 1)

    def ranked(self, direction: Direction, alpha: float = ALPHA) -> pd.DataFrame:
        """Return the candidates in the order of :func:`variode.get.spatial_de_df`, from one end or from both in turn.

        By default labels have their raised genes, and trends and conditions both kinds.
        """
        if direction not in (None, "up", "down", "both"):
            raise ValueError(f"direction={direction!r} must be 'up', 'down' or 'both'.")
        tested = candidates(self.table)
        if self.effect is None and direction in (None, "both"):
            return tested
        if direction is None:
            direction = "both" if self.is_trend or self.between_samples or "condition" in self.table else "up"
        ends = [] if direction == "down" else [tested[tested["z"] > 0] if self.effect else self._read("up")]
        ends += [] if direction == "up" else [self._read("down")]
        ends = [end[end["status"] == Status.OK] for end in ends]
        places = np.concatenate([end.groupby(label_columns(end), observed=True).cumcount() for end in ends])
        rows = pd.concat(ends, ignore_index=True)
        # Only discoveries take turns. The others follow by their evidence.
        places = np.where(rows["pval_adj"] < alpha, places, len(rows))
        return rows.iloc[np.lexsort((-rows["z"].abs(), places))]

    def pick(self, genes: Genes, n_genes: int, direction: Direction) -> pd.DataFrame:
        """Return the one comparison's rows for the named `genes`, or else for its first `n_genes`."""
        rows = one_comparison(self.table)
        if genes is not None:
            return rows.iloc[find_genes(rows["name"], genes)]
        _check_count(n_genes)
        # A small panel may have too few genes that go the way asked for.
        first = pd.concat([self.ranked(direction).head(n_genes), candidates(rows).head(n_genes)])
        return first.drop_duplicates("gene").head(n_genes)

    def section_effects(self, shown: pd.DataFrame) -> pd.DataFrame:
        """Return the rows of :func:`variode.get.section_effects_df` for the genes `shown` of one comparison."""
        labels = shown.iloc[0]
        effects = get.section_effects_df(self.adata, labels["group"], genes=shown["gene"].tolist(), key=self.key)
        for name in effects.columns.intersection(["reference", "within", "cell_type"]):
            effects = effects[effects[name] == labels[name]]
        return effects

    def pick_for_all(self, genes: Genes, n_genes: int | None, direction: Direction, alpha: float) -> pd.DataFrame:
        """Return the `gene`, `name` and `heading` of the named `genes`, or else of each comparison's discoveries."""
        if genes is None:
            parts = self._discoveries(n_genes, direction, alpha)
        else:
            known = self.table.drop_duplicates("gene")
            parts = [known.iloc[find_genes(known["name"], names)].assign(heading=key) for key, names in headed(genes)]
        columns = ["gene", "name", "heading"]
        shown = pd.concat([part[columns] for part in parts] or [pd.DataFrame(columns=columns)], ignore_index=True)
        shown = shown.drop_duplicates("gene", ignore_index=True) if genes is None else shown
        if len(shown) > _MOST_GENES:
            raise ValueError(f"That would be {len(shown)} genes; the limit is {_MOST_GENES}. Ask for fewer.")
        return shown

    def _discoveries(self, n_genes: int | None, direction: Direction, alpha: float) -> list[pd.DataFrame]:
        runs = self.table[label_columns(self.table)].drop_duplicates()
        if n_genes is None:
            n_genes = int(np.clip(_GENES_IN_ALL // len(runs), 1, 20 if len(runs) == 1 else 5))
        _check_count(n_genes)
        found = self.ranked(direction, alpha).query("pval_adj < @alpha")
        found = runs.merge(found.groupby(list(runs.columns), observed=True).head(n_genes))
        parts = comparisons(found)
        if self.effect is not None:  # the raised ones together, and then the lowered
            parts = [rows.sort_values("z", key=lambda z: z < 0, kind="stable") for rows in parts]
        return [rows.assign(heading=None) for rows in parts]

    def _read(self, direction: Literal["up", "down"] | None) -> pd.DataFrame:
        if self.kind == KIND:
            table = get.spatial_de_df(self.adata, self._groups, where=self._where, direction=direction, key=self.key)
        elif self._groups is None and direction is None:
            table = get.spatially_variable_genes_df(self.adata, key=self.key)
            table = table[rows_where(table, self._where)].assign(group="spatially variable genes", test=self.kind)
        else:
            raise ValueError(f"key={self.key!r} holds variable genes, which have no group or direction. Leave it out.")
        if self._symbols is None:
            return table.assign(name=table["gene"])
        symbols = var_column(self.adata, self._symbols, argument="gene_symbols").set_axis(self.adata.var_names)
        return table.assign(name=table["gene"].map(symbols.astype(object)).astype(object).fillna(table["gene"]))


def _check_count(n_genes: int) -> None:
    if n_genes < 1:
        raise ValueError(f"n_genes must be at least 1; got {n_genes}.")
