"""What the matrix's columns are: genes or controls, measured in every section or not, all genes or a selection."""

import re

import numpy as np
from anndata import AnnData

from variode._arrays import Floats, Mask
from variode._input.table import in_memory

_TYPE_COLUMNS = ("feature_types", "feature_type")
_GENE_TYPE = "Gene Expression"
#: What 10x Genomics calls the features that are not genes.
_OTHER_TYPE = re.compile(r"antibody|antigen|protein expression|capture|control|codeword|peaks|custom$", re.IGNORECASE)
#: The controls of Xenium, MERSCOPE, CosMx and GeoMx, and spike-ins.
_CONTROL_NAME = re.compile(
    r"\n(neg(control|prb|probe|ative[\d_ -])|(unassigned|deprecated)codeword|blank[\d_ -]|antisense_|intergenic_region"
    r"|systemcontrol|falsecode|ercc-\d{5})"
)
#: Counts that a section should have shown; chance alone hides this many once in a thousand times.
_MISSED_COUNTS = 7
_PANEL_SHARE = 0.02  # of the genes: more that are missing were not measured, and fewer with no count make a panel


def other_features(adata: AnnData) -> Mask:
    """Mark antibodies, guides and controls; nothing, if the matrix holds only such features."""
    names, is_other = adata.var_names.astype(str).tolist(), np.zeros(adata.n_vars, dtype=bool)
    if _CONTROL_NAME.search("\n".join(["", *names]).lower()):  # one search is ten times as quick as one for each name
        is_other[:] = [_CONTROL_NAME.match(f"\n{name.lower()}") is not None for name in names]
    for key in _TYPE_COLUMNS:
        if key in adata.var.columns:
            column = in_memory(adata.var[[key]])[key]
            types = list(column.dropna().unique())
            # Without 10x's name for genes, the column may hold biotypes, which are all genes.
            others = [t for t in types if t != _GENE_TYPE and (_GENE_TYPE in types or _OTHER_TYPE.search(str(t)))]
            is_other |= column.isin(others).to_numpy()
    return is_other & ~is_other.all()


def genes_off_panel(by_section: Floats) -> Mask:
    """Mark the genes that some section's panel lacks, from totals as sections by genes.

    In a whole transcriptome a few genes are truly switched off. On a panel, every gene that was measured has counts.
    """
    is_unmeasured = unmeasured_genes(by_section)
    others = by_section[by_section.any(axis=1)][:, ~is_unmeasured & by_section.any(axis=0)]
    return is_unmeasured & (is_unmeasured.mean() >= _PANEL_SHARE or (others == 0).mean() < _PANEL_SHARE)


def unmeasured_genes(by_section: Floats) -> Mask:
    """Mark the genes that some section cannot have measured, from totals as sections by genes.

    Such a gene has no count there, although even its lowest rate in the other sections would have given several.
    """
    by_section = by_section[by_section.any(axis=1)]
    is_seen = by_section > 0
    depths = by_section[:, is_seen.all(axis=0)].sum(axis=1, keepdims=True)
    if len(by_section) < 2 or not depths.all():
        return np.zeros(by_section.shape[1], dtype=bool)
    lowest_rate = np.min(by_section / depths, axis=0, where=is_seen, initial=np.inf)
    deepest_without = np.where(is_seen, 0, depths).max(axis=0)
    return np.asarray(is_seen.any(axis=0) & (deepest_without > _MISSED_COUNTS / lowest_rate))


def only_variable_genes_remain(adata: AnnData) -> bool:
    """Whether the object was cut down to its highly variable genes."""
    if "highly_variable" not in adata.var.columns:
        return False
    var = in_memory(adata.var)
    if not var["highly_variable"].eq(True).all():
        return False
    # Asking scanpy for more genes than a panel has flags them all; then many score below the typical gene.
    typical = {"dispersions_norm": 0, "variances_norm": 1, "residual_variances": 1}
    return not any((var[key] < score).mean() > 0.35 for key, score in typical.items() if key in var)
