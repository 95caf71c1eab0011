"""Step 06 on liver phantoms at 0.9 µm/px, beside plain SciPy and scikit-image at full resolution.

    python tests/benchmarks/zonation_speed.py FOLDER

The plain version gets the tissue mask, outlines and stain vectors for nothing, measures one signal and writes no file.
It runs on a size that it can hold, and its time is scaled up by area.
"""

import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import shapely

sys.path[:0] = [str(Path(__file__).parents[2]), str(Path(__file__).parents[1])]

from plain_zonation import plain_zonation
from timing import run_once, script

from lib.annotations.geojson import write_geojson
from lib.annotations.shapes import Annotation
from lib.phantoms.drawing import PHANTOM_MPP, write_pyramid
from lib.phantoms.liver import draw_liver, lay_out_liver
from lib.rasters import scaled
from lib.run import Run
from lib.slides import Slide
from lib.zonation.section import Section
from lib.zonation.signals import choose_signals
from lib.zonation.tables import pooled

MPP = 0.9


def prepared_run(folder, size_mm, stain):
    """One piece of liver that fills the slide, with its vessels outlined."""
    if not (folder / "run").exists():
        size, rng = tuple(round(side * 1000 / PHANTOM_MPP) for side in size_mm), np.random.default_rng(7)
        liver = lay_out_liver(size, rng, shapely.box(0, 0, *size).buffer(-30))
        rgb = cv2.resize(draw_liver(liver, size, stain, rng), None, fx=PHANTOM_MPP / MPP, fy=PHANTOM_MPP / MPP)
        write_pyramid(folder / "liver.tif", rgb, MPP, compression="jpeg")
        vessels = [("CV", each) for each in liver.central_veins.geoms] + [
            ("PF", each) for each in liver.portal_fields.geoms
        ]
        write_geojson(
            folder / "liver.geojson", [Annotation(name, scaled(each, PHANTOM_MPP / MPP)) for name, each in vessels]
        )
        run_once(script(1, folder / "run", "--study", "liver", "--slides", folder / "liver.tif"))
    return Run(folder / "run")


def compare(run, signal_name):
    """Prints how far the means differ, and returns the plain version's seconds."""
    run_once(script(6, run.folder, "--use", "annotations"))
    (entry,), settings = run.entries(), run.study().zonation
    with Slide(entry.slide) as slide:
        section = Section.of(slide, settings)
        (signal,) = choose_signals(entry, [signal_name], slide, section, MPP)
        tissue = cv2.resize((section.tissue & ~section.is_gap) * np.uint8(255), slide.size_l0) > 127
        names, outlines, *_ = zip(*run.annotations(entry), strict=True)
        tissue |= cv2.resize(cv2.erode(section.tissue * np.uint8(255), np.ones((9, 9))), slide.size_l0) > 127
        started = time.perf_counter()
        plain = plain_zonation(
            slide.overview(MPP), tissue, outlines, np.array(names) == "CV", section.glass_rgb, signal.weights
        )
        seconds = time.perf_counter() - started
    ours = pd.read_csv(run.folder / "applications" / "zonation.csv").query("signal == @signal_name")
    tables = ours, plain.rename(columns={"area_px": "area_um2"})
    for keys in (["zone"], ["lobulus", "zone"]):
        first, second = (pooled(table, keys).set_index(keys)["mean"] for table in tables)
        gaps = (first / second - 1).abs().dropna()
        print(f"{signal_name} by {' and '.join(keys)}: off by {gaps.median():.2%} (median), at most {gaps.max():.2%}")
    return seconds


def main():
    folder, small_mm, large_mm = Path(sys.argv[1]), (5, 3.75), (20, 15)
    with ProcessPoolExecutor(1) as apart:  # a process's peak memory starts at its parent's
        inputs = [("small", small_mm, "H&E"), ("large", large_mm, "H&E"), ("GS", small_mm, "GS")]
        *runs, gs_run = (apart.submit(prepared_run, folder / name, *how).result() for name, *how in inputs)
        seconds = min(apart.map(compare, (runs[0], gs_run), ("E", "DAB")))
    for run, size_mm in zip(runs, (small_mm, large_mm), strict=True):
        plain_seconds = seconds * np.prod(size_mm) / np.prod(small_mm)
        for signals in (["H", "E"], ["H", "E", "fat"]):
            ours, peak_mb = run_once(script(6, run.folder, "--use", "annotations", "--signal", *signals))
            print(
                f"{size_mm[0]} x {size_mm[1]} mm, {' '.join(signals)}: {ours:.1f} s, {peak_mb:.0f} MB; "
                f"plain {plain_seconds:.0f} s; {plain_seconds / ours:.1f} times as fast"
            )


if __name__ == "__main__":
    main()
