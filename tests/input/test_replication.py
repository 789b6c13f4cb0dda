"""Replicates are recognised by name, by resemblance or by their pieces of tissue; domain tests are left alone."""

import anndata as ad
import numpy as np
import pytest

import variode as vd
from variode._input.columns.labels import read_labels
from variode._input.recognition.study import with_replicates, with_sections
from variode._input.request import Request
from variode._notes import taking_notes
from variode._parallel import Workers


def pieces(n_pieces, gap=3, **columns):
    """Squares of 64 cells in a row. Each column has one value for each piece."""
    piece = np.arange(n_pieces).repeat(64)
    xy = np.column_stack(np.divmod(np.arange(len(piece)), 8)) + np.outer(piece, [gap, 0])
    counts = np.random.default_rng(0).poisson(3, (len(piece), 12))
    adata = ad.AnnData(counts, obsm={"spatial": xy.astype(float)})
    for name, values in columns.items():
        adata.obs[name] = np.array(list(values))[piece]
    return adata


def study(rename="origin", **options):
    """Simulated patients, under a name that says nothing."""
    adata = vd.datasets.study(40, 150, n_markers=0, field_strength=0, **options)
    adata.obs = adata.obs.rename(columns={"patient": rename})
    return adata


def settled(adata, key="arm", *others, **options):
    design = {name: read_labels(adata, name, argument="groupby") for name in (key, *others)}
    return with_replicates(adata, adata, with_sections(adata, adata, Request(**options)), design, Workers())


def replicates(adata, key="arm", *others, **options):
    return settled(adata, key, *others, **options).replicate_key


ARMS, PATIENTS = "aaaaaabbbbbb", "ppqqrrssttuu"


@pytest.mark.parametrize("options", [{"library_key": "cut"}, {}], ids=["sections", "side by side"])
def test_named_patients_are_the_replicates(options):
    adata = pieces(12, gap=0, arm=ARMS, cut=range(12), Patient_ID=PATIENTS)
    with taking_notes() as notes:
        assert replicates(adata, **options) == "Patient_ID"
    assert "replicate_key=False" in notes[-1]
    assert replicates(adata, replicate_key=False, **options) is False


@pytest.mark.parametrize("name", ["patient", "origin"])
@pytest.mark.parametrize("layout", [{"n_sections": 2}, {"paired": True, "n_patients": 4}], ids=["nested", "paired"])
def test_sections_of_one_patient_are_found_under_any_name(name, layout):
    adata = study(name, **layout)
    assert replicates(adata, "condition", library_key="sample") == name
    adata.X = np.log1p(adata.X.toarray() / adata.X.toarray().sum(axis=1, keepdims=True) * 1e4)
    assert replicates(adata, "condition") == name


@pytest.mark.parametrize("name", ["mouse", "origin"])
def test_animals_numbered_anew_in_each_arm(name):
    single, several = study(name), study(name, n_sections=2)
    for adata in (single, several):
        adata.obs[name] = adata.obs[name].cat.codes % 3
    assert replicates(single, "condition") is None
    assert replicates(several, "condition") == ["condition", name]


def test_what_was_recognised_is_stored_and_gives_the_explicit_answer(tmp_path):
    adata = study(n_sections=2)
    expected = vd.tl.spatial_de(adata, "condition", library_key="sample", replicate_key="origin", copy=True)
    adata.obs["origin"] = adata.obs["origin"].cat.codes % 3
    vd.tl.spatial_de(adata, "condition")
    adata.write_h5ad(tmp_path / "study.h5ad")
    adata = ad.read_h5ad(tmp_path / "study.h5ad")
    assert list(adata.uns["spatial_de"]["params"]["replicate_key"]) == ["condition", "origin"]
    np.testing.assert_allclose(vd.get.spatial_de_df(adata)["z"], expected["z"], rtol=1e-4, atol=1e-5)
    assert vd.get.section_effects_df(adata)["replicate"].nunique() == 6


@pytest.mark.parametrize("name", ["patient", "origin"])
def test_a_contrast_between_animals_that_were_sampled_again(name):
    adata = study(name, paired=True, n_patients=6, conditions=list("abc"))
    adata.obs["genotype"] = adata.obs[name].cat.codes < 3
    vd.tl.spatial_de(adata, "condition", design="~ genotype + condition", contrast="genotype", library_key="sample")
    assert adata.uns["spatial_de"]["params"]["replicate_key"] == name
    adata.obs[name] = adata.obs[name].cat.codes % 3
    assert replicates(adata, "condition", "genotype") == ["genotype", name]


def test_patients_of_distinct_ages_are_found_under_a_slope():
    adata = study(n_sections=2)
    age = np.array([31.0, 45, 52, 58, 66, 80])[adata.obs["origin"].cat.codes]
    request = with_replicates(adata, adata, Request(library_key="sample"), {"age": age}, Workers())
    assert request.replicate_key == "origin"


def test_scores_take_their_evidence_from_the_genes():
    adata = study(n_sections=2)
    adata.obs["score"] = adata.obsm["spatial"][:, 0]
    assert replicates(adata, "condition", values="score") == "origin"


def test_the_coarsest_column_whose_sections_resemble_each_other_wins():
    adata = study(n_sections=4, n_patients=4)
    section = adata.obs["sample"].cat.codes
    adata.obs["block"], adata.obs["cage"] = section // 2, section // 8
    assert replicates(adata, "condition") == "origin"


def test_patients_or_batches_across_conditions_are_an_error_whose_cures_work():
    adata = study(n_sections=2, paired=True)
    with pytest.raises(ValueError, match="replicate_key='origin'.*covariates='origin'.*replicate_key=False"):
        replicates(adata, "condition")
    assert replicates(adata, "condition", covariates="origin") is None
    assert replicates(adata.copy()[adata.obs["origin"] != "P1"], "condition") is None  # two lots
    adata.obs["donor"] = adata.obs["origin"]
    assert replicates(adata, "condition") == "donor"


def test_patients_that_are_partly_unknown_are_an_error():
    adata = study("patient", n_sections=2)
    adata.obs.loc[adata.obs["sample"] == "S1", "patient"] = None
    with pytest.raises(ValueError, match="some have no value"):
        replicates(adata, "condition")


def test_properties_of_sections_are_not_replicates():
    adata = study(n_patients=6)
    section = adata.obs.pop("origin").cat.codes
    adata.obs["braak"], adata.obs["sex"], adata.obs["batch"] = section // 2, section % 2, section % 3
    adata.obs["group"] = adata.obs["condition"].cat.codes
    assert replicates(adata, "condition") is None


def test_conditions_of_a_domains_effect_are_judged_alike():
    adata = study(n_sections=2)
    assert replicates(adata, "domain", condition_key="condition") == "origin"
    assert replicates(adata, "domain") is None


def test_one_patient_for_each_condition_is_no_study():
    adata = pieces(6, arm="aaabbb", donor="pppqqq", cut=range(6))
    with pytest.raises(ValueError, match="one individual of obs\\['donor'\\].*replicate_key=False"):
        replicates(adata, library_key="cut")
    assert len(vd.tl.spatial_de(adata, "arm", library_key="cut", replicate_key=False, copy=True)) == 12


@pytest.mark.parametrize("library_key", ["slide", None])
@pytest.mark.parametrize("columns", [{}, {"origin": PATIENTS}, {"fov": range(12)}], ids=["no column", "origin", "fov"])
def test_a_tissue_array_needs_its_replicates(columns, library_key):
    adata = pieces(12, arm=ARMS, slide="xy" * 6, **columns)
    adata.obs.loc[["0", "1"], "arm"] = "b"
    with pytest.raises(
        ValueError, match="12 separate pieces.*replicate_key=.*" + "".join(f"'{key}'" for key in columns)
    ):
        replicates(adata, library_key=library_key)


def test_cores_that_nearly_touch_are_pieces_even_under_a_mask():
    rng, core = np.random.default_rng(0), np.arange(16).repeat(400)
    place = 0.45 * np.sqrt(rng.random(len(core))) * np.exp(2j * np.pi * rng.random(len(core)))
    adata = ad.AnnData(np.ones((len(core), 2)), obsm={"spatial": np.c_[core % 4 + place.real, core // 4 + place.imag]})
    adata.obs["arm"] = (core + core // 4) % 2
    for mask in (None, rng.random(len(core)) < 0.3):
        with pytest.raises(ValueError, match="separate pieces"):
            replicates(adata, mask_obs=mask)


def test_animals_numbered_within_arms_are_not_sections():
    adata = study("number")
    adata.obs["number"] = adata.obs["number"].cat.codes % 3
    del adata.obs["sample"]
    with pytest.raises(ValueError, match=r"replicate_key=\['condition', their column\]"):
        replicates(adata, "condition", library_key="number")
    table = vd.tl.spatial_de(adata, "condition", library_key="number", replicate_key=["condition", "number"], copy=True)
    assert set(table["n_replicates"]) == {6}


@pytest.mark.filterwarnings("error::FutureWarning")
def test_columns_of_every_type_are_screened_in_silence():
    adata = pieces(6, arm="aaabbb", cut=range(6), number=np.arange(6) / 2, flag=[True, False] * 3)
    adata.obs["text"], adata.obs["nullable"] = adata.obs["arm"].astype(object), adata.obs["cut"].astype("Int64")
    assert replicates(adata, library_key="cut") is None


def test_the_pieces_are_found_on_the_slides_own_coordinates_and_along_a_trend():
    adata = pieces(12, dose=np.arange(12) * 1.5)
    adata.obsm["global"], adata.obsm["spatial"] = adata.obsm["spatial"], adata.obsm["spatial"] % 11
    with pytest.raises(ValueError, match="12 separate pieces"):
        vd.tl.spatial_trend(adata, "dose")


@pytest.mark.parametrize("columns", [{}, {"copy": "uvwxyz"}], ids=["alone", "with a copy"])
def test_pieces_as_labels_are_refused_with_a_cure_that_works(columns):
    adata = pieces(6, arm="abcdef", **columns)
    with pytest.raises(ValueError, match="6 separate pieces.*replicate_key=False"):
        vd.tl.spatial_de(adata, "arm")
    assert vd.tl.spatial_de(adata, "arm", replicate_key=False, copy=True)["pval"].notna().all()


def test_regions_of_one_tissue_are_not_replicates():
    adata = pieces(12, gap=0, arm=ARMS, niche=PATIENTS, tile=range(12))
    adata.obs["lists"] = [[1]] * adata.n_obs
    assert replicates(adata) is None
    is_even = adata.obs["tile"] % 2 == 0
    assert replicates(adata, mask_obs=is_even) is None
    with taking_notes() as notes:
        assert replicates(adata[adata.obs["tile"].isin([0, 1, 8, 9])]) is None
    assert "these pieces only" in notes[0]


@pytest.mark.parametrize(("n_odd", "label"), [(2, "b"), (30, "b"), (2, "A")])
@pytest.mark.parametrize("options", [{}, {"replicate_key": "cut"}])
def test_a_mixed_section_is_named(n_odd, label, options):
    adata = pieces(6, arm="aaabbb", cut=["s1", "s2", "s3", "s4", "s5", "s6"])
    adata.obs.loc[adata.obs_names[64 : 64 + n_odd], "arm"] = label
    with pytest.raises(ValueError, match=f"{n_odd} cells in 's2'"):
        vd.tl.spatial_de(adata, "arm", library_key="cut", **options)
    adata.obs["domain"] = adata.obsm["spatial"][:, 1] < 4
    with pytest.raises(ValueError, match="'arm'.* in 's2'"):
        replicates(adata, "domain", library_key="cut", condition_key="arm")


def test_a_domain_that_only_some_sections_have_is_legal():
    adata = pieces(6, arm="aaaaaa", cut=range(6))
    adata.obs.loc[adata.obs_names[:5], "arm"] = "focus"
    assert replicates(adata, library_key="cut") is None


def test_overlapping_sections_are_taken_from_their_column():
    adata = study(n_sections=2)
    adata.obs["slide"] = adata.obs["sample"].cat.codes // 4
    assert settled(adata, "domain").library_key == "sample"
    assert settled(adata, "domain", replicate_key="origin").library_key == "sample"
    assert settled(adata, "domain", mask_obs=adata.obs["sample"] == "S1").library_key is None
    del adata.obs["sample"]
    with pytest.raises(ValueError, match="several sections.*library_key="):
        vd.tl.spatial_de(adata, "domain")


@pytest.mark.parametrize(
    ("name", "sections"),
    [
        ("cosmx_lung5_13k", None),
        ("osmfish_cortex", None),
        ("visium_hcc1", None),
        ("starmap_mpfc_3mice", "sample"),
        ("st_her2_8patients", "sample"),
        ("geomx_kidney_dkd", "slide"),
    ],
)
def test_no_real_label_is_refused(shared_data, name, sections):
    adata = shared_data(name)
    for key in adata.obs.select_dtypes("category"):
        if 1 < adata.obs[key].nunique() < 50 and key not in {"sample", "patient", "slide", "fov"}:
            request = settled(adata, key)
            assert (request.library_key, request.replicate_key) == (sections, None)


def test_real_patients_are_found_and_a_real_batch_is_not(shared_data):
    serial = shared_data("st_her2_serial_3patients").copy()
    serial.obs["origin"] = serial.obs.pop("patient")
    serial.obs["arm"] = serial.obs["origin"].cat.codes == 0
    assert replicates(serial) == "origin"
    cortex = shared_data("geomx_covid_cortex").copy()
    cortex.obs["cut"] = cortex.obs.pop("donor")
    for key in ("disease", "sex", "lot"):
        assert replicates(cortex, key, library_key="cut") is None
