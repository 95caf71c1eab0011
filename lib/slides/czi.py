"""Zeiss CZI, through the maker's pylibCZIrw."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from ..errors import need_extra
from ..tiling import Tile
from .pixels import as_image, full_scale

LEVEL_COUNT = 8  # the library finds the stored level for any zoom
MAX_FIELD_PX = 2**27  # smaller images may have no pyramid, and the library would then pick pixels, not average them


class CziFile:
    """All scenes on one canvas; of a stack or a time series, the first plane."""

    def __init__(self, path: Path) -> None:
        need_extra("czi", "pylibCZIrw", str(path))
        from pylibCZIrw import czi

        self._reader = czi.CziReader(str(path))
        self._x, self._y, width, height = self._reader.total_bounding_rectangle
        self.size_l0 = width, height
        self.downsamples = [2.0**level for level in range(LEVEL_COUNT if width * height > MAX_FIELD_PX else 1)]
        scaling = self._reader.metadata["ImageDocument"]["Metadata"].get("Scaling") or {}
        metres = {each["@Id"]: float(each["Value"]) for each in (scaling.get("Items") or {}).get("Distance", [])}
        self.mpp_xy = [metres.get(axis, 0) * 1e6 or None for axis in "XY"]
        self.channel_count = len(self._reader.pixel_types)
        self._channels = sorted(self._reader.pixel_types)[:3]
        self._is_colour = self._reader.pixel_types[self._channels[0]].startswith("Bgr")
        self._white = 255.0
        if self._reader.pixel_types[self._channels[0]] not in ("Bgr24", "Gray8"):
            self._white = full_scale(self._values((0, 0, width, height), min(1, 1024 / max(width, height)), 0))

    def read(self, level: int, box: Tile, bin_px: int) -> Image.Image:
        x0, y0, x1, y1 = (side * 2**level for side in box)
        values = self._values((x0, y0, x1 - x0, y1 - y0), 0.5**level, float(self._is_colour))
        return as_image(values, self._white).reduce(bin_px)

    def close(self) -> None:
        self._reader.close()

    def _values(self, xywh: Tile, zoom: float, background: float) -> np.ndarray:
        roi = (self._x + xywh[0], self._y + xywh[1], *xywh[2:])
        if self._is_colour:
            return cv2.cvtColor(
                self._reader.read(roi, zoom=zoom, background_pixel=(background,) * 3), cv2.COLOR_BGR2RGB
            )
        return np.dstack([self._reader.read(roi, {"C": channel}, zoom=zoom) for channel in self._channels])
