"""Step 3: train a Faster R-CNN on the labelled slides, and export it for step 4.

    python 03_train.py runs/mine
    python 03_train.py runs/mine --minutes 10

The train split teaches the network; the val split chooses its weights and its score threshold; the test split is
never opened. If training is stopped, the same command goes on from the last checkpoint.
"""

import importlib.util
import os
import time

import numpy as np
from msgspec.structs import replace

from lib import cli
from lib.annotations.shapes import Labels
from lib.crops import CropSampler, CropSource
from lib.detection import Predict, detect_slide
from lib.errors import InputError
from lib.files import file_digest, fingerprint
from lib.metrics import Comparison, Matches, average_precision, precision_recall_f1, trusted_threshold
from lib.models.card import Card, SlideUsed, is_trained, load_model, save_model
from lib.models.runtime import onnx_predict
from lib.run import Run
from lib.slides import Slide
from lib.tissue import TISSUE_MPP, tissue_mask

SET_UP_AND_EXPORT_SECONDS = 45
CALIBRATION_BATCHES = 12


def main() -> None:
    parser = cli.parser_for(__doc__)
    parser.add_argument("--minutes", type=cli.positive_number, metavar="N", help="fit the whole step to this time")
    args = parser.parse_args()
    started = time.monotonic()
    run = Run(args.run)
    study = run.study()
    if args.minutes:
        study = replace(study, training=replace(study.training, minutes=args.minutes))

    # The labelled slides, and whether a model has been made from them already.
    entries = [
        entry for entry in run.entries() if entry.annotations and entry.split != "test" and not study.inherits(entry)
    ]
    labels = {entry.name: Labels.of(run.annotations(entry), study.classes) for entry in entries}
    train_entries = [entry for entry in entries if entry.split == "train"]
    val_entries = [entry for entry in entries if entry.split == "val"]
    if not train_entries:
        raise InputError(f"{run.sheet_path} has no labelled slide in the train split: add some with 01_prepare_data.py")
    data = [
        SlideUsed(
            each.name, each.case, each.stain, each.split, len(labels[each.name].boxes_l0), file_digest(each.slide)
        )
        for each in entries
    ]
    inputs_digest = fingerprint(
        [study.classes, study.mpp, study.tiling.coarsening, study.network],
        replace(study.training, minutes=0),
        [(used.digest, used.split) for used in data],
        [(entry.mpp, run.path("annotations", entry, ".geojson").read_bytes()) for entry in entries],
    )
    if is_trained(run.model_dir):
        _, card = load_model(run.model_dir)
        if card.inputs_digest != inputs_digest or args.minutes not in (None, card.study.training.minutes):
            raise InputError(f"{run.model_dir} holds a model from other data or settings; move it away to train anew")
        print(f"{run.model_dir} is trained already: go on with 04_detect.py")
        return
    if not importlib.util.find_spec("official"):
        raise InputError("training needs TensorFlow and its Model Garden: pip install '.[train]'")

    # Crops are drawn from the train slides as training goes.
    sources = []
    for entry in train_entries:
        with Slide(entry.slide, entry.mpp) as slide:
            sources.append(CropSource(slide, labels[entry.name], study.mpp, run.folder))
    sampler = CropSampler(sources, study)

    # Validation is steps 4 and 5 on the val slides. While the network is unsure, second looks would take too long.
    def validate(predict: Predict, second_looks: int = 0) -> Matches:
        settings = replace(study, tiling=replace(study.tiling, second_looks=second_looks))
        matches = []
        for entry in val_entries:
            with Slide(entry.slide, entry.mpp, study.mpp) as slide:
                overview = slide.overview(TISSUE_MPP)
                found = detect_slide(slide, overview, tissue_mask(overview, TISSUE_MPP), predict, settings)
            matches.append(Comparison.of(found, labels[entry.name], study.scoring).matches())
        return Matches.pool(matches)

    can_validate = any(len(labels[entry.name].boxes_l0) for entry in val_entries)
    if not can_validate:
        print(
            f"no labels in the val split: keeping the last weights, and the threshold {study.scoring.default_threshold}"
        )

    # TensorFlow takes seconds to load, so it waits until the input has been checked.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    from lib.models.export import to_int8, to_onnx
    from lib.models.trainer import Trainer
    from lib.models.training import train

    trainer = Trainer(study)
    print(f"training on {len(train_entries)} slides for up to {study.training.minutes:g} minutes ({trainer.device})")
    seconds = 60 * study.training.minutes
    seconds = max(seconds / 2, seconds - (time.monotonic() - started) - SET_UP_AND_EXPORT_SECONDS)
    progress = train(
        trainer, sampler, study.training, validate if can_validate else None, seconds, run.model_dir, inputs_digest
    )

    # The threshold is chosen on the exported model, since that is the one that step 4 runs.
    model = to_onnx(trainer.graph)
    if study.network.int8:
        model = to_int8(model, [crop.rgb for _ in range(CALIBRATION_BATCHES) for crop in sampler.batch()])
    threshold, scores = study.scoring.default_threshold, {}
    if can_validate:
        matches = validate(onnx_predict(model), study.tiling.second_looks)
        threshold = round(trusted_threshold(matches, threshold), 3)
        rates = np.append(precision_recall_f1(matches.counts(threshold)), average_precision(matches))
        names = ("val_precision", "val_recall", "val_f1", "val_average_precision")
        scores = dict(zip(names, rates.round(4).tolist(), strict=True))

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


if __name__ == "__main__":
    cli.run_step(main)
