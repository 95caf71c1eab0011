"""Step 1: gather slides and labels, find the tissue, and deal the cases out to train, val and test.

    python 01_prepare_data.py runs/demo --study glomeruli                          # generated slides
    python 01_prepare_data.py runs/mine --study glomeruli --slides slides.csv
    python 01_prepare_data.py runs/mine --study tubules.toml --slides scans/ --mpp 0.25
    python 01_prepare_data.py runs/tma --study epithelium --slides pairs.csv --tma
    python 01_prepare_data.py runs/mine                                            # after editing labels or the sheet
    python 01_prepare_data.py runs/mine --corrections                              # after a review of step 5's mistakes

Then look at RUN/tissue/*.jpg: labels and tissue outlines should sit where you expect them.
"""

from argparse import Namespace

from lib import cli
from lib.study import built_in_studies

parser = cli.parser_for(__doc__)
parser.add_argument("--study", help=f"{', '.join(built_in_studies())} or a TOML file; a new run needs one")
parser.add_argument("--recipe", help="a set of values in the study file (default: fast)")
parser.add_argument("--tma", action="store_true", help="the slides named, or else all, are tissue microarrays")
parser.add_argument("--corrections", action="store_true", help="take the files edited in RUN/review as labels")
cli.add_slide_options(parser)
cli.add_scheduler_option(parser)
OPTIONS = parser.parse_args()  # before the slow imports, so that --help answers at once

from collections import Counter

from lib.annotations.shapes import Labels
from lib.cohort import root_reference
from lib.discovery import find_slides
from lib.epithelium.restains import restain_of
from lib.errors import InputError
from lib.files import write_bytes
from lib.intake import Prepared, describe_classes, import_labels, settle_scale
from lib.jobs import Jobs
from lib.labelling import labelled_slides
from lib.messages import say
from lib.opening import open_slide, tissue_of
from lib.phantoms import write_phantoms
from lib.report.overlays import tissue_picture
from lib.review import take_corrections
from lib.run import Run
from lib.sheet import SPLITS, Entry
from lib.splits import assign_splits
from lib.study import load_study
from lib.tissue import TISSUE_MPP, area_mm2
from lib.tma.cores import cores_of, dearray


def main(args: Namespace) -> None:
    run = Run(args.run)
    if not args.study and not run.study_path.is_file():
        raise InputError(f"a new run needs --study: {', '.join(built_in_studies())} or a TOML file")
    if args.recipe and not args.study:
        raise InputError("--recipe goes with --study: a run keeps only the values of the recipe that it was given")
    study = load_study(args.study or run.study_path, args.recipe)

    # The slides: those that the run has already and those named now, or else phantoms.
    entries = run.entries_with(named := find_slides(args.slides, args.mpp, pair_labels=True))
    if not entries and not study.phantoms:
        raise InputError(f"the study {study.name} has no phantoms: name its slides with --slides")
    if len({entry.slide.parent == (run.folder / "phantoms").resolve() for entry in entries}) > 1:
        raise InputError(f"{run.folder} holds phantoms, which would skew training and scores: name a new folder as RUN")
    if args.study:
        run.save_study(study)
    if not entries:
        say("no slides named: generating phantoms")
        entries = run.entries_with(write_phantoms(study.phantoms, run.folder / "phantoms"))
        args.tma = study.phantoms == "tma"
    if args.corrections:
        take_corrections(run, entries, study)

    # Each slide's scale, tissue, labels and cores. A reference goes first: its partners' cores take its names.
    named_slides = {entry.slide for entry in named or entries}

    def prepare(entry: Entry) -> Prepared:
        with open_slide(entry, study.mpp) as slide:
            scale = settle_scale(entry, slide)
            overview = slide.overview(TISSUE_MPP)
            tissue = tissue_of(slide, overview)
            annotations = import_labels(run, entry, study, slide, tissue)
            cores, reference = "", root_reference(entry, entries)
            has_cores = any(run.path("cores", each, ".geojson").is_file() for each in (entry, reference))
            if has_cores or (args.tma and entry.slide in named_slides):
                cores = f"; {dearray(run, entry, slide, tissue, reference if entry.reference else None)}"
        labels = Labels.of(annotations, study.classes)
        picture = tissue_picture(overview, tissue, labels, cores_of(run, entry), TISSUE_MPP / slide.mpp)
        write_bytes(run.path("tissue", entry, ".jpg"), picture)
        classes = describe_classes(annotations, study, has_file=bool(entry.annotations))
        summary = f"{scale}; {area_mm2(tissue, TISSUE_MPP):.1f} mm² of tissue; {classes}{cores}"
        return Prepared(summary, {annotation.name for annotation in annotations})

    jobs = Jobs(run, entries, args.scheduler)
    prepared = jobs.for_each([entry for entry in entries if not entry.reference], prepare)
    prepared |= jobs.for_each([entry for entry in entries if entry.reference], prepare)

    # Whole cases go to a split, since sections of one case resemble each other.
    labelled = labelled_slides(run, entries, study)
    assign_splits(entries, labelled, study.splits)
    run.save_entries(entries)

    split_counts = Counter(entry.split for entry in labelled) + Counter(unlabelled=len(entries) - len(labelled))
    summary = ", ".join(f"{split_counts[split]} {split}" for split in (*SPLITS, "unlabelled") if split_counts[split])
    say(f"{run.sheet_path} lists the slides ({summary}); edit it to change cases, splits or scales")
    jobs.exit_if_any_failed()
    label_names = sorted({name for each in prepared.values() for name in each.label_names})
    needs_labels = labelled and not any(restain_of(entry, entries, study) for entry in entries)
    if needs_labels and (absent := [name for name in study.classes if name not in label_names]):
        raise InputError(
            f"no slide has a label of {' or '.join(absent)}; the files have {', '.join(label_names) or 'none'}"
        )


cli.run_step(main, OPTIONS)
