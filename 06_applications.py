"""Step 6: count and measure the objects, and cut out a picture of each.

    python 06_applications.py runs/mine
    python 06_applications.py runs/mine --use annotations    # your own labels, with no model

Densities are per mm² of tissue, and per mm² of each of the study's compartments (Cortex) that a slide's labels outline.
"""

import pandas as pd
import shapely

from lib import cli
from lib.annotations.shapes import Labels, union_of
from lib.errors import InputError
from lib.files import write_bytes, write_table
from lib.morphometry import count_table, object_table
from lib.report.overlays import FOUND, boxes_picture, gallery, jpeg, object_crop
from lib.report.page import SlidePictures, report_applications
from lib.results import corrected_detections, load_record, only_detector
from lib.run import Run
from lib.sheet import Entry
from lib.slides import Slide
from lib.tissue import TISSUE_MPP, tissue_mask

CROP_MPP_SHARE = 0.25  # crops are four times as fine as what the network sees, if the slide is


def main() -> None:
    parser = cli.parser_for(__doc__)
    parser.add_argument("--use", choices=["detections", "annotations"], default="detections", help="what to measure")
    args = parser.parse_args()
    run = Run(args.run)
    study = run.study()
    entries = [entry for entry in run.entries() if args.use == "detections" or entry.annotations]
    if not entries:
        raise InputError("no slide has labels: give them in 01_prepare_data.py, or leave out --use annotations")
    output_dir = run.folder / "applications"
    object_tables, count_tables, pictures, records = [], [], [], []

    def measure(entry: Entry) -> str:
        annotations = run.annotations(entry)
        if args.use == "detections":
            records.append(load_record(run, entry, study))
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

        about = pd.DataFrame([{"slide": entry.name, "case": entry.case, "stain": entry.stain, "source": args.use}])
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
        detector = only_detector(records) if records else None
        all_objects, all_counts = pd.concat(object_tables), pd.concat(count_tables)
        write_table(output_dir / "objects.csv", all_objects)
        write_table(output_dir / "counts.csv", all_counts)
        missing = [entry.name for entry in failed]
        report = report_applications(run, study, detector, all_counts, all_objects, pictures, missing)
        print(f"the tables are in {output_dir}; the report is {report}")
    cli.exit_if_any(failed, len(entries))


if __name__ == "__main__":
    cli.run_step(main)
