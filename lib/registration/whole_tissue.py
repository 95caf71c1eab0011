"""Whole-tissue registration: many starts, an affine fit of each, and a smooth deformation of the best."""

from collections.abc import Sequence
from concurrent.futures import Executor

import numpy as np

from ..affine import apply_affine, chain, fit_affine, scale_of
from . import starts
from .blocks import Level
from .transform import Transform
from .views import View

COARSE_SIDES_PX, FINE_SIDES_PX = (112, 160, 224, 320), (448, 640, 900)
STIFFNESS_BLOCKS = 2.0
SEMI_FINALISTS, FINALISTS = 6, 4
MAX_SQUASH = 1.8  # of one direction against the other
MAX_DISCOUNT = 6.0
CONVINCING_QUALITY = 6.0  # no other start needs trying


def find_starts(fixed: View, moving: View, pool: Executor) -> list[Transform]:
    """Fit every guess roughly and the best few more closely, and rank them by how well their blocks correlate."""
    coarse, finer = Level(fixed, moving, 112), Level(fixed, moving, 224)

    def trial(level: Level, guess: Transform) -> tuple[float, Transform]:
        fitted = fit_affine_at(level, guess)
        stretches = np.linalg.svd(fitted.affine[:, :2], compute_uv=False)
        if not stretches[0] < MAX_SQUASH * stretches[1] or not 0.1 < stretches[0] < 10:
            return -np.inf, guess
        return float(level.match(deform_at(level, fitted, 3), 0, 1.0).volume.sum()), fitted

    def ranked(level: Level, candidates: list[Transform]) -> list[Transform]:
        trials = sorted(pool.map(lambda guess: trial(level, guess), candidates), key=lambda each: -each[0])
        return _distinct([transform for _, transform in trials], fixed)

    guessers = (starts.by_features, starts.by_turning, starts.by_outline, starts.as_scanned)
    guesses = [Transform(affine) for each in pool.map(lambda guess: guess(fixed, moving), guessers) for affine in each]
    best, *others = ranked(finer, ranked(coarse, guesses)[:SEMI_FINALISTS])
    # Fields cut out by hand are mostly aligned already, and a round one gives the ranking little to go by.
    return _distinct([best, trial(coarse, guesses[-1])[1], *others], fixed)[:FINALISTS]


def deform(fixed: View, moving: View, ranked_starts: Sequence[Transform], pool: Executor) -> tuple[Transform, float]:
    """Deform from coarse to fine, from the start that proves best. Also returns its quality: see `evidence`."""
    finest_px = max(fixed.size) * min(1.0, scale_of(ranked_starts[0].affine))
    shrinking = min(1.0, finest_px / (2 * COARSE_SIDES_PX[-1]))
    levels = [Level(fixed, moving, side_px * shrinking) for side_px in COARSE_SIDES_PX]
    judges = [Level(fixed, moving, 2 * side_px * shrinking, is_judge=True) for side_px in COARSE_SIDES_PX]

    def deform_coarsely(transform: Transform) -> tuple[Transform, float]:
        evidences = []
        for level, judge in zip(levels, judges, strict=True):
            transform = deform_at(level, deform_at(level, transform, 5), 3)
            evidences.append(evidence(judge, transform))
        # Fine deformations can fit one cell to any other, so what only the finer levels see is partly discounted.
        coarser, finer = np.mean(evidences[:2]), np.mean(evidences[2:])
        return transform, float(coarser + finer - np.clip(finer - coarser, 0, MAX_DISCOUNT)) / 2

    transform, quality = deform_coarsely(ranked_starts[0])
    if quality < CONVINCING_QUALITY:
        results = [(transform, quality), *pool.map(deform_coarsely, ranked_starts[1:])]
        transform, quality = max(results, key=lambda result: result[1])
    for side_px in FINE_SIDES_PX:
        level = Level(fixed, moving, min(side_px * shrinking, finest_px))
        for radius_px in (5, 3) if side_px == FINE_SIDES_PX[0] else (3, 2):
            transform = deform_at(level, transform, radius_px)
    return transform, quality


def fit_affine_at(level: Level, transform: Transform) -> Transform:
    """Fit an affine map to the blocks' shifts, with less and less patience for those that disagree."""
    nodes = level.nodes.reshape(-1, 2)
    for radius_px in (4, 3):
        matching = level.match(transform, radius_px, 1.0)
        expected = np.zeros(level.nodes.shape, np.float32)
        for pull, tolerance_px in ((0.001, 6), (0.004, 3), (0.015, 2)):
            found, weights = matching.best_shifts(expected, pull)
            weights /= 1 + ((found - expected) ** 2).sum(axis=2) / tolerance_px**2
            change = fit_affine(nodes, nodes + found.reshape(-1, 2) * level.step, weights.ravel())
            expected = ((apply_affine(change, level.nodes) - level.nodes) / level.step).astype(np.float32)
        transform = Transform(chain(change, transform.affine))
    return transform


def deform_at(level: Level, transform: Transform, radius_px: int) -> Transform:
    field = level.match(transform, radius_px, 1.0).smooth_shifts(STIFFNESS_BLOCKS)
    return transform.after(field * level.step, level.origin, level.spacing)


def evidence(judge: Level, transform: Transform) -> float:
    """By how many standard errors tissue blocks match better where `transform` puts them than 2 to 4 px away.

    `judge` sees only detail too fine for the transform to have been fitted to. Any two sections can be bent until
    their outlines meet, but only in true neighbours does unseen detail then fall into place.
    """
    matching = judge.match(transform, 3, 0.3)
    distances, blocks = np.linalg.norm(matching.shifts, axis=1), matching.volume.reshape(-1, len(matching.shifts))
    gains = blocks[:, distances < 1.1].mean(axis=1) - blocks[:, (distances > 1.9) & (distances < 3.7)].mean(axis=1)
    return float(gains.sum() / np.sqrt(np.sum(gains**2) + 1e-9))


def _distinct(transforms: Sequence[Transform], fixed: View) -> list[Transform]:
    probes = fixed.size * np.array([(0.25, 0.25), (0.75, 0.25), (0.5, 0.75)])
    kept: list[Transform] = []
    for transform in transforms:
        tolerance = 0.03 * max(fixed.size) * scale_of(transform.affine)
        if all(np.abs(transform.to_moving(probes) - other.to_moving(probes)).max() > tolerance for other in kept):
            kept.append(transform)
    return kept
