"""Results in words."""

from anndata import AnnData

from variode._docs import with_shared_parameters
from variode._input.table import Data, open_table
from variode._kinds import Kind
from variode._report.explanation import explain_row
from variode._report.methods import methods_paragraph
from variode._report.phrases import Text
from variode._report.summary import summarise
from variode._results.selection import Label, Where, label_columns, of_genes, select, with_both_sides
from variode._results.spatial_de import KIND, tidy
from variode._results.store import (
    SECTIONS_KIND,
    StoredCall,
    companion_key,
    holds,
    read_call,
    read_result,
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
    calls = _read_calls(open_table(adata, table_key), key)
    texts = [f"[{name}]\n{summarise(call)}" if len(calls) > 1 else summarise(call) for name, call in calls.items()]
    return Text("\n\n".join(texts))


@with_shared_parameters
def methods_text(adata: Data, *, key: str | None = None, table_key: str | None = None) -> str:
    """Return a paragraph for a paper's methods that describes the very call, with versions and references.

    Parameters
    ----------
    key
        The `key_added` of any tool. By default, there is a paragraph for every result in the object.
    """
    return Text("\n\n".join(map(methods_paragraph, _read_calls(open_table(adata, table_key), key).values())))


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
    result = of_genes(read_result(table, key, kind=KIND), str(gene), argument="gene")
    rows, gene_rows = tidy(select(result, group, where)), tidy(result)
    if len(rows) > _MOST_EXPLAINED:
        raise ValueError(
            f"That is {len(rows)} comparisons; the limit is {_MOST_EXPLAINED}. Choose by group= or where=."
        )
    effects = None
    if holds(table, sections_key, SECTIONS_KIND):
        by_section = of_genes(read_result(table, sections_key, kind=SECTIONS_KIND), str(gene))
        effects = (with_both_sides(by_section) if result.params["test"] == Kind.PAIR else by_section).table()
    paragraphs = []
    for _, row in rows.iterrows():
        labels = [] if effects is None else [name for name in label_columns(effects) if name in row]
        sections = None if effects is None else effects[(effects[labels].astype(str) == row[labels]).all(axis=1)]
        paragraphs.append(explain_row(row, gene_rows, sections))
    return Text("\n\n".join(paragraphs))


def _read_calls(adata: AnnData, key: str | None) -> dict[str, StoredCall]:
    stored = result_keys(adata)
    if not stored:
        raise KeyError("This object holds no result of variode. Run a tool of vd.tl first.")
    if key is not None and key not in stored:
        raise KeyError(f"There is no result under key={key!r}. Pass key= as one of {listing(stored)}.")
    return {name: read_call(adata, name) for name in stored if key in (None, name)}
