"""Training crops, drawn afresh from the slides at every step."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import shapely

from .affine import apply_affine, linear_about, scale_of
from .annotations.shapes import Labels, object_outline
from .augmentation import damage, recolour, rescan, with_blood, with_steatosis
from .boxes import Boxes
from .crop_source import CachedImage, random_glass, random_spot, random_view, square
from .errors import InputError
from .opening import tissue_of
from .slides import Slide
from .study import BoxStudy
from .tiling import round_up_to_stride
from .tissue import TISSUE_MPP, glass_colour

IGNORE_CELL_PX = 4
MIN_VISIBLE_SHARE = 0.3  # less of an object than this is neither target nor background
CUT_SHARE = 0.15  # of crops that get a straight edge to glass
DAMAGE_SHARE, SHOW_THROUGH_SHARE = 0.3, 0.4
HARD_NEGATIVE_SCORES = (0.3, 0.9)  # what scores higher still is mostly an object that the labels missed
FAR_SHARE = 0.25  # of crops seen from afar, if the study scans so too
CLOSE_UP_SHARE = 0.15  # large objects are few, and size alone must not come to tell their class
FAR_TARGET_PX = 30  # from afar, smaller objects are neither target nor background
POINT_RADIUS_UM = 100  # a point has no box to learn: this far around it is neither target nor background


@dataclass(frozen=True)
class Crop:
    rgb: np.ndarray
    boxes: Boxes
    is_ignored: np.ndarray  # one cell for each IGNORE_CELL_PX square
    source: "CropSource"
    to_l0: np.ndarray  # (2, 3) affine
    zoom: float = 1.0


class CropSource:
    """One labelled slide, and the spots that crops may show."""

    def __init__(self, slide: Slide, labels: Labels, mpp: float, scratch_dir: Path) -> None:
        labels = labels.without_points(POINT_RADIUS_UM / slide.mpp)
        self.labels, self.slide_mpp = labels, slide.mpp
        self._image = CachedImage(slide, slide.read, mpp, scratch_dir)
        overview = slide.overview(TISSUE_MPP)
        self.glass_rgb = glass_colour(overview)
        spots_l0 = (np.argwhere(tissue_of(slide, overview)[::4, ::4])[:, ::-1] * 4 + 2) * TISSUE_MPP / slide.mpp
        self.tissue_spots_l0 = spots_l0[labels.covers(spots_l0)]
        self.objects_l0 = labels.where_labelled().boxes_l0
        self.outlines_l0 = np.array([object_outline(shape).convex_hull for shape in labels.outlines_l0], object)
        self.tree = shapely.STRtree(self.outlines_l0)

    def warp(self, to_l0: np.ndarray, side_px: int) -> np.ndarray:
        return self._image.warp(to_l0, side_px, self.glass_rgb)


class CropSampler:
    """Draws crops on objects, on earlier mistakes and anywhere on tissue, in the study's shares."""

    def __init__(self, sources: Sequence[CropSource], study: BoxStudy) -> None:
        self._sources, self._study, self.slide_count = sources, study, len(sources)
        self._objects = [
            (each.objects_l0.centres, each.objects_l0.sizes.max(axis=1) * each.slide_mpp) for each in sources
        ]
        self.reseed(step=0)
        self.side_px = round_up_to_stride(study.px(study.training.crop_um))
        self._hard_negatives: deque[tuple[CropSource, np.ndarray, float]] = deque(maxlen=2000)
        if not any(len(source.objects_l0) for source in sources):
            raise InputError(f"the train slides have no box or outline of {' or '.join(study.classes)} to learn from")

    def reseed(self, step: int) -> None:
        """A training that resumes at `step` must not draw the first crops again."""
        self._rng = np.random.default_rng([self._study.training.seed, step])

    def batch(self) -> list[Crop]:
        draws = {"random": self._random_crop, "grid": self._grid_tile, "centred": self._centred_window}
        return [draws[self._study.training.sampling]() for _ in range(self._study.training.batch_size)]

    @property
    def epoch_size(self) -> int:
        """A crop for each object, or on a grid as many tiles without one as with."""
        if self._study.training.sampling == "grid":
            return 2 * sum(map(len, self._grid_centres_l0[0]))
        return sum(len(source.objects_l0) for source in self._sources)

    def note_mistakes(self, crops: Sequence[Crop], scores: np.ndarray, xy_px: np.ndarray) -> None:
        """Remember where each crop's background scored highest, if it was taken for an object."""
        for crop, score, xy in zip(crops, scores, xy_px, strict=True):
            if HARD_NEGATIVE_SCORES[0] < score < HARD_NEGATIVE_SCORES[1]:
                self._hard_negatives.append((crop.source, apply_affine(crop.to_l0, xy), crop.zoom))

    def _spot(self) -> tuple[CropSource, np.ndarray, float]:
        """Where the next crop lies, and from how far it is seen."""
        rng, training, far_zooms = self._rng, self._study.training, self._study.tiling.far_zooms
        kind = rng.random()
        if kind > 1 - training.hard_negative_share and len(self._hard_negatives) > 50:
            return self._hard_negatives[rng.integers(len(self._hard_negatives))]
        zoom = max(far_zooms) ** rng.uniform(0.2, 1) if far_zooms and rng.random() < FAR_SHARE else 1.0
        if far_zooms and zoom == 1 and rng.random() < CLOSE_UP_SHARE:
            zoom = rng.uniform(0.45, 0.8)
        min_um = FAR_TARGET_PX * self._study.mpp * zoom if zoom > 1 else 0
        on_objects = [xy[sizes_um >= min_um] if min_um else xy for xy, sizes_um in self._objects]
        anywhere = [source.tissue_spots_l0 for source in self._sources]
        return *self._one_of(on_objects, anywhere, is_on_object=kind < training.object_share), zoom

    def _one_of(
        self, on_objects: list[np.ndarray], elsewhere: list[np.ndarray], is_on_object: bool
    ) -> tuple[CropSource, np.ndarray]:
        """A slide and one of its spots, of the kind wished for if there is any."""
        spots = (
            on_objects if (is_on_object and any(map(len, on_objects))) or not any(map(len, elsewhere)) else elsewhere
        )
        index, spot = random_spot(spots, self._rng)
        return self._sources[index], spot

    @cached_property
    def _grid_centres_l0(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """For each slide, tiles that overlap by half: those with a box centre in their interior, and the others."""
        with_box, without_box = [], []
        for source in self._sources:
            pitch_l0 = self.side_px / 2 * self._study.mpp / source.slide_mpp
            on_objects, on_tissue = (
                {*map(tuple, np.round(xy / pitch_l0))} for xy in (source.objects_l0.centres, source.tissue_spots_l0)
            )
            with_box.append(np.array(sorted(on_objects)) * pitch_l0)
            without_box.append(np.array(sorted(on_tissue - on_objects)) * pitch_l0)
        return with_box, without_box

    def _grid_tile(self) -> Crop:
        """Budelmann et al.'s tiles: as scanned, or mirrored."""
        is_on_object = self._rng.random() < self._study.training.object_share
        source, centre_l0 = self._one_of(*self._grid_centres_l0, is_on_object)
        return self._flipped(source, centre_l0, [self._rng.choice([-1, 1]), 1], MIN_VISIBLE_SHARE)

    def _centred_window(self) -> Crop:
        """Kawazoe et al.'s windows: around one object, flipped either way. Objects that they cut are ignored."""
        counts = np.array([len(source.objects_l0) for source in self._sources])
        source = self._sources[self._rng.choice(len(counts), p=counts / counts.sum())]
        return self._flipped(source, self._rng.choice(source.objects_l0.centres), self._rng.choice([-1, 1], 2), 0.999)

    def _flipped(self, source: CropSource, centre_l0: np.ndarray, signs_xy: Any, min_visible: float) -> Crop:
        side, linear = self.side_px, np.diag(signs_xy) * self._study.mpp / source.slide_mpp
        to_l0 = linear_about(linear, np.full(2, side / 2), centre_l0)
        targets = self._targets(source, to_l0, shapely.box(0, 0, side, side), min_visible=min_visible)
        return Crop(source.warp(to_l0, side), *targets, source, to_l0)

    def _view_of(self, source: CropSource, spot_l0: np.ndarray, zoom: float) -> np.ndarray:
        rng, study = self._rng, self._study
        mpp = zoom * study.mpp * study.tiling.coarsening ** rng.random() * study.training.max_zoom ** rng.uniform(-1, 1)
        return random_view(spot_l0, mpp / source.slide_mpp, self.side_px, rng)

    def _random_crop(self) -> Crop:
        rng, side, training = self._rng, self.side_px, self._study.training
        source, spot_l0, zoom = self._spot()
        to_l0 = self._view_of(source, spot_l0, zoom)
        rgb = source.warp(to_l0, side)
        if training.blood_share and rng.random() < training.blood_share:
            rgb = with_blood(rgb, source.glass_rgb, rng)
        if training.steatosis_share and rng.random() < training.steatosis_share:
            objects = shapely.union_all(self._outlines_in(source, to_l0)[1])
            rgb = with_steatosis(rgb, scale_of(to_l0) * source.slide_mpp, objects, source.glass_rgb, rng)
        if rng.random() < DAMAGE_SHARE:
            rgb = damage(rgb, source.glass_rgb, rng)
        if rng.random() < SHOW_THROUGH_SHARE:
            rgb = self._over_other_tissue(rgb, zoom)
        visible = shapely.box(0, 0, side, side)
        glass = None
        if rng.random() < CUT_SHARE:
            glass = random_glass(side, rng)
            cv2.fillConvexPoly(rgb, glass.round().astype(np.int32), source.glass_rgb.tolist(), cv2.LINE_AA)
            visible -= shapely.Polygon(glass)
        rgb = recolour(rgb, source.glass_rgb, rng, training.restain_share)
        if glass is not None and (fill := rng.choice([-1, -1, 255, 255, 0])) >= 0:  # what scanners pad with
            cv2.fillConvexPoly(rgb, glass.round().astype(np.int32), (int(fill),) * 3, cv2.LINE_AA)
        return Crop(rescan(rgb, rng), *self._targets(source, to_l0, visible, zoom), source, to_l0, zoom)

    def _over_other_tissue(self, rgb: np.ndarray, zoom: float) -> np.ndarray:
        """Let background from elsewhere show through: a few slides have too few kinds of it."""
        source = self._sources[self._rng.choice(len(self._sources))]
        if not len(source.tissue_spots_l0):
            return rgb
        to_l0 = self._view_of(source, self._rng.choice(source.tissue_spots_l0), zoom)
        share = self._rng.uniform(0.1, 0.35)
        if len(self._outlines_in(source, to_l0)[0]):
            return rgb
        return cv2.addWeighted(rgb, 1 - share, source.warp(to_l0, self.side_px), share, 0)

    def _outlines_in(self, source: CropSource, to_l0: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the objects near a view, and their outlines in its pixels."""
        near = source.tree.query(shapely.Polygon(apply_affine(to_l0, square(self.side_px))))
        from_l0 = cv2.invertAffineTransform(to_l0)
        return near, shapely.transform(source.outlines_l0[near], lambda xy: apply_affine(from_l0, xy))

    def _targets(
        self,
        source: CropSource,
        to_l0: np.ndarray,
        visible: shapely.Geometry,
        zoom: float = 1.0,
        min_visible: float = MIN_VISIBLE_SHARE,
    ) -> tuple[Boxes, np.ndarray]:
        cell_count = self.side_px // IGNORE_CELL_PX
        is_ignored = np.zeros((cell_count, cell_count), bool)
        if not source.labels.unlabelled_l0.is_empty:
            cells_xy = (np.indices(is_ignored.shape)[::-1].reshape(2, -1).T + 0.5) * IGNORE_CELL_PX
            is_ignored[:] = ~source.labels.covers(apply_affine(to_l0, cells_xy)).reshape(is_ignored.shape)

        near, outlines = self._outlines_in(source, to_l0)
        seen = shapely.intersection(outlines, visible)
        boxes = Boxes.of(shapely.bounds(seen), source.labels.boxes_l0.classes[near])
        is_target = shapely.area(seen) >= min_visible * shapely.area(outlines)
        is_target &= source.labels.covers(source.labels.boxes_l0.centres[near]) & (boxes.sizes.min(axis=1) >= 6)
        is_target &= (boxes.sizes.max(axis=1) >= FAR_TARGET_PX) | (zoom <= 1)
        for x0, y0, x1, y1 in (boxes.xyxy[~is_target & ~shapely.is_empty(seen)] / IGNORE_CELL_PX).astype(int):
            is_ignored[y0 : y1 + 1, x0 : x1 + 1] = True
        return boxes[is_target], is_ignored
