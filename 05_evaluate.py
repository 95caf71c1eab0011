"""Step 5: score the registrations against their landmarks, and the detections against the labels.

    python 05_evaluate.py runs/mine

A detection and a label match one to one: by IoU (Kawazoe et al.) or by point in box (Budelmann et al.). Counts are
summed over slides before precision, recall and F are taken. Report the test split: the others have shaped the model.
"""

from lib import cli
from lib.annotations.shapes import Labels
from lib.errors import InputError
from lib.evaluation import ScoredSlide, curve_table, metrics_table, stain_table
from lib.files import write_table
from lib.metrics import Comparison, lenient_counts
from lib.registration.scoring import registration_table
from lib.registration.store import Pair, pairs_of
from lib.report.overlays import FALSE_ALARM, HIT, MISS, boxes_picture, gallery
from lib.report.page import SlidePictures, report_evaluation, report_registration
from lib.results import load_record, only_detector
from lib.run import Run
from lib.sheet import Entry
from lib.slides import Slide


def main() -> None:
    run = Run(cli.parser_for(__doc__).parse_args().run)
    entries = run.entries()
    pairs, labelled = pairs_of(run, entries), [entry for entry in entries if entry.annotations]
    labelled = [entry for entry in labelled if not run.study().inherits(entry)]
    if pairs:
        score_registrations(run, pairs)
    if labelled:
        score_detections(run, labelled)
    if pairs or labelled:
        print(f"the report is {run.folder / 'report' / 'index.html'}")
    else:
        print("no slide has labels, so there is nothing to score: add labels with 01_prepare_data.py, or go on with 06")
    if unregistered := [pair.moving.name for pair in pairs if pair.current_record() is None]:
        raise InputError(f"not registered, or changed since: {', '.join(unregistered)}; run 02_register.py first")


def score_registrations(run: Run, pairs: list[Pair]) -> None:
    table = registration_table(pairs)
    write_table(run.folder / "evaluation" / "registration.csv", table)
    for row in table.to_dict("records"):
        errors = f"median TRE {row['median_tre_um']:.1f} µm, rTRE {row['median_rtre']:.4f}"
        scores = f"{errors} over {row['landmarks']} landmarks" if row["landmarks"] else "no landmarks"
        print(f"{row['moving']} on {row['fixed']}: {row['status']}, {scores}")
    report_registration(run, pairs, table)


def score_detections(run: Run, entries: list[Entry]) -> None:
    study = run.study()
    if not all(entry.split for entry in entries):
        raise InputError(f"some labelled slides have no split: run 01_prepare_data.py {run.folder} first")

    # Every labelled slide is scored, or none: a subset must not pass for the whole.
    slides, records = [], []
    for entry in entries:
        labels = Labels.of(run.annotations(entry), study.classes)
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

    for row in metrics[(metrics["slide"] == "all") & ((metrics["class"] != "mean") | (len(study.classes) > 1))].to_dict(
        "records"
    ):
        seen = row["slides_seen_in_training"] if row["split"] != "train" else 0
        print(
            f"{row['split']:>5} {row['class']}: F {row['f1']:.3f}, precision {row['precision']:.3f}, "
            f"recall {row['recall']:.3f} ({row['tp']} hit, {row['fp']} false, {row['fn']} missed)"
            + (f"; no fair score, as the model was trained on {seen} of these slides" if seen else "")
        )

    # Pictures of the mistakes, some of which will be mistakes of the labels.
    pictures = []
    for scored in slides:
        hits, false_alarms, misses = scored.reported.hits, scored.reported.false_alarms, scored.reported.misses
        with Slide(scored.entry.slide, scored.entry.mpp, study.mpp / 2) as slide:
            overlay = boxes_picture(slide, {HIT: hits, FALSE_ALARM: false_alarms, MISS: misses})
            galleries = {
                "False alarms, most confident first": gallery(slide, false_alarms, FALSE_ALARM),
                "Missed labels": gallery(slide, misses, MISS),
            }
        summary = f"{scored.entry.split}: {len(hits)} hit, {len(false_alarms)} false, {len(misses)} missed"
        pictures.append(SlidePictures(scored.entry.name, summary, overlay, galleries))
    report_evaluation(run, study, detector, metrics, by_stain, curves, pictures)


if __name__ == "__main__":
    cli.run_step(main)
