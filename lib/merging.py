"""One box for each object, from windows that overlap."""

from collections.abc import Sequence

import numpy as np
import shapely

from .boxes import Boxes, iou
from .tiling import Window

SAME_OBJECT_IOU = 0.4
CORE_SLACK_PX = 12  # two windows may each put a centre just beyond their own side of a seam
EDGE_PX = 3


def merge_windows(windows: Sequence[Window], found: Sequence[Boxes]) -> Boxes:
    """Merge what each window found. Boxes and windows are in the pixels of the whole image.

    Only boxes of one class from different windows merge. A whole box beats one that a window's edge has cut,
    whatever their scores; an object that every window cuts becomes the union of its fragments.
    """
    boxes = Boxes.join(found)
    source = np.repeat(np.arange(len(found)), [len(part) for part in found])
    window_xyxy = np.reshape([window.xyxy for window in windows], (-1, 4))[source]
    core_xyxy = np.reshape([window.core_xyxy for window in windows], (-1, 4))[source]
    is_cut = ~_is_within(boxes.xyxy, window_xyxy, -EDGE_PX)
    in_core = _is_within(np.tile(boxes.centres, 2), core_xyxy, CORE_SLACK_PX)

    def same_object(first: int, second: int) -> bool:
        """Whether two boxes agree in the strip that both their windows saw."""
        pair = [first, second]
        strip = np.tile(window_xyxy[pair, :2].max(axis=0), 2), np.tile(window_xyxy[pair, 2:].min(axis=0), 2)
        seen = np.clip(boxes.xyxy[pair], *strip)
        return source[first] != source[second] and bool(iou(seen[:1], seen[1:])[0, 0] >= SAME_OBJECT_IOU)

    xyxy, neighbours = boxes.xyxy.copy(), _neighbours(boxes)
    kept, settled = [], set()
    for best in np.lexsort((*xyxy.T, -boxes.scores, is_cut)).tolist():
        # A sliver at a window's edge may complete a large object, but is no evidence of one by itself.
        if best in settled or not in_core[best]:
            continue
        kept.append(best)
        settled.add(best)
        fragments = [best]
        for fragment in fragments:
            same = [other for other in neighbours[fragment] if other not in settled and same_object(fragment, other)]
            settled.update(same)
            if is_cut[best]:
                fragments.extend(same)
        xyxy[best] = (*boxes.xyxy[fragments, :2].min(axis=0), *boxes.xyxy[fragments, 2:].max(axis=0))
    return boxes.at(xyxy)[kept]


def without_repeats(boxes: Boxes) -> Boxes:
    """Of boxes that have come to lie on one object, the one with the best score."""
    neighbours = _neighbours(boxes)
    is_kept = np.zeros(len(boxes), bool)
    for index in np.lexsort((*boxes.xyxy.T, -boxes.scores)).tolist():
        rivals = [other for other in neighbours[index] if is_kept[other]]
        is_kept[index] = not rivals or iou(boxes.xyxy[[index]], boxes.xyxy[rivals]).max() < SAME_OBJECT_IOU
    return boxes[is_kept]


def _neighbours(boxes: Boxes) -> list[list[int]]:
    """For each box, the boxes of its class that touch it."""
    shapes = shapely.box(*boxes.xyxy.T)
    neighbours: list[list[int]] = [[] for _ in shapes]
    for first, second in shapely.STRtree(shapes).query(shapes).T.tolist():
        if first != second and boxes.classes[first] == boxes.classes[second]:
            neighbours[first].append(second)
    return neighbours


def _is_within(inner_xyxy: np.ndarray, outer_xyxy: np.ndarray, slack: float) -> np.ndarray:
    """Row by row, whether the inner box lies in the outer one, grown by `slack`."""
    return np.all((inner_xyxy - outer_xyxy) * (1, 1, -1, -1) >= -slack, axis=1)
