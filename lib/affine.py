"""Affine maps of the plane, as (2, 3) arrays."""

import numpy as np

MIRROR = np.diag([-1.0, 1.0])  # left for right, as the (2, 2) part of a map


def apply_affine(affine: np.ndarray, xy: np.ndarray) -> np.ndarray:
    return xy @ affine[:, :2].T + affine[:, 2]


def chain(*affines: np.ndarray) -> np.ndarray:
    """One after the other, the first first."""
    product = np.eye(3)
    for affine in affines:
        product = np.vstack([affine, (0, 0, 1)]) @ product
    return product[:2]


def linear_about(linear: np.ndarray, from_xy: np.ndarray, to_xy: np.ndarray) -> np.ndarray:
    """The map with this (2, 2) part that takes one given point to another."""
    return np.column_stack([linear, to_xy - linear @ from_xy])


def scaling(factor: float, offset_xy: np.ndarray | tuple[float, float] = (0, 0)) -> np.ndarray:
    return np.column_stack([factor * np.eye(2), offset_xy])


def rotation(angle: float) -> np.ndarray:
    """(2, 2), for an angle in radians."""
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def scale_of(affine: np.ndarray) -> float:
    return float(np.sqrt(abs(np.linalg.det(affine[:, :2]))))


def fit_affine(from_xy: np.ndarray, to_xy: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Weighted least squares, which stays near the identity where the points leave it open."""
    centre = np.average(from_xy, axis=0, weights=weights + 1e-9)
    design = np.column_stack([from_xy - centre, np.ones(len(from_xy))])
    normal = design.T @ (design * weights[:, None])
    ridge = np.diag([1e-4 * np.trace(normal[:2, :2])] * 2 + [0]) + 1e-9 * np.eye(3)
    change = np.linalg.solve(normal + ridge, design.T @ ((to_xy - from_xy) * weights[:, None])).T
    return linear_about(np.eye(2) + change[:, :2], centre, centre + change[:, 2])


def fit_similarity(from_xy: np.ndarray, to_xy: np.ndarray) -> np.ndarray:
    """The turn, scaling and shift of least squares (Umeyama 1991), with no mirroring."""
    source, target = ((xy - xy.mean(axis=0)) @ (1, 1j) for xy in (from_xy, to_xy))
    factor = np.vdot(source, target) / np.vdot(source, source)
    return linear_about(abs(factor) * rotation(np.angle(factor)), from_xy.mean(axis=0), to_xy.mean(axis=0))
