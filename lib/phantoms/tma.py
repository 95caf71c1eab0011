"""Drawn tissue microarrays: H&E, and the same section again in cytokeratin and in a lymphocyte marker."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import shapely

from ..affine import rotation
from ..annotations.geojson import write_geojson
from ..annotations.shapes import BORDER, Annotation
from ..rasters import bands_of, scaled
from ..sheet import Entry, absolute
from ..tissue import disc
from .drawing import in_colour, known_warp, smooth_noise, warped, write_pyramid

TMA_MPP = 0.5
CORE_PX, PITCH_PX = 1000, 1250
GLASS_RGB = (245, 245, 245)
EPITHELIUM_LEVELS = np.array([0.15, 1.25])  # of a smooth noise; above them are lumina
SWELLING_UM = 2


class DrawnCore(NamedTuple):
    """Images by stain, and the truth in the H&E's pixels."""

    images: dict[str, np.ndarray]
    epithelium: np.ndarray
    lymphocytes_xy: np.ndarray


def write_tmas(
    folder: Path, splits: tuple[str, ...] = ("train", "train", "val", "test"), grid: tuple[int, int] = (3, 2)
) -> list[Entry]:
    """A TMA for each split named. Labels hold `border` points, and only those of test slides the true outlines.

    The first has a core with no epithelium, and loses another in re-staining. Test slides have the marker CD8.
    """
    entries = []
    for index, split in enumerate(splits):
        rng, path = np.random.default_rng(index), absolute(folder / f"tma_{index + 1}_HE.tif")
        places = np.indices(grid).reshape(2, -1).T
        corners = (
            (places + rng.uniform(-0.05, 0.05, places.shape)) * PITCH_PX @ rotation(rng.uniform(-0.1, 0.1))
        ).astype(int)
        corners += 150 - corners.min(axis=0)
        cores = [draw_core(rng, has_epithelium=(index, number) != (0, 1)) for number in range(len(places))]

        outlines = np.concatenate([scaled(core.epithelium, 1, xy) for core, xy in zip(cores, corners, strict=True)])
        border = shapely.get_coordinates(shapely.segmentize(outlines, 2))
        labels = [Annotation(BORDER, shapely.multipoints(rng.choice(border, 100 * len(cores))))]
        if split == "test":
            labels += [Annotation("epithelium", outline) for outline in outlines]
            lymphocytes = np.vstack([core.lymphocytes_xy + xy for core, xy in zip(cores, corners, strict=True)])
            labels.append(Annotation("lymphocyte", shapely.multipoints(lymphocytes)))
        write_geojson(path.with_suffix(".geojson"), labels)
        write_pyramid(path, _slide([core.images["H&E"] for core in cores], corners), TMA_MPP, "jpeg")
        entries.append(Entry(path, path.with_suffix(".geojson"), stain="H&E", split=split))

        stain = "CD8" if split == "test" else "CK"
        images = [_moved(core.images[stain], rng) for core in cores][1 if index == 0 else 0 :]
        rgb = _slide(
            images, corners[-len(images) :] + rng.integers(-60, 200, 2) + rng.integers(-12, 12, (len(images), 2))
        )
        write_pyramid(restain_path := path.with_stem(f"tma_{index + 1}_{stain}"), rgb, TMA_MPP, "jpeg")
        entries.append(Entry(restain_path, stain=stain, reference=str(path)))
    return entries


def draw_core(rng: np.random.Generator, has_epithelium: bool = True) -> DrawnCore:
    shape = (CORE_PX, CORE_PX)
    radii = np.hypot(*(np.indices(shape, np.float32) / CORE_PX - 0.5)) + 0.008 * smooth_noise(shape, 150, rng)
    glands = smooth_noise(shape, rng.uniform(110, 170), rng) - (0 if has_epithelium else 9)
    low, high = EPITHELIUM_LEVELS
    depth = np.minimum(np.minimum(glands - low, high - glands), 20 * (0.46 - radii))  # positive in the epithelium
    tissue, is_epithelium = (radii < 0.46) & (glands < high), depth > 0

    nuclei, lymphocytes, lymphocytes_xy = np.zeros(shape, np.uint8), np.zeros(shape, np.uint8), []
    inside, outside = (
        cv2.distanceTransform(each.view(np.uint8), cv2.DIST_L2, 5) for each in (is_epithelium, tissue & ~is_epithelium)
    )
    for xy in (np.indices((CORE_PX // 24,) * 2).reshape(2, -1).T + rng.uniform(0, 0.6, ((CORE_PX // 24) ** 2, 2))) * 24:
        at, angle, darkness = (int(xy[1]), int(xy[0])), rng.uniform(0, 180), int(rng.integers(150, 255))
        if max(inside[at], outside[at]) > 9 and rng.random() < (0.25 if outside[at] else 0.05):
            cv2.ellipse(lymphocytes, (xy.tolist(), (10, 10), 0), 255, -1, cv2.LINE_AA)
            lymphocytes_xy.append(xy + 0.5)
        elif inside[at] > 11:
            cv2.ellipse(
                nuclei, (xy.tolist(), rng.uniform((10, 13), (14, 17)).tolist(), angle), darkness, -1, cv2.LINE_AA
            )
        elif outside[at] > 9 and rng.random() < 0.5:
            cv2.ellipse(nuclei, (xy.tolist(), rng.uniform((6, 12), (8, 16)).tolist(), angle), darkness, -1, cv2.LINE_AA)

    dark = np.maximum(nuclei, lymphocytes) / np.float32(230)
    fibres = cv2.resize(smooth_noise((CORE_PX // 4, CORE_PX), 3, rng), shape)
    eosin = np.where(is_epithelium, 0.5 + 0.05 * smooth_noise(shape, 6, rng), np.maximum(0.6 + 0.15 * fibres, 0.25))
    counterstain = dark + np.where(is_epithelium, 0.4, 0.1).astype(np.float32)
    # Re-staining swells the tissue into the lumina and the glass around it.
    swollen = cv2.dilate(tissue.view(np.uint8), disc(SWELLING_UM / TMA_MPP)) > 0
    is_brown = is_epithelium | (cv2.dilate(is_epithelium.view(np.uint8), disc(SWELLING_UM / TMA_MPP)) > tissue)
    keratin = is_brown * (dark < 0.2) * rng.uniform(0.6, 1.1) * (1 + 0.1 * smooth_noise(shape, 20, rng)) + 0.03
    amounts = {
        "H&E": [counterstain * tissue, eosin * rng.uniform(0.8, 1.2) * tissue],
        "CK": [0.8 * counterstain * swollen, keratin * swollen],
        "CD8": [0.6 * counterstain * swollen, lymphocytes / 255],
    }
    images = {
        stain: in_colour([each.astype(np.float32) for each in pair], ("H", "E" if stain == "H&E" else "DAB"), rng)
        for stain, pair in amounts.items()
    }
    return DrawnCore(images, bands_of(depth, np.array([0, 9]), 0.05)[0], np.reshape(lymphocytes_xy, (-1, 2)))


def _moved(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    bend, canvas = known_warp((CORE_PX, CORE_PX), rng, bend_px=4, angle=rng.uniform(-0.04, 0.04), scale=1.015)
    return warped(rgb, bend, canvas, GLASS_RGB)


def _slide(images: list[np.ndarray], corners: np.ndarray) -> np.ndarray:
    width, height = corners.max(axis=0) + CORE_PX + 200
    rgb = np.full((height, width, 3), GLASS_RGB, np.uint8)
    for image, (x, y) in zip(images, corners, strict=True):
        rgb[y : y + image.shape[0], x : x + image.shape[1]] = image
    return rgb
