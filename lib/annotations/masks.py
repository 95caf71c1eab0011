"""Mask images as labels."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import shapely
from PIL import Image

from ..errors import InputError
from .shapes import Annotation


def read_mask(path: Path, size_l0: tuple[int, int], classes: Sequence[str]) -> list[Annotation]:
    """One outline for each connected piece of one value. The mask covers the slide, at any resolution.

    Zero is background. With one class every other value is that class, so numbered objects that touch stay
    apart; with several, value 1 is the first class, and so on.
    """
    values = _read_values(path)
    if len(classes) == 1 and _has_soft_edges(values):
        values = values > values.max() / 2
    if values[0].all() and values[-1].all() and values[:, 0].all() and values[:, -1].all():
        raise InputError(f"{path}: the mask is filled all round its edge; the background must be 0 (black)")
    height, width = values.shape
    scale_xy = np.divide(size_l0, (width, height))
    if abs(height - size_l0[1] / scale_xy[0]) > max(2, 0.01 * height):
        raise InputError(f"{path}: a mask of {width} x {height} px cannot cover a slide of {size_l0[0]} x {size_l0[1]}")
    annotations = []
    for value, outline in _outlines(values):
        if len(classes) > 1 and not 1 <= value <= len(classes):
            raise InputError(f"{path}: mask value {value} is no class; 1 to {len(classes)} are {', '.join(classes)}")
        name = classes[value - 1] if len(classes) > 1 else classes[0]
        annotations.append(Annotation(name, shapely.transform(outline, lambda xy: xy * scale_xy)))
    return annotations


def looks_like_mask(path: Path) -> bool:
    """Whether an image has the few colours of a mask, not the many of a photograph."""
    try:
        with Image.open(path, formats=["PNG", "BMP"]) as image:
            return len(image.getbands()) == 1 or image.getcolors(32) is not None
    except (OSError, SyntaxError, Image.DecompressionBombError):
        return False


def _read_values(path: Path) -> np.ndarray:
    try:
        with Image.open(path) as image:
            if len(image.getbands()) == 1:
                return np.asarray(image)
            rgba = np.asarray(image.convert("RGBA"))
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: cannot be read as a mask ({error})") from error
    red, green, blue, alpha = np.moveaxis(rgba, 2, 0)
    is_grey = np.array_equal(red, green) and np.array_equal(red, blue)
    return (red if is_grey else rgba[..., :3] @ np.array([1, 2**8, 2**16], np.uint32)) * (alpha > 0)


def _has_soft_edges(values: np.ndarray) -> bool:
    """Smooth resizing leaves a slope of greys around each object: mostly, objects then meet objects, not background."""
    left, right = values[:, :-1], values[:, 1:]
    is_step = left != right
    return bool(values.max() == 255 and np.sum(is_step & (left > 0) & (right > 0)) > 0.4 * is_step.sum())


def _outlines(values: np.ndarray) -> Iterator[tuple[int, shapely.Polygon]]:
    """Outlines along pixel edges, holes included, as the union of each row's runs of one value."""
    padded = np.pad(values, ((0, 0), (1, 1)))
    rows, edges = np.nonzero(padded[:, 1:] != padded[:, :-1])
    run_values = padded[rows, edges + 1]
    for value in np.unique(run_values[run_values != 0]):
        runs = np.flatnonzero(run_values == value)
        union = shapely.union_all(shapely.box(edges[runs], rows[runs], edges[runs + 1], rows[runs] + 1))
        for piece in shapely.get_parts(union):
            yield int(value), piece.simplify(0)
