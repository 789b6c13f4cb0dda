"""Columns, masks, labels and covariates."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from variode._input.columns.covariates import read_covariates
from variode._input.columns.labels import as_labels, read_labels
from variode._input.table import obs_column, open_table, read_mask

EVERY_CELL = np.ones(300, dtype=bool)


def test_missing_column_names_the_argument_and_near_matches(adata):
    with pytest.raises(KeyError, match=r"groupby='Domains'.*Did you mean 'domain'"):
        obs_column(adata, "Domains", argument="groupby")


def test_wrong_objects(adata):
    with pytest.raises(TypeError, match="AnnData or a SpatialData, got DataFrame"):
        open_table(adata.obs, None)
    with pytest.raises(ValueError, match="table_key"):
        open_table(adata, "table")


def test_every_form_of_mask_agrees(adata):
    wanted = (adata.obs["domain"] == "D1").to_numpy()
    adata.obs["plain"], adata.obs["categories"] = wanted, pd.Categorical(wanted)
    adata.obs["gaps"] = pd.array([True if keep else None for keep in wanted], dtype="boolean")
    for mask in (wanted, list(wanted), "plain", "categories", "gaps", adata.obs["plain"].iloc[::-1]):
        np.testing.assert_array_equal(read_mask(adata, mask, axis="obs"), wanted)


@pytest.mark.parametrize(
    ("mask", "message"),
    [(np.ones(3, bool), "one value per row"), (np.arange(60), "must be boolean"), (np.zeros(60, bool), "nothing")],
)
def test_bad_mask(adata, mask, message):
    with pytest.raises((TypeError, ValueError), match=f"mask_var.*{message}"):
        read_mask(adata, mask, axis="var")


@pytest.mark.parametrize(
    "values",
    [
        [2, 1, None, 2],
        [2.0, 1.0, np.nan, 2.0],
        ["2", "1", " ", "2"],
        ["2", 1, None, 2],
        pd.array([2, 1, None, 2], dtype="Int64"),
        pd.Categorical([2, 1, None, 2], categories=[0, 1, 2]),
    ],
)
def test_labels_of_any_type(values):
    labels = as_labels(pd.Series(values))
    assert labels.names == ("1", "2")
    assert labels.codes.tolist() == [1, 0, -1, 1]
    assert {labels.code(label, argument="reference") for label in (2, 2.0, "2", "2.0", np.int8(2))} == {1}


def test_labels_keep_their_order_and_spelling():
    names = ["L2/3", "01 stroma", "épithélium", "01", "1"]
    labels = as_labels(pd.Series(pd.Categorical(names[::-1], categories=names)))
    assert labels.names == tuple(names)
    assert (labels.code("01", argument="groups"), labels.code(1, argument="groups")) == (3, 4)
    with pytest.raises(ValueError, match=r"reference='L4'.*'L2/3', '01 stroma'"):
        labels.code("L4", argument="reference")


def test_column_without_labels(adata):
    adata.obs["empty"] = np.nan
    with pytest.raises(ValueError, match="groupby='empty' holds no labels"):
        read_labels(adata, "empty", argument="groupby")


def test_covariates_are_standardised_and_of_full_rank(adata):
    adata.obsm["shares"] = np.random.default_rng(0).dirichlet([1] * 4, 300).astype(np.float32)
    adata.obs["constant"], adata.obs["far"] = 0.1, 1e9 + adata.obs["distance"]
    used = np.arange(300) >= 20
    found = read_covariates(adata, ["constant", "shares", "domain", "far", "distance"], used=used)
    assert found.sources == ("shares",) * 3 + ("domain",) * 2 + ("far",)
    np.testing.assert_allclose(found.matrix[used].mean(axis=0), 0, atol=1e-5)
    np.testing.assert_allclose(found.matrix[used].std(axis=0), 1)
    assert np.linalg.matrix_rank(np.column_stack([found.matrix[used], np.ones(280)])) == 7
    assert not found.matrix[~used].any()


def test_covariate_containers_agree(adata):
    values = adata.obs[["distance"]]
    adata.obsm.update(frame=values, array=values.to_numpy(), sparse=sp.csr_matrix(values))
    adata.obs["objects"] = values["distance"].astype(object)
    expected = read_covariates(adata, "distance", used=EVERY_CELL).matrix
    for key in ("frame", "array", "sparse", "objects"):
        np.testing.assert_array_equal(read_covariates(adata, [key], used=EVERY_CELL).matrix, expected)


def test_missing_covariates_mark_their_cells(adata):
    adata.obs.loc["0", "distance"] = adata.obs.loc["1", "domain"] = np.nan
    found = read_covariates(adata, ["distance", "domain"], used=EVERY_CELL)
    assert np.flatnonzero(~found.complete).tolist() == [0, 1]
    assert np.isfinite(found.matrix).all()


@pytest.mark.parametrize(
    ("values", "message"),
    [(np.inf, "infinite"), (np.nan, "No cell has a value"), ([f"c{i}" for i in range(300)], "limit is 200")],
)
def test_bad_covariate(adata, values, message):
    adata.obs["bad"] = values
    with pytest.raises(ValueError, match=message):
        read_covariates(adata, "bad", used=EVERY_CELL)


def test_the_limit_on_covariates_is_on_their_total(adata):
    rng = np.random.default_rng(0)
    for name in "abcde":
        adata.obsm[name], adata.obsm[f"wide_{name}"] = rng.normal(size=(300, 30)), rng.normal(size=(300, 200))
    adata.obs["batch"], adata.obs["plate"] = (pd.Categorical(rng.permutation(300) % n) for n in (200, 100))
    assert read_covariates(adata, ["a", "b", "batch"], used=EVERY_CELL).matrix.shape[1] == 30 + 30 + 199
    for keys, n_columns in [([*"abc"], 90), ([f"wide_{name}" for name in "abcde"], 200), (["batch", "plate"], 99)]:
        with pytest.raises(ValueError, match=f"make {n_columns} columns.*limit is 64"):
            read_covariates(adata, keys, used=EVERY_CELL)
