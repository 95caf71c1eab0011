"""Step 3: train the study's R-CNN or U-Net on the labelled slides, and export it for step 4.

    python 03_train.py runs/mine
    python 03_train.py runs/mine --minutes 10
    python 03_train.py runs/mine --minutes 5 --from glomeruli    # fine-tune the shipped model, or another run's

The train split teaches the network; the val split chooses its weights and its score threshold; the test split is
never opened. If training is stopped, the same command goes on from the last checkpoint.
"""

from argparse import Namespace

from lib import cli

parser = cli.parser_for(__doc__)
parser.add_argument("--minutes", type=cli.positive_number, metavar="N", help="fit the whole step to this time")
parser.add_argument("--from", dest="start", metavar="MODEL", help="glomeruli or another run's folder, to fine-tune")
OPTIONS = parser.parse_args()  # before the slow imports, so that --help answers at once

import os
import time
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from lib.crop_source import scratch_folder
from lib.errors import InputError, need_extra
from lib.messages import say
from lib.models.card import Card, is_trained, lasting_name, load_card, save_model
from lib.models.fine_tuning import Start, load_start
from lib.models.inputs import Inputs, gather_inputs, sampler_of
from lib.models.runtime import Predictor
from lib.run import Run
from lib.study import MaskStudy, Study, changed
from lib.validation import validator

SET_UP_AND_EXPORT_SECONDS = 45
CALIBRATION_BATCHES = 12


def main(args: Namespace) -> None:
    started = time.monotonic()
    run = Run(args.run)
    study = run.study()
    need_extra("train", "official", "training")

    # The labelled slides, and whether a model has been made from them already.
    done = load_card(run.model_dir) if is_trained(run.model_dir) else None
    start_from = args.start or study.training.start_from or (done.study.training.start_from if done else "")
    minutes = args.minutes or study.training.minutes
    study = changed(study, {"training.minutes": minutes, "training.start_from": lasting_name(start_from)})
    start = load_start(study) if start_from and not done else None
    if start_from and (earlier := start.card if start else done):
        study = changed(study, {"network.backbone": earlier.study.network.backbone})
    inputs = gather_inputs(run, study)
    if done and (done.inputs_digest != inputs.digest or args.minutes not in (None, done.study.training.minutes)):
        raise InputError(
            f"{run.model_dir} holds a model from other data or settings; move it away to train anew, "
            "and name it with --from to go on from it"
        )
    if done:
        say(f"{run.model_dir} is trained already: go on with 04_detect.py")
        return
    with scratch_folder(run.model_dir / ".pixels") as scratch:
        make_model(run, study, inputs, start, scratch, started)


def make_model(run: Run, study: Study, inputs: Inputs, start: Start | None, scratch: Path, started: float) -> None:
    # Crops are drawn from the train slides as training goes. Validation is steps 4 and 5 on the val slides.
    sampler = sampler_of(inputs.train, study, scratch)
    validate = validator(inputs.val, study)
    threshold = start.card.threshold if start else study.scoring.default_threshold
    if not validate:
        say(f"no labels in the val split: keeping the last weights, and the threshold {threshold}")

    # TensorFlow takes seconds to load, so it waits until the input has been checked.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # leaves room for ONNX Runtime
    from lib.models.export import to_int8, to_onnx
    from lib.models.trainer import DetectorTrainer, UNetTrainer
    from lib.models.training import train

    trainer = (UNetTrainer if isinstance(study, MaskStudy) else DetectorTrainer)(study, sampler, start)
    minutes = study.training.minutes
    limit = f"{trainer.step_count:,} steps" + f" or {minutes:g} minutes" * (minutes < float("inf"))
    say(f"training on {len(inputs.train)} slides for up to {limit} ({trainer.device})")
    seconds = max(30 * minutes, 60 * minutes - (time.monotonic() - started) - SET_UP_AND_EXPORT_SECONDS)
    quick_validate = partial(validate, is_final=False) if validate else None
    progress = train(trainer, quick_validate, seconds, run.model_dir, inputs.digest)

    # The threshold is chosen on the exported model, since that is the one that step 4 runs.
    model = to_onnx(trainer.graph)
    if study.network.int8:
        model = to_int8(model, [rgb for _ in range(CALIBRATION_BATCHES) for rgb in trainer.sample_images()])
    verdict = validate(Predictor(model), is_final=True) if validate else None
    threshold, scores = (verdict.threshold, verdict.scores) if verdict else (threshold, {})

    # A fine-tuned model has seen its forerunner's slides too, and step 5 must know.
    inherited = [replace(used, split="earlier") for used in start.card.trained_on()] if start else []
    card = Card(
        threshold=threshold,
        credit=start.card.credit if start else "",
        steps=progress.step,
        minutes=round(progress.seconds / 60, 1),
        device=trainer.device,
        inputs_digest=inputs.digest,
        scores=scores,
        data=inputs.data + inherited,
        study=study,
    )
    save_model(run.model_dir, model, card)
    val_f1 = f", val F {scores['val_f1']:.3f}" if scores else ""
    say(f"{run.model_dir}: {progress.step} steps, threshold {threshold:.2f}{val_f1}")


cli.run_step(main, OPTIONS)
