"""Small slides in the formats of scanners."""

import io
import struct
from itertools import product

import numpy as np
import tifffile
from PIL import Image
from pylibCZIrw import czi


def write_ome(path, rgb, size, unit="µm", coarse_level_colour=None):
    """With one more level, at a quarter of the size."""
    metadata = {f"PhysicalSize{axis}{key}": value for axis in "XY" for key, value in (("", size), ("Unit", unit))}
    coarse = np.array(Image.fromarray(rgb).reduce(4))
    with tifffile.TiffWriter(path, ome=True) as tiff:
        tiff.write(rgb, tile=(256, 256), subifds=1, metadata=metadata)
        tiff.write(
            coarse if coarse_level_colour is None else coarse * 0 + coarse_level_colour, tile=(256, 256), subfiletype=1
        )


def write_czi(path, pixels, mpp):
    with czi.create_czi(str(path)) as file:
        file.write(np.ascontiguousarray(pixels[..., ::-1]), location=(-5000, 300))  # stage coordinates
        file.write_metadata(scale_x=mpp / 1e6, scale_y=mpp / 1e6)


def write_mirax(path, rgb, mpp, first_tile, without_tile=None):
    """One level of 256 px tiles, placed from `first_tile` on in a canvas of 32 by 32."""
    (folder := path.with_suffix("")).mkdir()
    path.touch()
    data, records = b"", []
    for row, column in product(range(len(rgb) // 256), range(rgb.shape[1] // 256)):
        if (column, row) != without_tile:
            Image.fromarray(rgb[row * 256 :, column * 256 :][:256, :256]).save(tile := io.BytesIO(), "PNG")
            records += [(first_tile[1] + row) * 32 + first_tile[0] + column, len(data), tile.tell(), 0]
            data += tile.getvalue()
    (folder / "Data0000.dat").write_bytes(data)
    # Two root pointers, the level's pointer, an empty page that leads to the page of tiles, and that page.
    numbers = [45, 45, 49, 0, 57, len(records) // 4, 0, *records]
    (folder / "Index.dat").write_bytes(b"01.02" + b"0" * 32 + struct.pack(f"<{len(numbers)}i", *numbers))
    sections = {
        "GENERAL": f"SLIDE_VERSION=01.03 SLIDE_ID={'0' * 32} IMAGENUMBER_X=32 IMAGENUMBER_Y=32 "
        "OBJECTIVE_MAGNIFICATION=20",
        "HIERARCHICAL": "INDEXFILE=Index.dat HIER_COUNT=1 HIER_0_NAME=Slide~zoom~level HIER_0_COUNT=1 "
        "HIER_0_VAL_0_SECTION=LEVEL NONHIER_COUNT=0",
        "DATAFILE": "FILE_COUNT=1 FILE_0=Data0000.dat",
        "LEVEL": f"OVERLAP_X=0 OVERLAP_Y=0 MICROMETER_PER_PIXEL_X={mpp} MICROMETER_PER_PIXEL_Y={mpp} IMAGE_FORMAT=PNG "
        "IMAGE_FILL_COLOR_BGR=16777215 DIGITIZER_WIDTH=256 DIGITIZER_HEIGHT=256 IMAGE_CONCAT_FACTOR=0",
    }
    text = " ".join(f"[{name}] {keys}" for name, keys in sections.items())
    (folder / "Slidedat.ini").write_text(text.replace(" ", "\n").replace("~", " "))
