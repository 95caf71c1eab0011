"""The JPEG tiles of SVS and plain pyramidal TIFF, decoded directly: that is five times as fast as through OpenSlide."""

from itertools import product
from pathlib import Path
from threading import Lock

import numpy as np
import simplejpeg
import tifffile

from ..tiling import Tile

# Aperio stores RGB without saying so in the JPEG stream. This is Adobe's marker for "not YCbCr".
IS_RGB = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"


class JpegTiles:
    """`levels` has the levels that are stored so, by their width and height."""

    def __init__(self, path: Path) -> None:
        self._tiff, self._reading = tifffile.TiffFile(path), Lock()
        pages = [page.aspage() for page in self._tiff.pages]
        self.levels = {(page.imagewidth, page.imagelength): page for page in pages[::-1] if _is_jpeg_level(page)}

    def read(self, size_px: tuple[int, int], box: Tile) -> np.ndarray:
        page, (x0, y0, x1, y1) = self.levels[size_px], box
        width, height = page.tilewidth, page.tilelength
        header = b"\xff\xd8" + IS_RGB * (page.photometric == tifffile.PHOTOMETRIC.RGB) + (page.jpegtables or b"")[2:-2]
        rgb = np.full((y1 - y0, x1 - x0, 3), 255, np.uint8)
        x1, y1 = min(x1, size_px[0]), min(y1, size_px[1])
        for top, left in product(range(y0 - y0 % height, y1, height), range(x0 - x0 % width, x1, width)):
            index = top // height * -(-size_px[0] // width) + left // width
            with self._reading:
                self._tiff.filehandle.seek(page.dataoffsets[index])
                stream = self._tiff.filehandle.read(page.databytecounts[index])
            tile = simplejpeg.decode_jpeg(header + stream[2:])
            part = tile[max(0, y0 - top) : y1 - top, max(0, x0 - left) : x1 - left]
            rgb[max(0, top - y0) :, max(0, left - x0) :][: part.shape[0], : part.shape[1]] = part
        return rgb

    def close(self) -> None:
        self._tiff.close()


def _is_jpeg_level(page: tifffile.TiffPage) -> bool:
    """OpenSlide fills missing tiles in from other levels, so a level with gaps is left to it."""
    is_colour = page.samplesperpixel == 3 and page.planarconfig == tifffile.PLANARCONFIG.CONTIG
    return page.is_tiled and page.compression == tifffile.COMPRESSION.JPEG and is_colour and all(page.databytecounts)
