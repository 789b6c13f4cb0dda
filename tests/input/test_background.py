"""Unspecific counts that every gene of a segment collects."""

import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import variode as vd

OPTIONS = {"groups": "weak", "replicate_key": "donor", "copy": True}
N_EXPRESSED, N_RAISED = 300, 10


def segments(n_genes=1200, n_probes=0):
    """Half of the donors have half the signal over the same background, and four times as much of the first genes."""
    rng, donor = np.random.default_rng(0), np.repeat(np.arange(12), 3)
    is_weak, area = donor % 2 == 1, rng.lognormal(0, 0.3, len(donor))
    signal = np.outer(area * np.where(is_weak, 0.5, 1), rng.lognormal(4, 0.8, N_EXPRESSED))
    signal *= rng.lognormal(0, 0.1, (12, N_EXPRESSED))[donor]
    signal[is_weak, :N_RAISED] *= 4
    means = np.pad(signal, ((0, 0), (0, n_genes + n_probes - N_EXPRESSED))) + 20 * area[:, None]
    names = [f"g{gene}" for gene in range(n_genes)] + [f"NegProbe-{probe}" for probe in range(n_probes)]
    obs = {"signal": np.where(is_weak, "weak", "usual"), "donor": donor.astype(str), "negative": 20 * area}
    return ad.AnnData(sp.csr_matrix(rng.poisson(means)), obs=obs, var=pd.DataFrame(index=names))


def compare(adata, **options):
    return vd.tl.spatial_de(adata, "signal", **OPTIONS | options).set_index("gene").loc[adata.var_names]


@pytest.mark.parametrize(
    ("shape", "background"), [({}, None), ({"n_genes": 320, "n_probes": 10}, None), ({"n_genes": 320}, "negative")]
)
def test_a_weaker_signal_is_no_discovery(shape, background):
    adata = segments(**shape)
    table = compare(adata, background=background)
    is_found = (table["pval_adj"] < 0.05).to_numpy()
    assert is_found[:N_RAISED].all()
    assert is_found[N_RAISED:].sum() <= 3
    assert (table["status"][N_EXPRESSED:] == "within the background").all()
    assert (table["status"][:N_EXPRESSED] == "ok").mean() > 0.9
    assert (compare(adata, background=False)["pval_adj"][N_RAISED:] < 0.05).sum() > 20


def test_one_answer_in_every_container_and_from_normalised_values(tmp_path):
    adata = segments()
    expected = compare(adata)
    adata.write_h5ad(tmp_path / "segments.h5ad")
    lazy, logged = adata.copy(), adata.copy()
    lazy.X, logged.X = da.from_array(adata.X.toarray(), chunks=(10, 500)), adata.X.astype(float).log1p()
    for other in (ad.read_h5ad(tmp_path / "segments.h5ad", backed="r"), lazy, logged):
        np.testing.assert_allclose(compare(other)["z"], expected["z"], atol=1e-5)
    some = adata.var_names[5:400:3]
    chosen = vd.tl.spatial_de(adata, "signal", mask_var=adata.var_names.isin(some), **OPTIONS).set_index("gene")
    assert list(chosen["status"][some]) == list(expected["status"][some])


@pytest.mark.parametrize("spread", [0.3, 1.0])
def test_deep_counts_without_a_floor_are_left_alone(read, spread):
    rng = np.random.default_rng(0)
    adata = ad.AnnData(rng.poisson(rng.lognormal(3, spread, 12_000), (10, 12_000)))
    assert read(adata, background=None).background is None
    best_counted = ad.AnnData(rng.poisson(5 / rng.random(1500), (10, 1500)))
    assert read(best_counted, background=None).background is None


@pytest.mark.parametrize(
    ("name", "has_background"),
    [("geomx_kidney_dkd", True), ("st_mob_rep11", False), ("seqfish_hippocampus_field43", False)],
)
def test_only_geomx_shows_a_background(read, shared_data, name, has_background):
    assert (read(shared_data(name), background=None).background is not None) == has_background


def test_a_background_that_cannot_be_used_is_refused():
    adata = segments()
    adata.obs["faint"], adata.obs["huge"], adata.obs["signed"] = 0.1, 1e6, -1.0
    for name, message in {"faint": "too few", "huge": "No gene rises", "signed": "negative probe"}.items():
        with pytest.raises(ValueError, match=message):
            compare(adata, background=name)
    with pytest.raises(TypeError, match="name of an obs column"):
        compare(adata, background=20)
