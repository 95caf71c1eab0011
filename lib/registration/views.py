"""A slide as whole-tissue registration sees it: small, cropped to its tissue, and much alike in every stain."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from ..affine import scaling
from ..errors import InputError
from ..slides import Slide
from ..stains import optical_density
from ..tissue import glass_colour, is_blank, without_small_pieces

VIEW_SIDE_PX = 1100
FAINTEST_DENSITY = 0.05  # summed over the channels
FILL_DENSITY = 4.0  # flat and this dark is where the scanner did not look


class NoTissueError(InputError):
    pass


@dataclass(frozen=True)
class View:
    rgb: np.ndarray
    glass_rgb: np.ndarray
    density: np.ndarray  # 0 on glass, towards 1 on tissue
    tissue: np.ndarray
    to_l0: np.ndarray  # (2, 3)
    mpp: float

    @property
    def size(self) -> np.ndarray:
        return np.array(self.density.shape[::-1])

    @cached_property
    def depth_px(self) -> np.ndarray:
        """How far each pixel lies inside the section's outer outline."""
        closed = cv2.morphologyEx(self.tissue.astype(np.uint8), cv2.MORPH_CLOSE, np.ones((15, 15), np.uint8))
        outlines, _ = cv2.findContours(closed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        solid = cv2.drawContours(np.zeros_like(closed), outlines, -1, 1, cv2.FILLED)
        return np.minimum(cv2.distanceTransform(solid, cv2.DIST_L2, 3), np.float32(VIEW_SIDE_PX))

    @staticmethod
    def of(slide: Slide) -> "View":
        l0_per_px = max(1.0, max(slide.size_l0) / VIEW_SIDE_PX)
        rgb = slide.overview(slide.mpp * l0_per_px)
        glass_rgb = glass_colour(rgb)
        density, tissue = _density_and_tissue(rgb, glass_rgb)
        if np.count_nonzero(tissue) < 400:
            raise NoTissueError(f"{slide.path}: there is no tissue to register")

        x, y, width, height = cv2.boundingRect(cv2.dilate(tissue.astype(np.uint8), np.ones((31, 31), np.uint8)))
        corner_l0 = (x * l0_per_px, y * l0_per_px)
        rgb, density, tissue = (image[y : y + height, x : x + width] for image in (rgb, density, tissue))
        zoom = min(l0_per_px, VIEW_SIDE_PX / max(width, height))
        if zoom > 1.3:
            l0_per_px /= zoom
            rgb = slide.read(corner_l0, (int(width * zoom), int(height * zoom)), slide.mpp * l0_per_px)
            density, tissue = _density_and_tissue(rgb, glass_rgb)
        return View(rgb, glass_rgb, density, tissue, scaling(l0_per_px, corner_l0), slide.mpp * l0_per_px)


def _density_and_tissue(rgb: np.ndarray, glass_rgb: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """More lenient than `tissue_mask`: lung or fat under a faint counterstain has little area, but much to align by."""
    total = cv2.transform(optical_density(rgb, glass_rgb), np.ones((1, 3)))
    is_empty = cv2.morphologyEx(is_blank(rgb, 3).astype(np.uint8), cv2.MORPH_OPEN, np.ones((9, 9), np.uint8))
    is_fill = cv2.dilate(is_empty * (total > FILL_DENSITY), np.ones((9, 9), np.uint8))
    total[is_fill > 0] = 0
    is_stained = (cv2.GaussianBlur(total, (0, 0), 3) > FAINTEST_DENSITY) & (is_empty == 0)
    tissue = without_small_pieces(is_stained, total.size / 2000)
    typical = np.percentile(total[tissue][::7], 75) if tissue.any() else 1
    # Saturating, so that tissue against glass counts for more than a strong chromogen against a weak one.
    return np.tanh(total / np.float32(max(typical, 4 * FAINTEST_DENSITY))), tissue


def shrunk(image: np.ndarray, factor: float) -> np.ndarray:
    """Smaller by exactly `factor`, without aliasing."""
    while factor >= 2 and min(image.shape[:2]) >= 4:
        image, factor = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), factor / 2
    if factor > 1.2:
        image = cv2.GaussianBlur(image, (0, 0), 0.4 * factor)
    size = np.maximum(np.ceil(np.divide(image.shape[1::-1], factor) - 0.01), 1).astype(int).tolist()
    to_image = scaling(factor, (factor / 2 - 0.5,) * 2)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, to_image, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
