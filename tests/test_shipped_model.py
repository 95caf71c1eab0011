import numpy as np
import pytest
from benchmarks.grid_invariance import CARD, MODEL, detect, detect_padded
from conftest import by_iou, real_data
from PIL import Image

from lib.annotations.geojson import read_geojson
from lib.annotations.shapes import Labels
from lib.metrics import Comparison, match_boxes, precision_recall_f1


def test_it_is_small_and_its_card_is_filled_in():
    assert len(MODEL) <= 5_000_000
    assert "HuBMAP" in CARD.credit
    assert CARD.limits


def test_it_finds_the_glomeruli_of_a_phantom_though_it_never_saw_one(tmp_path, kidney):
    Image.fromarray(kidney[0]).save(tmp_path / "a.png")
    truth = Labels.of(kidney[1], CARD.study.classes).boxes_l0
    assert np.mean(match_boxes(truth, detect(tmp_path / "a.png", 2.0), by_iou(0.5)) >= 0) >= 0.8


@pytest.fixture(scope="module")
def real_slide():
    path = real_data("kidney/095bf7a1f.jpg")
    return path, detect(path, 2.0)


def test_it_fits_a_slide_that_it_was_trained_on(real_slide):
    path, found = real_slide
    labels = Labels.of(read_geojson(path.with_suffix(".geojson")), CARD.study.classes)
    assert precision_recall_f1(Comparison.of(found, labels, by_iou(0.5)).matches().counts())[2] > 0.93


@pytest.mark.parametrize("shift_px", [7, 331])
def test_shifting_the_grid_keeps_the_count(real_slide, shift_px):
    path, found = real_slide
    assert len(detect(path, 2.0, shift_px)) == pytest.approx(len(found), rel=0.01)


def test_padding_keeps_the_count(real_slide):
    path, found = real_slide
    assert len(detect_padded(path, 2.0, 777, 333)) == pytest.approx(len(found), rel=0.01)
