"""The simulators produce what their `var` says."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist

import variode as vd

PLAIN = {"field_strength": 0, "overdispersion": 0, "mean_count": 20}


def rates(adata, cells):
    part = adata[np.asarray(cells)]
    return np.asarray(part.X.sum(axis=0)).ravel() / part.obs["total_counts"].sum()


def log2fc(adata, cells, others=None):
    return np.log2(rates(adata, cells) / rates(adata, ~cells if others is None else others))


def test_seed_decides_everything():
    first, again, other = (vd.datasets.tissue(200, 20, rng=seed) for seed in (1, 1, 2))
    assert (first.X != again.X).nnz == 0
    assert (first.X != other.X).nnz > 0
    assert (first.obs["total_counts"] >= first.X.toarray().sum(axis=1)).all()


@pytest.mark.parametrize(("layout", "domain_shape"), [("spots", "patches"), ("cells", "layers")])
def test_markers(layout, domain_shape):
    adata = vd.datasets.tissue(3000, 40, layout=layout, domain_shape=domain_shape, **PLAIN)
    assert adata.obs["domain"].value_counts().tolist() == [600] * 5
    found = log2fc(adata, adata.obs["domain"] == "D2")
    known = adata.var["marker_of"].isin(["D2", np.nan]).to_numpy()
    np.testing.assert_allclose(found[known], adata.var["log2fc"][known], atol=0.15)


def test_overdispersion_dropout_and_trend():
    options = PLAIN | {"overdispersion": 0.2, "depth_sd": 0, "mean_count": 200}
    adata = vd.datasets.tissue(4000, 10, n_markers=0, n_trend_genes=1, n_dropout_genes=1, **options)
    counts = adata.X.toarray()
    slope = np.polyfit(adata.obs["distance"], np.log2(counts[:, 0] + 0.5), 1)[0]
    assert slope == pytest.approx(adata.var["trend_log2fc"].iloc[0], abs=0.2)
    assert (counts[:, 1] == 0).mean() == pytest.approx(0.3, abs=0.03)
    mean = counts[:, 2:].mean(axis=0)
    np.testing.assert_allclose((counts[:, 2:].var(axis=0) - mean) / mean**2, 0.2, atol=0.03)


def test_fields_have_their_strength_and_range():
    options = {"overdispersion": 0, "mean_count": 3000, "field_strength": 0.5, "field_range": 0.1}
    adata = vd.datasets.tissue(900, 200, n_markers=0, **options)
    field = np.log(adata.X.toarray() / np.outer(adata.obs["total_counts"], adata.var["rate"]))
    lag = pdist(adata.obsm["spatial"]) / adata.var["field_range"].iloc[0]
    semivariance = pdist(field, "sqeuclidean") / 400
    for distance in (1, 4):
        near = abs(lag - distance) < 0.1
        assert semivariance[near].mean() == pytest.approx(0.25 * (1 - np.exp(-distance)), rel=0.1)


@pytest.mark.parametrize("leakage", [0, 0.3])
def test_leakage_poses_as_a_niche_effect(leakage):
    adata = vd.datasets.tissue(6000, 40, layout="cells", n_cell_types=3, n_niche_genes=2, leakage=leakage, **PLAIN)
    second_type, in_niche = adata.obs["cell_type"] == "type2", adata.obs["domain"] == "D1"
    found = log2fc(adata, second_type & in_niche, second_type & ~in_niche)
    assert (found[adata.var["role"] == "niche"] > 1).all()
    assert (found[adata.var["cell_type_marker_of"] == "type1"].mean() > 0.5) == (leakage > 0)


@pytest.mark.parametrize(("paired", "n_people"), [(False, 4), (True, 2)])
def test_study(paired, n_people):
    steady = {"patient_sd": 0, "domain_effect_sd": 0, "section_sd": 0}
    adata = vd.datasets.study(n_genes=40, n_patients=2, n_sections=2, paired=paired, **steady, **PLAIN)
    assert adata.obs[["sample", "patient", "condition"]].nunique().tolist() == [8, n_people, 2]
    assert adata.obs_names.is_unique
    found = log2fc(adata, adata.obs["condition"] == "disease")
    np.testing.assert_allclose(found, adata.var["condition_log2fc"], atol=0.1)


def test_patients_vary():
    adata = vd.datasets.study(100, conditions=["a"], n_patients=2, domain_effect_sd=0, section_sd=0, **PLAIN)
    assert log2fc(adata, adata.obs["patient"] == "P1").std() == pytest.approx(0.25 * np.sqrt(2), rel=0.3)


def test_gene_sets_hold_their_programme():
    adata = vd.datasets.tissue(100)
    sets = vd.datasets.gene_sets(adata)
    assert set(adata.var_names[adata.var["marker_of"] == "D3"]) <= set(sets["D3 programme"])
    assert {len(genes) for genes in sets.values()} == {20}


@pytest.mark.parametrize("options", [{"layout": "grid"}, {"n_markers": 999}, {"leakage": 0.1}, {"mean_count": 0}])
def test_bad_settings(options):
    with pytest.raises(ValueError, match=next(iter(options)).removeprefix("n_").removesuffix("s")):
        vd.datasets.tissue(**options)
