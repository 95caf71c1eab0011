"""Named shapes, and what they mean to a study."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import shapely
from shapely import Geometry

from ..boxes import Boxes

IGNORE, REGION = "Ignore*", "Region*"
EVERYWHERE = shapely.box(-1e7, -1e7, 1e7, 1e7)
BORDER = "border"  # points on the edge of the epithelium


class Annotation(NamedTuple):
    name: str
    shape_l0: Geometry
    score: float | None = None
    title: str = ""  # of this one object


def name_key(name: str) -> str:
    """Class names are the same whatever their case, spacing or QuPath's star."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split()).rstrip("*")


def union_of(annotations: Sequence[Annotation], name: str) -> Geometry:
    return shapely.union_all([each.shape_l0 for each in annotations if name_key(each.name) == name_key(name)])


def stretched(annotations: list[Annotation], factor: float) -> list[Annotation]:
    """Along y: between a file's own pixels, if those are not square, and level 0."""
    if factor == 1:
        return annotations
    return [
        each._replace(shape_l0=shapely.transform(each.shape_l0, lambda xy: xy * (1, factor))) for each in annotations
    ]


def repaired(shape: Geometry) -> Geometry:
    return shape if shape.is_valid else shapely.make_valid(shape, method="structure", keep_collapsed=False)


def object_outline(shape: Geometry) -> Geometry:
    """The shape itself, unless it is an upright box: that stands for the ellipse inside it."""
    if not shape.area or shape.area < 0.99 * shape.envelope.area:
        return shape
    x0, y0, x1, y1 = shape.bounds
    circle = shapely.Point(0.5, 0.5).buffer(0.5, quad_segs=32)
    return shapely.transform(circle, lambda xy: xy * (x1 - x0, y1 - y0) + (x0, y0))


@dataclass(frozen=True)
class Labels:
    """A slide's objects by class, and the area in which nothing is right or wrong."""

    outlines_l0: np.ndarray
    boxes_l0: Boxes
    unlabelled_l0: Geometry

    @staticmethod
    def of(annotations: Sequence[Annotation], classes: Sequence[str]) -> "Labels":
        index_of = {name_key(name): index for index, name in enumerate(classes)}
        objects = [each for each in annotations if name_key(each.name) in index_of]
        outlines = np.array([each.shape_l0 for each in objects], object)
        boxes = Boxes.of(
            shapely.bounds(outlines),
            [index_of[name_key(each.name)] for each in objects],
            [1.0 if each.score is None else each.score for each in objects],
        )
        unlabelled = union_of(annotations, IGNORE)
        if not (region := union_of(annotations, REGION)).is_empty:
            unlabelled = unlabelled | (EVERYWHERE - region)
        shapely.prepare(unlabelled)
        return Labels(outlines, boxes, unlabelled)

    def where_labelled(self) -> "Labels":
        counts = self.covers(self.boxes_l0.centres)
        return Labels(self.outlines_l0[counts], self.boxes_l0[counts], self.unlabelled_l0)

    def without_points(self, radius_l0: float) -> "Labels":
        """The outlines and boxes alone. Around each point, the slide counts as unlabelled."""
        is_point = self.boxes_l0.is_point
        unlabelled = shapely.union_all([self.unlabelled_l0, *shapely.buffer(self.outlines_l0[is_point], radius_l0)])
        shapely.prepare(unlabelled)
        return Labels(self.outlines_l0[~is_point], self.boxes_l0[~is_point], unlabelled)

    def covers(self, xy_l0: np.ndarray) -> np.ndarray:
        """Which of (N, 2) points lie where the slide was labelled."""
        return ~shapely.contains_xy(self.unlabelled_l0, xy_l0[:, 0], xy_l0[:, 1])
