import cv2
import numpy as np
import pytest
from PIL import Image

from lib.boxes import Boxes
from lib.detection import detect_slide, second_look
from lib.metrics import match_boxes
from lib.slides import Slide
from lib.tissue import TISSUE_MPP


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
        found = detect_slide(
            slide, slide.overview(TISSUE_MPP), lambda rgb: find_dark_blobs(rgb, score), study, shift_px
        )
    assert sorted(match_boxes(found, truth, 0.85)) == list(range(23 * 19))


def test_the_network_never_sees_blank_glass(tmp_path, study):
    Image.new("RGB", (900, 900), (235, 235, 235)).save(tmp_path / "a.png")
    with Slide(tmp_path / "a.png", 2.0) as slide:
        assert len(detect_slide(slide, slide.overview(TISSUE_MPP), lambda _: pytest.fail("ran on glass"), study)) == 0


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
