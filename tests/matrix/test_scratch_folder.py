import errno
import pickle
import tempfile

import anndata as ad
import pytest

import variode as vd


def no_space(*arguments):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("problem", ["full", "missing"])
def test_an_unusable_scratch_folder_is_named_and_left_clean(problem, tmp_path, monkeypatch):
    vd.datasets.tissue(100, 5).write_h5ad(tmp_path / "counts.h5ad")
    adata = ad.read_h5ad(tmp_path / "counts.h5ad", backed="r")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path if problem == "full" else tmp_path / "missing"))
    monkeypatch.setattr(pickle, "dump", no_space)
    with pytest.raises(OSError, match="TMPDIR"):
        vd.tl.split_counts(adata)
    assert not list(tmp_path.glob("variode-*"))
    assert not adata.layers.keys() - {None}
