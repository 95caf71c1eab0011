"""Whatever OpenSlide opens."""

from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import openslide
from PIL import Image

from ..tiling import Tile
from .jpeg_tiles import JpegTiles
from .pixels import binned, flattened


class ScannerFile:
    """`origin_l0` is the corner of the scanned area on the scanner's whole canvas."""

    def __init__(self, path: Path) -> None:
        self._slide = openslide.OpenSlide(path)
        self.properties = properties = dict(self._slide.properties)
        width, height = self._slide.dimensions
        self.origin_l0 = [int(properties.get(f"openslide.bounds-{axis}", 0)) for axis in "xy"]
        self._background = "#" + properties.get("openslide.background-color", "ffffff")
        self.size_l0 = (
            int(properties.get("openslide.bounds-width", width)),
            int(properties.get("openslide.bounds-height", height)),
        )
        self.downsamples = list(self._slide.level_downsamples)
        self.mpp_xy = [float(properties.get(f"openslide.mpp-{axis}", 0)) or None for axis in "xy"]
        self._tiles: JpegTiles | None = None
        if properties["openslide.vendor"] in ("aperio", "generic-tiff"):
            with suppress(ValueError, openslide.OpenSlideError):
                self._tiles = _tiles_if_alike(path)

    def read(self, level: int, box: Tile, bin_px: int) -> Image.Image | np.ndarray:
        if self._tiles and (size_px := self._slide.level_dimensions[level]) in self._tiles.levels:
            return binned(self._tiles.read(size_px, box), bin_px)
        x, y = (origin + round(box[axis] * self.downsamples[level]) for axis, origin in enumerate(self.origin_l0))
        region = self._slide.read_region((x, y), level, (box[2] - box[0], box[3] - box[1]))
        if cv2.extractChannel(rgba := np.asarray(region), 3).all():
            return cv2.cvtColor(binned(rgba, bin_px), cv2.COLOR_RGBA2RGB)  # several times as fast as Pillow
        return flattened(region, self._background).reduce(bin_px)

    def close(self) -> None:
        self._slide.close()
        if self._tiles:
            self._tiles.close()


def _tiles_if_alike(path: Path) -> JpegTiles:
    """A file's tags and its JPEG streams can disagree on the colours. OpenSlide's reading of them holds."""
    tiles = JpegTiles(path)
    with openslide.OpenSlide(path) as slide:  # one of its own, since an error leaves it unusable
        for level, size_px in enumerate(slide.level_dimensions):
            if size_px in tiles.levels:
                corner = np.asarray(slide.read_region((0, 0), level, (1, 1)), int)[..., :3]
                if np.abs(tiles.read(size_px, (0, 0, 1, 1)) - corner).max() > 4:
                    del tiles.levels[size_px]
    return tiles


def dicom_series(path: Path) -> str | None:
    """What the files of one DICOM slide have in common. None for a file that cannot be opened."""
    try:
        with openslide.OpenSlide(path) as slide:
            return slide.properties.get("dicom.SeriesInstanceUID")
    except openslide.OpenSlideError:
        return None
