"""Steps 4 and 5 on the val slides, to judge a network by during and after its training."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from .annotations.shapes import Labels
from .detection import Predict, detect_slide
from .mask_metrics import balanced_choice, mask_rates, pixel_counts
from .metrics import (
    Comparison,
    Matches,
    average_precision,
    best_threshold,
    f1_standard_error,
    precision_recall_f1,
    trusted_threshold,
)
from .opening import open_slide, tissue_of
from .pyramids import add_block, empty_mask
from .segmentation import PredictMask, segment_slide
from .sheet import Entry
from .study import BoxStudy, MaskStudy, Study
from .tissue import TISSUE_MPP

DICE_STANDARD_ERROR = 0.01  # about that of a dozen slides


class Verdict(NamedTuple):
    """`f1` is the best that any threshold gives; for masks it is Dice. `scores` are those at `threshold`."""

    f1: float
    standard_error: float
    threshold: float
    scores: dict[str, float]


def validator(slides: Sequence[tuple[Entry, Labels]], study: Study) -> Callable[..., Verdict] | None:
    """A function of `predict` and `is_final`; None if the slides have nothing to find."""
    if not any(len(labels.boxes_l0) for _, labels in slides):
        return None
    if isinstance(study, MaskStudy):
        return partial(validate_masks, slides, study)
    return partial(validate_boxes, slides, study)


def validate_boxes(
    slides: Sequence[tuple[Entry, Labels]], study: BoxStudy, predict: Predict, is_final: bool
) -> Verdict:
    """While the network is unsure, second looks would take too long."""
    study = study if is_final else replace(study, tiling=replace(study.tiling, second_looks=0))
    parts = []
    for entry, labels in slides:
        with open_slide(entry, study.mpp) as slide:
            overview = slide.overview(TISSUE_MPP)
            found = detect_slide(slide, overview, tissue_of(slide, overview), predict, study)
        parts.append(Comparison.of(found, labels, study.scoring).matches())
    matches = Matches.pool(parts)
    peak, f1 = best_threshold(matches, tolerance=0)
    is_steady = study.scoring.threshold == "steady"
    threshold = round(trusted_threshold(matches, study.scoring.default_threshold), 3) if is_steady else round(peak, 4)
    rates = np.append(precision_recall_f1(matches.counts(threshold)), average_precision(matches))
    scores = _named(("precision", "recall", "f1", "average_precision"), rates)
    return Verdict(f1, f1_standard_error(f1, matches.label_count), threshold, scores)


def validate_masks(
    slides: Sequence[tuple[Entry, Labels]], study: MaskStudy, predict: PredictMask, is_final: bool
) -> Verdict:
    study = study if is_final else replace(study, tiling=replace(study.tiling, views=1))
    is_choosing = is_final and study.scoring.threshold == "balanced"
    thresholds = np.arange(0.2, 0.85, 0.05).round(2) if is_choosing else np.array([study.scoring.default_threshold])
    counts = np.zeros((len(thresholds), 4), int)
    for entry, labels in slides:
        with open_slide(entry, study.mpp) as slide:
            tissue, masks = tissue_of(slide), [empty_mask(slide.size_at(study.mpp)) for _ in thresholds]
            for place, probabilities in segment_slide(slide, tissue, predict, study):
                for mask, threshold in zip(masks, thresholds, strict=True):
                    add_block(mask, place, probabilities > threshold)
        counts += [pixel_counts(mask, study.mpp, labels, tissue, slide.mpp) for mask in masks]
    rates = np.nan_to_num(mask_rates(counts))
    chosen = balanced_choice(rates, DICE_STANDARD_ERROR)
    scores = _named(("sensitivity", "specificity", "f1"), rates[chosen])
    return Verdict(rates[:, 2].max(), DICE_STANDARD_ERROR, float(thresholds[chosen]), scores)


def _named(names: Sequence[str], rates: np.ndarray) -> dict[str, float]:
    return {f"val_{name}": rate for name, rate in zip(names, rates.round(4).tolist(), strict=True)}
