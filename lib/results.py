"""Step 04's files for one slide: what users open, and the record that later steps check them by."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np
import shapely

from .annotations.checks import fit_to_study
from .annotations.geojson import read_geojson, write_geojson
from .annotations.shapes import Annotation
from .annotations.viewers import write_asap
from .boxes import Boxes
from .errors import InputError
from .files import content_digest, file_digest, write_bytes, write_csv
from .pyramids import write_label_pyramid
from .rasters import scaled, traced
from .run import Run
from .sheet import Entry
from .study import MaskStudy, Study

CSV_COLUMNS = ["class", "score", "x_px", "y_px", "x_min_px", "y_min_px", "x_max_px", "y_max_px"]


class Detector(msgspec.Struct, frozen=True):
    """What made the detections. `name` is empty for the run's own model."""

    name: str
    model_digest: str
    tiling: dict[str, Any]
    threshold: float


class Record(msgspec.Struct):
    """`candidates` are all boxes, below the threshold too: x_min, y_min, x_max, y_max, class index, score."""

    detector: Detector
    slide_digest: str
    mpp: float
    classes: list[str]
    seen_in_training: bool
    candidates: list[list[float]]

    def candidates_l0(self) -> Boxes:
        table = np.reshape(self.candidates, (-1, 6))
        return Boxes.of(table[:, :4], table[:, 4], table[:, 5])

    def found_l0(self) -> Boxes:
        candidates = self.candidates_l0()
        return candidates[candidates.scores >= self.detector.threshold]


def tiling_of(study: Study) -> dict[str, Any]:
    """As it is read back from a record."""
    return dict(msgspec.json.decode(msgspec.json.encode(study.tiling)))


def save_detections(
    run: Run, entry: Entry, study: Study, candidates_l0: Boxes, detector: Detector, seen_in_training: bool
) -> Boxes:
    """Write the boxes that reach the threshold, and return them. The record goes last, and vouches for the rest."""
    assert entry.mpp is not None
    table = np.column_stack([candidates_l0.xyxy.round(2), candidates_l0.classes, candidates_l0.scores.round(4)])
    record = Record(detector, _slide_digest(entry), entry.mpp, study.classes, seen_in_training, table.tolist())
    found = record.found_l0()
    names, scores = [study.classes[index] for index in found.classes], found.scores.tolist()
    as_stored = found.at((found.xyxy / ((1, entry.stretch) * 2)).round(2))
    rows = zip(names, scores, *as_stored.centres.round(2).T.tolist(), *as_stored.xyxy.T.tolist(), strict=True)

    _start_saving(run, entry, map(Annotation, names, shapely.box(*found.xyxy.T), scores))
    write_csv(
        run.path("detections", entry, ".csv"), CSV_COLUMNS, (dict(zip(CSV_COLUMNS, r, strict=True)) for r in rows)
    )
    write_bytes(run.path("detections/records", entry, ".json"), msgspec.json.encode(record))
    return found


def save_mask(run: Run, entry: Entry, study: Study, mask: Any, detector: Detector, seen_in_training: bool) -> float:
    """Write a Zarr mask at the study's scale, and its outlines. Returns their area in mm²."""
    assert entry.mpp is not None
    l0_per_px, areas_px = study.mpp / entry.mpp, [0.0]

    def outlines() -> Iterator[Annotation]:
        for outline in traced(mask):
            areas_px[0] += outline.area
            yield Annotation(study.classes[0], scaled(outline, l0_per_px))

    _start_saving(run, entry, outlines())
    write_label_pyramid(run.path("masks", entry, ".ome.tif"), mask, study.mpp)
    record = Record(detector, _slide_digest(entry), entry.mpp, study.classes, seen_in_training, [])
    write_bytes(run.path("detections/records", entry, ".json"), msgspec.json.encode(record))
    return areas_px[0] * (study.mpp / 1000) ** 2


def export_asap(run: Run, entry: Entry, canvas_origin: list[int]) -> None:
    """The slide's GeoJSON again, for ASAP, which counts from the corner of the scanner's canvas."""
    found = read_geojson(run.path("detections", entry, ".geojson"))
    with run.rewriting(path := run.path("detections", entry, ".xml")):
        write_asap(path, [each._replace(shape_l0=scaled(each.shape_l0, 1, canvas_origin)) for each in found])


def _slide_digest(entry: Entry) -> str:
    mask = entry.tissue_mask
    return file_digest(entry.slide) + (content_digest(mask) if mask and mask.is_file() else "")


def _start_saving(run: Run, entry: Entry, annotations: Iterable[Annotation]) -> None:
    """Withdraw the old record, and write the GeoJSON."""
    path = run.path("detections", entry, ".geojson")
    if entry.annotations in (path.resolve(), path.with_suffix(".xml").resolve()):
        raise InputError(f"{entry.annotations} serves as labels, and would be replaced: move it out of the run first")
    run.path("detections/records", entry, ".json").unlink(missing_ok=True)
    with run.rewriting(path):
        write_geojson(path, annotations, entry.stretch)


def current_record(run: Run, entry: Entry, study: Study) -> Record | None:
    """The slide's record, unless its files are missing or its pixels, scale, classes or tiling have changed since."""
    second = (
        run.path("masks", entry, ".ome.tif") if isinstance(study, MaskStudy) else run.path("detections", entry, ".csv")
    )
    paths = [run.path("detections", entry, ".geojson"), second, run.path("detections/records", entry, ".json")]
    if not all(path.is_file() for path in (*paths, entry.slide)):
        return None
    record = msgspec.json.decode(paths[-1].read_bytes(), type=Record)
    made_from = [record.slide_digest, record.mpp, record.classes, record.detector.tiling]
    return record if made_from == [_slide_digest(entry), entry.mpp, study.classes, tiling_of(study)] else None


def load_record(run: Run, entry: Entry, study: Study) -> Record:
    if not entry.slide.is_file():
        raise InputError(f"{entry.slide}: no such slide; if it has moved, correct {run.sheet_path}")
    record, own_model = current_record(run, entry, study), run.model_dir / "model.onnx"
    if record is None:
        raise InputError(f"{entry.name} has no detections, or has changed since: run 04_detect.py first")
    is_by_own_model = not record.detector.name and own_model.is_file()
    if is_by_own_model and content_digest(own_model) != record.detector.model_digest:
        raise InputError(f"the detections of {entry.name} are an earlier model's: run 04_detect.py first")
    return record


def corrected_detections(run: Run, entry: Entry, study: Study) -> list[Annotation]:
    """The slide's GeoJSON as it stands: the user may have deleted boxes in QuPath, and drawn others."""
    record, path = load_record(run, entry, study), run.path("detections", entry, ".geojson")
    return fit_to_study(read_geojson(path, entry.stretch), study, record.mpp, path)


def only_detector(records: list[Record]) -> Detector:
    """Figures pooled over two models or thresholds would describe neither."""
    if len({(record.detector.model_digest, record.detector.threshold) for record in records}) > 1:
        raise InputError("the slides' detections come from different models or settings: run 04_detect.py first")
    return records[0].detector
