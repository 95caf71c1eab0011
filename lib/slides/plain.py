"""PNG, JPEG and untiled TIFF. These cannot be decoded in part, so the first read holds the whole image."""

import threading
from pathlib import Path

import numpy as np
from PIL import Image

from .pixels import Box, as_image, flattened, full_scale

Image.MAX_IMAGE_PIXELS = 2**29  # Pillow refuses twice this; its own limit is below the size of one kidney section


class PlainFile:
    def __init__(self, path: Path) -> None:
        self._image: Image.Image = Image.open(path)
        self._decoding = threading.Lock()
        self._is_decoded = False
        self.size_l0 = self._image.size
        self.downsamples = [1.0]
        # In PNG and JPEG the dots per inch are a print size, even in files from a microscope.
        dpi = self._image.info.get("dpi", (0, 0)) if self._image.format == "TIFF" else (0, 0)
        self.mpp_xy = [25_400 / float(dots) if dots > 1 else None for dots in dpi]

    def reduce_by_at_most(self, factor: float) -> None:
        width, height = (max(1, int(side / max(factor, 1))) for side in self.size_l0)
        if draft := self._image.draft(None, (width, height)):
            self.downsamples = [self.size_l0[0] / draft[1][2]]

    def read(self, level: int, box: Box, bin_px: int) -> Image.Image:
        with self._decoding:
            if not self._is_decoded:
                self._image.load()
                if self._image.mode.startswith(("I", "F")):
                    values = np.asarray(self._image)
                    self._image = as_image(values[..., None], full_scale(values))
                self._image, self._is_decoded = flattened(self._image, "white"), True
        return self._image.reduce(bin_px, box) if bin_px > 1 else self._image.crop(box)

    def close(self) -> None:
        self._image.close()
