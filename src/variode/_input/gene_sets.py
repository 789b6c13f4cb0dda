"""Gene sets from a file, a dict, a table or Enrichr, matched to the measured genes."""

import os
import re
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from numpy.typing import NDArray

from variode._arrays import Floats, Mask
from variode._input.columns.labels import label_name
from variode._input.table import var_column
from variode._notes import note
from variode._wording import listing

type GeneSetSource = str | os.PathLike[str] | Mapping[Any, Iterable[Any]] | pd.DataFrame

_LONG_COLUMNS = (("source", "target"), ("geneset", "genesymbol"))
_POOR_OVERLAP = 0.1  # of the genes on the side that has fewer
_WEIGHT = re.compile(r"(, *[-+]?[\d.]+(e[-+]?\d+)?)+$", re.IGNORECASE)  # as in Enrichr's "TP53,1.0"


@dataclass(frozen=True)
class GeneSets:
    """Sets in the order of their names, with their sizes as given, and `members` (sets, measured genes) of 0 and 1.

    `is_ranked` is false for the genes whose symbol another gene stands for.
    """

    names: list[str]
    sizes: list[int]
    members: sp.csr_array
    symbols: NDArray[np.object_]
    is_ranked: Mask
    overlap: str


def is_library(source: GeneSetSource) -> bool:
    """Whether this is the name of an Enrichr library: text that does not look like a path."""
    if not isinstance(source, str):
        return False
    path = Path(source).expanduser()
    return not (path.name != source or path.suffix[1:].isalpha() or path.is_file())


def read_gene_sets(source: GeneSetSource, *, organism: str) -> dict[str, set[str]]:
    """Return each set's distinct genes."""
    if isinstance(source, pd.DataFrame):
        source = _from_table(source)
    elif isinstance(source, str | os.PathLike):
        source = _from_enrichr(str(source), organism) if is_library(source) else _from_gmt(Path(source).expanduser())
    if not isinstance(source, Mapping):
        raise TypeError(
            "gene_sets must be the path of a GMT file, a dict of lists, a long table or the name of an Enrichr "
            f"library; got a {type(source).__name__}."
        )
    sets: dict[str, set[str]] = {}
    for name, genes in source.items():
        if isinstance(genes, str) or not isinstance(genes, Iterable):
            raise TypeError(f"The gene set {name!r} must be a list of genes; got {genes!r}.")
        sets.setdefault(label_name(name), set()).update(filter(None, map(_symbol, genes)))
    if not any(sets.values()):
        raise ValueError("gene_sets holds no genes. Check the file, dict or table.")
    return sets


def match_gene_sets(
    sets: dict[str, set[str]],
    adata: AnnData,
    genes: pd.Index,
    seen: Floats,
    *,
    gene_symbols: str | None,
    ignore_case: bool,
) -> GeneSets:
    """Find the sets' genes among `genes`. Of genes that share a symbol, the one best `seen` stands for it."""
    symbols = _symbols(adata, genes, gene_symbols)
    names = sorted(sets)
    listed = pd.DataFrame(
        [(row, gene) for row, name in enumerate(names) for gene in sets[name]], columns=["set", "key"]
    )
    measured = pd.DataFrame({"key": symbols, "gene": np.arange(len(symbols))})
    overlap, is_poor = _describe_overlap(set(listed["key"]), set(symbols) - {""}, ignore_case)
    if ignore_case:
        listed, measured = (table.assign(key=table["key"].str.upper()) for table in (listed, measured))
    best_first = measured.assign(seen=-seen, name=genes).sort_values(["seen", "name"])["key"]
    is_ranked = (~best_first.duplicated() | (best_first == "")).sort_index().to_numpy()
    pairs = listed.drop_duplicates().merge(measured[is_ranked], on="key")
    if pairs.empty:
        raise ValueError(overlap)
    if is_poor:
        warnings.warn(overlap, stacklevel=3)
    members = sp.csr_array((np.ones(len(pairs)), (pairs["set"], pairs["gene"])), shape=(len(names), len(genes)))
    return GeneSets(names, [len(sets[name]) for name in names], members, symbols, is_ranked, overlap)


def _symbol(gene: object) -> str:
    return gene.strip() if isinstance(gene, str) else "" if pd.isna(gene) else label_name(gene)


def _symbols(adata: AnnData, genes: pd.Index, column: str | None) -> NDArray[np.object_]:
    values = genes if column is None else var_column(adata, column, argument="gene_symbols").loc[genes]
    return np.array([_symbol(value) for value in values.tolist()], dtype=object)


def _describe_overlap(listed: set[str], measured: set[str], ignore_case: bool) -> tuple[str, bool]:
    in_any_case = len({gene.upper() for gene in listed} & {gene.upper() for gene in measured})
    shared = in_any_case if ignore_case else len(listed & measured)
    differs_in_case = in_any_case > 2 * shared
    cure = "If the data's names are not symbols, pass gene_symbols= with the column of var that holds them."
    if differs_in_case:
        cure = f"{in_any_case} match but for case: use sets for this organism, or pass ignore_case=True."
    examples = [listing(sorted(side)[:: max(len(side) // 4, 1)][:4]) for side in (listed, measured)]
    message = (
        f"{shared} of the sets' {len(listed)} genes are among the {len(measured)} tested. "
        f"The sets have names like {examples[0]}; the data, like {examples[1]}. {cure}"
    )
    return message, differs_in_case or shared < _POOR_OVERLAP * min(len(listed), len(measured))


def _from_gmt(path: Path) -> dict[str, list[str]]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Unpack it if it is compressed, or save it as UTF-8.") from None
    sets: dict[str, list[str]] = {}
    for number, line in enumerate(lines, 1):
        # Spreadsheets put quotes around a field that holds a comma.
        name, *rest = (field.strip().strip('"') for field in line.split("\t"))
        if not (name or any(rest)) or name.startswith("#"):
            continue
        if not (name and rest):
            raise ValueError(
                f"Line {number} of {path} is not a name, a description and genes with tabs between: {line[:60]!r}. "
                "Remove it, or save the file with tabs."
            )
        genes = [_WEIGHT.sub("", gene) for gene in rest[1:] if gene]
        signs = {weight[0].lstrip(", ")[0] == "-" for gene in rest[1:] if (weight := _WEIGHT.search(gene))}
        if len(signs) > 1:
            raise ValueError(
                f"Line {number} of {path} gives the set {name!r} both positive and negative weights, but enrichment "
                "counts every member alike. Split it into a set of raised genes and a set of lowered ones."
            )
        if signs:
            note("The weights in the GMT file were not used: every gene of a set counts alike.")
        if set(sets.setdefault(name, genes)) != set(genes):
            raise ValueError(f"Line {number} of {path} gives other genes for the set {name!r}. Rename one of the two.")
    return sets


def _from_table(table: pd.DataFrame) -> dict[Any, list[Any]]:
    for name, gene in _LONG_COLUMNS:
        if name in table.columns and gene in table.columns:
            if "weight" in table.columns and (table["weight"] < 0).any():
                raise ValueError(
                    "The table of gene sets has negative weights, but enrichment counts every member alike. "
                    "Keep one sign, as in net[net['weight'] > 0]."
                )
            return {term: genes.tolist() for term, genes in table.groupby(name, observed=True)[gene]}
    raise ValueError(
        "A table of gene sets needs a row per gene, with the set in the column 'source' and the gene in 'target'. "
        f"Its columns are {listing(table.columns)}."
    )


def _from_enrichr(library: str, organism: str) -> dict[str, list[str]]:
    import gseapy

    try:
        return dict(gseapy.get_library(library, organism=organism, max_size=2**31))
    except Exception as error:  # gseapy raises plain exceptions
        raise ValueError(
            f"gene_sets={library!r} is not a file, and Enrichr gave no such library for {organism} ({error}). "
            "gseapy.get_library_name() lists them; without a network, pass the path of a GMT file."
        ) from error
