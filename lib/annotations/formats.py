"""Telling which kind a label file is, and bringing its shapes into the slide's frame."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree.ElementTree import ParseError

import defusedxml.ElementTree
import numpy as np
import shapely

from ..affine import apply_affine, scaling
from ..errors import InputError
from ..files import check_size
from .datasets import Labelled, coco_annotations, voc_annotations
from .geojson import geojson_annotations, load_json
from .masks import read_mask
from .points import read_classed_points
from .shapes import Annotation, name_key
from .viewers import asap_annotations, imagescope_annotations, ndpa_annotations, ndpa_frame

JSON_SUFFIXES, XML_SUFFIXES = {".geojson", ".json"}, {".xml", ".ndpa", ".annotations"}
VECTOR_SUFFIXES = JSON_SUFFIXES | XML_SUFFIXES
TABLE_SUFFIXES = {".csv", ".tsv", ".txt"}
MASK_SUFFIXES = {".png", ".tif", ".tiff", ".bmp"}
LABEL_SIGNS = re.compile(rb'"(coordinates|features|categories|annotations|file_name)"|<(ASAP_)?[Aa]nnotations?\b')
MAX_LABEL_MB, MAX_VERTICES = 1000, 30_000_000


@dataclass(frozen=True)
class Canvas:
    """What label files need to know of their slide. `origin` is the scanned area's corner on the scanner's canvas."""

    size: tuple[int, int]
    name: str = ""
    origin: Sequence[int] = (0, 0)
    properties: Mapping[str, str] = field(default_factory=dict)


def read_annotations(
    path: Path, canvas: Canvas, classes: Sequence[str], aliases: Sequence[str] = (), counts_from: str = ""
) -> list[Annotation]:
    """Every shape in a label file, in the slide's own pixels from the corner of its scanned area.

    The viewers that write XML count from the corner of the canvas, and QuPath from that of the scanned area.
    `counts_from` overrules that, with `canvas` or `scan`.
    """
    if not path.is_file():
        raise InputError(f"{path}: no such label file")
    suffix, known_keys = path.suffix.lower(), set(map(name_key, [*classes, *aliases]))
    if suffix in MASK_SUFFIXES:
        return read_mask(path, canvas.size, classes)
    check_size(path, MAX_LABEL_MB)
    to_px, usual_corner = scaling(1), "scan"
    try:
        if suffix in TABLE_SUFFIXES:
            annotations = read_classed_points(path)
        elif suffix in JSON_SUFFIXES:
            if isinstance(document := load_json(path), dict) and "categories" in document:
                annotations, to_px = _enlarged(coco_annotations(document, canvas.name), canvas)
            else:
                annotations = geojson_annotations(document, path)
        elif suffix not in XML_SUFFIXES:
            raise ValueError("labels are GeoJSON, COCO, XML, NDPA, points in CSV, or a mask in PNG, TIFF or BMP")
        elif (root := defusedxml.ElementTree.fromstring(path.read_bytes().lstrip())).tag == "ASAP_Annotations":
            annotations, usual_corner = list(asap_annotations(root)), "canvas"
        elif root.tag == "Annotations":
            annotations = list(imagescope_annotations(root, lambda name: name_key(name) in known_keys))
        elif root.tag == "annotation":
            annotations, to_px = _enlarged(voc_annotations(root), canvas)
        elif root.tag != "annotations" or (len(root) and root.find("ndpviewstate") is None):
            raise ValueError(f"<{root.tag}> is not the XML of ASAP, ImageScope, HALO, NDP.view or Pascal VOC")
        elif "hamamatsu.XOffsetFromSlideCentre" not in canvas.properties:
            raise ValueError("NDP.view's labels need the NDPI slide that they were drawn on")
        else:
            annotations, to_px = list(ndpa_annotations(root)), ndpa_frame(canvas.properties, np.array(canvas.size))
    except defusedxml.DefusedXmlException as error:
        raise InputError(f"{path}: XML with entities is not read") from error
    except (
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        RecursionError,
        ParseError,
        shapely.errors.ShapelyError,
    ) as error:
        raise InputError(f"{path}: cannot be read as labels ({'no ' * isinstance(error, KeyError)}{error})") from error

    shapes = np.array([each.shape_l0 for each in annotations], object)
    if (vertex_count := shapely.get_num_coordinates(shapes).sum()) > MAX_VERTICES:
        raise InputError(f"{path} has {vertex_count:,} vertices; the limit is {MAX_VERTICES:,}")
    if annotations and not vertex_count:
        raise InputError(f"{path}: none of its {len(annotations)} annotations has a shape that can be read")
    to_px[:, 2] -= canvas.origin if (counts_from or usual_corner) == "canvas" else 0
    if np.array_equal(to_px, scaling(1)):
        return annotations
    shapes = shapely.transform(shapes, lambda xy: apply_affine(to_px, xy))
    return [each._replace(shape_l0=shape) for each, shape in zip(annotations, shapes, strict=True)]


def may_hold_labels(path: Path) -> bool:
    """False for the JSON and XML in which scanners and other programs keep their own notes on a slide."""
    if path.suffix.lower() not in (".json", ".xml"):
        return True
    with path.open("rb") as file:
        start = file.read(2**16).replace(b"\0", b"")
    return len(start) < 16 or LABEL_SIGNS.search(start) is not None


def _enlarged(labelled: Labelled, canvas: Canvas) -> tuple[list[Annotation], np.ndarray]:
    annotations, (width, height) = labelled
    if not width or not height:
        return annotations, scaling(1)
    if abs(height - canvas.size[1] * width / canvas.size[0]) > max(2, 0.01 * height):
        raise ValueError(
            f"drawn on {width:g} x {height:g} px, which is no copy of a slide of {canvas.size[0]} x {canvas.size[1]}"
        )
    return annotations, np.column_stack([np.diag(np.divide(canvas.size, (width, height))), (0, 0)])
