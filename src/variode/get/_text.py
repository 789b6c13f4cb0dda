"""Results in words."""

from collections.abc import Iterator
from typing import Any

from anndata import AnnData

from variode._docs import with_shared_parameters
from variode._input.table import Data, open_table
from variode._kinds import Kind
from variode._report.explanation import explain_row
from variode._report.methods import methods_paragraph
from variode._report.phrases import Text
from variode._report.summary import summarise
from variode._results.result import plain
from variode._results.selection import Label, Where, label_columns, of_genes, select, with_both_sides
from variode._results.spatial_de import KIND, tidy
from variode._results.store import (
    SECTIONS_KIND,
    companion_key,
    holds,
    read_entry,
    read_params,
    read_result,
    read_table,
    result_keys,
)
from variode._wording import listing

_MOST_EXPLAINED = 30


@with_shared_parameters
def summary(adata: Data, *, key: str | None = None, table_key: str | None = None) -> str:
    """Say what a tool tested, what counted as an observation, what it chose or left out, and what it found.

    Each tool shows this text when it ends, unless ``vd.settings.verbose = False``.

    Parameters
    ----------
    key
        The `key_added` of any tool. By default, every result in the object is summarised.

    Examples
    --------
    >>> import variode as vd
    >>> adata = vd.datasets.tissue(1000, 40)
    >>> vd.tl.spatial_de(adata, "domain")
    >>> vd.get.summary(adata).splitlines()[0]
    "variode tested 40 genes for a difference between each group of 'domain' and the rest."
    """
    texts = {
        name: summarise(kind, params, content, record.get("notes", ["The release that made it kept no notes."]))
        for name, kind, params, content, record in _read_all(open_table(adata, table_key), key)
    }
    return Text("\n\n".join(f"[{name}]\n" * (len(texts) > 1) + text for name, text in texts.items()))


@with_shared_parameters
def methods_text(adata: Data, *, key: str | None = None, table_key: str | None = None) -> str:
    """Return a paragraph for a paper's methods that describes the very call, with versions and references.

    Parameters
    ----------
    key
        The `key_added` of any tool. By default, there is a paragraph for every result in the object.
    """
    results = _read_all(open_table(adata, table_key), key)
    return Text("\n\n".join(methods_paragraph(*described) for _, *described in results))


@with_shared_parameters
def explain(
    adata: Data,
    gene: str,
    group: Label | None = None,
    *,
    where: Where = None,
    key: str = "spatial_de",
    table_key: str | None = None,
) -> str:
    """Say why a gene is, or is not, a discovery, with its numbers and what to try next.

    Parameters
    ----------
    gene
        The gene, or a column of `values=`.
    group, where
        The comparisons to explain, as in :func:`spatial_de_df`; by default all. Each gets a paragraph.
    key
        The `key_added` of :func:`variode.tl.spatial_de` or :func:`variode.tl.spatial_trend`.

    Examples
    --------
    >>> import variode as vd
    >>> adata = vd.datasets.tissue(1000, 40)
    >>> vd.tl.spatial_de(adata, "domain")
    >>> vd.get.explain(adata, "gene01", "D1").splitlines()[0]
    'gene01, D1 vs rest: significantly raised.'
    """
    table, sections_key = open_table(adata, table_key), companion_key(key, SECTIONS_KIND)
    result = of_genes(read_result(table, key, kind=KIND), gene, argument="gene")
    rows, gene_rows = tidy(select(result, group, where)), tidy(result)
    if len(rows) > _MOST_EXPLAINED:
        raise ValueError(
            f"That is {len(rows)} comparisons; the limit is {_MOST_EXPLAINED}. Choose by group= or where=."
        )
    effects = None
    if holds(table, sections_key, SECTIONS_KIND):
        by_section = of_genes(read_result(table, sections_key, kind=SECTIONS_KIND), gene)
        effects = (with_both_sides(by_section) if result.params["test"] == Kind.PAIR else by_section).table()
    paragraphs = []
    for _, row in rows.iterrows():
        labels = [] if effects is None else [name for name in label_columns(effects) if name in row]
        sections = None if effects is None else effects[(effects[labels].astype(str) == row[labels]).all(axis=1)]
        paragraphs.append(explain_row(row, gene_rows, sections))
    return Text("\n\n".join(paragraphs))


def _read_all(adata: AnnData, key: str | None) -> Iterator[tuple[str, str, dict[str, Any], Any, dict[str, Any]]]:
    """Yield the key, kind, settings, content and record of the call, for one result or for all."""
    stored = result_keys(adata)
    if not stored or (key is not None and key not in stored):
        cure = f"Pass key= as one of {listing(stored)}." if stored else "Run a tool of vd.tl first."
        raise KeyError(f"There is no result{f' under key={key!r}' * (key is not None)}. {cure}")
    for name in stored if key is None else [key]:
        entry = read_entry(adata, name, kind=(kind := adata.uns[name]["kind"]))
        content: Any = {table: read_table(adata, name, kind, table) for table in entry.get("tables", {})}
        if "runs" in entry:
            content = read_result(adata, name, kind=kind)
        record = {part: entry[part] for part in ("notes", "versions", "format_version") if part in entry}
        yield name, kind, read_params(adata, name, kind), content, plain(record, keep_arrays=False)
