"""The one kind of transform: a smooth deformation of the fixed slide, then an affine map to the moving one."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
import shapely

from ..affine import apply_affine, chain
from ..errors import InputError
from ..files import replacing
from ..slides import Slide

FORMAT = 1
MAX_STRAIN = 0.7  # below 1, no two points can meet, and the inverse converges
LATTICE_PX = 8  # images are mapped exactly at this spacing, and linearly in between

PointMap = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Transform:
    """moving = affine(fixed + shift(fixed)), for (..., 2) points.

    `shifts[row, column]` is the (x, y) shift at `origin + spacing * (column, row)`. It is bilinear between these
    nodes and constant beyond them.
    """

    affine: np.ndarray  # (2, 3)
    shifts: np.ndarray = field(default_factory=lambda: np.zeros((2, 2, 2)))
    origin: np.ndarray = field(default_factory=lambda: np.zeros(2))
    spacing: float = 1.0

    def to_moving(self, xy: np.ndarray) -> np.ndarray:
        return apply_affine(self.affine, xy + self.shift_at(xy))

    def to_fixed(self, xy: np.ndarray) -> np.ndarray:
        deformed = apply_affine(cv2.invertAffineTransform(self.affine), xy)
        fixed = deformed
        for _ in range(100):
            fixed, before = deformed - self.shift_at(fixed), fixed
            if np.abs(fixed - before).max(initial=0) < 1e-4:
                break
        return fixed

    def shape_to_moving(self, shape: shapely.Geometry) -> shapely.Geometry:
        return self._map_shape(shape, self.to_moving)

    def shape_to_fixed(self, shape: shapely.Geometry) -> shapely.Geometry:
        return self._map_shape(shape, self.to_fixed)

    def shift_at(self, xy: np.ndarray) -> np.ndarray:
        last = np.subtract(self.shifts.shape[1::-1], 1)
        at = np.clip((xy - self.origin) / self.spacing, 0, last)
        cell = np.minimum(at.astype(int), last - 1)
        column, row, right, down = cell[..., 0], cell[..., 1], (at - cell)[..., :1], (at - cell)[..., 1:]
        upper = self.shifts[row, column] * (1 - right) + self.shifts[row, column + 1] * right
        lower = self.shifts[row + 1, column] * (1 - right) + self.shifts[row + 1, column + 1] * right
        return upper * (1 - down) + lower * down

    def after(self, shifts: np.ndarray, origin: np.ndarray, spacing: float) -> "Transform":
        """The transform that first moves a fixed point by `shifts`, given on a grid of their own, then does this."""
        nodes = grid_nodes(shifts.shape[:2], origin, spacing)
        return Transform(self.affine, _unfolded(shifts + self.shift_at(nodes + shifts), spacing), origin, spacing)

    def reframed(self, fixed_frame: np.ndarray, moving_frame: np.ndarray) -> "Transform":
        """The same transform in other coordinates. Each frame is a (2, 3) scaling and offset from old to new."""
        scale = float(fixed_frame[0, 0])
        affine = chain(cv2.invertAffineTransform(fixed_frame), self.affine, moving_frame)
        return Transform(affine, self.shifts * scale, apply_affine(fixed_frame, self.origin), self.spacing * scale)

    def save(self, path: Path) -> None:
        with replacing(path) as scratch:
            np.savez(
                scratch, format=FORMAT, affine=self.affine, shifts=self.shifts, origin=self.origin, spacing=self.spacing
            )

    @staticmethod
    def load(path: Path) -> "Transform":
        with np.load(path) as saved:
            if saved["format"] != FORMAT:
                raise InputError(f"{path} was written by a later version of histoscout")
            return Transform(saved["affine"], saved["shifts"], saved["origin"], float(saved["spacing"]))

    def _map_shape(self, shape: shapely.Geometry, point_map: PointMap) -> shapely.Geometry:
        """Long edges get vertices first, so that they can bend."""
        is_affine = not self.shifts.any()
        mapped = shapely.transform(shape if is_affine else shapely.segmentize(shape, self.spacing / 2), point_map)
        return mapped if mapped.is_valid else shapely.make_valid(mapped, method="structure")


def read_through(
    slide: Slide, point_map: PointMap, xy_l0: np.ndarray, size_px: tuple[int, int], l0_per_px: float
) -> np.ndarray:
    """A region of the other slide's frame, filled with this `slide`'s pixels.

    Pass the moving slide with `to_moving`, or the fixed slide with `to_fixed`. Only the part needed is read.
    """
    corners_l0 = point_map(xy_l0 + l0_per_px * np.array([(0, 0), size_px], float))
    step_l0 = max(1.0, float(np.hypot(*(corners_l0[1] - corners_l0[0])) / np.hypot(*size_px)))
    # Counted from a corner, because float32 is too coarse for a whole slide's coordinates.
    anchor_l0 = corners_l0[0].round()
    at = dense_map(lambda xy: (point_map(xy_l0 + xy * l0_per_px) - anchor_l0) / step_l0 - 0.5, size_px)
    first = np.floor([at[..., 0].min(), at[..., 1].min()])
    width, height = (np.ceil([at[..., 0].max(), at[..., 1].max()]) - first + 1).astype(int).tolist()
    x_l0, y_l0 = anchor_l0 + first * step_l0
    return sample(slide.read((x_l0, y_l0), (width, height), slide.mpp * step_l0), at - first)


def sample(image: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Bilinear samples at (height, width, 2) pixel indices; beyond the image its edge goes on."""
    xs, ys = cv2.split(at.astype(np.float32, copy=False))
    return cv2.remap(image, xs, ys, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def dense_map(point_map: PointMap, size_px: tuple[int, int]) -> np.ndarray:
    """(height, width, 2) float32: where the centre of each pixel goes."""
    width, height = size_px
    shape = (-(-height // LATTICE_PX) + 2, -(-width // LATTICE_PX) + 2)
    lattice = point_map(grid_nodes(shape, np.full(2, -LATTICE_PX / 2), LATTICE_PX)).astype(np.float32)
    dense = cv2.resize(lattice, None, fx=LATTICE_PX, fy=LATTICE_PX, interpolation=cv2.INTER_LINEAR)
    return dense[LATTICE_PX : LATTICE_PX + height, LATTICE_PX : LATTICE_PX + width]


def grid_nodes(shape: tuple[int, ...], origin: np.ndarray, spacing: float) -> np.ndarray:
    """(rows, columns, 2) positions."""
    return origin + spacing * np.moveaxis(np.indices(shape)[::-1], 0, -1)


def _unfolded(shifts: np.ndarray, spacing: float) -> np.ndarray:
    """Smooth the shifts wherever they are steep enough to fold."""
    sigma = 1.0
    while True:
        across, down = ((np.diff(shifts, axis=axis) ** 2).sum(axis=2) for axis in (1, 0))
        strain = np.sqrt(np.maximum(across[1:], across[:-1]) + np.maximum(down[:, 1:], down[:, :-1])) / spacing
        if strain.max() <= MAX_STRAIN:
            return shifts
        is_steep = cv2.dilate(np.pad(strain > MAX_STRAIN, ((0, 1), (0, 1))).astype(float), np.ones((3, 3)))
        blend = np.minimum(2 * sigma * cv2.GaussianBlur(is_steep, (0, 0), sigma), 1)[..., None]
        shifts = shifts * (1 - blend) + cv2.GaussianBlur(shifts, (0, 0), sigma) * blend
        sigma *= 1.2
