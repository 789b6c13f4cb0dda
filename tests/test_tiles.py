import numpy as np
import pytest

from variode._tiles import partition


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
