"""Pictures of slides with shapes drawn on them, as JPEG bytes."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np
import shapely
from PIL import Image

from ..annotations.shapes import Labels
from ..boxes import Boxes
from ..files import write_bytes
from ..parallel import TilePool
from ..rasters import polygons_in
from ..slides import Slide
from ..tma.cores import Core

Colour = tuple[int, int, int]
# They stand out from pink and purple, and differ in lightness for the colour-blind.
HIT = FOUND = (0, 220, 90)
FALSE_ALARM = LABELLED = IGNORED_CORE = (255, 220, 0)
MISS = CORE = LOST = (0, 130, 255)
TISSUE_EDGE = (0, 0, 0)

PICTURE_SIDE_PX, CORE_SIDE_PX = 1400, 900
GALLERY_SIDE_PX, GALLERY_LIMIT, REVIEW_LIMIT = 128, 24, 96
CROP_MARGIN = 0.25  # of the box's longer side
POINT_CROP_L0 = 256


def jpeg(rgb: np.ndarray, quality: int = 80) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(rgb).save(buffer, "JPEG", quality=quality, subsampling=0)
    return buffer.getvalue()


def tissue_picture(
    overview: np.ndarray, tissue: np.ndarray, labels: Labels, cores: Sequence[Core], l0_per_px: float
) -> bytes:
    """The overview with the tissue's edge and the labels drawn, and what was not labelled paled."""
    picture = overview.copy()
    if not labels.unlabelled_l0.is_empty:
        ys, xs = (np.indices(tissue.shape, sparse=True)[axis] + 0.5 for axis in (0, 1))
        is_unlabelled = shapely.contains_xy(labels.unlabelled_l0, xs * l0_per_px, ys * l0_per_px)
        picture[is_unlabelled] = picture[is_unlabelled] // 3 + 170
    edges, _ = cv2.findContours(tissue.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(picture, edges, -1, TISSUE_EDGE, 1, cv2.LINE_AA)
    _draw_outlines(picture, labels.outlines_l0, l0_per_px, HIT)
    for core in cores:
        _draw_outlines(picture, core.outline_l0, l0_per_px, IGNORED_CORE if core.is_ignored else CORE)
        x0, y0 = (np.array(core.outline_l0.bounds[:2]) / l0_per_px).astype(int).tolist()
        cv2.putText(picture, core.name, (x0, y0 + 8), cv2.FONT_HERSHEY_SIMPLEX, 0.4, TISSUE_EDGE, 1, cv2.LINE_AA)
    for point_xyxy in labels.boxes_l0.xyxy[labels.boxes_l0.is_point] / l0_per_px:
        _draw_box(picture, point_xyxy, HIT, 1)
    return jpeg(picture, quality=90)


def boxes_picture(slide: Slide, boxes_l0: Mapping[Colour, Boxes]) -> bytes:
    l0_per_px = max(1.0, max(slide.size_l0) / PICTURE_SIDE_PX)
    picture = slide.overview(slide.mpp * l0_per_px)
    for colour, boxes in boxes_l0.items():
        for xyxy in boxes.xyxy / l0_per_px:
            _draw_box(picture, xyxy, colour, 2)
    return jpeg(picture, quality=72)


def outline_picture(
    slide: Slide, outlines_l0: Mapping[Colour, np.ndarray], area_l0: shapely.Geometry | None = None
) -> bytes:
    """The slide, or the box around an area of it, with outlines drawn."""
    part = slide.cropped(area_l0.bounds) if area_l0 else slide
    l0_per_px = max(1.0, max(part.size_l0) / (PICTURE_SIDE_PX if part is slide else CORE_SIDE_PX))
    picture = part.overview(slide.mpp * l0_per_px)
    for colour, outlines in outlines_l0.items():
        shown = outlines[shapely.intersects(shapely.envelope(outlines), area_l0)] if area_l0 else outlines
        _draw_outlines(picture, shown, l0_per_px, colour, part.corner_l0)
    return jpeg(picture)


def save_crops(folder: Path, name: str, slide: Slide, boxes_l0: Boxes, mpp: float) -> list[str]:
    """A picture of each object, in place of earlier ones. Returns their paths from `folder`."""
    for earlier_crop in (folder / "crops" / name).glob("[0-9][0-9][0-9][0-9].jpg"):
        earlier_crop.unlink()
    paths = [f"crops/{name}/{number:04}.jpg" for number in range(1, len(boxes_l0) + 1)]

    def save(path: str, box_l0: np.ndarray) -> None:
        write_bytes(folder / path, jpeg(object_crop(slide, box_l0, mpp), quality=95))

    with TilePool() as pool:
        list(pool.map(save, paths, boxes_l0.xyxy))
    return paths


def object_crop(slide: Slide, box_l0: np.ndarray, mpp: float) -> np.ndarray:
    """A square around the box, with a margin."""
    side_px = max(1, round(_crop_side_l0(box_l0) * slide.mpp / mpp))
    x, y = np.round((box_l0[:2] + box_l0[2:] - _crop_side_l0(box_l0)) / 2)
    return slide.read((x, y), (side_px, side_px), mpp)


def gallery(slide: Slide, boxes_l0: Boxes, colour: Colour, titles: Sequence[str] = ()) -> list[bytes]:
    """Small crops of the first boxes: in their order if they have titles, and otherwise by score."""
    crops = []
    shown = range(len(titles))[:REVIEW_LIMIT] or np.argsort(-boxes_l0.scores, kind="stable")[:GALLERY_LIMIT]
    for index in shown:
        box = boxes_l0.xyxy[index]
        l0_per_px = _crop_side_l0(box) / GALLERY_SIDE_PX
        crop = object_crop(slide, box, slide.mpp * l0_per_px)
        half_size_px = (box[2:] - box[:2]) / l0_per_px / 2
        _draw_box(crop, GALLERY_SIDE_PX / 2 + np.concatenate([-half_size_px, half_size_px]), colour, 1)
        if titles:
            crop[:15] = 255
            cv2.putText(crop, titles[index], (3, 12), cv2.FONT_HERSHEY_SIMPLEX, 0.45, TISSUE_EDGE, 1, cv2.LINE_AA)
        crops.append(jpeg(crop))
    return crops


def _crop_side_l0(box_l0: np.ndarray) -> float:
    return float(max(box_l0[2:] - box_l0[:2]) * (1 + 2 * CROP_MARGIN)) or POINT_CROP_L0


def _draw_outlines(
    picture: np.ndarray,
    shapes_l0: shapely.Geometry | np.ndarray,
    l0_per_px: float,
    colour: Colour,
    corner_l0: object = 0,
) -> None:
    for shape_l0 in np.atleast_1d(shapes_l0):
        rings_l0 = map(shapely.get_coordinates, shapely.get_rings(polygons_in(shape_l0)))
        rings = [(((xy - corner_l0) / l0_per_px - 0.5) * 16).astype(np.int32) for xy in rings_l0]
        cv2.polylines(picture, rings, True, colour, 1, cv2.LINE_AA, shift=4)


def _draw_box(picture: np.ndarray, xyxy: np.ndarray, colour: Colour, thickness: int) -> None:
    x0, y0, x1, y1 = xyxy.round().astype(int).tolist()
    if (x0, y0) == (x1, y1):
        cv2.drawMarker(picture, (x0, y0), colour, cv2.MARKER_CROSS, 9, thickness)
    cv2.rectangle(picture, (x0, y0), (x1, y1), colour, thickness)
