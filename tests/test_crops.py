import cv2
import numpy as np
import pytest
import shapely
from msgspec.structs import replace
from PIL import Image

from lib import crops
from lib.annotations.shapes import Annotation, Labels
from lib.boxes import iou
from lib.errors import InputError
from lib.slides import Slide

DISC = shapely.Point(400, 300).buffer(45)


@pytest.fixture
def sampler_for(tmp_path, study, monkeypatch):
    """Tissue with one green disc, sampled in its own colours so that the disc can be told."""
    for name in ("recolour", "rescan", "damage"):
        monkeypatch.setattr(crops, name, lambda rgb, *_: rgb)
    rgb = cv2.circle(np.full((700, 800, 3), (200, 100, 200), np.uint8), (400, 300), 45, (0, 200, 0), -1)
    Image.fromarray(rgb).save(tmp_path / "a.png")

    def make(*annotations, **training):
        with Slide(tmp_path / "a.png", 2.0) as slide:
            source = crops.CropSource(slide, Labels.of(annotations, study.classes), study.mpp, tmp_path)
        return crops.CropSampler([source], replace(study, training=replace(study.training, **training)))

    return make


def is_green(crop):
    return crop.rgb[..., 1].astype(int) - crop.rgb[..., 0] > 30


@pytest.mark.parametrize("label", [DISC, DISC.envelope], ids=["outline", "box"])
def test_boxes_follow_the_pixels_through_every_turn_and_cut(sampler_for, label):
    sampler = sampler_for(Annotation("glomerulus", label))
    with_object = [crop for _ in range(8) for crop in sampler.batch() if len(crop.boxes)]
    assert len(with_object) > 40
    for crop in with_object:
        x, y, width, height = cv2.boundingRect(is_green(crop).astype(np.uint8))
        assert iou(crop.boxes.xyxy, np.array([[x, y, x + width, y + height]])) > 0.85


def test_an_object_is_a_target_or_ignored_but_never_background(sampler_for):
    elsewhere = Annotation("glomerulus", shapely.Point(300, 300).buffer(20))
    sampler = sampler_for(elsewhere, Annotation("glomerulus", DISC), Annotation("Ignore*", DISC.buffer(12)))
    drawn = [crop for _ in range(8) for crop in sampler.batch()]
    assert sum(is_green(crop).any() for crop in drawn) > 10
    for crop in drawn:
        assert len(crop.boxes) <= 1
        assert crop.is_ignored[is_green(crop)[2::4, 2::4]].all()


def test_mistakes_are_visited_again(sampler_for):
    sampler = sampler_for(Annotation("glomerulus", DISC))
    crop = sampler.batch()[0]
    corner_px = cv2.invertAffineTransform(crop.to_l0) @ (-5000, -5000, 1)
    sampler.note_mistakes([crop] * 60, np.full(60, 0.7), np.tile(corner_px, (60, 1)))
    share = np.mean([crop.to_l0[0, 2] < -4000 for _ in range(20) for crop in sampler.batch()])
    assert share == pytest.approx(0.2, abs=0.07)


def test_slides_without_objects_cannot_be_learnt_from(sampler_for):
    with pytest.raises(InputError, match="no box or outline of glomerulus"):
        sampler_for()


def test_grid_tiles_overlap_by_half_and_half_of_them_have_a_box_in_their_interior(sampler_for, study):
    sampler = sampler_for(Annotation("glomerulus", DISC), sampling="grid")
    tiles, side = [crop for _ in range(20) for crop in sampler.batch()], sampler.side_px
    centres_px = np.array([crop.to_l0 @ (side / 2, side / 2, 1) for crop in tiles]) * 2.0 / study.mpp
    assert centres_px / (side / 2) == pytest.approx(np.round(centres_px / (side / 2)))
    has_box = [np.all(np.abs(crop.boxes.centres - side / 2) <= side / 4, axis=1).any() for crop in tiles]
    assert np.mean(has_box) == pytest.approx(0.5, abs=0.08)


def test_around_a_point_is_neither_target_nor_background(sampler_for):
    sampler = sampler_for(
        Annotation("glomerulus", DISC.centroid), Annotation("glomerulus", shapely.box(250, 250, 300, 300))
    )
    drawn = [crop for _ in range(8) for crop in sampler.batch() if is_green(crop).any()]
    assert drawn
    assert all(crop.is_ignored[is_green(crop)[2::4, 2::4]].all() for crop in drawn)


def test_centred_windows_have_their_object_in_the_middle_and_ignore_those_that_they_cut(sampler_for):
    cut = shapely.Point(400 + 95, 300).buffer(30)  # each disc is mostly, but not wholly, inside the other's window
    sampler = sampler_for(Annotation("glomerulus", DISC), Annotation("glomerulus", cut), sampling="centred")
    windows = [crop for _ in range(3) for crop in sampler.batch()]
    for crop in windows:
        assert crop.boxes.centres.tolist() == [pytest.approx([sampler.side_px / 2] * 2)]
        assert crop.is_ignored.any()
    assert len({tuple(np.sign(crop.to_l0.diagonal())) for crop in windows}) == 4
    assert sampler.epoch_size == 2
