"""Rough guesses at how the moving section lies: affine maps from the fixed view's pixels to the moving view's."""

import cv2
import numpy as np

from ..affine import MIRROR, chain, linear_about, rotation, scale_of, scaling
from .views import View, shrunk

SEARCH_SIDE_PX = 80
ANGLE_COUNT = 48
BEST_ANGLES = 2  # kept for each scale, mirrored and not
FEATURE_SIDE_PX = 550


def as_scanned(fixed: View, moving: View) -> list[np.ndarray]:
    """The slides' corners on each other."""
    slide_to_slide = scaling(fixed.mpp / fixed.to_l0[0, 0] / (moving.mpp / moving.to_l0[0, 0]))
    return [chain(fixed.to_l0, slide_to_slide, cv2.invertAffineTransform(moving.to_l0))]


def by_outline(fixed: View, moving: View) -> list[np.ndarray]:
    """The four ways to lay the sections' principal axes on each other. They allow for a squashed section."""
    (fixed_centre, fixed_axes), (moving_centre, moving_axes) = _principal_axes(fixed), _principal_axes(moving)
    linears = [moving_axes @ np.diag([x, y]) @ np.linalg.inv(fixed_axes) for x in (1, -1) for y in (1, -1)]
    return [linear_about(linear, fixed_centre, moving_centre) for linear in linears]


def by_turning(fixed: View, moving: View) -> list[np.ndarray]:
    """Try every angle, mirrored and not; an FFT tries every shift. At the scale stated, and at that of the areas."""
    stated, of_areas = fixed.mpp / moving.mpp, np.sqrt(moving.tissue.sum() / fixed.tissue.sum())
    scales = [stated, of_areas] if abs(np.log(stated / of_areas)) > 0.06 else [stated]
    return [start for scale in scales for start in _turning_search(fixed, moving, scale)]


def by_features(fixed: View, moving: View) -> list[np.ndarray]:
    """SIFT keypoints and RANSAC, mirrored and not. They need no shared outline, and no known scale."""
    fixed_xy, fixed_descriptors = _keypoints(fixed.density)
    starts = []
    for is_mirrored in (False, True):
        moving_xy, moving_descriptors = _keypoints(moving.density[:, ::-1] if is_mirrored else moving.density)
        if min(len(fixed_xy), len(moving_xy)) < 8:
            continue
        nearest = cv2.BFMatcher().knnMatch(fixed_descriptors, moving_descriptors, k=2)
        pairs = np.array([(a.queryIdx, a.trainIdx) for a, b in nearest if a.distance < 0.88 * b.distance])
        if len(pairs) < 4:
            continue
        pairs = pairs[np.unique(pairs[:, 1], return_index=True)[1]]
        affine, is_inlier = cv2.estimateAffinePartial2D(
            fixed_xy[pairs[:, 0]], moving_xy[pairs[:, 1]], ransacReprojThreshold=max(moving.size) / 60, maxIters=5000
        )
        if affine is not None and is_inlier.sum() >= 5 and 0.1 < scale_of(affine) < 10:
            starts.append(chain(affine, np.column_stack([MIRROR, (moving.size[0], 0)])) if is_mirrored else affine)
    return starts


def _principal_axes(view: View) -> tuple[np.ndarray, np.ndarray]:
    moments = cv2.moments(view.tissue.astype(np.uint8))
    covariance = np.array([[moments["mu20"], moments["mu11"]], [moments["mu11"], moments["mu02"]]]) / moments["m00"]
    variances, directions = np.linalg.eigh(covariance)
    return np.array([moments["m10"], moments["m01"]]) / moments["m00"], directions * np.sqrt(variances + 1)


def _turning_search(fixed: View, moving: View, scale: float) -> list[np.ndarray]:
    extents = sorted([max(fixed.size), max(moving.size) / scale])
    step = max(np.sqrt(extents[0] * extents[1]), extents[1] / 2.5) / SEARCH_SIDE_PX
    fixed_small, moving_small = _band(shrunk(fixed.density, step)), _band(shrunk(moving.density, step * scale))
    diagonal = np.hypot(*moving_small.shape)
    side = cv2.getOptimalDFTSize(int(max(fixed_small.shape) + diagonal))
    canvas = np.zeros((side, side), np.float32)
    canvas[: fixed_small.shape[0], : fixed_small.shape[1]] = fixed_small
    spectrum = cv2.dft(canvas)

    starts = []
    for mirror in (np.eye(2), MIRROR):
        heights, affines = [], []
        for angle in np.linspace(0, 2 * np.pi, ANGLE_COUNT, endpoint=False):
            centres = np.full(2, diagonal / 2), np.divide(moving_small.shape[::-1], 2)
            turn = linear_about(rotation(angle) @ mirror, *centres)
            turned = cv2.warpAffine(moving_small, turn, (side, side), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
            product = cv2.mulSpectrums(spectrum, cv2.dft(turned), 0, conjB=True)
            _, height, _, peak_xy = cv2.minMaxLoc(cv2.idft(product, flags=cv2.DFT_REAL_OUTPUT))
            shift = np.where(np.array(peak_xy) > max(fixed_small.shape), np.subtract(peak_xy, side), peak_xy)
            heights.append(height)
            affines.append(chain(scaling(1 / step, -shift - 0.5), turn, scaling(step * scale, (step * scale / 2,) * 2)))
        peaks = np.where((heights >= np.roll(heights, 1)) & (heights >= np.roll(heights, -1)), heights, -np.inf)
        starts += [affines[index] for index in np.argsort(-peaks)[:BEST_ANGLES]]
    return starts


def _band(density: np.ndarray) -> np.ndarray:
    """Outlines and large vessels, which survive a rough angle."""
    return cv2.GaussianBlur(density, (0, 0), 1.0) - cv2.GaussianBlur(density, (0, 0), 6.0)


def _keypoints(density: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    step = max(1.0, max(density.shape) / FEATURE_SIDE_PX)
    image = (shrunk(np.ascontiguousarray(density), step) * 255).astype(np.uint8)
    keypoints, descriptors = cv2.SIFT.create(nfeatures=1500).detectAndCompute(image, None)
    return (np.reshape([point.pt for point in keypoints], (-1, 2)) + 0.5) * step, descriptors
