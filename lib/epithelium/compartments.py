"""Epithelium and stroma: their areas, and a marker in each and by its distance from their border."""

from collections.abc import Sequence

import cv2
import numpy as np
import pandas as pd
import shapely

from ..opening import tissue_of
from ..parallel import map_in_order
from ..rasters import Shapes, cells_in
from ..slides import Slide
from ..stains import optical_density, separate
from ..study import Markers
from ..tiling import Tile, tiles_over
from ..tissue import TISSUE_MPP, disc, glass_colour
from .aligned import Aligned
from .dab import dab_amount, dab_background, is_glass, lost_tissue

GRID_MPP = 2.0
GAP_RADIUS_UM = 6  # clear spaces narrower than twice this are part of the tissue
NEITHER, STROMA, EPITHELIUM = 0, 1, 2
MIN_NUCLEUS_CONTRAST = 0.04


class Compartments:
    """A slide's tissue, in or out of the epithelium's outlines. Glass and lumina are in neither compartment."""

    def __init__(self, slide: Slide, outlines_l0: np.ndarray) -> None:
        self._slide, self._epithelium = slide, Shapes(outlines_l0)
        overview = slide.overview(TISSUE_MPP)
        self._glass_rgb = glass_colour(overview)
        self._near_tissue = cv2.dilate(tissue_of(slide, overview).view(np.uint8), disc(2)) > 0

    def areas_um2(self, area_l0: shapely.Geometry) -> tuple[float, float]:
        """Of the epithelium and of the stroma."""
        if not area_l0.area:
            return np.nan, np.nan
        l0_per_px, within = GRID_MPP / self._slide.mpp, Shapes(area_l0)
        tiles = tiles_over(np.divide(area_l0.bounds, l0_per_px), self._slide.size_at(GRID_MPP)[::-1])
        counts = map_in_order(
            lambda tile: np.bincount(self._kinds(tile)[within.in_tile(tile, l0_per_px)], minlength=3), tiles
        )
        total = sum(counts, np.zeros(3)) * GRID_MPP**2
        return total[EPITHELIUM], total[STROMA]

    def marker_table(self, aligned: Aligned, settings: Markers) -> pd.DataFrame:
        """A row for each compartment as a whole, and one for each of its bands."""
        edges_um, mpp = sorted(set(settings.bands_um)), aligned.scans.mpp
        bin_count = 3 * (len(edges_um) + 1)
        threshold = round(dab_background(aligned.dab_sample(), 50) + settings.min_dab, 3)

        def tile_counts(tile: Tile) -> np.ndarray:
            """(4, bins): pixels, positive pixels, nuclei and positive nuclei."""
            he, marker, inner = aligned.densities(tile)
            bins = self._bands(tile, mpp, edges_um) * (aligned.inside(tile) & ~lost_tissue(he, marker, mpp)[inner])
            # Brown takes more blue than red; a dark grey nucleus does not.
            dab = dab_amount(marker, aligned.scans.vectors) * (marker[..., 2] > marker[..., 0])
            is_nucleus = nucleus_centres(separate(marker, aligned.scans.vectors).sum(axis=2), mpp)[inner]
            is_brown = cv2.GaussianBlur(dab, (0, 0), 1 / mpp)[inner] > threshold
            chosen = (bins.ravel(), bins[dab[inner] > threshold], bins[is_nucleus], bins[is_nucleus & is_brown])
            return np.array([np.bincount(each, minlength=bin_count) for each in chosen])

        counts = sum(map_in_order(tile_counts, aligned.tiles()), np.zeros((4, bin_count), int)).T.reshape(3, -1, 4)
        bands = [f"{low:g} to {high:g}" for low, high in zip([0, *edges_um], edges_um, strict=False)] + [
            f"over {edges_um[-1]:g}"
        ]
        rows = [
            (name, band, *values)
            for name, kind in (("epithelium", EPITHELIUM), ("stroma", STROMA))
            for band, values in zip(["all", *bands], [counts[kind].sum(axis=0), *counts[kind]], strict=True)
        ]
        table = pd.DataFrame(
            rows, columns=["compartment", "distance_um", "area_um2", "dab_area_um2", "nuclei", "positive_nuclei"]
        )
        return table.assign(
            area_um2=table["area_um2"] * mpp**2, dab_area_um2=table["dab_area_um2"] * mpp**2, dab_threshold=threshold
        )

    def _kinds(self, tile: Tile) -> np.ndarray:
        """At GRID_MPP."""
        l0_per_px, (x0, y0, x1, y1) = GRID_MPP / self._slide.mpp, tile
        if not (tissue := cells_in(self._near_tissue, tile, GRID_MPP / TISSUE_MPP)).any():
            return np.zeros(tissue.shape, np.uint8)
        rgb = self._slide.read((x0 * l0_per_px, y0 * l0_per_px), (x1 - x0, y1 - y0), GRID_MPP)
        glass = is_glass(optical_density(rgb, self._glass_rgb)).view(np.uint8)
        tissue &= cv2.morphologyEx(glass, cv2.MORPH_OPEN, disc(GAP_RADIUS_UM / GRID_MPP)) == 0
        return (np.uint8(STROMA) + self._epithelium.in_tile(tile, l0_per_px)) * tissue

    def _bands(self, tile: Tile, mpp: float, edges_um: Sequence[float]) -> np.ndarray:
        """For each pixel at `mpp`: its kind times the number of bands, plus its band of distance to the other kind."""
        margin = int(edges_um[-1] / GRID_MPP) + 2
        x0, y0, x1, y1 = (
            (np.floor(np.multiply(tile, mpp / GRID_MPP)) + np.array([-1, -1, 1, 1]) * margin).astype(int).tolist()
        )
        kinds = self._kinds((x0, y0, x1, y1))
        to_epithelium, to_stroma = (
            cv2.distanceTransform((kinds != kind).view(np.uint8), cv2.DIST_L2, 0) for kind in (EPITHELIUM, STROMA)
        )
        bands = np.digitize((np.where(kinds == STROMA, to_epithelium, to_stroma) - 0.5) * GRID_MPP, edges_um)
        coarse = np.where(kinds == NEITHER, 0, 1 + bands).astype(np.uint8)
        bands = cells_in(coarse, tile, mpp / GRID_MPP, (x0, y0))
        # The compartment is taken at full resolution: a cell on the border belongs to one side.
        kinds = STROMA + self._epithelium.in_tile(tile, mpp / self._slide.mpp)
        return np.where(bands == 0, 0, kinds * (len(edges_um) + 1) + bands - 1)


def with_rates(counts: pd.DataFrame) -> pd.DataFrame:
    area_mm2 = counts["area_um2"].where(counts["area_um2"] > 0) / 1e6
    return counts.assign(
        dab_share=(counts["dab_area_um2"] / 1e6 / area_mm2).round(4),
        nuclei_per_mm2=counts["nuclei"] / area_mm2,
        positive_nuclei_per_mm2=counts["positive_nuclei"] / area_mm2,
    ).round(dict.fromkeys(["area_um2", "dab_area_um2", "nuclei_per_mm2", "positive_nuclei_per_mm2"], 1))


def nucleus_centres(stain: np.ndarray, mpp: float) -> np.ndarray:
    """True at one pixel of each dark blob of a nucleus's size. Peaks keep apart the nuclei that touch."""
    blobs = cv2.GaussianBlur(stain, (0, 0), 1.6 / mpp) - cv2.GaussianBlur(stain, (0, 0), 4 / mpp)
    return (blobs >= cv2.dilate(blobs, disc(3.5 / mpp))) & (blobs > MIN_NUCLEUS_CONTRAST)
