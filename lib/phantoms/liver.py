"""Drawn liver: an H&E section with known lobuli, and bent neighbours in a pericentral and a weakly zonated stain."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import shapely

from ..affine import rotation
from ..annotations.geojson import write_geojson
from ..annotations.shapes import Annotation
from ..rasters import rasterise
from ..sheet import Entry, absolute
from .drawing import PHANTOM_MPP, blob, in_colour, known_warp, smooth_noise, write_pyramid

LOBULUS_PITCH_PX = 330
HEPATOCYTE_PX = 11
GS_WIDTH_PX, WALL_PX = 20, 1.6
GRADIENT = (0.45, 0.30)  # the weak stain's DAB, at the central vein and at the portal field


class Liver(NamedTuple):
    section: shapely.Geometry
    central_veins: shapely.Geometry
    portal_fields: shapely.Geometry
    portal_veins: shapely.Geometry
    bile_ducts: shapely.Geometry
    lobuli: shapely.Geometry


def write_livers(folder: Path, count: int = 5, size_um: tuple[int, int] = (4400, 3400)) -> list[Entry]:
    """`count` labelled H&E sections, the first with its two neighbours. The labels hold each `lobulus` too."""
    entries = []
    for index in range(count):
        rng = np.random.default_rng(index)
        size = round(size_um[0] / PHANTOM_MPP), round(size_um[1] / PHANTOM_MPP)
        liver, path = lay_out_liver(size, rng), absolute(folder / f"liver_{index + 1}_HE.tif")
        write_pyramid(path, draw_liver(liver, size, "H&E", rng), PHANTOM_MPP)
        write_geojson(path.with_suffix(".geojson"), labels_of(liver))
        entries.append(Entry(path, path.with_suffix(".geojson"), stain="H&E"))
        for stain in ("GS", "gradient") if index == 0 else ():
            bend, canvas = known_warp(size, rng, bend_px=12, angle=rng.uniform(-0.3, 0.3))
            neighbour, neighbour_path = Liver(*map(bend.shape_to_moving, liver)), path.with_stem(f"liver_1_{stain}")
            write_pyramid(neighbour_path, draw_liver(neighbour, canvas, stain, rng), PHANTOM_MPP)
            entries.append(Entry(neighbour_path, stain=stain, reference=str(path)))
    return entries


def lay_out_liver(size: tuple[int, int], rng: np.random.Generator, section: shapely.Geometry | None = None) -> Liver:
    """Central veins on an uneven honeycomb, and portal fields where three lobuli meet."""
    section = section or blob(np.divide(size, 2), np.multiply(size, 0.45), 0.04, rng)
    reach = max(size) // LOBULUS_PITCH_PX + 2
    lattice = (np.indices((2 * reach,) * 2).reshape(2, -1).T - reach) @ np.array([[1, 0], [0.5, 0.866]])
    lattice = (lattice + rng.uniform(-0.13, 0.13, lattice.shape) + rng.random(2)) @ rotation(rng.uniform(0, 1))
    centres = lattice * LOBULUS_PITCH_PX + np.divide(size, 2)
    cells = shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(centres), ordered=True))
    inner = section.buffer(-50)
    is_inside = shapely.contains_xy(inner, *centres.T)
    corners = np.unique(shapely.get_coordinates(cells).round(3), axis=0)

    central_veins = [blob(xy, rng.uniform(11, 26) * rng.uniform(0.8, 1.25, 2), 0.07, rng) for xy in centres[is_inside]]
    fields, veins, ducts = [], [], []
    for xy in corners[shapely.contains_xy(inner, *corners.T)]:
        radii, aside = rng.uniform(19, 36) * rng.uniform(0.85, 1.15, 2), rotation(rng.uniform(0, 7))[0]
        fields.append(blob(xy, radii, 0.02, rng))
        veins.append(blob(xy + 0.3 * radii * aside, radii * rng.uniform(0.25, 0.45, 2), 0.08, rng))
        ducts.append(shapely.Point(xy - 0.5 * radii * aside).buffer(0.2 * radii.min()))
    return Liver(section, *map(shapely.GeometryCollection, (central_veins, fields, veins, ducts, [*cells[is_inside]])))


def labels_of(liver: Liver) -> list[Annotation]:
    labels = [Annotation("CV", vein.envelope) for vein in liver.central_veins.geoms]
    labels += [Annotation("PF", field.envelope) for field in liver.portal_fields.geoms]
    return labels + [Annotation("lobulus", lobulus & liver.section) for lobulus in liver.lobuli.geoms]


def draw_liver(liver: Liver, size: tuple[int, int], stain: str, rng: np.random.Generator) -> np.ndarray:
    """RGB at PHANTOM_MPP. Cells and sinusoids are drawn anew each time, as in another section."""
    section, central, portal, portal_lumen, duct = (rasterise(shape, size) for shape in liver[:5])
    shape = section.shape
    cytoplasm = np.clip(np.abs(smooth_noise(shape, 7, rng)) * 5, 0.25, 1)  # sinusoids run along the noise's zeros
    nuclei = np.zeros(shape, np.uint8)
    cells = np.indices([side // HEPATOCYTE_PX for side in shape]).reshape(2, -1)
    nuclei[*((cells + rng.random(cells.shape)) * HEPATOCYTE_PX).astype(int)] = 1
    haematoxylin = 0.25 * cytoplasm + 0.9 * cv2.dilate(nuclei, np.ones((3, 3), np.uint8))
    haematoxylin[portal] = 0.1 + 1.2 * (rng.random(portal.sum()) < 0.12)
    haematoxylin[duct] = 1.2

    to_cv, to_pf = (cv2.distanceTransform((~each).view(np.uint8), cv2.DIST_L2, 0) - 0.5 for each in (central, portal))
    if stain == "H&E":
        other = np.where(portal, 0.3, rng.uniform(0.6, 0.9) * cytoplasm)
    elif stain == "GS":
        other = (0.03 + 0.9 * np.clip((GS_WIDTH_PX - to_cv) / 6, 0, 1)) * cytoplasm * ~portal
    else:
        other = np.interp(to_cv / (to_cv + to_pf), (0, 1), GRADIENT) * cytoplasm / cytoplasm.mean() * ~portal
    # A vein has a wall with flat nuclei, which tells it from a tear.
    central_lumen = rasterise(liver.central_veins.buffer(-WALL_PX), size)
    wall = central & ~central_lumen
    haematoxylin[wall], other[wall] = 0.5 + 0.9 * (smooth_noise(shape, 5, rng)[wall] > 0.3), 0.8 * (stain == "H&E")
    is_stained = section & ~central_lumen & ~portal_lumen
    amounts = [(each * is_stained).astype(np.float32) for each in (haematoxylin, other)]
    return in_colour(amounts, ("H", "E" if stain == "H&E" else "DAB"), rng)
