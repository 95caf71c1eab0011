"""Portality, and the lobuli that are its catchment basins, after Budelmann et al."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import shapely
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.segmentation import watershed

from ..rasters import rasterise, scaled
from ..tissue import outside_of, without_small_pieces

MAX_HOLE_PX = 800  # 0.05 mm² at 8 µm/px
STRIP_PX = 32  # rows at a time, which stay in the processor's cache
REACH_PX = 12  # a vessel that the tissue's edge has cut may have its centre this far out on the glass


class Piece(NamedTuple):
    """A connected piece of tissue. Its vessels are indices into all of the slide's."""

    area_px: int
    centre_xy: tuple[float, float]
    portal_fields: np.ndarray
    central_veins: np.ndarray

    @property
    def is_zoned(self) -> bool:
        return len(self.portal_fields) > 0 and len(self.central_veins) > 0


@dataclass(frozen=True)
class Zoning:
    """`portality` runs from 0 at the central veins to 1 at the portal fields. It is below 0 or above 1 inside them,
    and NaN where nothing is zoned. In `lobuli`, the first central vein's is 1, and 0 is none.
    `cut_lobuli` reach the edge of the tissue or of the image, or a large gap."""

    portality: np.ndarray
    lobuli: np.ndarray
    pieces: list[Piece]
    cut_lobuli: set[int]


def zones_of(portality: np.ndarray, zone_count: int) -> np.ndarray:
    """1 at the central vein to `zone_count` at the portal field; 0 in vessels and where nothing is zoned."""
    zones = portality * zone_count + 1
    np.copyto(zones, 0, where=~((portality >= 0) & (portality <= 1)))
    return np.minimum(zones, zone_count, out=zones).astype(np.uint8)


def zone_tissue(tissue: np.ndarray, vessels: np.ndarray, is_central: np.ndarray) -> Zoning:
    """Zone each piece of `tissue` by its own `vessels`: points or outlines, in the mask's pixels."""
    size = tissue.shape[::-1]
    covered = tissue | (rasterise(vessels, size) & ~outside_of(tissue))
    _, piece_image, stats, centres = cv2.connectedComponentsWithStats(covered.view(np.uint8), connectivity=4)
    columns, rows = np.reshape([_spot_of(vessel, covered) for vessel in vessels], (-1, 2)).astype(int).T
    piece_of = np.where(rows >= 0, piece_image[rows, columns], 0)
    lobulus_of = np.cumsum(is_central)
    missing = np.pad(outside_of(covered) | without_small_pieces(~covered, MAX_HOLE_PX), 1, constant_values=True)
    at_edge = cv2.dilate(missing.view(np.uint8), np.ones((3, 3), np.uint8))[1:-1, 1:-1] > 0

    zoning = Zoning(np.full(tissue.shape, np.nan, np.float32), np.zeros(tissue.shape, np.uint16), [], set())
    for number, (left, top, width, height, area_px) in enumerate(stats.tolist()[1:], start=1):
        box = np.s_[top : top + height, left : left + width]
        inside = piece_image[box] == number
        if not tissue[box][inside].any():
            continue
        portal, central = (np.flatnonzero((piece_of == number) & kind) for kind in (~is_central, is_central))
        zoning.pieces.append(piece := Piece(area_px, tuple(centres[number] + 0.5), portal, central))
        if not piece.is_zoned:
            continue
        portality, seeds = zoning.portality[box], np.zeros(inside.shape, np.uint16)
        distances = [_distances_to(scaled(vessels[each], 1, (-left, -top)), inside.shape) for each in (portal, central)]
        for row, to_pf, to_cv in zip(range(0, height, STRIP_PX), *distances, strict=True):
            ratio = np.where(to_pf > 0, to_cv, np.abs(to_cv) - 2 * to_pf) / (np.abs(to_cv) + np.abs(to_pf) + 1e-9)
            np.copyto(portality[row : row + STRIP_PX], ratio, where=inside[row : row + STRIP_PX])
        for vein in central:
            _plant(seeds, scaled(vessels[vein], 1, (-left, -top)), lobulus_of[vein])
        seeds[rows[central] - top, columns[central] - left] = lobulus_of[central]
        np.copyto(zoning.lobuli[box], watershed(portality, seeds, connectivity=2, mask=inside), where=inside)
        # With no vein beyond it, a lobulus has no known border on that side, even if its basin stops short of the edge.
        edge_xy = np.argwhere(at_edge[box] & inside)[:, ::-1] + (left, top)
        nearest = KDTree(np.column_stack([columns, rows])[central]).query(edge_xy)[1]
        zoning.cut_lobuli.update(lobulus_of[central[nearest]].tolist(), zoning.lobuli[*edge_xy.T[::-1]].tolist())
    return zoning


def _spot_of(vessel: shapely.Geometry, covered: np.ndarray) -> np.ndarray:
    """The (x, y) of the covered pixel in or nearest to a vessel, or (-1, -1) if it is off the tissue."""
    xy = np.floor(vessel.representative_point().coords[0]).astype(int)
    x0, y0, x1, y1 = (np.add(vessel.bounds, np.array([-1, -1, 1, 1]) * REACH_PX)).clip(0).astype(int).tolist()
    near = np.argwhere(covered[y0:y1, x0:x1])[:, ::-1] + (x0, y0)
    return near[np.hypot(*(near - xy).T).argmin()] if len(near) else np.array([-1, -1])


def _distances_to(shapes: np.ndarray, shape_px: tuple[int, ...]) -> Iterator[np.ndarray]:
    """Strip by strip, from each pixel's centre to the nearest outline or point; negative inside.

    The distance transform only finds the nearest pixel that an outline crosses. From there a few steps along the
    outline lead to its nearest point, so that the distance is good to a small part of a pixel.
    """
    xy = shapely.get_coordinates(shapely.segmentize(shapes, 0.25)).astype(np.float32)
    cells = np.clip(xy, 0, np.subtract(shape_px[::-1], 1)).astype(int)
    nearest_last = np.argsort(-np.hypot(*(xy - cells - 0.5).T))
    point_in = np.full(shape_px, -1, np.int32)
    point_in[cells[nearest_last, 1], cells[nearest_last, 0]] = nearest_last
    _fill_from_nearest(point_in)
    point_xs, point_ys = np.ascontiguousarray(xy.T) - np.float32(0.5)
    is_inside = rasterise(shapes, (shape_px[1], shape_px[0]))

    def in_strip(top: int) -> np.ndarray:
        nearest = point_in[top : top + STRIP_PX]
        ys, xs = np.indices((len(nearest), shape_px[1]), np.float32, sparse=True)

        def distance_to(points: np.ndarray) -> np.ndarray:
            return cv2.magnitude(
                point_xs.take(points, mode="clip") - xs, point_ys.take(points, mode="clip") - (ys + top)
            )

        distance = distance_to(nearest)
        for step in (4, -4, 2, -2, 1, -1):
            other = distance_to(nearest + step)
            nearest += step * (other < distance)
            np.minimum(distance, other, out=distance)
        return np.negative(distance, out=distance, where=is_inside[top : top + STRIP_PX])

    yield from map(in_strip, range(0, shape_px[0], STRIP_PX))


def _fill_from_nearest(values: np.ndarray) -> None:
    """Give each negative pixel the value of the nearest other one."""
    nearest_yx = ndimage.distance_transform_edt(values < 0, return_distances=False, return_indices=True)
    for row, yx in zip(values, nearest_yx.swapaxes(0, 1), strict=True):
        row[:] = values[*yx]


def _plant(seeds: np.ndarray, vein: shapely.Geometry, number: int) -> None:
    """All of a vein is its lobulus's seed: a long one has many lowest points."""
    x0, y0, x1, y1 = np.maximum(vein.bounds, 0).astype(int).tolist()
    around = seeds[y0 : y1 + 1, x0 : x1 + 1]
    around[rasterise(scaled(vein, 1, (-x0, -y0)), around.shape[::-1])] = number
