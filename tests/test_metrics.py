import numpy as np
import pytest
import shapely

from lib.annotations.shapes import Annotation, Labels
from lib.boxes import Boxes, iou
from lib.metrics import (
    Comparison,
    Matches,
    average_precision,
    best_threshold,
    bootstrap_intervals,
    match_boxes,
    precision_recall_f1,
)


def squares(*lefts):
    return [[left, 0, left + 30, 30] for left in lefts]


def test_iou_of_known_boxes():
    assert iou(np.array(squares(0)), np.array(squares(0, 10, 30)))[0].tolist() == [1, 0.5, 0]


def test_matching_is_one_to_one_by_score_from_the_limit_on():
    found = Boxes.of(squares(0, 1, 110, 211), scores=[0.6, 0.9, 0.5, 0.5])
    assert match_boxes(found, Boxes.of(squares(0, 100, 200)), 0.5).tolist() == [-1, 0, 1, -1]


def test_classes_do_not_match_each_other():
    assert match_boxes(Boxes.of(squares(0), 1), Boxes.of(squares(0), 0), 0.5).tolist() == [-1]


def test_what_was_not_labelled_is_neither_right_nor_wrong():
    annotations = [Annotation("a", shapely.box(*box)) for box in squares(0, 50, 100, 150, 500)]
    annotations += [
        Annotation("Ignore*", shapely.box(90, 0, 300, 30)),
        Annotation("Region*", shapely.box(0, 0, 400, 30)),
    ]
    found = Boxes.of(squares(0, 100, 250, 350, 600))
    assert Comparison.of(found, Labels.of(annotations, ["a"]), 0.5).matches().counts() == (1, 1, 1)


def test_rates():
    assert precision_recall_f1((6, 2, 4)) == pytest.approx([0.75, 0.6, 2 / 3])
    assert precision_recall_f1((0, 0, 3)) == pytest.approx([np.nan, 0, 0], nan_ok=True)


def test_average_precision_follows_the_envelope():
    matches = Matches(np.array([0.9, 0.8, 0.7, 0.6]), np.array([True, False, True, True]), 4)
    assert average_precision(matches) == pytest.approx((1 + 0.75 + 0.75) / 4)
    assert average_precision(Matches.pool([Matches(np.empty(0), np.empty(0, bool), 3)])) == 0


def test_the_threshold_falls_midway_between_hits_and_false_alarms():
    matches = Matches(np.array([0.95, 0.9, 0.3, 0.1]), np.array([True, True, False, False]), 2)
    assert best_threshold(matches) == pytest.approx((0.6, 1.0))


def test_one_object_does_not_drag_the_threshold():
    scores = np.r_[np.full(90, 0.9), 0.12, np.full(60, 0.1)]
    threshold, f1 = best_threshold(Matches(scores, scores > 0.1, 100))
    assert (threshold, f1) == pytest.approx((0.5, 182 / 191))


def test_intervals_span_the_cases_and_need_two():
    assert bootstrap_intervals(np.array([[9, 1, 1], [5, 5, 5]]))[2] == pytest.approx([0.5, 0.9])
    assert np.isnan(bootstrap_intervals(np.array([[9, 1, 1]]))).all()
