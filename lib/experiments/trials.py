"""The repeats of an experiment. Each is a run folder of its own, with its own study and sheet."""

import shutil
import tomllib
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np

from ..epithelium.restains import restain_of
from ..errors import InputError
from ..files import replacing
from ..run import Run
from ..sheet import Entry
from ..splits import fold_splits
from ..study import Study, changed

TILE, TRAIN_SLIDES, TRAIN_ON = "tile_um", "train_slides", "train_on."
PREPARED_FOLDERS = ("annotations", "cores", "registration", "receipts")


class Trial(NamedTuple):
    """`values` has this repeat's `fold` and the value of each varied setting, as they were typed."""

    values: dict[str, str]
    study: Study
    entries: list[Entry]

    @property
    def name(self) -> str:
        return ",".join(f"{key}={quote(value, safe='')}" for key, value in self.values.items())


def plan_trials(
    study: Study, entries: Sequence[Entry], labelled: Sequence[Entry], varied: dict[str, list[str]], folds: int | None
) -> list[Trial]:
    """All combinations. They are checked here, so that a mistake does not show only after hours of training."""
    axes = varied | ({"fold": [str(fold + 1) for fold in range(max(1, folds))]} if folds else {})
    trials = []
    for combination in product(*axes.values()):
        values = dict(zip(axes, combination, strict=True))
        chosen = fold_splits(labelled, folds, int(values["fold"]) - 1, study.splits.seed) if folds else list(labelled)
        for key in (key for key in values if key.startswith(TRAIN_ON)):
            chosen = _training_on(chosen, key.removeprefix(TRAIN_ON), values[key])
        if TRAIN_SLIDES in values:
            chosen = _with_fewer_train_slides(chosen, values[TRAIN_SLIDES], study.splits.seed)
        # Of all registered slides, only the re-stains bear on the scores.
        restains = [replace(each, split="") for entry in chosen if (each := restain_of(entry, entries, study))]
        trial = Trial(values, _varied_study(study, values), [replace(each, reference="") for each in chosen] + restains)
        for split in ("train", "test"):
            if not any(entry.split == split for entry in chosen):
                raise InputError(f"{trial.name} has no labelled slide in the {split} split")
        trials.append(trial)
    return trials


def set_up(trial: Trial, parent: Run, run: Run) -> None:
    """Make `run` what step 01 would have made it, with the parent's corrected cores, masks and guides."""
    run.save_study(trial.study)
    for name in PREPARED_FOLDERS:
        if (parent.folder / name).is_dir():
            not_prepared = shutil.ignore_patterns("study.toml.txt", "detections", "review")
            shutil.copytree(
                parent.folder / name,
                run.folder / name,
                ignore=not_prepared,
                copy_function=_copy_if_newer,
                dirs_exist_ok=True,
            )
    entries = []
    for entry in trial.entries:  # a run's own copy of labels may serve as their source
        is_own_copy = entry.annotations == parent.path("annotations", entry, ".geojson").resolve()
        entries.append(
            replace(entry, annotations=run.path("annotations", entry, ".geojson").resolve()) if is_own_copy else entry
        )
    run.save_entries(entries)


def _copy_if_newer(source: str, target: str) -> None:
    """What the trial has made anew since, such as masks by other settings, stays."""
    if not Path(target).is_file() or Path(source).stat().st_mtime > Path(target).stat().st_mtime:
        with replacing(Path(target)) as scratch:
            shutil.copy2(source, scratch)


def column_of(entry: Entry, column: str) -> str:
    cells = {"case": entry.case, "stain": entry.stain} | entry.extras
    if column not in cells:
        raise InputError(f"the sheet has no column '{column}' to choose slides by, only {', '.join(cells)}")
    return cells[column]


def _training_on(entries: Sequence[Entry], column: str, value: str) -> list[Entry]:
    """Train and val keep the slides of one kind. Test keeps every kind, to score the model on the others too."""
    return [
        entry
        for entry in entries
        if value.casefold() in (column_of(entry, column).casefold(), "all") or entry.split == "test"
    ]


def _with_fewer_train_slides(entries: Sequence[Entry], count: str, seed: int) -> list[Entry]:
    """A larger count keeps the slides of a smaller one."""
    names = sorted(entry.name for entry in entries if entry.split == "train")
    if not count.isdecimal() or int(count) > len(names):
        raise InputError(f"{TRAIN_SLIDES} is a whole number up to {len(names)}, which '{count}' is not")
    dropped = set(np.random.default_rng(seed).permutation(names)[int(count) :])
    return [entry for entry in entries if entry.name not in dropped]


def _varied_study(study: Study, values: dict[str, str]) -> Study:
    settings = {
        key: _parsed(value)
        for key, value in values.items()
        if key not in ("fold", TRAIN_SLIDES) and not key.startswith(TRAIN_ON)
    }
    if (tile_um := settings.pop(TILE, None)) is not None:
        overlap_um = tile_um / 2 if isinstance(tile_um, int | float) else tile_um
        settings = {
            "training.crop_um": tile_um,
            "tiling.window_um": tile_um,
            "tiling.overlap_um": overlap_um,
        } | settings
    if refused := [key for key in settings if key.split(".")[0] in ("classes", "aliases", "splits", "recipe")]:
        raise InputError(f"{refused[0]} is settled by 01_prepare_data.py, and cannot be varied")
    return changed(study, settings)


def _parsed(text: str) -> Any:
    """As a study file would read it; text needs no quotes."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text
