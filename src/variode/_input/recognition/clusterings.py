"""Whether the object shows that labels were clustered from its counts."""

import re
from collections.abc import Mapping

import numpy as np
import scipy.sparse as sp
from anndata import AnnData

from variode._arrays import Indices
from variode._input.columns.labels import Labels, as_labels
from variode._input.question import Groups, Trend
from variode._input.request import Inputs
from variode._input.table import column_names, obs_column
from variode._notes import note

#: The columns that clustering tools and their tutorials write.
_TOOL_COLUMNS = re.compile(
    r"clus(t|$|[^a-z])|leiden|louvain|k_?means|phenograph|walktrap|nn_res|^res[._]?\d|graph.based|dbscan|banksy"
    r"|cellcharter|bayesspace|spagcn|stagate|graphst|novae_domain|insitutype|(?<![a-z])utag",
    re.IGNORECASE,
)
#: Words for labels that come from elsewhere, and for the measurements that tools write beside their clusters.
_OTHER_COLUMNS = re.compile(
    r"(?<![a-z])(atlas|transfer|manual|drawn|dist(ances?)?(?![a-z])|confid|prob(s|abilit\w+)?(?![a-z])|score|size"
    r"|silhouette)",
    re.IGNORECASE,
)
#: The name of a numbered cluster, as "3", or as "tumour,3" from scanpy's `restrict_to` and "tumour_3" from Seurat.
_NUMBERED = re.compile(r"(|.*[,_])\d+")
_SMALLEST_CLUSTER = 5  # cells on average; a column with more values is a measurement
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
            f"obs[{groups.key!r}] {origin}, and clusters always differ in the genes that made them. So each gene is "
            "tested on clusters found again without it. If they were not made from these counts, pass clustered=False."
        )
    return {"clustered": corrects, "clustering": source, "descriptive": source is not None and not corrects}


def find_clustering(adata: AnnData, key: str, codes: Indices) -> str | None:
    """Return the column of clusters that `obs[key]`, with these `codes`, is or was made from, if there is one."""
    columns = _clusterings(adata)
    if key in columns:
        return key
    for name in columns:
        column = obs_column(adata, name, argument="obs")
        if column.dtype.kind == "f" and (column % 1 > 0).any():
            continue
        clusters = as_labels(column)
        is_clustering = len(clusters.names) * _SMALLEST_CLUSTER <= (clusters.codes >= 0).sum()
        if is_clustering and is_made_from(codes, clusters.codes) and not _made_inside_a_label(codes, clusters):
            return name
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


def _made_inside_a_label(labels: Indices, clusters: Labels) -> bool:
    """Whether one label holds exactly one series of numbered clusters, and so existed before them."""
    series = [match[1] if (match := _NUMBERED.fullmatch(name)) else None for name in clusters.names]
    for prefix in {prefix for prefix in series if prefix is not None and series.count(prefix) > 1}:
        in_series = np.array([*(other == prefix for other in series), False])[clusters.codes]
        if np.array_equal(in_series & (labels >= 0), labels == labels[in_series].max()):
            return True
    return False


def _clusterings(adata: AnnData) -> list[str]:
    """List the columns that scanpy's record of a resolution, or their name, marks as clusters."""
    found = []
    for name in column_names(adata):
        entry = adata.uns.get(name)
        settings = entry.get("params") if isinstance(entry, Mapping) else None
        is_recorded = isinstance(settings, Mapping) and "resolution" in settings
        if is_recorded or (_TOOL_COLUMNS.search(name) and not _OTHER_COLUMNS.search(name)):
            found.append(name)
    return found
