import numpy as np
import pytest

from variode._tiles import are_mixed, partition, rough_partition


@pytest.fixture(params=["scattered", "grid", "volume"])
def xy(request):
    if request.param == "grid":
        return np.mgrid[:30, :30].reshape(2, -1).T.astype(float)
    return np.random.default_rng(0).random((900, 3 if request.param == "volume" else 2))


def test_tiles_share_the_weight_evenly(xy):
    weights = np.random.default_rng(1).lognormal(0, 0.3, len(xy))
    totals = np.bincount(partition(xy, weights, 24), weights)
    assert len(totals) == 24
    assert np.ptp(totals) < 0.15 * totals.mean()


def test_tiles_ignore_order_unit_and_origin(xy):
    order = np.random.default_rng(2).permutation(len(xy))
    weights = np.ones(len(xy))
    moved = partition(xy[order] * 0.37 - 1e4, weights * 0.1, 50)
    np.testing.assert_array_equal(moved, partition(xy, weights, 50)[order])


def test_coincident_cells_share_a_tile():
    xy = np.repeat(np.random.default_rng(3).random((5, 2)), 4, axis=0)
    tiles = partition(xy, np.ones(20), 20).reshape(5, 4)
    assert (tiles == tiles[:, :1]).all()
    assert len(np.unique(tiles)) == 5


def test_no_tile_holds_two_labels_and_every_label_has_one(xy):
    labels = np.random.default_rng(4).choice([0, 2, 3], len(xy), p=[0.745, 0.25, 0.005])
    tiles = partition(xy, np.ones(len(xy)), 40, labels)
    assert len(np.unique(tiles)) == len(np.unique(tiles * 4 + labels))
    np.testing.assert_allclose([len(np.unique(tiles[labels == label])) for label in (0, 2, 3)], [30, 10, 1], atol=1)


def test_cells_near_a_border_are_marked():
    xy = np.random.default_rng(5).random((20_000, 2))
    gap = np.linalg.norm(xy, axis=1) - 0.7
    is_near = are_mixed(rough_partition(xy, np.ones(len(xy)), 256), (gap > 0) * 1)
    assert is_near[np.abs(gap) < 0.003].mean() > 0.9
    assert not is_near[np.abs(gap) > 0.12].any()
