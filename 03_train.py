"""Step 3: train the study's R-CNN or U-Net on the labelled slides, and export it for step 4.

    python 03_train.py runs/mine
    python 03_train.py runs/mine --minutes 10

The train split teaches the network; the val split chooses its weights and its score threshold; the test split is
never opened. If training is stopped, the same command goes on from the last checkpoint.
"""

import importlib.util
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TypeVar

import shapely
from msgspec.structs import replace

from lib import cli
from lib.annotations.shapes import Labels
from lib.crop_source import scratch_folder
from lib.crops import CropSampler, CropSource
from lib.errors import InputError
from lib.files import file_digest, fingerprint
from lib.labelling import is_labelled, labels_of
from lib.models.card import Card, SlideUsed, is_trained, load_model, save_model
from lib.models.runtime import onnx_predict
from lib.opening import open_slide
from lib.patches import PatchSampler, PatchSource
from lib.run import Run
from lib.sheet import Entry
from lib.study import MaskStudy, Study
from lib.validation import validate_boxes, validate_masks

SET_UP_AND_EXPORT_SECONDS = 45
CALIBRATION_BATCHES = 12

Source = TypeVar("Source", CropSource, PatchSource)


def main(cleanup: ExitStack) -> None:
    parser = cli.parser_for(__doc__)
    parser.add_argument("--minutes", type=cli.positive_number, metavar="N", help="fit the whole step to this time")
    args = parser.parse_args()
    started = time.monotonic()
    run = Run(args.run)
    study = run.study()
    if args.minutes:
        study = replace(study, training=replace(study.training, minutes=args.minutes))

    # The labelled slides, and whether a model has been made from them already.
    everything = run.entries()
    entries = [entry for entry in everything if is_labelled(run, entry, everything, study) and entry.split != "test"]
    labels = {entry.name: labels_of(run, entry, everything, study) for entry in entries}
    train_slides = [(entry, labels[entry.name]) for entry in entries if entry.split == "train"]
    if not train_slides:
        raise InputError(f"{run.sheet_path} has no labelled slide in the train split: add some with 01_prepare_data.py")
    data = [
        SlideUsed(
            each.name, each.case, each.stain, each.split, len(labels[each.name].boxes_l0), file_digest(each.slide)
        )
        for each in entries
    ]
    inputs_digest = fingerprint(
        [study.classes, study.mpp, getattr(study.tiling, "coarsening", 1), study.network],
        replace(study.training, minutes=0),
        [(used.digest, used.split) for used in data],
        [(entry.mpp, label_bytes(run, entry, labels[entry.name], study)) for entry in entries],
    )
    if is_trained(run.model_dir):
        _, card = load_model(run.model_dir)
        if card.inputs_digest != inputs_digest or args.minutes not in (None, card.study.training.minutes):
            raise InputError(f"{run.model_dir} holds a model from other data or settings; move it away to train anew")
        print(f"{run.model_dir} is trained already: go on with 04_detect.py")
        return
    if not importlib.util.find_spec("official"):
        raise InputError("training needs TensorFlow and its Model Garden: pip install '.[train]'")

    # Crops are drawn from the train slides as training goes. Validation is steps 4 and 5 on the val slides.
    scratch = cleanup.enter_context(scratch_folder(run.model_dir / ".pixels"))
    sampler: CropSampler | PatchSampler
    val_slides = [(entry, labels[entry.name]) for entry in entries if entry.split == "val"]
    if isinstance(study, MaskStudy):
        sampler = PatchSampler(list(sources(PatchSource, train_slides, study.mpp, scratch)), study)
        validate = partial(validate_masks, val_slides, study)
    else:
        sampler = CropSampler(list(sources(CropSource, train_slides, study.mpp, scratch)), study)
        validate = partial(validate_boxes, val_slides, study)
    threshold, can_validate = study.scoring.default_threshold, any(len(each.boxes_l0) for _, each in val_slides)
    if not can_validate:
        print(f"no labels in the val split: keeping the last weights, and the threshold {threshold}")

    # TensorFlow takes seconds to load, so it waits until the input has been checked.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    from lib.models.export import to_int8, to_onnx
    from lib.models.trainer import DetectorTrainer, UNetTrainer
    from lib.models.training import train

    trainer = (UNetTrainer if isinstance(study, MaskStudy) else DetectorTrainer)(study, sampler)
    print(f"training on {len(train_slides)} slides for up to {study.training.minutes:g} minutes ({trainer.device})")
    seconds = 60 * study.training.minutes
    seconds = max(seconds / 2, seconds - (time.monotonic() - started) - SET_UP_AND_EXPORT_SECONDS)
    quick_validate = partial(validate, is_final=False) if can_validate else None
    progress = train(trainer, quick_validate, seconds, run.model_dir, inputs_digest)

    # The threshold is chosen on the exported model, since that is the one that step 4 runs.
    model = to_onnx(trainer.graph)
    if study.network.int8:
        model = to_int8(model, [rgb for _ in range(CALIBRATION_BATCHES) for rgb in trainer.sample_images()])
    verdict = validate(onnx_predict(model), is_final=True) if can_validate else None
    threshold, scores = (verdict.threshold, verdict.scores) if verdict else (threshold, {})

    card = Card(
        threshold=threshold,
        steps=progress.step,
        minutes=round(progress.seconds / 60, 1),
        device=trainer.device,
        inputs_digest=inputs_digest,
        scores=scores,
        data=data,
        study=study,
    )
    save_model(run.model_dir, model, card)
    val_f1 = f", val F {scores['val_f1']:.3f}" if scores else ""
    print(f"{run.model_dir}: {progress.step} steps, threshold {threshold:.2f}{val_f1}")


def label_bytes(run: Run, entry: Entry, labels: Labels, study: Study) -> bytes:
    if isinstance(study, MaskStudy):
        return b"".join(shapely.to_wkb([*labels.outlines_l0, labels.unlabelled_l0]))
    return run.path("annotations", entry, ".geojson").read_bytes() + (
        labels.unlabelled_l0.wkb if entry.tissue_mask else b""
    )


def sources(
    kind: Callable[..., Source], slides: list[tuple[Entry, Labels]], mpp: float, folder: Path
) -> Iterator[Source]:
    for entry, labels in slides:
        with open_slide(entry) as slide:
            yield kind(slide, labels, mpp, folder)


if __name__ == "__main__":
    with ExitStack() as stack:
        cli.run_step(partial(main, stack))
