"""Every container gives the numerics the same blocks."""

import hashlib
import os
import subprocess
import sys
import threading
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anndata as ad
import numpy as np
import pytest
import scipy.sparse as sp

from variode._input.counts import expression as expression_module
from variode._input.counts.expression import read_expression
from variode._matrix import blocks, grid, in_memory, jobs, slabs
from variode._parallel import Workers, stoppable

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

rng = np.random.default_rng(0)
COUNTS = rng.poisson(rng.lognormal(0, 1, 70), (300, 70))
COUNTS[5], COUNTS[:, 7], COUNTS[9, 9] = 0, 0, 70_000
MASK = rng.random(70) < 0.7
MASK[20:45] = False
WEIGHTS = rng.random((300, 3))


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """Make this small matrix need many blocks, slabs and passes."""
    for module in (expression_module, grid, in_memory, jobs, slabs):
        for name, value in {"SMALL_BLOCK": 500, "LARGE_BLOCK": 2000, "SUMMARY_BYTES": 1000}.items():
            if hasattr(module, name):
                monkeypatch.setattr(module, name, value)


def check_block(block):
    assert type(block) is sp.csr_array
    assert (block.data.dtype, block.indices.dtype, block.indptr.dtype) == (np.float64, np.int32, np.int32)
    assert all(a.flags.c_contiguous and a.flags.writeable for a in (block.data, block.indices, block.indptr))
    assert block.data.all()
    assert sp.csr_array((block.data, block.indices, block.indptr), block.shape).has_canonical_format
    assert block.shape[1] <= 8


def summarise(block, cells):
    check_block(block)
    return WEIGHTS[cells].T @ block, sp.csr_array(np.ones((1, block.shape[0]))) @ block.power(2)


def finish(sums, genes):
    return {"weighted": sums[0], "squares": sums[1].toarray()[0], "gene": np.arange(genes.start, genes.stop)}


def densify(block, genes):
    check_block(block)
    return {"values": block.toarray(), "gene": np.arange(genes.start, genes.stop)}


def read(adata, n_jobs=2, mask_var=MASK):
    options = {"layer": None, "library_size": None, "mask_obs": None, "need_counts": True}
    return read_expression(adata, mask_var=mask_var, workers=Workers(n_jobs), **options)


def sums_of(expression, summarise=summarise, bytes_per_gene=32):
    return expression.reduce_panels(summarise, finish, bytes_per_gene=bytes_per_gene, panel=8, description="")


def check_answers(adata):
    expression, tested = read(adata), COUNTS[:, MASK]
    np.testing.assert_array_equal(expression.depth, COUNTS.sum(axis=1))
    np.testing.assert_array_equal(expression.gene_totals, COUNTS.sum(axis=0))
    kinds, weights = np.arange(len(COUNTS)) % 3 - 1, np.arange(2.0 * COUNTS.shape[1]).reshape(2, -1)
    found = expression.matrix.row_sums(weights, kinds)
    np.testing.assert_array_equal(found, (COUNTS * weights[kinds]).sum(axis=1) * (kinds >= 0))
    found = expression.group_sums(kinds, scale=np.full(len(kinds), 0.5))
    np.testing.assert_array_equal(found, [tested[kinds == kind].sum(axis=0) / 2 for kind in (0, 1)])
    sums, fits = sums_of(expression), expression.map_panels(densify, panel=8, description="")
    np.testing.assert_allclose(sums["weighted"], WEIGHTS.T @ tested, rtol=1e-12)
    np.testing.assert_array_equal(sums["squares"], np.square(tested).sum(axis=0))
    np.testing.assert_array_equal(fits["values"], tested)
    np.testing.assert_array_equal([sums["gene"], fits["gene"]], [np.arange(MASK.sum())] * 2)


def untidy(values):
    """CSR with every value split in two, in descending order, and zeros stored."""
    halves = np.hstack([values // 2, values - values // 2])[:, ::-1]
    indices = np.tile(np.arange(70)[::-1], 600)
    return sp.csr_matrix((halves.ravel(), indices, np.arange(301) * 140), values.shape)


def wide_indices(values):
    matrix = sp.csr_array(values.astype(np.float32))
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


def read_only(values):
    values = values.astype(float)
    values.flags.writeable = False
    return values


def logged(values):
    return np.log1p(values * 1e4 / np.maximum(values.sum(axis=1, keepdims=True), 1)).astype(np.float32)


FORMATS = {"dense": np.asarray, "csr": sp.csr_matrix, "csc": sp.csc_matrix}
IN_MEMORY = [*FORMATS.values(), sp.csr_array, sp.csc_array, np.asfortranarray, untidy, wide_indices, read_only, logged]


@pytest.mark.parametrize("container", IN_MEMORY)
def test_in_memory(container):
    check_answers(ad.AnnData(container(COUNTS)))


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.uint64])
def test_number_types(dtype):
    values = np.minimum(COUNTS, 200).astype(dtype)
    for container in (values, sp.csr_matrix(values)):
        np.testing.assert_array_equal(read(ad.AnnData(container)).depth, values.sum(axis=1))


def test_input_is_left_as_it_was():
    adata = ad.AnnData(untidy(COUNTS))
    check_answers(adata)
    np.testing.assert_array_equal(adata.X.indices, untidy(COUNTS).indices)


@pytest.mark.parametrize("layout", FORMATS)
@pytest.mark.parametrize("values", [COUNTS, logged(COUNTS)], ids=["counts", "logged"])
def test_backed_file(layout, values, tmp_path):
    path = tmp_path / "counts.h5ad"
    ad.AnnData(FORMATS[layout](values)).write_h5ad(path)
    before = hashlib.sha256(path.read_bytes()).digest()
    check_answers(ad.read_h5ad(path, backed="r"))
    assert hashlib.sha256(path.read_bytes()).digest() == before


def test_backed_file_needs_no_dask(tmp_path):
    ad.AnnData(sp.csr_matrix(COUNTS)).write_h5ad(tmp_path / "counts.h5ad")
    script = """
import sys
sys.modules["dask"] = None
import anndata, variode._input.counts.expression as e
x = e.read_expression(anndata.read_h5ad("counts.h5ad", backed="r"), layer=None, library_size=None, mask_obs=None,
                      mask_var=None, need_counts=True, workers=e.Workers())
print(int(x.map_panels(lambda block, genes: block.sum(axis=0), description="").sum()))
"""
    printed = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert int(printed.stdout) == COUNTS.sum()


@pytest.mark.parametrize("layout", FORMATS)
def test_lazy_zarr(layout, tmp_path):
    ad.AnnData(FORMATS[layout](COUNTS)).write_zarr(tmp_path / "counts.zarr")
    check_answers(ad.experimental.read_lazy(tmp_path / "counts.zarr"))


@pytest.mark.parametrize("layout", FORMATS)
@pytest.mark.parametrize("chunks", [(23, -1), (-1, 11), (70, 30), ((100, 0, 200), (0, 70))])
@pytest.mark.parametrize("values", [COUNTS, logged(COUNTS)], ids=["counts", "logged"])
def test_dask_array(layout, chunks, values):
    check_answers(ad.AnnData(da.from_array(values, chunks=chunks).map_blocks(FORMATS[layout])))


@pytest.mark.parametrize("container", [sp.csr_matrix, partial(da.from_array, chunks=(23, -1))])
def test_threads_change_no_digit(container):
    one, three = (sums_of(read(ad.AnnData(container(COUNTS)), n_jobs), bytes_per_gene=1) for n_jobs in (1, 3))
    np.testing.assert_array_equal(one["weighted"], three["weighted"])


@pytest.mark.parametrize("container", [sp.csr_array, untidy, lambda values: sp.csr_array(logged(values))])
def test_panels_of_a_sparse_matrix_are_cut_out_together(container, monkeypatch):
    monkeypatch.setattr(jobs, "SMALL_BLOCK", 10**6)
    for module in (jobs, in_memory):
        monkeypatch.setattr(module, "LARGE_BLOCK", 10**6)
    widths, deal = [], blocks._cut_several
    monkeypatch.setattr(blocks, "_cut_several", lambda *arguments: widths.append(len(arguments[2])) or deal(*arguments))
    expression = read(ad.AnnData(container(COUNTS)), n_jobs=1)
    sums = expression.reduce_panels(summarise, finish, bytes_per_gene=32, panel=3, description="")
    assert max(widths) > 2
    np.testing.assert_allclose(sums["weighted"], WEIGHTS.T @ COUNTS[:, MASK], rtol=1e-12)


def test_an_interrupt_ends_the_tasks_under_way():
    started, interrupted, ended, steps = threading.Event(), threading.Event(), threading.Event(), []

    def task(number):
        if number == 0:
            started.wait(60)
            raise KeyboardInterrupt
        try:
            for step in stoppable(range(100)):
                steps.append(step)
                started.set()
                interrupted.wait(60)
        finally:
            ended.set()

    with pytest.raises(KeyboardInterrupt):
        Workers(2).map(task, range(2))
    interrupted.set()
    assert ended.wait(60)
    assert steps == [0]


def test_each_chunk_is_read_once_per_pass():
    reads = []
    array = da.from_array(COUNTS, chunks=(30, -1)).map_blocks(lambda c: reads.append(1) or c, meta=COUNTS[:0])
    expression = read(ad.AnnData(array))
    assert len(reads) == 10
    sums_of(expression, bytes_per_gene=1)
    assert len(reads) == 20
    expression.map_panels(densify, panel=8, description="")
    assert len(reads) == 30


@pytest.fixture(scope="class")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        yield client


@dataclass
class Witness:
    """A summariser that notes where it is unpacked and called, and can kill the first worker to reach some cells."""

    folder: Path
    kill_at: int = len(COUNTS)

    def __setstate__(self, state):
        self.__dict__.update(state)
        with (self.folder / "arrivals").open("a") as file:
            print(os.getpid(), file=file)

    def __call__(self, block, cells):
        with (self.folder / "calls").open("a") as file:
            print(os.getpid(), file=file)
        if cells.start >= self.kill_at and distributed.get_worker():
            try:
                (self.folder / "killed").touch(exist_ok=False)
                os._exit(1)
            except FileExistsError:
                pass
        return summarise(block, cells)


class TestCluster:
    @pytest.mark.parametrize("layout", FORMATS)
    def test_backed_and_lazy(self, client, layout, tmp_path):
        adata = ad.AnnData(FORMATS[layout](COUNTS))
        adata.write_h5ad(tmp_path / "counts.h5ad")
        adata.write_zarr(tmp_path / "counts.zarr")
        check_answers(ad.read_h5ad(tmp_path / "counts.h5ad", backed="r"))
        check_answers(ad.experimental.read_lazy(tmp_path / "counts.zarr"))

    def test_file_open_for_writing(self, client, tmp_path):
        ad.AnnData(COUNTS).write_h5ad(tmp_path / "counts.h5ad")
        with pytest.raises(ValueError, match="backed='r'"):
            read(ad.read_h5ad(tmp_path / "counts.h5ad", backed="r+"))

    def test_job_travels_once_per_worker(self, client, tmp_path):
        sums_of(read(ad.AnnData(da.from_array(COUNTS, chunks=(10, -1)))), Witness(tmp_path), bytes_per_gene=1)
        calls, arrivals = ((tmp_path / name).read_text().split() for name in ("calls", "arrivals"))
        assert len(calls) > 50
        assert str(os.getpid()) not in calls
        assert all(arrivals.count(worker) == 1 for worker in calls)

    def test_killed_worker(self, client, tmp_path):
        expression = read(ad.AnnData(da.from_array(COUNTS, chunks=(10, -1))))
        sums = sums_of(expression, Witness(tmp_path, kill_at=150), bytes_per_gene=1)
        assert (tmp_path / "killed").exists()
        np.testing.assert_allclose(sums["weighted"], WEIGHTS.T @ COUNTS[:, MASK], rtol=1e-12)
