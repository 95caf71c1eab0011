"""Smooth fields of shifts from noisy, scattered ones."""

import cv2
import numpy as np


def smooth_field(shifts: np.ndarray, weights: np.ndarray, sigma: float) -> np.ndarray:
    """Weighted Gaussian means of (rows, columns, 2) shifts, over `sigma` nodes.

    Where there is little to go by, as on glass or lost tissue, ever wider means take over, so that the field
    stays smooth.
    """
    total = _spread(weights, sigma)[..., None] + 1e-5 * weights.max() + 1e-12
    field = _spread(shifts * weights[..., None], sigma) / total
    # Smoothing flattens bends, and slopes at the rim; smoothing what it missed puts them back (Tukey's twicing).
    return field + _spread((shifts - field) * weights[..., None], sigma) / total


def field_through(xy: np.ndarray, shifts_xy: np.ndarray, size: np.ndarray, spacing: float, sigma: float) -> np.ndarray:
    """A field that follows shifts at scattered `xy`, over `sigma` nodes. Its grid starts at zero and covers `size`."""
    shape = (size[::-1] // spacing + 2).astype(int).tolist()
    columns, rows = np.clip((xy / spacing).round(), 0, np.subtract(shape[::-1], 1)).astype(int).T
    counts, sums = np.zeros(shape), np.zeros((*shape, 2))
    np.add.at(counts, (rows, columns), 1)
    np.add.at(sums, (rows, columns), shifts_xy)
    return smooth_field(sums / np.maximum(counts, 1)[..., None], counts, sigma)


def _spread(values: np.ndarray, sigma: float) -> np.ndarray:
    values = values.astype(np.float32)
    near, far, farthest = (
        cv2.GaussianBlur(values, (0, 0), sigma * width, borderType=cv2.BORDER_CONSTANT) for width in (1, 3, 9)
    )
    return near + 0.08 * far + 0.005 * farthest
