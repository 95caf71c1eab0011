"""The mean of each signal in each zone of each lobulus, summed up a tile at a time."""

from itertools import product

import cv2
import numpy as np
import pandas as pd

from ..parallel import map_in_order
from ..slides import Slide
from ..stains import optical_density
from .fat import MAX_RADIUS_UM, fat_mask
from .lobuli import Zoning, zones_of
from .section import GRID_MPP, Section
from .signals import Basis, Signal

TILE_PX = 2048
CELL_UM = 2.0  # pixels are pooled to cells of about this size, each of which falls in one zone


def reading_mpp(slide: Slide, signal_mpp: float) -> float:
    """A whole multiple of the slide's scale, so that no pixel is interpolated."""
    return slide.mpp * max(1, int(1.1 * signal_mpp / slide.mpp))


def zone_means(
    slide: Slide, section: Section, zoning: Zoning, zone_count: int, signals: list[Signal], mpp: float
) -> pd.DataFrame:
    """`signal, lobulus, zone, mean, area_um2, is_cut`, for each zone that has an area. The slide is read at `mpp`."""
    cell_px = max(1, round(CELL_UM / mpp))
    bases = list(dict.fromkeys(signal.basis for signal in signals))
    margin = round(2.5 * MAX_RADIUS_UM / mpp) if "share of area" in bases else 0  # vacuoles on a seam are seen whole
    lobuli = zoning.lobuli * ~section.is_gap
    bin_count = (int(lobuli.max()) + 1) * zone_count
    cells_per_tile, cell_mpp = TILE_PX // cell_px, cell_px * mpp
    width, height = (side // cell_px for side in slide.size_at(mpp))

    def tile_sums(corner: tuple[int, int]) -> np.ndarray:
        """(1 + signals, bins): the count of cells, and each signal's sum over them."""
        size = min(cells_per_tile, width - corner[0]), min(cells_per_tile, height - corner[1])
        step = cell_mpp / GRID_MPP
        to_grid = np.column_stack([step * np.eye(2), (np.add(corner, 0.5)) * step - 0.5])
        portality, numbers = (
            cv2.warpAffine(image, to_grid, size, flags=how | cv2.WARP_INVERSE_MAP, borderMode=cv2.BORDER_REPLICATE)
            for image, how in ((zoning.portality, cv2.INTER_LINEAR), (lobuli, cv2.INTER_NEAREST))
        )
        zones = zones_of(portality, zone_count)
        bins = ((numbers.astype(np.intp) * zone_count + zones - 1) * ((zones > 0) & (numbers > 0))).ravel()
        if not bins.any():
            return np.zeros((1 + len(signals), 1))
        x_l0, y_l0 = (np.multiply(corner, cell_px) - margin) * mpp / slide.mpp
        rgb = slide.read((x_l0, y_l0), (size[0] * cell_px + 2 * margin, size[1] * cell_px + 2 * margin), mpp)
        inner = np.s_[margin : margin + size[1] * cell_px, margin : margin + size[0] * cell_px]
        cells = {
            basis: cv2.resize(_pixels_as(basis, rgb, section, mpp)[inner], size, interpolation=cv2.INTER_AREA)
            for basis in bases
        }
        values = [cv2.transform(cells[signal.basis], signal.weights[None]).ravel() for signal in signals]
        return np.array([np.bincount(bins, weights, bin_count) for weights in (None, *values)])

    sums = np.zeros((1 + len(signals), bin_count))
    for part in map_in_order(tile_sums, product(range(0, width, cells_per_tile), range(0, height, cells_per_tile))):
        sums += part
    bins = zone_count + np.flatnonzero(sums[0, zone_count:])
    cut = sorted(zoning.cut_lobuli)
    return pd.concat(
        pd.DataFrame(
            {
                "signal": signal.name,
                "lobulus": bins // zone_count,
                "zone": bins % zone_count + 1,
                "mean": (signal_sums[bins] / sums[0, bins]).round(5),
                "area_um2": (sums[0, bins] * cell_mpp**2).round(1),
                "is_cut": np.isin(bins // zone_count, cut),
            }
        )
        for signal, signal_sums in zip(signals, sums[1:], strict=True)
    )


def _pixels_as(basis: Basis, rgb: np.ndarray, section: Section, mpp: float) -> np.ndarray:
    """Pixel by pixel, before any pooling: the density of a mean colour is less than the mean of the densities."""
    if basis == "optical density":
        return optical_density(rgb, section.glass_rgb)
    return (rgb if basis == "pixel value" else fat_mask(section.clear(rgb), mpp)).astype(np.float32)
