"""Reading slides by region and scale. No other module knows of levels, transparency or bounds.

Level-0 pixels count from the corner of the scanned area, as in QuPath.
"""

import copy
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import cv2
import numpy as np
import openslide
from PIL import Image

from .errors import InputError

SLIDE_SUFFIXES = {".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".vmu", ".svslide", ".tif", ".tiff"}
SLIDE_SUFFIXES |= {".png", ".jpg", ".jpeg"}
GIVEN_MPP_RANGE = (0.05, 50.0)
STORED_MPP_RANGE = (0.05, 10.0)  # narrower, because 2,400 dpi and less are print sizes
LEVEL_TOLERANCE = 1.03  # a downsample of 4.0003 serves for 4
BLOCK_PX = 2048  # the most that is read at once

Image.MAX_IMAGE_PIXELS = 2**30  # Pillow's own limit is below the size of one kidney section


class Slide:
    """A whole-slide file or a plain image, `size_l0` (width, height) pixels at `mpp` µm each.

    A given `mpp` overrules the file's. `finest_mpp` promises that nothing finer will be read, which lets a
    JPEG be decoded at a fraction of its size.
    """

    def __init__(self, path: Path, mpp: float | None = None, finest_mpp: float = 0.0) -> None:
        self.path = path
        if not path.is_file():
            raise InputError(f"{path}: no such slide")
        with self._reading():
            self._file = _Pyramid(path) if openslide.OpenSlide.detect_format(path) else _PlainImage(path)
        self.size_l0: tuple[int, int] = self._file.size_l0
        self.corner_l0 = np.zeros(2)
        self.stored_mpp = self._file.mpp_xy[0]
        self.mpp = self._checked_mpp(mpp)
        if isinstance(self._file, _PlainImage):
            with self._reading():
                self._file.reduce_by_at_most(finest_mpp / self.mpp * LEVEL_TOLERANCE)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def size_at(self, mpp: float) -> tuple[int, int]:
        """The width and height in pixels of `mpp` µm that cover the slide."""
        width, height = (math.ceil(side * self.mpp / mpp - 1e-6) for side in self.size_l0)
        return width, height

    def read(
        self, xy_l0: tuple[float, float], size_px: tuple[int, int], mpp: float, tolerance: float = LEVEL_TOLERANCE
    ) -> np.ndarray:
        """(height, width, 3) 8-bit RGB at `mpp` with its corner at `xy_l0`; white where nothing was scanned.

        It comes from the coarsest level that is at most `tolerance` times too coarse.
        """
        wanted_downsample = mpp / self.mpp
        downsamples = self._file.downsamples
        level = max((i for i, d in enumerate(downsamples) if d <= wanted_downsample * tolerance), default=0)
        # Average whole bins of pixels first; what is left is less than twofold, and can be interpolated.
        bin_px = max(1, int(wanted_downsample / downsamples[level] * LEVEL_TOLERANCE))
        bin_l0 = downsamples[level] * bin_px
        step = wanted_downsample / bin_l0
        corner = (self.corner_l0 + xy_l0) / bin_l0
        first = np.floor(corner).astype(int)
        count = np.ceil(corner + np.multiply(size_px, step) - 1e-6).astype(int) - first
        binned = self._read_bins(level, bin_px, first, count)
        shift = corner - first + step / 2 - 0.5
        if abs(step - 1) < 1e-9 and np.allclose(shift, 0):
            return binned
        to_binned = np.array([[step, 0, shift[0]], [0, step, shift[1]]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(binned, to_binned, size_px, flags=flags, borderMode=cv2.BORDER_REPLICATE)

    def cropped(self, bounds_l0: tuple[float, ...]) -> "Slide":
        """A box of this slide as a slide of its own, which is good while this one is open."""
        part, (x0, y0, x1, y1) = copy.copy(self), map(round, bounds_l0)
        part.corner_l0, part.size_l0 = self.corner_l0 + np.array([x0, y0]), (x1 - x0, y1 - y0)
        return part

    def overview(self, mpp: float) -> np.ndarray:
        return self.read((0, 0), self.size_at(mpp), mpp)

    def _read_bins(self, level: int, bin_px: int, first: np.ndarray, count: np.ndarray) -> np.ndarray:
        binned = np.full((count[1], count[0], 3), 255, np.uint8)
        level_size = np.ceil(np.divide(self._file.size_l0, self._file.downsamples[level]) - 1e-6).astype(int)
        start, stop = np.maximum(first, 0), np.minimum(first + count, -(-level_size // bin_px))
        bins_per_block = max(1, BLOCK_PX // bin_px)
        for y in range(start[1], stop[1], bins_per_block):
            for x in range(start[0], stop[0], bins_per_block):
                end = np.minimum(np.minimum((x + bins_per_block, y + bins_per_block), stop) * bin_px, level_size)
                with self._reading():
                    block = self._file.read(level, (x * bin_px, y * bin_px, int(end[0]), int(end[1])), bin_px)
                top, left = y - first[1], x - first[0]
                binned[top : top + block.height, left : left + block.width] = np.asarray(block)
        return binned

    def _checked_mpp(self, given_mpp: float | None) -> float:
        advice = "give its µm per pixel with --mpp, or in the sheet's mpp column"
        mpp_x, mpp_y = self._file.mpp_xy
        if mpp_x and mpp_y and not math.isclose(mpp_x, mpp_y, rel_tol=0.02):
            raise InputError(f"{self.path}: its pixels are not square ({mpp_x:g} by {mpp_y:g} µm); resample it")
        mpp, (lowest, highest) = (mpp_x, STORED_MPP_RANGE) if given_mpp is None else (given_mpp, GIVEN_MPP_RANGE)
        if mpp is None:
            raise InputError(f"{self.path}: no scale could be read from the file; {advice}")
        if not lowest <= mpp <= highest:
            raise InputError(f"{self.path}: {mpp:g} µm per pixel is not plausible for a slide; {advice}")
        return mpp

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (openslide.OpenSlideError, OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            raise InputError(f"{self.path}: cannot be read as a slide ({error})") from error


class _Pyramid:
    """Anything that OpenSlide opens."""

    def __init__(self, path: Path) -> None:
        self._slide = openslide.OpenSlide(path)
        properties = self._slide.properties
        width, height = self._slide.dimensions
        self._origin = [int(properties.get(f"openslide.bounds-{axis}", 0)) for axis in "xy"]
        self._background = "#" + properties.get("openslide.background-color", "ffffff")
        self.size_l0 = (
            int(properties.get("openslide.bounds-width", width)),
            int(properties.get("openslide.bounds-height", height)),
        )
        self.downsamples = list(self._slide.level_downsamples)
        self.mpp_xy = [float(properties.get(f"openslide.mpp-{axis}", 0)) or None for axis in "xy"]

    def read(self, level: int, box: tuple[int, int, int, int], bin_px: int) -> Image.Image:
        x, y = (origin + round(box[axis] * self.downsamples[level]) for axis, origin in enumerate(self._origin))
        region = self._slide.read_region((x, y), level, (box[2] - box[0], box[3] - box[1]))
        return _flattened(region, self._background).reduce(bin_px)

    def close(self) -> None:
        self._slide.close()


class _PlainImage:
    """PNG, JPEG and untiled TIFF. These cannot be decoded in part, so the first read holds the whole image."""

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

    def read(self, level: int, box: tuple[int, int, int, int], bin_px: int) -> Image.Image:
        with self._decoding:
            if not self._is_decoded:
                self._image.load()
                self._image, self._is_decoded = _flattened(self._image, "white"), True
        return self._image.reduce(bin_px, box) if bin_px > 1 else self._image.crop(box)

    def close(self) -> None:
        self._image.close()


def _flattened(image: Image.Image, background: str) -> Image.Image:
    """8-bit RGB, with `background` showing through whatever is transparent."""
    if image.mode.startswith(("I", "F")):
        raise ValueError("grey images of more than 8 bits are not supported")
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    rgba = image if image.mode == "RGBA" else image.convert("RGBA")
    flat = Image.new("RGB", image.size, background)
    flat.paste(rgba, mask=rgba)
    return flat
