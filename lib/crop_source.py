"""A slide's pixels, kept at hand for cutting training crops at any angle and scale."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from .affine import apply_affine, linear_about, rotation, scale_of
from .slides import Slide

OVERSAMPLING = 1.2  # turning and enlarging would blur pixels kept at the network's own scale
STRIP_PX = 512

Read = Callable[[tuple[float, float], tuple[int, int], float], np.ndarray]  # like Slide.read


class CachedImage:
    """Three channels over all of a slide. They wait in a file in `scratch_dir`, so that memory need not hold them."""

    def __init__(self, slide: Slide, read: Read, network_mpp: float, scratch_dir: Path) -> None:
        mpp = max(slide.mpp, network_mpp / OVERSAMPLING)
        self._px_per_l0 = slide.mpp / mpp
        width, height = slide.size_at(mpp)
        self._shape = height, width, 3
        with tempfile.NamedTemporaryFile(dir=scratch_dir, delete=False) as file:
            for top in range(0, height, STRIP_PX):
                file.write(read((0, top / self._px_per_l0), (width, min(STRIP_PX, height - top)), mpp).tobytes())
        self._path = file.name

    def warp(self, to_l0: np.ndarray, side_px: int, beyond_rgb: np.ndarray | None = None) -> np.ndarray:
        """A square through a (2, 3) affine. Beyond the slide's edge it has one colour, or else a mirror image."""
        to_cache = to_l0 * self._px_per_l0
        # OpenCV takes no source wider than 32,767 px.
        corners = apply_affine(to_cache, square(side_px))
        limit = np.subtract(self._shape[1::-1], 1)
        x0, y0 = np.clip(corners.min(axis=0) - 2, 0, limit).astype(int)
        x1, y1 = np.clip(corners.max(axis=0) + 2, 0, limit).astype(int) + 1
        to_cache[:, 2] -= (x0, y0)
        # Mapped anew each time: kept open, a cohort's files would use up the handles and fill the memory.
        region: np.ndarray = np.memmap(self._path, np.uint8, "r", shape=self._shape)[y0:y1, x0:x1]
        if 1 < (bin_px := int(scale_of(to_cache) / OVERSAMPLING)) <= min(region.shape[:2]):
            region = cv2.resize(region, None, fx=1 / bin_px, fy=1 / bin_px, interpolation=cv2.INTER_AREA)
            to_cache /= bin_px
        to_cache[:, 2] += to_cache[:, :2].sum(axis=1) / 2 - 0.5  # it puts whole numbers at pixel centres
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        border, colour = (cv2.BORDER_REFLECT, 0) if beyond_rgb is None else (cv2.BORDER_CONSTANT, beyond_rgb.tolist())
        return cv2.warpAffine(region, to_cache, (side_px, side_px), flags=flags, borderMode=border, borderValue=colour)


@contextmanager
def scratch_folder(path: Path) -> Iterator[Path]:
    """It has a fixed name, so that the next start clears away what a kill has left."""
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir(parents=True)
    try:
        yield path
    finally:
        shutil.rmtree(path)


def random_view(spot_l0: np.ndarray, l0_per_px: float, side_px: int, rng: np.random.Generator) -> np.ndarray:
    """A random turn, mirror and stretch that has the spot in sight, as a (2, 3) affine to level 0."""
    stretch = np.diag([np.exp(rng.uniform(-0.15, 0.15)), rng.choice([-1, 1])])
    linear = rotation(rng.uniform(0, 2 * np.pi)) @ stretch @ rotation(rng.uniform(0, 2 * np.pi)) * l0_per_px
    return linear_about(linear, side_px * rng.uniform(0.1, 0.9, 2), spot_l0)


def random_glass(side_px: int, rng: np.random.Generator) -> np.ndarray:
    """The corners of a straight cut that takes up to half of a crop, as biopsies and small images have."""
    corners = square(3 * side_px) + np.array([side_px * rng.uniform(0, 0.5), -1.5 * side_px])
    return side_px / 2 + corners @ rotation(rng.uniform(0, 2 * np.pi))


def random_spot(spots: list[np.ndarray], rng: np.random.Generator) -> tuple[int, np.ndarray]:
    """A slide's index and one of its spots. The root keeps a large section from drowning the look of small ones."""
    weights = np.sqrt([len(each) for each in spots])
    index = int(rng.choice(len(spots), p=weights / weights.sum()))
    return index, spots[index][rng.integers(len(spots[index]))]


def square(side: float) -> np.ndarray:
    return side * np.array([[0, 0], [1, 0], [1, 1], [0, 1]], float)
