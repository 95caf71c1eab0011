import cv2
import numpy as np
import pytest
import shapely
from msgspec.structs import replace

from lib import rasters
from lib.annotations.shapes import Annotation, Labels
from lib.mask_metrics import balanced_choice, border_distances, mask_rates, pixel_counts
from lib.patches import PatchSampler, PatchSource
from lib.phantoms.drawing import smooth_noise, write_pyramid
from lib.pyramids import mask_from, opened_mask, write_label_pyramid
from lib.segmentation import mean_of_views, segment_slide
from lib.slides import Slide
from lib.study import MaskTiling, load_study
from lib.tissue import TISSUE_MPP, tissue_mask

PINK, PURPLE = (220, 130, 200), (120, 60, 170)


@pytest.fixture(scope="module")
def mask_study():
    return replace(load_study("epithelium"), mpp=2.0)


@pytest.fixture
def segment(tmp_path, mask_study):
    def segment(rgb, predict, tiling):
        write_pyramid(tmp_path / "a.tif", rgb, 2.0)
        with Slide(tmp_path / "a.tif") as slide:
            tissue = tissue_mask(slide.overview(TISSUE_MPP), TISSUE_MPP)
            blocks = segment_slide(slide, tissue, predict, replace(mask_study, tiling=tiling))
            return mask_from(((place, each > 0.5) for place, each in blocks), slide.size_l0)[:] > 0

    return segment


def is_purple(rgb):
    return (rgb[..., 0] < 170).astype(np.float32)


@pytest.mark.parametrize("tiling", [MaskTiling(700, 100, 1), MaskTiling(1024, 768, 3)], ids=["ours", "paper's"])
def test_every_tissue_pixel_is_predicted_in_its_place_up_to_an_odd_edge(segment, tiling):
    truth = smooth_noise((613, 1031), 40, np.random.default_rng(0)) > 0
    truth[:300, :500] = False
    rgb = np.where(truth[..., None], PURPLE, PINK).astype(np.uint8)
    rgb[:300, :500] = 240
    assert np.array_equal(segment(rgb, is_purple, tiling), truth)


def test_mistakes_at_the_edges_of_windows_leave_no_seams(segment):
    def wrong_at_the_edge(rgb):
        return np.pad(np.full(np.subtract(rgb.shape[:2], 16), 0.8, np.float32), 8)

    assert segment(np.full((900, 900, 3), PINK, np.uint8), wrong_at_the_edge, MaskTiling(600, 160, 1))[8:-8, 8:-8].all()


def test_eight_different_views_are_all_turned_back():
    rgb, seen = np.random.default_rng(0).integers(0, 256, (50, 70, 3), np.uint8), set()
    found = mean_of_views(rgb, lambda view: seen.add(view.tobytes()) or is_purple(view), 8)
    assert len(seen) == 8
    assert np.array_equal(found, is_purple(rgb))


@pytest.mark.parametrize("seed", range(3))
def test_tracing_in_tiles_gives_the_pieces_and_holes_of_the_whole(monkeypatch, seed):
    monkeypatch.setattr(rasters, "TRACE_PX", 64)
    mask = smooth_noise((300, 260), 12, np.random.default_rng(seed)) > -0.2
    whole, tiled = rasters.outlines_of(mask, 0), np.array([*rasters.traced(mask, 0)])
    assert shapely.is_valid(tiled).all()
    assert sorted(shapely.get_num_interior_rings(tiled)) == sorted(shapely.get_num_interior_rings(whole))
    assert np.array_equal(rasters.rasterise(tiled, (260, 300)), mask)


def test_pixels_count_only_where_labelled_and_glass_is_no_true_negative(tmp_path):
    mask = np.zeros((100, 100), np.uint8)
    mask[:40, 10:50] = 255
    write_label_pyramid(tmp_path / "m.ome.tif", mask, 4.0)
    tissue = np.ones((25, 25), bool)
    tissue[:, 20:] = False
    boxes = {"a": (0, 0, 80, 80), "Ignore*": (0, 0, 200, 20)}
    labels = Labels.of([Annotation(name, shapely.box(*box)) for name, box in boxes.items()], ["a"])
    with opened_mask(tmp_path / "m.ome.tif") as (stored, mpp):
        counts = pixel_counts(stored, mpp, labels, tissue, 2.0)
    assert counts.tolist() == [900, 300, 300, 80 * 90 - 1500]
    assert mask_rates(counts) == pytest.approx([0.75, 0.95, 0.75])


def test_border_distances_are_to_outer_edges_and_to_holes():
    ring = shapely.box(0, 0, 100, 100) - shapely.box(40, 40, 60, 60)
    assert border_distances(np.array([[-3, 50], [5, 50], [42, 50]]), np.array([ring])).tolist() == [3, 5, 2]


@pytest.mark.parametrize("augmentation", ["all", "paper"])
def test_masks_follow_the_pixels_and_patches_lie_on_tissue(tmp_path, mask_study, monkeypatch, augmentation):
    for name in ("recolour", "rescan", "jitter_colours"):
        monkeypatch.setattr(f"lib.patches.{name}", lambda rgb, *_: rgb)
    rgb = np.full((400, 1500, 3), 240, np.uint8)
    rgb[:, :400] = PINK
    cv2.circle(cv2.circle(rgb, (120, 200), 70, PURPLE, -1), (300, 200), 40, PURPLE, -1)
    write_pyramid(tmp_path / "a.tif", rgb, 2.0)
    shapes = {"epithelium": shapely.Point(120.5, 200.5).buffer(70.5), "Ignore*": shapely.Point(300, 200).buffer(45)}
    with Slide(tmp_path / "a.tif") as slide:
        labels = Labels.of([Annotation(*each) for each in shapes.items()], ["epithelium"])
        source = PatchSource(slide, labels, 2.0, tmp_path)
    training = replace(mask_study.training, augmentation=augmentation, batch_size=40)
    images, targets, weights = PatchSampler([source], replace(mask_study, training=training)).batch()
    assert 0.05 < targets.mean() < 0.3
    assert np.mean(np.abs(is_purple(images) - targets) * weights) < 0.003
    assert (images[..., 1] < 200).mean(axis=(1, 2)).min() > 0.05


def test_open_glass_is_never_epithelium_but_a_lumen_and_a_thin_strip_may_be(segment):
    rgb = np.full((500, 500, 3), 240, np.uint8)
    rgb[:, :250] = rgb[:, 290:296] = PINK
    rgb[100:160, 100:160] = 240
    mask = segment(rgb, lambda rgb: np.ones(rgb.shape[:2], np.float32), MaskTiling(2000, 200, 1))
    assert mask[130, [130, 280, 293]].tolist() == [True, False, True]


def test_the_threshold_balances_the_two_rates_as_far_as_dice_allows():
    rates = np.array([[0.97, 0.85, 0.94], [0.95, 0.9, 0.935], [0.92, 0.92, 0.92]])
    assert [balanced_choice(rates, slack) for slack in (0, 0.01, 0.05)] == [0, 1, 2]
