"""Drawn kidney sections with exact labels."""

from pathlib import Path

import cv2
import numpy as np
import shapely

from ..annotations.geojson import write_geojson
from ..annotations.shapes import Annotation
from ..sheet import Entry, absolute
from .drawing import PHANTOM_MPP, blob, points_of, scatter, write_pyramid

CYTOPLASM, MEMBRANE, NUCLEUS, LUMEN = (150, 0, 0), (60, 230, 0), (60, 0, 230), (0, 0, 0)  # amounts of each
# The optical density (R, G, B) of cytoplasm, membranes and nuclei.
STAIN_LOOKS = {
    "PAS": ((0.25, 0.60, 0.25), (0.35, 1.30, 0.45), (1.20, 1.30, 0.45)),
    "H&E": ((0.15, 1.15, 0.50), (0.08, 0.50, 0.20), (1.20, 1.60, 0.60)),
    "silver": ((0.30, 0.75, 0.50), (1.70, 1.80, 1.70), (0.70, 1.00, 0.60)),
    "trichrome": ((0.35, 1.50, 1.20), (1.20, 0.45, 0.05), (1.00, 1.50, 1.20)),
}


def write_kidneys(folder: Path, count: int = 10, size_um: tuple[int, int] = (5200, 3600)) -> list[Entry]:
    """Write `count` slides and their label files, each its own case, going through the stains in turn."""
    entries = []
    for index in range(count):
        stain = list(STAIN_LOOKS)[index % len(STAIN_LOOKS)]
        rgb, annotations = draw_kidney(size_um, stain, np.random.default_rng(index))
        path = absolute(folder / f"phantom_{index + 1:02}.tif")
        write_pyramid(path, rgb, PHANTOM_MPP)
        write_geojson(path.with_suffix(".geojson"), annotations)
        entries.append(Entry(path, path.with_suffix(".geojson"), stain=stain))
    return entries


def draw_kidney(size_um: tuple[int, int], stain: str, rng: np.random.Generator) -> tuple[np.ndarray, list[Annotation]]:
    """RGB at PHANTOM_MPP: glomeruli in the cortex, among tubules, vessels, clumps of lymphocytes and a fold."""
    size = np.divide(size_um, PHANTOM_MPP).astype(int)
    section = blob(size / 2, size * 0.43, 0.05, rng)
    cortex = section - shapely.box(size[0] * rng.uniform(0.7, 0.8), 0, *size)
    amounts = np.full((size[1], size[0], 3), (70, 50, 0), np.uint8)
    # Anywhere in its cell: a visible lattice would be detail that all phantoms share.
    for cell in rng.permutation(np.indices(size // 26).reshape(2, -1).T):
        _draw_tubule(amounts, (cell + rng.random(2)) * 26, rng)

    annotations = [Annotation("Cortex", cortex)]
    taken = shapely.Polygon()
    for _ in range(int(section.area / 22_000)):
        outline = blob(rng.uniform(0, size), rng.uniform(32, 60) * rng.uniform(0.88, 1.12, 2), 0.03, rng)
        if not section.contains(outline) or taken.intersects(outline):
            continue
        taken |= outline.buffer(6)
        if cortex.contains(outline) and rng.random() < 0.7:
            _draw_glomerulus(amounts, outline, rng)
            annotations.append(Annotation("glomerulus", outline))
        elif rng.random() < 0.7:
            _draw_vessel(amounts, outline, rng)
            annotations.append(Annotation("artery", outline))
        else:
            scatter(amounts, outline, 22, 2, NUCLEUS, rng)

    thickness = np.zeros(amounts.shape[:2], np.uint8)
    cv2.polylines(thickness, [rng.uniform(0, size, (3, 2)).astype(np.int32)], False, 1, int(rng.integers(12, 30)))
    thickness = (thickness + 1) * cv2.fillPoly(np.zeros_like(thickness), [points_of(section)], 1)
    colours = np.array(STAIN_LOOKS[stain]).T * rng.uniform(0.8, 1.2, (3, 3)) / 255
    density = cv2.transform(amounts.astype(np.float32), colours) * thickness[..., None]
    density = cv2.GaussianBlur(density * (1 + 0.2 * rng.standard_normal((*size[::-1], 1), np.float32)), (0, 0), 0.8)
    return (rng.uniform(228, 245) * np.exp(-np.maximum(density, 0))).astype(np.uint8), annotations


def _draw_tubule(amounts: np.ndarray, xy: np.ndarray, rng: np.random.Generator) -> None:
    centre, axes, angle = xy.tolist(), rng.uniform((22, 22), (46, 30)), rng.uniform(0, 180)
    cv2.ellipse(amounts, (centre, axes.tolist(), angle), (rng.uniform(110, 190), 0, 0), -1)
    cv2.ellipse(amounts, (centre, axes.tolist(), angle), MEMBRANE, 1)
    cv2.ellipse(amounts, (centre, (axes * rng.uniform(0.1, 0.55)).tolist(), angle), LUMEN, -1)
    for turn in rng.uniform(0, 2 * np.pi, 5):
        cv2.circle(amounts, (int(xy[0] + 9 * np.cos(turn)), int(xy[1] + 9 * np.sin(turn))), 1, NUCLEUS, -1)


def _draw_glomerulus(amounts: np.ndarray, outline: shapely.Polygon, rng: np.random.Generator) -> None:
    """A capsule, an uneven urinary space, and a tuft of capillary loops."""
    cv2.fillPoly(amounts, [points_of(outline)], LUMEN)
    space = rng.uniform(1, 8)
    shift = rng.uniform(-0.7, 0.7, 2) * space
    tuft = shapely.transform(outline.buffer(-space), lambda xy: xy + shift)
    cv2.fillPoly(amounts, [points_of(tuft)], CYTOPLASM)
    for radius, colour, area_each in ((3, MEMBRANE, 70), (2, LUMEN, 70), (1, NUCLEUS, 45)):
        scatter(amounts, tuft.buffer(-2), area_each, radius, colour, rng)
    cv2.polylines(amounts, [points_of(outline)], True, MEMBRANE, 2)


def _draw_vessel(amounts: np.ndarray, outline: shapely.Polygon, rng: np.random.Generator) -> None:
    """As round and as large as a glomerulus, but a layered wall around a lumen."""
    cv2.fillPoly(amounts, [points_of(outline)], CYTOPLASM)
    wall = rng.uniform(6, 20)
    for depth in np.arange(0, wall, 4):
        cv2.polylines(amounts, [points_of(outline.buffer(-depth))], True, MEMBRANE, 1)
    scatter(amounts, outline, 110, 1, NUCLEUS, rng)
    cv2.fillPoly(amounts, [points_of(outline.buffer(-wall))], LUMEN)
