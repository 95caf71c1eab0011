import cv2
import numpy as np
import pytest
from conftest import by_iou
from PIL import Image

from lib.boxes import Boxes, iou
from lib.detection import detect_slide, second_look
from lib.metrics import match_boxes
from lib.slides import Slide
from lib.tissue import TISSUE_MPP, tissue_mask


def detect(slide, *args):
    overview = slide.overview(TISSUE_MPP)
    return detect_slide(slide, overview, tissue_mask(overview, TISSUE_MPP), *args)


def find_dark_blobs(rgb, score):
    x, y, width, height, _ = cv2.connectedComponentsWithStats((rgb[..., 0] < 110).astype(np.uint8))[2][1:].T
    return Boxes.of(np.column_stack([x, y, x + width, y + height]), 0, score)


@pytest.mark.parametrize("score", [0.99, 0.5], ids=["sure", "doubtful"])
@pytest.mark.parametrize("shift_px", [0, 37, 333])
def test_hundreds_of_objects_are_each_found_once_in_level_0_pixels(tmp_path, study, shift_px, score):
    rgb = np.full((1900, 2300, 3), (200, 120, 190), np.uint8)
    corners = np.indices((23, 19)).reshape(2, -1).T * 100 + 10
    truth = Boxes.of(np.hstack([corners, corners + np.array([70, 50])]))
    for x0, y0, x1, y1 in truth.xyxy.astype(int):
        rgb[y0:y1, x0:x1] = (20, 0, 90)
    Image.fromarray(rgb).save(tmp_path / "a.png", compress_level=0)
    with Slide(tmp_path / "a.png", 2.3) as slide:
        found = detect(slide, lambda rgb: find_dark_blobs(rgb, score), study, shift_px)
    assert sorted(match_boxes(found, truth, by_iou(0.85))) == list(range(23 * 19))


def test_the_network_never_sees_blank_glass(tmp_path, study):
    Image.new("RGB", (900, 900), (235, 235, 235)).save(tmp_path / "a.png")
    with Slide(tmp_path / "a.png", 2.0) as slide:
        assert len(detect(slide, lambda _: pytest.fail("ran on glass"), study)) == 0


def test_a_second_look_sees_eight_different_views_and_maps_them_all_back():
    view = np.full((96, 96, 3), 255, np.uint8)
    view[10:40, 20:85] = 0
    seen = set()

    def predict(rgb):
        seen.add(rgb.tobytes())
        return find_dark_blobs(rgb, 0.6)

    box = second_look(view, Boxes.of([22, 12, 80, 44], 0, 0.3), predict, 8)
    assert len(seen) == 8
    assert (box.xyxy[0], box.scores[0]) == (pytest.approx([20, 10, 85, 40]), pytest.approx(0.6))


def test_a_box_that_a_second_look_cannot_find_scores_zero():
    box = second_look(np.zeros((32, 32, 3), np.uint8), Boxes.of([1, 1, 9, 9], 0, 0.7), lambda _: Boxes.of([]), 4)
    assert box.scores.tolist() == [0]


def test_an_object_too_large_for_the_network_comes_out_whole_and_once(tmp_path, liver_study):
    rgb = np.full((1500, 1800, 3), (200, 120, 190), np.uint8)
    truth = Boxes.of([[900, 700, 1600, 1200], [200, 200, 230, 230], [300, 800, 500, 1000]])
    for x0, y0, x1, y1 in truth.xyxy.astype(int):
        rgb[y0:y1, x0:x1] = (20, 0, 90)
    Image.fromarray(rgb).save(tmp_path / "a.png", compress_level=0)

    def short_sighted(rgb):
        """It breaks what is wider than 128 px into squares."""
        tiles = [(x, y) for x in range(0, rgb.shape[1], 128) for y in range(0, len(rgb), 128)]
        parts = Boxes.join(
            (found := find_dark_blobs(rgb[y : y + 128, x : x + 128], 0.95)).at(found.xyxy + np.array([x, y, x, y]))
            for x, y in tiles
        )
        wholes = find_dark_blobs(rgb, 0.95)
        is_small = wholes.sizes.max(axis=1) <= 128
        return Boxes.join([wholes[is_small], parts[~iou(parts.xyxy, wholes.xyxy[is_small]).any(axis=1)]])

    with Slide(tmp_path / "a.png", 2.0) as slide:
        assert sorted(match_boxes(detect(slide, short_sighted, liver_study), truth, by_iou(0.8))) == [0, 1, 2]
