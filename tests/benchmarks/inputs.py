"""Slides to time on: phantoms from seeds that nothing else uses, and scanner-sized patchworks of them."""

import shutil
from functools import cache

import cv2
import imagecodecs
import numpy as np
import shapely
import tifffile

from lib.annotations.geojson import write_geojson
from lib.annotations.shapes import Annotation
from lib.phantoms.drawing import PHANTOM_MPP, write_pyramid
from lib.phantoms.kidney import draw_kidney
from lib.phantoms.liver import draw_liver, labels_of, lay_out_liver
from lib.phantoms.tma import TMA_MPP, draw_core
from lib.rasters import polygons_in, scaled
from lib.sheet import Entry, write_sheet

SEED, KINDS = 9000, 6
SCAN_MPP, TILE_PX, PATCH_PX = 0.25, 256, 4096
# In patches: the slide's columns and rows, and how many hold tissue.
PATCHWORKS = {"tenth": (8, 4, 22), "full": (25, 13, 220)}
CLASSES = ("glomerulus", "PF", "CV", "epithelium")


@cache
def phantom(study, kind):
    """Images by stain with the reference first, their labels, and their µm per pixel."""
    rng = np.random.default_rng(SEED + kind)
    if study == "glomeruli":
        rgb, labels = draw_kidney((3000, 2400), "PAS", rng)
        return {"PAS": rgb}, labels, PHANTOM_MPP
    if study == "liver":
        liver = lay_out_liver((1200, 1000), rng)
        return (
            {each: draw_liver(liver, (1200, 1000), each, rng) for each in ("H&E", "GS")},
            labels_of(liver),
            PHANTOM_MPP,
        )
    core = draw_core(rng)
    images = {each: core.images[each] for each in ("H&E", "CK")}
    return images, [Annotation("epithelium", each) for each in core.epithelium], TMA_MPP


def write_cohort(folder, study, slide_count):
    """Small slides, every fifth case of them in test. Returns their sheet."""
    entries = []
    for case in range(-(-slide_count // len(phantom(study, 0)[0]))):
        images, labels, mpp = phantom(study, case % KINDS)
        for index, rgb in enumerate(images.values()):
            if case < KINDS:
                write_pyramid(folder / f"{case}_{index}.tif", rgb, mpp, "jpeg")
            else:
                shutil.copy(folder / f"{case % KINDS}_{index}.tif", folder / f"{case}_{index}.tif")
        entries += _rows(folder, case, images, labels, "test" if case % 5 == 4 else "train")
    write_sheet(folder / "sheet.csv", entries)
    return folder / "sheet.csv"


def write_patchwork(folder, study, size):
    """A section of random patches at 0.25 µm/px in each stain, and the first as a JPEG at 2 µm/px."""
    columns, rows, tissue_count = PATCHWORKS[size]
    rng = np.random.default_rng(SEED)
    ys, xs = (np.indices((rows, columns)) + 0.5) / np.reshape((rows, columns), (2, 1, 1)) - 0.5
    is_tissue = (np.hypot(xs, ys) + rng.normal(0, 0.01, xs.shape)).argsort(axis=None).argsort() < tissue_count
    layout = np.where(is_tissue.reshape(xs.shape), rng.integers(KINDS, size=xs.shape), KINDS)
    patches = [_patch(study, kind) for kind in range(KINDS)]
    for index, stain in enumerate(patches[0][0]):
        images = [each[stain] for each, _ in patches] + [np.full((PATCH_PX, PATCH_PX, 3), 243, np.uint8)]
        _write_scan(folder / f"0_{index}.tif", images, layout)
        if index == 0:
            cv2.imwrite(folder / "at_2_um.jpg", _joined(images, layout, 8)[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 85])
    labels = [
        each._replace(shape_l0=scaled(each.shape_l0, 1, (column * PATCH_PX, row * PATCH_PX)))
        for row, column in np.argwhere(layout < KINDS)
        for each in patches[layout[row, column]][1]
    ]
    write_sheet(folder / "sheet.csv", _rows(folder, 0, patches[0][0], labels, "train"))
    return folder / "sheet.csv"


def _rows(folder, case, stains, labels, split):
    write_geojson(folder / f"{case}_0.geojson", labels)
    first, *others = (Entry(folder / f"{case}_{index}.tif", stain=stain) for index, stain in enumerate(stains))
    first.annotations, first.split = folder / f"{case}_0.geojson", split
    for other in others:
        other.reference = str(first.slide)
    return [first, *others]


def _patch(study, kind):
    """The middle of a phantom, enlarged and given a scanner's noise; of a small phantom, 4 x 4 middles."""
    rng, count = np.random.default_rng(kind), 4 if study == "epithelium" else 1
    images, labels, side = {}, [], PATCH_PX // count
    for y, x in np.ndindex(count, count):
        whole, whole_labels, mpp = phantom(study, kind if count == 1 else int(rng.integers(2 * KINDS)))
        zoom = mpp / SCAN_MPP
        for stain, rgb in whole.items():
            left, top = corner = (np.array(rgb.shape[1::-1]) - int(side / zoom)) // 2
            middle = cv2.resize(rgb[top : top + int(side / zoom), left : left + int(side / zoom)], (side, side))
            middle = cv2.add(middle, rng.integers(-5, 6, middle.shape, np.int8), dtype=cv2.CV_8U)
            images.setdefault(stain, np.empty((PATCH_PX, PATCH_PX, 3), np.uint8))[y * side :, x * side :][
                :side, :side
            ] = middle
        frame = shapely.box(x * side, y * side, (x + 1) * side, (y + 1) * side)
        for each in (each for each in whole_labels if each.name in CLASSES):
            parts = polygons_in(scaled(each.shape_l0, zoom, np.array([x, y]) * side - corner * zoom) & frame)
            labels += [Annotation(each.name, part) for part in parts]
    return images, labels


def _joined(images, layout, downsample):
    small = [cv2.resize(each, (PATCH_PX // downsample,) * 2, interpolation=cv2.INTER_AREA) for each in images]
    return np.vstack([np.hstack([small[kind] for kind in row]) for row in layout])


def _write_scan(path, images, layout):
    """With levels four times apart, as scanners write them. Each patch's tiles are compressed only once."""
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for downsample in (1, 4, 16, 64):
            side = PATCH_PX // downsample
            shape = (*np.multiply(layout.shape, side), 3)
            tiff.write(
                _tiles(images, layout, side) if side >= TILE_PX else _joined(images, layout, downsample),
                shape=shape,
                dtype=np.uint8,
                tile=(TILE_PX, TILE_PX),
                compression="jpeg",
                resolution=(1e4 / SCAN_MPP / downsample,) * 2,
                resolutionunit="centimeter",
                subfiletype=int(downsample > 1),
                metadata=None,
            )


def _tiles(images, layout, side):
    count, small = side // TILE_PX, [cv2.resize(each, (side, side), interpolation=cv2.INTER_AREA) for each in images]

    @cache
    def tile(kind, row, column):
        rgb = small[kind][row * TILE_PX :, column * TILE_PX :][:TILE_PX, :TILE_PX]
        return imagecodecs.jpeg8_encode(np.ascontiguousarray(rgb), level=80)

    for row, column in np.ndindex(*np.multiply(layout.shape, count)):
        yield tile(layout[row // count, column // count], row % count, column % count)
