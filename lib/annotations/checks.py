"""Fitting a user's shapes to a study, and refusing those that would teach or score the wrong thing."""

import difflib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import shapely

from ..errors import InputError
from ..study import Study
from .shapes import IGNORE, REGION, Annotation, Labels, name_key

SAME_OBJECT_GAP_UM = 10  # parts of one feature that lie further apart are objects merged in the viewer


def fit_to_study(annotations: Sequence[Annotation], study: Study, mpp: float, source: Path) -> list[Annotation]:
    """Names spelt as the study spells them, and one feature for each object. Other classes pass unchanged."""
    spelling = {name_key(name): name for name in (IGNORE, REGION, *study.compartments, *study.classes)}
    class_keys = [name_key(name) for name in study.classes]
    fitted = []
    for name, shape, _ in annotations:
        key = name_key(name)
        if shape.is_empty:
            continue
        if key not in spelling and (meant := difflib.get_close_matches(key, class_keys, cutoff=0.8)):
            raise InputError(f"{source}: class '{name}' is not the study's '{spelling[meant[0]]}'; rename one of them")
        if key in class_keys and not shape.area:
            raise InputError(f"{source}: a '{name}' is a {shape.geom_type}; objects must be outlines or boxes")
        parts = _objects_in(shape, SAME_OBJECT_GAP_UM / mpp) if key in class_keys else [shape]
        fitted += [Annotation(spelling.get(key, name), part) for part in parts]
    if any(not each.name and each.shape_l0.area for each in fitted) and not any(
        e.name in study.classes for e in fitted
    ):
        raise InputError(f"{source}: its outlines have no class; give them the class {' or '.join(study.classes)}")
    return fitted


def check_on_tissue(labels: Labels, tissue: np.ndarray, l0_per_cell: float, source: Path) -> None:
    """Labels drawn on another slide, or at another resolution, mostly land on glass or off the image."""
    cells = np.floor(labels.boxes_l0.centres / l0_per_cell).astype(int)
    cells = cells[np.all((cells >= 0) & (cells < tissue.shape[::-1]), axis=1)]
    total, on_tissue = len(labels.boxes_l0), int(tissue[cells[:, 1], cells[:, 0]].sum())
    if on_tissue < total / 2 or total - len(cells) > max(1, total / 10):
        raise InputError(
            f"{source}: {total - on_tissue} of {total} labels miss the tissue; "
            "were they drawn on another slide, or at another resolution?"
        )


def _objects_in(shape: shapely.Geometry, gap_l0: float) -> list[shapely.Geometry]:
    if shapely.get_num_geometries(shape) == 1:
        return [shape]
    return [shape & group for group in shapely.get_parts(shape.buffer(gap_l0 / 2))]
