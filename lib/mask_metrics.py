"""Scoring masks: pixel by pixel, and by how far their edge is from points on the true border."""

from typing import Any

import numpy as np
import shapely

from .annotations.shapes import Labels
from .rasters import Shapes, cells_in, polygons_in
from .tiling import tiles_over
from .tissue import TISSUE_MPP


def pixel_counts(
    mask: Any,
    mask_mpp: float,
    labels: Labels,
    tissue: np.ndarray,
    slide_mpp: float,
    within_l0: shapely.Geometry | None = None,
) -> np.ndarray:
    """tp, fp, fn and tn of a NumPy or Zarr `mask`, where the slide was labelled.

    Glass that is rightly left empty is no true negative: a wide margin must not make a mask look specific.
    """
    l0_per_px = mask_mpp / slide_mpp
    within_l0 = within_l0 or shapely.box(0, 0, *np.multiply(mask.shape[::-1], l0_per_px))
    truth, counted = Shapes(labels.outlines_l0), Shapes(within_l0 - labels.unlabelled_l0)
    counts = np.zeros(4, int)
    for x0, y0, x1, y1 in tiles_over(np.divide(within_l0.bounds, l0_per_px), mask.shape):
        if (is_counted := counted.in_tile((x0, y0, x1, y1), l0_per_px)).any():
            is_true, is_found = truth.in_tile((x0, y0, x1, y1), l0_per_px), mask[y0:y1, x0:x1] > 0
            is_tissue = cells_in(tissue, (x0, y0, x1, y1), mask_mpp / TISSUE_MPP)
            kinds = (is_true & is_found, ~is_true & is_found, is_true & ~is_found, ~is_true & ~is_found & is_tissue)
            counts += [np.count_nonzero(kind & is_counted) for kind in kinds]
    return counts


def mask_rates(counts: object) -> np.ndarray:
    """(..., 4) counts of tp, fp, fn, tn to (..., 3): sensitivity, specificity and Dice. NaN with nothing to count."""
    tp, fp, fn, tn = np.moveaxis(np.asarray(counts, float), -1, 0)
    with np.errstate(invalid="ignore"):
        return np.stack([tp / (tp + fn), tn / (tn + fp), 2 * tp / (2 * tp + fp + fn)], axis=-1)


def balanced_choice(rates: np.ndarray, dice_slack: float) -> int:
    """Of (thresholds, 3) rates, the row in which the worse of sensitivity and specificity is best.

    Dice hardly changes over a wide range of thresholds, so it only rules out those that cost more than `dice_slack`.
    """
    return int(np.argmax(rates[:, :2].min(axis=1) * (rates[:, 2] >= rates[:, 2].max() - dice_slack)))


def border_distances(points_xy: np.ndarray, outlines: np.ndarray) -> np.ndarray:
    """From each point to the nearest edge of any outline or hole. Infinite if there is none."""
    rings = shapely.get_rings(polygons_in(outlines))
    if not len(rings):
        return np.full(len(points_xy), np.inf)
    return shapely.STRtree(rings).query_nearest(shapely.points(points_xy), return_distance=True, all_matches=False)[1]
