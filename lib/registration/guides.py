"""A start from the user's own pairs of points."""

import cv2
import numpy as np

from ..affine import MIRROR, apply_affine, chain, fit_affine, fit_similarity
from ..errors import InputError
from .fields import field_through
from .transform import Transform

NODES_PER_SIDE = 48
MAX_MISFIT = 0.2  # of the best turn and scaling, against the spread of the guides


def affine_through(fixed_xy: np.ndarray, moving_xy: np.ndarray) -> np.ndarray:
    """The guides' affine map. It refuses guides that no two sections could have."""
    if len(fixed_xy) != len(moving_xy):
        raise InputError(f"guides pair up row by row, but there are {len(fixed_xy)} and {len(moving_xy)}")
    if len(fixed_xy) < 3 or any(_is_line(xy) for xy in (fixed_xy, moving_xy)):
        raise InputError("give at least three guides, spread over the section and not in a line")

    def misfit(affine: np.ndarray) -> float:
        return float(np.sum((apply_affine(affine, fixed_xy) - moving_xy) ** 2))

    mirrored = chain(np.column_stack([MIRROR, (0, 0)]), fit_similarity(fixed_xy @ MIRROR, moving_xy))
    similar = min(fit_similarity(fixed_xy, moving_xy), mirrored, key=misfit)
    if misfit(similar) > MAX_MISFIT**2 * np.sum((moving_xy - moving_xy.mean(axis=0)) ** 2):
        raise InputError("the guides make different shapes on the two slides; are the rows in the same order?")
    return chain(similar, fit_affine(apply_affine(similar, fixed_xy), moving_xy, np.ones(len(fixed_xy))))


def transform_through(fixed_xy: np.ndarray, moving_xy: np.ndarray, fixed_size: np.ndarray) -> Transform:
    """An affine fit, bent smoothly through what it misses."""
    affine = affine_through(fixed_xy, moving_xy)
    spacing = float(max(fixed_size)) / NODES_PER_SIDE
    missed = apply_affine(cv2.invertAffineTransform(affine), moving_xy) - fixed_xy
    sigma = NODES_PER_SIDE / 2.5 / np.sqrt(len(fixed_xy))
    return Transform(affine).after(field_through(fixed_xy, missed, fixed_size, spacing, sigma), np.zeros(2), spacing)


def _is_line(xy: np.ndarray) -> bool:
    along, across = np.linalg.svd(xy - xy.mean(axis=0), compute_uv=False)
    return bool(across <= 0.05 * along)
