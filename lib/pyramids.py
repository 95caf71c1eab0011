"""Masks and label images of any size: held in compressed tiles, and stored as pyramidal OME-TIFF."""

import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import NAMESPACE_URL, uuid5

import numpy as np
import tifffile

from .files import replacing
from .tiling import tiles_over

TILE_PX = 512


def empty_mask(size_px: tuple[int, ...], dtype: type = np.uint8) -> Any:
    import zarr  # it takes a third of a second to load, which step 04 saves on boxes

    return zarr.create_array({}, shape=size_px[::-1], chunks=(TILE_PX, TILE_PX), dtype=dtype)


def add_block(mask: Any, place: tuple[slice, slice], block: np.ndarray) -> None:
    """Set the block's true pixels to 255, and leave the others as they are."""
    if block.any():
        mask[place] |= block * np.uint8(255)


def mask_from(blocks: Iterable[tuple[tuple[slice, slice], np.ndarray]], size_px: tuple[int, int]) -> Any:
    mask = empty_mask(size_px)
    for place, block in blocks:
        add_block(mask, place, block)
    return mask


@contextmanager
def opened_mask(path: Path) -> Iterator[tuple[Any, float]]:
    """A stored mask as a Zarr array, and its µm per pixel."""
    import zarr

    with tifffile.TiffFile(path) as tiff:
        pixels = tifffile.xml2dict(tiff.ome_metadata or "")["OME"]["Image"]["Pixels"]
        yield zarr.open_array(tiff.aszarr(level=0), mode="r"), float(pixels["PhysicalSizeX"])


def write_label_pyramid(path: Path, labels: Any, mpp: float) -> None:
    """`labels` is a (height, width) array of NumPy or Zarr, read a tile at a time. Levels pick, and do not blend."""
    level_count = 1 + max(0, int(np.ceil(np.log2(max(labels.shape) / TILE_PX))))
    uuid = str(uuid5(NAMESPACE_URL, path.name))  # the default holds the time and the network card's address
    with replacing(path) as scratch, tifffile.TiffWriter(scratch, bigtiff=True, ome=True) as tiff:
        for level in range(level_count):
            step, halved = 2**level, empty_mask(tuple(-(-side // 2) for side in labels.shape[::-1]), labels.dtype)
            tiff.write(
                _tiles(labels, halved),
                shape=labels.shape,
                dtype=labels.dtype,
                tile=(TILE_PX, TILE_PX),
                compression="zlib",
                resolution=(1e4 / mpp / step,) * 2,
                resolutionunit="centimeter",
                subifds=level_count - 1 if level == 0 else None,
                subfiletype=int(level > 0),
                metadata={"axes": "YX", "PhysicalSizeX": mpp, "PhysicalSizeY": mpp, "UUID": uuid}
                if level == 0
                else None,
            )
            labels = halved


def _tiles(labels: Any, halved: Any) -> Iterator[bytes]:
    """Compressed tiles, row by row. On the way, every second pixel goes into the next level."""
    blank = zlib.compress(np.zeros((TILE_PX, TILE_PX), labels.dtype).tobytes())
    for x0, y0, x1, y1 in tiles_over(np.array([0, 0, *labels.shape[::-1]]), labels.shape, TILE_PX):
        if (tile := labels[y0:y1, x0:x1]).any():
            halved[y0 // 2 : -(-y1 // 2), x0 // 2 : -(-x1 // 2)] = tile[::2, ::2]
            yield zlib.compress(np.pad(tile, ((0, TILE_PX - (y1 - y0)), (0, TILE_PX - (x1 - x0)))).tobytes(), 1)
        else:
            yield blank
