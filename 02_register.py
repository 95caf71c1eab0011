"""Step 2: align each slide with its reference: a neighbouring section, or the same section in another stain.

    python 02_register.py runs/mine                           # every slide of the sheet that names a reference
    python 02_register.py runs/pair --fixed HE.svs --moving IHC.svs --points in_HE.csv
    python 02_register.py runs/pair --moving IHC.svs --guides in_HE.csv in_IHC.csv    # rescue a failed pair

Then look at RUN/registration/<moving>/overlay.jpg: edges and lumina should show no green or magenta fringe.
In the epithelium study, look at mask.jpg beside it too: the outline of what the re-stain's DAB marks.
Files of points have the columns X and Y, in level-0 pixels.
"""

from argparse import Namespace
from pathlib import Path

from lib import cli

parser = cli.parser_for(__doc__)
parser.add_argument("--fixed", type=Path, metavar="SLIDE", help="the reference, usually H&E")
parser.add_argument("--moving", type=Path, nargs="+", default=[], metavar="SLIDE", help="the slides to align with it")
parser.add_argument("--mpp", type=cli.positive_number, metavar="X", help="µm per pixel of the slides named here")
parser.add_argument("--moving-mpp", type=cli.positive_number, metavar="X", help="of the moving ones, if it differs")
parser.add_argument("--points", type=Path, metavar="CSV", help="points of the fixed slide, to carry to the moving")
both = ("FIXED_CSV", "MOVING_CSV")
parser.add_argument("--guides", type=Path, nargs=2, metavar=both, help="3 or more points on both, to start from")
parser.add_argument("--landmarks", type=Path, nargs=2, metavar=both, help="points on both, only to score by")
cli.add_scheduler_option(parser)
OPTIONS = parser.parse_args()  # before the slow imports, so that --help answers at once

import time
from collections import defaultdict

import numpy as np

from lib.annotations.geojson import write_geojson
from lib.annotations.points import read_points, write_points
from lib.epithelium.restains import current_mask, make_mask, restain_of
from lib.errors import InputError
from lib.intake import settle_scale
from lib.jobs import Jobs
from lib.messages import say
from lib.opening import open_slide
from lib.registration.store import Pair, pairs_of, parts_of
from lib.run import Run
from lib.sheet import Entry, absolute, option_source
from lib.slides import Slide
from lib.study import MaskStudy


def main(args: Namespace) -> None:
    run = Run(args.run)
    study = run.study_if_any()

    # The pairs: those named now, or else all of the run's.
    entries = run.entries_with(named_slides(args)) if args.moving or args.fixed else run.entries()
    named = {absolute(path) for path in args.moving}
    pairs = {pair.moving.name: pair for pair in pairs_of(run, entries) if pair.moving.slide in named or not named}
    if len(pairs) < len(named):
        raise InputError("--moving needs --fixed: another slide, to align it with")
    if not pairs:
        say("no slide names a reference, so there is nothing to register: go on with 03_train.py")
        return
    if (args.guides or args.landmarks) and len(pairs) > 1:
        raise InputError("--guides and --landmarks belong to one pair: name one slide with --moving")
    if args.points and len({pair.fixed.name for pair in pairs.values()}) > 1:
        raise InputError("--points belong to one fixed slide: name its partners with --moving")
    if not args.moving and (args.mpp or args.moving_mpp):
        raise InputError("--mpp goes with --fixed and --moving; to change a slide's scale, edit the run's slides.csv")
    run.save_entries(entries)

    def mask_from_dab(pair: Pair) -> str:
        """In a study of masks, the DAB of a cytokeratin re-stain becomes the H&E's label."""
        if not isinstance(study, MaskStudy):
            return ""
        if restain_of(pair.fixed, entries, study) != pair.moving:
            return f"; a marker, since '{pair.moving.stain}' is none of the study's restaining.stains"
        record = current_mask(run, pair, study) or make_mask(run, pair, study)
        if not record.thresholds:
            raise InputError(
                f"{pair.moving.name} matches {pair.fixed.name} too poorly to be its re-stain; if it is, give --guides"
            )
        has_own = any(each.name in study.classes for each in run.annotations(pair.fixed))
        unused = ", unused since the H&E has outlines of its own" if has_own else ""
        return f"; a mask from DAB over {np.median(list(record.thresholds.values())):.2f}{unused}"

    def register(entry: Entry) -> str:
        started, pair = time.perf_counter(), pairs[entry.name]
        with open_slide(pair.fixed) as fixed, open_slide(entry) as moving:
            scales = f"{settle_scale(pair.fixed, fixed)} and {settle_scale(entry, moving)}"
            points_l0 = points_on(fixed, args.points) if args.points else None
            for kind in ("guides", "landmarks"):
                if paths := getattr(args, kind):
                    pair.keep_points(kind, points_on(fixed, paths[0]), points_on(moving, paths[1]))
            if (parts := parts_of(run, pair)) != [pair]:
                if args.points or args.guides or args.landmarks:
                    raise InputError("a TMA is registered core by core, and takes no --points, --guides or --landmarks")
                cores = register_cores(parts, fixed, moving)
                return f"on {pair.fixed.name}, {cores}{mask_from_dab(pair)}; {time.perf_counter() - started:.1f} s"
            record = pair.register(fixed, moving)

        # Points and labels cross over only if the pair has not failed.
        transform = pair.transform()
        if points_l0 is not None:
            write_points(pair.folder / "points.csv", transform.to_moving(points_l0) / (1, entry.stretch))
        if pair.fixed.annotations:
            carried = [a._replace(shape_l0=transform.shape_to_moving(a.shape_l0)) for a in run.annotations(pair.fixed)]
            write_geojson(pair.folder / "annotations.geojson", carried, entry.stretch)
        quality = record.quality
        mask, seconds = mask_from_dab(pair), time.perf_counter() - started
        verdict = "which the images do not confirm" if quality.status == "guided" else f"quality {quality.score:.1f}"
        return f"on {pair.fixed.name} by {quality.method}, {verdict}{mask}; {scales}; {seconds:.1f} s"

    jobs = Jobs(run, entries, args.scheduler)
    registered = jobs.for_each([pair.moving for pair in pairs.values()], register)
    run.save_entries(entries)
    if registered:
        say(f"the transforms and overlays are in {run.folder / 'registration'}")
    jobs.exit_if_any_failed()


def points_on(slide: Slide, path: Path) -> np.ndarray:
    return read_points(path, slide.stored_size) * (1, slide.aspect)


def register_cores(parts: list[Pair], fixed: Slide, moving: Slide) -> str:
    """Cores shift and turn each by itself. One that fails is listed and left out, and the others go on."""
    names = defaultdict(list)
    for part in parts:
        status = "lost" if part.status() == "lost" else part.register(fixed, moving).quality.status
        names[status].append(part.core_name)
    if not names["ok"]:
        raise InputError(f"no core of {moving.path.name} could be registered; is it a re-stain of {fixed.path.name}?")
    left_out = "".join(f"; {status}: {', '.join(names[status])}" for status in ("failed", "lost") if names[status])
    return f"{len(names['ok'])} of {len(parts)} cores{left_out}"


def named_slides(args: Namespace) -> list[Entry]:
    if not args.moving:
        raise InputError("--fixed needs --moving: the slides to align with it")
    reference = str(absolute(args.fixed)) if args.fixed else ""
    entries = [Entry(absolute(args.fixed), mpp=args.mpp)] if args.fixed else []
    entries += [Entry(absolute(path), mpp=args.moving_mpp or args.mpp, reference=reference) for path in args.moving]
    for entry in entries:
        if not entry.slide.is_file():
            raise InputError(f"{entry.slide}: no such slide")
        entry.mpp_source = option_source(entry.mpp)
    return entries


cli.run_step(main, OPTIONS)
