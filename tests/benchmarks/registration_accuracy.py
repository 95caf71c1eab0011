"""Register every pair of a table and score it by its landmarks.

    python tests/benchmarks/registration_accuracy.py pairs.csv
    python tests/benchmarks/registration_accuracy.py pairs.csv --disguise turn mirror rescale
    python tests/benchmarks/registration_accuracy.py pairs.csv --strangers

The table has case, fixed_image, moving_image, fixed_landmarks, moving_landmarks and mpp. An error is measured in the
moving image as it was given, over the fixed image's diagonal, which is how the peers' errors were measured.
"""

import argparse
import itertools
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

sys.path[:0] = [str(folder) for folder in Path(__file__).resolve().parents[1:3]]
from lib.annotations.points import read_points
from lib.phantoms.drawing import known_warp, warped
from lib.registration.pair import register_pair
from lib.slides import Slide


def score(pair, folder, disguises, rng, scratch):
    rgb = np.asarray(Image.open(folder / pair.moving_image).convert("RGB"))
    scale = 2 ** rng.uniform(-1, 1) if {"rescale", "misstate"} & set(disguises) else 1.0
    angle = rng.uniform(0, 2 * np.pi) * ("turn" in disguises)
    disguise, canvas = known_warp(rgb.shape[1::-1], rng, 0, angle, scale, "mirror" in disguises)
    Image.fromarray(warped(rgb, disguise, canvas)).save(scratch)
    moving_mpp = pair.mpp if "misstate" in disguises else pair.mpp / scale
    with Slide(folder / pair.fixed_image, pair.mpp) as fixed, Slide(scratch, moving_mpp) as moving:
        result = register_pair(fixed, moving)
    fixed_xy, moving_xy = read_points(folder / pair.fixed_landmarks), read_points(folder / pair.moving_landmarks)
    errors = np.linalg.norm(disguise.to_fixed(result.transform.to_moving(fixed_xy)) - moving_xy, axis=1)
    return np.median(errors) / np.hypot(*fixed.size_l0), result.quality


def strangers(pairs, folder, rng):
    """For every two cases, a random image of one on a random image of the other."""
    for first, second in itertools.permutations(pairs["case"].unique(), 2):
        a, b = (pairs[pairs["case"] == case].sample(random_state=rng).iloc[0] for case in (first, second))
        with Slide(folder / a.fixed_image, a.mpp) as fixed, Slide(folder / b.moving_image, b.mpp) as moving:
            yield a.fixed_image, b.moving_image, np.nan, register_pair(fixed, moving).quality


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pairs", type=Path)
    parser.add_argument("--disguise", nargs="+", default=[], choices=["turn", "mirror", "rescale", "misstate"])
    parser.add_argument("--strangers", action="store_true", help="pair images of different cases, which must fail")
    args = parser.parse_args()
    pairs, folder, rng = pd.read_csv(args.pairs), args.pairs.parent, np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        true_pairs = (
            (pair.fixed_image, pair.moving_image, *score(pair, folder, args.disguise, rng, Path(scratch, "moving.tif")))
            for pair in pairs.itertuples()
        )
        rows = []
        for fixed, moving, rtre, quality in strangers(pairs, folder, rng) if args.strangers else true_pairs:
            print(f"{fixed:28} {moving:28} median rTRE {rtre:.5f}, quality {quality.score:.2f}, {quality.status}")
            rows.append({"rtre": rtre, "score": quality.score, "failed": quality.status == "failed"})
    table = pd.DataFrame(rows)
    print(
        f"{len(table)} pairs, {table.failed.sum()} marked failed, quality {table.score.min()} to {table.score.max()}; "
        f"median rTRE: median {table.rtre.median():.5f}, mean {table.rtre.mean():.5f}, worst {table.rtre.max():.5f}"
    )


if __name__ == "__main__":
    main()
