"""Step 6: measure. Objects are counted and sized, a liver is zoned, and markers are told apart by compartment.

    python 06_applications.py runs/mine
    python 06_applications.py runs/mine --use annotations    # your own labels, with no model
    python 06_applications.py runs/liver --signal green      # in place of the stains that suit each slide

The tables go to RUN/applications, and the plots to RUN/report/index.html.
"""

from argparse import Namespace

from lib import cli

parser = cli.parser_for(__doc__)
parser.add_argument("--use", choices=["detections", "annotations"], default="detections", help="what to measure")
signal_help = "liver: H, E, DAB, fat, density, red, green or blue; a sheet's signal column comes first"
parser.add_argument("--signal", nargs="+", default=[], metavar="NAME", help=signal_help)
cli.add_scheduler_option(parser)
OPTIONS = parser.parse_args()  # before the slow imports, so that --help answers at once

import numpy as np
import pandas as pd

from lib.annotations.shapes import union_of
from lib.applications import Measured, Sources, save_applications
from lib.epithelium.compartments import Compartments
from lib.epithelium.markers import measure_marker, with_rates
from lib.errors import InputError
from lib.jobs import Jobs
from lib.messages import say
from lib.morphometry import count_table, object_table
from lib.opening import open_slide, tissue_of
from lib.registration.store import pair_of
from lib.report.overlays import FOUND, boxes_picture, gallery, outline_picture, save_crops
from lib.report.zonation import lobuli_picture, signal_plot
from lib.run import Run
from lib.sheet import Entry
from lib.slides import Slide
from lib.study import BoxStudy, MaskStudy, Zonation
from lib.tma.cores import areas_of
from lib.zonation.analysis import save_zoning, zone_slide
from lib.zonation.quantify import reading_mpp, zone_means
from lib.zonation.section import Section
from lib.zonation.signals import choose_signals, signal_names
from lib.zonation.tables import piece_table, vessel_table

CROP_MPP_SHARE = 0.25  # crops are four times as fine as what the network sees, if the slide is


def main(args: Namespace) -> None:
    run = Run(args.run)
    study, signals = run.study(), signal_names(" ".join(args.signal))
    sources = Sources(run, study, run.entries(), args.use)
    if signals and not (isinstance(study, BoxStudy) and study.zonation):
        raise InputError(f"--signal is for zonation, which the study {study.name} does not have")

    def measure(entry: Entry) -> Measured:
        with open_slide(entry) as slide:
            if isinstance(study, MaskStudy):
                return (marker if entry.reference else areas)(sources, study, entry, slide)
            if study.zonation:
                return zonation(sources, study.zonation, entry, slide, signals)
            return objects(sources, study, entry, slide)

    jobs = Jobs(run, sources.entries, args.scheduler)
    if results := jobs.for_each(sources.measurable, measure):
        report = save_applications(sources, results, [entry.name for entry in jobs.failed])
        say(f"the tables are in {run.folder / 'applications'}; the report is {report}")
    jobs.exit_if_any_failed()


def objects(sources: Sources, study: BoxStudy, entry: Entry, slide: Slide) -> Measured:
    """Sizes, counts and densities in the tissue and in each compartment, and a crop of every object."""
    labels = sources.labels(entry).where_labelled()
    outlines_l0 = {name: union_of(sources.run.annotations(entry), name) for name in study.compartments}
    compartments_l0 = {name: outline for name, outline in outlines_l0.items() if outline.area}
    tissue = tissue_of(slide)
    sizes = object_table(labels, study.classes, slide.mpp)
    counts = count_table(sizes, study.classes, tissue, compartments_l0, labels.unlabelled_l0, slide.mpp)

    crop_mpp = max(slide.mpp, study.mpp * CROP_MPP_SHARE)
    crops = save_crops(sources.run.folder / "applications", entry.name, slide, labels.boxes_l0, crop_mpp)
    summary = "; ".join(
        f"{row['count']} {row['class']} in {row['region']}"
        + (f", {row['density_per_mm2']:.2f} per mm²" if pd.notna(row["density_per_mm2"]) else "")
        for row in counts.to_dict("records")
    )
    tables = {"objects": sizes.assign(crop=crops, crop_mpp=crop_mpp), "counts": counts}
    if not sources.is_shown(entry):
        return Measured(summary, tables)
    galleries = {"Objects, most confident first": gallery(slide, labels.boxes_l0, FOUND)}
    return Measured(summary, tables, boxes_picture(slide, {FOUND: labels.boxes_l0}), galleries)


def zonation(sources: Sources, settings: Zonation, entry: Entry, slide: Slide, wanted: list[str]) -> Measured:
    """Portality from the vessels, lobuli from the portality, and each signal in each zone of each lobulus."""
    vessels, section = sources.vessels(entry), Section.of(slide, settings, entry.stain)
    zoning = zone_slide(slide, section, vessels, settings)
    mpp = reading_mpp(slide, settings.signal_mpp)
    signals = choose_signals(entry, signal_names(entry.signal) or wanted, slide, section, mpp)
    means = zone_means(slide, section, zoning, settings.zones, signals, mpp)
    save_zoning(sources.run.path("applications/zones", entry, ""), zoning, section, settings.zones, slide)
    sizes, pieces = vessel_table(vessels, zoning, slide.mpp), piece_table(zoning, slide.mpp)
    methods = pd.DataFrame([{"signal": each.name, "unit": each.basis, "vectors": each.method} for each in signals])
    tables = {"zonation": means, "vessels": sizes, "pieces": pieces, "signals": methods}

    # Sizes from labels against sizes from detections, both where the slide was labelled.
    if both := sources.vessels_both_ways(entry):
        tables["compared"] = pd.concat(
            vessel_table(each, zone_slide(slide, section, each, settings), slide.mpp).assign(source=source)
            for source, each in both.items()
        )

    summary = f"{sizes['lobulus'].count()} lobuli, {sizes['is_cut'].sum()} of them cut; {', '.join(methods['signal'])}"
    if unzoned_um2 := pieces.query("not is_zoned")["area_um2"].sum():
        summary += f"; not zoned for want of a PF or CV: {unzoned_um2 / 1e6:.2f} mm²"
    if off_tissue := len(vessels.shapes_l0) - len(sizes):
        summary += f"; {off_tissue} vessels are off the tissue"
    if not sources.is_shown(entry):
        return Measured(summary, tables)
    plots = [signal_plot(means, signal, zoning, settings.zones) for signal in signals if len(means)]
    return Measured(summary, tables, lobuli_picture(section, zoning, settings.zones), plots=plots)


def areas(sources: Sources, study: MaskStudy, entry: Entry, slide: Slide) -> Measured:
    """The areas of epithelium and stroma in each core, or in the section."""
    labels = sources.labels(entry)
    compartments = Compartments(slide, labels.outlines_l0)
    areas_l0 = areas_of(sources.run, entry, slide.size_l0)
    rows = [(core, *compartments.areas_um2(area - labels.unlabelled_l0)) for core, area in areas_l0.items()]
    table = pd.DataFrame(rows, columns=["core", "epithelium_um2", "stroma_um2"])
    table["epithelium_per_stroma"] = (table["epithelium_um2"] / table["stroma_um2"].replace(0, np.nan)).round(4)
    summary = (
        f"{table['epithelium_um2'].sum() / 1e6:.3f} mm² of epithelium, {table['stroma_um2'].sum() / 1e6:.3f} of stroma"
    )
    overlay = outline_picture(slide, {FOUND: labels.outlines_l0}) if sources.is_shown(entry) else b""
    return Measured(summary, {"areas": table}, overlay)


def marker(sources: Sources, study: MaskStudy, entry: Entry, slide: Slide) -> Measured:
    """A further stain, read through its registration: DAB and nuclei in each compartment of the H&E."""
    pair = pair_of(sources.run, sources.entries, entry)
    table, outlines_l0, unmeasured = measure_marker(sources.run, study, pair, slide, sources.labels(pair.fixed))
    totals = with_rates(table.query("distance_um == 'all'").groupby("compartment").sum(numeric_only=True))
    summary = "; ".join(
        f"{row.Index} {row.dab_share:.1%} DAB, {row.positive_nuclei_per_mm2:.0f} positive nuclei per mm²"
        for row in totals.itertuples()
    )
    summary += f"; failed or lost: {', '.join(unmeasured)}" if unmeasured else ""
    overlay = outline_picture(slide, {FOUND: outlines_l0}) if sources.is_shown(entry) else b""
    return Measured(summary, {"markers": table}, overlay)


cli.run_step(main, OPTIONS)
