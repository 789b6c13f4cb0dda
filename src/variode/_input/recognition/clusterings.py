"""Whether the object shows that labels were clustered from its counts."""

import re
from collections.abc import Iterator, Mapping

import numpy as np
import scipy.sparse as sp
from anndata import AnnData

from variode._arrays import Indices
from variode._input.columns.labels import as_labels
from variode._input.question import Groups, Trend
from variode._input.request import Inputs
from variode._input.table import column_names, obs_column
from variode._notes import note

# The columns that clustering tools write. "cluster" counts only by itself: "atlas_cluster" may be a transferred label.
_TOOL_COLUMNS = re.compile(
    r"leiden|louvain|k_?means|mclust|graphclust|phenograph|walktrap|seurat_clusters|snn_res|banksy|^clust_[mh]"
    r"|cellcharter|spatial[._]cluster|bayesspace|spagcn|stagate|graphst|(?<![a-z])utag|^clusters?(_?[\d.]+)?$",
    re.IGNORECASE,
)
_MOST_CLUSTERS = 2000  # a column with more values is a measurement, such as a score
_STRAY_SHARE = 0.005  # of a cluster and of a label: cells moved one by one. Independent annotations disagree far more


def settle_clustered(inputs: Inputs, predictor: Groups | Trend | None, clustered: bool | None) -> dict[str, object]:
    """Return the settings to store: whether to correct, the clustering that was found, and if it goes uncorrected."""
    if clustered is not None and not isinstance(clustered, bool | np.bool_):
        raise TypeError(f"clustered must be True, False or None; got {clustered!r}.")
    adata, groups = inputs.adata, predictor
    if not isinstance(groups, Groups):
        if clustered:
            raise ValueError("groupby= compares whole samples, so it holds no clusters of cells. Leave out clustered=.")
        return {"descriptive": False}
    source = find_clustering(adata, groups.key, groups.labels.codes)
    corrects = source is not None if clustered is None else bool(clustered)
    if corrects and inputs.request.values is not None:
        raise ValueError(
            f"obs[{groups.key!r}] holds clusters, and the correction for that leaves genes out, which cannot be done "
            "for the scores of values=. Pass clustered=False. If the scores come from the counts that were clustered, "
            "their p-values are then too small, so read the result as a ranking."
        )
    if corrects and adata.n_vars < 2:
        raise ValueError(
            f"obs[{groups.key!r}] holds clusters, and correcting for that takes other genes than the one tested. "
            "Keep all genes and choose it with mask_var=, or pass clustered=False."
        )
    if corrects:
        origin = "holds clusters" if source in (None, groups.key) else f"follows the clusters in obs[{source!r}]"
        note(
            f"obs[{groups.key!r}] {origin}, so each gene is tested on labels found again without it. "
            "If they were not made from these counts, pass clustered=False."
        )
    return {"clustered": corrects, "clustering": source, "descriptive": source is not None and not corrects}


def find_clustering(adata: AnnData, key: str, codes: Indices) -> str | None:
    """Return the column of clusters that `obs[key]`, with these `codes`, is or was made from, if there is one."""
    columns = list(_clusterings(adata))
    if key in columns:
        return key
    for column in columns:
        clusters = as_labels(obs_column(adata, column, argument="obs"))
        if len(clusters.names) <= _MOST_CLUSTERS and is_made_from(codes, clusters.codes):
            return column
    return None


def is_made_from(labels: Indices, clusters: Indices) -> bool:
    """Whether each label is one cluster, several whole clusters, or a part of one cluster. -1 is no label."""
    both = (labels >= 0) & (clusters >= 0)
    if both.sum() <= (labels >= 0).sum() / 2:
        return False
    table = sp.coo_array((np.ones(both.sum()), (labels[both], clusters[both]))).tocsr().tocoo()
    smaller = np.minimum(table.sum(axis=1)[table.row], table.sum(axis=0)[table.col])
    label, cluster = (index[table.data > _STRAY_SHARE * smaller] for index in (table.row, table.col))
    # Small regions that were drawn on the tissue often lie inside one cluster each, but they do not fill it.
    covers_clusters = both.sum() > np.isin(clusters, cluster).sum() / 2
    is_nested = (np.bincount(label)[label] == 1) | (np.bincount(cluster)[cluster] == 1)
    return bool(covers_clusters and is_nested.all() and min(len(set(label)), len(set(cluster))) > 1)


def _clusterings(adata: AnnData) -> Iterator[str]:
    for column in column_names(adata):
        entry = adata.uns.get(column)
        settings = entry.get("params") if isinstance(entry, Mapping) else None
        if (isinstance(settings, Mapping) and "resolution" in settings) or _TOOL_COLUMNS.search(column):
            yield column
