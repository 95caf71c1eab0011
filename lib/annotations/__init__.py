"""Label files in, named shapes out."""

from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError
from .geojson import read_geojson
from .masks import read_mask
from .points import read_classed_points
from .shapes import Annotation

VECTOR_SUFFIXES = {".geojson", ".json"}
TABLE_SUFFIXES = {".csv", ".tsv", ".txt"}
MASK_SUFFIXES = {".png", ".tif", ".tiff", ".bmp"}


def read_annotations(path: Path, size_l0: tuple[int, int], classes: Sequence[str]) -> list[Annotation]:
    """Every shape in a label file, in the level-0 pixels of a slide of `size_l0`."""
    if not path.is_file():
        raise InputError(f"{path}: no such label file")
    if path.suffix.lower() in TABLE_SUFFIXES:
        return read_classed_points(path)
    if path.suffix.lower() in VECTOR_SUFFIXES:
        return read_geojson(path)
    if path.suffix.lower() in MASK_SUFFIXES:
        return read_mask(path, size_l0, classes)
    raise InputError(f"{path}: labels must be QuPath GeoJSON, points in CSV, or a mask in PNG, TIFF or BMP")
