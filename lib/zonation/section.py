"""A liver section as zoning sees it: where its tissue is, and what colour an empty lumen has."""

import re
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from ..opening import tissue_of
from ..slides import Slide
from ..study import Zonation
from ..tissue import TISSUE_MPP, disc, glass_colour, is_blank, otsu_tissue_mask, outside_of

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
    is_fluorescent: bool

    @staticmethod
    def of(slide: Slide, settings: Zonation, stain: str = "") -> "Section":
        overview = slide.overview(GRID_MPP)
        coarse = cv2.resize(overview, slide.size_at(TISSUE_MPP), interpolation=cv2.INTER_AREA)
        is_fluorescent = bool(re.search(r"fluor|\bif\b|dapi", stain.casefold())) or _is_dark_field(coarse)
        if is_fluorescent:
            glass_rgb = np.percentile(coarse.reshape(-1, 3), 0.2, axis=0).astype(np.uint8)
            coarse = 255 - _stretched(coarse)
        else:
            glass_rgb = glass_colour(coarse)
        if settings.tissue == "otsu" and slide.tissue_l0 is None and not is_fluorescent:
            tissue = otsu_tissue_mask(overview, GRID_MPP)
        else:
            tissue = cv2.resize(tissue_of(slide, coarse) * np.uint8(255), overview.shape[1::-1]) > 127

        samples = overview[::4, ::4][tissue[::4, ::4]]
        contrast = np.median(np.abs(samples - glass_rgb.astype(int)).max(axis=1)) if len(samples) else 0
        slack = np.float64(max(8, round(CLEAR_SHARE * contrast)))
        clear_range = (np.zeros(3), glass_rgb + slack) if is_fluorescent else (glass_rgb - slack, np.full(3, 255.0))
        gaps = cv2.morphologyEx(cv2.inRange(overview, *clear_range), cv2.MORPH_OPEN, disc(GAP_RADIUS_UM / GRID_MPP))
        is_gap = (cv2.dilate(gaps, disc(1)) > 0) & (settings.origin == "outline")
        return Section(overview, tissue, is_gap, glass_rgb, clear_range, is_fluorescent)

    @cached_property
    def interior(self) -> np.ndarray:
        """The tissue with its holes, short of its outer edge: where a clear space is a lumen, not the glass around."""
        return cv2.erode((~outside_of(self.tissue)).view(np.uint8), disc(2)) > 0

    def clear(self, rgb: np.ndarray) -> np.ndarray:
        """255 where an image of this section shows nothing but glass, and 0 elsewhere."""
        return cv2.inRange(rgb, *self.clear_range)


def _is_dark_field(rgb: np.ndarray) -> bool:
    """Whether empty space is darker than the tissue. In brightfield a scanner's padding may be, but not the lumina."""
    rgb = _stretched(rgb[:-1, :-1]) if min(rgb.shape[:2]) > 1 else rgb
    blank, brightness = is_blank(rgb, 15), rgb.mean(axis=2)
    if blank.all():
        return False
    usual = np.median(brightness[~blank])
    lumina = is_blank(rgb, 255) if np.ptp(rgb, axis=2).any() else blank  # small ones have no smooth pixel
    bright, dark = np.sum(lumina & (brightness > usual)), np.sum(blank & (brightness < usual / 3))
    return bool(bright < min(0.02 * dark, 0.001 * np.sum(~blank)))


def _stretched(rgb: np.ndarray) -> np.ndarray:
    """To the full range: exposures and camera offsets vary."""
    low, high = np.percentile(rgb[::2, ::2], [0.2, 99.8])
    gain = 255 / max(high - low, 1)
    return cv2.addWeighted(rgb, gain, rgb, 0, -gain * low)
