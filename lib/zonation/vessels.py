"""Portal fields and central veins: from boxes, points or outlines to the edges that distances start at."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
import shapely

from ..annotations.shapes import EVERYWHERE, Labels, object_outline
from ..parallel import map_in_order
from ..rasters import cells_in, outlines_of, rasterise, scaled
from ..registration.transform import Transform
from ..slides import Slide
from ..tissue import disc
from .section import GRID_MPP, Section

LUMEN_MPP = 2.0
SINUSOID_RADIUS_UM = 6  # what is narrower is no part of a lumen
WALL_UM = 7  # a lumen's wall and blurred edge are not parenchyma
SLACK_UM = 30  # a lumen may lie this far from its point or box: another section shows it a little elsewhere
POINT_REACH_UM = 300


@dataclass(frozen=True)
class Vessels:
    """`is_drawn` marks outlines that were drawn on this very slide. Only `area_l0` is zoned.

    A central vein's lobulus has its number: the first vein's is 1, in every stain that it is carried to.
    """

    shapes_l0: np.ndarray
    centres_l0: np.ndarray
    is_central: np.ndarray
    is_drawn: np.ndarray
    area_l0: shapely.Geometry

    @staticmethod
    def of(labels: Labels, classes: list[str]) -> "Vessels":
        labels = labels.where_labelled()
        names = np.array(classes)[labels.boxes_l0.classes]
        is_vessel = np.isin(names, ["PF", "CV"])
        given = labels.outlines_l0[is_vessel]
        shapes = np.array([object_outline(shape) for shape in given], object)
        is_drawn = np.array([a is b and a.area > 0 for a, b in zip(given, shapes, strict=True)], bool)
        centres = labels.boxes_l0.centres[is_vessel]
        return Vessels(shapes, centres, names[is_vessel] == "CV", is_drawn, EVERYWHERE - labels.unlabelled_l0)

    def carried(self, transform: Transform, fixed_size_l0: tuple[int, int]) -> "Vessels":
        """In a registered slide. What lies beyond the first slide's image has no vessels, and is not zoned."""
        shapes = np.array([transform.shape_to_moving(shape) for shape in self.shapes_l0], object)
        area = transform.shape_to_moving(self.area_l0 & shapely.box(0, 0, *fixed_size_l0))
        return Vessels(shapes, transform.to_moving(self.centres_l0), self.is_central, self.is_drawn & False, area)

    def within(self, area_l0: shapely.Geometry) -> "Vessels":
        kept = shapely.contains_xy(area_l0, *self.centres_l0.T)
        return Vessels(self.shapes_l0[kept], self.centres_l0[kept], self.is_central[kept], self.is_drawn[kept], area_l0)

    def as_points(self) -> "Vessels":
        return replace(self, shapes_l0=shapely.points(self.centres_l0))

    def fitted(self, slide: Slide, section: Section, portal_margin_um: float) -> "Vessels":
        """With each outline fitted to the lumen that the slide shows there."""
        shapes, undrawn = self.shapes_l0.copy(), np.flatnonzero(~self.is_drawn)
        lumina = map_in_order(lambda shape: _lumen_at(shape, slide, section), shapes[undrawn])
        for index, shape, lumen in zip(undrawn, shapes[undrawn], lumina, strict=True):
            # A vein is its lumen, unless blood hides much of that. A portal field has connective tissue besides.
            is_all_lumen = self.is_central[index] and lumen.envelope.area > 0.4 * shape.envelope.area
            shapes[index] = lumen if is_all_lumen else shape.buffer(WALL_UM / 2 / slide.mpp) | lumen
            if not self.is_central[index] and not shape.area:
                margin_l0 = portal_margin_um / slide.mpp
                shapes[index] = (lumen | shape.buffer(margin_l0)).buffer(margin_l0) or shape
        return replace(self, shapes_l0=shapes)


def _lumen_at(shape_l0: shapely.Geometry, slide: Slide, section: Section) -> shapely.Geometry:
    """The clear space that best fills the shape, or that is nearest to the point. It may be empty."""
    mpp = max(slide.mpp, LUMEN_MPP)
    l0_per_px = mpp / slide.mpp
    reach_l0 = (SLACK_UM if shape_l0.area else POINT_REACH_UM) / slide.mpp
    low_l0, high_l0 = np.reshape(shape_l0.bounds, (2, 2)) + np.array([[-reach_l0], [reach_l0]])
    width, height = np.ceil((high_l0 - low_l0) / l0_per_px).astype(int).tolist()
    clear = section.clear(slide.read(tuple(low_l0), (width, height), mpp))
    x0, y0 = (low_l0 / l0_per_px).round().astype(int).tolist()
    clear *= cells_in(section.interior, (x0, y0, x0 + width, y0 + height), mpp / GRID_MPP)
    clear = cv2.morphologyEx(clear, cv2.MORPH_OPEN, disc(SINUSOID_RADIUS_UM / mpp))
    spaces = cv2.connectedComponents(clear, connectivity=4)[1]

    probe_l0 = shape_l0 if shape_l0.area else shape_l0.buffer(SLACK_UM / slide.mpp)
    overlaps = np.bincount(spaces[rasterise(scaled(probe_l0, 1 / l0_per_px, -low_l0 / l0_per_px), (width, height))])
    if not overlaps[1:].any():
        return shapely.Polygon()
    outlines = shapely.polygons(shapely.get_exterior_ring(outlines_of(spaces == 1 + overlaps[1:].argmax())))
    return shapely.union_all(shapely.buffer(scaled(outlines, l0_per_px, low_l0), WALL_UM / slide.mpp, quad_segs=2))
