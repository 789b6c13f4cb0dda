import numpy as np
import pytest
from scipy import stats

import variode as vd


def test_curves(adata):
    zeros, variance = vd.pl.count_curves(adata, "D1", show=False)
    genes = vd.get.zero_inflation_df(adata, "D1")
    summary = vd.get.zero_inflation_summary(adata).query("group == 'D1' and scope == 'group'").iloc[0]
    np.testing.assert_allclose(zeros.lines[0].get_xydata(), genes[["mean", "zero_fraction"]])
    np.testing.assert_allclose(variance.lines[0].get_xydata(), genes[["mean", "variance"]])
    mean, phi = zeros.lines[1].get_xdata(), summary["phi_zeros"]
    np.testing.assert_allclose(zeros.lines[1].get_ydata(), stats.poisson.pmf(0, mean))
    np.testing.assert_allclose(zeros.lines[2].get_ydata(), stats.nbinom.pmf(0, phi, phi / (phi + mean)))
    np.testing.assert_allclose(variance.lines[2].get_ydata(), mean + mean**2 / summary["phi_variance"])


def test_models_and_tests(adata):
    preferred, significant = vd.pl.count_models(adata, show=False)
    summary = vd.get.zero_inflation_summary(adata).query("scope != 'shuffled'")
    for bars, model in zip(preferred.containers, ("poisson", "nb", "zip", "zinb"), strict=True):
        np.testing.assert_allclose([bar.get_width() for bar in bars], summary[f"share_best_{model}"], atol=1e-12)
    assert preferred.containers[-1][0].get_corners()[1, 0] == pytest.approx(1)
    np.testing.assert_allclose(significant.lines[0].get_xdata(), summary["share_significant_poisson_nb"])


def test_data_sets_or_sections_side_by_side(adata, study):
    ax = vd.pl.count_datasets({"one": adata, "many": study}, show=False)[3]
    expected = [(np.median(one.obs["total_counts"]), np.mean(one.X.toarray() == 0)) for one in (adata, study)]
    np.testing.assert_allclose(ax.lines[0].get_xydata(), expected)
    assert {text.get_text() for text in vd.pl.count_datasets(study, show=False)[3].texts} == {"S1", "S2", "S3", "S4"}


def test_ratios(adata):
    ax, ratios = vd.pl.count_ratios(adata, show=False), vd.get.zero_inflation_ratios(adata)
    for scope, dots, medians in zip(("group", "shuffled"), ax.lines[:4:2], ax.lines[1:4:2], strict=True):
        rows = ratios[ratios["scope"] == scope]
        np.testing.assert_allclose(dots.get_xdata(), rows["ratio"])
        np.testing.assert_allclose(medians.get_xdata(), rows.groupby("measure", sort=False)["ratio"].median())


@pytest.mark.parametrize("options", [{}, {"offset": False}, {"covariates": "distance"}])
def test_fits_expect_the_zeros_that_the_models_imply(adata, options):
    vd.tl.zero_inflation_test(adata, **options)
    gene = adata.var_names[adata.var["role"] == "dropout"][0]
    ax = vd.pl.count_fit(adata, gene, show=False)
    fit = vd.get.zero_inflation_df(adata, baseline="covariates" in options).set_index("gene").loc[gene]
    heights = [bar.get_height() for bar in ax.containers[0]]
    assert (heights[0], sum(heights)) == ((adata[:, gene].X.toarray() == 0).sum(), adata.n_obs)
    for drawn, model in zip(ax.lines, ("poisson", "nb", "zip", "zinb"), strict=True):
        assert drawn.get_ydata().sum() == pytest.approx(adata.n_obs)
        assert drawn.get_ydata()[0] / adata.n_obs == pytest.approx(fit[f"zero_fraction_{model}"], abs=2e-3)


def test_fit_in_a_group_and_after_cells_are_dropped(adata):
    bars = vd.pl.count_fit(adata, "gene001", group="D1", show=False).containers[0]
    assert sum(bar.get_height() for bar in bars) == (adata.obs["domain"] == "D1").sum()
    with pytest.raises(ValueError, match="no longer the cells"):
        vd.pl.count_fit(adata[:300], "gene001")
