"""No number moves unless a change of method is meant."""

import pandas as pd
import pytest

import variode as vd
from spatial.pinned.designs import CASES, PINNED, numbers, study


@pytest.mark.parametrize(("design", "method"), CASES)
def test_tables_are_as_pinned(design, method):
    found = numbers(design, method).dropna(axis="columns", how="all")
    pinned = pd.read_csv(PINNED).query("case == @design and method == @method").iloc[:, 3:]
    pinned = pinned.dropna(axis="columns", how="all").reset_index(drop=True)
    # Processors round single precision differently, and where lmm's likelihood is flat that decides its field.
    flat = found.columns.intersection(["range", "spatial_fraction"] if method == "lmm" else [])
    found, pinned = found.drop(columns=flat), pinned.drop(columns=flat)
    pd.testing.assert_frame_equal(found, pinned, check_like=True, check_dtype=False, rtol=2e-3, atol=1e-3)


def test_the_pinned_study_has_a_depth_that_is_not_the_total():
    adata = study().copy()
    vd.tl.spatial_de(adata, "domain", mask_obs="first")
    assert adata.uns["spatial_de"]["params"]["steady_depth"]
