"""Tables of scores: by slide, by split and by stain."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from .metrics import Comparison, Matches, average_precision, bootstrap_intervals, precision_recall_f1
from .sheet import SPLITS, Entry

COUNTS, RATES = ["tp", "fp", "fn"], ["precision", "recall", "f1"]
INTERVALS = [f"{rate}_{end}" for rate in RATES for end in ("low", "high")]


@dataclass(frozen=True)
class ScoredSlide:
    entry: Entry
    reported: Comparison  # of the detections that the user gets
    candidates: Comparison  # of all boxes, whatever their score
    seen_in_training: bool
    lenient_counts: Sequence[tuple[int, int, int]] = ()  # by class, where the match is by point in box


def metrics_table(slides: Sequence[ScoredSlide], classes: Sequence[str]) -> pd.DataFrame:
    """A row for each slide and class; then slide `all` pools the split, and class `mean` averages the classes."""
    rows = []
    for split, members in by_split(slides):
        for slide in members:
            about = {"split": split, "slide": slide.entry.name}
            rows += [about | row for row in _class_rows([slide], classes)]
        pooled = pd.DataFrame(_class_rows(members, classes))
        mean = pooled.iloc[0].to_dict() | {"class": "mean"} | pooled.filter(regex="(tp|fp|fn)$").sum().to_dict()
        mean |= pooled.filter(regex="(precision|recall|f1)$").mean().to_dict()
        mean |= dict.fromkeys(INTERVALS if len(classes) > 1 else [], np.nan)
        rows += [{"split": split, "slide": "all"} | row for row in (*pooled.to_dict("records"), mean)]
    return pd.DataFrame(rows).round(4)


def stain_table(slides: Sequence[ScoredSlide], classes: Sequence[str]) -> pd.DataFrame:
    rows = []
    for split, members in by_split(slides):
        stains = {slide.entry.stain.casefold(): slide.entry.stain for slide in members[::-1]}
        for key, stain in sorted(stains.items()):
            alike = [slide for slide in members if slide.entry.stain.casefold() == key]
            rows += [{"split": split, "stain": stain or "unknown"} | row for row in _class_rows(alike, classes)]
    return pd.DataFrame(rows).round(4)


def curve_table(slides: Sequence[ScoredSlide], classes: Sequence[str]) -> pd.DataFrame:
    """Precision, recall and F at every threshold, for each split and class."""
    curves = []
    for split, members in by_split(slides):
        for index, name in enumerate(classes):
            matches = Matches.pool(slide.candidates.matches(index) for slide in members)
            thresholds, tp, fp = matches.curve()
            rates = precision_recall_f1(np.column_stack([tp, fp, matches.label_count - tp]))
            columns = {"split": split, "class": name, "threshold": thresholds}
            curves.append(pd.DataFrame(columns | dict(zip(RATES, rates.T, strict=True))))
    return pd.concat(curves).round(4)


def by_split(slides: Sequence[ScoredSlide]) -> Iterator[tuple[str, list[ScoredSlide]]]:
    for split in SPLITS:
        if members := [slide for slide in slides if slide.entry.split == split]:
            yield split, members


def _class_rows(slides: Sequence[ScoredSlide], classes: Sequence[str]) -> Iterator[dict[str, object]]:
    """Micro-averages: counts are summed over the slides before any rate is taken."""
    cases = [slide.entry.case.casefold() for slide in slides]
    for index, name in enumerate(classes):
        counts = pd.DataFrame([slide.reported.matches(index).counts() for slide in slides], columns=COUNTS)
        intervals = bootstrap_intervals(counts.groupby(np.array(cases)).sum().to_numpy())
        lenient = {}
        if slides[0].lenient_counts:
            total = np.sum([slide.lenient_counts[index] for slide in slides], axis=0)
            values = (*total, precision_recall_f1(total)[2])
            lenient = {f"lenient_{column}": value for column, value in zip([*COUNTS, "f1"], values, strict=True)}
        yield {
            "class": name,
            **counts.sum().to_dict(),
            **dict(zip(RATES, precision_recall_f1(counts.sum()), strict=True)),
            **dict(zip(INTERVALS, intervals.ravel(), strict=True)),
            "average_precision": average_precision(Matches.pool(each.candidates.matches(index) for each in slides)),
            "cases": len(set(cases)),
            "slides_seen_in_training": sum(slide.seen_in_training for slide in slides),
            **lenient,
        }
