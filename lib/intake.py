"""Taking one slide and its labels into a run."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from .annotations.checks import check_on_tissue, fit_to_study
from .annotations.formats import read_annotations
from .annotations.geojson import write_geojson
from .annotations.shapes import BORDER, Annotation, Labels, stretched
from .opening import canvas_of
from .run import Run, annotations_digest
from .sheet import Entry, option_source
from .slides import Slide
from .study import MaskStudy, Study
from .tissue import TISSUE_MPP, disc

LUMEN_RADIUS_UM = 100  # the centre of a gland may be glass


class Prepared(NamedTuple):
    summary: str
    label_names: set[str]


def settle_scale(entry: Entry, slide: Slide) -> str:
    """Note the slide's scale in its row, and say where it came from."""
    is_overruled = slide.stored_mpp is not None and abs(slide.stored_mpp / slide.mpp - 1) > 0.01
    is_the_files = entry.mpp_source == "file" and slide.stored_mpp is not None and not is_overruled
    if entry.mpp is None:
        entry.mpp, entry.mpp_source = round(slide.mpp, 6), "file"
    elif not is_the_files and entry.mpp_source != option_source(entry.mpp):
        entry.mpp_source = "sheet"  # as given, or as edited since
    entry.pixel_aspect = None if slide.aspect == 1 else slide.aspect
    overruled = f", not the file's {slide.stored_mpp:.4g}" if is_overruled else ""
    height = f" by {slide.mpp * slide.aspect:.4g}" if entry.pixel_aspect else ""
    channels = f"; only the first 3 of its {slide.channel_count} channels" if slide.channel_count > 3 else ""
    return f"{slide.mpp:.4g}{height} µm/px ({entry.mpp_source}{overruled}){channels}"


def import_labels(run: Run, entry: Entry, study: Study, slide: Slide, tissue: np.ndarray) -> list[Annotation]:
    """Check the slide's label file, if it has one, and copy it into the run."""
    imported_digest, entry.annotations_digest = entry.annotations_digest, ""
    if entry.annotations is None:
        return []
    aliases = [alias for each in study.aliases.values() for alias in each]
    annotations = read_annotations(entry.annotations, canvas_of(slide), study.classes, aliases, entry.label_corner)
    annotations = fit_to_study(stretched(annotations, slide.aspect), study, slide.mpp, entry.annotations)
    if isinstance(study, MaskStudy):
        tissue = cv2.dilate(tissue.view(np.uint8), disc(LUMEN_RADIUS_UM / TISSUE_MPP))
    check_on_tissue(Labels.of(annotations, study.classes), tissue, TISSUE_MPP / slide.mpp, entry.annotations)
    target = run.path("annotations", entry, ".geojson")
    # A current copy keeps its very bytes: a trained model's digest rests on them.
    digest = annotations_digest(entry, study)
    is_current = digest == imported_digest and target.is_file() and not run.is_edited(target)
    if target.resolve() != entry.annotations.resolve() and not is_current:
        with run.rewriting(target):
            write_geojson(target, [each for each in annotations if not each.shape_l0.is_empty], slide.aspect)
    entry.annotations_digest = digest
    return annotations


def describe_classes(annotations: Sequence[Annotation], study: Study, has_file: bool) -> str:
    """All that a label file holds, and what it lacks."""
    counts = Counter(annotation.name or "without class" for annotation in annotations)
    found = ", ".join(f"{count} {name}" for name, count in counts.most_common())
    if has_file and not counts.keys() & {*study.classes, BORDER}:
        return f"{found or 'an empty label file'}; NO {' or '.join(study.classes)}"
    return found or "no labels"
