"""Scoring boxes against labels."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import shapely

from .annotations.shapes import Labels
from .boxes import Boxes, iou
from .study import Scoring

LABELS_TO_TRUST = 80
MAX_F1_GIVEN_UP = 0.1


@dataclass(frozen=True)
class Matches:
    """Each detection's score and whether it hit a label, and how many labels there were."""

    scores: np.ndarray
    is_hit: np.ndarray
    label_count: int

    @staticmethod
    def pool(parts: Iterable["Matches"]) -> "Matches":
        parts = [Matches(np.empty(0), np.empty(0, bool), 0), *parts]
        return Matches(
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.is_hit for part in parts]),
            sum(part.label_count for part in parts),
        )

    def counts(self, threshold: float = 0.0) -> tuple[int, int, int]:
        """True positives, false positives and false negatives among the scores from `threshold` up."""
        hits = self.is_hit[self.scores >= threshold]
        return int(hits.sum()), int((~hits).sum()), self.label_count - int(hits.sum())

    def curve(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Every distinct score, highest first, with the true and false positives from that score up."""
        thresholds, rank = np.unique(-self.scores, return_inverse=True)
        tp, fp = (np.bincount(rank[each], minlength=len(thresholds)).cumsum() for each in (self.is_hit, ~self.is_hit))
        return -thresholds, tp, fp


def possible_matches(found: Boxes, truth: Boxes, scoring: Scoring) -> tuple[np.ndarray, np.ndarray]:
    """The indices of found and true boxes of one class that may match: best score first, then best fit first.

    By point in box, the found box's centre must lie in the true one. A label that is a point must lie in the
    found box, under either rule.
    """
    tree = shapely.STRtree(shapely.box(*truth.xyxy.T))
    firsts, seconds = tree.query(shapely.box(*found.xyxy.T)).reshape(2, -1)
    first, second = found[firsts], truth[seconds]
    offsets = np.abs(first.centres - second.centres)
    if scoring.match == "iou":
        overlaps = np.array([iou(a[None], b[None])[0, 0] for a, b in zip(first.xyxy, second.xyxy, strict=True)])
        fits, misfit = overlaps >= scoring.min_iou, -overlaps
    else:
        fits, misfit = np.all(offsets <= second.sizes / 2, axis=1), np.hypot(*offsets.T)
    fits = (fits | second.is_point) & (first.classes == second.classes)
    order = np.lexsort((misfit, *first.xyxy.T, -first.scores))
    return firsts[order][fits[order]], seconds[order][fits[order]]


def match_boxes(found: Boxes, truth: Boxes, scoring: Scoring) -> np.ndarray:
    """For each found box the index of its true box, or -1. One to one."""
    partners, is_free = np.full(len(found), -1), np.ones(len(truth), bool)
    for first, second in zip(*possible_matches(found, truth, scoring), strict=True):
        if partners[first] < 0 and is_free[second]:
            partners[first], is_free[second] = second, False
    return partners


def lenient_counts(found_l0: Boxes, labels: Labels, scoring: Scoring, class_index: int) -> tuple[int, int, int]:
    """tp, fp and fn as Budelmann et al. count them: a box with any number of points in it is one hit."""
    found, truth = (boxes[boxes.classes == class_index] for boxes in (found_l0, labels.boxes_l0))
    firsts, seconds = possible_matches(found, truth, scoring)
    counts = labels.covers(truth.centres)
    on_point, on_box = (counts[seconds] & (truth.is_point[seconds] == kind) for kind in (True, False))
    return (
        len(set(firsts[on_point])) + len(set(seconds[on_box])),
        int(np.delete(labels.covers(found.centres), firsts).sum()),
        int(np.delete(counts, seconds).sum()),
    )


@dataclass(frozen=True)
class Comparison:
    """One slide's detections and labels, sorted into hits, false alarms and misses."""

    hits: Boxes
    false_alarms: Boxes
    misses: Boxes

    @staticmethod
    def of(found_l0: Boxes, labels: Labels, scoring: Scoring) -> "Comparison":
        """A label counts if its centre is in the labelled area; a detection goes with its label, if it has one."""
        truth = labels.boxes_l0
        partners = match_boxes(found_l0, truth, scoring)
        counts = labels.covers(truth.centres)
        return Comparison(
            hits=found_l0[np.isin(partners, np.flatnonzero(counts))],
            false_alarms=found_l0[(partners < 0) & labels.covers(found_l0.centres)],
            misses=truth[counts & ~np.isin(np.arange(len(truth)), partners)],
        )

    def matches(self, class_index: int | None = None) -> Matches:
        hits, false_alarms, misses = (
            boxes.scores if class_index is None else boxes.scores[boxes.classes == class_index]
            for boxes in (self.hits, self.false_alarms, self.misses)
        )
        is_hit = np.arange(len(hits) + len(false_alarms)) < len(hits)
        return Matches(np.concatenate([hits, false_alarms]), is_hit, len(hits) + len(misses))


def precision_recall_f1(counts: object) -> np.ndarray:
    """(..., 3) counts of tp, fp, fn to (..., 3) rates. A rate with nothing to count is NaN."""
    tp, fp, fn = np.moveaxis(np.asarray(counts, float), -1, 0)
    with np.errstate(invalid="ignore"):
        return np.stack([tp / (tp + fp), tp / (tp + fn), 2 * tp / (2 * tp + fp + fn)], axis=-1)


def average_precision(matches: Matches) -> float:
    """The area under the precision envelope, over all recalls (PASCAL VOC from 2010 on)."""
    if not matches.label_count:
        return np.nan
    _, tp, fp = matches.curve()
    envelope = np.maximum.accumulate((tp / (tp + fp))[::-1])[::-1]
    return float(np.diff(tp, prepend=0) @ envelope / matches.label_count)


def f1_standard_error(f1: float, label_count: int) -> float:
    """Roughly, taking F for a proportion of the labels."""
    return float(np.sqrt(f1 * (1 - f1) / max(label_count, 1)))


def best_threshold(matches: Matches, tolerance: float = 1.0) -> tuple[float, float]:
    """A threshold chosen from all that there are, and the highest F of any.

    The very peak of F hangs on one or two objects. So the choice is the middle of the thresholds whose F is
    within `tolerance` standard errors of the peak, which carries over to other slides better.
    """
    thresholds, tp, fp = matches.curve()
    if not matches.is_hit.any():
        return 0.5, 0.0
    f1 = 2 * tp / (tp + fp + matches.label_count)
    is_good = f1 >= f1.max() - tolerance * f1_standard_error(f1.max(), matches.label_count)
    # Each F holds from its own score down to the next one.
    next_lower = np.append(thresholds[1:], 0.0)
    widths, middles = (thresholds - next_lower)[is_good], ((thresholds + next_lower) / 2)[is_good]
    return float(np.average(middles, weights=widths)), float(f1.max())


def trusted_threshold(matches: Matches, default: float) -> float:
    """The best threshold, drawn towards the default if it rests on few labels, as far as those allow."""
    trust = min(1.0, matches.label_count / LABELS_TO_TRUST)
    drawn = trust * best_threshold(matches)[0] + (1 - trust) * default
    if not matches.is_hit.any():
        return drawn
    thresholds, tp, fp = matches.curve()
    f1 = 2 * tp / (tp + fp + matches.label_count)
    allowed = np.flatnonzero(f1 >= f1.max() - MAX_F1_GIVEN_UP)
    return float(np.clip(drawn, np.append(thresholds, 0)[allowed[-1] + 1] + 1e-3, thresholds[allowed[0]] - 1e-3))


def bootstrap_intervals(counts_by_case: np.ndarray, draws: int = 2000) -> np.ndarray:
    """95% intervals of precision, recall and F, as (3, 2), from (cases, 3) counts. NaN for a single case."""
    case_count = len(counts_by_case)
    intervals = np.full((3, 2), np.nan)
    if case_count > 1:
        weights = np.random.default_rng(0).multinomial(case_count, np.full(case_count, 1 / case_count), draws)
        for index, rates in enumerate(precision_recall_f1(weights @ counts_by_case).T):
            if not np.isnan(rates).all():
                intervals[index] = np.nanpercentile(rates, [2.5, 97.5])
    return intervals
