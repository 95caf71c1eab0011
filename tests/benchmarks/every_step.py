"""Time every step of every study as a whole process, with its peak memory, and beside the peers.

    make demo
    python tests/benchmarks/every_step.py FOLDER --models runs/demo \\
        --detection-peer 'python sahi_yolo.py {slide} {mpp} 4' \\
        --registration-peer 'elastix=python run_elastix.py {fixed} {moving} {points} {out}'

The inputs are written to FOLDER once, and take 3 GB. `small` is one phantom and `cohort` 200 slides like it; `full` is
102,400 x 53,248 px at 0.25 µm/px with 231 mm² of tissue, and `tenth` has a tenth. Liver and epithelium slides come
in pairs. Step 03 takes 20 steps; step 04 uses the shipped model, or the demo's.
"""

import argparse
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

import detection_speed
import registration_speed
from timing import ROOT, run_once, script

STUDIES, SIZES = ("glomeruli", "liver", "epithelium"), ("small", "tenth", "full", "cohort")


def write_input(folder, study, size):
    import inputs

    if not (folder / "sheet.csv").is_file():
        folder.mkdir(parents=True, exist_ok=True)
        if size in inputs.PATCHWORKS:
            inputs.write_patchwork(folder, study, size)
        else:
            inputs.write_cohort(folder, study, 200 if size == "cohort" else 1)


def time_steps(folder, study, model, steps):
    """Seconds and peak MB by step."""
    run = folder / "run"
    if 1 in steps:
        shutil.rmtree(run, ignore_errors=True)
    (folder / "study.toml").write_text(f'base = "{study}"\ntraining.max_steps = 20\n')
    options = {1: ("--study", folder / "study.toml", "--slides", folder / "sheet.csv")}
    options[4] = "--model", model
    return {step: run_once(script(step, run, *options.get(step, ()))) for step in steps}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--models", type=Path, default=ROOT / "runs" / "demo", help="holds the runs liver and epithelium"
    )
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=STUDIES)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--steps", nargs="*", type=int, default=range(1, 7))
    parser.add_argument("--detection-peer", metavar="COMMAND")
    parser.add_argument("--registration-peer", action="append", default=[], metavar="NAME=COMMAND")
    args = parser.parse_args()
    print("--help:", ", ".join(f"{step:02} {run_once(script(step, '--help'))[0]:.2f} s" for step in range(1, 7)))
    for study in args.studies:
        model, results = study if study == "glomeruli" else args.models / study, {}
        for size in args.sizes:
            folder = args.folder.resolve() / study / size
            with ProcessPoolExecutor(1) as apart:  # a process's peak memory starts at its parent's
                apart.submit(write_input, folder, study, size).result()
            results[size] = time_steps(folder, study, model, args.steps)
            cells = (f"{step:02} {seconds:.1f} s {mb:.0f} MB" for step, (seconds, mb) in results[size].items())
            print(f"{study}, {size}:", " | ".join(cells), flush=True)
            if study == "glomeruli" and args.detection_peer and (folder / "at_2_um.jpg").is_file():
                detection_speed.compare(folder / "at_2_um.jpg", 2.0, args.detection_peer, repeats=3)
            if study == "liver" and args.registration_peer and size == "small":
                (folder / "points.csv").write_text("X,Y\n600,500\n")
                files = (folder / name for name in ("0_0.tif", "0_1.tif", "points.csv"))
                registration_speed.compare(*files, 2.0, args.registration_peer, repeats=1)
        if {"tenth", "full"} <= results.keys():
            pairs = {step: zip(results["full"][step], results["tenth"][step], strict=True) for step in args.steps}
            ratios = (f"{step:02} " + " and ".join(f"{a / b:.2f}" for a, b in each) for step, each in pairs.items())
            print(f"{study}, full over tenth, in time and memory:", " | ".join(ratios), flush=True)


if __name__ == "__main__":
    main()
