"""PNG, JPEG and untiled TIFF. These cannot be decoded in part, so the first read holds the whole image."""

import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import simplejpeg
from PIL import Image

from ..tiling import Tile
from .pixels import as_image, binned, flattened, full_scale

Image.MAX_IMAGE_PIXELS = 2**29  # Pillow refuses twice this; its own limit is below the size of one kidney section


class PlainFile:
    def __init__(self, path: Path) -> None:
        self._path, self._image = path, Image.open(path)
        self._decoding = threading.Lock()
        self._pixels: Image.Image | np.ndarray | None = None
        self.size_l0 = self._image.size
        self.downsamples = [1.0]
        # In PNG and JPEG the dots per inch are a print size, even in files from a microscope.
        dpi = self._image.info.get("dpi", (0, 0)) if self._image.format == "TIFF" else (0, 0)
        self.mpp_xy = [25_400 / float(dots) if dots > 1 else None for dots in dpi]

    def reduce_by_at_most(self, factor: float) -> None:
        width, height = (max(1, int(side / max(factor, 1))) for side in self.size_l0)
        if draft := self._image.draft(None, (width, height)):
            self.downsamples = [self.size_l0[0] / draft[1][2]]

    def read(self, level: int, box: Tile, bin_px: int) -> Image.Image | np.ndarray:
        with self._decoding:
            if self._pixels is None:
                self._pixels = self._decoded()
        if isinstance(self._pixels, np.ndarray):
            return binned(self._pixels[box[1] : box[3], box[0] : box[2]], bin_px)
        return self._pixels.reduce(bin_px, box) if bin_px > 1 else self._pixels.crop(box)

    def close(self) -> None:
        self._image.close()
        self._pixels = None

    def _decoded(self) -> Image.Image | np.ndarray:
        if self._image.format == "JPEG" and self._image.mode == "RGB" and self._image.size == self.size_l0:
            # Nearly twice as fast, but it refuses any flaw. Pillow tells those that do harm from those that do not.
            with suppress(ValueError):
                return np.asarray(simplejpeg.decode_jpeg(self._path.read_bytes()))
        self._image.load()
        if self._image.mode.startswith(("I", "F")):
            values = np.asarray(self._image)
            return as_image(values[..., None], full_scale(values))
        return flattened(self._image, "white")
