"""Step 6: measure. Objects are counted, sized and cut out; a liver is divided into lobuli and zones.

    python 06_applications.py runs/mine
    python 06_applications.py runs/mine --use annotations    # your own labels, with no model
    python 06_applications.py runs/liver --signal green      # in place of the stains that suit each slide

Densities are per mm² of tissue, and per mm² of each of the study's compartments (Cortex) that a slide's labels outline.
"""

from collections import defaultdict

import pandas as pd
import shapely

from lib import cli
from lib.annotations.shapes import Labels, union_of
from lib.cohort import first_of
from lib.errors import InputError
from lib.files import write_bytes, write_table
from lib.morphometry import count_table, object_table
from lib.report.overlays import FOUND, boxes_picture, gallery, jpeg, object_crop
from lib.report.page import SlidePictures, report_applications
from lib.results import Detector, corrected_detections, current_record, load_record, only_detector
from lib.run import Run
from lib.sheet import Entry
from lib.slides import Slide
from lib.study import Study, Zonation
from lib.tissue import TISSUE_MPP, tissue_mask

CROP_MPP_SHARE = 0.25  # crops are four times as fine as what the network sees, if the slide is


def main() -> None:
    parser = cli.parser_for(__doc__)
    parser.add_argument("--use", choices=["detections", "annotations"], default="detections", help="what to measure")
    signal_help = "liver: H, E, DAB, fat, density, red, green or blue; a sheet's signal column comes first"
    parser.add_argument("--signal", nargs="+", default=[], metavar="NAME", help=signal_help)
    args = parser.parse_args()
    run = Run(args.run)
    study, entries = run.study(), run.entries()
    if args.use == "annotations":
        entries = [each for each in entries if (first_of(each, entries) if study.inherits(each) else each).annotations]
    if not entries:
        raise InputError("no slide has labels: give them in 01_prepare_data.py, or leave out --use annotations")
    if args.signal and not study.zonation:
        raise InputError(f"--signal is for zonation, which the study {study.name} does not have")
    if study.zonation:
        failed = zonate(run, study, study.zonation, entries, args.use, " ".join(args.signal))
    else:
        failed = count_objects(run, study, entries, args.use)
    cli.exit_if_any(failed, len(entries))


def count_objects(run: Run, study: Study, entries: list[Entry], use: str) -> list[Entry]:
    output_dir = run.folder / "applications"
    object_tables, count_tables, pictures = [], [], []

    def measure(entry: Entry) -> str:
        annotations = run.annotations(entry)
        if use == "detections":
            objects, left_out_l0 = Labels.of(corrected_detections(run, entry, study), study.classes), shapely.Polygon()
        else:
            # Where nothing was labelled, there is neither a count nor an area to divide it by.
            objects = Labels.of(annotations, study.classes).where_labelled()
            left_out_l0 = objects.unlabelled_l0
        outlines_l0 = {name: union_of(annotations, name) for name in study.compartments}
        compartments_l0 = {name: outline for name, outline in outlines_l0.items() if outline.area}

        with Slide(entry.slide, entry.mpp) as slide:
            # Sizes, counts and densities.
            tissue = tissue_mask(slide.overview(TISSUE_MPP), TISSUE_MPP)
            sizes = object_table(objects, study.classes, slide.mpp)
            counts = count_table(sizes, study.classes, tissue, compartments_l0, left_out_l0, slide.mpp)

            # A crop of every object.
            crop_mpp = max(slide.mpp, study.mpp * CROP_MPP_SHARE)
            sizes["crop"] = [f"crops/{entry.name}/{number:04}.jpg" for number in sizes["object"]]
            for earlier_crop in (output_dir / "crops" / entry.name).glob("[0-9][0-9][0-9][0-9].jpg"):
                earlier_crop.unlink()
            for path, box_l0 in zip(sizes["crop"], objects.boxes_l0.xyxy, strict=True):
                write_bytes(output_dir / path, jpeg(object_crop(slide, box_l0, crop_mpp), quality=95))
            overlay = boxes_picture(slide, {FOUND: objects.boxes_l0})
            galleries = {"Objects, most confident first": gallery(slide, objects.boxes_l0, FOUND)}

        about = pd.DataFrame([{"slide": entry.name, "case": entry.case, "stain": entry.stain, "source": use}])
        object_tables.append(about.merge(sizes.assign(crop_mpp=crop_mpp), how="cross"))
        count_tables.append(about.merge(counts, how="cross"))
        summary = "; ".join(
            f"{row['count']} {row['class']} in {row['region']}"
            + (f", {row['density_per_mm2']:.2f} per mm²" if pd.notna(row["density_per_mm2"]) else "")
            for row in counts.to_dict("records")
        )
        pictures.append(SlidePictures(entry.name, summary, overlay, galleries))
        return summary

    failed = cli.for_each_slide(entries, measure)
    if count_tables:
        detector = detector_of(run, [entry for entry in entries if entry not in failed], study, use)
        all_objects, all_counts = pd.concat(object_tables), pd.concat(count_tables)
        write_table(output_dir / "objects.csv", all_objects)
        write_table(output_dir / "counts.csv", all_counts)
        missing = [entry.name for entry in failed]
        report = report_applications(run, study, detector, all_counts, all_objects, pictures, missing)
        print(f"the tables are in {output_dir}; the report is {report}")
    return failed


def zonate(run: Run, study: Study, settings: Zonation, entries: list[Entry], use: str, signal_text: str) -> list[Entry]:
    from lib.report.zonation import lobuli_picture, report_zonation, signal_plot
    from lib.zonation.analysis import save_zoning, vessels_of, zone_slide
    from lib.zonation.quantify import reading_mpp, zone_means
    from lib.zonation.section import Section
    from lib.zonation.signals import choose_signals, signal_names
    from lib.zonation.tables import correlation_table, piece_table, pooled, size_comparison, vessel_table

    output_dir, wanted = run.folder / "applications", signal_names(signal_text)
    parts: dict[str, list[pd.DataFrame]] = defaultdict(list)
    pictures = []

    def measure(entry: Entry) -> str:
        vessels = vessels_of(run, entry, study, use)
        with Slide(entry.slide, entry.mpp) as slide:
            # Portality from the vessels, and lobuli from the portality.
            section = Section.of(slide, settings)
            zoning = zone_slide(slide, section, vessels, settings)
            sizes, pieces = vessel_table(vessels, zoning, slide.mpp), piece_table(zoning, slide.mpp)

            # Each signal, in each zone of each lobulus.
            mpp = reading_mpp(slide, settings.signal_mpp)
            signals = choose_signals(entry, signal_names(entry.signal) or wanted, slide, section, mpp)
            means = zone_means(slide, section, zoning, settings.zones, signals, mpp)

            # Sizes from labels against sizes from detections, both where the slide was labelled.
            if entry.annotations and current_record(run, entry, study):
                labelled = vessels_of(run, entry, study, "annotations")
                detected = vessels_of(run, entry, study, "detections").within(labelled.area_l0)
                for source, each in (("annotations", labelled), ("detections", detected)):
                    table = vessel_table(each, zone_slide(slide, section, each, settings), slide.mpp)
                    parts["compared"].append(table.assign(slide=entry.name, source=source))

        save_zoning(output_dir / "zones" / entry.name, zoning, section, settings.zones, slide.mpp)
        means["is_cut"] = means["lobulus"].isin(zoning.cut_lobuli())
        methods = pd.DataFrame([{"signal": each.name, "unit": each.basis, "vectors": each.method} for each in signals])
        about = {"reference": first_of(entry, entries).name, "case": entry.case, "stain": entry.stain, "source": use}
        for name, table in (("zonation", means), ("vessels", sizes), ("pieces", pieces), ("signals", methods)):
            table.insert(0, "slide", entry.name)
            parts[name].append(table if name in ("pieces", "signals") else table.assign(**about))
        summary = (
            f"{sizes['lobulus'].count()} lobuli, {sizes['is_cut'].sum()} of them cut; {', '.join(methods['signal'])}"
        )
        if not (unzoned := pieces[~pieces["is_zoned"]]).empty:
            summary += f"; not zoned for want of a PF or CV: {unzoned['area_um2'].sum() / 1e6:.2f} mm²"
        plots = [signal_plot(means, signal, zoning, settings.zones) for signal in signals if len(means)]
        pictures.append(SlidePictures(entry.name, summary, lobuli_picture(section, zoning, settings.zones), {}, plots))
        return summary

    failed = cli.for_each_slide(entries, measure)
    if pictures:
        detector = detector_of(run, [entry for entry in entries if entry not in failed], study, use)
        tables = {name: pd.concat(each, ignore_index=True) for name, each in parts.items()}
        tables["profiles"] = pooled(
            tables["zonation"].sort_values(["slide", "signal", "zone"]), ["slide", "signal", "zone"]
        )
        tables["correlation"] = correlation_table(tables["zonation"])
        (output_dir / "size_comparison.csv").unlink(missing_ok=True)
        if "compared" in tables:
            tables["size_comparison"] = size_comparison(tables["compared"])
        compared = tables.pop("compared", tables["vessels"])
        for name, table in tables.items():
            write_table(output_dir / f"{name}.csv", table)
        report = report_zonation(run, study, detector, tables, compared, pictures, [entry.name for entry in failed])
        print(f"the tables are in {output_dir}; the report is {report}")
    return failed


def detector_of(run: Run, entries: list[Entry], study: Study, use: str) -> Detector | None:
    detected = [entry for entry in entries if use == "detections" and not study.inherits(entry)]
    return only_detector([load_record(run, entry, study) for entry in detected]) if detected else None


if __name__ == "__main__":
    cli.run_step(main)
