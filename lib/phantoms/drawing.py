"""What the phantoms of all organs are drawn with."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import shapely
import tifffile

from ..affine import linear_about, rotation
from ..files import replacing
from ..registration.transform import Transform, dense_map
from ..stains import FIXED_VECTORS

PHANTOM_MPP = 2.0


def write_pyramid(path: Path, rgb: np.ndarray, mpp: float, compression: str = "zlib") -> None:
    """A tiled TIFF whose levels halve, with its scale in the resolution tags."""
    with replacing(path) as scratch, tifffile.TiffWriter(scratch) as tiff:
        for level in range(4):
            tiff.write(
                cv2.resize(rgb, None, fx=0.5**level, fy=0.5**level, interpolation=cv2.INTER_AREA),
                tile=(256, 256),
                compression=compression,
                compressionargs={"level": 90 if compression == "jpeg" else 1},
                resolution=(1e4 / mpp / 2**level,) * 2,
                resolutionunit="centimeter",
                subfiletype=int(level > 0),
                metadata=None,
            )


def known_warp(
    size: tuple[int, ...],
    rng: np.random.Generator,
    bend_px: float,
    angle: float = 0.0,
    scale: float = 1.0,
    is_mirrored: bool = False,
    bend_count: int = 5,
) -> tuple[Transform, tuple[int, int]]:
    """A transform of an image of `size` (width, height), and the size of the canvas that holds the result."""
    linear = scale * rotation(angle) @ np.diag([-1 if is_mirrored else 1, 1])
    canvas = np.ceil(np.abs(linear) @ size + 4 * bend_px * scale).astype(int)
    bends = cv2.resize(rng.normal(0, bend_px, (bend_count, bend_count, 2)), (81, 81), interpolation=cv2.INTER_CUBIC)
    affine = linear_about(linear, np.divide(size, 2), canvas / 2)
    return Transform(affine).after(bends, np.zeros(2), max(size) / 80), tuple(canvas.tolist())


def warped(
    rgb: np.ndarray, truth: Transform, canvas: tuple[int, int], fill: Sequence[int] = (255, 255, 255)
) -> np.ndarray:
    if (scale := np.sqrt(abs(np.linalg.det(truth.affine[:, :2])))) < 0.9:
        rgb = cv2.GaussianBlur(rgb, (0, 0), 0.4 / scale)
    xs, ys = cv2.split(dense_map(truth.to_fixed, canvas) - 0.5)
    return cv2.remap(rgb, xs, ys, cv2.INTER_LINEAR, borderValue=[int(value) for value in fill])


def smooth_noise(shape: tuple[int, ...], grain_px: float, rng: np.random.Generator) -> np.ndarray:
    coarse = rng.standard_normal((int(shape[0] / grain_px) + 2, int(shape[1] / grain_px) + 2), np.float32)
    return cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC)


def in_colour(amounts: Sequence[np.ndarray], names: Sequence[str], rng: np.random.Generator) -> np.ndarray:
    """RGB from the amount of each named stain, with a scanner's blur and noise."""
    density = np.dstack(amounts) @ np.array([FIXED_VECTORS[name] for name in names], np.float32)
    noise = 2 * rng.standard_normal(density.shape, np.float32)
    return np.clip(245 * np.exp(-cv2.GaussianBlur(density, (0, 0), 0.7)) + noise, 0, 255).astype(np.uint8)


def scatter(
    amounts: np.ndarray,
    area: shapely.Polygon,
    px_per_dot: float,
    radius: int,
    colour: tuple[int, int, int],
    rng: np.random.Generator,
) -> None:
    spots = rng.uniform(area.bounds[:2], area.bounds[2:], (int(area.envelope.area / px_per_dot), 2))
    for xy in spots[shapely.contains_xy(area, *spots.T)].astype(int):
        cv2.circle(amounts, xy.tolist(), radius, colour, -1)


def blob(centre: np.ndarray, radii: np.ndarray, roughness: float, rng: np.random.Generator) -> shapely.Polygon:
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    waves = sum(roughness * rng.uniform(0, 1) * np.sin(k * angles + rng.uniform(0, 7)) for k in (2, 3, 5))
    return shapely.Polygon(centre + radii * (np.array([np.cos(angles), np.sin(angles)]) * (1 + waves)).T)


def points_of(polygon: shapely.Polygon) -> np.ndarray:
    return shapely.get_coordinates(polygon).astype(np.int32)
