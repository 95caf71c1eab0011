"""How much F1 a liver model loses when real fat vacuoles are pasted around the portal fields.

    python tests/benchmarks/steatosis.py RUN FATTY_IMAGE ... --mpp 0.5 [--split test]

Training paints ellipses of flat colour. Here each vacuole is cut from a photograph of fatty liver, with its rim,
and pushes the tissue aside as it goes in.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import shapely

sys.path.insert(0, str(Path(__file__).parents[2]))

from lib.annotations.shapes import Labels, object_outline
from lib.detection import detect_slide
from lib.metrics import Comparison, precision_recall_f1
from lib.models.card import load_model
from lib.models.runtime import Predictor
from lib.phantoms.drawing import write_pyramid
from lib.rasters import rasterise
from lib.run import Run
from lib.slides import Slide
from lib.tissue import TISSUE_MPP, tissue_mask
from lib.zonation.fat import fat_mask
from lib.zonation.section import Section

BAND_UM = 200
FATTY_SHARE = 0.35  # of that band around each portal field


def real_vacuoles(path, mpp, to_mpp, settings):
    """Square cut-outs at `to_mpp`, each with its mask."""
    with Slide(path, mpp) as slide:
        rgb = slide.overview(mpp)
        fat = fat_mask(Section.of(slide, settings).clear(rgb), mpp)
    _, pieces, stats, centres = cv2.connectedComponentsWithStats(fat, connectivity=4)
    for number, (x, y) in enumerate(centres.astype(int)[1:], start=1):
        half = int(stats[number, 2:4].max() * 0.7)
        if 6 < half * mpp < 45 and half < min(x, y, rgb.shape[1] - x, rgb.shape[0] - y):
            box = np.s_[y - half : y + half, x - half : x + half]
            mask = cv2.dilate((pieces[box] == number).astype(np.float32), np.ones((2 * round(1.5 / mpp) + 1,) * 2))
            side = round(2 * half * mpp / to_mpp)
            yield [cv2.resize(each, (side, side), interpolation=cv2.INTER_AREA) for each in (rgb[box], mask)]


def with_periportal_fat(rgb, mpp, labels, portal_class, vacuoles, rng):
    outlines = np.array([object_outline(shape) for shape in labels.outlines_l0])
    taken = rasterise(outlines, rgb.shape[1::-1])
    band = rasterise(shapely.buffer(outlines[labels.boxes_l0.classes == portal_class], BAND_UM / mpp), rgb.shape[1::-1])
    spots, rgb, wanted_px = np.argwhere(band & ~taken), rgb.copy(), FATTY_SHARE * np.sum(band & ~taken)
    for row, column in rng.permutation(spots):
        cut, mask = vacuoles[rng.integers(len(vacuoles))]
        side = len(cut)
        box = np.s_[
            max(0, row - side // 2) : row - side // 2 + side, max(0, column - side // 2) : column - side // 2 + side
        ]
        if taken[box].shape != mask.shape or taken[box][mask > 0.7].any():
            continue
        offsets = np.indices(mask.shape, np.float32)[::-1] - (side - 1) / 2
        xs, ys = offsets * np.minimum(1, np.hypot(*offsets) / (side / 2)) + (side - 1) / 2
        pushed = np.where(taken[box][..., None], rgb[box], cv2.remap(rgb[box], xs, ys, cv2.INTER_LINEAR))
        rgb[box] = pushed * (1 - mask[..., None]) + cut * mask[..., None]
        taken[box] |= mask > 0.3
        if (wanted_px := wanted_px - mask.sum()) < 0:
            break
    return rgb, FATTY_SHARE - wanted_px / len(spots)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("images", type=Path, nargs="+")
    parser.add_argument("--mpp", type=float, required=True)
    parser.add_argument("--split", default="test")
    parser.add_argument("--keep", type=Path, help="a folder for the painted slides")
    args = parser.parse_args()
    run = Run(args.run)
    study, (model, card) = run.study(), load_model(run.model_dir)

    def counts(path, mpp, labels):
        with Slide(path, mpp) as slide:
            overview = slide.overview(TISSUE_MPP)
            found = detect_slide(slide, overview, tissue_mask(overview, TISSUE_MPP), Predictor(model), study)
        comparison = Comparison.of(found[found.scores >= card.threshold], labels, study.scoring)
        return np.array([comparison.matches(index).counts() for index in range(len(study.classes))])

    totals = {"as scanned": 0, "with fat": 0}
    for entry in (entry for entry in run.entries() if entry.split == args.split):
        labels = Labels.of(run.annotations(entry), study.classes)
        vacuoles = [each for path in args.images for each in real_vacuoles(path, args.mpp, entry.mpp, study.zonation)]
        with Slide(entry.slide, entry.mpp) as slide, tempfile.TemporaryDirectory() as folder:
            rng, portal = np.random.default_rng(0), study.classes.index("PF")
            rgb, share = with_periportal_fat(slide.overview(entry.mpp), entry.mpp, labels, portal, vacuoles, rng)
            print(f"{entry.name}: {len(vacuoles)} different vacuoles fill {share:.0%} of the periportal band")
            write_pyramid(fatty := (args.keep or Path(folder)) / f"{entry.name}_fatty.tif", rgb, entry.mpp)
            totals["as scanned"] += counts(entry.slide, entry.mpp, labels)
            totals["with fat"] += counts(fatty, entry.mpp, labels)
    for name, total in totals.items():
        by_class = dict(zip(study.classes, total.tolist(), strict=True))
        print(f"{name}: mean F1 {precision_recall_f1(total)[:, 2].mean():.3f}; tp, fp, fn {by_class}")


if __name__ == "__main__":
    main()
