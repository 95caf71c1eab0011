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

    def at(self, xyxy: np.ndarray) -> "Boxes":
        """The same objects with other corners."""
        return replace(self, xyxy=xyxy)


def iou(a_xyxy: np.ndarray, b_xyxy: np.ndarray) -> np.ndarray:
    """(len(a), len(b)) intersections over unions."""
    top_left = np.maximum(a_xyxy[:, None, :2], b_xyxy[None, :, :2])
    bottom_right = np.minimum(a_xyxy[:, None, 2:], b_xyxy[None, :, 2:])
    shared = np.prod(np.clip(bottom_right - top_left, 0, None), axis=2)
    a_areas, b_areas = (np.prod(xyxy[:, 2:] - xyxy[:, :2], axis=1) for xyxy in (a_xyxy, b_xyxy))
    return shared / np.maximum(a_areas[:, None] + b_areas - shared, 1e-9)
