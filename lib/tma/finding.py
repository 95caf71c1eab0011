"""Finding the cores on an overview."""

import cv2
import numpy as np
import shapely
from scipy import ndimage
from scipy.spatial import KDTree

from ..tissue import disc, glass_colour

CORE_MPP = 25.0
RADIUS_RANGE_UM = (150, 2600)
FULL_DARKENING = 0.045  # a pixel this much darker than the glass around it is tissue for sure
MIN_FILL, MIN_FILL_OFF_GRID = 0.1, 0.35  # of a core's circle; a fragment counts only where the grid has a place for it
MIN_FIT, MIN_FIT_OFF_GRID = 0.08, 0.22  # how much fuller than its surroundings
ON_GRID = 0.3  # of the distance between cores


def find_cores(evidence: np.ndarray) -> tuple[np.ndarray, float]:
    """The (N, 2) centres and the common radius in pixels, from `tissue_evidence` at CORE_MPP.

    One punch has cut all cores. So its size is found first, and then the places that a circle of that size fits:
    a core in pieces is one core, and two that touch are two.
    """
    radii = np.geomspace(*RADIUS_RANGE_UM, 45) / CORE_MPP
    radius = max(radii, key=lambda each: _roundness(evidence, each))
    fill, fit = _circle_fit(cv2.medianBlur(evidence, 5), radius)  # the median takes out specks and scratches
    rows, columns = np.nonzero((fit >= cv2.dilate(fit, disc(radius / 3))) & (fill >= MIN_FILL) & (fit > MIN_FIT))
    best_first = np.argsort(-fit[rows, columns], kind="stable")
    xy, fills = np.column_stack([columns, rows])[best_first] + 0.5, fill[rows, columns][best_first]

    kept: list[int] = []
    for index in range(len(xy)):
        if np.all(np.hypot(*(xy[kept] - xy[index]).T) > 1.6 * radius):
            kept.append(index)
    xy, is_sure = (
        xy[kept],
        (fills[kept] >= MIN_FILL_OFF_GRID) & (fit[rows, columns][best_first][kept] >= MIN_FIT_OFF_GRID),
    )
    # What hugs the image's border is mostly the rim of the glass.
    is_sure &= np.all((xy > radius / 2) & (xy < np.subtract(evidence.shape[::-1], radius / 2)), axis=1)
    is_apart = KDTree(xy[is_sure]).query(xy)[0] > 1.9 * radius  # or else its fill is a neighbour's
    return _centred(xy[is_sure | (is_apart & _has_a_place(xy, xy[is_sure]))], evidence, radius), float(radius)


def tissue_evidence(rgb: np.ndarray) -> np.ndarray:
    """From 0 on glass to 1 on tissue, however pale: a dark core must not outweigh a faint neighbour."""
    glass = glass_colour(rgb).astype(np.float32)
    darkening = np.max(1 - rgb / np.maximum(glass, 1), axis=2)
    # Shading, smears and blurred dust are smooth; tissue has grain at this scale.
    grain = cv2.GaussianBlur(np.abs(darkening - cv2.GaussianBlur(darkening, (0, 0), 1.5)), (0, 0), 1.2)
    is_grainy = np.clip((grain - 0.002) / 0.003, 0, 1)
    is_coloured = np.clip(np.ptp(rgb / np.maximum(glass, 1), axis=2) / 0.03 - 0.5, 0, 1)
    return (np.clip(darkening / FULL_DARKENING * 1.3 - 0.3, 0, 1) * np.maximum(is_grainy, is_coloured)).astype(
        np.float32
    )


def look_at(evidence: np.ndarray, xy_um: np.ndarray) -> np.ndarray:
    return ndimage.map_coordinates(evidence, (xy_um.T[::-1] / CORE_MPP - 0.5), order=1).T


def _circle_fit(evidence: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """For a circle at each pixel: how full it is, and how much fuller than the ring around it."""
    reach = int(1.25 * radius) + 2
    distance = np.hypot(*(np.indices((2 * reach + 1,) * 2) - reach))
    inner = np.clip(radius + 0.5 - distance, 0, 1)
    ring = np.clip(1.25 * radius + 0.5 - distance, 0, 1) - inner
    fill, around = (cv2.filter2D(evidence, -1, k / k.sum(), borderType=cv2.BORDER_CONSTANT) for k in (inner, ring))
    return fill, fill - around


def _roundness(evidence: np.ndarray, radius: float) -> float:
    """How much of the tissue lies in well-fitting circles of this radius."""
    shrink = min(1.0, 8 / radius)
    small = cv2.resize(
        evidence, np.ceil(np.multiply(evidence.shape[::-1], shrink)).astype(int).tolist(), interpolation=cv2.INTER_AREA
    )
    fit = _circle_fit(small, radius * shrink)[1]
    fit = fit + 1e-4 * np.random.default_rng(0).random(fit.shape)  # a plateau is one peak
    peaks = fit[(fit >= cv2.dilate(fit, disc(radius * shrink))) & (fit > 0)]
    return float(np.sum(peaks**4) * radius**2)


def _centred(xy: np.ndarray, evidence: np.ndarray, radius: float) -> np.ndarray:
    """Moved a little towards the centre of the tissue: a circle that is slightly too large fits in many places."""
    offsets = np.argwhere(disc(radius)) - round(radius)
    for _ in range(3):
        weights = look_at(evidence, (xy[:, None] + offsets) * CORE_MPP)
        xy = xy + np.clip(weights @ offsets / (weights.sum(axis=1, keepdims=True) + 1e-9), -radius / 15, radius / 15)
    return xy


def _has_a_place(xy: np.ndarray, sure_xy: np.ndarray) -> np.ndarray:
    """Whether each point continues a row or column of the sure cores, or fills a gap in one."""
    if len(sure_xy) < 3:
        return np.ones(len(xy), bool)
    distances, neighbours = KDTree(sure_xy).query(sure_xy, range(2, min(6, len(sure_xy) + 1)))
    pitch = np.median(distances[:, 0])
    steps = (sure_xy[neighbours] - sure_xy[:, None])[distances < 1.5 * pitch]
    places = np.repeat(sure_xy, (distances < 1.5 * pitch).sum(axis=1), axis=0)
    is_near = shapely.dwithin(shapely.multipoints(sure_xy).convex_hull, shapely.points(xy), pitch * 0.75)
    return np.asarray(
        is_near & (KDTree(np.vstack([places - steps, places + 2 * steps])).query(xy)[0] < ON_GRID * pitch)
    )
