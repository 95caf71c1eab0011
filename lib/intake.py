"""Taking one slide and its labels into a run."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from .annotations import read_annotations
from .annotations.checks import check_on_tissue, fit_to_study
from .annotations.geojson import write_geojson
from .annotations.shapes import Annotation, Labels
from .run import Run, annotations_digest
from .sheet import Entry, option_source
from .slides import Slide
from .study import Study
from .tissue import TISSUE_MPP


def settle_scale(entry: Entry, slide: Slide) -> str:
    """Note the slide's scale in its row, and say where it came from."""
    is_overruled = slide.stored_mpp is not None and abs(slide.stored_mpp / slide.mpp - 1) > 0.01
    is_the_files = entry.mpp_source == "file" and slide.stored_mpp is not None and not is_overruled
    if entry.mpp is None:
        entry.mpp, entry.mpp_source = round(slide.mpp, 6), "file"
    elif not is_the_files and entry.mpp_source != option_source(entry.mpp):
        entry.mpp_source = "sheet"  # as given, or as edited since
    overruled = f", not the file's {slide.stored_mpp:.4g}" if is_overruled else ""
    return f"{slide.mpp:.4g} µm/px ({entry.mpp_source}{overruled})"


def import_labels(run: Run, entry: Entry, study: Study, slide: Slide, tissue: np.ndarray) -> list[Annotation]:
    """Check the slide's label file, if it has one, and copy it into the run."""
    entry.annotations_digest = ""
    if entry.annotations is None:
        return []
    annotations = read_annotations(entry.annotations, slide.size_l0, study.classes)
    annotations = fit_to_study(annotations, study, slide.mpp, entry.annotations)
    check_on_tissue(Labels.of(annotations, study.classes), tissue, TISSUE_MPP / slide.mpp, entry.annotations)
    target = run.path("annotations", entry, ".geojson")
    if target.resolve() != entry.annotations.resolve():
        with run.rewriting(target):
            write_geojson(target, annotations)
    entry.annotations_digest = annotations_digest(entry, study)
    return annotations


def describe_classes(annotations: Sequence[Annotation]) -> str:
    counts = Counter(annotation.name or "without class" for annotation in annotations)
    return ", ".join(f"{count} {name}" for name, count in counts.most_common()) or "no labels"
