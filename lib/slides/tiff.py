"""OME-TIFF, ImageJ's TIFF and TIFF of more than 8 bits: OpenSlide and Pillow miss their pyramid, scale or depth."""

from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from ..tiling import Tile
from .pixels import as_image, full_scale

UM_PER_UNIT = {"µm": 1, "μm": 1, "um": 1, "micron": 1, r"\u00B5m": 1, "nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6}


def needs_tifffile(path: Path) -> bool:
    try:
        with tifffile.TiffFile(path) as tiff:
            return tiff.is_ome or tiff.is_imagej or (tiff.pages.first.bitspersample > 8 and not tiff.is_ndpi)
    except (tifffile.TiffFileError, IndexError):
        return False


class TiffFile:
    """The file's largest image; of a stack or a time series, the first plane."""

    def __init__(self, path: Path) -> None:
        import zarr  # it takes a third of a second to load

        self._tiff = tifffile.TiffFile(path)
        index, series = max(
            enumerate(self._tiff.series), key=lambda each: each[1].sizes["width"] * each[1].sizes["height"]
        )
        self._axes, self._page = series.axes, series.keyframe
        self._levels = [zarr.open_array(series.aszarr(level=level), mode="r") for level in range(len(series.levels))]
        widths, heights = (np.array([level.shape[self._axes.index(axis)] for level in self._levels]) for axis in "XY")
        self.size_l0 = int(widths[0]), int(heights[0])
        # A level's size was rounded; its pixels are still a whole number of level 0's.
        ratios = widths[0] / widths
        self.downsamples = np.where(np.abs(widths[0] / ratios.round() - widths) < 1, ratios.round(), ratios).tolist()
        self.channel_count = series.shape[self._axes.index("C")] if "C" in self._axes else 1
        self.mpp_xy = self._stored_mpp(index)
        self._white = 255.0
        if series.dtype != np.uint8:
            step = 1 + max(widths[-1], heights[-1]) // 4096
            self._white = full_scale(self._values(-1, np.s_[::step], np.s_[::step]))

    def read(self, level: int, box: Tile, bin_px: int) -> Image.Image:
        values = self._values(level, np.s_[box[0] : box[2]], np.s_[box[1] : box[3]])
        if self._page.photometric == tifffile.PHOTOMETRIC.PALETTE and self._page.colormap is not None:
            values = (self._page.colormap.T // 257).astype(np.uint8)[values[..., 0]]
        elif self._page.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
            values = (self._white - values).astype(values.dtype)
        has_alpha = values.shape[2] in (2, 4) and any(self._page.extrasamples)
        return as_image(values, self._white, has_alpha).reduce(bin_px)

    def close(self) -> None:
        self._tiff.close()

    def _values(self, level: int, xs: slice, ys: slice) -> np.ndarray:
        """(height, width, channels)."""
        wanted = {"X": xs, "Y": ys} | ({"S": np.s_[:4]} if "S" in self._axes else {"C": np.s_[:3]})
        values = np.asarray(self._levels[level][tuple(wanted.get(axis, 0) for axis in self._axes)])
        kept = [axis for axis in self._axes if axis in wanted]
        return np.atleast_3d(np.moveaxis(values, (kept.index("Y"), kept.index("X")), (0, 1)))

    def _stored_mpp(self, series_index: int) -> list[float | None]:
        if self._tiff.is_ome:
            images = tifffile.xml2dict(self._tiff.ome_metadata or "")["OME"]["Image"]
            pixels = (images[series_index] if isinstance(images, list) else images)["Pixels"]
            sizes = [
                (pixels.get(f"PhysicalSize{axis}", 0), pixels.get(f"PhysicalSize{axis}Unit", "µm")) for axis in "XY"
            ]
            return [float(size) * UM_PER_UNIT.get(unit, 0) or None for size, unit in sizes]
        unit_um = {2: 25_400, 3: 1e4}.get(self._page.resolutionunit, 0)
        unit_um = UM_PER_UNIT.get((self._tiff.imagej_metadata or {}).get("unit", ""), unit_um)
        return [
            unit_um / dots if unit_um and dots and (dots != 1 or unit_um == 1) else None
            for dots in self._page.resolution
        ]
