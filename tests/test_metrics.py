import numpy as np
import pytest
import shapely
from conftest import by_iou

from lib.annotations.shapes import Annotation, Labels
from lib.boxes import Boxes, iou
from lib.metrics import (
    Comparison,
    Matches,
    average_precision,
    best_threshold,
    bootstrap_intervals,
    lenient_counts,
    match_boxes,
    precision_recall_f1,
    trusted_threshold,
)
from lib.study import Scoring

POINT_IN_BOX = Scoring(0.5, "point in box")


def squares(*lefts):
    return [[left, 0, left + 30, 30] for left in lefts]


def test_iou_of_known_boxes():
    assert iou(np.array(squares(0)), np.array(squares(0, 10, 30)))[0].tolist() == [1, 0.5, 0]


def test_matching_is_one_to_one_by_score_from_the_limit_on():
    found = Boxes.of(squares(0, 1, 110, 211), scores=[0.6, 0.9, 0.5, 0.5])
    assert match_boxes(found, Boxes.of(squares(0, 100, 200)), by_iou(0.5)).tolist() == [-1, 0, 1, -1]


def test_classes_do_not_match_each_other():
    assert match_boxes(Boxes.of(squares(0), 1), Boxes.of(squares(0), 0), by_iou(0.5)).tolist() == [-1]


def test_what_was_not_labelled_is_neither_right_nor_wrong():
    annotations = [Annotation("a", shapely.box(*box)) for box in squares(0, 50, 100, 150, 500)]
    annotations += [
        Annotation("Ignore*", shapely.box(90, 0, 300, 30)),
        Annotation("Region*", shapely.box(0, 0, 400, 30)),
    ]
    found = Boxes.of(squares(0, 100, 250, 350, 600))
    assert Comparison.of(found, Labels.of(annotations, ["a"]), by_iou(0.5)).matches().counts() == (1, 1, 1)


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


def test_a_threshold_from_few_labels_stays_near_the_default():
    few, many = (Matches(np.full(count, 0.6), np.ones(count, bool), count) for count in (8, 80))
    assert (trusted_threshold(few, 0.5), trusted_threshold(many, 0.5)) == pytest.approx((0.48, 0.3))


@pytest.mark.parametrize(
    ("counts", "rates", "mean_f1"),
    [
        ([(691, 196, 161), (600, 139, 115)], [(0.779, 0.811, 0.795), (0.812, 0.839, 0.825)], 0.810),
        ([(11061, 26299, 10936), (17579, 818, 7047)], [(0.296, 0.503, 0.373), (0.956, 0.714, 0.817)], 0.595),
    ],
    ids=["Budelmann Table 3", "Budelmann Table 4"],
)
def test_the_liver_papers_counts_give_its_rates(counts, rates, mean_f1):
    assert precision_recall_f1(counts) == pytest.approx(np.array(rates), abs=5e-4)
    assert precision_recall_f1(counts)[:, 2].mean() == pytest.approx(mean_f1, abs=5e-4)


def test_two_points_in_one_box_are_a_false_alarm_unless_the_count_is_lenient():
    labels = Labels.of([Annotation("a", shapely.box(*box)) for box in squares(0, 100)], ["a"])
    found = Boxes.of([[1, 1, 3, 3], [-90, -90, 120, 120], *squares(116)])
    assert Comparison.of(found, labels, POINT_IN_BOX).matches().counts() == (1, 2, 1)
    assert lenient_counts(found, labels, POINT_IN_BOX, 0) == (1, 1, 1)


def test_with_points_as_labels_the_roles_are_swapped():
    labels = Labels.of([Annotation("a", shapely.Point(x, 5)) for x in (2, 28, 70)], ["a"])
    found = Boxes.of(squares(0, 100))
    assert Comparison.of(found, labels, POINT_IN_BOX).matches().counts() == (1, 1, 2)
    assert lenient_counts(found, labels, POINT_IN_BOX, 0) == (1, 1, 1)


def test_a_centre_in_two_boxes_goes_to_the_nearer():
    truth = Boxes.of([[0, 0, 100, 100], [40, 40, 80, 80]])
    assert match_boxes(Boxes.of([[55, 55, 65, 65], [5, 5, 95, 95]], 0, [0.9, 0.8]), truth, POINT_IN_BOX).tolist() == [
        1,
        0,
    ]


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("scoring", [by_iou(0.3), POINT_IN_BOX], ids=["IoU", "point in box"])
def test_matching_is_one_to_one_leaves_no_free_pair_and_ignores_the_order(scoring, seed):
    rng = np.random.default_rng(seed)
    found, truth = (
        Boxes.of(np.hstack([xy, xy + rng.uniform(20, 50, xy.shape)]), rng.integers(0, 2, 60), rng.random(60))
        for xy in rng.uniform(0, 200, (2, 60, 2))
    )
    partners = match_boxes(found, truth, scoring)
    matched = partners[partners >= 0]
    assert 5 < len(matched) == len(set(matched))
    assert np.array_equal(truth.classes[matched], found.classes[partners >= 0])
    assert match_boxes(found[partners < 0], truth[~np.isin(np.arange(60), matched)], scoring).max() == -1
    first, second = rng.permutation(60), rng.permutation(60)
    shuffled = match_boxes(found[first], truth[second], scoring)
    assert np.array_equal(np.where(shuffled < 0, -1, second[shuffled]), partners[first])


def test_few_labels_never_leave_a_timid_model_with_a_threshold_that_finds_nothing():
    matches = Matches(np.array([0.2, 0.15, 0.12, 0.03]), np.array([True, True, True, False]), 3)
    assert matches.counts(trusted_threshold(matches, 0.5)) == (3, 0, 0)
