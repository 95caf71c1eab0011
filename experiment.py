"""Repeat a prepared run over folds, or over the values of a setting, and gather the test scores.

    python experiment.py runs/kidney --folds 5                             # cross-validation by case
    python experiment.py runs/kidney --folds 5 --vary train_slides 60 90 120
    python experiment.py runs/kidney --vary train_on.stain PAS PAM all     # each model is scored on every stain
    python experiment.py runs/liver --vary tile_um 465 697 930 --minutes 10
    python experiment.py runs/tma --vary restaining.registration nuclei 'whole tissue'

Each repeat is a run of its own in RUN/experiments, taken through steps 2 to 5. If the experiment is stopped, the same
command goes on. Several --vary give every combination.
"""

from argparse import Namespace

from lib import cli

parser = cli.parser_for(__doc__)
parser.add_argument("--folds", type=int, metavar="K", help="deal the cases into K groups, and test on each in turn")
vary_help = "a key of the study, tile_um, train_slides or train_on.COLUMN; then its values"
parser.add_argument("--vary", nargs="+", action="append", default=[], metavar=("SETTING", "VALUE"), help=vary_help)
parser.add_argument("--minutes", type=cli.positive_number, metavar="N", help="for each training")
OPTIONS = parser.parse_args()  # before the slow imports, so that --help answers at once

import subprocess
import sys
from pathlib import Path

import pandas as pd

from lib.errors import InputError
from lib.experiments.tables import experiment_plot, summary_table, trial_table
from lib.experiments.trials import plan_trials, set_up
from lib.files import write_bytes, write_table
from lib.labelling import labelled_slides
from lib.messages import say
from lib.run import Run

STEPS = ("02_register.py", "03_train.py", "04_detect.py", "05_evaluate.py")


def main(args: Namespace) -> None:
    parent = Run(args.run)
    study, entries = parent.study(), parent.entries()
    varied = {key: list(dict.fromkeys(values)) for key, *values in args.vary}
    if not all(varied.values()) or len(varied) < len(args.vary) or "fold" in varied or not (varied or args.folds):
        raise InputError("name --folds K, or --vary with a setting and its values, once for each setting")
    folder = parent.folder / "experiments" / "+".join([*([f"{args.folds}_folds"] if args.folds else []), *varied])
    varied = ({"training.minutes": [f"{args.minutes:g}"]} if args.minutes else {}) | varied

    labelled = labelled_slides(parent, entries, study)
    trials = plan_trials(study, entries, labelled, varied, args.folds)
    tables = []
    for number, trial in enumerate(trials, 1):
        say(f"\n{number} of {len(trials)}: {trial.name}")
        set_up(trial, parent, run := Run(folder / trial.name))
        for step in STEPS:
            has_failed = subprocess.run(
                [sys.executable, Path(__file__).with_name(step), run.folder], check=False
            ).returncode
            if has_failed and step != STEPS[0]:  # a pair that cannot be registered is left out, as in any run
                raise InputError(f"{step} failed on {run.folder}; once that is mended, the same command goes on")
        tables.append(trial_table(trial, run))

    results = pd.concat(tables, ignore_index=True)
    summary = summary_table(results)
    write_table(folder / "trials.csv", results)
    write_table(folder / "summary.csv", summary)
    write_bytes(folder / "summary.png", experiment_plot(results, summary))
    say(f"\n{summary.drop(columns='slides_seen_in_training').to_string(index=False)}")
    if summary["slides_seen_in_training"].any():
        say("these are no fair scores: the models that training started from had seen some of the test slides")
    say(f"the tables and the plot are in {folder}")


cli.run_step(main, OPTIONS)
