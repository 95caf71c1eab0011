"""Running a detector over a whole slide."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from .boxes import Boxes, iou
from .merging import merge_by_interior, merge_by_union, merge_scales, merge_windows, without_repeats
from .parallel import TilePool
from .slides import Slide
from .study import BoxStudy
from .tiling import STRIDE_PX, Window, windows_over
from .tissue import TISSUE_MPP, stain_centre, with_margin

Predict = Callable[[np.ndarray], Boxes]  # (height, width, 3) RGB to boxes in its pixels

SCAN_TOLERANCE = 1.2  # a pyramid level this much too coarse still beats reading 16 times the pixels
CLEAR_MARGIN = 0.4  # from a score of 0.5, after one look; it shrinks as looks agree
SAME_BOX_IOU = 0.25
FAR_OBJECT_PX = 44  # what is smaller from afar is left to the closer scan


def detect_slide(
    slide: Slide, overview: np.ndarray, tissue: np.ndarray, predict: Predict, study: BoxStudy, shift_px: int = 0
) -> Boxes:
    """Every candidate object on the tissue, with its score, in level-0 pixels.

    `overview` is the slide at TISSUE_MPP, and `tissue` its mask. Objects too large for the network to see whole
    are found by scanning again from further away.
    """
    zooms = (1.0, *sorted(study.tiling.far_zooms))
    found = reduce(
        merge_scales, (_detect_at(zoom, slide, overview, tissue, predict, study, shift_px) for zoom in zooms)
    )
    found = found.at(np.clip(found.xyxy, 0, np.tile(slide.size_l0, 2)))
    found = found[found.sizes.min(axis=1) >= study.mpp * study.tiling.coarsening / slide.mpp]
    return found[np.lexsort(found.xyxy.T[:2])]


def _detect_at(
    zoom: float,
    slide: Slide,
    overview: np.ndarray,
    tissue: np.ndarray,
    predict: Predict,
    study: BoxStudy,
    shift_px: int,
) -> Boxes:
    """Windows sweep the tissue at a coarse scale, then each doubtful box gets a closer look.

    Every core takes a window at a time, so that one reads while another runs the network.
    """
    mpp = study.mpp * zoom
    scan_mpp = mpp * study.tiling.coarsening
    l0_per_px = scan_mpp / slide.mpp
    # A network's scores sway with where its pixels fall. Tied to the tissue, they fall alike on any canvas.
    anchor_l0 = stain_centre(overview) * TISSUE_MPP / slide.mpp
    origin_px = (anchor_l0 / l0_per_px + STRIDE_PX / 2) % STRIDE_PX - STRIDE_PX / 2

    def scan(window: Window) -> Boxes:
        x0, y0, x1, y1 = window.xyxy
        x_l0, y_l0 = (origin_px + np.array([x0, y0])) * l0_per_px
        found = predict(slide.read((x_l0, y_l0), (x1 - x0, y1 - y0), scan_mpp, SCAN_TOLERANCE))
        return found.at(found.xyxy + np.array([x0, y0, x0, y0]))

    def settle(box_l0: Boxes) -> Boxes:
        # The view snaps to a lattice, so that it is the same whichever window proposed the box.
        view_l0_per_px = mpp / slide.mpp
        side_um = box_l0.sizes.max() * slide.mpp + study.tiling.overlap_um * zoom / 2
        half_side_px = max(2, round(side_um / mpp / 2 / STRIDE_PX)) * STRIDE_PX
        centre_px = ((box_l0.centres[0] - anchor_l0) / view_l0_per_px / STRIDE_PX).round() * STRIDE_PX
        corner_l0, side_px = np.tile(anchor_l0 + (centre_px - half_side_px) * view_l0_per_px, 2), 2 * half_side_px
        view = slide.read((corner_l0[0], corner_l0[1]), (side_px, side_px), mpp)
        box = second_look(
            view, box_l0.at((box_l0.xyxy - corner_l0) / view_l0_per_px), predict, study.tiling.second_looks
        )
        return box.at(box.xyxy * view_l0_per_px + corner_l0)

    # An object at the tissue's edge can have its centre just off the mask.
    near_tissue = with_margin(tissue)
    window_px, overlap_px = (round(um * zoom / scan_mpp) for um in (study.tiling.window_um, study.tiling.overlap_um))
    merge = {"whole": merge_windows, "interior": merge_by_interior, "union": merge_by_union}[study.tiling.merging]
    windows = windows_over(near_tissue, TISSUE_MPP / scan_mpp, window_px, overlap_px, shift_px)
    with TilePool() as pool:
        found = merge(windows, list(pool.map(scan, windows)))
        found = found[found.sizes.max(axis=1) >= FAR_OBJECT_PX] if zoom > 1 else found
        found = found.at(found.xyxy + np.tile(origin_px, 2))
        cells = np.clip(found.centres * scan_mpp / TISSUE_MPP, 0, np.subtract(tissue.shape[::-1], 1)).astype(int)
        found = found.at(found.xyxy * l0_per_px)[near_tissue[cells[:, 1], cells[:, 0]]]
        if study.tiling.second_looks:
            lowest, highest = study.tiling.doubtful_scores
            is_doubtful = (found.scores > lowest) & (found.scores < highest)
            settled = pool.map(settle, [found[[index]] for index in np.flatnonzero(is_doubtful).tolist()])
            found = without_repeats(Boxes.join([found[~is_doubtful], *settled]))
    return found


def second_look(view: np.ndarray, box: Boxes, predict: Predict, look_count: int) -> Boxes:
    """One box again, averaged over turned and mirrored copies of the square `view` around it.

    Each copy votes for a class with its score.
    """
    side = len(view)
    scores, corners = np.zeros(look_count), np.repeat(box.xyxy, look_count, axis=0)
    classes = np.repeat(box.classes, look_count)
    for look in range(look_count):
        turns, is_mirrored = look % 4, look % 2 != look // 4
        found = predict(np.ascontiguousarray(np.rot90(view[:, ::-1] if is_mirrored else view, turns)))
        xyxy = found.xyxy
        for _ in range(turns):
            xyxy = np.stack([side - xyxy[:, 3], xyxy[:, 0], side - xyxy[:, 1], xyxy[:, 2]], axis=1)
        if is_mirrored:
            xyxy = np.stack([side - xyxy[:, 2], xyxy[:, 1], side - xyxy[:, 0], xyxy[:, 3]], axis=1)
        overlaps = iou(box.xyxy, xyxy)[0]
        if overlaps.max(initial=0) >= SAME_BOX_IOU:
            same = overlaps.argmax()
            scores[look], classes[look], corners[look] = found.scores[same], found.classes[same], xyxy[same]
        if abs(scores[: look + 1].mean() - 0.5) > CLEAR_MARGIN / np.sqrt(look + 1):
            scores, classes, corners = scores[: look + 1], classes[: look + 1], corners[: look + 1]
            break
    winner = np.bincount(classes, scores + 1e-6).argmax()
    return Boxes.of(np.average(corners, axis=0, weights=scores + 1e-6), winner, scores.mean())
