"""Step 5: score the registrations against their landmarks, and the detections against the labels.

    python 05_evaluate.py runs/mine

A detection and a label match one to one: by IoU (Kawazoe et al.) or by point in box (Budelmann et al.). Counts are
summed over slides before precision, recall and F are taken. Masks are scored pixel by pixel (Brázdil et al.).
Report the test split: the others have shaped the model.
"""

from argparse import Namespace

from lib import cli

parser = cli.parser_for(__doc__)
OPTIONS = parser.parse_args()  # before the slow imports, so that --help answers at once

import numpy as np
import pandas as pd

from lib.epithelium.borders import border_rows
from lib.epithelium.restains import restain_of
from lib.epithelium.scores import RATES, score_tables
from lib.errors import InputError
from lib.evaluation import ScoredSlide, curve_table, metrics_table, stain_table
from lib.files import write_table
from lib.labelling import labelled_slides, labels_of
from lib.mask_metrics import pixel_counts
from lib.messages import say
from lib.metrics import Comparison, lenient_counts
from lib.opening import open_slide, tissue_of
from lib.pyramids import opened_mask
from lib.rasters import traced_l0
from lib.registration.scoring import registration_table
from lib.registration.store import Pair, pairs_of, parts_of
from lib.report.epithelium import report_mask_scores
from lib.report.mistakes import mistake_pictures
from lib.report.overlays import FOUND, LABELLED, outline_picture
from lib.report.page import SlidePictures, report_evaluation, report_registration, shown_slides
from lib.results import load_record, only_detector
from lib.review import Mistakes, write_review
from lib.run import Run
from lib.sheet import Entry
from lib.study import BoxStudy, MaskStudy
from lib.tma.cores import areas_of


def main(args: Namespace) -> None:
    run = Run(args.run)
    entries = run.entries()
    study, pairs = run.study_if_any(), pairs_of(run, entries)
    parts = [part for pair in pairs for part in parts_of(run, pair)]
    if pairs:
        restains = [pair for pair in pairs if study and restain_of(pair.fixed, entries, study) == pair.moving]
        borders = [row for pair in restains if isinstance(study, MaskStudy) for row in border_rows(run, pair, study)]
        score_registrations(run, parts, pd.DataFrame(borders).round(3) if borders else None)
    labelled = labelled_slides(run, entries, study) if study else []
    if not all(entry.split for entry in labelled):
        raise InputError(f"some labelled slides have no split: run 01_prepare_data.py {run.folder} first")
    # Every labelled slide is scored, or none: a subset must not pass for the whole.
    if labelled and isinstance(study, MaskStudy):
        score_masks(run, study, labelled)
    elif labelled and isinstance(study, BoxStudy):
        score_detections(run, study, labelled)
    if pairs or labelled:
        say(f"the report is {run.folder / 'report' / 'index.html'}")
    else:
        say("no slide has labels, so there is nothing to score: add labels with 01_prepare_data.py, or go on with 06")
    if unregistered := dict.fromkeys(part.moving.name for part in parts if part.status() == "not registered"):
        raise InputError(f"not registered, or changed since: {', '.join(unregistered)}; run 02_register.py first")


def score_registrations(run: Run, pairs: list[Pair], borders: pd.DataFrame | None) -> None:
    table = registration_table(pairs)
    write_table(run.folder / "evaluation" / "registration.csv", table)
    for row in table[(table["core"] == "") | (table["status"] != "ok")].to_dict("records"):
        errors = f"median TRE {row['median_tre_um']:.1f} µm, rTRE {row['median_rtre']:.4f}"
        scores = f"{errors} over {row['landmarks']} landmarks" if row["landmarks"] else "no landmarks"
        say(f"{row['moving']}{row['core'] and ' '}{row['core']} on {row['fixed']}: {row['status']}, {scores}")
    (path := run.folder / "evaluation" / "border.csv").unlink(missing_ok=True)
    if borders is not None:
        write_table(path, borders)
        for method, rows in borders.groupby("method"):
            mean_um = np.average(rows["mean_um"], weights=rows["points"])
            say(f"masks by {method}: {mean_um:.2f} µm from {rows['points'].sum()} border points, on average")
    report_registration(run, pairs, table, borders)


def score_detections(run: Run, study: BoxStudy, entries: list[Entry]) -> None:
    slides, records = [], []
    for entry in entries:
        labels = labels_of(run, entry, entries, study)
        record = load_record(run, entry, study)
        reported = Comparison.of(record.found_l0(), labels, study.scoring)
        candidates = Comparison.of(record.candidates_l0(), labels, study.scoring)
        lenient_classes = range(len(study.classes)) if study.scoring.match == "point in box" else []
        lenient = [lenient_counts(record.found_l0(), labels, study.scoring, index) for index in lenient_classes]
        slides.append(ScoredSlide(entry, reported, candidates, record.seen_in_training, lenient))
        records.append(record)
    detector = only_detector(records)

    # Micro-averaged scores with intervals over cases, and the curve over all thresholds.
    metrics = metrics_table(slides, study.classes)
    by_stain = stain_table(slides, study.classes)
    curves = curve_table(slides, study.classes)
    for name, table in (("metrics", metrics), ("metrics_by_stain", by_stain), ("pr_curve", curves)):
        write_table(run.folder / "evaluation" / f"{name}.csv", table)

    is_shown = (metrics["class"] != "mean") | (len(study.classes) > 1)
    for row in metrics[(metrics["slide"] == "all") & is_shown].to_dict("records"):
        say(
            f"{row['split']:>5} {row['class']}: F {row['f1']:.3f}, precision {row['precision']:.3f}, "
            f"recall {row['recall']:.3f} ({row['tp']} hit, {row['fp']} false, {row['fn']} missed){unfairness(row)}"
        )

    # The mistakes, as pictures and for QuPath: some of them will be mistakes of the labels.
    pictures, shown = [], shown_slides(entries)
    for scored, record in zip(slides, records, strict=True):
        mistakes = Mistakes.of(scored.reported, record.candidates_l0())
        write_review(run, scored.entry, study, mistakes)
        if scored.entry.name in shown:
            pictures.append(mistake_pictures(scored.entry, study, scored.reported.hits, mistakes))
    report_evaluation(run, study, detector, metrics, by_stain, curves, pictures)


def score_masks(run: Run, study: MaskStudy, entries: list[Entry]) -> None:
    rows, records, pictures, everything, shown = [], [], [], run.entries(), shown_slides(entries)
    for entry in entries:
        labels = labels_of(run, entry, everything, study)
        records.append(record := load_record(run, entry, study))
        with (
            open_slide(entry, study.mpp) as slide,
            opened_mask(run.path("masks", entry, ".ome.tif")) as (mask, mpp),
        ):
            tissue = tissue_of(slide)
            for core, area_l0 in areas_of(run, entry, slide.size_l0).items():
                counts = pixel_counts(mask, mpp, labels, tissue, slide.mpp, area_l0)
                rows.append((entry.split, entry.name, core, record.seen_in_training, *counts))
            if entry.split != "train" and entry.name in shown:
                found_l0 = traced_l0(mask, mpp / slide.mpp)
                overlay = outline_picture(slide, {LABELLED: labels.outlines_l0, FOUND: found_l0})
                pictures.append(SlidePictures(entry.name, entry.split, overlay, {}))
    metrics, units = score_tables(rows, study.classes[0])
    detector = only_detector(records)
    write_table(run.folder / "evaluation" / "metrics.csv", metrics)
    write_table(run.folder / "evaluation" / "metrics_by_core.csv", units)
    for row in metrics[metrics["slide"] == "all"].to_dict("records"):
        rates = (f"{rate} {row[rate]:.3f} (mean {row[f'{rate}_mean']:.3f} ± {row[f'{rate}_sd']:.3f})" for rate in RATES)
        say(f"{row['split']:>5}: {', '.join(rates)}{unfairness(row)}")
    report_mask_scores(run, study, detector, metrics, units, pictures)


def unfairness(row: dict) -> str:
    seen = row["slides_seen_in_training"] if row["split"] != "train" else 0
    return f"; no fair score, as the model was trained on {seen} of these slides" if seen else ""


cli.run_step(main, OPTIONS)
