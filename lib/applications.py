"""What step 06 measures, whether found or labelled, and how the slides' results become tables and a report."""

import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from .annotations.shapes import Labels
from .cohort import root_reference
from .errors import InputError
from .files import write_table
from .labelling import is_labelled, labels_of, left_out_of
from .registration.store import pair_of
from .report.epithelium import compartment_figures
from .report.page import MAX_SHOWN, SlidePictures, write_section
from .report.plots import diameter_plot
from .report.zonation import size_plot
from .results import Detector, corrected_detections, current_record, load_record, only_detector
from .run import Run
from .sheet import Entry
from .study import MaskStudy, Study
from .zonation.tables import correlation_table, pooled, size_comparison
from .zonation.vessels import Vessels

OPTIONAL_TABLES = ("size_comparison", "markers")


class Measured(NamedTuple):
    summary: str
    tables: dict[str, pd.DataFrame]
    overlay: bytes = b""
    galleries: Mapping[str, list[bytes]] = {}
    plots: Sequence[bytes] = ()


@dataclass(frozen=True)
class Sources:
    """`use` is `detections` or `annotations`."""

    run: Run
    study: Study
    entries: list[Entry]
    use: str

    def origin(self, entry: Entry) -> Entry:
        """The slide whose detections or labels serve for this one."""
        return root_reference(entry, self.entries) if self.study.inherits(entry) else entry

    @cached_property
    def measurable(self) -> list[Entry]:
        chosen = [
            each
            for each in self.entries
            if self.use == "detections" or is_labelled(self.run, self.origin(each), self.entries, self.study)
        ]
        if not chosen:
            raise InputError("no slide has labels: give them in 01_prepare_data.py, or leave out --use annotations")
        return chosen

    def is_shown(self, entry: Entry) -> bool:
        """Whether it gets pictures. Those of a whole cohort would make a report of hundreds of MB."""
        return any(each.name == entry.name for each in self.measurable[:MAX_SHOWN])

    def labels(self, entry: Entry) -> Labels:
        if self.use == "annotations":
            return labels_of(self.run, entry, self.entries, self.study)
        if self.study.inherits(entry):
            raise InputError(f"{entry.name} is a reference and has one too: register all stains to the H&E itself")
        found = corrected_detections(self.run, entry, self.study)
        left_out = (
            left_out_of(self.run, entry, self.run.annotations(entry)) if isinstance(self.study, MaskStudy) else []
        )
        return Labels.of(found + left_out, self.study.classes)

    def vessels(self, entry: Entry) -> Vessels:
        """The slide's own; or its reference's, carried over, so that lobuli keep their numbers."""
        if not entry.reference:
            return Vessels.of(self.labels(entry), self.study.classes)
        pair = pair_of(self.run, self.entries, entry)
        transform, record = pair.transform(), pair.current_record()
        assert record is not None
        return self.vessels(pair.fixed).carried(transform, record.fixed_size_l0)

    def vessels_both_ways(self, entry: Entry) -> dict[str, Vessels]:
        """Labelled and detected ones in the labelled area, if the slide has both."""
        if entry.reference or not entry.annotations or not current_record(self.run, entry, self.study):
            return {}
        labelled, detected = (replace(self, use=use).vessels(entry) for use in ("annotations", "detections"))
        return {"annotations": labelled, "detections": detected.within(labelled.area_l0)}

    def detector(self, entries: Sequence[Entry]) -> Detector | None:
        if self.use == "annotations":
            return None
        return only_detector([load_record(self.run, self.origin(entry), self.study) for entry in entries])


def save_applications(sources: Sources, results: dict[str, Measured], failed_slides: list[str]) -> Path:
    """Join each table over the slides, add those that compare slides, and write them and the report."""
    run, study = sources.run, sources.study
    entries = [entry for entry in sources.entries if entry.name in results]
    parts = defaultdict(list)
    for entry in entries:
        about = {"case": entry.case, "stain": entry.stain, "source": sources.use}
        for name, table in results[entry.name].tables.items():
            if entry.pixel_aspect and "y_px" in table:
                table = table.assign(y_px=(table["y_px"] / entry.pixel_aspect).round(1))
            if name in ("objects", "counts"):
                table = pd.DataFrame([about]).merge(table, how="cross")
            else:
                table = table.assign(
                    reference=sources.origin(entry).name, **{k: v for k, v in about.items() if k not in table}
                )
            first = ["slide", *(["core"] if "core" in table else [])]
            parts[name].append(table.assign(slide=entry.name)[first + [each for each in table if each not in first]])
    tables = {name: pd.concat(each, ignore_index=True) for name, each in parts.items()}
    pictures = [
        SlidePictures(name, each.summary, each.overlay, each.galleries, each.plots) for name, each in results.items()
    ]
    content: dict[str, Any] = {
        "detector": sources.detector(entries),
        "pictures": pictures,
        "failed_slides": failed_slides,
    }

    if isinstance(study, MaskStudy):
        report = write_section(run, study, "applications", "compartments", **content, **compartment_figures(tables))
    elif study.zonation:
        keys = ["slide", "signal", "zone"]
        tables["profiles"] = pooled(tables["zonation"].sort_values(keys), keys)
        tables["correlation"] = correlation_table(tables["zonation"])
        if "compared" in tables:
            tables["size_comparison"] = size_comparison(tables["compared"])
        sizes = tables.pop("compared", tables["vessels"])
        plot = size_plot(sizes[sizes["slide"].isin(sizes["slide"].unique()[:MAX_SHOWN])])
        report = write_section(run, study, "applications", "zonation", **content, tables=tables, size_plot=plot)
    else:
        counts, plot = tables["counts"].to_dict("records"), diameter_plot(tables["objects"])
        report = write_section(run, study, "applications", "applications", **content, counts=counts, diameter_plot=plot)
    for folder in (run.folder / "applications" / "zones").glob("*/"):
        if folder.name not in results:
            shutil.rmtree(folder)
    for name in OPTIONAL_TABLES:
        (run.folder / "applications" / f"{name}.csv").unlink(missing_ok=True)
    for name, table in tables.items():
        write_table(run.folder / "applications" / f"{name}.csv", table)
    return report
