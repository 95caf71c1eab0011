"""Nuclei-based refinement, for one section stained twice (Brázdil et al. 2022).

Both stainings show the same nuclei in haematoxylin, and nuclei stay put where a swollen or torn border does not.
"""

from concurrent.futures import Executor
from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy.spatial import KDTree

from ..affine import apply_affine, fit_similarity, scaling
from ..slides import Slide
from ..stains import Stains, estimate_stains, optical_density, separate
from ..tiling import Window, windows_over
from .fields import field_through
from .transform import Transform, read_through
from .views import View

NUCLEI_MPP = 0.5
AREA_RANGE_UM2 = (4, 150)
MAX_ELONGATION = 2.5
REGION_PX, REGION_OVERLAP_PX = 896, 128
PATCH_UM = 128  # small enough to move as one rigid piece
PAIR_DISTANCE_UM = 1.5
MIN_PAIRS, MIN_PAIRED_SHARE = 8, 0.25  # of a patch's nuclei; unrelated ones pair up to about 0.15
PROBE_COUNT = 6
NODE_SPACING_UM = 16
START_SMOOTHING_UM = 30
SMOOTHINGS_UM = (20, 45, 100)


@dataclass(frozen=True)
class Refinement:
    transform: Transform
    pair_count: int
    paired_share: float
    residual_um: float
    stains: tuple[Stains, Stains]


def refine_by_nuclei(
    slides: tuple[Slide, Slide],
    views: tuple[View, View],
    transform: Transform,
    given_stains: tuple[Stains | None, Stains | None],
    pool: Executor,
) -> Refinement | None:
    """Improve a level-0 `transform` from the fixed slide to the moving one. None if they share no nuclei.

    Positions in here are µm from the corner of the fixed view; the moving slide is read already transformed.
    """
    (fixed, moving), fixed_view = slides, views[0]
    # Whole-tissue registration bends to the borders of stains too, and by more than a rigid patch of nuclei can undo.
    # In an image of only a few patches, though, it is the better guide.
    if min(fixed_view.size) * fixed_view.mpp > 3 * PATCH_UM:
        sigma = START_SMOOTHING_UM / (transform.spacing * fixed.mpp)
        transform = replace(transform, shifts=cv2.GaussianBlur(transform.shifts, (0, 0), sigma))
    um_to_l0 = scaling(1 / fixed.mpp, fixed_view.to_l0[:, 2])
    regions = windows_over(fixed_view.tissue, fixed_view.mpp / NUCLEI_MPP, REGION_PX, REGION_OVERLAP_PX)
    probes = regions[len(regions) // (2 * PROBE_COUNT) :: -(-len(regions) // PROBE_COUNT)]
    reach_um = max(8.0, 1.5 * fixed_view.mpp)  # how far off whole-tissue registration may be

    def densities(region: Window) -> list[np.ndarray]:
        x0, y0, x1, y1 = region.xyxy
        x_l0, y_l0 = corner_l0 = apply_affine(um_to_l0, np.array([x0, y0]) * NUCLEI_MPP)
        fixed_rgb = fixed.read((x_l0, y_l0), (x1 - x0, y1 - y0), NUCLEI_MPP)
        moving_rgb = read_through(moving, transform.to_moving, corner_l0, (x1 - x0, y1 - y0), NUCLEI_MPP / fixed.mpp)
        return [optical_density(rgb, view.glass_rgb) for rgb, view in zip((fixed_rgb, moving_rgb), views, strict=True)]

    probe_densities = list(pool.map(densities, probes))
    fixed_stains, moving_stains = (
        given or estimate_stains(np.concatenate([pair[side][::3, ::3].reshape(-1, 3) for pair in probe_densities]))
        for side, given in enumerate(given_stains)
    )

    def pairs_in(region: Window, both_densities: list[np.ndarray]) -> tuple[np.ndarray, int]:
        fixed_um, moving_um = (
            (find_nuclei(separate(density, stains.vectors)[..., 0], NUCLEI_MPP) + region.xyxy[:2]) * NUCLEI_MPP
            for density, stains in zip(both_densities, (fixed_stains, moving_stains), strict=True)
        )
        core_um = np.reshape(region.core_xyxy, (2, 2)) * NUCLEI_MPP
        fixed_um = fixed_um[np.all((fixed_um >= core_um[0]) & (fixed_um < core_um[1]), axis=1)]
        patch_counts = np.maximum(((core_um[1] - core_um[0]) / PATCH_UM).round(), 1)
        patches = ((fixed_um - core_um[0]) / (core_um[1] - core_um[0]) * patch_counts).astype(int) @ (1, 100)
        pairs = [pair_nuclei(fixed_um[patches == patch], moving_um, reach_um) for patch in np.unique(patches)]
        return np.concatenate([np.empty((0, 2, 2)), *pairs]), len(fixed_um)

    # Neighbouring sections share no nuclei, and a few regions tell that before all are read.
    found = list(pool.map(pairs_in, probes, probe_densities))
    if sum(len(pairs) for pairs, _ in found) < max(3 * MIN_PAIRS, 0.1 * sum(count for _, count in found)):
        return None
    others = [region for region in regions if region not in probes]
    found += pool.map(lambda region: pairs_in(region, densities(region)), others)
    pairs_um = np.concatenate([pairs for pairs, _ in found])

    spacing_um = min(NODE_SPACING_UM, transform.spacing * fixed.mpp)
    field_um, residuals_um = _field_without_outliers(pairs_um, fixed_view.size * fixed_view.mpp, spacing_um)
    return Refinement(
        transform.after(field_um / fixed.mpp, um_to_l0[:, 2], spacing_um / fixed.mpp),
        len(residuals_um),
        len(residuals_um) / sum(count for _, count in found),
        float(residuals_um.mean()),
        (fixed_stains, moving_stains),
    )


def find_nuclei(haematoxylin: np.ndarray, mpp: float) -> np.ndarray:
    """(N, 2) centroids in pixels, of the dark blobs that have a nucleus's size and are roughly round."""
    blobs = cv2.GaussianBlur(haematoxylin, (0, 0), 1.2 / mpp) - cv2.GaussianBlur(haematoxylin, (0, 0), 4 / mpp)
    heights = blobs - max(0.02, 0.2 * float(np.percentile(blobs[::4, ::4], 99)))
    count, pieces = cv2.connectedComponents((heights > 0).astype(np.uint8), connectivity=4)
    ys, xs = np.nonzero(pieces)
    piece, weights = pieces[ys, xs].astype(int) - 1, heights[ys, xs]

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(piece, weights * values, count - 1) / np.bincount(piece, weights, count - 1)

    x, y = mean(xs), mean(ys)
    dx, dy = xs - x[piece], ys - y[piece]
    spread, skew = mean(dx * dx + dy * dy), np.hypot(mean(dx * dx - dy * dy), mean(2 * dx * dy))
    areas_um2 = np.bincount(piece, minlength=count - 1) * mpp**2
    is_round = spread + skew <= MAX_ELONGATION**2 * (spread - skew)
    return np.column_stack([x, y])[is_round & (areas_um2 >= AREA_RANGE_UM2[0]) & (areas_um2 <= AREA_RANGE_UM2[1])] + 0.5


def pair_nuclei(fixed_um: np.ndarray, moving_um: np.ndarray, reach_um: float) -> np.ndarray:
    """(pairs, 2, 2) fixed and moving centroids of one patch; none if no rigid fit pairs more than chance would.

    Every two nuclei within reach vote for a shift. Nearest neighbours and a fit then improve on it in turn.
    """
    nothing = np.empty((0, 2, 2))
    if min(len(fixed_um), len(moving_um)) < MIN_PAIRS:
        return nothing
    tree = KDTree(moving_um)
    near = KDTree(fixed_um).sparse_distance_matrix(tree, reach_um, output_type="ndarray")
    shifts = moving_um[near["j"]] - fixed_um[near["i"]]
    edges = np.arange(-reach_um, reach_um + 0.5, 0.5)
    votes = cv2.GaussianBlur(np.histogram2d(shifts[:, 1], shifts[:, 0], (edges, edges))[0], (0, 0), 2.0)
    fit = scaling(1, edges[list(cv2.minMaxLoc(votes)[3])] + 0.25)
    for slack in (1.7, 1.3, 1.0, 1.0):
        distances, nearest = tree.query(apply_affine(fit, fixed_um), distance_upper_bound=slack * PAIR_DISTANCE_UM)
        is_paired = np.isfinite(distances)
        if is_paired.sum() < max(MIN_PAIRS, MIN_PAIRED_SHARE * len(fixed_um)):
            return nothing
        fit = fit_similarity(fixed_um[is_paired], moving_um[nearest[is_paired]])
    return np.stack([fixed_um[is_paired], moving_um[nearest[is_paired]]], axis=1)


def _field_without_outliers(
    pairs_um: np.ndarray, size_um: np.ndarray, spacing_um: float
) -> tuple[np.ndarray, np.ndarray]:
    """The shifts on a grid, and how far from them each pair that was kept is left."""
    xy, shifts = pairs_um[:, 0], pairs_um[:, 1] - pairs_um[:, 0]

    def fit(chosen: np.ndarray, smoothing_um: float) -> tuple[np.ndarray, np.ndarray]:
        field = field_through(xy[chosen], shifts[chosen], size_um, spacing_um, smoothing_um / spacing_um)
        return field, np.linalg.norm(Transform(scaling(1), field, spacing=spacing_um).shift_at(xy) - shifts, axis=1)

    # Noisy centroids need more smoothing than clean ones: pairs that are held out tell how much.
    is_held_out = np.arange(len(xy)) % 4 == 0
    smoothing_um = min(SMOOTHINGS_UM, key=lambda each: fit(~is_held_out, each)[1][is_held_out].mean())
    # A wide field exposes a whole patch that was paired wrongly; narrow ones, single pairs.
    is_kept = np.ones(len(xy), bool)
    for width_um, slack_um in ((SMOOTHINGS_UM[-1], 1.0), (smoothing_um, 0.3), (smoothing_um, 0.2)):
        field, residuals = fit(is_kept, width_um)
        is_kept = residuals <= 3 * np.median(residuals) + slack_um
    # Follow the field only as far as it explains the shifts: where they are mostly noise, it would do harm.
    explained = 1 - np.sum(residuals[is_kept] ** 2) / (np.sum(shifts[is_kept] ** 2) + 1e-9)
    return field * np.clip(2 * explained - 0.5, 0, 1), residuals[is_kept]
