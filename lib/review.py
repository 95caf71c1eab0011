"""Kawazoe et al.'s post-evaluation: the mistakes go to QuPath among the labels, and come back as corrected labels."""

from collections import Counter
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from .annotations.checks import fit_to_study
from .annotations.geojson import read_geojson, write_geojson
from .annotations.shapes import Annotation, name_key
from .boxes import Boxes, iou
from .files import write_bytes
from .messages import say
from .metrics import Comparison
from .opening import open_slide
from .rasters import scaled
from .run import Run
from .sheet import Entry
from .study import Study

FALSE_ALARM_CLASS, MISSED_SUFFIX = "False alarm", ": missed"
NEAR_IOU = 0.25


class Mistakes(NamedTuple):
    """Those that the model is surest of come first, since there the label is likeliest to be wrong.

    A miss has the score of the best box of its class near it, or 0.
    """

    false_alarms: Boxes
    misses: Boxes

    @staticmethod
    def of(reported: Comparison, candidates_l0: Boxes) -> "Mistakes":
        alarms, misses = reported.false_alarms, reported.misses
        is_near = (iou(misses.xyxy, candidates_l0.xyxy) >= NEAR_IOU) & (
            misses.classes[:, None] == candidates_l0.classes
        )
        misses = Boxes(misses.xyxy, misses.classes, (is_near * candidates_l0.scores).max(axis=1, initial=0))
        return Mistakes(
            alarms[np.argsort(-alarms.scores, kind="stable")], misses[np.argsort(misses.scores, kind="stable")]
        )

    def titles(self) -> list[list[str]]:
        """Of the false alarms and of the misses, the same in the gallery and in QuPath."""
        return [
            [f"{letter}{number} {score:.2f}" for number, score in enumerate(boxes.scores, 1)]
            for letter, boxes in zip("FM", self, strict=True)
        ]


def write_review(run: Run, entry: Entry, study: Study, mistakes: Mistakes) -> None:
    """All of the slide's labels and its false alarms. A review that has been begun is left as it is."""
    path = run.path("review", entry, ".geojson")
    if run.is_edited(path) or path.resolve() == entry.annotations:
        say(f"{path} has your corrections: take them with 01_prepare_data.py {run.folder} --corrections")
        return
    (alarms, misses), (alarm_titles, miss_titles) = mistakes, mistakes.titles()
    missed = {
        (study.classes[index], *xyxy): title
        for index, xyxy, title in zip(misses.classes, misses.xyxy, miss_titles, strict=True)
    }
    features = [
        each._replace(name=each.name + MISSED_SUFFIX, title=title)
        if (title := missed.get((each.name, *each.shape_l0.bounds)))
        else each
        for each in run.annotations(entry)
    ]
    features += [
        Annotation(FALSE_ALARM_CLASS, shapely.box(*xyxy), float(score), f"{title} {study.classes[index]}")
        for xyxy, index, score, title in zip(alarms.xyxy, alarms.classes, alarms.scores, alarm_titles, strict=True)
    ]
    with run.rewriting(path):
        write_geojson(path, features, entry.stretch)
    write_bytes(run.path("receipts/review/labels", entry, ".txt"), entry.annotations_digest.encode())


def take_corrections(run: Run, entries: list[Entry], study: Study) -> None:
    """Make each edited review its slide's label file. Earlier label files stay as they are."""
    reviews = {each.name: run.path("review", each, ".geojson") for each in entries}
    edited = [
        each
        for each in entries
        if run.is_edited(reviews[each.name]) and reviews[each.name].resolve() != each.annotations
    ]
    if not edited:
        say(f"no file in {run.folder / 'review'} has been edited, so there are no corrections to take")
    for entry in edited:
        basis = run.path("receipts/review/labels", entry, ".txt")
        if not basis.is_file() or basis.read_text() != entry.annotations_digest:
            advice = "delete it, or name it in the sheet"
            say(f"{reviews[entry.name]} is left out: it is not of the labels that {entry.name} has now; {advice}")
            continue
        labels = _corrected_labels(reviews[entry.name], entry, study)
        before, after = (Counter(each.name for each in some) for some in (run.annotations(entry), labels))
        if entry.label_corner == "canvas":
            with open_slide(entry) as slide:
                labels = [each._replace(shape_l0=scaled(each.shape_l0, 1, slide.canvas_origin)) for each in labels]
        rounds = (run.path("corrections", entry, f".{number}.geojson").resolve() for number in count(1))
        entry.annotations = next(path for path in rounds if not path.exists())
        write_geojson(entry.annotations, labels, entry.stretch)
        run.save_entries(entries)
        reviews[entry.name].unlink()
        changes = ", ".join(f"{before[name]} {name} before, {after[name]} now" for name in study.classes)
        say(f"{entry.name}: {changes}; its labels are {entry.annotations}")


def _corrected_labels(path: Path, entry: Entry, study: Study) -> list[Annotation]:
    """What is still a false alarm is no label, and what is still a miss stays one."""
    assert entry.mpp is not None
    labels = [
        Annotation(each.name.removesuffix(MISSED_SUFFIX), each.shape_l0)
        for each in read_geojson(path, entry.stretch)
        if name_key(each.name) != name_key(FALSE_ALARM_CLASS)
    ]
    return fit_to_study(labels, study, entry.mpp, path)
