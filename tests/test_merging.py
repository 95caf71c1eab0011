import numpy as np
import pytest

from lib.boxes import Boxes
from lib.merging import merge_by_interior, merge_by_union, merge_scales, merge_windows, without_repeats
from lib.tiling import windows_over


def grid(shift_px=0):
    """Seams at 200, 400, ..., less the shift."""
    return windows_over(np.ones((100, 100), bool), 8, 304, 96, shift_px + 8)


def as_seen(objects, window):
    """What a perfect detector gives, but that it trusts fragments more than whole objects."""
    clipped = np.clip(objects.xyxy, np.tile(window.xyxy[:2], 2), np.tile(window.xyxy[2:], 2))
    seen = Boxes.of(clipped, objects.classes, np.where((clipped == objects.xyxy).all(axis=1), 0.6, 0.99))
    return seen[seen.sizes.min(axis=1) > 8]


def scattered(rng, per_side, pitch, first, max_half_size):
    centres = np.indices((per_side, per_side)).reshape(2, -1).T * pitch + first + rng.uniform(-4, 4, (per_side**2, 2))
    half_sizes = rng.uniform(12, max_half_size, centres.shape)
    return Boxes.of(np.hstack([centres - half_sizes, centres + half_sizes]))


def merged(objects, windows):
    return sorted(merge_windows(windows, [as_seen(objects, window) for window in windows]).xyxy.tolist())


@pytest.mark.parametrize(
    "box",
    [[170, 50, 230, 110], [170, 170, 230, 230], [215, 50, 295, 130], [100, 120, 330, 310], [100, 100, 660, 190]],
    ids=["seam", "corner", "cut in one window", "larger than the overlap", "larger than a window"],
)
def test_an_object_comes_out_once_and_whole(box):
    assert merged(Boxes.of(box), grid()) == [box]


@pytest.mark.parametrize("seed", range(10))
def test_neither_the_grid_nor_the_order_matters(seed):
    rng = np.random.default_rng(seed)
    objects = scattered(rng, per_side=8, pitch=90, first=70, max_half_size=40)
    windows = grid(int(rng.integers(0, 200)))
    assert merged(objects, [windows[i] for i in rng.permutation(len(windows))]) == sorted(objects.xyxy.tolist())


def test_a_small_object_inside_a_large_one_and_another_class_stay():
    objects = Boxes.of([[160, 50, 240, 130], [190, 80, 210, 100], [160, 50, 240, 130]], [0, 0, 1])
    assert merged(objects, grid()) == sorted(objects.xyxy.tolist())


def test_a_sliver_that_the_window_in_charge_does_not_confirm_is_dropped():
    windows = grid()
    found = [Boxes.of([228, 50, 248, 90] if window is windows[0] else []) for window in windows]
    assert len(merge_windows(windows, found)) == 0


def test_of_repeats_the_best_stays():
    boxes = Boxes.of(
        [[0, 0, 10, 10], [1, 0, 11, 10], [9, 0, 19, 10], [0, 0, 10, 10]], [0, 0, 0, 1], [0.5, 0.9, 0.4, 0.1]
    )
    assert without_repeats(boxes).scores.tolist() == [0.9, 0.4]


@pytest.mark.parametrize("seed", range(5))
def test_the_interior_rule_keeps_each_object_once_and_whole(seed):
    rng = np.random.default_rng(seed)
    objects = scattered(rng, per_side=7, pitch=100, first=90, max_half_size=45)
    windows = windows_over(np.ones((100, 100), bool), 8, 320, 160, int(rng.integers(0, 160)))
    kept = merge_by_interior(windows, [as_seen(objects, window) for window in windows])
    assert sorted(kept.xyxy.tolist()) == sorted(objects.xyxy.tolist())


def test_a_sure_view_from_afar_replaces_the_parts_but_not_a_neighbour_in_its_corner():
    near = Boxes.of([[10, 10, 40, 40], [45, 45, 60, 60], [55, 50, 95, 90], [88, 0, 100, 12]], [0, 1, 0, 1], 0.95)
    merged = merge_scales(near, Boxes.of([0, 0, 100, 100], 0, 0.8))
    assert (merged.xyxy.tolist(), merged.scores.tolist()) == ([[88, 0, 100, 12], [0, 0, 100, 100]], [0.95, 0.95])
    assert merge_scales(near, Boxes.of([0, 0, 100, 100], 0, 0.6)).xyxy.tolist() == near.xyxy.tolist()


def test_the_surer_view_decides_the_class():
    near = Boxes.of([10, 10, 90, 90], 1, 0.85)
    assert [merge_scales(near, Boxes.of([0, 0, 99, 99], 0, far)).classes.tolist() for far in (0.8, 0.9)] == [[1], [0]]


@pytest.mark.parametrize(
    ("left", "score", "expected"),
    [
        (196, 0.8, [[180, 50, 216, 70]]),
        (200, 0.8, [[180, 50, 204, 70], [200, 50, 220, 70]]),
        (196, 0.1, [[180, 50, 204, 70]]),
    ],
)
def test_the_union_takes_boxes_that_share_35_percent_of_the_smaller(left, score, expected):
    found = [Boxes.of([180, 50, 204, 70], 0, 0.9), Boxes.of([left, 50, left + 20, 70], 0, score)]
    assert merge_by_union(grid()[:2], found).xyxy.tolist() == expected
