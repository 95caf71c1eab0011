"""Step 4: find the objects, or the epithelium, on whole slides, and write them for QuPath.

    python 04_detect.py runs/quick --model glomeruli --slides biopsy.svs scans/    # no labels, no training
    python 04_detect.py runs/mine                                                  # the run's own model and slides
    python 04_detect.py runs/new --model runs/mine --slides photo.jpg --mpp 2.0

Open the slide in QuPath and drag RUN/detections/<slide>.geojson onto it.
"""

from argparse import Namespace

from lib import cli

parser = cli.parser_for(__doc__)
parser.add_argument("--model", help="glomeruli, or another run's folder (default: this run's own model)")
parser.add_argument("--threshold", type=cli.positive_number, metavar="T", help="in place of the model's, 0.05 to 1")
parser.add_argument("--asap", action="store_true", help="write ASAP XML beside each GeoJSON file")
cli.add_slide_options(parser)
cli.add_scheduler_option(parser)
OPTIONS = parser.parse_args()  # before the slow imports, so that --help answers at once

import time

from lib.detection import detect_slide
from lib.discovery import find_slides
from lib.errors import InputError
from lib.files import content_digest, file_digest
from lib.intake import import_labels, settle_scale
from lib.jobs import Jobs
from lib.messages import say
from lib.models.card import find_model, load_card
from lib.models.runtime import predictor_in
from lib.opening import open_slide, tissue_of
from lib.pyramids import mask_from
from lib.results import Detector, current_record, export_asap, save_detections, save_mask, tiling_of
from lib.run import Run
from lib.segmentation import segment_slide
from lib.sheet import Entry
from lib.splits import assign_splits
from lib.study import MaskStudy, changed
from lib.tissue import TISSUE_MPP, area_mm2


def main(args: Namespace) -> None:
    run = Run(args.run)
    if args.threshold and not 0.05 <= args.threshold <= 1:
        raise InputError("--threshold is a score, from 0.05 to 1")

    # The model sets the scale. A run without a study takes the model's.
    card = load_card(model_dir := find_model(args.model or str(run.model_dir)).absolute())
    is_new_run = not run.study_path.is_file()
    study = (
        changed(card.study, {"training.start_from": ""})
        if is_new_run
        else changed(run.study(), {"mpp": card.study.mpp})
    )
    if study.classes != card.study.classes or type(study) is not type(card.study):
        raise InputError(
            f"the model finds {', '.join(card.study.classes)}, but this run is of {', '.join(study.classes)}"
        )
    detector = Detector(
        args.model or "", content_digest(model_dir / "model.onnx"), tiling_of(study), args.threshold or card.threshold
    )
    predictor_in(model_dir, detector.model_digest)  # a damaged model fails here, not once for each slide
    trained_on = {used.digest for used in card.trained_on()}

    # The slides: those that the run has already, and those named now.
    known = {entry.slide for entry in run.entries_with([])}
    newcomers = find_slides(args.slides, args.mpp, pair_labels=False)
    entries = run.entries_with(newcomers) if newcomers else run.entries()
    with_new_labels = {entry.slide for entry in newcomers if entry.annotations}
    assign_splits(entries, [entry for entry in entries if entry.slide in with_new_labels], shares=None)
    if is_new_run:
        run.save_study(study)

    def detect(entry: Entry) -> str:
        started = time.perf_counter()
        with open_slide(entry, study.mpp) as slide:
            scale = settle_scale(entry, slide)
            if study.inherits(entry):
                return f"takes its results from {entry.reference} in step 6; {scale}"
            record = current_record(run, entry, study)
            is_done = record is not None and record.detector == detector
            if is_done and entry.slide not in with_new_labels:
                return "done already"
            overview = slide.overview(TISSUE_MPP)
            tissue = tissue_of(slide, overview)
            if entry.slide in with_new_labels:
                import_labels(run, entry, study, slide, tissue)
            if is_done:
                return "done already"
            # A sliding window over the tissue, averaged or merged across its seams.
            predict = predictor_in(model_dir, detector.model_digest)
            is_seen = file_digest(entry.slide) in trained_on
            if isinstance(study, MaskStudy):
                blocks = segment_slide(slide, tissue, predict, study)
                mask = mask_from(((at, each > detector.threshold) for at, each in blocks), slide.size_at(study.mpp))
                counts = f"{save_mask(run, entry, study, mask, detector, is_seen):.2f} mm² of {study.classes[0]}"
            else:
                found = save_detections(
                    run, entry, study, detect_slide(slide, overview, tissue, predict, study), detector, is_seen
                )
                counts = ", ".join(f"{sum(found.classes == index)} {name}" for index, name in enumerate(study.classes))
        took = f"{time.perf_counter() - started:.1f} s on the {predict.device}"
        return f"{counts} in {area_mm2(tissue, TISSUE_MPP):.4g} mm²; {scale}; {took}"

    def detect_and_export(entry: Entry) -> str:
        summary = detect(entry)
        if (args.asap or run.path("detections", entry, ".xml").is_file()) and not study.inherits(entry):
            with open_slide(entry) as slide:
                export_asap(run, entry, slide.canvas_origin)
        return summary

    run.save_entries(entries)
    jobs = Jobs(run, entries, args.scheduler)
    done = jobs.for_each(entries, detect_and_export)
    # A file that proved to be no slide does not stay in the run. A labelled one does: step 5 must miss it.
    run.save_entries([entry for entry in entries if entry.name in done or entry.slide in known or entry.annotations])
    if done:
        say(f"the detections are in {run.folder / 'detections'}")
    jobs.exit_if_any_failed()


cli.run_step(main, OPTIONS)
