"""Training patches with their masks, drawn afresh from the slides at every step."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import shapely

from .affine import MIRROR, linear_about, rotation
from .annotations.shapes import Labels
from .augmentation import bend, jitter_colours, recolour, rescan
from .crop_source import CachedImage, random_glass, random_spot, random_view
from .errors import InputError
from .rasters import Shapes
from .slides import Slide
from .study import MaskStudy
from .tiling import UNET_STRIDE_PX
from .tissue import TISSUE_MPP, glass_colour, saturation_tissue_mask

SPOT_MPP = 8.0
CUT_SHARE, BEND_SHARE, JITTER_SHARE = 0.08, 0.6, 0.2


class Patches(NamedTuple):
    """`targets` and `weights` are (patches, side, side), from 0 to 1. What was not labelled weighs nothing."""

    images_rgb: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


class PatchSource:
    """One labelled slide, and the spots on its tissue that patches may show."""

    def __init__(self, slide: Slide, labels: Labels, mpp: float, scratch_dir: Path) -> None:
        layers = Shapes(labels.outlines_l0), Shapes(labels.unlabelled_l0)

        def read_labels(xy_l0: tuple[float, float], size_px: tuple[int, int], mpp: float) -> np.ndarray:
            target, unlabelled = (layer.read(xy_l0, size_px, mpp / slide.mpp) for layer in layers)
            return np.dstack([target, ~unlabelled, ~unlabelled]) * np.uint8(255)

        self.slide_mpp, self.has_target = slide.mpp, bool(shapely.area(labels.outlines_l0).any())
        self.image, self.labels = (CachedImage(slide, read, mpp, scratch_dir) for read in (slide.read, read_labels))
        self.glass_rgb = glass_colour(slide.overview(TISSUE_MPP))
        tissue = saturation_tissue_mask(slide.overview(SPOT_MPP), SPOT_MPP)[::4, ::4]
        spots_l0 = (np.argwhere(tissue)[:, ::-1] * 4 + 0.5) * SPOT_MPP / slide.mpp
        self.spots_l0 = spots_l0[labels.covers(spots_l0)]


class PatchSampler:
    def __init__(self, sources: Sequence[PatchSource], study: MaskStudy) -> None:
        self._sources, self._study, self.slide_count = sources, study, len(sources)
        self.side_px = max(2, round(study.px(study.training.crop_um) / UNET_STRIDE_PX)) * UNET_STRIDE_PX
        self.reseed(step=0)
        if not any(source.has_target and len(source.spots_l0) for source in sources):
            raise InputError(f"the train slides have no {study.classes[0]} on tissue to learn from")

    def reseed(self, step: int) -> None:
        self._rng = np.random.default_rng([self._study.training.seed, step])

    @property
    def epoch_size(self) -> int:
        """How many patches lie on the tissue at a stride of a quarter of their side."""
        area_um2 = sum(len(source.spots_l0) for source in self._sources) * (4 * SPOT_MPP) ** 2
        return max(1, round(area_um2 / (self._study.training.crop_um / 4) ** 2))

    def batch(self) -> Patches:
        images, labels = map(
            np.stack, zip(*(self._patch() for _ in range(self._study.training.batch_size)), strict=True)
        )
        return Patches(images, labels[..., 0] / np.float32(255), labels[..., 1] / np.float32(255))

    def _patch(self) -> tuple[np.ndarray, np.ndarray]:
        rng, side, training = self._rng, self.side_px, self._study.training
        index, spot_l0 = random_spot([source.spots_l0 for source in self._sources], rng)
        source = self._sources[index]
        l0_per_px = self._study.mpp / source.slide_mpp
        if training.augmentation == "paper":
            linear = rotation(rng.integers(4) * np.pi / 2) @ (MIRROR if rng.random() < 0.5 else np.eye(2))
            to_l0 = linear_about(linear * l0_per_px, np.full(2, side / 2), spot_l0)
            return jitter_colours(source.image.warp(to_l0, side), rng), source.labels.warp(to_l0, side)

        to_l0 = random_view(spot_l0, l0_per_px * training.max_zoom ** rng.uniform(-1, 1), side, rng)
        rgb, labels = source.image.warp(to_l0, side), source.labels.warp(to_l0, side)
        if rng.random() < BEND_SHARE:
            rgb, labels = bend([rgb, labels], rng)
        if rng.random() < CUT_SHARE:
            glass = random_glass(side, rng).round().astype(np.int32)
            cv2.fillConvexPoly(rgb, glass, source.glass_rgb.tolist(), cv2.LINE_AA)
            cv2.fillConvexPoly(labels, glass, (0, 255, 255))
        if rng.random() < JITTER_SHARE:
            return rescan(jitter_colours(rgb, rng), rng), labels
        return rescan(recolour(rgb, source.glass_rgb, rng, training.restain_share), rng), labels
