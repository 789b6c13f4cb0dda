"""The loaders, on made-up files from a local server, and on the real files where those are present."""

import gzip
import hashlib
import stat
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock
from zipfile import ZipFile

import h5py
import numpy as np
import pandas as pd
import pooch
import pytest
import requests

import variode as vd
from variode.datasets import _download, _real


@pytest.fixture(autouse=True)
def served(tmp_path, monkeypatch):
    """The folder that a local server offers in place of the repositories, so that no test reaches the network."""
    root = tmp_path / "served"
    root.mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=root)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(_download, "HOST", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("VARIODE_DATA", str(tmp_path / "cache"))
        yield root
        server.shutdown()


@pytest.fixture(autouse=True)
def no_waits(monkeypatch):
    monkeypatch.setattr(pooch.core, "time", SimpleNamespace(sleep=lambda seconds: None))


@pytest.fixture
def publish(served, tmp_path, monkeypatch):
    """Put a file on the server, given a function that writes it, and list its checksum."""
    checksums = tmp_path / "checksums.txt"
    monkeypatch.setattr(_download, "CHECKSUMS", checksums)

    def put(address, write):
        path = served / address
        path.parent.mkdir(parents=True, exist_ok=True)
        write(path)
        with checksums.open("a") as file:
            file.write(f"{path.name} {hashlib.sha256(path.read_bytes()).hexdigest()}\n")
        return path

    return put


def text(content):
    return lambda path: path.write_bytes(gzip.compress(content.encode()) if path.suffix == ".gz" else content.encode())


def hdf5(arrays):
    def write(path):
        with h5py.File(path, "w") as file:
            file.update({name: np.array(values) for name, values in arrays.items()})

    return write


def test_a_file_is_downloaded_once_into_the_folder_named_at_the_time(publish, tmp_path, monkeypatch):
    source = publish("owner/repository/commit/a.txt", text("counts"))
    monkeypatch.setenv("VARIODE_DATA", str(tmp_path / "elsewhere"))
    assert _download.fetch("owner/repository/commit/a.txt") == tmp_path / "elsewhere" / "a.txt"
    source.unlink()
    assert _download.fetch("owner/repository/commit/a.txt").read_text() == "counts"


def test_a_damaged_copy_is_replaced_and_a_changed_source_refused(publish):
    source = publish("o/r/c/a.txt", text("counts"))
    _download.fetch("o/r/c/a.txt").write_text("cou")
    copy = _download.fetch("o/r/c/a.txt")
    assert copy.read_text() == "counts"
    copy.unlink()
    source.write_text("other counts")
    with pytest.raises(ValueError, match="does not match"):
        _download.fetch("o/r/c/a.txt")
    assert not copy.exists()


def test_a_download_that_fails_once_is_tried_again(publish, monkeypatch):
    publish("o/r/c/a.txt", text("counts"))
    failures, get = [requests.ConnectionError("reset")], requests.get

    def unreliable(*arguments, **options):
        if failures:
            raise failures.pop()
        return get(*arguments, **options)

    monkeypatch.setattr(requests, "get", unreliable)
    assert _download.fetch("o/r/c/a.txt").read_text() == "counts"
    assert not failures


def test_without_a_network_the_error_names_a_cure_that_works(publish, tmp_path, monkeypatch):
    source = publish("o/r/c/a.txt", text("counts"))
    monkeypatch.setattr(requests, "get", Mock(side_effect=requests.ConnectionError("no route")))
    with pytest.raises(OSError, match=r"o/r/c/a\.txt.*ConnectionError.*VARIODE_DATA"):
        _download.fetch("o/r/c/a.txt")
    assert list((tmp_path / "cache").iterdir()) == []
    monkeypatch.setenv("VARIODE_DATA", str(source.parent))
    assert _download.fetch("o/r/c/a.txt") == source


def test_a_folder_that_cannot_be_written_is_named(publish, monkeypatch):
    source = publish("o/r/c/a.txt", text("counts"))
    monkeypatch.setenv("VARIODE_DATA", str(source / "below a file"))
    with pytest.raises(OSError, match=r"below a file.*VARIODE_DATA"):
        _download.fetch("o/r/c/a.txt")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no permission bits for other users")
def test_others_can_read_a_download_and_their_files_are_not_changed(publish):
    publish("o/r/c/a.txt", text("counts"))
    copy = _download.fetch("o/r/c/a.txt")
    assert stat.S_IMODE(copy.stat().st_mode) == 0o644
    copy.chmod(0o440)
    assert stat.S_IMODE(_download.fetch("o/r/c/a.txt").stat().st_mode) == 0o440


def test_a_file_without_a_listed_checksum_is_downloaded_once(served):
    source = served / "unlisted.txt"
    source.write_text("counts")
    _download.fetch("unlisted.txt")
    source.unlink()
    assert _download.fetch("unlisted.txt").read_text() == "counts"


def test_her2_matches_spots_by_place_and_joins_the_sections_genes(publish, monkeypatch):
    monkeypatch.setattr(_real, "_HER2_SECTIONS", ("A1", "G2"))
    labels = "x\ty\tlabel\n2.1\t0.9\tfat\nNA\tNA\tfat\n0.9\t1.1\tundetermined\n7\t7\tfat\n"
    for name, gene in {"A1": "B", "G2": "A"}.items():
        publish(f"{_real._HER2}/data/ST-cnts/{name}.tsv.gz", text(f"\tZ\t{gene}\n1x1\t1\t2\n2x1\t3\t4\n"))
        publish(f"{_real._HER2}/data/ST-pat/lbl/{name}_labeled_coordinates.tsv", text(labels))

    def proportions(path):
        with ZipFile(path, "w") as archive:
            for name in ("A1", "G2"):
                archive.writestr(f"major/{name}-proportion.tsv", "\tT\tB\n1x1\t0.25\t0.75\n2x1\t1\t0\n")

    publish(f"{_real._HER2}/res/ST-deconv/props/major.zip", proportions)
    adata = vd.datasets.her2()
    assert list(adata.obs_names) == ["A1_2x1", "A1_1x1", "G2_2x1", "G2_1x1"]
    assert adata.to_df().to_dict("list") == {"Z": [3, 1, 3, 1], "B": [4, 2, 0, 0], "A": [0, 0, 4, 2]}
    assert list(adata.obs["pathology"].isna()) == [False, True, False, True]
    assert list(adata.obsm["proportions"]["T"]) == [1, 0.25, 1, 0.25]


def test_liver_names_the_zones_and_lists_only_significant_markers(publish, monkeypatch):
    monkeypatch.setattr(_real, "_LIVER_SECTIONS", ("CN16_D2", "CN65_D1"))
    spots = "\tx\ty\tnew_x\tnew_y\tpixel_x\tpixel_y\tcluster\n"
    spots += "".join(
        f"{x}x4\t{x}\t4\t{x}.25\t3.5\t9\t9\t{cluster}\n" for x, cluster in {1: 1, 2: 2, 3: 5, 8: 0}.items()
    )
    for name, gene in {"CN16_D2": "Sds", "CN65_D1": "Alb"}.items():
        counts = f"\tGlul\t{gene}\tSilent\n3x4\t5.0\t6\t0\n1x4\t1.0\t2\t0\n2x4\t3.0\t4\t0\n7x7\t9.0\t9\t9\n"
        publish(f"{_real._LIVER_COUNTS}/ut_{name}_counts_genenames.tsv.gz", text(counts))
        publish(f"{_real._LIVER_CLUSTERS}/{name}.tsv", text(spots))
    markers = {"central": f"Glul,0,{np.log(4)},1,1,0\nAlb,0.5,0.1,1,1,1\n", "portal": "Sds,0,1,1,1,0\nHal,0,1,1,1,0\n"}
    for zone, folder in _real._LIVER_MARKERS.items():
        publish(f"{folder}/ST-{zone}-markers.csv", text(",p_val,avg_logFC,pct.1,pct.2,p_val_adj\n" + markers[zone]))
    adata = vd.datasets.liver()
    assert adata.X.dtype == np.int32
    assert adata.to_df().to_dict("list") == {
        "Alb": [0, 0, 0, 2, 4, 6],
        "Glul": [1, 3, 5] * 2,
        "Sds": [2, 4, 6, 0, 0, 0],
    }
    assert adata.obs.loc["CN65_D1_3x4"].tolist() == ["CN65_D1", "CN65", "5", "other"]
    assert list(adata.obs["zone"][:2]) == ["portal", "central"]
    assert adata.obsm["spatial"][1].tolist() == [2.25, 3.5]
    assert adata.var["marker_of"].dropna().to_dict() == {"Glul": "central", "Sds": "portal"}
    assert adata.var.loc["Glul", "marker_log2fc"] == pytest.approx(2)


def test_melanoma_takes_positions_from_the_spots_names(publish):
    publish(f"{_real._MELANOMA}/melanoma.tsv.gz", text("\tPMEL\tSilent\tPMEL\n2x9\t1\t0\t2\n3x10\t0\t0\t4\n"))
    adata = vd.datasets.melanoma()
    assert adata.to_df().to_dict("list") == {"PMEL": [1, 0], "PMEL.1": [2, 4]}
    assert adata.obsm["spatial"].tolist() == [[2, 9], [3, 10]]


def test_osmfish_gives_excluded_cells_no_labels(publish):
    cells = {"CellID": [b"7", b"9"], "ClusterName": [b"Astro", b"Excluded"], "Region": [b"L4", b"Excluded"]}
    cells |= {"Valid": [1, 0], "X": [1.0, 2.0], "Y": [3.0, 4.0]}
    loom = {"matrix": [[5, 6]], "row_attrs/Gene": [b"Gfap"]} | {f"col_attrs/{k}": v for k, v in cells.items()}
    publish(f"{_real._OSMFISH}/osmFISH_SScortex_mouse_all_cells.loom", hdf5(loom))
    adata = vd.datasets.osmfish()
    assert adata.to_df()["Gfap"].to_dict() == {"cell_7": 5, "cell_9": 6}
    assert list(adata.obs["cell_type"].cat.categories) == ["Astro"]
    assert adata.obsm["spatial"].tolist() == [[1, 3], [2, 4]]


def test_tnbc_drops_empty_genes_and_puts_x_first(publish):
    matrix = {"data": [4, 5], "indices": [0, 2], "indptr": [0, 1, 2], "shape": [3, 2], "barcodes": [b"AA", b"CC"]}
    matrix |= {"features/name": [b"G", b"H", b"G"], "features/id": [b"E1", b"E2", b"E3"]}
    name = "GSM6433617_396A"
    publish(f"{_real._TNBC}/{name}_filtered_feature_bc_matrix.h5", hdf5({f"matrix/{k}": v for k, v in matrix.items()}))
    publish(f"{_real._TNBC}/spatial/{name}_tissue_positions_list.csv", text("CC,1,0,1,10,20\nAA,1,2,3,30,40\n"))
    adata = vd.datasets.tnbc()
    assert adata.to_df().to_dict("list") == {"G": [4, 0], "G-1": [0, 5]}
    assert adata.obsm["spatial"].tolist() == [[40, 30], [20, 10]]


@pytest.mark.parametrize(
    ("load", "name"),
    [("her2", "st_her2_8patients"), ("osmfish", "osmfish_cortex"), ("tnbc", "visium_tnbc_396A_allgenes")],
)
def test_the_real_files_give_what_an_independent_conversion_gave(load, name, shared_data, monkeypatch):
    monkeypatch.setenv("VARIODE_DATA", str(Path(shared_data("../sources/major.zip")).parent))
    adata, expected = getattr(vd.datasets, load)(), shared_data(name)
    assert adata.shape == expected.shape
    assert adata.X.has_canonical_format
    adata = adata[expected.obs_names]
    assert adata.X.dtype == expected.X.dtype
    assert (adata.X != expected.X).nnz == 0
    pd.testing.assert_frame_equal(adata.obs, expected.obs)
    pd.testing.assert_frame_equal(adata.var, expected.var, check_column_type=False)
    np.testing.assert_allclose(adata.obsm["spatial"], expected.obsm["spatial"])


@pytest.mark.parametrize(
    ("load", "file", "shape", "total"),
    [("liver", "CN73_C1.tsv", (2452, 15_845), 18_656_982), ("melanoma", "melanoma.tsv.gz", (279, 15_666), 1_241_134)],
)
def test_the_files_without_checksums_hold_the_documented_counts(load, file, shape, total, public_data, monkeypatch):
    if not (public_data / file).exists():
        pytest.skip(f"call vd.datasets.{load}() once, or set VARIODE_DATA")
    monkeypatch.setenv("VARIODE_DATA", str(public_data))
    adata = getattr(vd.datasets, load)()
    assert (adata.shape, adata.X.sum()) == (shape, total)
