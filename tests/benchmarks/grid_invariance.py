"""Count with the shipped model while the window grid is shifted and the image padded.

    python tests/benchmarks/grid_invariance.py slides.csv

The sheet's slides must be plain images with an mpp.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from lib.detection import detect_slide
from lib.models.card import find_model, load_model
from lib.models.runtime import Predictor
from lib.sheet import read_sheet
from lib.slides import Slide
from lib.tissue import TISSUE_MPP, tissue_mask

MODEL, CARD = load_model(find_model("glomeruli"))


def detect(path, mpp, shift_px=0):
    with Slide(path, mpp, CARD.study.mpp) as slide:
        overview = slide.overview(TISSUE_MPP)
        found = detect_slide(slide, overview, tissue_mask(overview, TISSUE_MPP), Predictor(MODEL), CARD.study, shift_px)
    return found[found.scores >= CARD.threshold]


def detect_padded(path, mpp, left_px, top_px):
    with tempfile.TemporaryDirectory() as folder:
        padded = np.pad(np.asarray(Image.open(path)), ((top_px, 50), (left_px, 0), (0, 0)), constant_values=255)
        Image.fromarray(padded).save(Path(folder, "padded.tif"))
        return detect(Path(folder, "padded.tif"), mpp)


if __name__ == "__main__":
    for entry in read_sheet(Path(sys.argv[1])):
        counts = [len(detect(entry.slide, entry.mpp, shift_px)) for shift_px in (0, 7, 331)]
        counts += [len(detect_padded(entry.slide, entry.mpp, *padding)) for padding in ((777, 333), (29, 1201))]
        change = max(abs(count / counts[0] - 1) for count in counts)
        print(f"{entry.slide.name}: {counts[0]}; shifted {counts[1:3]}; padded {counts[3:]}; at most {change:.1%}")
