import cv2
import numpy as np
import pytest
import shapely

from lib.affine import apply_affine, scaling
from lib.phantoms.drawing import known_warp, smooth_noise, warped, write_pyramid
from lib.registration.transform import Transform, grid_nodes, read_through
from lib.slides import Slide


@pytest.mark.parametrize("seed", range(8))
def test_even_a_wild_deformation_never_folds_and_maps_back(seed):
    rng = np.random.default_rng(seed)
    transform, _ = known_warp((9e4, 6e4), rng, 4000, rng.uniform(0, 7), rng.uniform(0.3, 3), seed % 2, bend_count=30)
    xy = rng.uniform(-1e4, 1e5, (5000, 2))
    assert transform.to_fixed(transform.to_moving(xy)) == pytest.approx(xy, abs=0.01)
    right, down = (transform.to_moving(xy + step) - transform.to_moving(xy) for step in np.eye(2))
    assert set(np.sign(right[:, 0] * down[:, 1] - right[:, 1] * down[:, 0])) == {-1 if seed % 2 else 1}


def test_it_is_saved_whole(tmp_path):
    transform, _ = known_warp((900, 600), np.random.default_rng(0), 10, 1.0)
    transform.save(tmp_path / "t.npz")
    xy = grid_nodes((9, 9), np.zeros(2), 99)
    assert np.array_equal(Transform.load(tmp_path / "t.npz").to_moving(xy), transform.to_moving(xy))


def test_new_frames_change_only_the_units():
    transform, _ = known_warp((900, 600), np.random.default_rng(0), 10, 1.0)
    fixed, moving, xy = scaling(7, (100, 50)), scaling(0.5, (-3, 9)), grid_nodes((9, 9), np.zeros(2), 99)
    expected = apply_affine(moving, transform.to_moving(xy))
    assert transform.reframed(fixed, moving).to_moving(apply_affine(fixed, xy)) == pytest.approx(expected)


def test_polygons_bend_and_keep_their_holes():
    transform, _ = known_warp((900, 600), np.random.default_rng(0), 20, 2.0, is_mirrored=True)
    shape = shapely.box(100, 100, 800, 500) - shapely.box(300, 200, 400, 300)
    mapped = transform.shape_to_moving(shape)
    assert len(mapped.interiors) == 1
    assert mapped.exterior.distance(shapely.Point(transform.to_moving(np.array([437.0, 100])))) < 0.2
    assert transform.shape_to_fixed(mapped).hausdorff_distance(shape) < 0.3


def test_image_regions_cross_in_both_directions(tmp_path):
    rng = np.random.default_rng(0)
    fixed_rgb = np.dstack([np.clip(128 + 50 * smooth_noise((900, 1200), 20, rng), 0, 255).astype(np.uint8)] * 3)
    transform, canvas = known_warp((1200, 900), rng, 10, 0.7, 1.5)
    moving_rgb = warped(fixed_rgb, transform, canvas)
    write_pyramid(tmp_path / "fixed.tif", fixed_rgb, 1.0)
    write_pyramid(tmp_path / "moving.tif", moving_rgb, 1.0)
    with Slide(tmp_path / "fixed.tif") as fixed, Slide(tmp_path / "moving.tif") as moving:
        as_fixed = read_through(moving, transform.to_moving, np.array([400, 300]), (150, 101), 2.0)
        as_moving = read_through(fixed, transform.to_fixed, np.array([1000, 900]), (301, 200), 1.0)
        assert cv2.absdiff(as_fixed, fixed.read((400, 300), (150, 101), 2.0)).mean() < 1
    assert cv2.absdiff(as_moving, moving_rgb[900:1100, 1000:1301]).mean() < 1
