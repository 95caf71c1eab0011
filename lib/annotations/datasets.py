"""Pascal VOC and COCO. Both say how large the labelled image was, which may be a reduced copy of the slide."""

from pathlib import PureWindowsPath
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
import shapely

from .shapes import IGNORE, Annotation, repaired
from .viewers import number

Labelled = tuple[list[Annotation], tuple[float, float]]  # and the image's size; zeros if it is not given


def voc_annotations(root: Element) -> Labelled:
    """A `difficult` object is neither target nor background, as in the VOC challenge."""
    annotations = []
    for element in root.findall("object"):
        box = shapely.box(*(number(element.findtext(f"bndbox/{side}")) for side in ("xmin", "ymin", "xmax", "ymax")))
        is_difficult = element.findtext("difficult", "").strip() == "1"
        annotations.append(Annotation(IGNORE if is_difficult else element.findtext("name", "").strip(), box))
    return annotations, (number(root.findtext("size/width") or "0"), number(root.findtext("size/height") or "0"))


def coco_annotations(document: dict[str, Any], slide_stem: str) -> Labelled:
    """Of the only image, or of the one with the slide's name. Outlines if there are any; a crowd is ignored."""
    images = document["images"]
    if len(images) > 1:
        images = [
            each for each in images if PureWindowsPath(each["file_name"]).stem.casefold() == slide_stem.casefold()
        ]
    if len(images) != 1:
        raise ValueError(f"{len(images)} of its images are named {slide_stem}")
    names = {each["id"]: each["name"] for each in document["categories"]}
    annotations = []
    for each in (each for each in document["annotations"] if each["image_id"] == images[0]["id"]):
        if isinstance(rings := each.get("segmentation"), dict) and not each.get("iscrowd"):
            raise ValueError("its outlines are run-length masks; export them as polygons")
        if isinstance(rings, list) and any(len(ring) >= 6 for ring in rings):
            shape = shapely.union_all(
                [repaired(shapely.Polygon(np.reshape(ring, (-1, 2)))) for ring in rings if len(ring) >= 6]
            )
        else:
            x, y, width, height = each["bbox"]
            shape = shapely.box(x, y, x + width, y + height)
        annotations.append(Annotation(IGNORE if each.get("iscrowd") else names[each["category_id"]], shape))
    return annotations, (images[0].get("width") or 0, images[0].get("height") or 0)
