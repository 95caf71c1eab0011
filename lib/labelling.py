"""Which slides of a run have labels, and what these are: the user's own, or the mask from a re-stain."""

from collections.abc import Sequence

import shapely

from .annotations.checks import fit_to_study
from .annotations.geojson import read_geojson
from .annotations.shapes import BORDER, EVERYWHERE, IGNORE, Annotation, Labels, union_of
from .epithelium.restains import current_mask, gives_mask, restain_of
from .errors import InputError
from .messages import say
from .opening import open_slide
from .registration.store import pair_of, parts_of
from .run import Run
from .sheet import Entry
from .study import MaskStudy, Study
from .tma.cores import cores_of


def is_labelled(run: Run, entry: Entry, entries: Sequence[Entry], study: Study) -> bool:
    if study.inherits(entry):
        return False
    names = (
        {each.name for each in run.annotations(entry)}
        if isinstance(study, MaskStudy) and entry.annotations_digest
        else set()
    )
    # A file of nothing but Ignore* or border points does not say that the rest is stroma.
    has_own = entry.annotations and not (names and names <= {IGNORE, BORDER})
    return bool(has_own or restain_of(entry, entries, study))


def labelled_slides(run: Run, entries: Sequence[Entry], study: Study) -> list[Entry]:
    return [entry for entry in entries if is_labelled(run, entry, entries, study)]


def left_out_of(run: Run, entry: Entry, own: list[Annotation]) -> list[Annotation]:
    """As Ignore*: what the user has marked so, ignored cores, and all that is outside the user's own tissue mask."""
    shapes_l0 = [
        union_of(own, IGNORE),
        *(core.outline_l0 for core in cores_of(run, entry) if core.is_ignored),
    ]
    if entry.tissue_mask:
        with open_slide(entry) as slide:
            shapes_l0.append(EVERYWHERE - shapely.union_all(slide.tissue_l0))
    return [Annotation(IGNORE, shape) for shape in shapes_l0 if shape.area]


def labels_of(run: Run, entry: Entry, entries: list[Entry], study: Study) -> Labels:
    """The user's own outlines; failing those, the mask from the slide's re-stain. Ignore* holds for both."""
    own = run.annotations(entry)
    labels = Labels.of(own + left_out_of(run, entry, own), study.classes)
    restain = restain_of(entry, entries, study)
    if not isinstance(study, MaskStudy) or len(labels.outlines_l0) or restain is None:
        return labels
    pair = pair_of(run, entries, restain)
    if all(part.status() != "not registered" and not gives_mask(part) for part in parts_of(run, pair)):
        say(f"{entry.name} is left out: its re-stain {restain.name} could not be registered")
        return Labels.of([Annotation(IGNORE, EVERYWHERE)], study.classes)
    if current_mask(run, pair, study) is None or entry.mpp is None:
        raise InputError(f"{restain.name} has given no mask yet, or has changed since: run 02_register.py first")
    path = pair.folder / "mask.geojson"
    generated = Labels.of(fit_to_study(read_geojson(path, entry.stretch), study, entry.mpp, path), study.classes)
    return Labels(generated.outlines_l0, generated.boxes_l0, generated.unlabelled_l0 | labels.unlabelled_l0)
