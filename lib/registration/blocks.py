"""Block matching: how well each small block of the fixed view agrees with the moving view, at each small shift."""

from dataclasses import dataclass

import cv2
import numpy as np

from ..affine import scale_of
from .fields import smooth_field
from .transform import Transform, dense_map, grid_nodes, sample
from .views import View, shrunk

BLOCK_PX = 8
RIM_PX = 5
NOISE_DENSITY = 0.03  # local contrast below this is not blown up
GRADIENT_WEIGHT = 1.3  # of the gradients' measure, against plain correlation
OPPOSITE_WEIGHT = 0.5  # of a negative correlation


class Level:
    """The fixed view at one resolution, with `step` view pixels to a pixel.

    A judge sees only what a level of half its resolution cannot, and not the outline, which any two round cores share.
    """

    def __init__(self, fixed: View, moving: View, side_px: float, is_judge: bool = False) -> None:
        self.step = max(1.0, max(fixed.size) / side_px)
        self.spacing = BLOCK_PX * self.step
        self.origin = np.full(2, self.spacing / 2)
        self._moving, self._is_judge = moving, is_judge
        self._features = _features(self._in_whole_blocks(shrunk(fixed.density, self.step)), is_judge)
        self._size = self._features.shape[1::-1]
        self.nodes = grid_nodes(tuple(side // BLOCK_PX for side in self._size[::-1]), self.origin, self.spacing)
        if is_judge:
            self._features[self._in_whole_blocks(shrunk(fixed.depth_px, self.step)) < RIM_PX * self.step] = 0

    def match(self, transform: Transform, radius_px: int, sigma: float) -> "Matching":
        """Correlate each block, with its neighbours within about `sigma` blocks, at every shift."""
        moving_step = self.step * scale_of(transform.affine)
        width, height = self._size
        padded_size = (width + 2 * radius_px, height + 2 * radius_px)
        at = dense_map(lambda xy: transform.to_moving((xy - radius_px) * self.step) / moving_step - 0.5, padded_size)
        moving = shrunk(self._moving.density, moving_step)
        features = _features(sample(moving, at), self._is_judge)
        # Beyond its edge the moving image is unknown, which is not the same as glass.
        features[cv2.inRange(at, np.full(2, -0.5), np.subtract(moving.shape[::-1], 0.5)) == 0] = 0
        offsets = range(2 * radius_px + 1)
        volume = [
            _block_means(cv2.multiply(self._features, features[dy : dy + height, dx : dx + width]))
            for dy in offsets
            for dx in offsets
        ]
        pooled = np.stack([cv2.GaussianBlur(each, (0, 0), sigma, borderType=cv2.BORDER_CONSTANT) for each in volume], 2)
        # Stains mostly darken the same structures, but one may mark what the other spares.
        correlation = np.maximum(pooled[..., 0], -OPPOSITE_WEIGHT * pooled[..., 0])
        return Matching(correlation + pooled[..., 1] + pooled[..., 2], radius_px)

    @staticmethod
    def _in_whole_blocks(image: np.ndarray) -> np.ndarray:
        padding = [(0, max(-side % BLOCK_PX, 2 * BLOCK_PX - side)) for side in image.shape]
        return np.pad(image, padding, "edge")


@dataclass(frozen=True)
class Matching:
    """`volume[row, column, shift]` is a block's correlation, for the square of shifts within `radius_px`."""

    volume: np.ndarray
    radius_px: int

    @property
    def shifts(self) -> np.ndarray:
        side = 2 * self.radius_px + 1
        return grid_nodes((side, side), np.full(2, -self.radius_px), 1).reshape(-1, 2).astype(np.float32)

    def best_shifts(self, expected: np.ndarray, pull: float) -> tuple[np.ndarray, np.ndarray]:
        """Each block's best shift, to a fraction of a pixel, if straying from `expected` costs `pull` per px².
        Also its weight: how far that peak stands above the block's other shifts."""
        shifts, side = self.shifts, 2 * self.radius_px + 1
        best = (self.volume - pull * ((shifts**2).sum(axis=1) - 2 * expected @ shifts.T)).argmax(axis=2)

        def value(index: np.ndarray) -> np.ndarray:
            return np.take_along_axis(self.volume, np.clip(index, 0, side**2 - 1)[..., None], axis=2)[..., 0]

        peak, found = value(best), shifts[best]
        for axis, stride in enumerate((1, side)):
            before, after = value(best - stride), value(best + stride)
            vertex = (after - before) / (2 * np.maximum(2 * peak - before - after, 1e-6))
            found[..., axis] += np.clip(vertex, -0.5, 0.5) * (np.abs(found[..., axis]) < self.radius_px)
        return found, np.maximum(peak - self.volume.mean(axis=2), 0) ** 2

    def smooth_shifts(self, sigma: float) -> np.ndarray:
        """One smooth field. Blocks choose and the field averages in turn, while the field's pull
        on the blocks grows (coupled convex optimisation, Heinrich et al. 2014)."""
        field = np.zeros((*self.volume.shape[:2], 2), np.float32)
        for pull in (0.001, 0.004, 0.015, 0.05):
            found, weights = self.best_shifts(field, pull)
            field = smooth_field(found, weights, sigma)
        return field


def _block_means(image: np.ndarray) -> np.ndarray:
    for _ in range(3):  # halving is OpenCV's fast path
        image = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return image


def _features(density: np.ndarray, finest_only: bool) -> np.ndarray:
    """Channels whose products sum to two measures: local correlation, and that of normalised gradient fields
    (Haber and Modersitzki 2006), which also holds where one stain is dark and the other pale."""
    detail_px = 4.0 if finest_only else 7.0
    if finest_only:
        density = 2 * (density - cv2.GaussianBlur(density, (0, 0), 2.0))
    smooth = cv2.GaussianBlur(density, (0, 0), 0.7)
    detail = smooth - cv2.GaussianBlur(smooth, (0, 0), detail_px)
    contrast = detail / cv2.sqrt(cv2.GaussianBlur(detail * detail, (0, 0), detail_px) + NOISE_DENSITY**2)
    dx, dy = (cv2.Sobel(smooth, cv2.CV_32F, *order, scale=1 / 8) for order in ((1, 0), (0, 1)))
    energy = dx * dx + dy * dy
    norm = (energy + cv2.GaussianBlur(energy, (0, 0), detail_px) + (NOISE_DENSITY / 3) ** 2) / (2 * GRADIENT_WEIGHT)
    # A fourth, empty channel makes OpenCV's sums faster.
    return cv2.merge([contrast, (dx * dx - dy * dy) / norm, 2 * dx * dy / norm, np.zeros_like(dx)]) * np.float32(0.7)
