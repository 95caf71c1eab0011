"""Writing images of any size as tiled, pyramidal OME-TIFF."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any
from uuid import NAMESPACE_URL, uuid5

import numpy as np
import tifffile

from .files import replacing

TILE_PX = 512


def write_label_pyramid(path: Path, labels: Any, mpp: float) -> None:
    """`labels` is a (height, width) array of NumPy or Zarr, read a tile at a time. Levels pick, and do not blend."""
    level_count = 1 + max(0, int(np.ceil(np.log2(max(labels.shape) / TILE_PX))))
    uuid = str(uuid5(NAMESPACE_URL, path.name))  # the default holds the time and the network card's address
    with replacing(path) as scratch, tifffile.TiffWriter(scratch, bigtiff=True, ome=True) as tiff:
        for level in range(level_count):
            step = 2**level
            tiff.write(
                _tiles(labels, step),
                shape=tuple(-(-side // step) for side in labels.shape),
                dtype=labels.dtype,
                tile=(TILE_PX, TILE_PX),
                compression="zlib",
                compressionargs={"level": 1},
                maxworkers=1,
                resolution=(1e4 / mpp / step,) * 2,
                resolutionunit="centimeter",
                subifds=level_count - 1 if level == 0 else None,
                subfiletype=int(level > 0),
                metadata={"axes": "YX", "PhysicalSizeX": mpp, "PhysicalSizeY": mpp, "UUID": uuid}
                if level == 0
                else None,
            )


def _tiles(labels: Any, step: int) -> Iterator[np.ndarray]:
    span = TILE_PX * step
    for top, left in product(*(range(0, side, span) for side in labels.shape)):
        yield labels[top : top + span : step, left : left + span : step]
