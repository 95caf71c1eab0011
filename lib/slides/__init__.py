"""Reading slides by region and scale. No other module knows of levels, transparency or bounds.

Level-0 pixels count from the corner of the scanned area, as in QuPath. Where a file's pixels are not square, rows
are counted in pixel widths: `aspect` times the file's own.
"""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import cv2
import numpy as np
import openslide

from ..errors import InputError
from .czi import CziFile
from .pixels import SlideFile
from .plain import PlainFile
from .scanner import ScannerFile
from .tiff import TiffFile, needs_tifffile

SLIDE_SUFFIXES = {".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".vmu", ".svslide", ".tif", ".tiff"}
SLIDE_SUFFIXES |= {".czi", ".dcm", ".btf", ".avs", ".png", ".jpg", ".jpeg"}
GIVEN_MPP_RANGE = (0.05, 50.0)
STORED_MPP_RANGE = (0.05, 10.0)  # narrower, because 2,400 dpi and less are print sizes
LEVEL_TOLERANCE = 1.03  # a downsample of 4.0003 serves for 4
BLOCK_PX = 2048  # the most that is read at once
MAX_SIDE_MM = 160  # the largest glass slides are 150 by 100
SQUARE_TOLERANCE = 0.02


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
            self._file = _opened(path)
        self.stored_size, (self.stored_mpp, mpp_y) = self._file.size_l0, self._file.mpp_xy
        self.mpp = self._checked_mpp(mpp)
        aspect = mpp_y / self.stored_mpp if mpp_y and self.stored_mpp else 1.0
        self.aspect = round(aspect, 6) if abs(aspect - 1) > SQUARE_TOLERANCE else 1.0
        self.size_l0 = self.stored_size[0], round(self.stored_size[1] * self.aspect)
        if (side_mm := max(self.size_l0) * self.mpp / 1000) > MAX_SIDE_MM:
            raise InputError(
                f"{path} would be {side_mm:.0f} mm long at {self.mpp:g} µm/px; the limit is {MAX_SIDE_MM} mm"
            )
        self.corner_l0 = np.zeros(2)
        self.channel_count: int = getattr(self._file, "channel_count", 1)
        self.tissue_l0: np.ndarray | None = None
        self.canvas_origin, self.properties = (
            getattr(self._file, "origin_l0", [0, 0]),
            getattr(self._file, "properties", {}),
        )
        if isinstance(self._file, PlainFile):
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
        bin_l0 = downsamples[level] * bin_px * np.array([1, self.aspect])
        step = wanted_downsample / bin_l0
        corner = (self.corner_l0 + xy_l0) / bin_l0
        first = np.floor(corner).astype(int)
        count = np.ceil(corner + np.multiply(size_px, step) - 1e-6).astype(int) - first
        binned = self._read_bins(level, bin_px, first, count)
        shift = corner - first + step / 2 - 0.5
        if np.allclose(step, 1, rtol=1e-9) and np.allclose(shift, 0):
            return binned
        to_binned = np.column_stack([np.diag(step), shift])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(binned, to_binned, size_px, flags=flags, borderMode=cv2.BORDER_REPLICATE)

    def cropped(self, bounds_l0: tuple[float, ...]) -> "Slide":
        """A box of this slide as a slide of its own, which is good while this one is open."""
        part, (x0, y0, x1, y1) = copy.copy(self), map(round, bounds_l0)
        part.corner_l0, part.size_l0 = self.corner_l0 + np.array([x0, y0]), (max(1, x1 - x0), max(1, y1 - y0))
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
                x_l0, y_l0 = np.multiply((x, y), bin_px * self._file.downsamples[level])
                with self._reading(f" from x {x_l0:.0f}, y {y_l0:.0f} on"):
                    block = self._file.read(level, (x * bin_px, y * bin_px, int(end[0]), int(end[1])), bin_px)
                top, left = y - first[1], x - first[0]
                pixels = np.asarray(block)
                binned[top : top + pixels.shape[0], left : left + pixels.shape[1]] = pixels
        return binned

    def _checked_mpp(self, given_mpp: float | None) -> float:
        advice = "give its µm per pixel with --mpp, or in the sheet's mpp column"
        mpp, (lowest, highest) = (
            (self.stored_mpp, STORED_MPP_RANGE) if given_mpp is None else (given_mpp, GIVEN_MPP_RANGE)
        )
        if mpp is None:
            raise InputError(f"{self.path}: no scale could be read from the file; {advice}")
        if not lowest <= mpp <= highest:
            raise InputError(f"{self.path}: {mpp:g} µm per pixel is not plausible for a slide; {advice}")
        return mpp

    @contextmanager
    def _reading(self, where: str = "") -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # the readers' errors share no other base
            raise InputError(f"{self.path}: cannot be read as a slide{where} ({error})") from error


def _opened(path: Path) -> SlideFile:
    if path.suffix.lower() == ".czi":
        return CziFile(path)
    vendor = openslide.OpenSlide.detect_format(path)
    if vendor in (None, "generic-tiff") and needs_tifffile(path):
        return TiffFile(path)
    return ScannerFile(path) if vendor else PlainFile(path)
