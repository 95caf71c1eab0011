"""The training loop: a schedule fitted to the clock, validation, and checkpoints."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from tqdm import tqdm

from ..errors import InputError
from ..files import replacing, write_bytes, write_table
from ..report.plots import training_plot
from ..validation import Verdict
from .trainer import Trainer

WARM_UP_SHARE = 0.03
LOG_COUNT = 40  # each log row is also a checkpoint
VALIDATE_AT_LOGS = (8, 16, 24, 30, 35)
VALIDATION_SHARE = 0.08  # of the time; once it is used up, only the end is validated


class LogRow(msgspec.Struct):
    step: int
    minutes: float
    loss: float
    val_f1: float | None


class Progress(msgspec.Struct):
    inputs_digest: str
    step: int = 0
    seconds: float = 0.0
    share_done: float = 0.0
    log: list[LogRow] = []


def train(
    trainer: Trainer,
    validate: Callable[[Any], Verdict] | None,
    seconds: float,
    model_dir: Path,
    inputs_digest: str,
) -> Progress:
    """Train for `seconds` in all, going on from the checkpoint if there is one. Leaves the chosen weights in
    `trainer.network`: the last ones, unless validation finds earlier ones better by over a standard error."""
    checkpoint_path = model_dir / "checkpoint.npz"
    progress, chosen_weights = _start(trainer, checkpoint_path, inputs_digest)
    settings = trainer.study.training
    trainer.sampler.reseed(progress.step)
    trainer.learn(0.0)  # tracing the step takes seconds that are no part of the schedule
    started = time.monotonic() - progress.seconds
    losses, validation_seconds = [], 0.0
    bar_format = "training {percentage:3.0f}% |{bar:20}| {elapsed}<{remaining}{postfix}"
    with tqdm(total=1.0, initial=progress.share_done, bar_format=bar_format, mininterval=5, smoothing=0) as bar:
        while progress.share_done < 1:
            loss = trainer.learn(settings.learning_rate * rate_share(progress.share_done))
            if not np.isfinite(loss):
                raise InputError(f"training diverged: lower training.learning_rate and remove {model_dir}")
            losses.append(loss)

            progress.step += 1
            progress.seconds = time.monotonic() - started
            before = progress.share_done
            progress.share_done = min(1.0, max(before, progress.seconds / seconds, progress.step / settings.max_steps))
            bar.update(progress.share_done - before)
            logs_due = range(int(before * LOG_COUNT) + 1, int(progress.share_done * LOG_COUNT) + 1)
            if not logs_due:
                continue

            trainer.update_network()
            row = LogRow(progress.step, round(progress.seconds / 60, 2), round(float(np.mean(losses)), 4), None)
            progress.log.append(row)
            losses.clear()
            is_validation_due = any(log in VALIDATE_AT_LOGS for log in logs_due)
            if validate is None:
                chosen_weights = trainer.network.get_weights()
            elif progress.share_done == 1 or (is_validation_due and validation_seconds < seconds * VALIDATION_SHARE):
                verdict = validate(trainer.predict)
                validation_seconds += time.monotonic() - started - progress.seconds
                row.val_f1 = round(float(verdict.f1), 4)
                best_f1 = max(each.val_f1 or 0.0 for each in progress.log)
                if row.val_f1 >= best_f1 - verdict.standard_error:
                    chosen_weights = trainer.network.get_weights()
            scores = [f"val F {each.val_f1:.3f}" for each in progress.log if each.val_f1 is not None]
            bar.set_postfix_str(", ".join([f"step {row.step}", f"loss {row.loss:.3f}", *scores[-1:]]), refresh=False)
            _save_checkpoint(checkpoint_path, progress, trainer.state(), chosen_weights)
            write_table(model_dir / "log.csv", pd.DataFrame(msgspec.to_builtins(progress.log)))
    write_bytes(model_dir / "training.png", training_plot(pd.read_csv(model_dir / "log.csv")))
    trainer.network.set_weights(chosen_weights)
    return progress


def rate_share(share_done: float) -> float:
    """A short ramp up, then half a cosine down to zero."""
    warm_up = min(1.0, (share_done + 1e-3) / WARM_UP_SHARE)
    return float(warm_up * (1 + np.cos(np.pi * share_done)) / 2)


def _start(trainer: Trainer, checkpoint_path: Path, inputs_digest: str) -> tuple[Progress, list[np.ndarray]]:
    if not checkpoint_path.is_file():
        trainer.start_afresh()
        return Progress(inputs_digest), []
    with np.load(checkpoint_path) as saved:
        progress = msgspec.json.decode(str(saved["progress"]), type=Progress)
        if progress.inputs_digest != inputs_digest:
            raise InputError(f"{checkpoint_path} is from other slides, labels or settings; remove it to start again")
        state, chosen = ([saved[key] for key in saved if key.startswith(kind)] for kind in ("state", "chosen"))
    trainer.restore(state)
    print(f"going on from step {progress.step}, {progress.share_done:.0%} done")
    return progress, chosen


def _save_checkpoint(path: Path, progress: Progress, state: list[np.ndarray], chosen: list[np.ndarray]) -> None:
    arrays = {"progress": np.array(msgspec.json.encode(progress).decode())}
    arrays |= {f"state{index}": array for index, array in enumerate(state)}
    arrays |= {f"chosen{index}": array for index, array in enumerate(chosen)}
    with replacing(path) as scratch:
        np.savez(scratch, allow_pickle=False, **arrays)
