"""A liver section as zoning sees it: where its tissue is, and what colour an empty lumen has."""

from dataclasses import dataclass

import cv2
import numpy as np

from ..opening import tissue_of
from ..slides import Slide
from ..study import Zonation
from ..tissue import TISSUE_MPP, disc, glass_colour, otsu_tissue_mask

GRID_MPP = 8.0  # of lobuli and portality, which are smooth
GAP_RADIUS_UM = 40  # wider than a fat vacuole
CLEAR_SHARE = 0.35  # of the way from the colour of glass to that of tissue


@dataclass(frozen=True)
class Section:
    """Arrays at GRID_MPP. `is_gap` marks tears and the lumina of vessels that nobody found, which are not measured."""

    overview: np.ndarray
    tissue: np.ndarray
    is_gap: np.ndarray
    glass_rgb: np.ndarray
    clear_range: tuple[np.ndarray, np.ndarray]

    @staticmethod
    def of(slide: Slide, settings: Zonation) -> "Section":
        overview = slide.overview(GRID_MPP)
        size = overview.shape[1::-1]
        coarse = cv2.resize(overview, slide.size_at(TISSUE_MPP), interpolation=cv2.INTER_AREA)
        if settings.tissue == "otsu" and slide.tissue_l0 is None:
            tissue = otsu_tissue_mask(overview, GRID_MPP)
        else:
            tissue = cv2.resize(tissue_of(slide, coarse) * np.uint8(255), size) > 127

        glass_rgb = np.zeros(3, np.uint8) if _is_fluorescent(coarse) else glass_colour(coarse)
        samples = overview[::4, ::4][tissue[::4, ::4]]
        contrast = np.median(np.abs(samples - glass_rgb.astype(int)).max(axis=1)) if len(samples) else 0
        slack = float(max(8, round(CLEAR_SHARE * contrast)))
        clear_range = (glass_rgb - np.float64(slack), np.full(3, 255.0 if glass_rgb.any() else slack))
        gaps = cv2.morphologyEx(cv2.inRange(overview, *clear_range), cv2.MORPH_OPEN, disc(GAP_RADIUS_UM / GRID_MPP))
        is_gap = (cv2.dilate(gaps, disc(1)) > 0) & (settings.origin == "outline")
        return Section(overview, tissue, is_gap, glass_rgb, clear_range)

    @property
    def is_fluorescent(self) -> bool:
        return not self.glass_rgb.any()

    def clear(self, rgb: np.ndarray) -> np.ndarray:
        """255 where an image of this section shows nothing but glass, and 0 elsewhere."""
        return cv2.inRange(rgb, *self.clear_range)


def _is_fluorescent(rgb: np.ndarray) -> bool:
    """Empty space is black, and not just where a scanner padded a bright image."""
    black, bright = (np.mean(cv2.inRange(rgb, (low,) * 3, (high,) * 3) > 0) for low, high in ((0, 40), (190, 255)))
    colours = rgb[::2, ::2].reshape(-1, 3)
    colours = colours[colours.max(axis=1) > 40]
    # Light that has passed through a section is seldom free of any one colour.
    is_pure = colours.min(axis=1) < 0.2 * colours.max(axis=1)
    is_grey = np.ptp(colours, axis=1) == 0
    return bool(black > max(0.005, 3 * bright) and (is_pure.sum() > 0.1 * len(colours) or is_grey.all()))
