"""Axis-aligned boxes with a class and a score."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Boxes:
    """N boxes. `xyxy` is (N, 4): left, top, right, bottom. `classes` index the study's classes."""

    xyxy: np.ndarray
    classes: np.ndarray
    scores: np.ndarray

    @staticmethod
    def of(xyxy: object, classes: object = 0, scores: object = 1.0) -> "Boxes":
        """Boxes from anything array-like; one class or score serves them all."""
        corners = np.array(xyxy, float).reshape(-1, 4)
        count = len(corners)
        return Boxes(corners, np.full(count, classes, int), np.full(count, scores, float))

    @staticmethod
    def join(parts: Iterable["Boxes"]) -> "Boxes":
        parts = [Boxes.of([]), *parts]
        return Boxes(
            np.concatenate([part.xyxy for part in parts]),
            np.concatenate([part.classes for part in parts]),
            np.concatenate([part.scores for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.xyxy)

    def __getitem__(self, which: np.ndarray | list[int]) -> "Boxes":
        return Boxes(self.xyxy[which], self.classes[which], self.scores[which])

    @property
    def centres(self) -> np.ndarray:
        return (self.xyxy[:, :2] + self.xyxy[:, 2:]) / 2

    @property
    def sizes(self) -> np.ndarray:
        """(N, 2): width, height."""
        return self.xyxy[:, 2:] - self.xyxy[:, :2]

    @property
    def is_point(self) -> np.ndarray:
        return self.sizes.max(axis=1) == 0

    def at(self, xyxy: np.ndarray) -> "Boxes":
        """The same objects with other corners."""
        return replace(self, xyxy=xyxy)


def iou(a_xyxy: np.ndarray, b_xyxy: np.ndarray) -> np.ndarray:
    """(len(a), len(b)) intersections over unions."""
    shared = shared_area(a_xyxy[:, None], b_xyxy[None])
    a_areas, b_areas = shared_area(a_xyxy, a_xyxy), shared_area(b_xyxy, b_xyxy)
    return shared / np.maximum(a_areas[:, None] + b_areas - shared, 1e-9)


def shared_area(a_xyxy: np.ndarray, b_xyxy: np.ndarray) -> np.ndarray:
    """Of (..., 4) boxes, pair by pair."""
    sides = np.minimum(a_xyxy[..., 2:], b_xyxy[..., 2:]) - np.maximum(a_xyxy[..., :2], b_xyxy[..., :2])
    return np.prod(np.clip(sides, 0, None), axis=-1)
