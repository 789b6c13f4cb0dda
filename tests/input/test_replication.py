"""Replicates are recognised by the structure of obs, and ordinary domain tests are left alone."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import variode as vd
from variode._input.question import read_groups, read_trend
from variode._input.request import Request


def pieces(n_pieces, gap=3, **columns):
    """Squares of 64 cells in a row. Each column has one value for each piece."""
    piece = np.arange(n_pieces).repeat(64)
    xy = np.column_stack(np.divmod(np.arange(len(piece)), 8)) + np.outer(piece, [gap, 0])
    counts = np.random.default_rng(0).poisson(3, (len(piece), 12))
    adata = ad.AnnData(counts, obsm={"spatial": xy.astype(float)})
    for name, values in columns.items():
        adata.obs[name] = np.array(list(values))[piece]
    return adata


def replicates(adata, key="arm", **options):
    groups = read_groups(adata, key, groups=None, reference="rest", pairwise=False)
    return Request(**options).settle_study(adata, adata, groups)[0].replicate_key


ARMS, PATIENTS = "aaaaaabbbbbb", "ppqqrrssttuu"


@pytest.mark.parametrize("options", [{"library_key": "cut"}, {}], ids=["sections", "side by side"])
def test_named_patients_are_the_replicates(options):
    adata = pieces(12, arm=ARMS, cut=range(12), Patient_ID=PATIENTS)
    vd.tl.spatial_de(adata, "arm", **options)
    assert adata.uns["spatial_de"]["params"]["replicate_key"] == "Patient_ID"
    expected = vd.tl.spatial_de(adata, "arm", replicate_key="Patient_ID", copy=True, **options)
    pd.testing.assert_series_equal(vd.get.spatial_de_df(adata)["z"], expected["z"], rtol=1e-4)


@pytest.mark.parametrize("values", [PATIENTS, np.arange(12) // 2], ids=["text", "numbers"])
@pytest.mark.parametrize("library_key", ["cut", "slide", None])
def test_any_other_name_is_an_error(values, library_key):
    adata = pieces(12, arm=ARMS, origin=values, cut=range(12), slide="xxyyxxyyxxyy")
    with pytest.raises(ValueError, match="replicate_key='origin'"):
        replicates(adata, library_key=library_key)
    assert replicates(adata, library_key=library_key, replicate_key="cut") == "cut"


def test_a_few_wrong_labels_do_not_hide_the_patients():
    adata = pieces(12, arm=ARMS, origin=PATIENTS)
    adata.obs.loc[["0", "1"], "arm"] = "b"
    with pytest.raises(ValueError, match="replicate_key='origin'"):
        replicates(adata)
    adata.obs["patient"] = adata.obs.pop("origin")
    with pytest.raises(ValueError, match="2 cells in 'p'"):
        replicates(adata)


def test_patients_are_found_on_the_slides_own_coordinates():
    adata = pieces(12, arm=ARMS, origin=PATIENTS)
    adata.obsm["global"], adata.obsm["spatial"] = adata.obsm["spatial"], adata.obsm["spatial"] % 11
    with pytest.raises(ValueError, match="replicate_key='origin'"):
        replicates(adata)


def test_conditions_and_trends_are_judged_alike():
    adata = pieces(12, arm=ARMS, origin=PATIENTS, cut=range(12))
    adata.obs["domain"] = adata.obsm["spatial"][:, 1] < 4
    with pytest.raises(ValueError, match="replicate_key='origin'"):
        replicates(adata, "domain", library_key="cut", condition_key="arm")
    adata.obs["dose"] = np.arange(6).repeat(128) * 1.5
    with pytest.raises(ValueError, match="replicate_key='origin'"):
        Request().settle_study(adata, adata, read_trend(adata, "dose"))


def test_one_patient_for_each_condition_is_no_study():
    with pytest.raises(ValueError, match="one individual of obs\\['donor'\\].*replicate_key="):
        replicates(pieces(6, arm="aaabbb", donor="pppqqq", cut=range(6)), library_key="cut")


def test_properties_of_sections_are_not_replicates():
    columns = {"sex": "mfmfmfmf", "batch": "xxyzxyyz", "stage": "00001122", "age": [50, 50, 61, 70, 45, 58, 58, 66]}
    assert replicates(pieces(8, arm="aaaabbbb", cut=range(8), **columns), library_key="cut") is None
    nested = pieces(8, arm="aaaabbbb", cut=range(8), patient=range(8), batch="wwxxyyzz")
    assert replicates(nested, library_key="cut") is None


def test_a_domain_test_over_the_sections_of_patients_stays_one():
    adata = pieces(12, cut=range(12), patient=PATIENTS, arm=ARMS)
    adata.obs["domain"] = adata.obsm["spatial"][:, 1] < 4
    assert replicates(adata, "domain", library_key="cut") is None


def test_parts_of_one_tissue_are_not_replicates():
    assert replicates(pieces(12, gap=0, arm=ARMS, niche=PATIENTS, tile=range(12))) is None
    assert replicates(pieces(12, arm=ARMS, fov=range(12))) is None
    adata = pieces(4)
    adata.obs["subtype"] = np.sort(np.arange(adata.n_obs) % 8)
    adata.obs["arm"], adata.obs["lists"] = adata.obs["subtype"] // 4, [[1]] * adata.n_obs
    adata.obsm["spatial"] = np.random.default_rng(0).permutation(adata.obsm["spatial"])
    assert replicates(adata) is None


@pytest.mark.parametrize(("n_odd", "label"), [(2, "b"), (30, "b"), (2, "A")])
@pytest.mark.parametrize("options", [{}, {"replicate_key": "cut"}])
def test_a_mixed_section_is_named(n_odd, label, options):
    adata = pieces(6, arm="aaabbb", cut=["s1", "s2", "s3", "s4", "s5", "s6"])
    adata.obs.loc[adata.obs_names[64 : 64 + n_odd], "arm"] = label
    with pytest.raises(ValueError, match=f"{n_odd} cells in 's2'"):
        vd.tl.spatial_de(adata, "arm", library_key="cut", **options)
    adata.obs["domain"] = adata.obsm["spatial"][:, 1] < 4
    with pytest.raises(ValueError, match="condition_key.* in 's2'"):
        replicates(adata, "domain", library_key="cut", condition_key="arm")


def test_a_domain_that_only_some_sections_have_is_legal():
    adata = pieces(6, arm="aaaaaa", cut=range(6))
    adata.obs.loc[adata.obs_names[:5], "arm"] = "focus"
    assert replicates(adata, library_key="cut") is None


@pytest.mark.parametrize(
    ("name", "library_key"),
    [
        ("cosmx_lung5_13k", None),
        ("osmfish_cortex", None),
        ("visium_hcc1", None),
        ("starmap_mpfc_3mice", "sample"),
        ("st_her2_8patients", "sample"),
        ("geomx_kidney_dkd", "slide"),
    ],
)
def test_no_real_label_is_refused(shared_data, name, library_key):
    adata = shared_data(name)
    for key in adata.obs.select_dtypes("category"):
        if 1 < adata.obs[key].nunique() < 50 and key not in {"sample", "patient"}:
            assert replicates(adata, key, library_key=library_key) is None
