"""Fitting a user's shapes to a study, and refusing those that would teach or score the wrong thing."""

import difflib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import shapely

from ..errors import InputError
from ..study import BoxStudy, Study
from .shapes import BORDER, IGNORE, REGION, Annotation, Labels, name_key, object_outline

SAME_OBJECT_GAP_UM = 10  # parts of one feature that lie further apart are objects merged in the viewer
SAME_VESSEL_UM = 20
SKIPPED = " (no area: skipped)"


def fit_to_study(annotations: Sequence[Annotation], study: Study, mpp: float, source: Path) -> list[Annotation]:
    """Names spelt as the study spells them, and one feature for each object. Other classes pass unchanged."""
    spelling = {name_key(name): name for name in (IGNORE, REGION, BORDER, *study.compartments, *study.classes)}
    spelling = {name_key(alias): name for name, aliases in study.aliases.items() for alias in aliases} | spelling
    class_keys = [key for key, name in spelling.items() if name in study.classes]
    is_of_boxes = isinstance(study, BoxStudy)
    fitted = []
    for name, shape, score, _ in {(each.name, each.shape_l0): each for each in annotations}.values():  # no copies
        key = name_key(name)
        key = key if key in spelling else key.split(":")[0]  # QuPath's "Glomerulus: Sclerotic" is a glomerulus
        if shape.is_empty:
            fitted.append(Annotation(f"{name}{SKIPPED}", shape))
            continue
        if (
            key not in spelling
            and shapely.get_dimensions(shape) != 1
            and (meant := difflib.get_close_matches(key, class_keys, cutoff=0.8))
        ):
            raise InputError(f"{source}: class '{name}' is not the study's '{spelling[meant[0]]}'; rename one of them")
        if key in class_keys and not shape.area and not (is_of_boxes and shapely.get_dimensions(shape) == 0):
            fitted.append(Annotation(f"{spelling[key]}{SKIPPED}", shape))  # a ruler or an open line is no area
            continue
        parts = _objects_in(shape, SAME_OBJECT_GAP_UM / mpp) if key in class_keys and is_of_boxes else [shape]
        fitted += [Annotation(spelling.get(key, name), part, score) for part in parts]

    if isinstance(study, BoxStudy) and study.zonation:
        fitted = _without_doubles(fitted, study.classes, SAME_VESSEL_UM / mpp)

    # An outline with no class is a frame or a note if it is far larger than the objects; otherwise it may be one.
    largest = max((each.shape_l0.area for each in fitted if each.name in study.classes), default=np.inf)
    if count := sum(not each.name and 0 < each.shape_l0.area < 4 * largest for each in fitted):
        raise InputError(
            f"{source}: {count} outlines have no class; class them as {' or '.join(study.classes)} or otherwise, "
            'or list "" among the aliases in the study'
        )
    return fitted


def check_on_tissue(labels: Labels, tissue: np.ndarray, l0_per_cell: float, source: Path) -> None:
    """Labels drawn on another slide, or at another resolution, mostly land on glass or off the image."""
    cells = np.floor(labels.boxes_l0.centres / l0_per_cell).astype(int)
    cells = cells[np.all((cells >= 0) & (cells < tissue.shape[::-1]), axis=1)]
    total, on_tissue = len(labels.boxes_l0), int(tissue[cells[:, 1], cells[:, 0]].sum())
    if on_tissue < total / 2 or total - len(cells) > max(1, total / 10):
        raise InputError(
            f"{source}: {total - on_tissue} of {total} labels miss the tissue; "
            "were they drawn on another slide, at another resolution, or from another corner (label_corner)?"
        )
    if total and not labels.covers(labels.boxes_l0.centres).any():
        raise InputError(f"{source}: every label lies in {IGNORE} or outside {REGION}, so none would count")


def _without_doubles(annotations: list[Annotation], classes: Sequence[str], near_l0: float) -> list[Annotation]:
    """A portal vein outlined inside its portal tract is not a second field, nor is a double click a second vein."""
    shapes = np.array([object_outline(each.shape_l0) for each in annotations], object)
    tree, doubles = shapely.STRtree(shapes), set()
    for inner, outer in tree.query(shapes, "dwithin", near_l0).T.tolist():
        is_alike = annotations[inner].name == annotations[outer].name and annotations[inner].name in classes
        if is_alike and (shapes[inner].area, -inner) < (shapes[outer].area, -outer):
            is_inside = (shapes[inner] & shapes[outer]).area >= 0.8 * shapes[inner].area
            doubles |= {inner} if is_inside else set()
    return [each for index, each in enumerate(annotations) if index not in doubles]


def _objects_in(shape: shapely.Geometry, gap_l0: float) -> list[shapely.Geometry]:
    if shapely.get_num_geometries(shape) == 1:
        return [shapely.get_geometry(shape, 0)] if not shape.area else [shape]
    if not shape.area:
        return list(shapely.get_parts(shape))
    return [shape & group for group in shapely.get_parts(shape.buffer(gap_l0 / 2))]
