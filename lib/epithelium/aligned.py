"""An H&E slide and its registered partner, read together in the H&E's frame."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import shapely

from ..opening import tissue_of
from ..parallel import map_in_order
from ..rasters import Shapes
from ..registration.transform import Transform, read_through
from ..slides import Slide
from ..stains import fixed_stains, given_stains, optical_density
from ..study import Restaining
from ..tiling import Tile, tiles_over
from ..tissue import TISSUE_MPP, glass_colour
from .dab import dab_amount, dab_threshold, epithelium_mask, is_glass, lost_tissue

TILE_PX = 1536
MARGIN_UM = 48  # so that a hole or a loss at a seam is seen whole
THRESHOLD_TILES = 12

Place = tuple[slice, slice]


class Scans:
    """The two open slides, and what holds for all of their cores."""

    def __init__(self, fixed: Slide, moving: Slide, stain_vectors: str, finest_mpp: float) -> None:
        self.fixed, self.moving, self.mpp = fixed, moving, max(fixed.mpp, finest_mpp)
        overview = fixed.overview(TISSUE_MPP)
        self.tissue = tissue_of(fixed, overview)
        self.glass_rgbs = glass_colour(overview), glass_colour(moving.overview(TISSUE_MPP))
        self.vectors = (given_stains(stain_vectors) or fixed_stains("DAB")).vectors


@dataclass(frozen=True)
class Aligned:
    """One core or section: the part of `scans` inside `area_l0`. Tiles are in pixels of `scans.mpp`."""

    scans: Scans
    transform: Transform
    area_l0: shapely.Geometry

    @property
    def l0_per_px(self) -> float:
        return self.scans.mpp / self.scans.fixed.mpp

    def tiles(self) -> list[Tile]:
        shape = self.scans.fixed.size_at(self.scans.mpp)[::-1]
        tiles = tiles_over(np.divide(self.area_l0.bounds, self.l0_per_px), shape, TILE_PX) if self.area_l0.area else []
        cells = (np.reshape(tiles, (-1, 4)) * self.scans.mpp / TISSUE_MPP + (-2, -2, 3, 3)).clip(0).astype(int)
        return [
            tile for tile, (x0, y0, x1, y1) in zip(tiles, cells, strict=True) if self.scans.tissue[y0:y1, x0:x1].any()
        ]

    def densities(self, tile: Tile) -> tuple[np.ndarray, np.ndarray, Place]:
        """Both slides' optical densities over a tile and its margin, and the tile's place in them."""
        margin, (x0, y0, x1, y1) = round(MARGIN_UM / self.scans.mpp), tile
        corner_l0, size = (
            np.array([x0 - margin, y0 - margin]) * self.l0_per_px,
            (x1 - x0 + 2 * margin, y1 - y0 + 2 * margin),
        )
        fixed_rgb = self.scans.fixed.read(tuple(corner_l0), size, self.scans.mpp)
        moving_rgb = read_through(self.scans.moving, self.transform.to_moving, corner_l0, size, self.l0_per_px)
        fixed, moving = map(optical_density, (fixed_rgb, moving_rgb), self.scans.glass_rgbs)
        return fixed, moving, np.s_[margin:-margin, margin:-margin]

    def inside(self, tile: Tile) -> np.ndarray:
        return Shapes(self.area_l0).in_tile(tile, self.l0_per_px)

    def dab_sample(self) -> np.ndarray:
        """Of tissue all over the core or section, so that one threshold serves all of its tiles."""

        def sample(tile: Tile) -> np.ndarray:
            he, restain, inner = self.densities(tile)
            he, restain = (np.ascontiguousarray(each[inner][::3, ::3]) for each in (he, restain))
            return dab_amount(restain, self.scans.vectors)[self.inside(tile)[::3, ::3] & ~is_glass(he)]

        tiles = self.tiles()
        samples = map_in_order(sample, tiles[:: 1 + len(tiles) // THRESHOLD_TILES])
        return np.concatenate([np.empty(0), *samples])

    def threshold(self, settings: Restaining) -> float:
        return dab_threshold(self.dab_sample(), settings)

    def masks(self, threshold: float, settings: Restaining) -> Iterator[tuple[Place, np.ndarray, np.ndarray]]:
        """For each tile: its place in the slide, its epithelium, and the tissue that the re-stain has lost."""

        def masks_of(tile: Tile) -> tuple[Place, np.ndarray, np.ndarray]:
            he, restain, inner = self.densities(tile)
            mask = epithelium_mask(dab_amount(restain, self.scans.vectors) > threshold, he, self.scans.mpp, settings)
            inside, (x0, y0, x1, y1) = self.inside(tile), tile
            return np.s_[y0:y1, x0:x1], mask[inner] & inside, lost_tissue(he, restain, self.scans.mpp)[inner] & inside

        return map_in_order(masks_of, self.tiles())
