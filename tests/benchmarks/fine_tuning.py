"""The shipped model as it is, fine-tuned, and against a model from ImageNet, on slides in a made-up stain.

    python tests/benchmarks/fine_tuning.py slides.csv TRAIN_SLIDE FOLDER --minutes 5

All slides are recoloured alike, and those of the other cases are the test. There is no val slide, so each model
keeps the shipped threshold, or the default.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[2]))

from timing import run_once, script

from lib.opening import open_slide
from lib.phantoms.drawing import write_pyramid
from lib.sheet import Entry, read_sheet, write_sheet
from lib.stains import optical_density
from lib.tissue import TISSUE_MPP, glass_colour

# PAS as haematoxylin and Schiff's reagent, and the colours that take their place.
PAS = np.array([[0.65, 0.70, 0.29], [0.18, 0.90, 0.40]])
RED_AND_GREEN = np.array([[0.10, 0.80, 0.70], [0.90, 0.25, 0.60]])
BLEACHED = np.array([[-0.3, -0.4, -0.5], [0.5, 0.6, 0.9]])  # what took haematoxylin is paler than the rest
STAINS = {
    "bleached": lambda density: density @ (np.linalg.pinv(PAS) @ BLEACHED),
    "green": lambda density: density @ (np.linalg.pinv(PAS) @ RED_AND_GREEN),
    # One dye that fades again where the tissue is densest, as in an overexposed print.
    "solarised": lambda density: np.abs(np.sin(5 * density.mean(axis=2, keepdims=True))) * (0.5, 0.7, 1.0),
}


def recoloured(entry, folder, split, stain):
    with open_slide(entry) as slide:
        rgb, glass_rgb, mpp = slide.overview(slide.mpp), glass_colour(slide.overview(TISSUE_MPP)), slide.mpp
    for strip in np.array_split(rgb, 32):
        density = STAINS[stain](optical_density(strip, glass_rgb))
        strip[:] = np.clip(245 * np.exp(-density), 0, 255)
    write_pyramid(path := folder / f"{entry.slide.stem}.tif", rgb, mpp, "jpeg")
    return Entry(path, entry.annotations, split=split)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("sheet", "train", "folder"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--stain", choices=STAINS, default="green")
    parser.add_argument("--minutes", default="5")
    args = parser.parse_args()
    slides, folder = read_sheet(args.sheet), args.folder.resolve()
    (train,) = (entry for entry in slides if entry.slide.stem == args.train.stem)
    entries = [recoloured(train, folder, "train", args.stain)]
    entries += [recoloured(entry, folder, "test", args.stain) for entry in slides if entry.case != train.case]
    write_sheet(folder / "sheet.csv", entries)
    for name, start in {"untouched": None, "fine-tuned": ["--from", "glomeruli"], "from ImageNet": []}.items():
        run_once(script(1, folder / name, "--study", "glomeruli", "--slides", folder / "sheet.csv"))
        if start is not None:
            run_once(script(3, folder / name, "--minutes", args.minutes, *start))
        run_once(script(4, folder / name, *(["--model", "glomeruli"] if start is None else [])))
        run_once(script(5, folder / name))
        metrics = pd.read_csv(folder / name / "evaluation" / "metrics.csv")
        for row in metrics[(metrics["split"] == "test") & (metrics["class"] != "mean")].itertuples():
            counts = f"{row.tp} hit, {row.fp} false, {row.fn} missed"
            print(f"{name}, {row.slide}: {counts}, F {row.f1}, AP {row.average_precision}", flush=True)


if __name__ == "__main__":
    main()
