"""What a model is made from: the labelled slides outside the test split, and the study's settings."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

import shapely
from msgspec.structs import replace

from ..annotations.shapes import Labels
from ..crops import CropSampler, CropSource
from ..errors import InputError
from ..files import file_digest, fingerprint
from ..labelling import labelled_slides, labels_of
from ..opening import open_slide
from ..patches import PatchSampler, PatchSource
from ..run import Run
from ..sheet import Entry
from ..study import MaskStudy, Study
from .card import SlideUsed

Source = TypeVar("Source", CropSource, PatchSource)


class Inputs(NamedTuple):
    """`digest` changes with anything but the time limit."""

    train: list[tuple[Entry, Labels]]
    val: list[tuple[Entry, Labels]]
    data: list[SlideUsed]
    digest: str


def gather_inputs(run: Run, study: Study) -> Inputs:
    entries = run.entries()
    slides = [
        (entry, labels_of(run, entry, entries, study))
        for entry in labelled_slides(run, entries, study)
        if entry.split != "test"
    ]
    train, val = ([(entry, labels) for entry, labels in slides if entry.split == split] for split in ("train", "val"))
    if not train:
        raise InputError(f"{run.sheet_path} has no labelled slide in the train split: add some with 01_prepare_data.py")
    data = [
        SlideUsed(entry.name, entry.case, entry.stain, entry.split, len(labels.boxes_l0), file_digest(entry.slide))
        for entry, labels in slides
    ]
    digest = fingerprint(
        [study.classes, study.mpp, getattr(study.tiling, "coarsening", 1), study.network],
        replace(study.training, minutes=0),
        [(used.digest, used.split) for used in data],
        [(entry.mpp, _label_bytes(run, entry, labels, study)) for entry, labels in slides],
    )
    return Inputs(train, val, data, digest)


def sampler_of(slides: list[tuple[Entry, Labels]], study: Study, scratch_dir: Path) -> CropSampler | PatchSampler:
    def sources(kind: Callable[..., Source]) -> Iterator[Source]:
        for entry, labels in slides:
            with open_slide(entry) as slide:
                yield kind(slide, labels, study.mpp, scratch_dir)

    if isinstance(study, MaskStudy):
        return PatchSampler(list(sources(PatchSource)), study)
    return CropSampler(list(sources(CropSource)), study)


def _label_bytes(run: Run, entry: Entry, labels: Labels, study: Study) -> bytes:
    if isinstance(study, MaskStudy):
        return b"".join(shapely.to_wkb([*labels.outlines_l0, labels.unlabelled_l0]))
    masked_out = labels.unlabelled_l0.wkb if entry.tissue_mask else b""
    return run.path("annotations", entry, ".geojson").read_bytes() + masked_out
