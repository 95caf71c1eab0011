import numpy as np
import pytest
import shapely

from lib.rasters import bands_of, outlines_of, rasterise


@pytest.mark.parametrize("seed", range(5))
def test_a_pixel_is_filled_if_its_centre_is_inside(seed):
    rng = np.random.default_rng(seed)
    rings = [shapely.Point(xy).buffer(17) - shapely.Point(xy).buffer(6) for xy in rng.uniform(-5, 75, (6, 2))]
    ys, xs = np.indices((50, 70)) + 0.5
    assert np.array_equal(rasterise(np.array(rings), (70, 50)), shapely.contains_xy(shapely.union_all(rings), xs, ys))


def test_points_and_nothing_fill_nothing():
    assert not rasterise(np.array([shapely.Point(2, 2), shapely.Polygon()]), (5, 5)).any()
    assert len(outlines_of(np.zeros((4, 4), bool))) == 0


@pytest.mark.parametrize("seed", range(5))
def test_outlines_are_valid_and_give_the_mask_back_with_its_holes_bridges_and_corners(seed):
    mask = np.random.default_rng(seed).random((40, 30)) < 0.6
    outlines = outlines_of(mask, tolerance_px=0)
    assert shapely.multipolygons(outlines).is_valid
    assert np.array_equal(rasterise(outlines, (30, 40)), mask)


def test_bands_lie_between_their_levels():
    radii = np.hypot(*(np.indices((100, 100)) - 49.5))
    (disc,), (ring,) = bands_of(radii, np.array([0, 20, 40]), 0.05)
    assert (disc.area, ring.area) == pytest.approx((np.pi * 400, np.pi * 1200), rel=0.01)
    assert disc.centroid.coords[0] == pytest.approx((50, 50), abs=0.05)
