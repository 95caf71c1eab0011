"""Core F1 on TMA overviews: a found centre must lie within a labelled circle, one to one.

    python tests/benchmarks/tma_cores.py IMAGE ... [--mpp 25]

Beside each image lies a JSON file of its name, with a list of {"x", "y", "radius"}.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

sys.path.insert(0, str(Path(__file__).parents[2]))

from lib.metrics import precision_recall_f1
from lib.slides import Slide
from lib.tma.finding import CORE_MPP, find_cores, tissue_evidence


def core_counts(path, mpp):
    circles = np.array(
        [(each["x"], each["y"], each["radius"]) for each in json.loads(path.with_suffix(".json").read_text())]
    )
    with Slide(path, mpp) as slide:
        found = find_cores(tissue_evidence(slide.overview(CORE_MPP)))[0] * CORE_MPP / mpp
    is_inside = np.linalg.norm(found[:, None] - circles[:, :2], axis=2) <= circles[:, 2]
    hits = int(is_inside[linear_sum_assignment(is_inside, maximize=True)].sum())
    return hits, len(found) - hits, len(circles) - hits


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("images", type=Path, nargs="+")
    parser.add_argument("--mpp", type=float, default=25)
    args = parser.parse_args()
    counts = {path.stem: core_counts(path, args.mpp) for path in args.images}
    for name, (tp, fp, fn) in (counts | {"all": np.sum(list(counts.values()), axis=0)}).items():
        print(f"{name}: F1 {precision_recall_f1((tp, fp, fn))[2]:.3f} ({tp} hit, {fp} false, {fn} missed)")
