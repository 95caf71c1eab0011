"""Epithelium and stroma, and their areas."""

import cv2
import numpy as np
import shapely

from ..opening import tissue_of
from ..parallel import map_in_order
from ..rasters import Shapes, cells_in
from ..slides import Slide
from ..stains import optical_density
from ..tiling import Tile, tiles_over
from ..tissue import TISSUE_MPP, disc, glass_colour
from .dab import is_glass

GRID_MPP = 2.0
GAP_RADIUS_UM = 6  # clear spaces narrower than twice this are part of the tissue
NEITHER, STROMA, EPITHELIUM = 0, 1, 2


class Compartments:
    """A slide's tissue, in or out of the epithelium's outlines. Glass and lumina are in neither compartment."""

    def __init__(self, slide: Slide, outlines_l0: np.ndarray) -> None:
        self.slide, self.epithelium = slide, Shapes(outlines_l0)
        overview = slide.overview(TISSUE_MPP)
        self._glass_rgb = glass_colour(overview)
        self._near_tissue = cv2.dilate(tissue_of(slide, overview).view(np.uint8), disc(2)) > 0

    def areas_um2(self, area_l0: shapely.Geometry) -> tuple[float, float]:
        """Of the epithelium and of the stroma."""
        if not area_l0.area:
            return np.nan, np.nan
        l0_per_px, within = GRID_MPP / self.slide.mpp, Shapes(area_l0)
        tiles = tiles_over(np.divide(area_l0.bounds, l0_per_px), self.slide.size_at(GRID_MPP)[::-1])
        counts = map_in_order(
            lambda tile: np.bincount(self.kinds(tile)[within.in_tile(tile, l0_per_px)], minlength=3), tiles
        )
        total = sum(counts, np.zeros(3)) * GRID_MPP**2
        return total[EPITHELIUM], total[STROMA]

    def kinds(self, tile: Tile) -> np.ndarray:
        """At GRID_MPP."""
        l0_per_px, (x0, y0, x1, y1) = GRID_MPP / self.slide.mpp, tile
        if not (tissue := cells_in(self._near_tissue, tile, GRID_MPP / TISSUE_MPP)).any():
            return np.zeros(tissue.shape, np.uint8)
        rgb = self.slide.read((x0 * l0_per_px, y0 * l0_per_px), (x1 - x0, y1 - y0), GRID_MPP)
        glass = is_glass(optical_density(rgb, self._glass_rgb)).view(np.uint8)
        tissue &= cv2.morphologyEx(glass, cv2.MORPH_OPEN, disc(GAP_RADIUS_UM / GRID_MPP)) == 0
        return (np.uint8(STROMA) + self.epithelium.in_tile(tile, l0_per_px)) * tissue
