"""The training loop: a schedule fitted to the clock, validation, and checkpoints."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from tqdm import tqdm

from ..errors import InputError
from ..files import write_bytes, write_table
from ..report.plots import training_plot
from ..validation import Verdict
from .checkpoint import CHECKPOINT, LogRow, Progress, load_arrays, load_progress, save_checkpoint
from .schedule import learning_rate
from .trainer import Trainer

LOG_COUNT = 40  # or one for each epoch
MAX_SECONDS_AT_RISK = 600  # between two checkpoints
SAVING_SHARE = 0.05  # of the time: a large network is not saved at every log row
VALIDATE_AT_SHARES = (0.2, 0.4, 0.6, 0.75, 0.875)
VALIDATION_SHARE = 0.08  # of the time; once it is used up, only the end is validated


def train(
    trainer: Trainer, validate: Callable[[Any], Verdict] | None, seconds: float, model_dir: Path, inputs_digest: str
) -> Progress:
    """Train for `seconds` at most, going on from the checkpoint if there is one. Leaves the chosen weights in
    `trainer.network`: the best on val, or by default the last ones that are within a standard error of the best."""
    progress, chosen_weights = _start(trainer, model_dir, inputs_digest)
    settings, log_count = trainer.study.training, trainer.study.training.epochs or LOG_COUNT
    trainer.sampler.reseed(progress.step)
    trainer.learn(0.0)  # tracing the step takes seconds that are no part of the schedule
    started, saved_at = time.monotonic() - progress.seconds, progress.seconds
    losses, validation_seconds, saving_seconds = [], 0.0, 0.0
    bar_format = "training {percentage:3.0f}% |{bar:20}| {elapsed}<{remaining}{postfix}"
    with tqdm(total=1.0, initial=progress.share_done, bar_format=bar_format, mininterval=5, smoothing=0) as bar:
        while (before := progress.share_done) < 1:
            losses.append(trainer.learn(learning_rate(settings, before, progress.step, progress.val_scores)))
            if not np.isfinite(losses[-1]):
                raise InputError(f"training diverged: lower training.learning_rate and remove {model_dir}")
            progress.step += 1
            progress.seconds = time.monotonic() - started
            progress.share_done = min(1.0, max(before, progress.seconds / seconds, progress.step / trainer.step_count))
            bar.update(progress.share_done - before)
            is_log_due = int(progress.share_done * log_count + 1e-9) > int(before * log_count + 1e-9)
            is_validation_due = any(before < share <= progress.share_done for share in VALIDATE_AT_SHARES)
            if math.isinf(seconds):  # with no clock to keep, every epoch is validated
                is_validation_due = is_log_due
            if not (is_log_due or is_validation_due or progress.seconds - saved_at > MAX_SECONDS_AT_RISK):
                continue

            row = LogRow(progress.step, round(progress.seconds / 60, 2), round(float(np.mean(losses)), 4), None)
            progress.log.append(row)
            losses.clear()
            is_last = progress.share_done == 1
            if validate and (is_last or (is_validation_due and validation_seconds < seconds * VALIDATION_SHARE)):
                trainer.update_network()
                verdict = validate(trainer.predict)
                validation_seconds += time.monotonic() - started - progress.seconds
                row.val_f1 = round(float(verdict.f1), 4)
                if row.val_f1 >= max(progress.val_scores) - verdict.standard_error * (settings.keep == "last"):
                    chosen_weights = trainer.weights()
            scores = [f"val F {score:.3f}" for score in progress.val_scores[-1:]]
            bar.set_postfix_str(", ".join([f"step {row.step}", f"loss {row.loss:.3f}", *scores]), refresh=False)

            now = time.monotonic() - started
            if (
                is_last
                or row.val_f1 is not None
                or now - saved_at > min(saving_seconds / SAVING_SHARE, MAX_SECONDS_AT_RISK)
            ):
                chosen_weights = chosen_weights if validate else trainer.weights()
                save_checkpoint(model_dir, progress, trainer.state(), chosen_weights)
                saved_at = time.monotonic() - started
                saving_seconds = saved_at - now
            write_table(model_dir / "log.csv", _log_table(progress))
    write_bytes(model_dir / "training.png", training_plot(_log_table(progress)))
    trainer.network.set_weights(chosen_weights)
    return progress


def _log_table(progress: Progress) -> pd.DataFrame:
    return pd.DataFrame(msgspec.to_builtins(progress.log)).astype({"val_f1": float})


def _start(trainer: Trainer, model_dir: Path, inputs_digest: str) -> tuple[Progress, list[np.ndarray]]:
    if not (model_dir / CHECKPOINT).is_file():
        trainer.set_first_weights()
        return Progress(inputs_digest), []
    if (progress := load_progress(model_dir)).inputs_digest != inputs_digest:
        raise InputError(f"{model_dir / CHECKPOINT} is from other slides, labels or settings; remove it to start again")
    trainer.restore(load_arrays(model_dir, "state"))
    print(f"going on from step {progress.step}, {progress.share_done:.0%} done")
    return progress, load_arrays(model_dir, "chosen")
