"""Portality, and the lobuli that are its catchment basins, after Budelmann et al."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import shapely
from scipy import ndimage
from skimage.segmentation import watershed

from ..rasters import rasterise, scaled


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
    and NaN where nothing is zoned. In `lobuli`, the first central vein's is 1, and 0 is none."""

    portality: np.ndarray
    lobuli: np.ndarray
    pieces: list[Piece]

    def cut_lobuli(self) -> np.ndarray:
        """The numbers of those that touch the outer edge of the tissue or of the image."""
        outside = np.pad(self.lobuli == 0, 1, constant_values=True).astype(np.uint8)
        cv2.floodFill(outside, None, (0, 0), 2)
        at_edge = cv2.dilate(outside, np.ones((3, 3), np.uint8))[1:-1, 1:-1] == 2
        return np.unique(self.lobuli[at_edge & (self.lobuli > 0)])


def zones_of(portality: np.ndarray, zone_count: int) -> np.ndarray:
    """1 at the central vein to `zone_count` at the portal field; 0 in vessels and where nothing is zoned."""
    is_zoned = (portality >= 0) & (portality <= 1)
    return np.where(is_zoned, np.minimum(portality * zone_count + 1, zone_count), 0).astype(np.uint8)


def zone_tissue(tissue: np.ndarray, vessels: np.ndarray, is_central: np.ndarray) -> Zoning:
    """Zone each piece of `tissue` by its own `vessels`: points or outlines, in the mask's pixels."""
    size = tissue.shape[::-1]
    spots = np.floor(shapely.get_coordinates(shapely.point_on_surface(vessels))).astype(int)
    is_on_image = np.all((spots >= 0) & (spots < size), axis=1)
    columns, rows = np.clip(spots, 0, np.subtract(size, 1)).T
    covered = tissue | rasterise(vessels, size)
    _, piece_image, stats, centres = cv2.connectedComponentsWithStats(covered.view(np.uint8), connectivity=4)
    piece_of = np.where(is_on_image, piece_image[rows, columns], 0)
    lobulus_of = np.cumsum(is_central)

    zoning = Zoning(np.full(tissue.shape, np.nan, np.float32), np.zeros(tissue.shape, np.int32), [])
    for number, (left, top, width, height, area_px) in enumerate(stats.tolist()[1:], start=1):
        box = np.s_[top : top + height, left : left + width]
        inside = piece_image[box] == number
        if not tissue[box][inside].any():
            continue
        portal, central = (np.flatnonzero((piece_of == number) & kind) for kind in (~is_central, is_central))
        zoning.pieces.append(piece := Piece(area_px, tuple(centres[number] + 0.5), portal, central))
        if not piece.is_zoned:
            continue
        to_pf, to_cv = (
            _distance_to(scaled(vessels[each], 1, (-left, -top)), inside.shape) for each in (portal, central)
        )
        portality = np.where(to_pf > 0, to_cv, np.abs(to_cv) - 2 * to_pf) / (np.abs(to_cv) + np.abs(to_pf) + 1e-9)
        seeds = np.zeros(inside.shape, np.int32)
        for vein in central:
            _plant(seeds, scaled(vessels[vein], 1, (-left, -top)), lobulus_of[vein])
        seeds[rows[central] - top, columns[central] - left] = lobulus_of[central]
        zoning.portality[box][inside] = portality[inside]
        zoning.lobuli[box][inside] = watershed(portality, seeds, mask=inside)[inside]
    return zoning


def _distance_to(shapes: np.ndarray, shape_px: tuple[int, ...]) -> np.ndarray:
    """From each pixel's centre to the nearest outline or point; negative inside.

    The distance transform only finds the nearest pixel that an outline crosses. The distance is to a point on the
    outline itself, and so is good to a small part of a pixel.
    """
    xy = shapely.get_coordinates(shapely.segmentize(shapes, 0.25)).astype(np.float32)
    cells = np.clip(xy, 0, np.subtract(shape_px[::-1], 1)).astype(int)
    nearest_last = np.argsort(-np.hypot(*(xy - cells - 0.5).T))
    point_in = np.full(shape_px, -1, np.int32)
    point_in[cells[nearest_last, 1], cells[nearest_last, 0]] = nearest_last
    nearest = point_in[*ndimage.distance_transform_edt(point_in < 0, return_distances=False, return_indices=True)]
    ys, xs = np.indices(shape_px, np.float32, sparse=True)
    distance = cv2.magnitude((xy[:, 0] - 0.5)[nearest] - xs, (xy[:, 1] - 0.5)[nearest] - ys)
    return np.negative(distance, out=distance, where=rasterise(shapes, (shape_px[1], shape_px[0])))


def _plant(seeds: np.ndarray, vein: shapely.Geometry, number: int) -> None:
    """All of a vein is its lobulus's seed: a long one has many lowest points."""
    x0, y0, x1, y1 = np.maximum(vein.bounds, 0).astype(int).tolist()
    around = seeds[y0 : y1 + 1, x0 : x1 + 1]
    around[rasterise(scaled(vein, 1, (-x0, -y0)), around.shape[::-1])] = number
