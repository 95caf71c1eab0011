"""One box for each object, from windows that overlap."""

from collections.abc import Sequence

import numpy as np
import shapely

from .boxes import Boxes, iou, shared_area
from .tiling import Window

SAME_OBJECT_IOU = 0.4
CORE_SLACK_PX = 12  # two windows may each put a centre just beyond their own side of a seam
EDGE_PX = 3
PART_SHARE = 0.6  # of a box's area: this much inside another box, it is a part of that object
SURE_SCORE = 0.5
UNION_SHARE = 0.35  # of the smaller box
SEEN_WHOLE_IOU, SAME_PLACE_IOU = 0.7, 0.25  # of a near box with a far one


def merge_windows(windows: Sequence[Window], found: Sequence[Boxes]) -> Boxes:
    """Merge what each window found. Boxes and windows are in the pixels of the whole image.

    Only boxes of one class from different windows merge. A whole box beats one that a window's edge has cut,
    whatever their scores; an object that every window cuts becomes the union of its fragments.
    """
    boxes, source, window_xyxy, core_xyxy = _with_windows(windows, found)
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
        xyxy[best] = _bounds(boxes.xyxy[fragments])
    return boxes.at(xyxy)[kept]


def merge_by_interior(windows: Sequence[Window], found: Sequence[Boxes]) -> Boxes:
    """Budelmann et al.'s rule: of an object's boxes, the one with most area in its own window's core.

    With windows that overlap by half, the core is their tile's interior.
    """
    boxes, source, _, core_xyxy = _with_windows(windows, found)
    area_in_core, neighbours = shared_area(boxes.xyxy, core_xyxy), _neighbours(boxes)
    is_kept = np.zeros(len(boxes), bool)
    for index in np.lexsort((*boxes.xyxy.T, -area_in_core)).tolist():
        rivals = [other for other in neighbours[index] if is_kept[other] and source[other] != source[index]]
        is_kept[index] = area_in_core[index] > 0 and not np.any(_nesting(boxes, index, rivals) >= PART_SHARE)
    return boxes[is_kept]


def merge_by_union(windows: Sequence[Window], found: Sequence[Boxes]) -> Boxes:
    """Kawazoe et al.'s rule: boxes of different windows that overlap enough become their union, with the best score.

    They merge after the threshold, which is not known yet; so here a doubtful box joins a union without widening it.
    """
    boxes, source, _, _ = _with_windows(windows, found)
    xyxy, neighbours, kept, settled = boxes.xyxy.copy(), _neighbours(boxes), [], set()
    for best in np.lexsort((*xyxy.T, -boxes.scores)).tolist():
        if best in settled:
            continue
        kept.append(best)
        settled.add(best)
        for member in (members := [best]):
            others = [other for other in neighbours[member] if other not in settled and source[other] != source[member]]
            joined = np.array(others, int)[_nesting(boxes, member, others) >= UNION_SHARE]
            settled.update(joined.tolist())
            members += joined[boxes.scores[joined] >= SURE_SCORE].tolist()
        xyxy[best] = _bounds(boxes.xyxy[members])
    return boxes.at(xyxy)[kept]


def merge_scales(near: Boxes, far: Boxes) -> Boxes:
    """Add what a scan from further away has found. It sees large objects whole, but less of what they are:
    a box counts for less unless a near one confirms it."""
    overlaps, is_alike = iou(far.xyxy, near.xyxy), far.classes[:, None] == near.classes
    is_seen_whole = is_alike & (overlaps >= SEEN_WHOLE_IOU) & (near.scores >= SURE_SCORE)
    is_overruled = ~is_alike & (overlaps >= SAME_PLACE_IOU) & (near.scores >= far.scores[:, None])
    is_confirmed = np.any(is_alike & (overlaps >= SAME_PLACE_IOU) & (near.scores >= SURE_SCORE / 2), axis=1)
    far = Boxes(far.xyxy, far.classes, np.where(is_confirmed, far.scores, far.scores**2))
    return _without_parts(Boxes.join([near, far[~np.any(is_seen_whole | is_overruled, axis=1)]]))


def _without_parts(boxes: Boxes) -> Boxes:
    """Sure boxes go first, and of those the largest; then the others by score. Each drops the boxes that lie mostly
    inside it or around it, and takes the best score of those of its class."""
    neighbours, scores = _neighbours(boxes, within_class=False), boxes.scores.copy()
    rank = np.where(scores >= SURE_SCORE, 1 + boxes.sizes.prod(axis=1), scores)
    is_kept = np.zeros(len(boxes), bool)
    for index in np.lexsort((*boxes.xyxy.T, -rank)).tolist():
        rivals = np.array([other for other in neighbours[index] if is_kept[other]], int)
        wholes = rivals[_nesting(boxes, index, rivals) >= PART_SHARE]
        alike = wholes[boxes.classes[wholes] == boxes.classes[index]]
        # The corners of a slanted object's box can hold an object of another class.
        offsets = (boxes.centres[index] - boxes.centres[wholes]) / (boxes.sizes[wholes] / 2)
        is_kept[index] = not len(alike) and not np.any(np.hypot(*offsets.T) < 0.8)
        scores[alike] = np.maximum(scores[alike], scores[index])
    return Boxes(boxes.xyxy, boxes.classes, scores)[is_kept]


def without_repeats(boxes: Boxes) -> Boxes:
    """Of boxes that have come to lie on one object, whatever their classes, the one with the best score."""
    neighbours = _neighbours(boxes, within_class=False)
    is_kept = np.zeros(len(boxes), bool)
    for index in np.lexsort((*boxes.xyxy.T, -boxes.scores)).tolist():
        rivals = [other for other in neighbours[index] if is_kept[other]]
        is_kept[index] = not rivals or iou(boxes.xyxy[[index]], boxes.xyxy[rivals]).max() < SAME_OBJECT_IOU
    return boxes[is_kept]


def _with_windows(
    windows: Sequence[Window], found: Sequence[Boxes]
) -> tuple[Boxes, np.ndarray, np.ndarray, np.ndarray]:
    """All boxes; and for each, its window's index, corners and core."""
    source = np.repeat(np.arange(len(found)), [len(part) for part in found])
    corners = np.reshape(windows, (-1, 2, 4))[source]
    return Boxes.join(found), source, corners[:, 0], corners[:, 1]


def _bounds(xyxy: np.ndarray) -> np.ndarray:
    return np.concatenate([xyxy[:, :2].min(axis=0), xyxy[:, 2:].max(axis=0)])


def _nesting(boxes: Boxes, index: int, others: list[int] | np.ndarray) -> np.ndarray:
    """The overlap of one box with each of the others, as a share of the smaller."""
    smaller = np.minimum(boxes[[index]].sizes.prod(), boxes[others].sizes.prod(axis=1))
    return shared_area(boxes.xyxy[index], boxes.xyxy[others]) / np.maximum(smaller, 1e-9)


def _neighbours(boxes: Boxes, within_class: bool = True) -> list[list[int]]:
    """For each box, the boxes that touch it."""
    shapes = shapely.box(*boxes.xyxy.T)
    neighbours: list[list[int]] = [[] for _ in shapes]
    for first, second in shapely.STRtree(shapes).query(shapes).T.tolist():
        if first != second and (boxes.classes[first] == boxes.classes[second] or not within_class):
            neighbours[first].append(second)
    return neighbours


def _is_within(inner_xyxy: np.ndarray, outer_xyxy: np.ndarray, slack: float) -> np.ndarray:
    """Row by row, whether the inner box lies in the outer one, grown by `slack`."""
    return np.all((inner_xyxy - outer_xyxy) * (1, 1, -1, -1) >= -slack, axis=1)
