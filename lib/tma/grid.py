"""Naming cores by row and column, and pairing them between two scans."""

from collections import Counter
from collections.abc import Callable
from itertools import product

import numpy as np
from scipy.sparse import csgraph
from scipy.spatial import KDTree

from ..affine import MIRROR, apply_affine, fit_similarity, rotation

PAIRING_SHARE = 0.35  # of the distance between cores
AS_SCANNED_BONUS = 0.05  # where all ways fit alike, the slide has not been turned

Look = Callable[[np.ndarray], np.ndarray]  # how much tissue a scan shows at (..., 2) points in µm


def grid_names(xy: np.ndarray) -> list[str]:
    """As QuPath names them: `A-1` at the top left, letters for the rows. A second core in one place gets a `b`."""
    names, seen = [], Counter[str]()
    for column, row in grid_places(xy).tolist():
        name = f"{chr(64 + row // 26) if row >= 26 else ''}{chr(65 + row % 26)}-{column + 1}"
        names.append(name + (chr(97 + seen[name]) if seen[name] else ""))
        seen[name] += 1
    return names


def grid_places(xy: np.ndarray) -> np.ndarray:
    """(N, 2) columns and rows, from 0.

    Sections bend, so no one lattice fits all cores. Places are counted from core to core, along the steps that
    come nearest to whole places.
    """
    if len(xy) < 2:
        return np.zeros(xy.shape, int)
    upright = xy @ rotation(_tilt(xy))
    steps = upright[None] - upright[:, None]
    steps /= [_pitch(steps, axis) for axis in (0, 1)]
    whole_steps = np.round(steps)
    costs = np.linalg.norm(steps - whole_steps, axis=2) + 0.2 * np.linalg.norm(steps, axis=2) + ~whole_steps.any(axis=2)
    order, parents = csgraph.breadth_first_order(csgraph.minimum_spanning_tree(costs), 0, directed=False)
    places = np.zeros(xy.shape, int)
    for core in order[1:]:
        places[core] = places[parents[core]] + whole_steps[parents[core], core]
    return places - places.min(axis=0)


def pair_cores(fixed_um: np.ndarray, moving_um: np.ndarray, looks: tuple[Look, Look]) -> np.ndarray:
    """For each moving core the index of the same core among the fixed ones, or -1.

    Names cannot do this: a scan may be turned or have lost its first row. What both scans share is the pattern of
    gaps and small displacements, and each core's own holes, which the two `looks` show.
    """
    if min(len(fixed_um), len(moving_um)) == 0:
        return np.full(len(moving_um), -1)
    tree = KDTree(fixed_um)
    pitch = min(np.median(tree.query(fixed_um, 2)[0][:, 1]), 1e4)

    offsets_um = (np.indices((15, 15)).reshape(2, -1).T - 7) / 7 * min(pitch / 2, 1000)

    usual_look = looks[0](fixed_um[:, None] + offsets_um).mean(axis=0)  # that all cores are discs tells nothing

    def partners(placed_um: np.ndarray) -> np.ndarray:
        distances, nearest = tree.query(placed_um)
        is_mutual = KDTree(placed_um).query(fixed_um[nearest])[1] == np.arange(len(placed_um))
        return np.where(is_mutual & (distances < PAIRING_SHARE * pitch), nearest, -1)

    def fit(placed_um: np.ndarray, linear: np.ndarray) -> float:
        """From 0 to 1 for the places, and up to 1 more for the looks."""
        nearness = np.mean(1 / (1 + (tree.query(placed_um)[0] / (0.05 * pitch)) ** 2))
        found = partners(placed_um)
        first = looks[0](fixed_um[found[found >= 0], None] + offsets_um)
        second = looks[1](moving_um[found >= 0, None] + offsets_um @ linear.T)
        first, second = first - usual_look, second - usual_look
        likeness = np.sum(first * second) / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-9)
        return float(nearness + likeness * np.mean(found >= 0))

    def refined(placed_um: np.ndarray) -> np.ndarray:
        for _ in range(4):
            distances, nearest = tree.query(placed_um)
            if (is_near := distances < PAIRING_SHARE * pitch).sum() >= 3:
                placed_um = apply_affine(fit_similarity(placed_um[is_near], fixed_um[nearest[is_near]]), placed_um)
        return placed_um

    central = np.argsort(np.linalg.norm(moving_um - moving_um.mean(axis=0), axis=1))[:3]
    candidates = []
    for mirror, turns in product((np.eye(2), MIRROR), range(4)):
        linear = mirror @ rotation(_tilt(moving_um @ mirror) - _tilt(fixed_um) + turns * np.pi / 2)
        turned = moving_um @ linear
        starts = (turned - turned[core] + partner for core in central for partner in fixed_um)
        nearest_few = sorted(starts, key=lambda placed: np.minimum(tree.query(placed)[0], pitch / 2).sum())[:8]
        bonus = 0 if turns or mirror is MIRROR else AS_SCANNED_BONUS
        candidates += [(fit(each, linear) + bonus, each) for each in map(refined, nearest_few)]
    return partners(max(candidates, key=lambda each: each[0])[1])


def _tilt(xy: np.ndarray) -> float:
    """The angle of the rows, within 45° of level."""
    if len(xy) < 2:
        return 0.0
    distances, neighbours = KDTree(xy).query(xy, range(2, min(6, len(xy) + 1)))
    steps = (xy[neighbours] - xy[:, None])[distances < 1.25 * np.median(distances[:, 0])] @ (1, 1j)
    return float(np.angle(np.sum((steps / np.abs(steps)) ** 4)) / 4)


def _pitch(steps: np.ndarray, axis: int) -> float:
    """The usual distance to the next core along one axis."""
    along, across = steps[..., axis], np.abs(steps[..., 1 - axis])
    lengths = np.linalg.norm(steps, axis=2)
    nearest = np.median(np.where(lengths > 0, lengths, np.inf).min(axis=1))
    gaps = np.where((along > 2 * across) & (across < nearest / 2), along, np.inf).min(axis=1)
    gaps = gaps[np.isfinite(gaps)]
    return float(np.median(gaps[gaps < 1.4 * np.percentile(gaps, 15)])) if len(gaps) else float(nearest)
