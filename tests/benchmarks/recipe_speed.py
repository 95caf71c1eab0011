"""Step 04's time per mm² of tissue with the models of two or more runs, on one slide.

    python tests/benchmarks/recipe_speed.py SLIDE --mpp 2.0 runs/paper runs/fast

Times are of whole processes, less that of a blank image. A model's weights hardly change its time, so a brief training
will do for a paper's recipe.
"""

import argparse
import re
from pathlib import Path

from timing import time_detection


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("slide")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--mpp", required=True)
    parser.add_argument("--keep", type=Path, help="a new folder for the runs, to look at or score them")
    args, rates = parser.parse_args(), []
    for number, model in enumerate(args.models, 1):
        _, seconds, peak_mb, printed = time_detection(
            model, args.slide, args.mpp, args.keep and args.keep / str(number)
        )
        area_mm2 = float(re.search(r" in ([\d.]+) mm", printed)[1])
        rates.append(seconds / area_mm2)
        print(f"{model}: {rates[-1]:.3f} s per mm² of {area_mm2}, {peak_mb:.0f} MB, {rates[0] / rates[-1]:.0f} x")


if __name__ == "__main__":
    main()
