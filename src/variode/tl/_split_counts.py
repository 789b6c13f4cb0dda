"""Count splitting: two independent data sets from one."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp
from anndata import AnnData
from numpy.typing import ArrayLike

from variode._analysis.count_splitting import split_matrix
from variode._arrays import Floats
from variode._docs import with_shared_parameters
from variode._input.columns.labels import read_labels
from variode._input.recognition.totals import layer_total_key
from variode._input.table import Data, as_numbers, in_memory, open_table
from variode._notes import call_record, taking_notes
from variode._parallel import Workers
from variode._report.summary import announce
from variode._results.store import Changes, check_writable, commit, header

_KIND = "split_counts"


@with_shared_parameters
def split_counts(
    adata: Data,
    groupby: str | None = None,
    *,
    fraction: float = 0.5,
    overdispersion: float | ArrayLike | None = None,
    layer: str | None = None,
    library_size: str | None = None,
    table_key: str | None = None,
    layers_added: Sequence[str] = ("train", "test"),
    rng: int | np.random.Generator | None = 0,
    copy: bool = False,
    n_jobs: int | None = None,
    show_progress_bar: bool = True,
) -> tuple[AnnData, AnnData] | None:
    """Split each count in two, to find clusters in one part and test them in the other.

    Clusters differ in the counts that defined them even in pure noise. A negative binomial count with size θ, thinned
    with a probability drawn from Beta(`fraction` θ, (1 − `fraction`) θ), gives two independent counts; plain binomial
    thinning does so only for Poisson counts.

    Parameters
    ----------
    groupby
        An obs column of preliminary clusters or annotations, within which overdispersion is estimated. Without it,
        real differences between cells count as overdispersion, which costs power.
    fraction
        Expected share of the counts in the training part.
    overdispersion
        1/θ, so that a count's variance is μ + `overdispersion` μ²: one number, or one per gene. 0 is binomial
        thinning. By default it is estimated for each gene.
    library_size
        The obs column of exposures with which overdispersion is estimated; by default, each cell's total.
    layers_added
        Names of the training and the test layer.
    copy
        Return the parts as two new AnnData objects, each with its own `total_counts`, and write nothing.

    Returns
    -------
    With `copy=True`, the training and the test part. Otherwise `None`, having written:

    `layers["train"]`, `layers["test"]`
        Integer CSR matrices in memory that add up to the counts.
    `obs["train_total_counts"]`, `obs["test_total_counts"]`
        Each part's whole-cell total, which is the default depth when that layer is tested.
    `var["split_overdispersion"]`
        The overdispersion used.
    `uns["split_counts"]`
        `layers`, `source`, `fraction` and the record of the call.

    Examples
    --------
    >>> import variode as vd
    >>> adata = vd.datasets.tissue(500, 40)
    >>> vd.tl.split_counts(adata)
    >>> (adata.layers["train"] + adata.layers["test"] != adata.X).nnz
    0
    """
    table, workers = open_table(adata, table_key), Workers(n_jobs, show_progress_bar)
    if not 0 < fraction < 1:
        raise ValueError(f"fraction must lie strictly between 0 and 1; got {fraction}.")
    known = _known_overdispersion(overdispersion, table.n_vars)
    groups = np.zeros(table.n_obs, np.intp)
    if groupby is not None:
        if known is not None:
            raise ValueError("groupby serves to estimate overdispersion. Pass one of groupby= and overdispersion=.")
        groups = read_labels(table, groupby, argument="groupby").codes + 1  # unlabelled cells are one more group
    if not copy:
        _check_layers(table, layers_added, layer)
    with taking_notes():
        parts, totals, used = split_matrix(
            table,
            groups,
            known,
            fraction=fraction,
            layer=layer,
            library_size=library_size,
            rng=np.random.default_rng(rng),
            workers=workers,
        )
        params = {"layers": list(layers_added), "source": layer, "fraction": float(fraction)}
        if not copy:
            changes: Changes = {
                "layers": dict(zip(layers_added, parts, strict=True)),
                "var": {"split_overdispersion": used},
            }
            changes["obs"] = dict(zip(map(layer_total_key, layers_added), totals, strict=True))
            entry = params | header(_KIND, 0, params | {"is_estimated": known is None}) | call_record()
            commit(table, {"uns": {_KIND: entry}} | changes)
        announce(_KIND, params, {})
        if not copy:
            return None
        train, test = (_standalone(table, *pair, used) for pair in zip(parts, totals, strict=True))
        return train, test


def _known_overdispersion(overdispersion: float | ArrayLike | None, n_genes: int) -> Floats | None:
    if overdispersion is None:
        return None
    values = as_numbers(overdispersion, what="overdispersion")
    if values.shape not in ((), (n_genes,)) or not (np.isfinite(values) & (values >= 0)).all():
        raise ValueError("overdispersion must be finite and non-negative: one number, or one per gene.")
    return np.full(n_genes, values)


def _check_layers(adata: AnnData, names: Sequence[str], source: str | None) -> None:
    if isinstance(names, str) or len(names) != 2 or len({*names, source}) != 3:
        raise ValueError(f"layers_added must be two different names, neither of them the source layer; got {names!r}.")
    for name in names:
        check_writable(adata, name, argument="layers_added")
        if name in adata.layers and layer_total_key(name) not in adata.obs.columns:
            raise ValueError(f"layers[{name!r}] is not from an earlier split. Delete it or change layers_added=.")


def _standalone(adata: AnnData, counts: sp.csr_matrix, totals: Floats, overdispersion: Floats) -> AnnData:
    return AnnData(
        counts,
        obs=in_memory(adata.obs).assign(total_counts=totals),
        var=in_memory(adata.var).assign(split_overdispersion=overdispersion),
        obsm={key: in_memory(element).copy() for key, element in adata.obsm.items()},
    )
