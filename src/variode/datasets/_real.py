"""The public data sets, read from the files that their repositories hold."""

import gzip
from pathlib import Path
from zipfile import ZipFile

import anndata as ad
import h5py
import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.sparse import csr_matrix

from variode.datasets._download import fetch

# Each address names a commit, so its file cannot change.
_HER2 = "almaan/her2st/85df7411b987a7dec3feff9718b869a7a82091ec"
_LIVER_COUNTS = "almaan/ST-mLiver/f8f4c7103a2f784a7f064ec077cbf871aa4da391/data/stereoscope/st/set1/curated_counts"
_LIVER_CLUSTERS = "almaan/ST-mLiver/cb21da63e5676ac92b87cf89523adb25a5a7ff20/rsc/cluster"
_LIVER_MARKERS = {
    "central": "almaan/ST-mLiver/f82da9cd79f97ea574b44c4a6a4e8435e493cd2b/data/gene-lists/marker-genes",
    "portal": "almaan/ST-mLiver/693d023559a020edf7e3b9fadea17c263d9901eb/data",
}
_MELANOMA = "almaan/sepal/40740b3a5fb41cbdd1bc6ef4f039145995be3e0c/data/real"
_OSMFISH = "drieslab/spatial-datasets/12a495fe6b2394a703f570615b3470d3b3d2bec8/data/2018_osmFISH_SScortex/raw_data"
_TNBC = (
    "FridleyLab/web_application_spatialGE/d082a570d1258d6207b33b72b5274036d40de00f"
    "/database/seeders/dev/users/9999/1/Sample02"
)
# The one section of each patient that the pathologist labelled.
_HER2_SECTIONS = ("A1", "B1", "C1", "D1", "E1", "F1", "G2", "H1")
_LIVER_SECTIONS = ("CN16_D2", "CN65_D1", "CN65_D2", "CN73_C1")


def her2() -> AnnData:
    """Load HER2-positive breast cancers of eight patients, with a pathologist's labels and cell type proportions.

    Spatial Transcriptomics arrays, 3,481 spots by 17,837 genes, one section per patient. The data, labels and
    proportions are those of Andersson et al. (2021), *Nature Communications* 12, 6012; please cite them. The first call
    downloads 9 MB from the authors' repository, `almaan/her2st`, into the folder that the environment variable
    `VARIODE_DATA` names, or else into your user's cache.

    Returns
    -------
    Counts in `X`. A gene that a section's file lacks is zero there.

    `obs["pathology"]`
        Six kinds of tissue; missing where the pathologist left a spot undetermined.
    `obs["sample"]`, `obs["patient"]`
        The section and its patient.
    `obsm["spatial"]`
        Positions within each section, in units of the distance between neighbouring spots.
    `obsm["proportions"]`
        A table of the share of eight cell types in each spot.
    """
    with ZipFile(fetch(f"{_HER2}/res/ST-deconv/props/major.zip")) as proportions:
        sections = [_her2_section(name, proportions) for name in _HER2_SECTIONS]
    genes = pd.Index(np.concatenate([section.var_names for section in sections])).unique()
    adata = ad.concat(sections, join="outer")[:, genes].copy()
    adata.X = csr_matrix(adata.X).sorted_indices()
    adata.strings_to_categoricals()
    return adata


def _her2_section(name: str, proportions: ZipFile) -> AnnData:
    counts = _read_counts(fetch(f"{_HER2}/data/ST-cnts/{name}.tsv.gz"))
    spots = pd.read_csv(fetch(f"{_HER2}/data/ST-pat/lbl/{name}_labeled_coordinates.tsv"), sep="\t")
    spots = spots.dropna(subset=["x", "y"]).sort_values(["y", "x"])
    # The counts name a spot by its place on the array, the labels by where it was found in the image.
    spots.index = pd.Index([f"{round(x)}x{round(y)}" for x, y in zip(spots["x"], spots["y"], strict=True)])
    spots = spots[spots.index.isin(counts.index)]
    with proportions.open(f"major/{name}-proportion.tsv") as file:
        shares = pd.read_csv(file, sep="\t", index_col=0).loc[spots.index]
    pathology = spots["label"].where(spots["label"] != "undetermined")
    section = _section(name, counts, pd.DataFrame({"pathology": pathology, "sample": name, "patient": name[0]}))
    section.obsm.update(spatial=spots[["x", "y"]].to_numpy(copy=True), proportions=shares.set_axis(section.obs_names))
    return section


def _section(name: str, counts: pd.DataFrame, obs: pd.DataFrame) -> AnnData:
    """Return the spots of `obs` with their counts, and the section's name before each spot's."""
    matrix = csr_matrix(counts.loc[obs.index].to_numpy(np.int32))
    return AnnData(matrix, obs=obs.add_prefix(f"{name}_", axis=0), var=pd.DataFrame(index=counts.columns))


def _read_counts(path: Path) -> pd.DataFrame:
    # pandas builds each of the 15,000 columns by itself, which takes several times as long.
    with gzip.open(path, "rt") as file:
        genes = file.readline().rstrip("\n").split("\t")[1:]
        spots, rows = zip(*(line.split("\t", 1) for line in file), strict=True)
    return pd.DataFrame(np.loadtxt(rows, dtype=np.int32, ndmin=2), index=list(spots), columns=genes)


def liver() -> AnnData:
    """Load four sections of three mouse livers, with their zones and the study's markers of each zone.

    Spatial Transcriptomics arrays, 2,452 spots by 15,845 genes. The data, clusters and markers are those of Hildebrandt
    et al. (2021), *Nature Communications* 12, 7046; please cite them. The first call downloads them from the authors'
    repository, `almaan/ST-mLiver`, into the same folder as :func:`her2`.

    Returns
    -------
    Counts in `X`, and positions within each section in `obsm["spatial"]`, in rows and columns of the array.

    `obs["sample"]`, `obs["liver"]`
        The section and its animal.
    `obs["cluster"]`, `obs["zone"]`
        The authors' six clusters of expression, and the same as `portal` (cluster 1), `central` (2) or `other`.
    `var["marker_of"]`, `var["marker_log2fc"]`
        For the published markers with an adjusted p-value below 0.05, their zone and fold change.
    """
    adata = ad.concat([_liver_section(name) for name in _LIVER_SECTIONS], join="outer")
    adata = adata[:, csr_matrix(adata.X).getnnz(axis=0) > 0].copy()
    adata.X = csr_matrix(adata.X).sorted_indices()
    markers = pd.concat(
        pd.read_csv(fetch(f"{folder}/ST-{zone}-markers.csv"), index_col=0).assign(zone=zone)
        for zone, folder in _LIVER_MARKERS.items()
    ).query("p_val_adj < 0.05")
    adata.var["marker_of"] = markers["zone"].astype("category")
    adata.var["marker_log2fc"] = markers["avg_logFC"] / np.log(2)  # Seurat's avg_logFC is a natural logarithm
    adata.strings_to_categoricals()
    return adata


def _liver_section(name: str) -> AnnData:
    counts = pd.read_csv(fetch(f"{_LIVER_COUNTS}/ut_{name}_counts_genenames.tsv.gz"), sep="\t", index_col=0)
    spots = pd.read_csv(fetch(f"{_LIVER_CLUSTERS}/{name}.tsv"), sep="\t", index_col=0)
    spots = spots[spots.index.isin(counts.index)]
    zone = spots["cluster"].map({1: "portal", 2: "central"}).fillna("other")
    obs = pd.DataFrame({"sample": name, "liver": name[:4], "cluster": spots["cluster"].astype(str), "zone": zone})
    section = _section(name, counts, obs)
    section.obsm["spatial"] = spots[["new_x", "new_y"]].to_numpy(copy=True)
    return section


def melanoma() -> AnnData:
    """Load one section of a melanoma's metastasis in a lymph node, without labels.

    A Spatial Transcriptomics array, 279 spots by 15,666 genes. The data are those of Thrane et al. (2018), *Cancer
    Research* 78, 5970-5979; please cite them. The first call downloads them from the repository `almaan/sepal`, into
    the same folder as :func:`her2`.

    Returns
    -------
    Counts in `X`, and positions in `obsm["spatial"]`, in rows and columns of the array.
    """
    counts = pd.read_csv(fetch(f"{_MELANOMA}/melanoma.tsv.gz"), sep="\t", index_col=0)
    adata = _section("melanoma", counts.loc[:, counts.any()], counts[[]])
    adata.obsm["spatial"] = np.array([spot.split("x") for spot in counts.index], dtype=float)
    return adata


def osmfish() -> AnnData:
    """Load single cells of the mouse somatosensory cortex, with their types and layers.

    osmFISH, 6,471 cells by 33 marker genes. The data and labels are those of Codeluppi et al. (2018), *Nature Methods*
    15, 932-935; please cite them. The first call downloads 1 MB from the repository `drieslab/spatial-datasets`, into
    the same folder as :func:`her2`.

    Returns
    -------
    Counts in `X`, and positions in pixels in `obsm["spatial"]`.

    `obs["cell_type"]`, `obs["region"]`
        The authors' 31 cell types and 11 regions.
    `obs["valid"]`
        False for the 1,632 cells that the authors excluded, which have neither label.
    """
    with h5py.File(fetch(f"{_OSMFISH}/osmFISH_SScortex_mouse_all_cells.loom")) as loom:
        cells = loom["col_attrs"]
        valid = cells["Valid"][:] == 1
        labels = {
            column: pd.Categorical(np.where(valid, cells[source].asstr()[:], None))
            for column, source in {"cell_type": "ClusterName", "region": "Region"}.items()
        }
        adata = AnnData(
            csr_matrix(loom["matrix"][:].T, dtype=np.int32),
            obs=pd.DataFrame({**labels, "valid": valid}, index=[f"cell_{i}" for i in cells["CellID"].asstr()[:]]),
            var=pd.DataFrame(index=list(loom["row_attrs/Gene"].asstr()[:])),
        )
        adata.obsm["spatial"] = np.column_stack([cells["X"][:], cells["Y"][:]])
    return adata


def tnbc() -> AnnData:
    """Load one Visium section of a triple-negative breast cancer, without labels.

    554 spots by the 19,560 genes that have a count. The section is GSM6433617 of Bassiouni et al. (2023), *Cancer
    Research* 83, 34-48; please cite them. The first call downloads 3 MB from the repository
    `FridleyLab/web_application_spatialGE`, into the same folder as :func:`her2`.

    Returns
    -------
    Counts in `X`, Ensembl identifiers in `var["gene_id"]`, and positions in `obs["array_row"]`, `obs["array_col"]`
    and `obsm["spatial"]`. The last are pixels, of which 231 make 100 µm.
    """
    with h5py.File(fetch(f"{_TNBC}/GSM6433617_396A_filtered_feature_bc_matrix.h5")) as file:
        matrix = file["matrix"]
        counts = csr_matrix((matrix["data"], matrix["indices"], matrix["indptr"]), shape=matrix["shape"][:][::-1])
        barcodes = list(matrix["barcodes"].asstr()[:])
        symbols, identifiers = (list(matrix[f"features/{field}"].asstr()[:]) for field in ("name", "id"))
    columns = ["in_tissue", "array_row", "array_col", "y", "x"]
    positions = fetch(f"{_TNBC}/spatial/GSM6433617_396A_tissue_positions_list.csv")
    spots = pd.read_csv(positions, names=columns).loc[barcodes]
    counted = counts.getnnz(axis=0) > 0
    genes = pd.DataFrame({"gene_id": identifiers}, index=symbols)[counted]
    adata = AnnData(
        counts[:, counted].sorted_indices(),
        obs=spots[["array_row", "array_col"]],
        var=genes.set_axis(ad.utils.make_index_unique(genes.index)),
    )
    adata.obsm["spatial"] = spots[["x", "y"]].to_numpy(dtype=float)
    return adata
